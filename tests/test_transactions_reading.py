"""Every library's `read_committed` skips hundreds of aborted transactions, compacted or not."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition

from tests.harness.admin import Admin
from tests.harness.broker import running_broker
from tests.harness.clients import FRANZ_GO, JAVA, KAFKA_PYTHON, SARAMA
from tests.harness.process import TIMEOUT_S
from tests.harness.transactions import (
    Entry,
    create_topics,
    producer,
    read,
    read_with,
    write,
)
from tests.harness.waiting import wait_until

KEPT, COMPACTED = "kept", "compacted"
PRODUCERS = 6
# Of each producer, before the compaction and again after it. Two in three are aborted.
TRANSACTIONS = 30
KEYS = 40
# Enough for several segments, of which a broker sends the sealed ones without a copy.
PADDING = "." * 4000
NEVER_MS = str(1 << 40)


@pytest.fixture(scope="module")
def broker():
    settings = {"log.cleaner.backoff.ms": "100", "transaction.state.log.num.partitions": "2"}
    with running_broker(settings) as broker:
        yield broker


def transact(address, label, index):
    """Writes to both topics. Gives each record's topic and entry, and whether it was committed."""
    client = producer(address, KEPT, COMPACTED, transactional_id=f"writer-{index}")
    random, written = Random(f"{label} {index}"), []
    for number in range(TRANSACTIONS):
        is_committed = (number + index) % 3 == 0
        client.begin_transaction()
        for topic in (KEPT, COMPACTED, KEPT):
            key, value = f"key-{random.randrange(KEYS)}", f"{label} {index} {number}"
            value += PADDING if topic == KEPT else ""
            entry = Entry(write(client, topic, value, key), key, value)
            written.append((topic, entry, is_committed))
        (client.commit_transaction if is_committed else client.abort_transaction)(TIMEOUT_S)
    return written


def interleave(address, label):
    """The transactions of several producers overlap. A plain record follows them all."""
    with ThreadPoolExecutor(PRODUCERS) as pool:
        shares = pool.map(partial(transact, address, label), range(PRODUCERS))
        written = [record for share in shares for record in share]
    client = producer(address, KEPT, COMPACTED)
    for topic in (KEPT, COMPACTED):
        written.append((topic, Entry(write(client, topic, "end", label), label, "end"), True))
    return written


def entries(written, topic, *, committed=True):
    return sorted(
        entry for name, entry, outcome in written if (name, outcome) == (topic, committed)
    )


def set_compaction_lag(address, lag_ms):
    bounds = {"min.compaction.lag.ms": lag_ms, "max.compaction.lag.ms": lag_ms}
    Admin(address).configure(COMPACTED, bounds)


@pytest.fixture(scope="module")
def logs(broker):
    """Half is written before a compaction and a restart, and half after."""
    create_topics(broker.address, KEPT, config={"segment.bytes": str(1 << 20)})
    lazy = {"cleanup.policy": "compact", "min.compaction.lag.ms": NEVER_MS}
    create_topics(broker.address, COMPACTED, config=lazy)
    early = interleave(broker.address, "early")

    # Each key keeps its last committed value, whatever was aborted after it.
    survivors = sorted({entry.key: entry for entry in entries(early, COMPACTED)}.values())
    assert len(survivors) < len(entries(early, COMPACTED))
    wait_until(lambda: read(broker.address, COMPACTED) == [entries(early, COMPACTED)], "markers")
    set_compaction_lag(broker.address, "1")
    wait_until(
        lambda: read(broker.address, COMPACTED, committed=False) == [survivors], "compaction"
    )
    set_compaction_lag(broker.address, NEVER_MS)
    with broker.stopped(shards_after=1):
        assert len(list(broker.data_dir.glob(f"partitions/{KEPT}-0.*/*.log"))) > 1

    late = interleave(broker.address, "late")
    return SimpleNamespace(
        committed={
            KEPT: entries(early + late, KEPT),
            COMPACTED: survivors + entries(late, COMPACTED),
        },
        aborted={
            KEPT: entries(early + late, KEPT, committed=False),
            COMPACTED: entries(late, COMPACTED, committed=False),
        },
    )


def read_with_librdkafka(broker, topic, _count, offset):
    return read(broker.address, topic, offset=offset)[0]


def read_with_aiokafka(broker, topic, count, offset):
    async def fetch():
        partition = TopicPartition(topic, 0)
        async with AIOKafkaConsumer(
            bootstrap_servers=broker.address, isolation_level="read_committed", fetch_max_wait_ms=20
        ) as client:
            client.assign([partition])
            client.seek(partition, offset)
            return [await client.getone() for _ in range(count)]

    records = asyncio.run(asyncio.wait_for(fetch(), TIMEOUT_S))
    return [Entry(r.offset, r.key.decode(), r.value.decode()) for r in records]


READERS = {"librdkafka": read_with_librdkafka, "aiokafka": read_with_aiokafka} | {
    library.name: partial(read_with, library) for library in (JAVA, KAFKA_PYTHON, FRANZ_GO, SARAMA)
}


@pytest.mark.parametrize("topic", [KEPT, COMPACTED])
@pytest.mark.parametrize("reader", READERS)
def test_aborted_records_are_skipped(broker, logs, reader, topic):
    wanted = logs.committed[topic]
    assert READERS[reader](broker, topic, len(wanted), 0) == wanted


@pytest.mark.parametrize("topic", [KEPT, COMPACTED])
def test_read_uncommitted_shows_them(broker, logs, topic):
    assert len({entry.value for entry in logs.aborted[topic]}) > 100
    wanted = sorted(logs.committed[topic] + logs.aborted[topic])
    assert read(broker.address, topic, committed=False) == [wanted]


@pytest.mark.parametrize("reader", ["librdkafka", "franz-go"])
def test_a_read_may_start_inside_an_aborted_transaction(broker, logs, reader):
    last_records = list({entry.value: entry for entry in logs.aborted[KEPT]}.values())
    for start in last_records[:: len(last_records) // 4]:
        wanted = [entry for entry in logs.committed[KEPT] if entry.offset > start.offset]
        assert READERS[reader](broker, KEPT, len(wanted), start.offset) == wanted
