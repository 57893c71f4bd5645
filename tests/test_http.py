"""The probes, the metrics, who may ask for them, and the log."""

import json
import re
import socket
import ssl
import subprocess
from contextlib import ExitStack
from http.client import BadStatusLine

import pytest
from confluent_kafka import TopicPartition

from tests.harness.admin import Admin
from tests.harness.broker import Broker, running_broker
from tests.harness.cli import HOSTILE, Cli, lines
from tests.harness.cluster import running_cluster
from tests.harness.process import ROOT, TIMEOUT_S, run
from tests.harness.secured import ADMIN, PASSWORD, secured_broker
from tests.harness.waiting import await_equal, await_that
from tests.harness.web import PROMTOOL, basic, get, metrics

RULES = ROOT / "packaging" / "prometheus"


def names_in(text):
    found = re.findall(r"\b(?:dhara|process)_\w+", text)
    return {re.sub("_(bucket|sum|count)$", "", name) for name in found}


def test_metrics_count_what_clients_did(broker):
    dhara = Cli(broker.address)
    dhara("topic create counted -p 2")
    dhara("produce counted -p 1", stdin=lines(range(100)))
    dhara("consume counted -e")
    dhara.error("topic create counted")
    offsets = [TopicPartition("counted", 0, 0), TopicPartition("counted", 1, 40)]
    Admin(broker.address).commit(HOSTILE, offsets)

    seen, partition = metrics(broker), '{topic="counted",partition="1"}'
    assert seen[f"dhara_partition_produced_records_total{partition}"] == 100
    assert seen[f"dhara_partition_high_watermark{partition}"] == 100
    size = seen[f"dhara_partition_size_bytes{partition}"]
    assert seen[f"dhara_partition_produced_bytes_total{partition}"] == size > 100
    assert seen["dhara_fetched_bytes_total"] == size
    assert seen['dhara_requests_total{api="CreateTopics"}'] == 2
    assert seen['dhara_request_errors_total{api="CreateTopics",error="TOPIC_ALREADY_EXISTS"}'] == 1
    assert seen['dhara_request_duration_seconds_count{api="Produce"}'] == 1
    assert sum(seen[f'dhara_shard_commit_duration_seconds_sum{{shard="{n}"}}'] for n in (0, 1)) > 0
    group = r"""<img src=x onerror=\"document.title=1\">'\\\n\\r\\t\\x1b[2J\\x07"""
    assert seen[f'dhara_group_lag_records{{group="{group}",topic="counted"}}'] == 60

    text = get(broker, "/metrics").text
    run(PROMTOOL, "check", "metrics", stdin=text)
    assert names_in(text) == names_in((ROOT / "docs" / "monitoring.md").read_text())
    assert names_in((RULES / "alerts.yml").read_text()) < names_in(text)


def test_promtool_accepts_the_rules_and_each_fires():
    run(PROMTOOL, "check", "rules", RULES / "alerts.yml")
    run(PROMTOOL, "test", "rules", RULES / "alerts.test.yml")


def test_the_series_are_bounded_and_keep_the_busiest_and_the_furthest_behind():
    with running_broker({"metrics.max.series": "2", "offsets.topic.num.partitions": "1"}) as broker:
        dhara = Cli(broker.address)
        dhara("topic create t -p 20")
        dhara("produce t -p 17", stdin=lines(range(1000)))
        for n in range(5):
            dhara(f"group seek g{n} --topic t -p 17 -o -{n + 1}")
        seen = metrics(broker)
    partitions = [it for it in seen if it.startswith("dhara_partition_size_bytes")]
    assert len(partitions) == 2
    assert 'dhara_partition_size_bytes{topic="t",partition="17"}' in partitions
    assert [lag for it, lag in seen.items() if it.startswith("dhara_group_lag")] == [4, 5]
    assert [seen[f'dhara_metrics_omitted{{kind="{it}"}}'] for it in ("partitions", "groups")] == [
        19,
        3,
    ]


def test_lag_spans_nodes_and_a_node_without_a_quorum_is_not_ready():
    with running_cluster(3, {"offsets.topic.num.partitions": "3"}) as cluster:
        dhara, nodes = Cli(cluster.bootstrap), cluster.nodes.values()
        dhara("topic create t -p 6")
        dhara("produce t -K :", stdin=lines(f"{n}:" for n in range(500)))
        dhara("group seek g --topic t -o start")

        def total(name, among=nodes):
            return sum(metrics(node).get(name, 0) for node in among)

        assert total('dhara_group_lag_records{group="g",topic="t"}') == 500
        assert (total("dhara_controller_active"), total("dhara_led_partitions")) == (1, 9)
        assert [get(node, "/readyz").status for node in nodes] == [200] * 3
        cluster[3].kill()
        await_equal(lambda: total("dhara_under_replicated_partitions", [cluster[1], cluster[2]]), 9)
        await_that(lambda: get(cluster[1], "/").text, lambda it: "Node 3 is fenced" in it)
        cluster[2].kill()
        await_equal(lambda: get(cluster[1], "/readyz").status, 503)
        assert get(cluster[1], "/healthz").status == 200
        assert metrics(cluster[1])["dhara_controller_reachable"] == 0


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1", 200),
        ("[::1]", 200),
        ("rebound.example:9180", 403),
        ("127.0.0.1.example", 403),
        ("rebound.example@localhost", 403),
        ("", 403),
    ],
)
def test_the_host_header_is_checked(broker, host, status):
    for path in ("/", "/metrics", "/healthz"):
        assert get(broker, path, {"Host": host}).status == status


