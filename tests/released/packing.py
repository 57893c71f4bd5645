"""Has today's `dhara` write a data folder with all that `folders.py` describes, and packs it."""

import signal
import subprocess
import tarfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import Producer, TopicPartition

from tests.harness.admin import Admin
from tests.harness.broker import BINARY, Broker
from tests.harness.cli import Cli
from tests.harness.members import Kind
from tests.harness.process import TIMEOUT_S, run
from tests.harness.transactions import Entry, consumer, producer, read, write
from tests.harness.waiting import await_equal
from tests.harness.web import metrics
from tests.harness.wire import Connection

from . import folders, settings
from .folders import EVENTS


def pack(level: int) -> Path:
    archive = folders.archive(level)
    assert not archive.exists(), f"{archive} is a release's, and is never written again"
    with TemporaryDirectory(prefix="dhara-release-") as name, ExitStack() as stack:
        folder = Path(name)
        broker = Broker(folder, (*_a_century_ahead(), BINARY))
        broker.flags += folders.FLAGS
        stack.callback(broker.kill)
        broker.start()
        _write_settled(broker.address)
        # All that is then in segments and checkpoints, and what follows in the journals.
        broker.stop()
        _damage(folder)
        Cli()("recover refound --yes", folder)
        broker.start()
        _force_snapshot(broker.address)
        _compact_past_damage(broker)
        _open = _write_recent(broker.address, stack)
        _kill_while_compacting(broker)
        stack.close()
        _leave_drafts(folder)
        assert not (missing := folders.missing_kinds(folder, level)), f"it lacks {missing}"
        assert not (others := folders.undocumented_files(folder)), f"the manual lacks {others}"
        with tarfile.open(archive, "w:xz") as packed:
            packed.add(folder, ".")
    return archive


def _a_century_ahead() -> list[str]:
    """Producers and transactional ids expire within weeks, and a packed one never must."""
    library = run("faketime", "now", "printenv", "LD_PRELOAD").strip()
    how = ["FAKETIME=+100y", "FAKETIME_DONT_FAKE_MONOTONIC=1", "FAKETIME_DISABLE_SHM=1"]
    return ["env", f"LD_PRELOAD={library}", *how]


def _write_settled(address: str) -> None:
    admin, dhara = Admin(address), Cli(address)
    _write_metadata(address, folders.ERAS[0])
    admin.create_topic("events", 1, {"segment.ms": 200})
    compacted = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0}
    admin.create_topic("latest", 1, compacted | {"segment.ms": 200})
    _write_slowly(address, "latest", EVENTS)
    _write_slowly(address, "events", EVENTS[:-3])
    await_equal(lambda: read(address, "latest"), [EVENTS[-folders.KEYS :]])

    for topic in ("lost", "salvaged"):
        admin.create_topic(topic, 1, {"segment.ms": 200, "min.cleanable.dirty.ratio": 0})
        _write_slowly(address, topic, EVENTS)
    admin.create_topic("indexed", 1, {"segment.bytes": 1 << 20})
    _write_at_once(producer(address, batch_num_messages=2), "indexed", folders.INDEXED)
    admin.create_topic("swept", 1, {"min.cleanable.dirty.ratio": 0})
    _write_at_once(producer(address, compression_type="zstd"), "swept", folders.SWEPT)
    _write_at_once(producer(address), "trimmed", EVENTS)
    dhara("topic trim trimmed --yes --offset", folders.TRIMMED_TO)
    admin.create_topic("codecs", 1, {"durability": "relaxed"})
    for codec in folders.CODECS:
        dhara("produce codecs -z", codec, stdin=100 * codec.encode())
    admin.create_topic("numbered", 1)
    with closing(Connection(address)) as connection:
        for sequence in range(3):
            connection.produce("numbered", 0, folders.numbered_batch(sequence))

    admin.commit("billing", [TopicPartition("events", 0, folders.COMMITTED_OFFSET)])
    admin.create_topic("paid", 1)
    till = producer(address, "paid", transactional_id="till")
    for value, end in [("committed", till.commit_transaction), ("aborted", till.abort_transaction)]:
        till.begin_transaction()
        write(till, "paid", value)
        end()


def _force_snapshot(address: str) -> None:
    """Writes enough entries for the metadata log to be replaced by one."""
    admin = Admin(address)
    for number in range(64):
        admin.configure("numbered", {"flush.messages": 1 + number})


