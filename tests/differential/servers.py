"""One Kafka node and one Dhara node, set up alike, and the waits that keep them in step.

Kafka answers many a change before it has taken effect, so the next request could overtake it.
"""

import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.harness.broker import Broker
from tests.harness.process import TIMEOUT_S, run
from tests.harness.programs import jvm

from . import login
from .connection import Connection
from .schema import api_keys

NODE_ID = 7
# Neither a client's port nor another test's broker can take a port that is free there.
HOST = "127.0.0.3"
INTERNAL_TOPICS = ("__consumer_offsets", "__transaction_state")
NEVER_MS = 2_000_000_000
SHARDS = 2
# Named as another episode's, so that no comparison sees it.
_BEAT = "episode0-beat"

SETTINGS = {
    "super.users": "User:ANONYMOUS",
    "sasl.enabled.mechanisms": "SCRAM-SHA-256,SCRAM-SHA-512",
    "connection.failed.authentication.delay.ms": 0,
    "num.partitions": 2,
    "offsets.topic.num.partitions": 2,
    "offsets.topic.replication.factor": 1,
    "offsets.commit.timeout.ms": 60_000,
    "transaction.state.log.num.partitions": 2,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.max.size": 3,
    "group.consumer.max.size": 3,
    # Nothing happens by the clock.
    "group.consumer.session.timeout.ms": 600_000,
    "group.consumer.max.session.timeout.ms": 900_000,
    "log.retention.check.interval.ms": NEVER_MS,
    "log.cleaner.backoff.ms": NEVER_MS,
    # Kafka then handles requests in the order in which it reads them.
    "num.network.threads": 1,
    "num.io.threads": 1,
}

KAFKA_SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": NODE_ID,
    "controller.listener.names": "CONTROLLER",
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    **{
        f"listener.name.sasl_plaintext.scram-sha-{bits}.sasl.jaas.config": (
            "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        )
        for bits in (256, 512)
    },
    # Dhara does each of these at once, or never.
    "controller.quorum.append.linger.ms": 0,
    "group.coordinator.append.linger.ms": 0,
    "group.consumer.assignment.interval.ms": 0,
    "group.consumer.assignor.offload.enable": "false",
    "log.initial.task.delay.ms": NEVER_MS,
    # A busy host must not have the node fence itself.
    "broker.session.timeout.ms": 600_000,
    "log.cleaner.dedupe.buffer.size": 2 << 20,
}


def await_truth(look: Callable[[], object], what: str) -> None:
    """For waits of a few milliseconds, of which there are thousands."""
    began = time.monotonic()
    while not look():
        waited_s = time.monotonic() - began
        assert waited_s < 3 * TIMEOUT_S, f"gave up waiting for {what}"
        time.sleep(0.001 + min(waited_s / 10, 0.2))


class Server:
    """What the two have alike. `own` is a connection for requests that are not compared."""

    def __init__(self, port: int, sasl_port: int, folder: Path) -> None:
        self.port, self.sasl_port, self.folder = port, sasl_port, folder
        self.own = self.connect()
        self.cluster_id = self.own.call("DescribeCluster", 0)["ClusterId"]

    def connect(self, *, for_login: bool = False) -> Connection:
        return Connection((HOST, self.sasl_port if for_login else self.port))

    def close(self) -> None:
        self.own.close()

    def topic_ids(self) -> dict:
        topics = self.own.call("Metadata", 12, Topics=None)["Topics"]
        return {topic["Name"]: topic["TopicId"] for topic in topics}

    def state_of(self, group: str) -> str:
        return self.own.call("DescribeGroups", 5, Groups=[group])["Groups"][0]["GroupState"]

    def await_coordinators(self) -> None:
        def is_ready() -> bool:
            for key_type in range(len(INTERNAL_TOPICS)):
                if self.own.call("FindCoordinator", 3, KeyType=key_type)["ErrorCode"] != "NONE":
                    return False
            # These names fall to both partitions of each topic.
            groups = self.own.call("DescribeGroups", 5, Groups=["a", "b"])["Groups"]
            ids = self.own.call("DescribeTransactions", 0, TransactionalIds=["a", "b"])
            errors = {it["ErrorCode"] for it in groups + ids["TransactionStates"]}
            errors.add(self.own.call("InitProducerId", 0, TransactionalId=None)["ErrorCode"])
            return errors == {"NONE", "TRANSACTIONAL_ID_NOT_FOUND"}

        await_truth(is_ready, "the coordinators")

    def await_markers(self) -> None:
        ending = ["PrepareCommit", "PrepareAbort", "PrepareEpochFence"]
        await_truth(
            lambda: (
                not self.own.call("ListTransactions", 0, StateFilters=ending)["TransactionStates"]
            ),
            "transactions to end",
        )