def test_garbage_and_idle_connections_keep_nobody_out(broker):
    address = ("127.0.0.1", int(broker.url.rpartition(":")[2]))
    with ExitStack() as stack:
        for sent in [b"", b"GET / HT", b"\x16\x03\x01\xff", b"GET /" + b"a" * 70_000] * 25:
            stack.enter_context(socket.create_connection(address)).sendall(sent)
        assert get(broker, "/healthz").text == "ok\n"
    assert get(broker, "/", method="POST").status == 405
    Cli(broker.address)("topic create sought")
    endless = "/records?topic=sought&time=18446744073709551615s+1000ms"
    await_that(lambda: get(broker, endless).text, lambda it: "That is no time" in it)
    assert get(broker, "/../../etc/passwd").status == 404
    assert get(broker, "/topics?page=99999999999999999999&by=%ff").status == 200


def test_a_taken_port_stops_the_node_only_if_it_was_asked_for(broker, tmp_path):
    other = Broker(tmp_path)
    other.http = broker.url.partition("://")[2]
    done = subprocess.run(
        [*other.command(), "--log-format=json"], capture_output=True, timeout=TIMEOUT_S
    )
    last = [json.loads(line) for line in done.stderr.splitlines()][-1]
    assert (done.returncode, last["level"]) == (1, "ERROR")
    assert "choose another with --http" in last["message"]

    command = [it for it in other.command() if it not in ("--http", other.http)]
    with (
        socket.create_server(("127.0.0.1", 9180)),
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as node,
    ):
        try:
            told = (it for it in node.stderr if "WARN" in it or "is listening" in it)
            assert "no console and no metrics" in next(told)
            assert "is listening" in next(told)
        finally:
            node.kill()


def test_a_healthy_node_logs_nothing_after_its_start():
    with running_broker() as broker:
        dhara, started = Cli(broker.address), len(broker.log.lines)
        dhara("produce t", stdin=lines(range(100)))
        dhara("consume t -e -g g")
        dhara("topic delete t -y")
        assert (get(broker, "/").status, get(broker, "/metrics").status) == (200, 200)
        assert broker.log.lines[started:] == []


def furnish(broker):
    """Gives the login of a user who may describe one topic of two, and read none."""
    admin = Cli(broker.address, *broker.cli_flags())
    for topic in ("open-topic", "hidden-topic"):
        admin("produce", topic, stdin=b"secret-value")
        admin("consume -e -g", topic.replace("topic", "group"), topic)
    admin("user create ann", stdin=b"pass:word")
    admin("acl add --principal ann --operation describe --topic open-topic --group open-group")
    return admin, basic("ann", "pass:word")


def test_beyond_loopback_it_takes_tls_a_login_and_rights():
    with secured_broker("--http=0.0.0.0:0") as broker:
        (admin, ann), tls = furnish(broker), ssl.create_default_context(cafile=broker.trusted)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT

        def ask(path, headers=None):
            return get(broker, path, headers, tls=tls)

        with pytest.raises((ConnectionError, BadStatusLine)):
            get(broker, "/metrics")
        for path in ("/", "/metrics", "/records?topic=open-topic"):
            assert ask(path).status == 401
        assert ask("/", basic("ann", "wrong")).text == ask("/", basic("nobody", "wrong")).text
        assert ask("/healthz").status == 200
        assert ask("/healthz", {"Host": "rebound.example"}).status == 403

        assert "secret-value" in ask("/records?topic=open-topic", basic(ADMIN, PASSWORD)).text
        assert ask("/metrics", ann).status == ask("/records?topic=open-topic", ann).status == 403
        assert ask("/topic?name=hidden-topic", ann).text == ask("/topic?name=missing", ann).text
        admin("acl add --principal ann --operation describe --cluster")
        pages = (
            "/",
            "/topics",
            "/groups",
            "/topic?name=open-topic",
            "/group?id=open-group",
            "/metrics",
        )
        for path in pages:
            text = ask(path, ann).text
            assert ("open-" in text, "hidden-" in text) == (True, False), path

        token = {"Authorization": f"Bearer {broker.issuer.token('ann').read_text()}"}
        assert ask("/metrics", token).status == 200
        admin("user password ann", stdin=b"another")
        assert ask("/metrics", ann).status == 401
        identity = broker.authority.issue("/CN=ops")
        tls.load_cert_chain(identity.certificate, identity.key)
        admin("acl add --principal CN=ops --operation describe --cluster")
        assert ask("/metrics").status == 200


def test_loopback_shows_no_name_that_a_login_guards():
    with secured_broker() as broker:
        _, ann = furnish(broker)
        for path in ("/", "/topics", "/groups", "/metrics"):
            answer = get(broker, path)
            assert (answer.status, "open-" in answer.text) == (200, False)
            assert "open-" in get(broker, path, ann).text
        assert get(broker, "/records?topic=open-topic").status == 404
        assert get(broker, "/login").status == 401


@pytest.mark.parametrize(
    "setting",
    ["sasl.enabled.mechanisms=OAUTHBEARER", "listener.name.sasl_ssl.ssl.client.auth=required"],
)
def test_a_password_that_no_listener_would_take_is_refused(setting):
    with secured_broker() as broker:
        # The first user is made just after the start.
        await_equal(lambda: get(broker, "/", basic(ADMIN, PASSWORD)).status, 200)
        del broker.admin
        broker.stop()
        broker.flags = [it for it in broker.flags if "SASL_PLAINTEXT" not in it]
        broker.flags += [f"--set={setting}"]
        broker.launch()
        Broker.await_listening(broker)
        assert get(broker, "/", basic(ADMIN, PASSWORD)).status == 401
        broker.admin = None
