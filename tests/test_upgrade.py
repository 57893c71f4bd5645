"""A data folder of each release opens whole and goes on working, and a newer one is refused."""

import re
import struct
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import TopicPartition

from tests.harness.admin import Admin
from tests.harness.broker import BINARY, Broker
from tests.harness.cli import Cli
from tests.harness.process import TIMEOUT_S
from tests.harness.transactions import Entry, consumer, producer, read, write
from tests.harness.waiting import await_equal, await_that
from tests.harness.wire import Connection, RefusedError, crc32c
from tests.released import folders, settings
from tests.released.folders import EVENTS, KEYS, LEVELS, PAID

NEWER = 99
REFUSAL = rf"format (version )?{NEWER}, .*[Rr]un the newer release"
BLOCK = 4096
VARINT = rb"[\x80-\xff]*[\x00-\x7f]"
OUT_OF_ORDER_SEQUENCE_NUMBER = 45


def since(level):
    return pytest.mark.parametrize("opened", [it for it in LEVELS if it >= level], indirect=True)


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    """One for each level, started when it is first asked for."""
    started = {}

    def broker_of(level):
        if level not in started:
            started[level] = broker = Broker(tmp_path_factory.mktemp("released"))
            folders.unpack(level, broker.data_dir)
            broker.flags += [*folders.FLAGS, "--listen=SASL_PLAINTEXT://127.0.0.1:0"]
            broker.start(shards=1)
        return started[level]

    yield broker_of
    for broker in started.values():
        broker.kill()


@pytest.fixture
def opened(request, brokers):
    return brokers(request.param)


@pytest.fixture
def folder(tmp_path):
    folders.unpack(LEVELS[-1], tmp_path)
    return tmp_path


def test_the_newest_folder_has_every_kind_of_file(folder):
    assert folders.missing_kinds(folder, LEVELS[-1]) == []


@since(4)
def test_a_lost_range_is_passed_and_its_bytes_are_kept(opened):
    assert read(opened.address, "lost") == [[it for it in EVENTS if it != folders.DAMAGED]]
    assert read(opened.address, "salvaged") == [EVENTS[-KEYS:]]
    [saved] = opened.data_dir.glob("*/salvaged-*/*.damaged")
    assert folders.DAMAGED.value.upper().encode() in saved.read_bytes()


@pytest.mark.parametrize("level", [it for it in LEVELS if it >= 4])
def test_metadata_that_was_set_aside_is_salvaged(tmp_path, level):
    folders.unpack(level, tmp_path)
    keep_only_asides(tmp_path)
    Cli()("recover refound --yes", tmp_path)
    with folders.running(Broker(tmp_path)) as broker:
        users = Cli(broker.address).json("user list")["users"]
        assert [it["name"] for it in users] == folders.ERAS[:1]
        assert read(broker.address, "events") == [EVENTS]


def keep_only_asides(folder):
    for file in (folder / "metadata").iterdir():
        if file.suffix != ".aside":
            file.unlink()


@since(3)
def test_every_kind_of_record_lasts(opened):
    values = [100 * codec for codec in folders.CODECS]
    assert [entry.value for entry in read(opened.address, "codecs")[0]] == values
    assert read(opened.address, "trimmed") == [EVENTS[folders.TRIMMED_TO :]]
    assert read(opened.address, "journalled") == [[Entry(0, None, folders.JOURNALLED)]]


@since(3)
def test_the_stored_indexes_are_used(opened):
    for offset in (500, 1500):
        assert read(opened.address, "indexed", offset=offset) == [folders.INDEXED[offset:]]
        with consumer(opened.address) as client:
            asked = TopicPartition("indexed", 0, folders.INDEXED_FROM_MS + offset)
            assert client.offsets_for_times([asked], TIMEOUT_S)[0].offset == offset
    assert [line for line in opened.log.lines if "rebuilding" in line] == []


@since(3)
def test_an_interrupted_compaction_is_done_again(opened):
    await_equal(lambda: read(opened.address, "swept"), [folders.SWEPT[-KEYS:]])
    await_equal(lambda: len([*opened.data_dir.glob(f"*/swept-*/{0:020}*.log")]), 1)


