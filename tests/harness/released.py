"""Data folders as releases left them after `kill -9`, and what is in them.

To add one for a release, with the format level that it writes:

    python -m tests.harness.released PATH/TO/dhara LEVEL
"""

import sys
import tarfile
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import TopicPartition

from .admin import Admin
from .broker import Broker
from .process import ROOT
from .transactions import Entry, producer, read, write
from .waiting import await_equal

FOLDER = ROOT / "tests" / "released"
# The records grow old in the repository. Little memory makes small journals.
FLAGS = [
    "--memory=64MiB",
    "--http=off",
    "--set=log.retention.ms=-1",
    "--set=offsets.retention.minutes=2147483647",
    "--set=log.cleaner.backoff.ms=50",
    "--set=offsets.topic.num.partitions=2",
]
KEYS = 10
EVENTS = [Entry(offset, f"key {offset % KEYS}", f"value {offset}") for offset in range(60)]
COMMITTED_OFFSET = 17
# From level 2 on. A third transaction is left open.
PAID = [Entry(0, None, "committed")]


def _write_events(address: str, topic: str, entries: list[Entry]) -> None:
    """The pauses seal segments."""
    client = producer(address, topic, compression_type="lz4")
    for entry in entries:
        assert write(client, topic, entry.value, entry.key) == entry.offset
        time.sleep(0.02)


def _write_level_2(address: str) -> object:
    """Gives the producer whose transaction is open."""
    admin = Admin(address)
    admin.commit("billing", [TopicPartition("events", 0, COMMITTED_OFFSET)])
    await_equal(lambda: read(address, "latest"), [EVENTS[-KEYS:]])
    admin.create_topic("paid", 1)
    client = producer(address, "paid", transactional_id="till")
    for value, end in [
        ("committed", client.commit_transaction),
        ("aborted", client.abort_transaction),
        ("open", lambda: None),
    ]:
        client.begin_transaction()
        write(client, "paid", value)
        end()
    return client


def _pack(binary: Path, level: int) -> None:
    with TemporaryDirectory(prefix="dhara-release-") as folder:
        broker = Broker(Path(folder), (binary,))
        broker.flags += [flag for flag in FLAGS if level > 1 or "offsets." not in flag]
        try:
            broker.start()
            admin = Admin(broker.address)
            admin.create_topic("events", 1, {"segment.ms": 200})
            compacted = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0}
            admin.create_topic("latest", 1, compacted | {"segment.ms": 200})
            _write_events(broker.address, "latest", EVENTS)
            _write_events(broker.address, "events", EVENTS[:-3])
            # Those are then in segments and the checkpoint, and the rest in a journal.
            broker.stop()
            broker.start()
            _open = _write_level_2(broker.address) if level > 1 else None
            _write_events(broker.address, "events", EVENTS[-3:])
        finally:
            broker.kill()
        with tarfile.open(FOLDER / f"level-{level}.tar.xz", "w:xz") as archive:
            archive.add(folder, ".")


if __name__ == "__main__":
    _pack(Path(sys.argv[1]).resolve(), int(sys.argv[2]))
