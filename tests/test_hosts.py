"""Hosts that restrict the broker, and disks that fill up or fail. These tests need root."""

import errno
import itertools
import os
import shutil
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.harness.broker import BINARY, Broker
from tests.harness.disk import DISK_BYTES, fill, mounted, set_failing
from tests.harness.host import AS_NOBODY, NOBODY, denying
from tests.harness.process import TIMEOUT_S
from tests.harness.waiting import wait_until
from tests.harness.wire import KAFKA_STORAGE_ERROR, Connection, RefusedError, batch_of

# The same on every architecture.
IO_URING_SYSCALLS = {"setup": 425, "enter": 426, "register": 427}
# The first goes through the journal, and the second straight to its segment.
SMALL, LARGE = 3_000, 200_000


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def scratch(cleanup):
    assert os.geteuid() == 0, "these tests mount file systems and change user: run them as root"
    folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="dhara-test-")))
    folder.chmod(0o755)
    return folder


@pytest.fixture(params=["tmpfs", "ext4"])
def disk(request, scratch, cleanup):
    return cleanup.enter_context(mounted(request.param, scratch))


@pytest.fixture
def start(cleanup):
    """Starts a broker, and gives a writer to it."""

    def start(broker):
        cleanup.callback(broker.kill)
        broker.start()
        return cleanup.enter_context(closing(Writer(broker)))

    return start


class Writer:
    """Writes to one broker across its restarts, and remembers all that was acknowledged."""

    def __init__(self, broker):
        self.broker = broker
        self.connection = Connection(broker.address)
        self.acknowledged = defaultdict(list)
        self._seeds = itertools.cycle(range(7))

    def close(self):
        self.connection.close()

    def reconnect(self):
        self.close()
        self.connection = Connection(self.broker.address)

    def create(self, topic, partitions=4):
        self.connection.create_topic(topic, partitions, {"segment.bytes": str(1 << 20)})

    def delete(self, topic):
        self.connection.delete_topic(topic)
        for place in [place for place in self.acknowledged if place[0] == topic]:
            del self.acknowledged[place]

    def write(self, topic, partition, size):
        batch, log = batch_of(size, next(self._seeds)), self.acknowledged[topic, partition]
        assert self.connection.produce(topic, partition, batch) == len(log)
        log.append(batch)

    def is_refused(self, topic, partition, size):
        """Writes, unless the broker answers with the error that clients retry."""
        try:
            self.write(topic, partition, size)
        except RefusedError as refusal:
            if refusal.code != KAFKA_STORAGE_ERROR:
                raise
            return True
        return False

    def write_mixture(self, topic, rounds=12):
        """Seals a segment of partition 0, and leaves the others' records in the journals."""
        for _ in range(rounds):
            for partition, size in enumerate([LARGE, SMALL, SMALL, SMALL]):
                self.write(topic, partition, size)

    def write_until_full(self, topic, size):
        """Near the end the broker refuses some writes, until it has measured the disk again."""
        written, deadline = 0, time.monotonic() + TIMEOUT_S
        for partition in itertools.cycle(range(4)):
            assert time.monotonic() < deadline, f"the disk is not full after {written} bytes"
            if not self.is_refused(topic, partition, size):
                written += size
            elif is_full(self.broker):
                return written

    def crash(self, shards_after):
        self.broker.kill()
        self.broker.start(shards_after)
        self.reconnect()

    def assert_intact(self):
        """Every acknowledged record is there, and no refused one."""
        for (topic, partition), expected in self.acknowledged.items():
            stored = self.connection.read_all(topic, partition)
            assert list(map(hash, stored)) == list(map(hash, expected)), f"{topic}-{partition}"

    def assert_works(self):
        """Writes and reads both ways, before and after a crash."""
        self.create("works")
        self.write_mixture("works")
        self.assert_intact()
        self.crash(shards_after=3)
        self.write_mixture("works")
        self.assert_intact()


def unprivileged(scratch, *limits):
    """A broker that runs as nobody, from a copy of the binary that this user may read."""
    data_dir = scratch / "data"
    data_dir.mkdir()
    os.chown(data_dir, NOBODY, NOBODY)
    return Broker(data_dir, ("prlimit", *limits, *AS_NOBODY, shutil.copy(BINARY, scratch)))


def refusal_of(broker):
    done = subprocess.run(broker.command(), capture_output=True, text=True, timeout=TIMEOUT_S)
    assert done.returncode == 1, done.stderr
    return done.stderr


def is_full(broker):
    news = [line for line in broker.log.lines if "is full" in line or "has room" in line]
    return bool(news) and "Free some space or delete a topic" in news[-1]


def warnings_of(broker):
    return [line for line in broker.log.lines if " INFO " not in line]


@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOSYS], ids=errno.errorcode.get)
@pytest.mark.parametrize("call", IO_URING_SYSCALLS)
def test_blocked_io_uring_stops_the_start(scratch, call, code):
    broker = Broker(scratch / "data", (*denying(IO_URING_SYSCALLS[call], code), BINARY))

    message = refusal_of(broker)

    assert "a seccomp filter blocks it" in message
    assert f"io_uring_{call}" in message
    assert not broker.data_dir.exists()


def test_an_unprivileged_user_splices_sealed_segments(scratch, start):
    broker = unprivileged(scratch)

    start(broker).assert_works()

    assert broker.counter("spliced_bytes") >= 10 * LARGE
    assert warnings_of(broker) == []
    broker.stop()


