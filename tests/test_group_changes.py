"""A live group changes its protocol, its static members' processes and its topics."""

import pytest

from tests.harness.group import PARTITIONS, fed_group
from tests.harness.members import CONSUMER, COOPERATIVE, EAGER, Kind

pytestmark = pytest.mark.concurrent


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (Kind("java", EAGER), Kind("librdkafka", CONSUMER)),
        (Kind("java", COOPERATIVE), Kind("java", CONSUMER)),
        (Kind("librdkafka", EAGER), Kind("franz-go", CONSUMER)),
        (Kind("librdkafka", COOPERATIVE), Kind("librdkafka", CONSUMER)),
    ],
    ids=str,
)
def test_a_group_changes_protocol_and_back_member_by_member(broker, old, new):
    with fed_group(broker.address, f"from-{old}") as group:
        group.join("old-1", old)
        group.join("old-2", old)
        group.settle("classic")
        for newcomer, kind, leaver, type_after in [
            ("new-1", new, "old-1", "consumer"),
            ("new-2", new, "old-2", "consumer"),
            ("back-1", old, "new-1", "consumer"),
            ("back-2", old, "new-2", "classic"),
        ]:
            group.join(newcomer, kind)
            group.settle("consumer")
            group.leave(leaver)
            group.settle(type_after)
        group.drain()


@pytest.mark.parametrize(
    "kind",
    [
        Kind(library, protocol)
        for library in ("java", "librdkafka")
        for protocol in (EAGER, CONSUMER)
    ],
    ids=str,
)
def test_static_members_restart_without_a_rebalance(broker, kind):
    with fed_group(broker.address, f"static-{kind}") as group:

        def epoch():
            # In an eager group the revocations show a rebalance.
            return group.admin.group_epoch(group.name) if kind.protocol == CONSUMER else None

        for instance in "ab":
            group.join(instance, kind, instance=instance)
        group.settle(kind.group_type)
        before = epoch(), group.ledger.counts["revoked"]

        # One of the two leads a classic group.
        for instance in "ab":
            share = group.ledger.owned_by(instance)
            group.leave(instance)
            group.carry_on()
            assert share.isdisjoint(group.ledger.owners)
            group.join(f"{instance}-again", kind, instance=instance)
            group.settle(kind.group_type)
            assert group.ledger.owned_by(f"{instance}-again") == share
        group.drain()
        assert (epoch(), group.ledger.counts["revoked"]) == before


@pytest.mark.parametrize("kind", [Kind("java", CONSUMER), Kind("librdkafka", CONSUMER)], ids=str)
def test_a_pattern_takes_in_new_topics_and_partitions(broker, kind):
    with fed_group(broker.address, f"pattern-{kind}") as group:
        for member in "ab":
            group.join(member, kind, pattern=f"{group.topic}(-[0-9]+)?")
        group.settle("consumer")

        # A pattern must match the whole name, and a group with any other topic does not settle.
        group.admin.create_topic(f"{group.topic}-1-more", 1)
        group.add_topic(f"{group.topic}-1", 2)
        group.settle("consumer")
        group.grow_topic(PARTITIONS + 2)
        group.settle("consumer")
        assert len(group.drain()) == PARTITIONS + 4


@pytest.mark.parametrize("kind", [Kind("java", EAGER), Kind("franz-go", CONSUMER)], ids=str)
def test_a_subscription_takes_in_new_partitions(broker, kind):
    with fed_group(broker.address, f"grown-{kind}") as group:
        group.join("a", kind)
        group.settle(kind.group_type)
        group.grow_topic(PARTITIONS + 2)
        group.settle(kind.group_type)
        assert len(group.drain()) == PARTITIONS + 2
