"""`kafka-acls` and `kafka-configs` manage ACLs, users and quotas, and clients feel each change."""

import re
from contextlib import contextmanager
from dataclasses import replace

import pytest

from tests.harness.logins import BY_PASSWORD, FRANZ_GO, JAVA, LIBRDKAFKA, SCRAMS, ClientError
from tests.harness.secured import secured_broker

VALUES = ["first", "second"]
RATE = 20_000
# A broker lets half a second's worth through at once.
ONE_SECONDS_WORTH = ["x" * RATE]


@pytest.fixture(scope="module")
def broker():
    with secured_broker() as broker:
        yield broker


def acls(broker, *arguments):
    return broker.run_as_admin("AclCommand", *arguments)


def listed(broker, *arguments):
    """A line for each ACL: its resource's type, name and pattern, and then its entry."""
    lines = set()
    for part in acls(broker, "--list", *arguments).split("Current ACLs for resource")[1:]:
        resource = re.search(r"resourceType=(\w+), name=(.*), patternType=(\w+)", part).groups()
        entry = r"principal=(.*), host=(.*), operation=(\w+), permissionType=(\w+)"
        lines |= {" ".join(resource + found) for found in re.findall(entry, part)}
    return lines


def alter(broker, entity, *change):
    broker.run_as_admin("ConfigCommand", "--alter", *entity.split(), *change)


def described(broker, entity):
    return broker.run_as_admin("ConfigCommand", "--describe", *entity.split()).strip()


@contextmanager
def quota(broker, entity, **rates):
    alter(broker, entity, "--add-config", ",".join(f"{name}={n}" for name, n in rates.items()))
    try:
        yield
    finally:
        alter(broker, entity, "--delete-config", ",".join(rates))


def test_acls_are_added_listed_and_removed(broker):
    producer = ("--allow-principal=User:writer", "--producer", "--topic=listed")
    consumer = ("--allow-principal=User:reader", "--consumer", "--topic=listed", "--group=readers")
    denial = ("--deny-principal=User:*", "--deny-host=127.0.0.2", "--operation=All", "--topic=list")
    for arguments in (producer, consumer, (*denial, "--resource-pattern-type=prefixed")):
        acls(broker, "--add", *arguments)

    writer = {
        f"TOPIC listed LITERAL User:writer * {o} ALLOW" for o in ("WRITE", "DESCRIBE", "CREATE")
    }
    reader = {f"TOPIC listed LITERAL User:reader * {o} ALLOW" for o in ("READ", "DESCRIBE")}
    group = {"GROUP readers LITERAL User:reader * READ ALLOW"}
    denied = {"TOPIC list PREFIXED User:* 127.0.0.2 ALL DENY"}
    everything, matching = writer | reader | group | denied, "--resource-pattern-type=match"
    assert listed(broker) >= everything
    assert listed(broker, "--topic=listed") == writer | reader
    assert listed(broker, "--topic=listed", matching) == writer | reader | denied
    assert listed(broker, "--principal=User:reader") == reader | group

    acls(broker, "--remove", "--force", *consumer)
    assert listed(broker) & everything == writer | denied
    acls(broker, "--remove", "--force", "--topic=listed", matching)
    assert listed(broker) & everything == set()


@pytest.mark.parametrize("library", [JAVA, LIBRDKAFKA], ids=str)
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_the_producer_and_consumer_options_grant_enough(broker, library, protocol):
    topic = f"granted-{library}-{protocol}"
    writer, reader = (broker.enrol(f"{topic}-{role}", "SCRAM-SHA-256") for role in ("w", "r"))
    broker.admin.create_topic(topic, 1)
    for login, *role in [
        (writer, "--producer", f"--transactional-id={topic}"),
        (reader, "--consumer", f"--group={topic}"),
    ]:
        acls(broker, "--add", f"--allow-principal=User:{login.user}", f"--topic={topic}", *role)

    library.produce(writer, topic, VALUES, transactional_id=topic)
    with pytest.raises(ClientError, match=r"(?i)transactional.?id.?authorization"):
        library.produce(writer, topic, VALUES, transactional_id="another")
    with pytest.raises(ClientError, match=r"(?i)group.?authorization"):
        library.consume(writer, topic, 1, group_protocol=protocol)
    assert library.consume(reader, topic, len(VALUES), group_protocol=protocol).values == VALUES
    assert broker.admin.committed(topic)[topic, 0] >= len(VALUES)


