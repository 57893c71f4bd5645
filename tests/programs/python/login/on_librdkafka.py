import time
from contextlib import closing
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

Failure = KafkaException


class Events:
    """What a client tells its callbacks."""

    def __init__(self):
        self.errors = []
        self.throttle_ms = 0

    def on_error(self, error):
        # It recovers from the others, and would retry this one for ever.
        if error.code() == KafkaError._AUTHENTICATION:
            self.errors.append(error)

    def on_delivery(self, error, _message):
        if error is not None:
            self.errors.append(error)

    def on_throttle(self, event):
        self.throttle_ms = max(self.throttle_ms, event.throttle_time * 1000)

    def check(self):
        if self.errors:
            raise KafkaException(self.errors[0])


def configure(errand, events, **more):
    config = {
        "bootstrap.servers": errand.bootstrap,
        "client.id": errand.client_id,
        "security.protocol": errand.protocol,
        "ssl.ca.location": errand.trusted,
        "ssl.certificate.location": errand.certificate,
        "ssl.key.location": errand.key,
        "sasl.mechanism": errand.mechanism,
        "error_cb": events.on_error,
        "throttle_cb": events.on_throttle,
    }
    if errand.token:
        config["oauth_cb"] = lambda _: (Path(errand.token).read_text(), time.time() + 3600)
    else:
        config |= {"sasl.username": errand.user, "sasl.password": errand.password}
    config |= {name.replace("_", "."): value for name, value in more.items()}
    return {name: value for name, value in config.items() if value is not None}


def produce(errand):
    events, transactional_id = Events(), errand.transactional_id
    producer = Producer(
        configure(errand, events, enable_idempotence=True, transactional_id=transactional_id)
    )
    try:
        if transactional_id:
            producer.init_transactions()
            producer.begin_transaction()
        for value in errand.values:
            producer.produce(errand.topic, value, on_delivery=events.on_delivery)
            time.sleep(errand.pause_ms / 1000)
        while producer.flush(0.05):
            events.check()
        events.check()
        if transactional_id:
            producer.commit_transaction()
    finally:
        producer.purge()
        producer.close()
    return {"throttle_ms": events.throttle_ms}


def consume(errand):
    events, values = Events(), []
    config = configure(
        errand,
        events,
        group_id=errand.topic,
        group_protocol=errand.group_protocol,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        fetch_wait_max_ms=20,
    )
    with closing(Consumer(config)) as consumer:
        consumer.subscribe([errand.topic])
        while len(values) < errand.count:
            message = consumer.poll(0.05)
            events.check()
            if message is None:
                continue
            if message.error():
                raise KafkaException(message.error())
            values.append(message.value().decode())
        consumer.commit(asynchronous=False)
    return {"values": values, "throttle_ms": events.throttle_ms}
