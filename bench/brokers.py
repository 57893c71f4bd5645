"""The two brokers as processes: how each is configured, started, paused and ended.

A broker owns one folder. Leaving its `with` block kills the process and deletes the folder.
"""

import abc
import base64
import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
import urllib.request
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bench import host, kafka
from bench.errors import BenchError
from bench.settings import Settings

# Every topic that holds load is named so, which lets Kafka be cleared between runs.
TOPIC_PREFIX = "bench-"

# It ignores any proxy that the environment names.
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

# What kafka-server-start.sh passes.
JVM_FLAGS = (
    "-Xms1G",
    "-Xmx1G",
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-Djava.awt.headless=true",
)

# With the default of three copies, a lone node would have no groups and no transactions.
LONE_KAFKA = {
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
}

# Kafka would otherwise keep a deleted topic's files for a minute.
PROMPT_DELETION = {"log.segment.delete.delay.ms": 500, "log.initial.task.delay.ms": 500}


@dataclass(frozen=True)
class Seat:
    """A node's place in a cluster."""

    node_id: int
    # For clients, and for peers.
    ports: Sequence[int]
    # ID@HOST:PORT of every node's peer port.
    voters: str
    # Kafka's nodes must be told it.
    cluster_id: str


class Broker(abc.ABC):
    name: str

    def __init__(self, settings: Settings, seat: Seat | None) -> None:
        self.settings = settings
        self.ports = seat.ports if seat else host.free_ports(settings.first_port, 4)
        self.cpus: Sequence[int] = settings.both_cpus if seat else [settings.broker_cpu]
        self.load_cpus: Sequence[int] = [settings.load_cpu]
        self.is_frozen = False
        self.address = f"127.0.0.1:{self.ports[0]}"
        self.folder = Path(tempfile.mkdtemp(prefix=f"{self.name}-", dir=settings.scratch))
        self.data = self.folder / "data"
        self.log = self.folder / "output.txt"
        self._process: subprocess.Popen[str] | None = None

    @property
    def second_address(self) -> str:
        """Of a lone broker's further listener, if it has one."""
        return f"127.0.0.1:{self.ports[2]}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.folder)

    @abc.abstractmethod
    def prepare(self) -> None:
        """Does whatever must precede a launch. This is never timed."""

    @abc.abstractmethod
    def command(self) -> list[str]:
        """The command that serves the folder."""

    @abc.abstractmethod
    def hasten_return_of_leaders(self) -> None:
        """Has preferred replicas lead again soon."""

    def counters(self) -> Counter[str]:
        """The broker's own account of the paths that it has used."""
        return Counter()

    def launch(self) -> float:
        """Starts the process, and returns the Unix time just before."""
        command = host.pinned(self.cpus, self.command())
        with self.log.open("ab") as log:
            started = time.time()
            self._process = host.spawn(command, log)
        self.is_frozen = False
        return started

    def check_running(self) -> None:
        if self._process is not None and self._process.poll() is not None:
            last_words = "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])
            status = self._process.returncode
            raise BenchError(f"{self.name} ended with status {status}:\n{last_words}")

    def memory_mib(self, field: str) -> float:
        return host.memory_mib(self._running_pid(), field)

    def cpu_seconds(self) -> float:
        return host.cpu_seconds(self._running_pid())

    def thread_cpu_seconds(self, name: str) -> float:
        return host.thread_cpu_seconds(self._running_pid(), name)

    def open_files(self) -> int:
        return host.open_files(self._running_pid())

    def _running_pid(self) -> int:
        self.check_running()
        assert self._process is not None
        return self._process.pid

    def send(self, number: signal.Signals) -> None:
        assert self._process is not None
        self._process.send_signal(number)
        if number in (signal.SIGSTOP, signal.SIGCONT):
            self.is_frozen = number == signal.SIGSTOP

    def stop(self) -> None:
        """Ends the process cleanly."""
        assert self._process is not None
        self._process.terminate()
        try:
            self._process.wait(60)
        except subprocess.TimeoutExpired:
            raise BenchError(f"{self.name} ignored SIGTERM for a minute") from None
        self._process = None

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    @property
    def is_launched(self) -> bool:
        return self._process is not None


