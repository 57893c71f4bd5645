"""On three nodes, groups and their offsets outlive `kill -9` of the coordinator and of all."""

from contextlib import ExitStack, contextmanager

import pytest

from tests.harness.admin import Admin
from tests.harness.cluster import running_cluster
from tests.harness.group import SETTINGS, SHORT_SESSION_MS, fed_group
from tests.harness.members import CONSUMER, EAGER, Kind

KINDS = [
    Kind(library, protocol) for library in ("java", "librdkafka") for protocol in (EAGER, CONSUMER)
]


@pytest.fixture
def cluster():
    # A coordinator moves only when a test kills it.
    settings = {"auto.leader.rebalance.enable": "false", "offsets.topic.num.partitions": "6"}
    settings["group.consumer.session.timeout.ms"] = str(2 * SHORT_SESSION_MS)
    with running_cluster(3, SETTINGS | settings) as cluster:
        yield cluster


@contextmanager
def settled_groups(cluster, prefix, kinds, **options):
    """A group of two members for each kind."""
    with ExitStack() as stack:
        groups = {}
        for kind in kinds:
            groups[kind] = stack.enter_context(fed_group(cluster.bootstrap, f"{prefix}-{kind}"))
            for member in "ab":
                groups[kind].join(member, kind, **options)
        for kind, group in groups.items():
            group.settle(kind.group_type)
        yield groups


def standing(kind, group):
    """What a rebalance would change. An eager one revokes, and any other raises the epoch."""
    group.settle(kind.group_type)
    members = {m.client_id: m.member_id for m in group.admin.describe(group.name).members}
    epoch = group.admin.group_epoch(group.name) if kind.protocol == CONSUMER else None
    return members, epoch, dict(group.ledger.owners), dict(group.ledger.counts)


def renew_admins(cluster, groups):
    """librdkafka's admin client can wait for ever on a coordinator that it knew before a kill."""
    for group in groups.values():
        group.admin = Admin(cluster.bootstrap)


def kill(cluster, victim):
    def is_missed(status):
        return (victim, "active") not in [(node["id"], node["state"]) for node in status["nodes"]]

    cluster[victim].kill()
    for node_id in cluster.nodes.keys() - {victim}:
        cluster.await_status(is_missed, via=node_id)


def restart(cluster, node_ids):
    for node_id in node_ids:
        cluster[node_id].launch(shards=1)
    for node_id in node_ids:
        cluster[node_id].await_listening()
    for node_id in cluster.nodes:
        cluster.await_status(lambda status: status["healthy"], via=node_id)


def test_members_carry_on_without_a_rebalance(cluster):
    with settled_groups(cluster, "live", KINDS) as groups:
        before = {kind: standing(kind, group) for kind, group in groups.items()}

        def coordinator(kind):
            return groups[kind].admin.describe(groups[kind].name).coordinator.id

        unmoved = set(KINDS)
        while unmoved:
            victim = coordinator(next(kind for kind in KINDS if kind in unmoved))
            unmoved -= {kind for kind in unmoved if coordinator(kind) == victim}
            kill(cluster, victim)
            renew_admins(cluster, groups)
            assert {kind: standing(kind, group) for kind, group in groups.items()} == before
            restart(cluster, [victim])

        for node in cluster.nodes.values():
            node.kill()
        restart(cluster, cluster.nodes)
        renew_admins(cluster, groups)
        assert {kind: standing(kind, group) for kind, group in groups.items()} == before

        # The reloaded groups can still rebalance.
        for kind, group in groups.items():
            group.leave("a")
            group.settle(kind.group_type)
            group.drain()


def test_what_no_member_remembers_outlives_all_nodes(cluster):
    """Live members commit again, and so could hide offsets that were lost."""
    kinds = [Kind("librdkafka", EAGER), Kind("librdkafka", CONSUMER)]
    with (
        settled_groups(cluster, "deleted", kinds) as deleted,
        settled_groups(cluster, "dead", kinds, session_ms=SHORT_SESSION_MS) as dead,
    ):
        for group in deleted.values():
            group.drain()
            group.disband()
            group.admin.delete_group(group.name)
        ends = {kind: group.drain() for kind, group in dead.items()}
        for group in dead.values():
            group.kill("a")
            group.kill("b")
        for node in cluster.nodes.values():
            node.kill()
        restart(cluster, cluster.nodes)
        renew_admins(cluster, dead)

        # The new coordinator times out members that it has never heard from.
        for kind, group in dead.items():
            group.disband()
            assert group.admin.committed(group.name) == ends[kind]
        admin = Admin(cluster.bootstrap)
        listed = admin.groups()
        assert listed >= {group.name for group in dead.values()}
        for group in deleted.values():
            assert group.name not in listed
            assert admin.committed(group.name) == {}
