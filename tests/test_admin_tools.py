"""What an operator sees through kafka-topics, kafka-get-offsets and kafka-configs."""

import re

import pytest

from tests.harness.clients import FRANZ_GO
from tests.harness.process import CommandError
from tests.harness.records import Record, now_ms, plain_records
from tests.harness.tools import create_topic, describe_configs, get_offsets, run_tool


@pytest.fixture(scope="module")
def orders(broker):
    """A topic with three partitions, one setting of its own, and five records in partition 0."""
    assert (
        create_topic(broker, "orders", partitions=3, config={"retention.ms": "86400000"})
        == "Created topic orders.\n"
    )
    FRANZ_GO.produce(broker, "orders", plain_records(range(5)))
    return "orders"


def describe(broker, topic):
    """Gives the `Name: value` fields of the topic's line, and then of each partition's."""
    lines = run_tool(broker, "TopicCommand", "--describe", "--topic", topic).splitlines()
    return [dict(re.findall(r"(\w+): ?([^\t]*)", line)) for line in lines]


def test_describe_shows_the_topic_and_its_partitions(broker, orders):
    topic, *partitions = describe(broker, orders)

    assert (topic["Topic"], topic["PartitionCount"], topic["ReplicationFactor"]) == (
        orders,
        "3",
        "1",
    )
    assert re.fullmatch(r"[\w-]{22}", topic["TopicId"])
    assert topic["TopicId"] != "A" * 22, "that is the null id"
    assert "retention.ms=86400000" in topic["Configs"].split(",")
    placement = [(p["Partition"], p["Leader"], p["Replicas"], p["Isr"]) for p in partitions]
    assert placement == [(partition, "1", "1", "1") for partition in "012"]


def test_description_survives_a_restart(broker, orders):
    before = describe(broker, orders)
    broker.stop()
    broker.start(shards=3)
    assert describe(broker, orders) == before


def test_creating_a_topic_twice_is_refused(broker, orders):
    with pytest.raises(CommandError, match="TopicExistsException"):
        create_topic(broker, orders)


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        ("earliest", ["orders:0:0", "orders:1:0", "orders:2:0"]),
        ("latest", ["orders:0:5", "orders:1:0", "orders:2:0"]),
        ("max-timestamp", ["orders:0:4"]),
        ("earliest-local", ["orders:0:0", "orders:1:0", "orders:2:0"]),
        ("latest-tiered", []),
    ],
)
def test_get_offsets(broker, orders, time, expected):
    assert get_offsets(broker, "--topic", orders, "--time", time) == expected


def test_configs_shows_only_the_topics_own_settings(broker, orders):
    assert describe_configs(broker, "--topic", orders) == {"retention.ms": "86400000"}


def test_configs_shows_kafkas_defaults_when_asked_for_all(broker, orders):
    expected = {
        "cleanup.policy": "delete",
        "compression.type": "producer",
        "max.message.bytes": "1048588",
        "message.timestamp.type": "CreateTime",
        "min.insync.replicas": "1",
        "retention.bytes": "-1",
        "retention.ms": "86400000",
    }
    settings = describe_configs(broker, "--entity-type", "topics", "--entity-name", orders, "--all")
    assert {name: settings.get(name) for name in expected} == expected


def test_a_deleted_topic_leaves_the_list_and_its_name_starts_afresh(broker, orders):
    def listed():
        return run_tool(broker, "TopicCommand", "--list", "--exclude-internal").splitlines()

    FRANZ_GO.produce(broker, "doomed", plain_records(range(5)))
    assert listed() == ["doomed", orders]

    run_tool(broker, "TopicCommand", "--delete", "--topic", "doomed")
    assert listed() == [orders]

    fresh = [Record(0, now_ms(), "fresh", "start")]
    assert [ack.offset for ack in FRANZ_GO.produce(broker, "doomed", fresh)] == [0]
    assert FRANZ_GO.consume(broker, "doomed", 0, 1) == fresh
