"""Kafka's cluster tools and `dhara cluster`, against real nodes."""

import json
import re
import socket

import pytest

from tests.harness.clients import FRANZ_GO
from tests.harness.cluster import dhara_cluster, running_cluster
from tests.harness.process import CommandError, run
from tests.harness.records import plain_records
from tests.harness.tools import run_tool

# About 3 MB, which a throttle of a kilobyte a second holds up for good.
RECORDS = plain_records(range(4000))
THROTTLE = 1000


@pytest.fixture(scope="module")
def cluster():
    """Three voters and a plain broker, where nothing moves unless a test asks."""
    manual = {"auto.leader.rebalance.enable": "false", "auto.replica.balance.enable": "false"}
    with running_cluster(4, manual) as cluster:
        yield cluster


def topics(node, *arguments):
    return run_tool(node, "TopicCommand", *arguments)


def configs(node, *arguments):
    return run_tool(node, "ConfigCommand", *arguments)


def placement(node, topic):
    """Each partition's leader and replicas. This starts no JVM."""
    [listed] = json.loads(run("kcat", "-b", node.address, "-L", "-J", "-t", topic))["topics"]
    partitions = sorted(listed["partitions"], key=lambda p: p["partition"])
    return [(p["leader"], [replica["id"] for replica in p["replicas"]]) for p in partitions]


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path


def plan(folder, topic, replicas):
    partitions = [{"topic": topic, "partition": 0, "replicas": replicas}]
    return write_json(folder / "plan.json", {"version": 1, "partitions": partitions})


def reassign(node, *arguments):
    return run_tool(node, "reassign.ReassignPartitionsCommand", *arguments)


def test_status_shows_every_node(cluster):
    status = cluster.json("status")
    nodes = [(n["id"], n["address"], n["rack"], n["state"], n["voter"]) for n in status["nodes"]]
    assert nodes == [(n, cluster[n].address, f"rack{n}", "active", n < 4) for n in (1, 2, 3, 4)]
    assert status["controller"] in (1, 2, 3)

    # A bound port that does not listen refuses connections.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = "{}:{}".format(*closed.getsockname())
        table = dhara_cluster("status", "--bootstrap", f"{nobody},{cluster[4].address}")
        failed = dhara_cluster("status", "--bootstrap", nobody)
    assert table.returncode == 0
    assert re.search(rf"^4 +{cluster[4].address} +rack4 +active +broker ", table.stdout, re.M)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert f"cannot connect to {nobody}" in failed.stderr


def test_a_throttled_move_is_listed_cancelled_and_done_again(cluster, tmp_path):
    node = cluster[4]
    topics(node, "--create", "--topic", "moved", "--replica-assignment", "1:2")
    FRANZ_GO.produce(node, "moved", RECORDS)

    wanted = write_json(tmp_path / "topics.json", {"version": 1, "topics": [{"topic": "moved"}]})
    output = reassign(
        node, "--generate", "--topics-to-move-json-file", wanted, "--broker-list", "3,4"
    )
    current, proposed = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
    assert current["partitions"][0]["replicas"] == [1, 2]
    target = proposed["partitions"][0]["replicas"]
    assert sorted(target) == [3, 4]

    move = ("--reassignment-json-file", write_json(tmp_path / "move.json", proposed))
    assert "Successfully started" in reassign(node, "--execute", *move, "--throttle", THROTTLE)
    assert re.search(r"moved-0: .* adding: [34],[34]\. removing: 1,2\.", reassign(node, "--list"))
    assert "Successfully cancelled" in reassign(node, "--cancel", *move)
    assert placement(node, "moved") == [(1, [1, 2])]

    reassign(node, "--execute", *move)
    cluster.await_status(lambda status: status["partitions"]["moving"] == 0, via=4)
    assert "moved-0 is completed" in reassign(node, "--verify", *move)
    assert placement(node, "moved")[0][1] == target
    assert FRANZ_GO.consume(node, "moved", 0, len(RECORDS)) == RECORDS

    # The tool prints the old placement, with its folders, as the way back.
    reassign(node, "--execute", "--reassignment-json-file", write_json(tmp_path / "back", current))
    cluster.await_status(lambda status: status["partitions"]["moving"] == 0, via=4)
    assert placement(node, "moved")[0][1] == [1, 2]


def test_a_preferred_election_follows_a_new_order(cluster, tmp_path):
    node = cluster[2]
    topics(node, "--create", "--topic", "led", "--replica-assignment", "1:2:3")
    reassign(node, "--execute", "--reassignment-json-file", plan(tmp_path, "led", [3, 2, 1]))
    assert placement(node, "led") == [(1, [3, 2, 1])]

    election = ("--election-type", "preferred", "--all-topic-partitions")
    assert "led-0" in run_tool(node, "LeaderElectionCommand", *election)
    assert placement(node, "led") == [(3, [3, 2, 1])]


