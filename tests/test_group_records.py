"""Kafka's own decoders read `__consumer_offsets`, and find in it what the groups did."""

import json
import re
from types import SimpleNamespace

import pytest

from tests.harness import programs
from tests.harness.broker import running_broker
from tests.harness.group import SESSION_MS, SETTINGS, fed_group
from tests.harness.members import CONSUMER, EAGER, Kind
from tests.harness.process import run
from tests.harness.records import now_ms
from tests.harness.tools import run_tool

TOPIC = "__consumer_offsets"
GROUP = "recorded"
# Kafka's numbers for the new protocol's records, and for a member's state.
GROUP_EPOCH, PROFILE, TARGET_EPOCH, TARGET, CURRENT = 3, 5, 6, 7, 8
STABLE = 0


@pytest.fixture(scope="module")
def broker():
    with running_broker(SETTINGS | {"offsets.topic.num.partitions": "1"}) as broker:
        yield broker


@pytest.fixture(scope="module")
def history(broker):
    """A classic member reads alone, then beside one of the new protocol. The group is deleted."""
    start_ms = now_ms()
    with fed_group(broker.address, GROUP) as group:
        group.join("old", Kind("librdkafka", EAGER))
        group.settle("classic")
        group.join("new", Kind("librdkafka", CONSUMER))
        group.settle("consumer")
        history = SimpleNamespace(
            ends=group.drain(),
            ids={m.client_id: m.member_id for m in group.admin.describe(GROUP).members},
            shares={
                name: sorted(p for _, p in group.ledger.owned_by(name)) for name in ("old", "new")
            },
            epoch=group.admin.group_epoch(GROUP),
            times=range(start_ms, now_ms() + 1),
        )
        group.disband()
        group.admin.delete_group(GROUP)
    with broker.stopped():
        history.count = broker.stored_batches(TOPIC)[-1].offsets.stop
    return history


def formatted(broker, history, formatter):
    """The key and value of each record that the formatter shows. A tombstone's value is None."""
    flags = ["--topic", TOPIC, "--partition", 0, "--offset", 0, "--max-messages", history.count]
    flags += ["--formatter", f"org.apache.kafka.tools.consumer.{formatter}"]
    rest, records = run_tool(broker, "consumer.ConsoleConsumer", *flags).strip(), []
    while rest:
        shown, length = json.JSONDecoder().raw_decode(rest)
        records.append((shown["key"]["data"], shown["value"] and shown["value"]["data"]))
        rest = rest[length:].lstrip()
    return records


def test_the_offsets_formatter_shows_commits(broker, history):
    records = formatted(broker, history, "OffsetsMessageFormatter")
    for (topic, partition), end in history.ends.items():
        wanted = {"group": GROUP, "topic": topic, "partition": partition}
        *_, last, tombstone = (value for key, value in records if key == wanted)
        assert (last["offset"], last["metadata"], tombstone) == (end, "", None)
        assert last["commitTimestamp"] >= history.times.start


def test_the_group_metadata_formatter_shows_the_classic_generation(broker, history):
    records = formatted(broker, history, "GroupMetadataMessageFormatter")
    *_, (key, generation), tombstone = records
    assert (key, tombstone) == ({"group": GROUP}, ({"group": GROUP}, None))
    assert generation.pop("currentStateTimestamp") in history.times
    # librdkafka may join again as it learns of the topic.
    assert len(records) - 1 <= generation.pop("generation") < history.epoch
    [member] = generation.pop("members")
    assert generation == {
        "protocolType": "consumer",
        "protocol": "range",
        "leader": history.ids["old"],
    }
    shown = [member[field] for field in ("memberId", "clientId", "clientHost", "sessionTimeout")]
    assert shown == [history.ids["old"], "old", "/127.0.0.1", SESSION_MS]


def test_dump_log_shows_the_new_protocols_records(broker, history):
    """Kafka has no console formatter for these."""
    with broker.stopped():
        [segment] = broker.data_dir.glob(f"partitions/{TOPIC}-0.*/*.log")
        tool = "org.apache.kafka.tools.DumpLogSegments"
        output = run(*programs.jvm(), tool, "--offsets-decoder", "--files", segment)
    decoded = re.findall(r" key: (\{.*?\}) payload: (.*)", output)
    assert len(decoded) == history.count, output
    values = {}
    for key, payload in decoded:
        value = None if payload == "<DELETE>" else json.loads(payload)["data"]
        values.setdefault(key, []).append(value)
    assert all(versions[-1] is None for versions in values.values()), "the deletion left a key"

    def written(kind, **key):
        [found] = (
            versions[:-1]
            for text, versions in values.items()
            if json.loads(text) == {"type": str(kind), "data": {"groupId": GROUP, **key}}
        )
        return found

    def indexes(topics):
        return [index for topic in topics for index in topic["partitions"]]

    assert history.epoch in [value["epoch"] for value in written(GROUP_EPOCH)]
    assert history.epoch in [value["assignmentEpoch"] for value in written(TARGET_EPOCH)]
    for name, member in history.ids.items():
        profile = written(PROFILE, memberId=member)[-1]
        assert (profile["clientId"], profile["subscribedTopicNames"]) == (name, [GROUP])
        classic = profile.get("classicMemberMetadata")
        if name == "old":
            assert classic["sessionTimeoutMs"] == SESSION_MS
            assert [protocol["name"] for protocol in classic["supportedProtocols"]] == ["range"]
        else:
            assert classic is None

        targets = written(TARGET, memberId=member)
        assert history.shares[name] in [indexes(value["topicPartitions"]) for value in targets]
        *_, held = (
            v for v in written(CURRENT, memberId=member) if v["memberEpoch"] == history.epoch
        )
        assert indexes(held["assignedPartitions"]) == history.shares[name]
        assert (held["state"], held["partitionsPendingRevocation"]) == (STABLE, [])
        [topic] = held["assignedPartitions"]
        assert len(topic["assignmentEpochs"]) == len(topic["partitions"])
