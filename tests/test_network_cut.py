"""A cluster whose nodes are cut off from each other, in network namespaces. This needs root."""

import json
import os
import subprocess
import threading
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.harness.broker import BINARY, Broker
from tests.harness.network import CLIENTS, Network, host
from tests.harness.process import TIMEOUT_S, run
from tests.harness.waiting import wait_until

NODES = (1, 2, 3)
PARTITIONS = 3
TOPIC = "load"
# A node that is cut off still takes requests, and never commits them.
IMPATIENT = [
    "-Xsocket.timeout.ms=3000",
    "-Xtopic.metadata.refresh.interval.ms=1000",
    "-Xmetadata.max.age.ms=900000",
]


def kcat(network, nodes, *arguments):
    bootstrap = ",".join(f"{host(node)}:9092" for node in nodes)
    return [*network.inside(CLIENTS), "kcat", "-b", bootstrap, "-t", TOPIC, *arguments]


def partitions(network, via):
    """The leader and the ISR of each partition, as one node has them."""
    command = kcat(network, [via], "-L", "-J", "-Xallow.auto.create.topics=true")
    (topic,) = json.loads(run(*command))["topics"]
    return [(it["leader"], {isr["id"] for isr in it["isrs"]}) for it in topic["partitions"]]


def await_isr(network, members):
    for via in members:
        wait_until(
            lambda via=via: (
                [leader in isr and isr == set(members) for leader, isr in partitions(network, via)]
                == [True] * PARTITIONS
            ),
            f"node {via} to show {members} in sync",
        )


class Node(Broker):
    """Is given nothing about the network but its id and the voters."""

    def __init__(self, node, network, folder):
        super().__init__(folder / str(node), [*network.inside(node), BINARY])
        self._id = node

    def command(self, shards):
        voters = ",".join(f"{node}@{host(node)}:9093" for node in NODES)
        words = [*self.program, "serve", "--node-id", self._id, "--voters", voters]
        words += ["--data-dir", self.data_dir, "--shards", shards, "--memory", "256MiB"]
        return [*map(str, words), "--profile=shared", f"--set=num.partitions={PARTITIONS}"]


class Load:
    """kcat writes numbered lines to each partition, idempotently, and another reads them."""

    def __init__(self, network, cleanup):
        def start(*arguments, **pipes):
            command = kcat(network, NODES, "-E", *IMPATIENT, *arguments)
            process = cleanup.enter_context(subprocess.Popen(command, bufsize=0, **pipes))
            cleanup.callback(process.kill)
            return process

        self.network = network
        self.sent = 0
        self.seen = []
        self._is_over = threading.Event()
        producing = ["-P", "-Xenable.idempotence=true", "-Xacks=all", "-Xrequest.timeout.ms=2000"]
        self._producers = [
            start(*producing, f"-p{partition}", stdin=subprocess.PIPE)
            for partition in range(PARTITIONS)
        ]
        self._reading = ["-C", "-q", "-u", "-o0", "-Xauto.offset.reset=error", r"-f%p %o %s\n"]
        consumer = start(*self._reading, stdout=subprocess.PIPE)
        self._sender = threading.Thread(target=self._send)
        reader = threading.Thread(target=lambda: self.seen.extend(map(parse, consumer.stdout)))
        for thread in (self._sender, reader):
            thread.start()
            cleanup.callback(thread.join)
        cleanup.callback(consumer.kill)
        cleanup.callback(self._is_over.set)

    def _send(self):
        while not self._is_over.wait(0.02):
            for producer in self._producers:
                # kcat sends nothing until it has read a kilobyte.
                producer.stdin.write(f"{self.sent:<200}\n".encode())
            self.sent += 1

    def await_count(self, count):
        def is_reached():
            counts = Counter(partition for partition, _, _ in list(self.seen))
            return all(counts[partition] >= count for partition in range(PARTITIONS))

        wait_until(is_reached, f"{count} records of each partition to be read")

    def await_progress(self):
        self.await_count(self.sent + 1)

    def finish(self):
        """No write fails, and each number is read once, at that offset: then, and afterwards."""
        self._is_over.set()
        self._sender.join()
        for producer in self._producers:
            producer.stdin.close()
            assert producer.wait(TIMEOUT_S) == 0
        self.await_count(self.sent)
        again = run(*kcat(self.network, NODES, *self._reading, "-e")).splitlines()
        expected = [(p, n, n) for p in range(PARTITIONS) for n in range(self.sent)]
        for records in (self.seen, map(parse, again)):
            assert sorted(records, key=lambda record: record[0]) == expected


def parse(line):
    """A record's partition, offset and number."""
    return tuple(map(int, line.split()))


@pytest.fixture
def cleanup():
    assert os.geteuid() == 0, "this test makes network namespaces: run it as root"
    with ExitStack() as stack:
        yield stack


def test_each_node_is_cut_off_in_turn_and_comes_back(cleanup):
    network = Network(NODES, cleanup)
    folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="dhara-test-")))
    nodes = [Node(node, network, folder) for node in NODES]
    for node in nodes:
        cleanup.callback(node.kill)
        node.launch(shards=1)
    for node in nodes:
        node.log.await_match("is listening on")
    await_isr(network, NODES)
    load = Load(network, cleanup)
    load.await_progress()

    # Node 1 is deaf, node 2 is mute and node 3 is both. Clients reach them all throughout.
    for node, is_deaf, is_mute in [(1, True, False), (2, False, True), (3, True, True)]:
        others = [other for other in NODES if other != node]
        cuts = [(other, node) for other in others if is_deaf]
        cuts += [(node, other) for other in others if is_mute]
        for cut in cuts:
            network.cut(*cut)
        await_isr(network, others)
        load.await_progress()
        for cut in cuts:
            network.heal(*cut)
        await_isr(network, NODES)
        load.await_progress()
    load.finish()
    for node in nodes:
        node.stop()
