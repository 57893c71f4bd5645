"""Every client reads as a group, in each protocol that it has, while members come and go."""

import pytest

from tests.harness.broker import running_broker
from tests.harness.group import PARTITIONS, SETTINGS, SHORT_SESSION_MS, fed_group
from tests.harness.members import CONSUMER, COOPERATIVE, EAGER, KINDS


@pytest.fixture(scope="module")
def broker():
    short = {"group.consumer.session.timeout.ms": str(SHORT_SESSION_MS)}
    with running_broker(SETTINGS | short) as broker:
        yield broker


@pytest.mark.concurrent
@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_members_join_leave_and_are_killed(broker, kind):
    with fed_group(broker.address, str(kind)) as group:
        group.join("a", kind, session_ms=SHORT_SESSION_MS)
        group.join("b", kind, session_ms=SHORT_SESSION_MS)
        group.settle(kind.group_type)
        assignors = {
            EAGER: ("range", "roundrobin", "RoundRobinAssigner"),
            COOPERATIVE: ("cooperative-sticky",),
            CONSUMER: ("uniform",),
        }
        assert group.admin.describe(group.name).partition_assignor in assignors[kind.protocol]

        before = group.ledger.counts["revoked"]
        group.join("c", kind, session_ms=SHORT_SESSION_MS)
        group.settle(kind.group_type)
        revoked = group.ledger.counts["revoked"] - before
        if kind.protocol == EAGER:
            assert revoked >= PARTITIONS
        else:
            assert revoked == PARTITIONS // 3

        group.leave("a")
        # It has said that it leaves, and is not merely missed a session later.
        assert len(group.admin.describe(group.name).members) == 2
        group.settle(kind.group_type)

        group.kill("b")
        group.settle(kind.group_type)
        group.drain()
        group.disband()
