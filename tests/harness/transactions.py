"""Writes transactions and reads their outcome through librdkafka, and starts the copiers."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)

from . import programs
from .admin import Admin
from .broker import Broker
from .clients import Library
from .process import TIMEOUT_S
from .workers import Crew, Worker

# With leaders that move only when a node dies, killing each node kills each coordinator.
CLUSTER_SETTINGS = {
    "auto.leader.rebalance.enable": "false",
    "offsets.topic.num.partitions": "3",
    "transaction.state.log.num.partitions": "3",
    "group.min.session.timeout.ms": "1000",
}
COPIERS = {
    "librdkafka": programs.python_copier,
    "franz-go": lambda: (*programs.go(), "franz-go", "copy"),
}
COPIER_SESSION_MS = 3000

_CLIENT = {"log_level": 0, "reconnect.backoff.max.ms": 500}


class Entry(NamedTuple):
    offset: int
    key: str | None
    value: str | None


def create_topics(
    bootstrap: str, *topics: str, partitions: int = 1, config: dict[str, str] | None = None
) -> None:
    admin = Admin(bootstrap)
    for topic in topics:
        admin.create_topic(topic, partitions, config)


def producer(bootstrap: str, *topics: str, **settings: object) -> Producer:
    """Idempotent, and ready to write to `topics`. A setting has `_` for each `.` in its name."""
    named = {name.replace("_", "."): value for name, value in settings.items()}
    client = Producer(
        _CLIENT | {"bootstrap.servers": bootstrap, "enable.idempotence": True} | named
    )
    for topic in topics:
        client.list_topics(topic, TIMEOUT_S)
    if "transactional_id" in settings:
        client.init_transactions(TIMEOUT_S)
    return client


def write(client: Producer, topic: str, value: str, key: str | None = None) -> int:
    """Writes to partition 0, and gives the offset."""
    reports = []
    client.produce(topic, value, key, partition=0, on_delivery=lambda *r: reports.append(r))
    assert client.flush(TIMEOUT_S) == 0
    [(error, record)] = reports
    if error:
        raise KafkaException(error)
    return record.offset()


@contextmanager
def consumer(bootstrap: str, *, committed: bool = True, group: str = "none") -> Iterator[Consumer]:
    settings = {
        "bootstrap.servers": bootstrap,
        "group.id": group,
        "isolation.level": "read_committed" if committed else "read_uncommitted",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "error",
        "fetch.wait.max.ms": 20,
        "heartbeat.interval.ms": 300,
        "check.crcs": True,
    }
    with closing(Consumer(_CLIENT | settings)) as client:
        yield client


def read(
    bootstrap: str, topic: str, *, committed: bool = True, offset: int = OFFSET_BEGINNING
) -> list[list[Entry]]:
    """Each partition up to its end, which is the last stable offset if `committed`."""
    with consumer(bootstrap, committed=committed) as client:
        unfinished = set(client.list_topics(topic, TIMEOUT_S).topics[topic].partitions)
        assert unfinished, f"{topic} is missing"
        partitions: list[list[Entry]] = [[] for _ in unfinished]
        client.assign([TopicPartition(topic, index, offset) for index in unfinished])
        while unfinished:
            record = client.poll(TIMEOUT_S)
            assert record is not None, f"never reached the end of {topic} {unfinished}"
            if record.error() is None:
                texts = (_text(record.key()), _text(record.value()))
                partitions[record.partition()].append(Entry(record.offset(), *texts))
            elif record.error().code() == KafkaError._PARTITION_EOF:
                unfinished.discard(record.partition())
            else:
                raise KafkaException(record.error())
        return partitions


def read_with(
    library: Library, broker: Broker, topic: str, count: int, offset: int = 0, **options: object
) -> list[Entry]:
    """The first `count` committed records of a partition."""
    records = library.consume(broker, topic, offset, count, committed="true", **options)
    return [Entry(record.offset, record.key, record.value) for record in records]


def is_stable(bootstrap: str, topic: str, partitions: int) -> bool:
    """Whether no transaction is open in a topic that is no longer written."""

    def ends(committed: bool) -> list[int]:
        with consumer(bootstrap, committed=committed) as client:
            asked = [TopicPartition(topic, index) for index in range(partitions)]
            return [client.get_watermark_offsets(p, TIMEOUT_S)[1] for p in asked]

    return ends(committed=True) == ends(committed=False)


def start_copier(crew: Crew, library: str, name: str, **options: object) -> Worker:
    """The group and the output topic have the library's name."""
    options |= {"name": name, "group": library, "output": library, "session-ms": COPIER_SESSION_MS}
    flags = [f"--{flag}={value}" for flag, value in options.items()]
    return crew.start(f"{library}-{name}", *COPIERS[library](), *flags)


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="replace")