def test_a_folder_of_another_user_stops_the_start(scratch):
    broker = unprivileged(scratch)
    os.chown(broker.data_dir, 0, 0)

    message = refusal_of(broker)

    assert str(broker.data_dir) in message
    assert "Permission denied" in message


# Root is exempt from this limit.
@pytest.mark.parametrize("kibibytes", [64, 0])
def test_a_low_memlock_limit_works(scratch, start, kibibytes):
    broker = unprivileged(scratch, f"--memlock={kibibytes << 10}")

    start(broker).assert_works()

    assert len(warnings_of(broker)) <= 1
    broker.stop()


def test_a_file_system_without_o_direct_works(scratch, cleanup, start):
    broker = Broker(cleanup.enter_context(mounted("ramfs", scratch)) / "data")

    start(broker).assert_works()

    [warning] = warnings_of(broker)
    assert "lacks O_DIRECT" in warning
    broker.stop()


def test_a_thousand_partitions_need_few_descriptors(scratch, start):
    broker = unprivileged(scratch, "--nofile=1024")
    writer = start(broker)
    writer.create("wide", 1000)

    # The large batches make each partition open its files.
    for size in (SMALL, 140_000, SMALL):
        for partition in range(1000):
            writer.write("wide", partition, size)
    writer.assert_intact()
    assert warnings_of(broker) == []
    writer.crash(shards_after=3)

    writer.assert_intact()
    assert warnings_of(broker) == []
    broker.stop()


@pytest.mark.parametrize("size", [SMALL * 20, LARGE], ids=["journalled", "direct"])
def test_a_disk_that_the_broker_fills(disk, start, size):
    broker = Broker(disk / "data")
    writer = start(broker)
    writer.create("kept")
    writer.create("hog")
    writer.write_mixture("kept")

    written = writer.write_until_full("hog", size)

    assert written > DISK_BYTES / 3
    writer.assert_intact()
    writer.crash(shards_after=3)
    writer.assert_intact()
    # A restart gives back the space that was allocated ahead.
    writer.write_until_full("hog", size)

    writer.delete("hog")

    wait_until(lambda: not writer.is_refused("kept", 0, LARGE), "writes to resume")
    writer.assert_intact()
    broker.stop()


@pytest.mark.parametrize("shards_after", [None, 1, 2, 5])
def test_a_disk_that_another_file_fills(disk, start, shards_after):
    broker = Broker(disk / "data")
    writer = start(broker)
    for topic in ("kept", "doomed"):
        writer.create(topic)
        writer.write_mixture(topic, rounds=3)

    fill(disk / "filler")

    broker.log.await_match("is full")
    assert writer.is_refused("kept", 0, LARGE)
    assert writer.is_refused("kept", 1, SMALL)
    writer.assert_intact()
    if shards_after:
        writer.crash(shards_after)
        writer.assert_intact()
        fill(disk / "filler")
        wait_until(lambda: writer.is_refused("kept", 1, SMALL), "writes to be refused")
    writer.delete("doomed")
    wait_until(lambda: not list(broker.data_dir.glob("partitions/doomed-*")), "its files to go")

    (disk / "filler").unlink()

    wait_until(lambda: not writer.is_refused("kept", 0, LARGE), "writes to resume")
    writer.write_mixture("kept")
    writer.crash(shards_after=2)
    writer.assert_intact()
    broker.stop()


def test_a_disk_that_fills_between_a_write_and_the_next_check(disk, start):
    """Until its next look at the disk, the broker takes records that there is no room for."""
    broker = Broker(disk / "data")
    writer = start(broker)
    writer.create("racing", 40)

    for first in range(0, 40, 10):
        wait_until(lambda: not writer.is_refused("racing", 0, SMALL), "writes to resume")
        fill(disk / "filler")
        for partition in range(first, first + 10):
            writer.is_refused("racing", partition, LARGE)
        writer.assert_intact()
        (disk / "filler").unlink()

    assert not any("restarts" in line for line in broker.log.lines)
    writer.crash(shards_after=2)
    writer.assert_intact()
    broker.stop()


def test_a_stop_on_a_full_disk_is_clean(disk, start):
    broker = Broker(disk / "data")
    writer = start(broker)
    writer.create("kept")
    writer.write_mixture("kept")
    fill(disk / "filler")

    with broker.stopped():
        assert not any("only in the journals" in line for line in broker.log.lines)
        fill(disk / "filler")

    writer.reconnect()
    writer.assert_intact()
    broker.stop()


@pytest.mark.parametrize(
    ("pattern", "partition", "size"),
    [("journals/*.journal", 1, SMALL), ("partitions/kept-0.*/*.log", 0, LARGE)],
    ids=["journal", "segment"],
)
def test_a_failed_write_restarts_the_broker(scratch, cleanup, start, pattern, partition, size):
    broker = Broker(cleanup.enter_context(mounted("ext4", scratch)) / "data")
    writer = start(broker)
    writer.create("kept")
    writer.write_mixture("kept")
    files = list(broker.data_dir.glob(pattern))

    set_failing(files, True)
    with ThreadPoolExecutor() as pool:
        doomed = pool.submit(writer.connection.produce, "kept", partition, batch_of(size, 0))
        broker.log.await_match("Operation not permitted.*restarts")
        set_failing(files, False)
        assert isinstance(doomed.exception(), ConnectionError)

    broker.await_listening()
    writer.reconnect()
    writer.assert_intact()
    writer.write_mixture("kept")
    writer.assert_intact()
    broker.stop()
