"""Several real nodes on loopback, and `dhara cluster`."""

import json
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .broker import BINARY, Broker
from .process import TIMEOUT_S
from .waiting import await_that

VOTERS = 3


class Cluster:
    """Nodes from 1 up, each in a rack of its own. The first three vote. All keep their ports."""

    def __init__(self, folder: Path, count: int, settings: dict[str, str]) -> None:
        ids = range(1, count + 1)
        addresses = free_addresses(2 * count)
        self.peer_addresses = dict(zip(ids, addresses[count:], strict=True))
        self.bootstrap = ",".join(addresses[:count])
        voters = ",".join(f"{n}@{self.peer_addresses[n]}" for n in ids[:VOTERS])
        self.nodes = {}
        for n in ids:
            flags = ["--node-id", n, "--voters", voters, "--peer-listen", self.peer_addresses[n]]
            flags += ["--memory", "256MiB", f"--set=broker.rack=rack{n}"]
            flags += [f"--set={name}={value}" for name, value in settings.items()]
            self.nodes[n] = Broker(folder / str(n))
            self.nodes[n].listen, self.nodes[n].flags = addresses[n - 1], flags

    def __getitem__(self, node_id: int) -> Broker:
        return self.nodes[node_id]

    def run(self, *arguments: object, via: int = 1) -> subprocess.CompletedProcess[str]:
        """Runs `dhara cluster`, whatever its status."""
        return dhara_cluster(*arguments, "--bootstrap", self[via].address)

    def json(self, *arguments: object, status: int = 0) -> dict:
        done = self.run(*arguments, "--json")
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    def await_status(self, is_reached: Callable[[dict], bool], *, via: int = 1) -> dict:
        done = await_that(
            lambda: self.run("status", "--json", via=via),
            lambda done: done.stdout and is_reached(json.loads(done.stdout)),
        )
        return json.loads(done.stdout)

    def kill_in_turn(self, carry_on: Callable[[], None]) -> None:
        """Kills and restarts each node. `carry_on` waits for progress, before a kill and after."""
        for node_id, node in self.nodes.items():
            carry_on()
            node.kill()
            carry_on()
            node.start(shards=1)
            self.await_status(lambda status: status["healthy"], via=node_id)


def dhara_cluster(*arguments: object) -> subprocess.CompletedProcess[str]:
    argv = [str(word) for word in (BINARY, "cluster", *arguments)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=TIMEOUT_S, check=False)


def free_addresses(count: int) -> list[str]:
    """On a host of their own, where neither a client's port nor a lone broker's can take them."""
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.2", 0))) for _ in range(count)
        ]
        return ["{}:{}".format(*listener.getsockname()) for listener in sockets]


@contextmanager
def running_cluster(count: int, settings: dict[str, str]) -> Iterator[Cluster]:
    """A healthy cluster on empty folders. Neither outlives the block."""
    # Starting a JVM can starve the nodes on a small machine.
    patient = {"broker.session.timeout.ms": "5000", "replica.lag.time.max.ms": "15000"}
    with TemporaryDirectory(prefix="dhara-test-") as folder, ExitStack() as stack:
        cluster = Cluster(Path(folder), count, patient | settings)
        for node in cluster.nodes.values():
            stack.callback(node.kill)
            node.launch(shards=1)
        for node_id, node in cluster.nodes.items():
            node.await_listening()
            cluster.await_status(lambda s: s["healthy"] and len(s["nodes"]) == count, via=node_id)
        yield cluster
