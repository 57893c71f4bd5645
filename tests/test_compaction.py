"""Compacted logs, as clients read them.

Each test has topics of its own, so that all can run during `LogCompactionTester`'s last poll,
which waits 20 seconds.
"""

import re
import signal
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from confluent_kafka import TopicPartition

from tests.harness import programs
from tests.harness.admin import Admin
from tests.harness.broker import running_broker
from tests.harness.clients import CLIENTS, FRANZ_GO, KCAT
from tests.harness.members import EAGER, Kind
from tests.harness.process import TIMEOUT_S
from tests.harness.records import AN_HOUR_AGO_MS, Header, Record, compressible
from tests.harness.segments import CODECS
from tests.harness.tools import log_sizes, tool_words
from tests.harness.waiting import await_equal, await_that
from tests.harness.wire import served_batches

pytestmark = pytest.mark.concurrent

MIB = 1 << 20
A_DAY_MS = 86_400_000
CLEANER = {"log.cleaner.backoff.ms": "100", "log.retention.check.interval.ms": "100"}
# These libraries have a program only as a group's member, which reports offsets.
KAFKAJS = Kind("kafkajs", EAGER)
MEMBERS = [Kind("librdkafka", EAGER), Kind("aiokafka", EAGER), KAFKAJS]


@pytest.fixture(scope="module")
def broker():
    # `LogCompactionTester` sets nothing but the policy on its topics.
    eager = {"log.roll.ms": "500", "log.cleaner.min.cleanable.ratio": "0.01"}
    with running_broker(CLEANER | eager) as broker:
        yield broker


class Table:
    """A compacted topic, and all that was written to it. It is left alone until `compact`."""

    def __init__(self, broker, topic):
        self.broker, self.topic, self.admin = broker, topic, Admin(broker.address)
        self.written = []
        self.admin.create_topic(topic, 1, {"cleanup.policy": "compact", "segment.ms": A_DAY_MS})

    def write(self, codec, *pairs):
        """One batch, from a producer of its own. A value's `{}` becomes compressible text."""
        records = []
        for offset, (key, shape) in enumerate(pairs, len(self.written)):
            value = shape and shape.format(compressible(offset))
            headers = (Header("written", f"at {offset}"),)
            records.append(Record(offset, AN_HOUR_AGO_MS + offset, key, value, headers))
        FRANZ_GO.produce(self.broker, self.topic, records, codec=codec)
        self.written += records

    def latest(self):
        """The last record of each key, in order."""
        return sorted({r.key: r for r in self.written}.values(), key=lambda r: r.offset)

    def compact(self, left, *, tombstone_ms):
        settings = {"max.compaction.lag.ms": 100, "delete.retention.ms": tombstone_ms}
        self.admin.configure(self.topic, settings)
        await_equal(lambda: KCAT.read_to_end(self.broker, self.topic), left)
        self.admin.configure(self.topic, {"max.compaction.lag.ms": A_DAY_MS})
        assert self.admin.offsets(self.topic) == (0, len(self.written))

    def assert_read(self, reader, records):
        if isinstance(reader, Kind):
            read = reader.read_alone(self.broker.address, self.topic, records[-1].offset)
            assert read == [record.offset for record in records]
        else:
            assert reader.consume(self.broker, self.topic, 0, len(records)) == records


def test_kafkas_log_compaction_tester_passes(broker):
    messages = 30_000
    flags = ["--messages", messages, "--topics", 2, "--duplicates", 10, "--percent-deletes", 10]
    flags += ["--compression-type=lz4", "--sleep", 1]
    with TemporaryDirectory(prefix="dhara-test-") as folder:
        command = [*map(str, programs.jvm()), f"-Djava.io.tmpdir={folder}"]
        command += tool_words(broker, "LogCompactionTester", *flags)
        printed = Path(folder) / "printed"
        with printed.open("wb") as output:
            tester = subprocess.Popen(command, stdout=output)
        try:
            # It would pass on a log that was never compacted, so it is held before it reads.
            text = await_that(printed.read_text, lambda text: "Sleeping" in text or tester.poll())
            tester.send_signal(signal.SIGSTOP)
            topics = re.search(r"to topics (\S+)", text)[1].split(",")
            await_that(
                lambda: [sum(b.count for b in served_batches(broker.address, t)) for t in topics],
                lambda counts: max(counts) < messages / 2,
            )
            tester.send_signal(signal.SIGCONT)
            assert tester.wait(TIMEOUT_S) == 0, printed.read_text()
        finally:
            tester.kill()
            tester.wait()
        text = printed.read_text()
    assert float(re.search(r"\(([\d.]+)% reduction\)", text)[1]) > 50
    assert re.search(r"Validated [1-9]\d+ values, 0 mismatches", text)
    assert "Data verification is completed" in text


