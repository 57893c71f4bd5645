"""Damaged segments are found by the scrub, and repaired from other replicas or passed."""

import struct

import pytest

from tests.harness.admin import Admin
from tests.harness.broker import running_broker
from tests.harness.cli import Cli
from tests.harness.cluster import running_cluster
from tests.harness.tools import delete_records
from tests.harness.transactions import producer, read, write
from tests.harness.waiting import await_equal
from tests.harness.web import metrics

BATCH_RECORDS = 10
VALUES = [f"{n:05}" * 1000 for n in range(700)]
# Places in a batch. Its checksum covers only the last.
OFFSET, EPOCH, RECORD = 6, 15, 5000


def fill(address):
    """Three sealed segments and an active one."""
    Admin(address).create_topic("t", 1, {"segment.bytes": 1 << 20})
    client = producer(address, "t", linger_ms=60_000, batch_num_messages=BATCH_RECORDS)
    for value in VALUES:
        client.produce("t", value, partition=0)
    assert client.flush(60) == 0


def segments(node):
    return {it: it.read_bytes() for it in sorted(node.data_dir.glob("partitions/t-0.*/*.log"))}


def flip(node, offset, byte):
    for path, data in segments(node).items():
        position = 0
        while position < len(data):
            base, length = struct.unpack_from(">qi", data, position)
            if base == offset:
                with path.open("r+b") as file:
                    file.seek(position + byte)
                    file.write(bytes([data[position + byte] ^ 1]))
                return
            position += 12 + length
    pytest.fail(f"no batch starts at offset {offset}")


def values(address):
    return [entry.value for entry in read(address, "t")[0]]


def ranges(node):
    found = metrics(node)
    names = ("repaired_ranges_total", "damaged_ranges", "lost_ranges")
    return tuple(found[f"dhara_{name}"] for name in names)


def leader_of(cluster):
    return Cli(cluster.bootstrap).json("topic describe t")["partitions"][0]["leader"]


def restart(cluster, change, last=3):
    """A node that stops hands its partitions over, so the one that stops `last` leads next."""
    for n in sorted(cluster.nodes, key=lambda n: n == last):
        cluster[n].stop()
    changed = change()
    for node in cluster.nodes.values():
        node.launch(shards=1)
    for node in cluster.nodes.values():
        node.await_listening()
    return changed


def test_different_damage_on_every_replica_loses_nothing_whichever_leads():
    with running_cluster(3, {"auto.leader.rebalance.enable": "false"}) as cluster:
        fill(cluster.bootstrap)

        def damage():
            whole = {n: segments(node) for n, node in cluster.nodes.items()}
            for n, byte in zip(cluster.nodes, (OFFSET, EPOCH, RECORD), strict=True):
                flip(cluster[n], n * BATCH_RECORDS, byte)
                flip(cluster[n], n * 200, RECORD)
            return whole

        for leader in cluster.nodes:
            cluster.await_status(lambda status: status["healthy"])
            whole = restart(cluster, damage, last=leader)
            assert values(cluster.bootstrap) == VALUES
            assert leader_of(cluster) == leader
            for n, node in cluster.nodes.items():
                await_equal(lambda node=node: ranges(node), (2, 0, 0))
                await_equal(lambda node=node, kept=whole[n]: segments(node) == kept, True)


def test_what_no_replica_has_is_named_and_passed_also_by_a_new_replica():
    rest = VALUES[:300] + VALUES[300 + BATCH_RECORDS :]
    with running_cluster(3, {}) as cluster:
        fill(cluster.bootstrap)

        def damage():
            for n in (1, 2):
                flip(cluster[n], 300, RECORD)
            cluster[3].data_dir.rename(cluster[3].data_dir.with_name("gone"))

        restart(cluster, damage)
        assert values(cluster.bootstrap) == rest
        cluster.await_status(lambda status: status["healthy"])
        for n in (1, 2):
            await_equal(lambda n=n: ranges(cluster[n]), (0, 0, 1))
            assert "offsets 300 to 309 are lost" in "".join(cluster[n].log.lines)
        cluster[3].stop()
        [lost] = Cli().json("log verify", cluster[3].data_dir, status=3)["damage"]
        assert (lost["first_offset"], lost["last_offset"]) == (300, 309)


def test_a_lone_node_keeps_the_bytes_and_serves_the_rest():
    with running_broker({"log.scrub.interval.ms": "1000"}) as broker:
        fill(broker.address)
        with broker.stopped():
            flip(broker, len(VALUES) - BATCH_RECORDS, RECORD)
        assert values(broker.address) == VALUES[:-BATCH_RECORDS]
        flip(broker, 20, RECORD)
        damaged = segments(broker)
        await_equal(lambda: ranges(broker), (0, 0, 2))
        assert values(broker.address) == VALUES[:20] + VALUES[30:-BATCH_RECORDS]
        assert damaged.items() <= segments(broker).items()
        assert Admin(broker.address).offsets("t") == (0, len(VALUES))


def test_damage_to_deleted_records_is_no_loss():
    with running_broker({}) as broker:
        fill(broker.address)
        assert delete_records(broker, ("t", 0, 100)) == {"t-0": "low_watermark: 100"}
        with broker.stopped():
            flip(broker, 20, RECORD)
        broker.log.await_match("offsets 20 to 29 were deleted, and need no repair")
        assert "are lost" not in "".join(broker.log.lines)
        assert ranges(broker) == (0, 0, 0)
        assert values(broker.address) == VALUES[100:]


def test_compaction_past_a_lost_range_keeps_the_records_before_it():
    """The batch between the two is dropped, so the lost range comes to follow a gap."""
    keys = ["kept", "replaced", "damaged", "replaced"]
    with running_broker({"log.cleaner.backoff.ms": "50"}) as broker:
        Admin(broker.address).create_topic("t", 1, {"min.cleanable.dirty.ratio": 0})
        client = producer(broker.address, "t", enable_idempotence=False)
        for key in keys:
            write(client, "t", VALUES[0] * 2, key)
        with broker.stopped():
            flip(broker, keys.index("damaged"), RECORD)
        await_equal(lambda: ranges(broker), (0, 0, 1))
        compacted = {"cleanup.policy": "compact", "max.compaction.lag.ms": 1}
        Admin(broker.address).configure("t", compacted)
        broker.log.await_match("they were damaged earlier")
        assert [entry.offset for entry in read(broker.address, "t")[0]] == [0, 3]
        assert ranges(broker) == (0, 0, 1)
