"""`kafka-delete-records`, `kafka-log-dirs`, and Kafka's own test of a broker's features."""

from contextlib import closing

import pytest

from tests.harness.clients import FRANZ_GO, KCAT
from tests.harness.process import CommandError
from tests.harness.records import plain_records
from tests.harness.tools import create_topic, delete_records, get_offsets, log_sizes, run_tool
from tests.harness.waiting import await_that
from tests.harness.wire import Connection, batch_of

RECORDS = plain_records(range(10))
# What a batch has before its magic.
PREFIX_BYTES = 16


def test_records_deleted_from_inside_a_batch_stay_gone_after_a_crash(broker):
    FRANZ_GO.produce(broker, "trimmed", RECORDS, codec="zstd")

    def check():
        times = {"earliest": 4, "earliest-local": 4, RECORDS[0].timestamp: 4, "latest": 10}
        for time, offset in times.items():
            found = get_offsets(broker, "--topic", "trimmed", "--time", time)
            assert found == [f"trimmed:0:{offset}"], time
        assert KCAT.read_to_end(broker, "trimmed") == RECORDS[4:]
        with pytest.raises(CommandError, match="Offset out of range"):
            KCAT.consume(broker, "trimmed", 3, 1)

    assert delete_records(broker, ("trimmed", 0, 4)) == {"trimmed-0": "low_watermark: 4"}
    check()
    broker.kill()
    broker.start(shards=3)
    check()


def test_the_start_moves_only_forward_and_no_further_than_the_end(broker):
    create_topic(broker, "bounded", partitions=2)
    FRANZ_GO.produce(broker, "bounded", RECORDS[:8])
    for offset, start in [(5, 5), (2, 5), (-1, 8)]:
        said = delete_records(broker, ("bounded", 0, offset), ("bounded", 1, 1))
        assert said["bounded-0"] == f"low_watermark: {start}"
        assert "OffsetOutOfRangeException" in said["bounded-1"]

    assert KCAT.read_to_end(broker, "bounded") == []
    FRANZ_GO.produce(broker, "bounded", RECORDS[8:])
    assert KCAT.read_to_end(broker, "bounded") == RECORDS[8:]


def test_a_topic_that_is_only_compacted_keeps_its_records(broker):
    create_topic(broker, "table", config={"cleanup.policy": "compact"})
    FRANZ_GO.produce(broker, "table", RECORDS)
    assert "PolicyViolationException" in delete_records(broker, ("table", 0, 4))["table-0"]
    assert KCAT.read_to_end(broker, "table") == RECORDS


def test_log_dirs_counts_the_bytes_that_are_kept(broker):
    # Two of these do not fit in a segment.
    batch = batch_of(600_000, seed=1)
    size = PREFIX_BYTES + len(batch)
    create_topic(broker, "sized", partitions=3, config={"segment.bytes": "1048576"})
    create_topic(broker, "not-asked-for")
    with closing(Connection(broker.address)) as connection:
        for partition in (0, 0, 0, 1):
            connection.produce("sized", partition, batch)

    def sizes():
        return log_sizes(broker, "--topic-list", "sized")

    assert sizes() == {1: {"sized-0": 3 * size, "sized-1": size, "sized-2": 0}}
    delete_records(broker, ("sized", 0, 2))
    left = await_that(sizes, lambda seen: seen[1]["sized-0"] < 2 * size)
    assert left == {1: {"sized-0": size, "sized-1": size, "sized-2": 0}}


def test_kafkas_client_compatibility_test_passes(broker):
    """It fails both on a feature that is missing and on one that it was told is missing."""
    features = ("offsets-for-times", "cluster-id", "create-topics", "describe-configs")
    flags = [f"--{feature}-supported=true" for feature in (*features, "idempotent-producer")]
    flags += ["--describe-acls-supported=true", "--expect-record-too-large-exception=false"]
    flags += ["--topic=compatible", "--num-cluster-nodes=1"]
    assert run_tool(broker, "ClientCompatibilityTest", *flags).splitlines()[-1] == "SUCCESS."
