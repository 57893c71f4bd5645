"""Reads and changes the settings of a topic, a broker or a group."""

from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource


def describe(address: str, kind: str, name: str) -> dict[str, str | None]:
    client, resource = _client(address), ConfigResource(kind, name)
    entries = client.describe_configs([resource])[resource].result()
    return {setting: entry.value for setting, entry in entries.items()}


def change(address: str, kind: str, name: str, setting: str, value: str) -> None:
    entry = ConfigEntry(setting, value, incremental_operation=AlterConfigOpType.SET)
    client, resource = _client(address), ConfigResource(kind, name, incremental_configs=[entry])
    client.incremental_alter_configs([resource])[resource].result()


def _client(address: str) -> AdminClient:
    return AdminClient({"bootstrap.servers": address, "log_level": 0})
