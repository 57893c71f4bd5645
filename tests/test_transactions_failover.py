"""Three libraries copy a topic exactly once, while they and each of three nodes are killed.

They share one cluster and one run, since most of its time goes to waiting for failovers.
"""

import json
from collections import Counter
from itertools import chain, pairwise
from types import SimpleNamespace

import pytest

from tests.harness import programs
from tests.harness.admin import Admin
from tests.harness.clients import FRANZ_GO, SARAMA
from tests.harness.cluster import running_cluster
from tests.harness.process import TIMEOUT_S
from tests.harness.transactions import (
    CLUSTER_SETTINGS,
    COPIERS,
    create_topics,
    is_stable,
    producer,
    read,
    read_with,
    start_copier,
)
from tests.harness.workers import working_crew

INPUT, JAVA = "input", "java"
PARTITIONS = 3
RECORDS = 20_000
# The records in a transaction: few, so that the input outlasts the faults, and then many.
FEW, MANY = 3, 2000
# The input partitions of each library. Kafka's copier takes one.
SOURCES = {JAVA: range(1)} | dict.fromkeys(COPIERS, range(PARTITIONS))

each_copier = pytest.mark.parametrize("library", COPIERS)
each_library = pytest.mark.parametrize("library", SOURCES)


class Run:
    """Each step is taken by both of our copiers at once. They are known by library and name."""

    def __init__(self, cluster, crew):
        self.cluster, self.crew = cluster, crew
        self.copiers = {library: {} for library in COPIERS}

    def start(self, name, transactional_id, count=FEW):
        options = {"bootstrap": self.cluster.bootstrap, "topic": INPUT, "count": count}
        for library, copiers in self.copiers.items():
            named = f"{library}-{transactional_id}"
            copiers[name] = start_copier(self.crew, library, name, id=named, **options)
        return [copiers[name] for copiers in self.copiers.values()]

    def start_java(self, name, count):
        flags = {
            "broker-list": self.cluster.bootstrap,
            "input-topic": INPUT,
            "input-partition": 0,
            "output-topic": JAVA,
            "consumer-group": JAVA,
            "transactional-id": JAVA,
            "transaction-size": count,
        }
        tool = "org.apache.kafka.tools.TransactionalMessageCopier"
        words = chain.from_iterable((f"--{flag}", value) for flag, value in flags.items())
        return self.crew.start(name, *programs.jvm(), tool, *words, "--enable-random-aborts")

    def carry_on(self, workers):
        """Waits for commits. The first of them may have been made earlier, and reported late."""
        marks = {worker: commits(worker) + 3 for worker in workers}
        self.crew.wait_until(
            lambda: all(commits(worker) >= mark for worker, mark in marks.items()),
            f"more commits of {[worker.name for worker in workers]}",
        )

    def freeze(self, workers):
        for worker in workers:
            worker.hold()
        self.crew.wait_until(lambda: all(w.events("holding") for w in workers), "open transactions")
        for worker in workers:
            worker.freeze()

    def uncopied(self):
        """The records that each library has yet to commit."""
        admin = Admin(self.cluster.bootstrap)
        return {
            library: RECORDS * len(sources) - sum(admin.committed(library).values())
            for library, sources in SOURCES.items()
        }


def commits(worker):
    if not worker.name.startswith(JAVA):
        return len(worker.events("committed"))
    last = [json.loads(line)["totalProcessed"] for line in worker.lines()[-1:]]
    return sum(last) // FEW


def fill(bootstrap):
    create_topics(bootstrap, INPUT, *SOURCES, partitions=PARTITIONS)
    client = producer(bootstrap, INPUT, batch_num_messages=500)
    for partition in range(PARTITIONS):
        for offset in range(RECORDS):
            client.produce(INPUT, f"{partition}:{offset}", partition=partition)
    assert client.flush(TIMEOUT_S) == 0


