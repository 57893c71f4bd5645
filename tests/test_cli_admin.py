"""`dhara topic`, `group`, `cluster`, `user`, `acl` and `quota`."""

import socket
import subprocess
from uuid import uuid4

import pytest
from confluent_kafka import TopicPartition

from tests.harness import transactions
from tests.harness.admin import Admin
from tests.harness.cli import HOSTILE, Cli, lines
from tests.harness.cluster import running_cluster
from tests.harness.process import run
from tests.harness.secured import secured_broker
from tests.harness.waiting import await_that


@pytest.fixture
def dhara(broker):
    return Cli(broker.address)


@pytest.fixture
def name():
    return uuid4().hex


def spans(dhara, topic):
    return [(it["start"], it["end"]) for it in dhara.json("topic describe", topic)["partitions"]]


def test_a_topic_from_creation_to_deletion(broker, dhara, name):
    created = dhara.json("topic create -p 2 --set retention.ms=9000000", name)
    assert created == {"topic": name, "created": True, "partitions": 2, "replicas": 1}
    assert "TOPIC_ALREADY_EXISTS" in dhara.error("topic create", name)
    assert not dhara.json("topic create --if-not-exists", name)["created"]
    assert [name, "2", "1", "0", "0"] in [it.split() for it in dhara("topic list").splitlines()]

    assert "did you mean segment.ms" in dhara.error("topic alter --set segmnt.ms=1", name)
    dhara("topic alter --set segment.ms=60000 --unset retention.ms", name)
    assert dhara.json("topic describe", name)["settings"] == {"segment.ms": "60000"}
    assert b"moves keys" in dhara.run("topic add-partitions --total 3 -y", name).stderr
    assert "cannot be taken away" in dhara.error("topic add-partitions --total 2 -y", name)

    dhara("produce -p 0", name, stdin=lines(range(10)))
    assert "ends at offset 10" in dhara.error("topic trim -p 0 -o 11 -y", name)
    assert dhara.json("topic trim -p 0 -o 4 -y", name)["trimmed"] == 4
    assert Admin(broker.address).offsets(name) == (4, 10)
    dhara("topic trim --time 0s -y", name)
    assert spans(dhara, name) == [(10, 10), (0, 0), (0, 0)]
    dhara("topic delete -y", name)
    assert "there is no topic" in dhara.error("topic describe", name)


def test_nothing_is_destroyed_without_a_yes(dhara, name):
    dhara("produce", name, stdin=lines(range(5)))
    dhara("consume -n 2 -g", name, name)
    for command in (
        "topic delete",
        "topic trim -o end",
        "topic add-partitions --total 2",
        "group seek -o end",
        "group delete",
    ):
        assert "give --yes" in dhara.error(command, name, stdin=b"y\n")
        assert dhara.at_terminal(command, name, typed=b"\n")[0] == 1
    assert "there is no topic" in dhara.error("topic delete -y", name, "missing")
    assert (spans(dhara, name), dhara.json("group describe", name)["lag"]) == ([(0, 5)], 3)
    assert dhara.at_terminal("topic delete", name, typed=b"y\n")[0] == 0
    assert name not in dhara("topic list")


def test_a_groups_lag_its_seeks_and_its_deletion(broker, dhara, name):
    admin = Admin(broker.address)
    dhara("produce", name, stdin=lines(range(100)))
    with transactions.consumer(broker.address, group=name) as member:
        member.subscribe([name])
        await_that(lambda: member.poll(0.1), bool)
        member.commit(offsets=[TopicPartition(name, 0, 30)], asynchronous=False)
        group = dhara.json("group describe", name)
        assert (group["protocol"], group["lag"]) == ("classic", 70)
        assert [it["partitions"] for it in group["members"]] == [{name: [0]}]
        assert "Stop its consumers" in dhara.error("group seek -o start -y", name)
        assert "Stop its consumers" in dhara.error("group delete -y", name)
    listed = {"id": name, "state": "Empty", "protocol": "classic", "members": 0, "lag": 70}
    assert listed in dhara.json("group list")["groups"]
    for flags, expected in [
        ("-o end --dry-run", 30),
        ("-o -5", 95),
        ("-o 500", 100),
        ("--time 1h", 0),
        (f"--topic {name} -p 0 -o 7", 7),
    ]:
        dhara(f"group seek -y {flags}", name)
        assert admin.committed(name) == {(name, 0): expected}
    dhara("topic trim -o 90 -y", name)
    assert dhara.json("group describe", name)["lag"] == 10
    dhara("topic add-partitions --total 2 -y", name)
    dhara("produce -p 1", name, stdin=lines(range(5)))
    assert "skip 5" in dhara.error(f"group seek --topic {name} -p 1 -o end", name)
    assert "not deleted" in dhara.error("topic delete __consumer_offsets -y")
    dhara("group delete -y", name)
    assert name not in admin.groups()


