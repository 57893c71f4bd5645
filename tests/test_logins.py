"""Each library logs in by each mechanism, as a principal that has only the ACLs that it needs."""

from dataclasses import asdict, replace
from uuid import uuid4

import pytest

from tests.harness import keys
from tests.harness.logins import (
    BY_PASSWORD,
    FRANZ_GO,
    JAVA,
    KAFKA_PYTHON,
    LIBRARIES,
    LIBRDKAFKA,
    MECHANISMS,
    ClientError,
)
from tests.harness.secured import secured_broker
from tests.harness.tap import SASL_AUTHENTICATE, SASL_HANDSHAKE

VALUES = ["first", "longer than one TLS record " * 1000, "last"]
TOPIC_DENIED = "TopicAuthorization|TOPIC_AUTHORIZATION_FAILED"

each_library = pytest.mark.parametrize("library", LIBRARIES, ids=str)


@pytest.fixture(scope="module")
def broker():
    with secured_broker(is_self_signed=True) as broker:
        yield broker


def new_name():
    """For a test's user, topic and group."""
    return uuid4().hex


def round_trip(broker, library, login, user, topic):
    broker.create_topic_for(user, topic)
    library.produce(login, topic, VALUES)
    assert library.consume(login, topic, len(VALUES)).values == VALUES
    assert broker.admin.committed(topic) == {(topic, 0): len(VALUES)}


@pytest.mark.concurrent
@each_library
@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_sasl_over_tls(broker, library, mechanism):
    name = new_name()
    round_trip(broker, library, broker.enrol(name, mechanism), name, name)


@pytest.mark.concurrent
@each_library
def test_sasl_without_tls(broker, library):
    name = new_name()
    round_trip(broker, library, broker.enrol(name, "SCRAM-SHA-256", "SASL_PLAINTEXT"), name, name)


@pytest.mark.concurrent
@each_library
@pytest.mark.parametrize("extension", ["", "extendedKeyUsage=clientAuth"], ids=["bare", "v3"])
def test_a_certificates_subject_is_the_principal(broker, library, extension):
    name = new_name()
    identity = broker.authority.issue(f"/C=IN/O=Acme, Ltd/CN={name}", extension=extension)
    login = broker.login("SSL", **asdict(identity))
    round_trip(broker, library, login, rf"CN={name},O=Acme\, Ltd,C=IN", name)


@pytest.mark.concurrent
@pytest.mark.parametrize("library", [JAVA, KAFKA_PYTHON, FRANZ_GO], ids=str)
def test_tls_1_2_with_an_rsa_certificate(broker, library):
    name = new_name()
    identity = broker.authority.issue(f"/CN={name}", keys.RSA)
    login = broker.login("SSL", **asdict(identity), tls12=True)
    round_trip(broker, library, login, f"CN={name}", name)


@pytest.mark.concurrent
@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_bare_tokens_after_a_handshake_of_version_0(broker, mechanism):
    name = new_name()
    login = broker.enrol(name, mechanism, "SASL_PLAINTEXT")
    round_trip(broker, KAFKA_PYTHON, replace(login, handshake_v0=True, client_id=name), name, name)
    sent = {(r.key, r.version) for requests in broker.tap.connections(name) for r in requests}
    assert {r for r in sent if r[0] in (SASL_HANDSHAKE, SASL_AUTHENTICATE)} == {(SASL_HANDSHAKE, 0)}


@each_library
@pytest.mark.parametrize("mechanism", BY_PASSWORD)
def test_a_wrong_password_is_refused(broker, library, mechanism):
    name = new_name()
    login = replace(broker.enrol(name, mechanism), password="wrong")
    broker.create_topic_for(name, name)
    with pytest.raises(ClientError, match="invalid user name or password"):
        library.produce(login, name, ["refused"])
    broker.log.await_match(f'the password of "{name}" is wrong')


@pytest.mark.parametrize(
    ("library", "claims", "reason"),
    [
        (JAVA, {"aud": "other"}, "is for another audience"),
        (LIBRDKAFKA, {"iss": "other"}, "is from another issuer"),
        (KAFKA_PYTHON, {"nbf": 2**32}, "is not valid yet"),
        (FRANZ_GO, {"exp": 1}, "has expired"),
    ],
    ids=str,
)
def test_a_token_with_a_wrong_claim_is_refused(broker, library, claims, reason):
    name = new_name()
    login = broker.login(mechanism="OAUTHBEARER", token=broker.issuer.token(name, **claims))
    broker.create_topic_for(name, name)
    with pytest.raises(ClientError, match="invalid_token"):
        library.produce(login, name, ["refused"])
    broker.log.await_match(reason)


def test_a_token_signed_with_another_key_is_refused(broker):
    name = new_name()
    token = keys.TokenIssuer(broker.data_dir.parent).token(name)
    broker.create_topic_for(name, name)
    with pytest.raises(ClientError, match="invalid_token"):
        FRANZ_GO.produce(broker.login(mechanism="OAUTHBEARER", token=token), name, ["refused"])
    broker.log.await_match("no key of the JWKS file has signed it")


def test_only_the_authoritys_certificates_are_taken(broker):
    name = new_name()
    namesake = keys.self_signed(broker.data_dir.parent, "/CN=Test authority", keys.EC)
    broker.create_topic_for(f"CN={name}", name)
    for details in ({}, asdict(namesake.issue(f"/CN={name}"))):
        # Under TLS 1.3 the client is already writing, and may see a reset in place of the alert.
        with pytest.raises(ClientError, match="remote error: tls"):
            FRANZ_GO.produce(broker.login("SSL", **details, tls12=True), name, ["refused"])


@each_library
def test_another_principal_is_denied(broker, library):
    name = new_name()
    broker.create_topic_for(f"CN={name}", name)
    other = f"CN=not-{name}"
    # Without a topic of its own to write, it would be denied a producer id first.
    broker.create_topic_for(other, f"not-{name}")
    login = broker.login("SSL", **asdict(broker.authority.issue(f"/{other}")))
    with pytest.raises(ClientError, match=TOPIC_DENIED):
        library.produce(login, name, ["denied"])
    assert broker.admin.offsets(name) == (0, 0)
