"""The keys of every JSON output, found by running each command so that no list of it is empty."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tests.harness.broker import BINARY, LOADGEN, Broker
from tests.harness.cli import Cli
from tests.harness.cluster import running_cluster
from tests.harness.process import TIMEOUT_S
from tests.harness.waiting import await_that

Promises = Iterator[tuple[str, str]]

# Their keys are users' names, or those of errors, or belong to a format with a version of its own.
OPAQUE = {".changed", ".errors", ".members[].partitions", ".retries.errors", ".settings", ".tally"}
BY_NAME = {".topics"}
PROBLEMS_FOUND = 3

# Each is a command, and what follows it.
CLIENT_COMMANDS = [
    ("topic create", "new"),
    ("produce", "new --header a=b"),
    ("consume", "new --exit"),
    ("topic list", ""),
    ("topic describe", "new"),
    ("topic alter", "new --set retention.ms=-1"),
    ("topic add-partitions", "new --total 2 --yes"),
    ("group seek", "new --topic new --offset start"),
    ("group list", ""),
    ("group describe", "consumer"),
    ("group delete", "new --yes"),
    ("topic trim", "new --offset end --yes"),
    ("topic delete", "new --yes"),
    ("user create", "new"),
    ("user password", "new"),
    ("user list", ""),
    ("user delete", "new --yes"),
    ("acl add", "--principal new --operation read --topic new"),
    ("acl list", ""),
    ("acl remove", "--principal new --yes"),
    ("quota set", "--for-user new --fetch 1MB"),
    ("quota list", ""),
    ("quota delete", "--for-user new --yes"),
    ("cluster status", ""),
    ("cluster health", ""),
    ("cluster rebalance", "--leaders-only"),
    ("cluster drain", "1 --cancel"),
    ("cluster voters", ""),
    ("cluster voters list", ""),
]
BRIEFLY = "--duration 200ms --warm-up 0s"
SMALL_RUN = "--json --workload steady --partitions 1 --producers 1 --record-size 100"


def of_client_commands(broker: Broker) -> Promises:
    for command, rest in CLIENT_COMMANDS:
        yield from _keys(BINARY, command, f"{rest} --json --bootstrap {broker.address}")
    # The metric of errors appears with the first.
    Cli(broker.address).error("topic create events")


def of_tools(broker: Broker, scratch: Path) -> list[Promises]:
    """They mostly wait, and may run side by side."""

    def loadgen(*steps: tuple[str, str]) -> Promises:
        for command, rest in steps:
            yield from _keys(LOADGEN, command, f"{rest} --bootstrap {broker.address}")

    def run_and_merge() -> Promises:
        flags = "--bytes 20kB --backlog 10kB --verify --requests-per-transaction 2"
        report = scratch / "report.json"
        report.write_text(_run(LOADGEN, f"run {SMALL_RUN} {flags} --bootstrap {broker.address}"))
        yield from _keys_in("dhara-loadgen run", report.read_text())
        yield from _keys(LOADGEN, "merge", f"{report} --json")

    sealed = "--seal 2h --topic-config segment.ms=1000 --topic-config min.cleanable.dirty.ratio=0"
    return [
        _keys(BINARY, "tune check", f"--json --data-dir {scratch}"),
        _keys(BINARY, "tune plan", "--json"),
        _of_log_lines(scratch),
        run_and_merge(),
        loadgen(
            ("fill", f"--topic filled --records 2000 {sealed}"),
            ("seek", "--topic filled --seeks 5 --below 2000"),
            ("compact", "--topic filled"),
        ),
        loadgen(
            ("describe", "--controller"),
            ("crowd", "--connections 4"),
            ("first-record", "--json --groups 1 --spacing 1ms"),
            ("settle", "--json --members 1 --partitions 2 --changes 1"),
        ),
        loadgen(
            ("commits", f"--json --groups 1 {BRIEFLY}"),
            ("transactions", f"--json {BRIEFLY}"),
        ),
    ]


def of_cluster() -> Promises:
    with running_cluster(2, {}) as cluster:

        def keys(command: str) -> Promises:
            return _keys(BINARY, f"cluster {command}", f"2 --json -b {cluster[1].address}")

        for change in ("remove", "add", "remove"):
            yield from keys(f"voters {change}")
        cluster[2].kill()
        cluster.await_status(lambda status: status["nodes"][1]["state"] == "fenced")
        yield from keys("unregister")


def of_stopped_node(folder: Path) -> Promises:
    yield from _keys(BINARY, "log dump", f"{folder} --json --topic codecs")
    yield from _keys(BINARY, "log dump", f"{folder} --json --topic codecs --batches")
    [segment] = folder.glob("partitions/codecs-*/*.log")
    segment.write_bytes(segment.read_bytes().replace(b"none", b"NONE"))
    yield from _keys(BINARY, "log verify", f"{folder} --json --topic codecs")
    # Without it, a refounding has topics to adopt.
    shutil.rmtree(folder / "metadata")
    yield from _keys(BINARY, "recover inspect", f"{folder} --json")
    for action in ("refound", "rejoin", "restore"):
        yield from _keys(BINARY, f"recover {action}", f"{folder} --json --dry-run")


def _of_log_lines(scratch: Path) -> Promises:
    broker = Broker(scratch / "logging")
    broker.flags += ["--memory=64MiB", "--log-format=json"]
    try:
        broker.launch(shards=1)
        yield from _keys_in("dhara serve", await_that(lambda: broker.log.lines[:1], bool)[0])
    finally:
        broker.kill()


def _keys(program: Path, command: str, rest: str) -> Promises:
    yield from _keys_in(f"{program.name} {command}", _run(program, f"{command} {rest}"))


def _keys_in(command: str, output: str) -> Promises:
    first, _ = json.JSONDecoder().raw_decode(output)
    return ((f"JSON of {command}", path) for path in _paths(first, ""))


def _paths(value: object, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{path}[]")
    elif isinstance(value, dict) and path not in OPAQUE:
        for name, item in value.items():
            key = "NAME" if path in BY_NAME else name
            yield f"{path}.{key}"
            yield from _paths(item, f"{path}.{key}")


def _run(program: Path, words: str) -> str:
    argv = [str(program), *words.split()]
    done = subprocess.run(argv, input="a line", capture_output=True, text=True, timeout=TIMEOUT_S)
    assert done.returncode in (0, PROBLEMS_FOUND), done
    return done.stdout