class Dhara(Broker):
    name = "dhara"

    def __init__(
        self,
        settings: Settings,
        flags: Sequence[str] = (),
        descriptors: int | None = None,
        seat: Seat | None = None,
        shards: int | None = None,
        second_scheme: str | None = None,
    ) -> None:
        super().__init__(settings, seat)
        self.flags = list(flags)
        if second_scheme:
            self.flags += ["--listen", f"{second_scheme}://{self.second_address}"]
        self.http_address = "off" if seat else f"127.0.0.1:{self.ports[3]}"
        if seat:
            self.flags += ["--node-id", str(seat.node_id), "--voters", seat.voters]
        self._shards = shards or settings.shards
        self._descriptors = descriptors

    @staticmethod
    def setting_flags(broker_settings: Mapping[str, object]) -> list[str]:
        return [f"--set={name}={value}" for name, value in broker_settings.items()]

    def prepare(self) -> None:
        """Dhara has no format step."""

    def command(self) -> list[str]:
        command = [str(self.settings.binaries / "dhara"), "serve", "--data-dir", str(self.data)]
        command += ["--listen", self.address, "--http", self.http_address, *self.flags]
        if self._shards is not None:
            command += ["--shards", str(self._shards)]
        if self._descriptors is not None:
            command = ["prlimit", f"--nofile={self._descriptors}", *command]
        return command

    def hasten_return_of_leaders(self) -> None:
        """Dhara does so by itself, within seconds."""

    def counters(self) -> Counter[str]:
        """Asks each shard to log its counters, and sums them."""
        self.check_running()
        known = len(self._counter_lines())
        self.send(signal.SIGUSR1)
        deadline = time.monotonic() + 10
        while len(lines := self._counter_lines()[known:]) < (self._shards or 1):
            self.check_running()
            if time.monotonic() > deadline:
                raise BenchError("dhara logged no counters after SIGUSR1")
            time.sleep(0.01)
        return sum_counters(lines)

    def metrics_page(self) -> bytes:
        try:
            with _DIRECT.open(f"http://{self.http_address}/metrics", timeout=10) as response:
                page: bytes = response.read()
        except OSError as error:
            raise BenchError(f"a scrape failed: {error}") from None
        return page

    def metric(self, name: str) -> int:
        return sum_series(self.metrics_page().decode(), name)

    def segment_files(self, topic: str) -> list[Path]:
        """The `.log` files of all of a topic's partitions."""
        return list((self.data / "partitions").glob(f"{topic}-*/*.log"))

    def segment_bytes(self, topic: str) -> int:
        total = 0
        for path in self.segment_files(topic):
            with contextlib.suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    def _counter_lines(self) -> list[str]:
        whole_lines = self.log.read_text(errors="replace").split("\n")[:-1]
        return [line for line in whole_lines if re.search(r"\bcounters\b", line)]


def sum_series(page: str, name: str) -> int:
    """Adds up all the series of one counter in a page of metrics."""
    values = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", page, re.MULTILINE)
    if not values:
        raise BenchError(f"the metrics have no {name}")
    return round(sum(map(float, values)))


def sum_counters(lines: Sequence[str]) -> Counter[str]:
    """Adds up the `name=number` pairs of the shards' lines."""
    totals: Counter[str] = Counter()
    for line in lines:
        for name, number in re.findall(r"(\w+)=(\d+)(?!\S)", line):
            if name != "shard":
                totals[name] += int(number)
    return totals