def test_a_topic_grows_and_its_settings_change_on_every_node(cluster):
    node = cluster[3]
    FRANZ_GO.produce(node, "grown", RECORDS[:1])
    topics(node, "--alter", "--topic", "grown", "--partitions", 4)
    configs(node, "--alter", "--topic", "grown", "--add-config", "max.message.bytes=100")

    described = topics(cluster[1], "--describe", "--topic", "grown")
    assert "PartitionCount: 4\tReplicationFactor: 3" in described
    assert "max.message.bytes=100" in described
    with pytest.raises(CommandError, match="MESSAGE_TOO_LARGE"):
        FRANZ_GO.produce(node, "grown", RECORDS[1:2])


def test_brokers_take_only_live_settings(cluster):
    node, rate = cluster[1], "auto.replica.balance.bytes.per.second"
    configs(node, "--alter", "--broker-defaults", "--add-config", f"{rate}=9000000")
    configs(node, "--alter", "--broker", 2, "--add-config", f"{rate}=8000000")
    assert (
        f"{rate}=8000000 sensitive=false synonyms={{DYNAMIC_BROKER_CONFIG:{rate}=8000000, "
        f"DYNAMIC_DEFAULT_BROKER_CONFIG:{rate}=9000000, DEFAULT_CONFIG:"
    ) in configs(node, "--describe", "--broker", 2)
    with pytest.raises(CommandError, match=r"Restart each node with --set num\.partitions"):
        configs(node, "--alter", "--broker", 2, "--add-config", "num.partitions=2")


def test_voters_come_and_go(cluster):
    def voters():
        return [member["id"] for member in cluster.json("voters")["members"] if member["voter"]]

    assert cluster.json("voters", "add", 4) == {"id": 4, "voter": True}
    assert voters() == [1, 2, 3, 4]
    cluster.json("voters", "remove", 4)
    assert voters() == [1, 2, 3]
    for action, node, words in [
        ("add", 1, "already"),
        ("add", 9, "Start it"),
        ("remove", 4, "not"),
    ]:
        refused = cluster.run("voters", action, node)
        assert (refused.returncode, words in refused.stderr) == (1, True), refused.stderr

    output = run_tool(cluster[4], "MetadataQuorumCommand", "describe", "--status")
    fields = dict(re.findall(r"^(\w+): +(.*)", output, re.M))
    assert [(voter["id"], voter["endpoints"]) for voter in json.loads(fields["CurrentVoters"])] == [
        (n, [f"CONTROLLER://{cluster.peer_addresses[n]}"]) for n in (1, 2, 3)
    ]
    assert [observer["id"] for observer in json.loads(fields["CurrentObservers"])] == [4]


def test_a_node_is_drained_and_removed_and_then_the_quorum_is_lost():
    with running_cluster(4, {"num.partitions": "8"}) as cluster:
        node = cluster[1]
        FRANZ_GO.produce(node, "spread", RECORDS)
        assert cluster.json("status")["nodes"][3]["replicas"] > 0

        assert cluster.json("drain", 4, "--no-wait")["draining"]
        assert not cluster.json("drain", 4, "--cancel")["draining"]
        assert cluster.json("drain", 4)["replicas"] == 0
        assert all(sorted(replicas) == [1, 2, 3] for _, replicas in placement(node, "spread"))
        assert FRANZ_GO.consume(node, "spread", 0, len(RECORDS)) == RECORDS

        refused = cluster.run("drain", 3)
        assert (refused.returncode, "cannot be emptied" in refused.stderr) == (1, True)
        assert "still running" in cluster.run("unregister", 4).stderr

        cluster[4].stop()
        status = cluster.await_status(lambda status: status["nodes"][3]["state"] == "fenced")
        assert [n["draining"] for n in status["nodes"]] == [False, False, False, True]
        run_tool(node, "ClusterTool unregister", "--id", 4)
        assert [n["id"] for n in cluster.json("status")["nodes"]] == [1, 2, 3]

        cluster[2].kill()
        cluster[3].kill()
        cluster.await_status(lambda status: status["controller"] is None)
        status = cluster.json("status", status=3)
        assert [n["state"] for n in status["nodes"]] == ["reachable", "unreachable", "unreachable"]
        assert status["partitions"]["total"] == 8
        assert "nothing was changed" in cluster.run("drain", 1, "--cancel").stderr
