"""kafka-consumer-groups, the console consumer and kafka-features, with groups of each protocol."""

import re

import pytest

from tests.harness.admin import Admin
from tests.harness.clients import FRANZ_GO
from tests.harness.group import PARTITIONS, fed_group
from tests.harness.members import CONSUMER, EAGER, Kind
from tests.harness.records import plain_records
from tests.harness.tools import run_tool

pytestmark = pytest.mark.concurrent
each_protocol = pytest.mark.parametrize(
    "kind", [Kind("librdkafka", EAGER), Kind("librdkafka", CONSUMER)], ids=str
)


def consumer_groups(broker, *arguments):
    return run_tool(broker, "consumer.group.ConsumerGroupCommand", *arguments)


def table(output, *columns):
    """These columns of each row, sorted. A cell starts where its heading does."""
    heading, *rows = [line for line in output.splitlines() if line.strip()]
    spans = {m[1]: m.start() for m in re.finditer(r"(\S+(?: \(ID\))?)", heading)}
    ends = dict(zip(spans, [*list(spans.values())[1:], None], strict=True))
    return sorted(tuple(row[spans[c] : ends[c]].strip() for c in columns) for row in rows)


@each_protocol
def test_a_live_group_is_listed_described_and_protected(broker, kind):
    with fed_group(broker.address, f"live-{kind}") as group:
        group.join("a", kind)
        group.join("b", kind)
        group.settle(kind.group_type)
        ends = group.drain()
        ids = {m.client_id: m.member_id for m in group.admin.describe(group.name).members}
        named = ("--group", group.name)

        listed = consumer_groups(broker, "--list", "--state", "stable", "--type", kind.group_type)
        rows = table(listed, "GROUP", "TYPE", "STATE")
        assert (group.name, kind.group_type.title(), "Stable") in rows
        assert {row[1:] for row in rows} == {(kind.group_type.title(), "Stable")}

        state = consumer_groups(broker, "--describe", *named, "--state")
        assignor = "uniform" if kind.protocol == CONSUMER else "range"
        assert table(state, "ASSIGNMENT-STRATEGY", "STATE", "#MEMBERS") == [
            (assignor, "Stable", "2")
        ]
        assert broker.address in state

        def share(member):
            indexes = sorted(index for _, index in group.ledger.owned_by(member))
            return f"{group.topic}:{','.join(map(str, indexes))}"

        members = consumer_groups(broker, "--describe", *named, "--members", "--verbose")
        assert table(members, "CLIENT-ID", "CONSUMER-ID", "HOST", "CURRENT-ASSIGNMENT") == [
            (member, ids[member], "/127.0.0.1", share(member)) for member in "ab"
        ]

        offsets = consumer_groups(broker, "--describe", *named)
        assert table(offsets, "PARTITION", "CURRENT-OFFSET", "LAG", "CLIENT-ID") == [
            (str(partition[1]), str(end), "0", group.ledger.owners[partition])
            for partition, end in sorted(ends.items())
        ]

        assert "GroupNotEmptyException" in consumer_groups(broker, "--delete", *named)
        refused = consumer_groups(broker, "--delete-offsets", *named, "--topic", group.topic)
        assert refused.count("actively subscribed") >= PARTITIONS
        assert group.admin.committed(group.name) == ends


@each_protocol
def test_an_empty_group_is_reset_and_deleted(broker, kind):
    with fed_group(broker.address, f"empty-{kind}") as group:
        group.join("a", kind)
        group.settle(kind.group_type)
        ends = group.drain()
        group.disband()
        named, first = ("--group", group.name), (group.topic, 0)

        reset = ("--reset-offsets", "--to-earliest", "--execute")
        consumer_groups(broker, *reset, *named, "--topic", f"{group.topic}:0")
        offsets = consumer_groups(broker, "--describe", *named)
        assert table(offsets, "PARTITION", "CURRENT-OFFSET", "LAG", "CONSUMER-ID") == [
            ("0", "0", str(ends[first]), "-"),
            *(
                (str(index), str(ends[group.topic, index]), "0", "-")
                for index in range(1, PARTITIONS)
            ),
        ]

        consumer_groups(broker, "--delete-offsets", *named, "--topic", f"{group.topic}:0")
        del ends[first]
        assert group.admin.committed(group.name) == ends

        assert "was successful" in consumer_groups(broker, "--delete", *named)
        assert group.name not in group.admin.groups()
        assert group.admin.committed(group.name) == {}


@pytest.mark.parametrize("group_type", ["classic", "consumer"])
def test_the_console_consumer_resumes_where_its_group_stopped(broker, group_type):
    name = f"console-{group_type}"
    records = plain_records(range(5))
    FRANZ_GO.produce(broker, name, records)
    flags = ["--topic", name, "--group", name, "--from-beginning"]
    flags.append(f"--command-property=group.protocol={group_type}")
    for wanted in (records[:3], records[3:]):
        output = run_tool(broker, "consumer.ConsoleConsumer", *flags, "--max-messages", len(wanted))
        assert output.splitlines() == [record.value for record in wanted]
    assert Admin(broker.address).describe(name).type.name == group_type.upper()


def test_the_new_protocol_is_a_finalized_feature(broker):
    features = run_tool(broker, "FeatureCommand", "describe")
    assert re.search(r"Feature: group\.version\s.*FinalizedVersionLevel: 1\s", features)
