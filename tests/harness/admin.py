"""Asks about topics, groups and users through librdkafka, which starts no process."""

from contextlib import closing

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConsumerGroupDescription,
    NewPartitions,
    NewTopic,
    OffsetSpec,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from .ledger import Partition
from .waiting import await_equal
from .wire import Connection


class Admin:
    def __init__(self, bootstrap: str, config: dict[str, str] | None = None) -> None:
        self._client = AdminClient(
            {"bootstrap.servers": bootstrap, "log_level": 0, **(config or {})}
        )

    def create_user(self, user: str, password: str, mechanism: str) -> None:
        info = ScramCredentialInfo(ScramMechanism[mechanism.replace("-", "_")], 4096)
        change = UserScramCredentialUpsertion(user, info, password.encode())
        self._client.alter_user_scram_credentials([change])[user].result()

    def allow(self, user: str, operation: str, kind: str, name: str) -> None:
        """Such as `allow("alice", "READ", "TOPIC", "orders")`."""
        acl = AclBinding(kind, name, "LITERAL", f"User:{user}", "*", operation, "ALLOW")
        self._client.create_acls([acl])[acl].result()

    def create_topic(
        self, topic: str, partitions: int, config: dict[str, object] | None = None
    ) -> None:
        settings = {name: str(value) for name, value in (config or {}).items()}
        self._client.create_topics([NewTopic(topic, partitions, config=settings)])[topic].result()

    def configure(self, topic: str, config: dict[str, object]) -> None:
        entries = [
            ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
            for name, value in config.items()
        ]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        self._client.incremental_alter_configs([resource])[resource].result()

    def offsets(self, topic: str) -> tuple[int, int]:
        """The start and the end of partition 0."""
        partition = TopicPartition(topic, 0)
        start, end = (
            self._client.list_offsets({partition: spec})[partition].result().offset
            for spec in (OffsetSpec.earliest(), OffsetSpec.latest())
        )
        return start, end

    def grow_topic(self, topic: str, partitions: int) -> None:
        self._client.create_partitions([NewPartitions(topic, partitions)])[topic].result()

    def groups(self) -> set[str]:
        listed = self._client.list_consumer_groups().result()
        assert listed.errors == []
        return {group.group_id for group in listed.valid}

    def delete_group(self, group: str) -> None:
        self._client.delete_consumer_groups([group])[group].result()

    def describe(self, group: str) -> ConsumerGroupDescription:
        return self._client.describe_consumer_groups([group])[group].result()

    def commit(self, group: str, offsets: list[TopicPartition]) -> None:
        """librdkafka does not retry this while the coordinator loads."""
        asked = [ConsumerGroupTopicPartitions(group, offsets)]

        def errors() -> list[str]:
            done = self._client.alter_consumer_group_offsets(asked)[group].result()
            return [p.error.name() for p in done.topic_partitions if p.error is not None]

        await_equal(errors, [])

    def committed(self, group: str) -> dict[Partition, int]:
        asked = [ConsumerGroupTopicPartitions(group)]
        listed = self._client.list_consumer_group_offsets(asked)[group].result()
        return {(p.topic, p.partition): p.offset for p in listed.topic_partitions}

    def group_epoch(self, group: str) -> int:
        """Of a group of the new protocol. librdkafka leaves it out of its description."""
        node = self.describe(group).coordinator
        with closing(Connection(f"{node.host}:{node.port}")) as connection:
            return connection.group_epoch(group)
