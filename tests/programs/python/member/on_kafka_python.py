"""A member on kafka-python."""

from itertools import chain

from kafka import ConsumerRebalanceListener, KafkaConsumer
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.range import RangePartitionAssignor

ASSIGNORS = {"eager": RangePartitionAssignor, "cooperative": CooperativeStickyAssignor}


class Listener(ConsumerRebalanceListener):
    def __init__(self, member):
        self._member = member

    def on_partitions_assigned(self, assigned):
        self._member.report_each("assigned", assigned)

    def on_partitions_revoked(self, revoked):
        self._member.report_each("revoked", revoked)

    def on_partitions_lost(self, lost):
        self._member.report_each("lost", lost)


def read(member):
    options = member.options
    with KafkaConsumer(
        bootstrap_servers=options.bootstrap,
        group_id=options.group,
        client_id=options.name,
        partition_assignment_strategy=[ASSIGNORS[options.protocol]],
        session_timeout_ms=options.session_ms,
        heartbeat_interval_ms=300,
        auto_offset_reset="earliest",
        auto_commit_interval_ms=200,
    ) as consumer:
        consumer.subscribe([options.topic], listener=Listener(member))
        while not member.is_dismissed():
            for record in chain.from_iterable(consumer.poll(timeout_ms=100).values()):
                member.report("read", record.topic, record.partition, record.offset)
        member.report("leaving")