def copy_through_faults(run):
    # A zombie whose successor has its transactional id is fenced by its producer epoch.
    zombies = run.start("zombie", "a")
    run.carry_on(zombies)
    run.freeze(zombies)
    sleepers = run.start("sleeper", "a")
    run.carry_on(sleepers)
    for zombie in zombies:
        zombie.may_end = True
        zombie.wake()
    run.crew.wait_until(lambda: all(z.has_ended() for z in zombies), "the zombies to end")

    # One whose successor has another id is fenced by the group, and then joins it again.
    run.freeze(sleepers)
    peers = run.start("peer", "b")
    java = run.start_java("java-first", FEW)
    run.carry_on(peers)
    for sleeper in sleepers:
        sleeper.wake()

    everyone = [*sleepers, *peers, java]
    run.cluster.kill_in_turn(lambda: run.carry_on(everyone))

    # The peers die in the middle of a transaction, and the others wherever they are.
    run.freeze(peers)
    for worker in everyone:
        worker.kill()
    # Kafka's copier asks for its offsets first, and would wait until its last transaction expired.
    producer(run.cluster.bootstrap, transactional_id=JAVA)
    uncopied = run.uncopied()
    assert all(uncopied.values()), f"the input ran out before the faults did: {uncopied}"

    last = run.start_java("java-last", MANY)
    last.may_end = True
    run.start("heir-a", "a", MANY)
    run.start("heir-b", "b", MANY)
    run.crew.wait_until(last.has_ended, "the end of Kafka's copier")
    run.crew.wait_until(lambda: not any(run.uncopied().values()), "all to be copied")
    run.crew.wait_until(
        lambda: all(is_stable(run.cluster.bootstrap, topic, PARTITIONS) for topic in SOURCES),
        "every transaction to end",
    )


@pytest.fixture(scope="module")
def outcome():
    with running_cluster(3, CLUSTER_SETTINGS) as cluster, working_crew() as crew:
        fill(cluster.bootstrap)
        run = Run(cluster, crew)
        copy_through_faults(run)
        yield SimpleNamespace(
            node=cluster[1],
            copiers=run.copiers,
            committed={topic: read(cluster.bootstrap, topic) for topic in SOURCES},
            written={topic: read(cluster.bootstrap, topic, committed=False) for topic in SOURCES},
        )


def origin(entry):
    """The partition and offset that a record was copied from."""
    return tuple(map(int, entry.value.split()[0].split(":")))


def transactions(partitions):
    """The copier's name and the transaction's number, of all these records."""
    return {tuple(entry.value.split()[1:]) for entry in chain.from_iterable(partitions)}


def reported(copiers, *kinds):
    return {
        (name, words[0])
        for name, copier in copiers.items()
        for kind in kinds
        for words in copier.events(kind)
    }


@each_library
def test_every_record_is_copied_once_and_in_order(outcome, library):
    copies = [list(map(origin, partition)) for partition in outcome.committed[library]]
    found = Counter(chain.from_iterable(copies))
    wanted = Counter((p, offset) for p in SOURCES[library] for offset in range(RECORDS))
    lost, repeated = sorted(wanted - found), sorted(found - wanted)
    assert (lost[:20], repeated[:20]) == ([], [])
    for partition in copies:
        for source in SOURCES[library]:
            assert all(a < b for a, b in pairwise(o for p, o in partition if p == source))
    assert sum(map(len, outcome.written[library])) > found.total(), "nothing was aborted"


@each_library
@pytest.mark.parametrize("reader", [FRANZ_GO, SARAMA], ids=str)
def test_other_clients_read_the_same(outcome, library, reader):
    for index, entries in enumerate(outcome.committed[library]):
        if entries:
            found = read_with(reader, outcome.node, library, len(entries), partition=index)
            assert found == entries


@each_copier
def test_each_transaction_ended_as_its_producer_was_told(outcome, library):
    copiers, visible = outcome.copiers[library], transactions(outcome.committed[library])
    assert reported(copiers, "committed") <= visible
    aborted = reported(copiers, "aborted") & transactions(outcome.written[library])
    assert aborted - reported(copiers, "holding"), "none was aborted by choice"
    assert not aborted & visible


@each_copier
def test_what_a_frozen_copier_wrote_is_never_visible(outcome, library):
    copiers = outcome.copiers[library]
    held = dict(reported(copiers, "holding"))
    assert held.keys() == {"zombie", "sleeper", "peer"}
    assert held.items() <= transactions(outcome.written[library])
    assert not held.items() & transactions(outcome.committed[library])

    assert copiers["zombie"].lines()[-1] == "fenced"
    assert all(
        int(words[0]) < int(held["zombie"]) for words in copiers["zombie"].events("committed")
    )
    assert ("sleeper", held["sleeper"]) in reported(copiers, "aborted")


def test_franz_go_has_an_epoch_for_each_transaction(outcome):
    """So it uses the new protocol, which librdkafka lacks."""
    epochs = [int(epoch) for _, epoch in outcome.copiers["franz-go"]["peer"].events("committed")]
    assert len(epochs) > 1
    assert all(a < b for a, b in pairwise(epochs))
