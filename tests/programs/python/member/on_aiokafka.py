"""A member on aiokafka."""

import asyncio
from itertools import chain

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor

ASSIGNORS = {"eager": RoundRobinPartitionAssignor}


class Listener(ConsumerRebalanceListener):
    def __init__(self, member):
        self._member = member

    def on_partitions_assigned(self, assigned):
        self._member.report_each("assigned", assigned)

    def on_partitions_revoked(self, revoked):
        self._member.report_each("revoked", revoked)


async def read_until_dismissed(member):
    options = member.options
    consumer = AIOKafkaConsumer(
        bootstrap_servers=options.bootstrap,
        group_id=options.group,
        client_id=options.name,
        partition_assignment_strategy=[ASSIGNORS[options.protocol]],
        session_timeout_ms=options.session_ms,
        # Its default is the session timeout, which the tests make short.
        rebalance_timeout_ms=30_000,
        heartbeat_interval_ms=300,
        auto_offset_reset="earliest",
        auto_commit_interval_ms=200,
    )
    consumer.subscribe([options.topic], listener=Listener(member))
    async with consumer:
        while not member.is_dismissed():
            for record in chain.from_iterable((await consumer.getmany(timeout_ms=100)).values()):
                member.report("read", record.topic, record.partition, record.offset)
        member.report("leaving")


def read(member):
    asyncio.run(read_until_dismissed(member))
