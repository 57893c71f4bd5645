"""Forms a setup's cluster from either broker. The namespace is ours, so the ports are fixed."""

import hashlib
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from bench import kafka
from bench.brokers import LONE_KAFKA, java_command
from tests.harness.admin import Admin
from tests.harness.process import run

from .build import JVM_FLAGS
from .setups import COMMON_SETTINGS, LOGIN, PASSWORD, USER, Setup

START_TIMEOUT_S = 600

PLAIN_PORTS, SASL_PORTS, PEER_PORTS = 19100, 19200, 19300


def _addresses(ports: int, setup: Setup) -> list[str]:
    return [f"127.0.0.1:{ports + node_id}" for node_id in range(1, setup.nodes + 1)]


@dataclass(frozen=True)
class Node:
    setup: Setup
    id: int
    folder: Path

    @property
    def voters(self) -> str:
        peers = enumerate(_addresses(PEER_PORTS, self.setup), start=1)
        return ",".join(f"{node_id}@{address}" for node_id, address in peers)

    @property
    def listeners(self) -> list[str]:
        plain = f"PLAINTEXT://127.0.0.1:{PLAIN_PORTS + self.id}"
        sasl = f"SASL_PLAINTEXT://127.0.0.1:{SASL_PORTS + self.id}"
        return [plain, sasl] if self.setup.authorizes else [plain]

    @property
    def settings(self) -> dict[str, object]:
        """Those that both brokers take."""
        return {
            **COMMON_SETTINGS,
            **self.setup.settings,
            "default.replication.factor": self.setup.nodes,
            "broker.rack": f"RACK{self.id}",
            "super.users": ";".join(f"User:{user}" for user in self.setup.super_users),
        }


class Dhara:
    name = "dhara"

    def __init__(self, binary: Path, work: Path) -> None:
        """Takes a copy, so that a build in the meantime changes nothing."""
        self.build = f"dhara-{hashlib.sha256(binary.read_bytes()).hexdigest()[:8]}"
        self._binary = work / self.build
        if not self._binary.exists():
            shutil.copy(binary, self._binary)

    def prepare(self, node: Node) -> list[str]:
        """Gives the command that serves the node."""
        flags = [f"--data-dir={node.folder / 'data'}", f"--node-id={node.id}", "--http=off"]
        flags += ["--shards=2", "--profile=shared", "--memory=1GiB"]
        flags += [f"--listen={listener}" for listener in node.listeners]
        flags += [f"--set={name}={value}" for name, value in node.settings.items()]
        if node.setup.nodes > 1:
            flags.append(f"--voters={node.voters}")
        if node.setup.authorizes:
            password = node.folder / "password"
            password.touch(0o600)
            password.write_text(PASSWORD)
            flags += ["--authorize", f"--first-user={USER}", f"--first-password-file={password}"]
        return [str(self._binary), "serve", *flags]


class Kafka:
    name = "kafka"
    build = f"kafka-{kafka.version()}"

    def prepare(self, node: Node) -> list[str]:
        """Formats the node's folder, and gives the command that serves it."""
        listeners = ",".join(node.listeners)
        properties = {
            "process.roles": "broker,controller",
            "node.id": node.id,
            "controller.quorum.voters": node.voters,
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{PEER_PORTS + node.id}",
            "advertised.listeners": listeners,
            "log.dirs": node.folder / "data",
            # A busy machine would otherwise cause elections, and end a slow start.
            "controller.quorum.fetch.timeout.ms": 10_000,
            "initial.broker.registration.timeout.ms": START_TIMEOUT_S * 1000,
            **(LONE_KAFKA if node.setup.nodes == 1 else {}),
            **(self._authorizer() if node.setup.authorizes else {}),
            **node.settings,
        }
        file = node.folder / "server.properties"
        file.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        java = java_command("-Xmx1G", *JVM_FLAGS)
        flags = ("--cluster-id=bGlicmRrYWZrYS1zdWl0ZQ", f"--config={file}")
        run(*java, "kafka.tools.StorageTool", "format", *flags, timeout_s=START_TIMEOUT_S)
        return [*java, "kafka.Kafka", str(file)]

    @staticmethod
    def _authorizer() -> dict[str, str]:
        """The nodes log in to each other, so that ACLs can bind the client that does not."""
        jaas = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        jaas += f' username="{USER}" password="{PASSWORD}" user_{USER}="{PASSWORD}";'
        protocols = "CONTROLLER:SASL_PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,PLAINTEXT:PLAINTEXT"
        return {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "listener.security.protocol.map": protocols,
            "inter.broker.listener.name": "SASL_PLAINTEXT",
            "sasl.enabled.mechanisms": "PLAIN",
            "sasl.mechanism.controller.protocol": "PLAIN",
            "sasl.mechanism.inter.broker.protocol": "PLAIN",
            "listener.name.controller.plain.sasl.jaas.config": jaas,
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": jaas,
        }


Product = Dhara | Kafka


class NodeError(Exception):
    """A node died or never served, so no verdict since can be trusted."""


class Cluster:
    def __init__(self, setup: Setup, logs: Path) -> None:
        self._setup = setup
        self._logs = logs
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    @property
    def client_config(self) -> dict[str, str]:
        """How the suite reaches it."""
        return self._config(logs_in=self._setup.access == "login")

    def check_running(self) -> None:
        for node_id, process in self._processes.items():
            if (status := process.poll()) is not None:
                raise NodeError(f"node {node_id} ended with status {status}: see {self._logs}")

    def launch(self, node_id: int, command: list[str]) -> None:
        with (self._logs / f"node-{node_id}.txt").open("ab") as log:
            self._processes[node_id] = subprocess.Popen(command, stdout=log, stderr=log)

    def kill(self) -> None:
        for process in self._processes.values():
            process.kill()
            process.wait()

    def await_ready(self) -> None:
        config = self._config(logs_in=self._setup.authorizes) | {"log_level": "0"}
        deadline = time.monotonic() + START_TIMEOUT_S
        for address in config["bootstrap.servers"].split(","):
            while not self._lists_every_node(config | {"bootstrap.servers": address}):
                self.check_running()
                if time.monotonic() > deadline:
                    raise NodeError(f"no cluster after {START_TIMEOUT_S} s: see {self._logs}")
                time.sleep(1)
        if self._setup.access == "acls":
            admin = Admin(config["bootstrap.servers"], config)
            for kind, name in [("TOPIC", "*"), ("GROUP", "*"), ("BROKER", "kafka-cluster")]:
                admin.allow("ANONYMOUS", "ALL", kind, name)

    def _lists_every_node(self, config: dict[str, str]) -> bool:
        with suppress(KafkaException):
            return len(AdminClient({**config}).list_topics(timeout=5).brokers) == self._setup.nodes
        return False

    def _config(self, *, logs_in: bool) -> dict[str, str]:
        addresses = _addresses(SASL_PORTS if logs_in else PLAIN_PORTS, self._setup)
        return {"bootstrap.servers": ",".join(addresses), **(LOGIN if logs_in else {})}


@contextmanager
def formed(product: Product, setup: Setup, logs: Path) -> Iterator[Cluster]:
    """A cluster with no data. Only the nodes' logs outlive the block."""
    with ExitStack() as stack:
        cluster = Cluster(setup, logs)
        commands = {}
        for node_id in range(1, setup.nodes + 1):
            folder = Path(stack.enter_context(TemporaryDirectory(dir=logs)))
            commands[node_id] = product.prepare(Node(setup, node_id, folder))
        stack.callback(cluster.kill)
        for node_id, command in commands.items():
            cluster.launch(node_id, command)
        cluster.await_ready()
        yield cluster
