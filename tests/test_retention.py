"""Expiry, as consumers see it."""

from contextlib import closing
from dataclasses import replace

import pytest
from confluent_kafka import TopicPartition

from tests.harness.admin import Admin
from tests.harness.broker import running_broker
from tests.harness.clients import FRANZ_GO, KCAT
from tests.harness.members import EAGER, KINDS
from tests.harness.records import now_ms, plain_records
from tests.harness.waiting import await_equal, await_that
from tests.harness.wire import (
    OFFSET_OUT_OF_RANGE,
    Connection,
    RefusedError,
    batch_of,
    served_batches,
)

pytestmark = pytest.mark.concurrent

MIB = 1 << 20
OLD = plain_records(range(5))


@pytest.fixture(scope="module")
def broker():
    with running_broker({"log.retention.check.interval.ms": "100"}) as broker:
        yield broker


def fresh_records(offsets):
    return [replace(record, timestamp=now_ms()) for record in plain_records(offsets)]


def expire_the_old_half(broker, admin, topic, policy="delete"):
    """Writes `OLD` and then fresh records, which it returns once only they are left."""
    fresh = fresh_records(range(5, 10))
    # The hour between the two batches puts them in separate segments.
    admin.create_topic(topic, 1, {"cleanup.policy": policy, "segment.ms": 600_000})
    FRANZ_GO.produce(broker, topic, OLD)
    FRANZ_GO.produce(broker, topic, fresh)
    assert admin.offsets(topic) == (0, 10)
    admin.configure(topic, {"retention.ms": 1_800_000})
    await_equal(lambda: admin.offsets(topic), (5, 10))
    return fresh


@pytest.mark.parametrize("policy", ["delete", "compact,delete"])
def test_old_records_expire_and_fresh_ones_stay(broker, policy):
    topic = f"by-time-{policy.replace(',', '-')}"
    fresh = expire_the_old_half(broker, Admin(broker.address), topic, policy)

    assert KCAT.read_to_end(broker, topic) == fresh
    assert FRANZ_GO.offsets_for_times(broker, topic, [OLD[0].timestamp]) == [5]
    with pytest.raises(RefusedError) as refusal:
        served_batches(broker.address, topic, 4)
    assert refusal.value.code == OFFSET_OUT_OF_RANGE


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.protocol == EAGER], ids=str)
def test_a_group_whose_offset_has_expired_resumes_at_the_start(broker, kind):
    admin, topic = Admin(broker.address), f"reset-{kind}"
    expire_the_old_half(broker, admin, topic)
    admin.commit(topic, [TopicPartition(topic, 0, 2)])
    assert kind.read_alone(broker.address, topic, 9) == [5, 6, 7, 8, 9]


def test_a_quiet_topic_empties_and_goes_on_from_its_end(broker):
    admin = Admin(broker.address)
    admin.create_topic("quiet", 1, {"retention.ms": 500})
    FRANZ_GO.produce(broker, "quiet", fresh_records(range(5)))
    await_equal(lambda: admin.offsets("quiet"), (5, 5))
    assert KCAT.read_to_end(broker, "quiet") == []

    admin.configure("quiet", {"retention.ms": -1})
    later = plain_records(range(5, 8))
    FRANZ_GO.produce(broker, "quiet", later)
    assert KCAT.read_to_end(broker, "quiet") == later


def test_a_partition_is_trimmed_to_within_a_segment_of_its_size(broker):
    admin = Admin(broker.address)
    admin.create_topic("by-size", 1, {"segment.bytes": MIB, "retention.bytes": 2 * MIB})
    with closing(Connection(broker.address)) as connection:
        for _ in range(55):
            connection.produce("by-size", 0, batch_of(100_000, seed=1))

    # A segment holds ten batches, and twenty are just under the size.
    start, end = await_that(lambda: admin.offsets("by-size"), lambda seen: seen[0] > 20)
    assert (start, end) == (30, 55)
    served = served_batches(broker.address, "by-size", start)
    assert [batch.offsets.start for batch in served] == list(range(start, end))