def _damage(folder: Path) -> None:
    value = str(folders.DAMAGED.value).encode()
    for topic in ("lost", "salvaged"):
        [segment] = (it for it in folder.glob(f"*/{topic}-*/*.log") if value in it.read_bytes())
        segment.write_bytes(segment.read_bytes().replace(value, value.upper()))


def _compact_past_damage(broker: Broker) -> None:
    await_equal(lambda: metrics(broker)["dhara_lost_ranges"], 2)
    Admin(broker.address).configure("salvaged", {"cleanup.policy": "compact"})
    await_equal(lambda: read(broker.address, "salvaged"), [EVENTS[-folders.KEYS :]])


def _write_recent(address: str, stack: ExitStack) -> Producer:
    """Gives the producer whose transaction is open. The members stay until `stack` closes."""
    admin = Admin(address)
    _write_metadata(address, folders.ERAS[1])
    for group, protocol in folders.GROUP_PROTOCOLS.items():
        flags = [f"--bootstrap={address}", f"--group={group}", "--topic=codecs", "--name=reader"]
        command = [*map(str, Kind("librdkafka", protocol).command()), *flags, "--session-ms=300000"]
        member = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
        stack.callback(member.kill)
    for group in folders.GROUP_PROTOCOLS:
        _await_committed(admin, group, {("codecs", 0): len(folders.CODECS)})

    till = producer(address, "paid", transactional_id="till", transaction_timeout_ms=900_000)
    till.begin_transaction()
    write(till, "paid", "open")
    with consumer(address, group="pending") as reader:
        offsets = [TopicPartition("events", 0, folders.COMMITTED_OFFSET)]
        till.send_offsets_to_transaction(offsets, reader.consumer_group_metadata())
    _write_slowly(address, "events", EVENTS[-3:])
    write(producer(address), "journalled", folders.JOURNALLED)
    return till


def _write_metadata(address: str, era: str) -> None:
    dhara = Cli(address)
    dhara("user create", era, stdin=f"password of {era}".encode())
    dhara("acl add --operation read --prefixed --principal", era, "--topic", era)
    dhara("quota set --produce 1000000 --for-user", era)
    dhara("topic create -p 1 --set retention.bytes=1000000", era)
    dhara("topic add-partitions --yes --total 3", era)
    dhara("produce", f"deleted-{era}", stdin=b"gone")
    dhara("topic delete --yes", f"deleted-{era}")
    settings.change(address, "group", era, "consumer.session.timeout.ms", "50000")
    settings.change(address, "broker", "1", folders.LIVE_SETTINGS[era], "1000")


def _await_committed(admin: Admin, group: str, offsets: dict[tuple[str, int], int]) -> None:
    await_equal(lambda: admin.committed(group), offsets)


def _write_slowly(address: str, topic: str, entries: list[Entry]) -> None:
    """The pauses seal segments."""
    client = producer(address, topic, compression_type="lz4")
    for entry in entries:
        assert write(client, topic, entry.value or "", entry.key) == entry.offset
        time.sleep(0.02)


def _write_at_once(client: Producer, topic: str, entries: list[Entry]) -> None:
    for offset, key, value in entries:
        client.produce(topic, value, key, partition=0, timestamp=folders.INDEXED_FROM_MS + offset)
    assert client.flush(TIMEOUT_S) == 0


def _kill_while_compacting(broker: Broker) -> None:
    changes = ["--set=cleanup.policy=compact", "--set=max.compaction.lag.ms=1"]
    with Cli(broker.address).started("topic alter swept", *changes):
        deadline = time.monotonic() + TIMEOUT_S
        # It runs only between looks, so that a slow look cannot miss the moment.
        broker.send(signal.SIGSTOP)
        while not folders.is_compacting(broker.data_dir):
            assert time.monotonic() < deadline, "no compaction was seen under way"
            broker.send(signal.SIGCONT)
            time.sleep(0.001)
            broker.send(signal.SIGSTOP)
        broker.kill()


def _leave_drafts(folder: Path) -> None:
    for draft, pattern in folders.DRAFTS.items():
        [whole] = folder.glob(pattern)
        data = whole.read_bytes().rstrip(b"\0")
        (folder / draft).write_bytes(data[: len(data) // 2])
