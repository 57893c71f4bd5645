"""Producers log in again on the connection that they have, as each login runs out.

A client leaves itself a twentieth of a login's life, which a busy machine can overrun, and the
broker then rightly hangs up. So a run that reconnects is repeated, but none may lose a record.
"""

import re
from dataclasses import replace
from uuid import uuid4

import pytest

from tests.harness.logins import FRANZ_GO, JAVA, KAFKA_PYTHON, LIBRDKAFKA
from tests.harness.secured import secured_broker
from tests.harness.tap import PRODUCE, SASL_HANDSHAKE

LIFE_MS = 1500
PAUSE_MS = 20
RENEWALS = 3
RUNS = 3
VALUES = [str(number) for number in range(int((RENEWALS + 0.5) * LIFE_MS / PAUSE_MS))]


@pytest.fixture(scope="module")
def broker():
    with secured_broker(f"--set=connections.max.reauth.ms={LIFE_MS}") as broker:
        yield broker


def stream(broker, library, mechanism, protocol):
    """Gives the producer's id and its outcome, once every record has been read back."""
    name = uuid4().hex
    login = broker.enrol(name, mechanism, protocol)
    broker.create_topic_for(name, name)
    outcome = library.produce(replace(login, client_id=name), name, VALUES, pause_ms=PAUSE_MS)
    assert FRANZ_GO.consume(login, name, len(VALUES)).values == VALUES
    return name, outcome


@pytest.mark.concurrent
@pytest.mark.parametrize(
    ("library", "mechanism"),
    [(LIBRDKAFKA, "SCRAM-SHA-256"), (KAFKA_PYTHON, "PLAIN"), (FRANZ_GO, "OAUTHBEARER")],
    ids=str,
)
def test_one_connection_carries_every_record(broker, library, mechanism):
    letters = {SASL_HANDSHAKE: "L", PRODUCE: "p"}
    for _ in range(RUNS):
        name, _ = stream(broker, library, mechanism, "SASL_PLAINTEXT")
        sent = ("".join(letters.get(r.key, "") for r in c) for c in broker.tap.connections(name))
        producing = [requests for requests in sent if "p" in requests]
        if len(producing) == 1:
            break
    assert len(producing) == 1
    assert len(re.findall("pL+(?=p)", producing[0])) >= RENEWALS, producing


@pytest.mark.concurrent
def test_java_keeps_its_tls_connection(broker):
    for _ in range(RUNS):
        _, outcome = stream(broker, JAVA, "SCRAM-SHA-512", "SASL_SSL")
        if outcome.reconnections == 0:
            break
    assert outcome.reconnections == 0
    assert outcome.reauthentications >= RENEWALS