@pytest.mark.parametrize("reader", [*CLIENTS, *MEMBERS], ids=str)
def test_every_client_reads_the_latest_value_of_each_key(broker, reader):
    table = Table(broker, f"latest-{reader}")
    # KafkaJS has no others built in.
    codecs = ["none", "gzip"] if reader == KAFKAJS else list(CODECS)
    for codec in codecs:
        a, b, c, d, e, f = (f"{codec} {letter}" for letter in "abcdef")
        # One batch loses all its records. The next loses its first, a middle one and its last.
        table.write(codec, (a, "{}"), (b, "{}"), (f, "{}"))
        table.write(codec, (a, "{}"), (b, "{}"), (c, "{}"), (d, "{}"), (e, "{}"))
        table.write(codec, (a, "{}"), (c, None), (e, ""), (f, "{}"))
    table.compact(table.latest(), tombstone_ms=A_DAY_MS)

    batches = served_batches(broker.address, table.topic)
    assert [batch.count for batch in batches] == [0, 2, 4] * len(codecs)
    assert [batch.codec for batch in batches if batch.count == 2] == codecs
    table.assert_read(reader, table.latest())


@pytest.mark.parametrize("reader", [*CLIENTS, *MEMBERS], ids=str)
def test_every_client_gets_past_a_segment_of_emptied_batches(broker, reader):
    table = Table(broker, f"emptied-{reader}")
    for codec in CODECS:
        table.write(codec, (codec, "{}"), (codec, None))
    table.compact([], tombstone_ms=0)

    batches = served_batches(broker.address, table.topic)
    assert {batch.count for batch in batches} == {0}
    table.write("none", ("after", "{}"))
    table.assert_read(reader, table.written[-1:])


def test_tombstones_go_and_empty_values_stay(broker):
    table = Table(broker, "tombstones")
    table.write("zstd", ("deleted", "{}"), ("empty", "{}"), ("revived", "{}"), ("", "{}"))
    table.write("zstd", ("deleted", None), ("empty", ""), ("revived", None), ("revived", "{}"))
    table.compact([r for r in table.latest() if r.value is not None], tombstone_ms=200)

    # The records at offsets 0 to 2, 4 and 6 are gone.
    for offset, found in {0: 3, 4: 5, 6: 7}.items():
        assert FRANZ_GO.consume(broker, table.topic, offset, 1) == [table.written[found]]
        time = table.written[offset].timestamp
        assert FRANZ_GO.offsets_for_times(broker, table.topic, [time]) == [found]


def test_the_offsets_topic_stays_small_and_keeps_the_offsets(broker):
    """It has a broker of its own, with Kafka's defaults for compaction, to kill."""
    small = {"offsets.topic.num.partitions": "1", "offsets.topic.segment.bytes": str(MIB)}
    partitions, rounds, metadata = range(50), 60, "m" * 4000

    def offsets(offset):
        return [TopicPartition("read", p, offset + p, metadata) for p in partitions]

    with running_broker(CLEANER | small) as broker:
        admin = Admin(broker.address)
        admin.create_topic("read", len(partitions))
        admin.commit("quiet", offsets(7))
        admin.commit("deleted", offsets(8))
        admin.delete_group("deleted")
        # About 12 MB.
        for offset in range(1, rounds + 1):
            admin.commit("busy", offsets(offset))
        await_that(
            lambda: log_sizes(broker)[1]["__consumer_offsets-0"], lambda size: size < 2 * MIB
        )

        broker.kill()
        broker.start(shards=3)

        admin = Admin(broker.address)
        assert admin.committed("quiet") == {("read", p): 7 + p for p in partitions}
        assert admin.committed("busy") == {("read", p): rounds + p for p in partitions}
        assert admin.committed("deleted") == {}
        assert admin.groups() == {"quiet", "busy"}
