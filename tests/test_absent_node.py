"""A node of three is down while topics and records are deleted. Then it returns, and leads."""

import re
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.harness.clients import FRANZ_GO, KCAT
from tests.harness.cluster import running_cluster
from tests.harness.records import Record, now_ms, plain_records
from tests.harness.tools import delete_records, get_offsets, log_sizes, run_tool
from tests.harness.waiting import await_equal, await_that
from tests.harness.wire import Connection, batch_of, served_batches

ABSENT = 3
FILTERS = ("under-replicated", "at-min-isr", "under-min-isr", "unavailable")


@pytest.fixture(scope="module")
def cluster():
    with running_cluster(3, {"log.retention.check.interval.ms": "100"}) as cluster:
        yield cluster


def topics(node, *arguments):
    return run_tool(node, "TopicCommand", *arguments)


def create(node, topic, replicas="3:1:2"):
    flags = ("--replica-assignment", replicas, "--config", "segment.bytes=1048576")
    topics(node, "--create", "--topic", topic, *flags)


def leaders(node, *flags):
    described = topics(node, "--describe", *flags)
    return dict(re.findall(r"Topic: (\S+)\tPartition: 0\tLeader: (\w+)", described))


def folders(node, topic):
    return {path.name for path in node.data_dir.glob(f"partitions/{topic}-0.*")}


@pytest.fixture(scope="module")
def outage(cluster):
    """What was seen while the node was down. It leads every topic again by the end."""
    node, absent = cluster[1], cluster[ABSENT]
    for topic in ("deleted", "reborn", "trimmed"):
        create(node, topic)
        FRANZ_GO.produce(node, topic, plain_records(range(5)))
    create(node, "lonely", replicas=ABSENT)
    absent.stop()
    outage = SimpleNamespace(folders=folders(absent, "deleted") | folders(absent, "reborn"))
    assert len(outage.folders) == 2
    await_that(lambda: leaders(node), lambda seen: str(ABSENT) not in seen.values())
    outage.filtered = {name: set(leaders(node, f"--{name}-partitions")) for name in FILTERS}

    topics(node, "--delete", "--topic", "deleted|reborn")
    create(node, "reborn")
    # A segment for each, so that the others drop all that the absent node has, and more.
    leader = cluster[int(leaders(node)["trimmed"])]
    with closing(Connection(leader.address)) as connection:
        for _ in range(4):
            connection.produce("trimmed", 0, batch_of(600_000, seed=1))
    assert delete_records(node, ("trimmed", 0, 7)) == {"trimmed-0": "low_watermark: 7"}
    await_that(
        lambda: log_sizes(leader, "--broker-list", "1,2"),
        lambda sizes: all(held["trimmed-0"] < 1_800_000 for held in sizes.values()),
    )

    absent.start(shards=2)
    led = dict.fromkeys(("lonely", "reborn", "trimmed"), str(ABSENT))
    for each in cluster.nodes.values():
        await_equal(lambda each=each: leaders(each), led)
    return outage


def test_kafka_topics_picks_out_the_partitions_in_trouble(outage):
    replicated = {"deleted", "reborn", "trimmed"}
    assert outage.filtered == {
        "under-replicated": replicated | {"lonely"},
        "at-min-isr": replicated,
        "under-min-isr": {"lonely"},
        "unavailable": {"lonely"},
    }


def test_deleted_topics_go_from_the_node_that_missed_it(cluster, outage):
    node = cluster[ABSENT]
    await_equal(
        lambda: outage.folders & (folders(node, "deleted") | folders(node, "reborn")), set()
    )
    held = log_sizes(node, "--broker-list", ABSENT)
    assert {n: set(sizes) for n, sizes in held.items()} == {
        ABSENT: {"lonely-0", "reborn-0", "trimmed-0"}
    }


def test_a_new_topic_of_the_same_name_starts_empty(cluster, outage):
    node, fresh = cluster[ABSENT], [Record(0, now_ms(), "fresh", "start")]
    assert log_sizes(node, "--topic-list", "reborn") == {n: {"reborn-0": 0} for n in cluster.nodes}
    assert KCAT.read_to_end(node, "reborn") == []
    FRANZ_GO.produce(node, "reborn", fresh)
    assert KCAT.read_to_end(node, "reborn") == fresh


def test_a_replica_that_ended_before_the_start_catches_up_from_there(cluster, outage):
    node = cluster[ABSENT]
    assert get_offsets(node, "--topic", "trimmed", "--time", "earliest") == ["trimmed:0:7"]
    served = served_batches(node.address, "trimmed", 7)
    assert [batch.offsets for batch in served] == [range(7, 8), range(8, 9)]
    sizes = log_sizes(node, "--topic-list", "trimmed")
    assert sizes[ABSENT] == sizes[1] == sizes[2]


def test_every_node_describes_the_same_cluster(cluster):
    def said(tool, *arguments):
        [output] = {run_tool(node, tool, *arguments) for node in cluster.nodes.values()}
        return output

    assert re.fullmatch(r"Cluster ID: [\w-]{22}\n", said("ClusterTool cluster-id"))

    rows = run_tool(cluster[2], "ClusterTool list-endpoints").splitlines()[1:]
    assert sorted(row.split() for row in rows) == [
        [str(n), *node.address.split(":"), f"rack{n}", "unfenced", "broker"]
        for n, node in cluster.nodes.items()
    ]

    for node in cluster.nodes.values():
        features = run_tool(node, "FeatureCommand", "describe")
        assert re.search(r"group\.version\s.*MaxVersion: 1\s+FinalizedVersionLevel: 1\s", features)