def test_a_hostile_name_stays_in_its_cell(dhara, name):
    dhara("produce", name, stdin=b"x")
    dhara("group seek -o start --topic", name, HOSTILE)
    assert HOSTILE in [it["id"] for it in dhara.json("group list")["groups"]]
    for text in (
        dhara("group list"),
        dhara("group describe", HOSTILE),
        dhara.error("group delete", HOSTILE),
        dhara.error("topic create", HOSTILE),
    ):
        assert text.replace("\n", "").isprintable(), text
    assert r"\n\r\t\x1b[2J\x07 " in dhara("group list")


def test_mistakes_are_plain_errors(dhara):
    dhara("topic create invoices")
    assert "did you mean invoices?" in dhara.error("consume invoice")
    assert "has no partition 1" in dhara.error("produce invoices -p 1")
    assert 'there is no group "nobody"' in dhara.error("group describe nobody")
    assert b"expected a time" in dhara.run("consume invoices --time soon", status=2).stderr
    assert b"cannot be used" in dhara.run("consume invoices --json --details", status=2).stderr
    assert dhara.error("topic create", "a\nb").count("\n") == 1
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = Cli("{}:{}".format(*closed.getsockname()))
        for command in ("topic list", "group list", "produce t", "consume t", "cluster health"):
            assert "Connection refused" in nowhere.error(command)


def test_bash_completes_subcommands():
    script = Cli()("completions bash") + "COMP_WORDS=(dhara group se); COMP_CWORD=2\n"
    assert run("bash", stdin=script + '_dhara dhara se group; echo "${COMPREPLY[@]}"') == "seek\n"


def test_users_acls_and_quotas():
    with secured_broker() as broker:
        admin = Cli(broker.address, *broker.cli_flags())
        ann = Cli(broker.address, *broker.cli_flags("ann", "pass word"))
        admin("user create ann", stdin=b"pass word\r\n")
        assert "exists" in admin.error("user create ann", stdin=b"other")
        assert [it["name"] for it in admin.json("user list")["users"]] == ["admin", "ann"]
        admin("topic create shop.orders")
        assert "TOPIC_AUTHORIZATION_FAILED" in ann.error("produce shop.orders", stdin=b"x")

        admin("acl add --principal ann --operation read,write --topic shop. --group g --prefixed")
        ann("produce shop.orders", stdin=b"x")
        assert ann("consume shop.orders -e -g g1") == "x\n"
        assert ann.json("group describe g1")["lag"] == 0
        assert "CLUSTER_AUTHORIZATION_FAILED" in ann.error("acl list")
        removed = admin.json("acl remove --principal User:ann --operation write -y")["acls"]
        assert [it["resource"] for it in removed] == ["group", "topic"]
        assert [it["operation"] for it in admin.json("acl list")["acls"]] == ["read", "read"]
        assert "no ACL lets you write" in ann.error("produce shop.orders", stdin=b"x")

        admin("quota set --for-user ann --each-client --produce 2MB --fetch 1KiB")
        described = broker.run_as_admin(
            "ConfigCommand", "--describe", "--user", "ann", "--client-defaults"
        )
        assert "producer_byte_rate=2000000" in described
        assert "consumer_byte_rate=1024" in described
        assert "no such quota" in admin.error("quota delete --for-user ann -y")
        assert admin.json("quota delete --for-user ann --each-client -y") == {"quotas": []}

        assert admin.at_terminal("user password ann", typed=b"new\nnew\n")[0] == 0
        assert "invalid user name or password" in ann.error("topic list")
        assert "shop.orders" in Cli(broker.address, *broker.cli_flags("ann", "new"))("topic list")
        admin("user delete ann -y")
        assert "there is no user" in admin.error("user delete ann -y")


def test_health_waits_and_rebalance_fills_a_node():
    manual = {"auto.replica.balance.enable": "false", "auto.leader.rebalance.enable": "false"}
    with running_cluster(3, manual) as cluster:
        dhara = Cli(cluster.bootstrap)
        dhara("topic create wide -p 3")
        cluster[3].stop()
        await_that(lambda: dhara.json("cluster health", status=3), lambda it: "fenced" in str(it))
        dhara("topic create narrow -p 9 -r 2")
        with dhara.started("cluster health --wait 1m", stderr=subprocess.PIPE) as waiting:
            assert b"Node 3" in waiting.stderr.readline()
            cluster[3].start(shards=1)
            assert waiting.wait() == 0
        nodes = dhara.json("cluster rebalance")["nodes"]
        assert (nodes[2]["replicas_before"], nodes[2]["leaders_before"]) == (3, 0)
        assert [(it["replicas"], it["leaders"]) for it in nodes] == [(9, 4)] * 3
