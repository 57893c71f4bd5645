"""A member on librdkafka, through confluent-kafka."""

from confluent_kafka import Consumer, KafkaException

ASSIGNORS = {"eager": "range", "cooperative": "cooperative-sticky"}


def config(options):
    settings = {
        "bootstrap.servers": options.bootstrap,
        "group.id": options.group,
        "client.id": options.name,
        "auto.offset.reset": "earliest",
        "auto.commit.interval.ms": 200,
        # Otherwise a record could be committed before it is reported.
        "enable.auto.offset.store": False,
        "reconnect.backoff.max.ms": 1000,
        "debug": "consumer",
    }
    if options.instance:
        settings["group.instance.id"] = options.instance
    if options.protocol == "consumer":
        return settings | {"group.protocol": "consumer"}
    return settings | {
        "group.protocol": "classic",
        "partition.assignment.strategy": ASSIGNORS[options.protocol],
        "session.timeout.ms": options.session_ms,
        "heartbeat.interval.ms": 300,
    }


def read(member):
    options = member.options
    consumer = Consumer(config(options))
    consumer.subscribe(
        [f"^{options.pattern}" if options.pattern else options.topic],
        on_assign=lambda _, partitions: member.report_each("assigned", partitions),
        on_revoke=lambda _, partitions: member.report_each("revoked", partitions),
        on_lost=lambda _, partitions: member.report_each("lost", partitions),
    )
    while not member.is_dismissed():
        if (record := consumer.poll(0.1)) is None:
            continue
        if record.error():
            raise KafkaException(record.error())
        member.report("read", record.topic(), record.partition(), record.offset())
        consumer.store_offsets(record)
    member.report("leaving")
    consumer.close()