class Kafka(Broker):
    """One process that is both broker and controller."""

    name = "kafka"

    def __init__(
        self,
        settings: Settings,
        overrides: Mapping[str, object] | None = None,
        seat: Seat | None = None,
        certificate: Path | None = None,
    ) -> None:
        """With a file that has a `certificate` and its key, it has a second listener with TLS."""
        super().__init__(settings, seat)
        controller = f"127.0.0.1:{self.ports[1]}"
        alone = {} if seat else LONE_KAFKA
        seat = seat or Seat(1, self.ports, f"1@{controller}", self.new_cluster_id())
        self._cluster_id = seat.cluster_id
        properties = {
            "process.roles": "broker,controller",
            "node.id": seat.node_id,
            "controller.quorum.voters": seat.voters,
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "log.dirs": self.data,
            # The kernel's own tuning beats Kafka's fixed 100 KiB.
            "socket.send.buffer.bytes": -1,
            "socket.receive.buffer.bytes": -1,
            "replica.socket.receive.buffer.bytes": -1,
            **alone,
            **(overrides or {}),
        }
        if certificate:
            properties |= {"ssl.keystore.type": "PEM", "ssl.keystore.location": certificate}
            protocols = "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL"
            properties["listener.security.protocol.map"] = protocols
            for name in ("listeners", "advertised.listeners"):
                properties[name] = f"{properties[name]},SSL://{self.second_address}"
        self._properties = self.folder / "server.properties"
        self._properties.write_text("".join(f"{k}={v}\n" for k, v in properties.items()))

    @staticmethod
    def new_cluster_id() -> str:
        return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")

    def prepare(self) -> None:
        if not self.data.exists():
            flags = [f"--cluster-id={self._cluster_id}", f"--config={self._properties}"]
            self._tool("formatting for Kafka", "kafka.tools.StorageTool", "format", *flags)

    def command(self) -> list[str]:
        return java_command(*JVM_FLAGS, "kafka.Kafka", str(self._properties))

    def hasten_return_of_leaders(self) -> None:
        """Kafka would wait for up to five minutes."""
        flags = ["--bootstrap-server", self.address, "--all-topic-partitions"]
        tool = "org.apache.kafka.tools.LeaderElectionCommand"
        self._tool("electing Kafka's leaders", tool, *flags, "--election-type", "preferred")

    @contextlib.contextmanager
    def configured(self, topic: str, configs: Sequence[str]) -> Iterator[None]:
        """Gives an existing topic these NAME=VALUE settings for a while."""
        alter = ["org.apache.kafka.tools.ConfigCommand", "--bootstrap-server", self.address]
        alter += ["--alter", "--topic", topic]
        self._tool(f"configuring {topic}", *alter, "--add-config", ",".join(configs))
        try:
            yield
        finally:
            names = ",".join(config.partition("=")[0] for config in configs)
            self._tool(f"restoring {topic}", *alter, "--delete-config", names)

    def clear(self) -> None:
        """Deletes the load's topics, and waits until their files are gone."""
        if any(not folder.endswith("-delete") for folder in self._partition_folders()):
            flags = ["--bootstrap-server", self.address, "--delete", "--if-exists"]
            flags += ["--topic", f"{TOPIC_PREFIX}.*"]
            self._tool("deleting Kafka's topics", "org.apache.kafka.tools.TopicCommand", *flags)
        deadline = time.monotonic() + 120
        while self._partition_folders():
            self.check_running()
            if time.monotonic() > deadline:
                raise BenchError("Kafka still has the files of deleted topics after two minutes")
            time.sleep(0.1)

    def _tool(self, what: str, *arguments: str) -> None:
        command = java_command(*kafka.QUICK_START, *arguments)
        host.run(host.pinned(self.settings.both_cpus, command), what)

    def _partition_folders(self) -> list[str]:
        return [name for name in os.listdir(self.data) if name.startswith(TOPIC_PREFIX)]


def java_command(*arguments: str) -> list[str]:
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return [kafka.java(), "-cp", kafka.classpath(), quiet, *arguments]
