"""`dhara produce` and `dhara consume`, beside real clients."""

import json
import random
import signal
import subprocess
from uuid import uuid4

import pytest

from tests.harness import transactions
from tests.harness.admin import Admin
from tests.harness.cli import HOSTILE, Cli, lines
from tests.harness.clients import FRANZ_GO
from tests.harness.cluster import running_cluster
from tests.harness.process import TIMEOUT_S
from tests.harness.records import AN_HOUR_AGO_MS, Header, Record, plain_records
from tests.harness.tools import run_tool
from tests.harness.waiting import await_equal, await_that


@pytest.fixture
def dhara(broker):
    return Cli(broker.address)


@pytest.fixture
def topic():
    return uuid4().hex


def test_keys_go_where_javas_producer_puts_them(broker, dhara, topic):
    dhara("topic create -p 7", topic)
    keys = ["", "ধারা", *(f"key-{n}" for n in range(200))]
    keyed = ["--reader-property", "parse.key=true", "--topic", topic]
    run_tool(broker, "ConsoleProducer", *keyed, stdin="".join(f"{key}\tjava\n" for key in keys))
    dhara(r"produce -K \t", topic, stdin=lines(f"{key}\tours" for key in keys))
    places = {"java": {}, "ours": {}}
    for record in dhara.records("consume --exit", topic):
        places[record["value"]][record["key"]] = record["partition"]
    assert places["ours"] == places["java"]
    assert (len(places["ours"]), len(set(places["ours"].values()))) == (len(keys), 7)


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_a_client_reads_what_produce_wrote(broker, dhara, topic, codec):
    given = {"key": "k", "value": None, "timestamp": AN_HOUR_AGO_MS}
    given["headers"] = [{"key": "a", "value": None}]
    done = dhara.json("produce -f json -H b=c=d -z", codec, topic, stdin=json.dumps(given).encode())
    assert done == {"topic": topic, "records": 1}
    headers = (Header("a", None), Header("b", "c=d"))
    assert FRANZ_GO.consume(broker, topic, 0, 1) == [Record(0, AN_HOUR_AGO_MS, "k", None, headers)]


def test_bytes_pass_through_pipes_unchanged(dhara, topic):
    blob = random.Random(1).randbytes(900_000)
    dhara("produce", topic, stdin=b"a\r\n\n\xff\x00b\nlast")
    dhara("produce --format whole", topic, stdin=blob)
    dhara("produce -f json", "copy" + topic, stdin=dhara.run("consume -e --json", topic).stdout)
    for name in (topic, "copy" + topic):
        assert dhara.run("consume -n 4", name).stdout == b"a\n\n\xff\x00b\nlast\n"
        assert dhara.run("consume -o -1 -e", name, "--delimiter=").stdout == blob


def test_a_terminal_is_sent_only_text(dhara, topic):
    dhara("produce -f whole -k", HOSTILE, topic, stdin=HOSTILE.encode() + b"\xff")
    for flags in ("-K :", "--details"):
        status, shown = dhara.at_terminal(f"consume -e {flags}", topic)
        assert (status, shown.count(b"\n"), b"\x1b" in shown) == (0, 1, False)
        assert shown.endswith(rb"\n\r\t\x1b[2J\x07\xff" + b"\r\n")


def test_reading_begins_at_an_offset_or_a_time(broker, dhara, topic):
    dhara("topic create", topic)
    FRANZ_GO.produce(broker, topic, plain_records(range(10)), codec="lz4")
    for flags, expected in [
        ("--offset 7", [7, 8, 9]),
        ("--offset -2", [8, 9]),
        ("--offset end", []),
        ("--offset 3 --count 2", [3, 4]),
        (f"--time {AN_HOUR_AGO_MS + 8}", [8, 9]),
        ("--time 1m", []),
        ("--time 2h --count 1", [0]),
    ]:
        assert [it["offset"] for it in dhara.records(f"consume -e {flags}", topic)] == expected


def test_only_committed_transactions_are_printed(broker, dhara, topic):
    dhara("topic create", topic)
    client = transactions.producer(broker.address, topic, transactional_id=topic)
    for value in ("aborted", "committed", "open"):
        client.begin_transaction()
        transactions.write(client, topic, value)
        if value != "open":
            (client.abort_transaction if value == "aborted" else client.commit_transaction)()
    done = dhara.run("consume -e", topic)
    assert (done.stdout, b"open transaction at offset 4" in done.stderr) == (b"committed\n", True)
    assert dhara("consume -e --uncommitted", topic) == "aborted\ncommitted\nopen\n"
    client.abort_transaction()


