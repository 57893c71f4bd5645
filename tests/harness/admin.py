"""Asks about topics and groups through librdkafka, which starts no process."""

from contextlib import closing

from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import AdminClient, ConsumerGroupDescription, NewPartitions, NewTopic

from .ledger import Partition
from .wire import Connection


class Admin:
    def __init__(self, bootstrap: str) -> None:
        self._client = AdminClient({"bootstrap.servers": bootstrap, "log_level": 0})

    def create_topic(self, topic: str, partitions: int) -> None:
        self._client.create_topics([NewTopic(topic, partitions)])[topic].result()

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

    def committed(self, group: str) -> dict[Partition, int]:
        asked = [ConsumerGroupTopicPartitions(group)]
        listed = self._client.list_consumer_group_offsets(asked)[group].result()
        return {(p.topic, p.partition): p.offset for p in listed.topic_partitions}

    def group_epoch(self, group: str) -> int:
        """Of a group of the new protocol. librdkafka leaves it out of its description."""
        node = self.describe(group).coordinator
        with closing(Connection(f"{node.host}:{node.port}")) as connection:
            return connection.group_epoch(group)