def test_a_denial_beats_a_prefix_until_it_is_removed(broker):
    login = broker.enrol("clerk", "PLAIN")
    for topic in ("shop.orders", "shop.wages", "shopping"):
        broker.admin.create_topic(topic, 1)
    prefix = ("--topic=shop.", "--resource-pattern-type=prefixed")
    denial = ("--deny-principal=User:clerk", "--operation=Write", "--topic=shop.wages")
    acls(broker, "--add", "--allow-principal=User:clerk", "--producer", *prefix)
    acls(broker, "--add", *denial)

    JAVA.produce(login, "shop.orders", VALUES)
    for topic in ("shop.wages", "shopping"):
        with pytest.raises(ClientError, match="TopicAuthorizationException"):
            JAVA.produce(login, topic, VALUES)
    acls(broker, "--remove", "--force", *denial)
    JAVA.produce(login, "shop.wages", VALUES)
    assert broker.admin.offsets("shop.wages") == (0, len(VALUES))


def test_a_user_is_added_changed_and_deleted(broker):
    user, heading = "--user=alice", "SCRAM credential configs for user-principal 'alice' are"
    broker.create_topic_for("alice", "alices")

    def admitted_by(password):
        mechanisms = set()
        for mechanism in BY_PASSWORD:
            login = broker.login(mechanism=mechanism, user="alice", password=password)
            try:
                FRANZ_GO.produce(login, "alices", VALUES)
                mechanisms.add(mechanism)
            except ClientError as refusal:
                if "SASL_AUTHENTICATION_FAILED" not in str(refusal):
                    raise
        return mechanisms

    alter(broker, user, "--add-config=SCRAM-SHA-256=[iterations=8192,password=old]")
    assert described(broker, user) == f"{heading} SCRAM-SHA-256=iterations=8192"
    assert admitted_by("old") == {"SCRAM-SHA-256", "PLAIN"}

    for mechanism in SCRAMS:
        alter(broker, user, f"--add-config={mechanism}=[password=new]")
    both = f"{heading} SCRAM-SHA-256=iterations=4096, SCRAM-SHA-512=iterations=4096"
    assert both in described(broker, "--entity-type=users").splitlines()
    assert (admitted_by("old"), admitted_by("new")) == (set(), set(BY_PASSWORD))

    alter(broker, user, "--delete-config=SCRAM-SHA-256")
    assert described(broker, user) == f"{heading} SCRAM-SHA-512=iterations=4096"
    assert admitted_by("new") == {"SCRAM-SHA-512", "PLAIN"}

    alter(broker, user, "--delete-config=SCRAM-SHA-512")
    assert "'alice'" not in described(broker, "--entity-type=users")
    assert admitted_by("new") == set()


@pytest.mark.parametrize(
    ("entity", "title"),
    [
        ("--user=bob", "user-principal 'bob'"),
        ("--client=app", "client-id 'app'"),
        ("--user=bob --client=app", "user-principal 'bob', client-id 'app'"),
        ("--user-defaults", "the default user-principal"),
        ("--client-defaults", "the default client-id"),
        ("--user=bob --client-defaults", "user-principal 'bob', the default client-id"),
    ],
)
def test_a_quota_is_added_felt_and_deleted(broker, entity, title):
    topic = re.sub(r"\W", "", entity)
    login = replace(broker.enrol("bob", "SCRAM-SHA-256"), client_id="app")
    broker.create_topic_for("bob", topic)

    def quotas():
        line = rf"^Quota configs for {title} are (.*)"
        found = re.findall(line, described(broker, entity), re.MULTILINE)
        return {setting for settings in found for setting in settings.split(", ")}

    with quota(broker, entity, producer_byte_rate=RATE, consumer_byte_rate=1024):
        assert quotas() == {f"producer_byte_rate={RATE}.0", "consumer_byte_rate=1024.0"}
        assert FRANZ_GO.produce(login, topic, ONE_SECONDS_WORTH).throttle_ms > 0
    assert quotas() == set()
    assert FRANZ_GO.produce(login, topic, ONE_SECONDS_WORTH).throttle_ms == 0


@pytest.mark.parametrize("library", [JAVA, LIBRDKAFKA], ids=str)
def test_a_client_over_its_quota_reports_a_throttle_time(broker, library):
    name = f"throttled-{library}"
    login = broker.enrol(name, "SCRAM-SHA-512")
    broker.create_topic_for(name, name)
    assert library.produce(login, name, ONE_SECONDS_WORTH).throttle_ms == 0
    with quota(broker, f"--user={name}", producer_byte_rate=RATE, consumer_byte_rate=RATE):
        assert library.consume(login, name, 1).throttle_ms > 0
        assert library.produce(login, name, ONE_SECONDS_WORTH).throttle_ms > 0
