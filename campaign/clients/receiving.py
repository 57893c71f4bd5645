"""A consumer that reports what it is given, as stretches of each partition."""

from collections import defaultdict
from collections.abc import Iterable

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from campaign.history import Broke, Read
from campaign.workload import EVENTS, NAME_HEADER, SESSION_MS, mark, partition_of

from .session import Session, Settings

# Offsets and marks, by partition.
Stretches = dict[str, list[tuple[int, str]]]

CLASSIC: Settings = {"session.timeout.ms": SESSION_MS, "heartbeat.interval.ms": 500}
_SIGNS_OF_DAMAGE = (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._LOG_TRUNCATION)
# librdkafka says this if the coordinator moves just after an assignment, and never asks again.
_NO_OFFSETS = "Failed to fetch committed offset"


def name_of(partition: TopicPartition) -> str:
    return partition_of(partition.topic, partition.partition)


class Receiver:
    def __init__(
        self,
        session: Session,
        *,
        is_read_committed: bool,
        group: str | None = None,
        settings: Settings | None = None,
    ) -> None:
        self._session, self._is_read_committed, self._group = session, is_read_committed, group
        usual: Settings = {
            "group.id": group or "none",
            "isolation.level": "read_committed" if is_read_committed else "read_uncommitted",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "check.crcs": True,
            "fetch.wait.max.ms": 500,
            "fetch.error.backoff.ms": 200,
        }
        if group is not None or is_read_committed:
            # A fetch for every write would take most of the nodes' time.
            usual["fetch.min.bytes"] = 100_000
        self.consumer = Consumer(session.settings() | usual | (settings or {}))
        # The offset after the last that was reported, in each partition that has one.
        self.positions: dict[str, int] = {}
        # The partitions whose end was reached, if the settings ask for that.
        self.ended: set[str] = set()
        self._stretches: Stretches = defaultdict(list)

    def join(self) -> None:
        self.consumer.subscribe([EVENTS.name], on_assign=self._forget, on_revoke=self._forget)

    def poll(self, wait_s: float = 0, most: int = 5000) -> None:
        """Takes in what has arrived. It is lost if its partition is revoked before `report`.

        After a `KafkaException`, only a new consumer reads on.
        """
        for _ in range(most):
            if (message := self.consumer.poll(wait_s)) is None:
                return
            self._take(message)
            wait_s = 0

    def report(self, whole: Iterable[str] = ()) -> Stretches:
        """Notes and gives what has been taken in. `whole` has been read to its end."""
        stretches, self._stretches = self._stretches, defaultdict(list)
        for partition in {*stretches, *whole}:
            offsets = [offset for offset, _ in stretches[partition]]
            read = Read(
                self._session.name,
                partition,
                self.positions.get(partition),
                offsets,
                [record for _, record in stretches[partition]],
                self._is_read_committed,
                self._group,
                partition in whole,
            )
            self._session.note(read)
            if offsets:
                self.positions[partition] = offsets[-1] + 1
        return stretches

    def _take(self, message: Message) -> None:
        partition = f"{message.topic()}-{message.partition()}"
        error, offset = message.error(), message.offset()
        if error is None:
            assert offset is not None
            name = dict(message.headers() or []).get(NAME_HEADER)
            record = mark(name if isinstance(name, bytes) else b"", message.key(), message.value())
            self._stretches[partition].append((offset, record))
        elif error.code() == KafkaError._PARTITION_EOF:
            self.ended.add(partition)
        elif _NO_OFFSETS in error.str():
            raise KafkaException(error)
        elif error.fatal() or error.code() in _SIGNS_OF_DAMAGE:
            self._session.note(Broke(self._session.name, f"reading {partition}: {error}"))

    def _forget(self, _consumer: Consumer, partitions: list[TopicPartition]) -> None:
        for partition in map(name_of, partitions):
            self.positions.pop(partition, None)
            self._stretches.pop(partition, None)