class Kafka(Server):
    def __init__(self, port: int, sasl_port: int, folder: Path) -> None:
        super().__init__(port, sasl_port, folder)
        self._beats = 0
        self.own.call("AlterUserScramCredentials", 0, Upsertions=[login.credential(_BEAT, 1)])
        self.await_metadata()
        self._on_other_listener = self.connect(for_login=True)
        login.log_in(self._on_other_listener, _BEAT)

    def close(self) -> None:
        super().close()
        self._on_other_listener.close()

    def await_metadata(self) -> None:
        """The broker shows a change as it starts to apply it, and applies one at a time. So once
        it shows the second of two further changes, it has finished with all before them.
        """
        entity = [{"EntityType": "client-id", "EntityName": _BEAT}]
        asked = [{"EntityType": "client-id", "MatchType": 0, "Match": _BEAT}]

        def is_shown() -> bool:
            found = self.own.call("DescribeClientQuotas", 1, Components=asked)["Entries"]
            return [it["Values"][0]["Value"] for it in found] == [self._beats]

        for _ in range(2):
            self._beats += 1
            change = {
                "Entity": entity,
                "Ops": [{"Key": "producer_byte_rate", "Value": self._beats}],
            }
            self.own.call("AlterClientQuotas", 1, Entries=[change])
            await_truth(is_shown, "Kafka's metadata")

    def holder_of(self, group: str, instance: str) -> str:
        """The id of the member of the new protocol that has this instance id."""
        return next(it["MemberId"] for it in self._members(group) if it["InstanceId"] == instance)

    def shares_topic(self, group: str) -> bool:
        """Whether two members of a group of the new protocol subscribe to one topic."""
        topics = [name for it in self._members(group) for name in it["SubscribedTopicNames"]]
        return len(set(topics)) < len(topics)

    def _members(self, group: str) -> list[dict]:
        (described,) = self.own.call("ConsumerGroupDescribe", 0, GroupIds=[group])["Groups"]
        return described["Members"]

    def end_of(self, topic: str, index: int) -> int:
        asked = [{"Name": topic, "Partitions": [{"PartitionIndex": index, "Timestamp": -1}]}]
        (listed,) = self.own.call("ListOffsets", 1, ReplicaId=-1, Topics=asked)["Topics"]
        return listed["Partitions"][0]["Offset"]

    def await_group(self, group: str) -> str:
        """Gives a classic group's state, once it has seen all that was sent to it so far."""
        for connection in 2 * [self._on_other_listener, self.own]:
            connection.call("DescribeGroups", 5, Groups=[group])
        return self.state_of(group)


class Dhara(Server):
    def __init__(self, port: int, sasl_port: int, folder: Path) -> None:
        super().__init__(port, sasl_port, folder)
        # Connections are dealt to the shards in turn.
        self._on_each_shard = [self.connect() for _ in range(SHARDS)]
        names = {key: name for name, key in api_keys().items()}
        self.served = {
            names[api["ApiKey"]]: range(api["MinVersion"], api["MaxVersion"] + 1)
            for api in self.own.call("ApiVersions", 0)["ApiKeys"]
        }

    def close(self) -> None:
        super().close()
        for connection in self._on_each_shard:
            connection.close()

    def await_group(self, group: str) -> str:
        for connection in 2 * self._on_each_shard:
            connection.call("DescribeGroups", 5, Groups=[group])
        return self.state_of(group)


@contextmanager
def running_kafka() -> Iterator[Kafka]:
    with TemporaryDirectory(prefix="kafka-test-") as name, ExitStack() as stack:
        folder = Path(name)
        with ExitStack() as held:
            sockets = [held.enter_context(socket.create_server((HOST, 0))) for _ in range(3)]
            ports = [it.getsockname()[1] for it in sockets]
        schemes = ("PLAINTEXT", "SASL_PLAINTEXT", "CONTROLLER")
        listeners = [f"{it}://{HOST}:{port}" for it, port in zip(schemes, ports, strict=True)]
        settings = SETTINGS | KAFKA_SETTINGS
        settings["listeners"] = ",".join(listeners)
        settings["listener.security.protocol.map"] = ",".join(
            f"{it}:{it.replace('CONTROLLER', 'PLAINTEXT')}" for it in schemes
        )
        settings["controller.quorum.bootstrap.servers"] = f"{HOST}:{ports[2]}"
        settings["log.dirs"] = folder / "data"
        file = folder / "server.properties"
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))

        java = (*jvm(), "-Xmx1G", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error")
        flags = ("--standalone", f"--cluster-id={'a' * 21}A", f"--config={file}")
        # With that feature, Kafka gives itself a live min.insync.replicas that nobody can delete.
        flags += ("--feature=eligible.leader.replicas.version=0",)
        run(*java, "kafka.tools.StorageTool", "format", *flags, timeout_s=3 * TIMEOUT_S)
        log = stack.enter_context((folder / "log").open("w"))
        process = stack.enter_context(
            subprocess.Popen([*map(str, java), "kafka.Kafka", file], stdout=log, stderr=log)
        )
        stack.callback(process.kill)

        def is_listening(port: int) -> bool:
            assert process.poll() is None, (folder / "log").read_text()
            with socket.socket() as probe:
                return probe.connect_ex((HOST, port)) == 0

        await_truth(lambda: all(map(is_listening, ports[:2])), "Kafka to start")
        yield stack.enter_context(closing(Kafka(*ports[:2], folder / "data")))


@contextmanager
def running_dhara() -> Iterator[Dhara]:
    with TemporaryDirectory(prefix="dhara-test-") as folder, ExitStack() as stack:
        broker = Broker(Path(folder))
        broker.listen = f"{HOST}:0"
        broker.flags += [f"--listen=SASL_PLAINTEXT://{HOST}:0", f"--node-id={NODE_ID}"]
        broker.flags += ["--authorize"]
        broker.flags += [f"--set={name}={value}" for name, value in SETTINGS.items()]
        stack.callback(broker.kill)
        broker.start(SHARDS)
        port = int(broker.address.rpartition(":")[2])
        sasl_port = int(re.search(r"SASL_PLAINTEXT://\S+:(\d+)", "".join(broker.log.lines))[1])
        with closing(Dhara(port, sasl_port, Path(folder))) as dhara:
            yield dhara
        broker.stop()
