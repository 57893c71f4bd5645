"""`kafka-configs` on topics, brokers, the cluster's defaults and groups."""

import re

import pytest

from tests.harness.process import CommandError
from tests.harness.tools import create_topic, describe_configs, run_tool

NODE = ("--entity-type", "brokers", "--entity-name", 1)
CLUSTER = ("--entity-type", "brokers", "--entity-default")


def add(broker, entity, settings):
    run_tool(broker, "ConfigCommand", "--alter", *entity, "--add-config", settings)


def delete(broker, entity, names):
    run_tool(broker, "ConfigCommand", "--alter", *entity, "--delete-config", names)


def refusal(broker, entity, settings):
    """The first exception that the tool names, with its message. The command line is left out."""
    with pytest.raises(CommandError, match="ended with status 1") as failure:
        add(broker, entity, settings)
    found = re.search(r"org\.apache\.kafka\.common\.errors\.(\w+: .*)", str(failure.value))
    assert found, failure.value
    return found[1]


def in_force(broker, entity, name):
    """A setting's value, and where that comes from."""
    output = run_tool(broker, "ConfigCommand", "--describe", "--all", *entity)
    found = re.search(rf"^  {name}=(\S*) sensitive=false synonyms={{(\w*)", output, re.MULTILINE)
    assert found, output
    return found.groups()


def test_a_topics_settings_are_added_changed_and_deleted(broker):
    topic = ("--topic", "changed")
    create_topic(broker, "changed", config={"segment.ms": "60000"})

    add(broker, topic, "cleanup.policy=[compact,delete],retention.ms=1000")
    add(broker, topic, "retention.ms=2000,min.cleanable.dirty.ratio=0.25")
    delete(broker, topic, "segment.ms")

    assert describe_configs(broker, *topic) == {
        "cleanup.policy": "compact,delete",
        "min.cleanable.dirty.ratio": "0.25",
        "retention.ms": "2000",
    }
    assert describe_configs(broker, *topic, "--all")["segment.ms"] == "604800000"


def test_a_topic_beats_its_node_which_beats_the_cluster(broker):
    topic = ("--topic", "layered")
    create_topic(broker, "layered")
    layers = [
        (CLUSTER, "log.retention.bytes", "3000000", "DYNAMIC_DEFAULT_BROKER_CONFIG"),
        (NODE, "log.retention.bytes", "2000000", "DYNAMIC_BROKER_CONFIG"),
        (topic, "retention.bytes", "1000000", "DYNAMIC_TOPIC_CONFIG"),
    ]
    for entity, name, value, source in layers:
        add(broker, entity, f"{name}={value}")
        assert in_force(broker, topic, "retention.bytes") == (value, source)

    broker.kill()
    broker.start()

    for entity, name, value, source in reversed(layers):
        assert describe_configs(broker, *entity) == {name: value}
        assert in_force(broker, topic, "retention.bytes") == (value, source)
        delete(broker, entity, name)
        assert describe_configs(broker, *entity) == {}
    assert in_force(broker, topic, "retention.bytes") == ("-1", "DEFAULT_CONFIG")


def test_a_group_has_settings_before_it_has_members(broker):
    group, name = ("--group", "billing"), "consumer.session.timeout.ms"
    add(broker, group, f"{name}=50000")
    broker.kill()
    broker.start()

    assert describe_configs(broker, *group) == {name: "50000"}
    assert in_force(broker, group, name) == ("50000", "DYNAMIC_GROUP_CONFIG")
    assert in_force(broker, ("--group", "other"), name)[0] == "45000"
    # With no name, the tool asks ListConfigResources which groups have settings.
    listed = run_tool(broker, "ConfigCommand", "--describe", "--entity-type", "groups")
    assert re.search(rf"group billing are:\n  {name}=50000 ", listed), listed

    delete(broker, group, name)
    assert describe_configs(broker, *group) == {}
    assert in_force(broker, group, name)[0] == "45000"


def test_every_topic_is_described_when_none_is_named(broker):
    create_topic(broker, "listed", config={"retention.ms": "7000"})
    listed = run_tool(broker, "ConfigCommand", "--describe", "--entity-type", "topics")
    assert "topic listed are:\n  retention.ms=7000 " in listed


@pytest.fixture(scope="module")
def entities(broker):
    """How to name an entity of each kind, and a good setting for it."""
    create_topic(broker, "strict")
    return {
        "topic": (("--topic", "strict"), "delete.retention.ms=5"),
        "node": (NODE, "log.cleaner.delete.retention.ms=5"),
        "cluster": (CLUSTER, "log.cleaner.delete.retention.ms=5"),
        "group": (("--group", "strict"), "consumer.heartbeat.interval.ms=6000"),
    }


@pytest.mark.parametrize(
    ("kind", "setting", "allowed"),
    [
        ("topic", "cleanup.policy=shred", "compact, delete"),
        ("topic", "compression.type=brotli", "zstd"),
        ("topic", "retention.ms=soon", "integer"),
        ("topic", "retention.ms=-2", "-1"),
        ("topic", "segment.bytes=1000", "1048576"),
        ("topic", "min.cleanable.dirty.ratio=1.5", "0 to 1"),
        ("topic", "retension.ms=1", "retention.ms"),
        ("node", "log.message.timestamp.type=Never", "LogAppendTime"),
        ("cluster", "log.cleanup.policy=shred", "compact, delete"),
        ("group", "consumer.session.timeout.ms=soon", "integer"),
        ("group", "consumer.session.timeout.ms=7000", "45000"),
        ("group", "consumer.sesion.timeout.ms=50000", "consumer.session.timeout.ms"),
    ],
)
def test_a_bad_setting_is_named_and_changes_nothing(broker, entities, kind, setting, allowed):
    entity, good = entities[kind]
    before = describe_configs(broker, *entity)

    message = refusal(broker, entity, f"{good},{setting}")

    assert describe_configs(broker, *entity) == before
    assert message.startswith("InvalidConfigurationException: ")
    assert setting.partition("=")[0] in message
    assert allowed in message