@since(3)
def test_a_producer_goes_on_where_it_was(opened):
    with closing(Connection(opened.address)) as connection:
        assert connection.produce("numbered", 0, folders.numbered_batch(1)) == 1
        with pytest.raises(RefusedError) as refusal:
            connection.produce("numbered", 0, folders.numbered_batch(4))
        assert refusal.value.code == OUT_OF_ORDER_SEQUENCE_NUMBER
        assert connection.produce("numbered", 0, folders.numbered_batch(3)) == 3


@since(3)
@pytest.mark.parametrize("protocol", folders.GROUP_PROTOCOLS)
def test_a_group_keeps_its_member(opened, protocol):
    group = Cli(opened.address).json("group describe", protocol)
    assert (group["protocol"], group["state"], group["lag"]) == (protocol, "Stable", 0)
    members = [(it["client_id"], it["partitions"]) for it in group["members"]]
    assert members == [("reader", {"codecs": [0]})]


@since(3)
@pytest.mark.parametrize("era", folders.ERAS)
def test_the_metadata_lasts(opened, era, tmp_path):
    dhara = Cli(opened.address)
    topic = dhara.json("topic describe", era)
    assert (len(topic["partitions"]), topic["settings"]) == (3, {"retention.bytes": "1000000"})
    assert f"deleted-{era}" not in dhara("topic list")
    [acl] = dhara.json("acl list --principal", era)["acls"]
    assert (acl["operation"], acl["name"], acl["pattern"]) == ("read", era, "prefixed")
    quotas = {
        it["user"]: it["produce_bytes_per_second"] for it in dhara.json("quota list")["quotas"]
    }
    assert quotas[era] == 1_000_000
    assert settings.describe(opened.address, "group", era)["consumer.session.timeout.ms"] == "50000"
    assert settings.describe(opened.address, "broker", "1")[folders.LIVE_SETTINGS[era]] == "1000"

    [guarded] = re.findall(r" on (\S+) and advertised as SASL", "".join(opened.log.lines))
    (tmp_path / "password").write_text(f"password of {era}")
    login = Cli(guarded, "--user", era, "--password-file", tmp_path / "password")
    for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512"):
        seen = login.json("topic list --sasl-mechanism", mechanism)["topics"]
        assert {topic["name"][: len(era)] for topic in seen} == {era}


@since(3)
def test_a_transaction_is_still_open(opened):
    assert read(opened.address, "paid") == [PAID]
    with consumer(opened.address) as client:
        assert client.get_watermark_offsets(TopicPartition("paid", 0), TIMEOUT_S) == (0, 4)


@since(2)
def test_offsets_and_transactions_last(opened):
    admin = Admin(opened.address)
    assert admin.committed("billing") == {("events", 0): folders.COMMITTED_OFFSET}
    written = read(opened.address, "paid", committed=False)
    assert [entry.value for entry in written[0]] == ["committed", "aborted", "open"]

    client = producer(opened.address, "paid", transactional_id="till")
    client.begin_transaction()
    added = Entry(write(client, "paid", "after"), None, "after")
    client.commit_transaction()
    await_equal(lambda: read(opened.address, "paid"), [[*PAID, added]])
    assert admin.committed("pending") == {}


@since(1)
def test_records_and_settings_last(opened):
    assert read(opened.address, "events") == [EVENTS]
    await_equal(lambda: read(opened.address, "latest"), [EVENTS[-KEYS:]])

    client = producer(opened.address, "events", transactional_id="new")
    client.begin_transaction()
    added = Entry(write(client, "events", "after"), None, "after")
    client.commit_transaction()
    opened.kill()
    opened.start(shards=2)
    assert added.offset == len(EVENTS)
    await_equal(lambda: read(opened.address, "events"), [[*EVENTS, added]])
    assert read(opened.address, "latest") == [EVENTS[-KEYS:]]
    opened.stop()
    assert folders.undocumented_files(opened.data_dir) == []


def test_data_under_a_folder_named_tilde_is_still_found(tmp_path):
    folders.unpack(1, tmp_path / "~" / "data")
    program = ("env", f"--chdir={tmp_path}", f"HOME={tmp_path / 'home'}", BINARY)
    with folders.running(Broker(Path("~/data"), program)) as broker:
        assert read(broker.address, "events") == [EVENTS]


