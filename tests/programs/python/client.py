"""Drives kafka-python by the command line in tests/README.md."""

import argparse
import json
import logging
import sys
from itertools import islice

from kafka import KafkaConsumer, KafkaProducer, TopicPartition


def to_bytes(text):
    return None if text is None else text.encode()


def to_text(data):
    return None if data is None else data.decode()


def produce(options):
    with KafkaProducer(
        bootstrap_servers=options.bootstrap,
        compression_type=None if options.codec == "none" else options.codec,
        acks=-1 if options.acks == "all" else int(options.acks),
        enable_idempotence=options.acks == "all",
    ) as producer:
        pending = [
            producer.send(
                options.topic,
                partition=0,
                timestamp_ms=record["timestamp"],
                key=to_bytes(record["key"]),
                value=to_bytes(record["value"]),
                headers=[(h["key"], to_bytes(h["value"])) for h in record["headers"]],
            )
            for record in json.load(sys.stdin)
        ]
        acks = [future.get() for future in pending]
    return [{"offset": ack.offset, "timestamp": ack.timestamp} for ack in acks]


def connect_consumer(options):
    return KafkaConsumer(
        bootstrap_servers=options.bootstrap,
        auto_offset_reset="none",
        isolation_level="read_committed" if options.committed else "read_uncommitted",
    )


def consume(options):
    partition = TopicPartition(options.topic, 0)
    with connect_consumer(options) as consumer:
        consumer.assign([partition])
        consumer.seek(partition, options.offset)
        return [
            {
                "offset": record.offset,
                "timestamp": record.timestamp,
                "key": to_text(record.key),
                "value": to_text(record.value),
                "headers": [{"key": key, "value": to_text(value)} for key, value in record.headers],
            }
            for record in islice(consumer, options.count)
        ]


def offsets(options):
    partition = TopicPartition(options.topic, 0)
    times = json.load(sys.stdin)
    with connect_consumer(options) as consumer:
        matches = [consumer.offsets_for_times({partition: time})[partition] for time in times]
    return [-1 if match is None else match.offset for match in matches]


def main():
    commands = {"produce": produce, "consume": consume, "offsets": offsets}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("--bootstrap", required=True)
    parser.add_argument("--topic", required=True)
    parser.add_argument("--codec")
    parser.add_argument("--acks")
    parser.add_argument("--offset", type=int)
    parser.add_argument("--count", type=int)
    parser.add_argument("--committed", choices=["true"])
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO)
    json.dump(commands[options.command](options), sys.stdout)


if __name__ == "__main__":
    main()
