"""What an operator asks of the cluster: its health, its topics, trims and reassignments."""

import json
import subprocess
from contextlib import closing
from pathlib import Path
from typing import Any

from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from confluent_kafka.cimpl import NewTopic
from kafka import KafkaAdminClient
from kafka import TopicPartition as KafkaPartition
from kafka.errors import KafkaError

from tests.harness.process import CommandError, run

from .node import address_of
from .workload import GROUPS, NODES, PARTITIONS, TOMBSTONE_S, TOPICS, VOTERS, partition_of, split

BOOTSTRAP = ",".join(map(address_of, NODES))
CALL_S = 5
COMPACTED = {
    "cleanup.policy": "compact",
    "min.cleanable.dirty.ratio": "0.01",
    "segment.ms": "1000",
    "delete.retention.ms": str(TOMBSTONE_S * 1000),
}


class RefusedError(Exception):
    """A request failed, as any may while the cluster is unwell."""


class Admin:
    def __init__(self, binary: Path) -> None:
        self._binary = binary

    def problems(self, via: int) -> list[str]:
        """Is empty if that node sees every node, vote and replica in place."""
        command = [str(self._binary), "cluster", "status", "--json", "--bootstrap", address_of(via)]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=CALL_S)
        except subprocess.TimeoutExpired:
            return [f"node {via} does not answer"]
        if not done.stdout:
            return [done.stderr.strip()]
        status: dict[str, Any] = json.loads(done.stdout)
        votes = {node["id"]: node["voter"] for node in status["nodes"]}
        problems: list[str] = status["problems"]
        if votes != {node: node in VOTERS for node in NODES}:
            problems.append(f"the nodes' votes are {votes}")
        if moving := status["partitions"]["moving"]:
            problems.append(f"{moving} partitions are moving")
        return problems

    def describe(self) -> str:
        """The topics and the groups, for whoever looks into a stall."""
        commands = [("topic", "describe", it.name) for it in TOPICS]
        commands += [("group", "describe", it) for it in GROUPS]
        parts = []
        for command in commands:
            try:
                parts.append(run(self._binary, *command, "--bootstrap", BOOTSTRAP))
            except CommandError as error:
                parts.append(str(error))
        return "\n".join(parts)

    def create_topics(self) -> None:
        existing = self.replicas()
        wanted = [
            NewTopic(it.name, it.partition_count, config=COMPACTED if it.is_compacted else {})
            for it in TOPICS
            if it.partitions[0] not in existing
        ]
        client = _client()
        _results(client.create_topics(wanted) if wanted else {})

    def replicas(self) -> dict[str, list[int]]:
        """Of every partition, the internal ones too."""
        try:
            topics = _client().list_topics(timeout=CALL_S).topics
        except KafkaException as error:
            raise RefusedError(error) from None
        return {
            partition_of(name, index): partition.replicas
            for name, topic in topics.items()
            for index, partition in topic.partitions.items()
        }

    def starts(self) -> dict[str, int]:
        return self._offsets(OffsetSpec.earliest(), IsolationLevel.READ_UNCOMMITTED)

    def ends(self) -> dict[str, int]:
        return self._offsets(OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED)

    def stable_ends(self) -> dict[str, int]:
        return self._offsets(OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)

    def _offsets(self, spec: OffsetSpec, isolation: IsolationLevel) -> dict[str, int]:
        asked, client = {TopicPartition(*split(it)): spec for it in PARTITIONS}, _client()
        answers = client.list_offsets(asked, isolation_level=isolation, request_timeout=CALL_S)
        return {partition: answer.offset for partition, answer in _by_name(answers).items()}

    def trim(self, starts: dict[str, int]) -> dict[str, int]:
        """Gives the new starts."""
        asked, client = [TopicPartition(*split(it), starts[it]) for it in starts], _client()
        answers = client.delete_records(asked, request_timeout=CALL_S, operation_timeout=CALL_S)
        return {partition: answer.low_watermark for partition, answer in _by_name(answers).items()}

    def reassign(self, plan: dict[str, list[int]]) -> None:
        """librdkafka has no such request."""
        asked = {KafkaPartition(*split(partition)): nodes for partition, nodes in plan.items()}
        settings = {"request_timeout_ms": CALL_S * 1000, "bootstrap_timeout_ms": CALL_S * 1000}
        try:
            with closing(
                KafkaAdminClient(bootstrap_servers=BOOTSTRAP.split(","), **settings)
            ) as it:
                errors = it.alter_partition_reassignments(asked)
        except KafkaError as error:
            raise RefusedError(error) from None
        if any(errors.values()):
            raise RefusedError(errors)


def _client() -> AdminClient:
    """A new one knows no stale leader."""
    return AdminClient({"bootstrap.servers": BOOTSTRAP, "log_level": 0, "socket.timeout.ms": 5000})


def _results(futures: dict[Any, Any]) -> dict[Any, Any]:
    try:
        return {asked: future.result() for asked, future in futures.items()}
    except KafkaException as error:
        raise RefusedError(error) from None


def _by_name(futures: dict[TopicPartition, Any]) -> dict[str, Any]:
    return {
        partition_of(it.topic, it.partition): answer for it, answer in _results(futures).items()
    }