def test_batches_shrink_to_fit_and_a_record_that_cannot_is_an_error(dhara, topic):
    dhara("topic create --set max.message.bytes=2000", topic)
    error = dhara.error("produce", topic, stdin=lines([*range(3000), "x" * 3000, "after"]))
    assert "3000 records acknowledged" in error
    assert "MESSAGE_TOO_LARGE" in error
    assert "max.message.bytes is 2000" in dhara.error("produce", topic, stdin=bytes(20 << 20))
    assert dhara.run("consume -e", topic).stdout == lines(range(3000))


def test_a_group_goes_on_after_what_was_printed(broker, dhara, topic):
    dhara("produce", topic, stdin=lines(range(10)))
    assert dhara("consume -n 4 -g", topic, topic) == "0\n1\n2\n3\n"
    assert Admin(broker.address).committed(topic) == {(topic, 0): 4}
    assert dhara("consume -e -g", topic, topic) == "4\n5\n6\n7\n8\n9\n"
    assert dhara("consume -e -g", topic, topic) == ""


def test_nothing_is_committed_that_a_closed_pipe_refused(broker, dhara, topic):
    dhara("produce", topic, stdin=lines(["x" * 1000] * 500))
    with dhara.started("consume -g", topic, topic, stdout=subprocess.PIPE) as consumer:
        consumer.stdout.close()
        assert consumer.wait(TIMEOUT_S) == 0
    assert Admin(broker.address).committed(topic).get((topic, 0), 0) == 0


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_nothing_is_lost_or_stored_twice_when_a_leader_fails(tmp_path, fault):
    with running_cluster(3, {"offsets.topic.num.partitions": "3"}) as cluster:
        dhara, output = Cli(cluster.bootstrap), tmp_path / "read"
        dhara("topic create t -p 6")
        values = [f"{n % 50}:{n}" for n in range(6000)]
        with (
            output.open("wb") as sink,
            dhara.started("consume t -g g -K :", stdout=sink) as consumer,
            dhara.started("produce t -K :", stdin=subprocess.PIPE, bufsize=0) as producer,
        ):
            producer.stdin.write(lines(values[:2000]))
            await_that(output.read_bytes, len)
            producer.stdin.write(lines(values[2000:4000]))
            cluster[1].send(fault)
            producer.communicate(lines(values[4000:]), TIMEOUT_S)
            assert producer.returncode == 0
            await_equal(lambda: set(output.read_text().split()), set(values))
            consumer.send_signal(signal.SIGINT)
            assert consumer.wait(TIMEOUT_S) == 130
        cluster[1].kill()

        def by_key(all):
            return sorted(all, key=lambda it: it.split(":")[0])

        assert by_key(dhara("consume t -e -K :").split()) == by_key(values)
        assert dhara.json("group describe g")["lag"] == 0


def test_a_member_that_began_at_the_end_reads_all_of_an_added_partition(dhara, topic):
    dhara("topic create", topic)
    with dhara.started("consume -o end -n 1 -g", topic, topic, stdout=subprocess.PIPE) as member:
        await_that(
            lambda: dhara.json("group list")["groups"],
            lambda groups: (topic, 0) in [(it["id"], it["lag"]) for it in groups],
        )
        member.send_signal(signal.SIGSTOP)
        dhara("topic add-partitions --total 2 -y", topic)
        dhara("produce -p 1", topic, stdin=b"early")
        member.send_signal(signal.SIGCONT)
        assert member.communicate(timeout=TIMEOUT_S)[0] == b"early\n"


def test_a_consumer_whose_terminal_hangs_up_leaves_its_group(broker):
    dhara = Cli(broker.address)
    dhara("produce hung-up", stdin=b"read")
    # The tests themselves may be run under nohup, which the consumer would inherit.
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with dhara.started("consume hung-up -g hung-up", stdout=subprocess.PIPE) as consumer:
        signal.signal(signal.SIGHUP, inherited)
        assert consumer.stdout.readline() == b"read\n"
        consumer.send_signal(signal.SIGHUP)
        assert consumer.wait(TIMEOUT_S) == 130
    group = dhara.json("group describe hung-up")
    assert (group["members"], group["lag"]) == ([], 0)
