"""Reads, transforms and writes in librdkafka's transactions, as tests/README.md describes."""

import argparse
import os
import random
import select
import sys
from itertools import count

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)

OUTPUT_PARTITIONS = 3
ABORT_ONE_IN = 4
# Bounds the pace, so that a fast host does not use up the input.
WORK_S = 0.01


def report(*words):
    os.write(sys.stdout.fileno(), f"{' '.join(map(str, words))}\n".encode())


def retried(call, *arguments):
    while True:
        try:
            return call(*arguments)
        except KafkaException as failure:
            if not failure.args[0].retriable():
                raise


class Copier:
    def __init__(self, options):
        self._options = options
        common = {"bootstrap.servers": options.bootstrap, "reconnect.backoff.max.ms": 500}
        self._producer = Producer(
            common
            | {
                "transactional.id": options.id,
                "retry.backoff.max.ms": 200,
                # It looks for a group's new coordinator only when some connection opens or closes.
                "connections.max.idle.ms": 1500,
            }
        )
        self._consumer = Consumer(
            common
            | {
                "group.id": options.group,
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "auto.offset.reset": "earliest",
                "session.timeout.ms": options.session_ms,
                "heartbeat.interval.ms": 300,
                "fetch.wait.max.ms": 100,
                "max.partition.fetch.bytes": 16 << 10,
                "queued.min.messages": options.count,
                "fetch.queue.backoff.ms": 10,
            }
        )
        self._records = []
        self._membership = None

    def run(self):
        self._producer.init_transactions()
        # Otherwise the first write waits for the client's next scan of its topics.
        self._producer.list_topics(self._options.output)
        self._consumer.subscribe([self._options.topic], on_assign=self._start_over)
        for number in count():
            self._read()
            self._producer.begin_transaction()
            try:
                is_committed = self._transact(number)
            except KafkaException as failure:
                if not failure.args[0].txn_requires_abort():
                    raise
                is_committed = False
            if not is_committed:
                retried(self._producer.abort_transaction)
                self._rewind()
            report("committed" if is_committed else "aborted", number)

    def _start_over(self, consumer, _partitions):
        """Offsets are sent under the generation that read them, so that a later one can refuse."""
        self._records.clear()
        self._membership = consumer.consumer_group_metadata()

    def _read(self):
        self._records.clear()
        while len(self._records) < self._options.count:
            record = self._consumer.poll(0 if self._records else 0.1)
            if record is None:
                if self._records:
                    return
            elif record.error():
                raise KafkaException(record.error())
            else:
                self._records.append(record)

    def _transact(self, number):
        wants_commit = random.randrange(ABORT_ONE_IN) != 0
        self._write(self._records[:1], number)
        if select.select([sys.stdin], [], [], WORK_S)[0]:
            os.read(sys.stdin.fileno(), 1)
            report("holding", number)
            os.read(sys.stdin.fileno(), 1)
            wants_commit = True
        self._write(self._records[1:], number)
        ends = {record.partition(): record.offset() + 1 for record in self._records}
        offsets = [TopicPartition(self._options.topic, *end) for end in ends.items()]
        retried(self._producer.send_offsets_to_transaction, offsets, self._membership)
        if wants_commit:
            retried(self._producer.commit_transaction)
        return wants_commit

    def _write(self, records, number):
        for record in records:
            value = f"{record.value().decode()} {self._options.name} {number}"
            partition = record.offset() % OUTPUT_PARTITIONS
            try:
                self._producer.produce(self._options.output, value, partition=partition)
            except KafkaException as failure:
                # The transaction has failed, and the next call on it tells how.
                if failure.args[0].code() not in (KafkaError._STATE, KafkaError._FATAL):
                    raise
        self._producer.flush()

    def _rewind(self):
        """Asks the broker, which must not show the offsets that were just aborted."""
        indexes = {record.partition() for record in self._records}
        asked = [TopicPartition(self._options.topic, index) for index in indexes]
        for partition in self._consumer.committed(asked):
            if partition.error:
                raise KafkaException(partition.error)
            if partition.offset < 0:
                partition.offset = OFFSET_BEGINNING
            self._consumer.seek(partition)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--bootstrap", "--topic", "--output", "--group", "--id", "--name"):
        parser.add_argument(flag, required=True)
    for flag in ("--count", "--session-ms"):
        parser.add_argument(flag, type=int, required=True)
    try:
        Copier(parser.parse_args()).run()
    except KafkaException as failure:
        if failure.args[0].code() != KafkaError._FENCED:
            raise
        report("fenced")


if __name__ == "__main__":
    main()
