import logging
import re
import ssl
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

from kafka import KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError, KafkaTimeoutError
from kafka.net.sasl.oauth import AbstractTokenProvider

Failure = KafkaError


class TokenFile(AbstractTokenProvider):
    def __init__(self, path):
        self.path = path

    def token(self):
        return Path(self.path).read_text()


class Refusals(logging.Handler):
    def __init__(self):
        super().__init__()
        self.seen = []

    def emit(self, record):
        message = record.getMessage()
        if re.match("Bootstrap connection .*(SaslAuthenticationFailed|disconnected)", message):
            self.seen.append(message)


def connect_producer(errand):
    """The library only logs a refused login, and tries again until its time is up."""
    refusals, logger = Refusals(), logging.getLogger("kafka")
    logger.addHandler(refusals)
    try:
        for limit_ms in (250, 1000, 30_000):
            with suppress(KafkaTimeoutError):
                return KafkaProducer(
                    **configure(errand), enable_idempotence=True, bootstrap_timeout_ms=limit_ms
                )
            if refusals.seen:
                raise KafkaError(refusals.seen[0])
        raise KafkaTimeoutError("no broker answered")
    finally:
        logger.removeHandler(refusals)


def configure(errand):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(errand.trusted)
    if errand.certificate:
        context.load_cert_chain(errand.certificate, errand.key)
    if errand.tls12:
        context.maximum_version = ssl.TLSVersion.TLSv1_2
    return {
        "bootstrap_servers": errand.bootstrap,
        "client_id": errand.client_id,
        "security_protocol": errand.protocol,
        "ssl_context": context,
        "sasl_mechanism": errand.mechanism,
        "sasl_plain_username": errand.user,
        "sasl_plain_password": errand.password,
        "sasl_oauth_token_provider": errand.token and TokenFile(errand.token),
        # The last release without SaslHandshake v1.
        "api_version": (0, 11) if errand.handshake_v0 else None,
    }


def produce(errand):
    with connect_producer(errand) as producer:
        pending = []
        for value in errand.values:
            pending.append(producer.send(errand.topic, value.encode()))
            time.sleep(errand.pause_ms / 1000)
        for future in pending:
            future.get()
    return {}


def consume(errand):
    with KafkaConsumer(
        errand.topic,
        **configure(errand),
        group_id=errand.topic,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        fetch_max_wait_ms=20,
    ) as consumer:
        values = [record.value.decode() for record in islice(consumer, errand.count)]
        consumer.commit()
    return {"values": values}
