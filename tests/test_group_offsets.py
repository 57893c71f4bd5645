"""Offsets of consumers that assign partitions by hand."""

from contextlib import closing

import pytest
from confluent_kafka import OFFSET_INVALID, Consumer, KafkaError, KafkaException, TopicPartition

from tests.harness.admin import Admin
from tests.harness.clients import FRANZ_GO
from tests.harness.group import fed_group
from tests.harness.members import Kind
from tests.harness.process import TIMEOUT_S
from tests.harness.records import plain_records


def outsider(broker, group, group_type="classic"):
    config = {"bootstrap.servers": broker.address, "group.id": group, "group.protocol": group_type}
    return closing(Consumer(config | {"enable.auto.commit": False, "auto.offset.reset": "error"}))


@pytest.mark.parametrize("group_type", ["classic", "consumer"])
def test_a_commit_comes_back_as_sent_after_a_crash(broker, group_type):
    name = f"by-hand-{group_type}"
    Admin(broker.address).create_topic(name, 2)
    FRANZ_GO.produce(broker, name, plain_records(range(10)))
    with outsider(broker, name, group_type) as consumer:
        consumer.assign([TopicPartition(name, 0, 6)])
        epoch = consumer.poll(TIMEOUT_S).leader_epoch()
        assert epoch is not None
        consumer.commit(offsets=[TopicPartition(name, 0, 7, "ধারা", epoch)], asynchronous=False)
    broker.kill()
    broker.start(shards=3)

    with outsider(broker, name, group_type) as consumer:
        found = consumer.committed([TopicPartition(name, 0), TopicPartition(name, 1)], TIMEOUT_S)
        assert [(p.offset, p.metadata, p.leader_epoch, p.error) for p in found] == [
            (7, "ধারা", epoch, None),
            (OFFSET_INVALID, None, None, None),
        ]
        consumer.assign([TopicPartition(name, 0)])
        assert consumer.poll(TIMEOUT_S).offset() == 7


@pytest.mark.parametrize("protocol", ["eager", "consumer"])
def test_a_group_with_members_refuses_an_outsiders_commit(broker, protocol):
    kind = Kind("librdkafka", protocol)
    with fed_group(broker.address, f"live-{protocol}") as group:
        group.join("a", kind)
        group.settle(kind.group_type)
        ends = group.drain()
        rewind = [TopicPartition(group.topic, 0, 0)]
        with outsider(broker, group.name) as consumer:
            with pytest.raises(KafkaException) as refusal:
                consumer.commit(offsets=rewind, asynchronous=False)
            assert refusal.value.args[0].code() == KafkaError.UNKNOWN_MEMBER_ID
            assert group.admin.committed(group.name) == ends

            group.disband()
            consumer.commit(offsets=rewind, asynchronous=False)
            assert group.admin.committed(group.name) == ends | {(group.topic, 0): 0}
