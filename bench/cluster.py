"""Three nodes of one broker on loopback, and what they say of their state.

Every node is a controller voter, and may run on either of the two CPUs, as the load may.
"""

import contextlib
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from bench import host, loadgen
from bench.brokers import PROMPT_DELETION, TOPIC_PREFIX, Broker, Dhara, Kafka, Seat
from bench.errors import BenchError
from bench.settings import Settings

NODE_IDS = (1, 2, 3)

# Three pinned nodes would all choose the same CPUs.
DHARA_PROFILE = "shared"
# Three nodes on two CPUs leave no CPU for a second shard.
DHARA_SHARDS = 1

PATIENCE_S = 300


@dataclass(frozen=True)
class Partition:
    leader: int
    epoch: int
    replicas: Sequence[int]
    isr: Sequence[int]


@dataclass(frozen=True)
class View:
    """The cluster as one node sees it."""

    brokers: Sequence[int]
    # By topic and index.
    partitions: Mapping[tuple[str, int], Partition]

    @classmethod
    def of(cls, description: Mapping[str, Any]) -> Self:
        partitions = {
            (topic, p["index"]): Partition(p["leader"], p["epoch"], p["replicas"], p["isr"])
            for topic, listed in description["topics"].items()
            for p in listed
        }
        return cls(description["brokers"], partitions)

    def is_whole(self) -> bool:
        """Every node serves, and every replica is in sync."""
        return len(self.brokers) == len(NODE_IDS) and all(
            p.leader in p.isr and len(p.isr) == len(p.replicas) for p in self.partitions.values()
        )

    def is_balanced(self) -> bool:
        return all(p.leader == p.replicas[0] for p in self.partitions.values())

    def is_led_without(self, node_id: int) -> bool:
        return all(p.leader not in (node_id, -1) for p in self.partitions.values())


@dataclass(frozen=True)
class Controller:
    leader: int
    # Rises with every election.
    epoch: int


class Cluster:
    def __init__(self, settings: Settings, nodes: Mapping[int, Broker]) -> None:
        self.settings = settings
        self.nodes = nodes
        self.load_cpus: Sequence[int] = settings.both_cpus

    @property
    def address(self) -> str:
        """Of each node that can answer."""
        return ",".join(node.address for node in self._awake())

    def check_running(self) -> None:
        for node in self.nodes.values():
            node.check_running()

    def counters(self) -> Counter[str]:
        return sum((node.counters() for node in self.nodes.values()), Counter[str]())

    def view(self) -> View:
        return View.of(loadgen.describe(self, self.address))

    def controller(self) -> Controller:
        """Waits for there to be one."""
        found: list[Controller] = []

        def ask() -> bool:
            description = loadgen.describe(self, self.address, "--controller")
            found.append(Controller(**description["controller"]))
            return True

        self.await_true(ask, "a leader of the controller")
        return found[0]

    def restore(self) -> None:
        """Has every node run, and waits until each sees the cluster whole."""
        for node in self.nodes.values():
            if not node.is_launched:
                node.prepare()
        for node in self.nodes.values():
            if not node.is_launched:
                node.launch()
            elif node.is_frozen:
                node.send(signal.SIGCONT)

        def is_whole() -> bool:
            # A node that was away may still believe in the past, so all are asked.
            views = (View.of(loadgen.describe(self, n.address)) for n in self.nodes.values())
            return all(view.is_whole() for view in views)

        self.await_true(is_whole, "three nodes with every replica in sync")
        self.controller()

    def balance(self) -> None:
        """Waits until each partition is led by its preferred replica."""

        def is_balanced() -> bool:
            view = self.view()
            if not view.is_balanced():
                self.nodes[NODE_IDS[0]].hasten_return_of_leaders()
            return view.is_balanced() and view.is_whole()

        self.await_true(is_balanced, "the preferred leaders")

    def await_true(self, check: Callable[[], bool], what: str) -> None:
        """Polls seldom, since describing many partitions takes CPU from what is measured."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                if check():
                    return
                problem = ""
            except BenchError as error:
                problem = f": {error}"
            self.check_running()
            if time.monotonic() > deadline:
                raise BenchError(f"waited {PATIENCE_S} s in vain for {what}{problem}")
            time.sleep(0.5)

    def _awake(self) -> list[Broker]:
        return [node for node in self.nodes.values() if node.is_launched and not node.is_frozen]


@contextlib.contextmanager
def formed(settings: Settings, broker: Literal["dhara", "kafka"]) -> Iterator[Cluster]:
    """A running cluster with no data."""
    ports = host.free_ports(settings.first_port, 2 * len(NODE_IDS))
    peer_ports = dict(zip(NODE_IDS, ports[1::2], strict=True))
    voters = ",".join(f"{node}@127.0.0.1:{port}" for node, port in peer_ports.items())
    cluster_id = Kafka.new_cluster_id()
    with contextlib.ExitStack() as stack:
        nodes: dict[int, Broker] = {}
        for node_id, port in zip(NODE_IDS, ports[::2], strict=True):
            seat = Seat(node_id, (port, peer_ports[node_id]), voters, cluster_id)
            if broker == "dhara":
                shards = settings.shards or DHARA_SHARDS
                node: Broker = Dhara(settings, ["--profile", DHARA_PROFILE], None, seat, shards)
            else:
                node = Kafka(settings, PROMPT_DELETION, seat)
            nodes[node_id] = stack.enter_context(node)
        cluster = Cluster(settings, nodes)
        cluster.restore()
        yield cluster


def clear(cluster: Cluster) -> None:
    """Deletes the load's topics from a Kafka cluster, and waits until their files are gone."""
    for node in cluster.nodes.values():
        assert isinstance(node, Kafka)
        node.clear()

    def is_empty() -> bool:
        return not any(topic.startswith(TOPIC_PREFIX) for topic, _ in cluster.view().partitions)

    cluster.await_true(is_empty, "the deletion of topics")
