"""Upgrades three nodes one at a time, as the manual says to, while every record is verified."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.harness.admin import Admin
from tests.harness.broker import BINARY, LOADGEN
from tests.harness.cli import Cli
from tests.harness.cluster import Cluster
from tests.harness.process import TIMEOUT_S
from tests.harness.waiting import await_equal, await_that
from tests.harness.web import get

SETTINGS = {
    "broker.session.timeout.ms": "5000",
    "offsets.topic.num.partitions": "3",
    "transaction.state.log.num.partitions": "3",
    "log.cleaner.backoff.ms": "100",
}
LOAD = "--workload steady --partitions 3 --replication-factor 3 --producers 3 --rate 30"
LOAD += " --record-size 100 --keys uniform --groups 1 --consumers 2 --topic-config segment.ms=5000"
# Each names a topic.
LOADS = {
    "idempotent": f"{LOAD} --group-protocol classic",
    "transactional": f"{LOAD} --group-protocol consumer --requests-per-transaction 3",
}


def upgrade(older: Path) -> int:
    """Fails unless nothing is lost, repeated or reordered. Gives the number of records."""
    with TemporaryDirectory(prefix="dhara-test-") as folder, ExitStack() as stack:
        cluster = Cluster(Path(folder), 3, SETTINGS)
        for node in cluster.nodes.values():
            stack.callback(node.kill)
            node.program = (older,)
            node.launch(shards=1)
        for node in cluster.nodes.values():
            node.await_listening()
        _await_health(cluster)
        loads = [stack.enter_context(_load(cluster, topic)) for topic in LOADS]
        _await_writes(cluster, loads)

        # Until the last node is upgraded, one may go back. Either release may also crash meanwhile.
        steps = [(1, BINARY, False), (1, older, False), (1, BINARY, True), (2, BINARY, False)]
        steps += [(3, older, True), (3, BINARY, False), (1, BINARY, True)]
        for number, (node_id, program, is_crash) in enumerate(steps):
            node = cluster[node_id]
            node.kill() if is_crash else node.stop()
            node.program = (program,)
            node.start(shards=1)
            _await_health(cluster)
            _await_writes(cluster, loads)
            _check_that_all_work_together(cluster, f"step-{number}")

        records = sum(map(_finish, loads))
        for node in cluster.nodes.values():
            node.stop()
        for node in cluster.nodes.values():
            assert Cli().json("log verify", node.data_dir)["whole"]
        return records


@contextmanager
def _load(cluster: Cluster, topic: str) -> Iterator[subprocess.Popen[str]]:
    flags = f"{LOADS[topic]} --verify --until-eof --warm-up 0s --timeout {TIMEOUT_S}s --json"
    command = [str(LOADGEN), "run", "--bootstrap", cluster.bootstrap, "--topic", topic]
    pipe = subprocess.PIPE
    with subprocess.Popen([*command, *flags.split()], stdin=pipe, stdout=pipe, text=True) as load:
        try:
            dhara = Cli(cluster.bootstrap)
            await_that(lambda: dhara("topic list"), lambda listed: topic in listed)
            yield load
        finally:
            load.kill()


def _finish(load: subprocess.Popen[str]) -> int:
    report = json.loads(load.communicate(timeout=2 * TIMEOUT_S)[0])
    assert load.returncode == 0, (report["failure"], report["verification"])
    # The group has read each record, and so has the reader that follows the load.
    records = int(report["produce"]["records"])
    assert report["verification"]["checked"] == 2 * records > 0, report["verification"]
    return records


def _await_health(cluster: Cluster) -> None:
    for via in cluster.nodes:
        cluster.await_status(lambda it: it["healthy"] and len(it["nodes"]) == 3, via=via)


def _await_writes(cluster: Cluster, loads: list[subprocess.Popen[str]]) -> None:
    def ends() -> list[int]:
        assert all(load.poll() is None for load in loads), "a load has failed"
        topics = [Cli(cluster.bootstrap).json("topic describe", topic) for topic in LOADS]
        return [partition["end"] or 0 for topic in topics for partition in topic["partitions"]]

    before = ends()
    await_that(ends, lambda now: all(new > old + 10 for old, new in zip(before, now, strict=True)))


def _check_that_all_work_together(cluster: Cluster, step: str) -> None:
    """Each node hands a command to the controller, and asks the others for its console."""
    for node_id, node in cluster.nodes.items():
        Admin(node.address).create_topic(f"{step}-{node_id}", 1)
    for node_id in cluster.nodes:
        _await_console(cluster, node_id, step)


def _await_console(cluster: Cluster, node_id: int, step: str) -> None:
    dhara = Cli(cluster[node_id].address)
    await_equal(lambda: dhara("topic list").count(step), 3)
    await_that(lambda: get(cluster[node_id], "/").text, lambda page: "<b>Healthy." in page)
