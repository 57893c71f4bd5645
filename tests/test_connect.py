"""Kafka Connect, distributed, moves every record while its workers and the nodes are killed."""

import json
from contextlib import closing, suppress
from http.client import HTTPConnection

from confluent_kafka import KafkaException, TopicPartition

from tests.harness import programs
from tests.harness.cluster import free_addresses, running_cluster
from tests.harness.process import TIMEOUT_S
from tests.harness.transactions import CLUSTER_SETTINGS, consumer, is_stable, read
from tests.harness.waiting import await_that
from tests.harness.workers import working_crew

TOPIC, TASKS = "numbers", 2
# Its complaints about dead nodes would hide all else in a failure's account.
QUIET_NETWORK = "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.clients.NetworkClient=error"

WORKER = {
    "group.id": "connect",
    "exactly.once.source.support": "enabled",
    "key.converter": "org.apache.kafka.connect.storage.StringConverter",
    "value.converter": "org.apache.kafka.connect.storage.StringConverter",
    # Connect creates these itself, and does not start unless they are compacted.
    "config.storage.topic": "connect-configs",
    "offset.storage.topic": "connect-offsets",
    "status.storage.topic": "connect-status",
    "offset.storage.partitions": 3,
    # The rest only saves time.
    "plugin.discovery": "service_load",
    "scheduled.rebalance.max.delay.ms": 0,
    "session.timeout.ms": 4000,
    "heartbeat.interval.ms": 1000,
    "offset.flush.interval.ms": 300,
    "consumer.session.timeout.ms": 4000,
    "consumer.heartbeat.interval.ms": 300,
}
CONNECTORS = {
    "source": {
        "connector.class": "Numbers$Source",
        "tasks.max": TASKS,
        "topic": TOPIC,
        "exactly.once.support": "required",
        # A transaction is then open nearly all of the time, and so when a worker is killed.
        "transaction.boundary": "interval",
        "topic.creation.default.partitions": TASKS,
        "topic.creation.default.replication.factor": 3,
    },
    "sink": {
        "connector.class": "Numbers$Sink",
        "tasks.max": TASKS,
        "topics": TOPIC,
        "consumer.override.isolation.level": "read_committed",
        "consumer.override.allow.auto.create.topics": "false",
        "consumer.override.metadata.max.age.ms": 1000,
    },
}


class Connect:
    """Two workers, which keep their addresses when they restart."""

    def __init__(self, bootstrap, crew):
        self._bootstrap, self._crew = bootstrap, crew
        self.addresses = free_addresses(2)
        self._running = {}

    def start(self, address):
        name = f"worker-{len(self._crew.workers)}"
        own = {"bootstrap.servers": self._bootstrap, "listeners": f"http://{address}"}
        file = self._crew.folder / f"{name}.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in (WORKER | own).items()))
        java, *rest = programs.java_connect()
        self._running[address] = self._crew.start(name, java, QUIET_NETWORK, *rest, file)

    def kill(self, address):
        self._running.pop(address).kill()

    def ask(self, method, path, body=None):
        """Repeats the request while the workers start or rebalance."""
        answers = []

        def is_answered():
            address = next(iter(self._running))
            with (
                closing(HTTPConnection(address, timeout=TIMEOUT_S)) as connection,
                suppress(ConnectionError),
            ):
                headers = {"Content-Type": "application/json"}
                connection.request(method, path, body and json.dumps(body), headers)
                response = connection.getresponse()
                answers.append((response.status, response.read()))
                assert response.status != 400, answers[-1]
                return response.status < 300
            return False

        try:
            self._crew.wait_until(is_answered, f"{method} {path}")
        except AssertionError as error:
            error.add_note(f"its last answer: {answers[-1:]}")
            raise
        return json.loads(answers[-1][1] or "null")

    def tasks(self, connector):
        tasks = self.ask("GET", f"/connectors/{connector}/status")["tasks"]
        assert all(task["state"] != "FAILED" for task in tasks), tasks
        return tasks

    def await_source_on(self, *addresses):
        def is_there():
            running = [task for task in self.tasks("source") if task["state"] == "RUNNING"]
            hosts = {task["worker_id"] for task in running}
            return len(running) == TASKS and hosts == set(addresses)

        self._crew.wait_until(is_there, f"the source's tasks to run on {addresses}")

    def sunk(self):
        """The partition, offset and value of each record that any sink task has had."""
        events = (event for worker in self._crew.workers for event in worker.events("sunk"))
        return {(int(partition), int(offset), value) for partition, offset, value in events}

    def carry_on(self):
        """Waits until the sink has had records that the source has yet to write."""

        def last_offsets():
            sunk = self.sunk()
            return [max((o for p, o, _ in sunk if p == at), default=-1) for at in range(TASKS)]

        def has_passed():
            self.tasks("source")
            self.tasks("sink")
            return all(last >= end for last, end in zip(last_offsets(), ends, strict=True))

        ends = await_that(lambda: ends_of(self._bootstrap), bool)
        self._crew.wait_until(has_passed, f"the sink to pass the offsets {ends}")

    def offsets(self, connector):
        return self.ask("GET", f"/connectors/{connector}/offsets")["offsets"]


def ends_of(bootstrap):
    """None while a partition changes leader: librdkafka waits for the old one to the end."""
    with consumer(bootstrap, committed=False) as client, suppress(KafkaException):
        partitions = (TopicPartition(TOPIC, index) for index in range(TASKS))
        return [client.get_watermark_offsets(p, 3)[1] for p in partitions]
    return None


def test_a_source_writes_each_record_once_and_a_sink_gets_them_all():
    with running_cluster(3, CLUSTER_SETTINGS) as cluster, working_crew() as crew:
        connect = Connect(cluster.bootstrap, crew)
        for address in connect.addresses:
            connect.start(address)
        for name, config in CONNECTORS.items():
            connect.ask("PUT", f"/connectors/{name}/config", config)
        connect.await_source_on(*connect.addresses)
        crew.wait_until(connect.sunk, "the first records")

        cluster.kill_in_turn(connect.carry_on)

        # The other worker takes over, and fences the transaction that this one left open.
        first, second = connect.addresses
        connect.kill(first)
        connect.await_source_on(second)
        connect.carry_on()

        # The next worker has only what the nodes kept on their disks.
        connect.kill(second)
        for node in cluster.nodes.values():
            node.kill()
        for node in cluster.nodes.values():
            node.launch(shards=1)
        connect.start(first)
        connect.await_source_on(first)
        connect.carry_on()

        connect.ask("PUT", "/connectors/source/stop")
        crew.wait_until(lambda: not connect.tasks("source"), "the source to stop")
        crew.wait_until(lambda: is_stable(cluster.bootstrap, TOPIC, TASKS), "the last commit")

        partitions = read(cluster.bootstrap, TOPIC)
        for entries in partitions:
            assert [entry.value for entry in entries] == [str(n) for n in range(len(entries))]
        stored = {
            it["partition"]["index"]: it["offset"]["next"] for it in connect.offsets("source")
        }
        assert stored == {index: len(entries) for index, entries in enumerate(partitions)}

        written = {(p, it.offset, it.value) for p, all_ in enumerate(partitions) for it in all_}
        crew.wait_until(lambda: connect.sunk() >= written, "the sink to get every record")
        assert connect.sunk() == written

        def has_committed_all():
            offsets = {
                it["partition"]["kafka_partition"]: it["offset"]["kafka_offset"]
                for it in connect.offsets("sink")
            }
            return all(offsets.get(p, 0) > offset for p, offset, _ in written)

        crew.wait_until(has_committed_all, "the sink's offsets")