def renumber_identity(data):
    data[:] = re.sub(rb"version=\d+", b"version=%d" % NEWER, data)


def renumber_frames(data):
    for start in range(0, len(data), BLOCK):
        if data.startswith(b"DHFR", start):
            struct.pack_into("<I", data, start + 4, NEWER)
            struct.pack_into("<I", data, start + 40, crc32c(bytes(data[start : start + 40])))


def renumber_raft_file(data):
    struct.pack_into("<I", data, 8, NEWER)
    struct.pack_into("<I", data, 12, crc32c(bytes(data[:12])))


def renumber_raft_records(data):
    """The snapshot's level follows its frame's owner, five numbers, a flag and two lengths."""
    start = 3 * BLOCK + 28
    front = re.match(rb"(?:%b){2}\x10.{16}(?:%b){8}" % (VARINT, VARINT), data[start:], re.S)
    assert data[start + front.end()] == LEVELS[-1]
    data[start + front.end()] = NEWER
    (length,) = struct.unpack_from("<Q", data, start - 12)
    # These four bytes have the checksum that the format takes for its seed.
    seeded = b"\xff\xff\xff\xff" + bytes(data[start : start + length])
    struct.pack_into("<I", data, start - 4, crc32c(seeded))


def change(folder, pattern, edit):
    paths = list(folder.glob(pattern))
    assert paths
    for path in paths:
        data = bytearray(path.read_bytes())
        edit(data)
        path.write_bytes(data)


@pytest.mark.parametrize(
    ("pattern", "renumber"),
    [
        ("identity", renumber_identity),
        ("journals/*.checkpoint", renumber_frames),
        ("journals/*.mirror", renumber_frames),
        ("journals/*.journal", renumber_frames),
        ("metadata/*.raft", renumber_raft_file),
        ("metadata/*.raft", renumber_raft_records),
    ],
)
def test_a_newer_file_is_refused_and_nothing_is_changed(folder, pattern, renumber):
    def contents():
        files = (it for it in folder.rglob("*") if it.is_file() and it.name != "reserve")
        return {it: hash(it.read_bytes()) for it in files}

    change(folder, pattern, renumber)
    before = contents()
    for command in ([*Broker(folder).command(), *folders.FLAGS], [BINARY, "log", "verify", folder]):
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
        assert done.returncode == 1, done
        complaint = done.stderr.splitlines()[-1]
        assert f"{folder}/{pattern.partition('/')[0]}" in complaint
        assert re.search(REFUSAL, complaint)
    assert contents() == before


def test_a_newer_log_that_was_set_aside_stops_a_salvage(folder):
    keep_only_asides(folder)
    change(folder, "metadata/*.raft.aside", renumber_raft_file)
    assert re.search(REFUSAL, Cli().error("recover refound --yes", folder))


def test_a_newer_index_is_rebuilt(folder):
    change(folder, "*/indexed-*/*index", lambda data: struct.pack_into("<I", data, 4, NEWER))
    with folders.running(Broker(folder)) as broker:
        assert read(broker.address, "indexed", offset=500) == [folders.INDEXED[500:]]
        [index] = folder.glob(f"*/indexed-*/{0:020}.index")
        await_equal(lambda: index.read_bytes()[:5], b"DHIX\1")


def renumber_first_key(data):
    """A coordinator's key begins with its version, after five numbers of its record's."""
    key = 61 + re.match(rb"(?:%b){5}" % VARINT, data[61:]).end()
    struct.pack_into(">h", data, key, NEWER)
    (length,) = struct.unpack_from(">i", data, 8)
    struct.pack_into(">I", data, 17, crc32c(bytes(data[21 : 12 + length])))


@pytest.mark.parametrize("topic", ["__consumer_offsets", "__transaction_state"])
def test_a_coordinator_refuses_a_newer_record_and_the_rest_is_served(folder, topic):
    with folders.running(Broker(folder)):
        pass
    change(folder, f"partitions/{topic}-1.*/{0:020}.log", renumber_first_key)
    with folders.running(Broker(folder)) as broker:
        refusal = f"{topic}-1 is not served: the batch at offset 0 .* from a newer release"
        await_that(lambda: "".join(broker.log.lines), lambda log: re.search(refusal, log))
        assert read(broker.address, "events") == [EVENTS]
