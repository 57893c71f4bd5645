"""Running `dhara-loadgen` against a broker or a cluster, on the CPUs that the load may use."""

import contextlib
import json
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

from bench import host
from bench.brokers import Broker
from bench.errors import BenchError
from bench.settings import Settings

# The generator's JSON, which docs/loadgen.md describes.
Report = dict[str, Any]

# The generator ends by itself if a write waits this long. It is the Java producer's limit.
TIMEOUT = "120s"
POLL_S = 0.25


class Target(Protocol):
    settings: Settings
    load_cpus: Sequence[int]

    @property
    def address(self) -> str: ...

    def check_running(self) -> None: ...


def run(target: Target, *flags: object, meanwhile: Callable[[], None] | None = None) -> Report:
    """One run. Its report may hold a `failure`; a run that never began raises."""
    with host.child(_run_command(target, *flags)) as generator:
        while True:
            try:
                output, errors = generator.communicate(timeout=POLL_S if meanwhile else None)
                return _report(target, output, errors)
            except subprocess.TimeoutExpired:
                assert meanwhile is not None
                meanwhile()


def run_cleanly(
    target: Target, *flags: object, meanwhile: Callable[[], None] | None = None
) -> Report:
    """One run, in which nothing may fail."""
    report = run(target, *flags, meanwhile=meanwhile)
    if report["failure"]:
        raise BenchError(report["failure"])
    return report


def groups(target: Target, verb: str, *flags: object) -> Report:
    """One run of `first-record`, `settle` or `commits`, which give no report if they fail."""
    return _run_to_end(target, verb, "--json", *flags)


def transactions(target: Target, *flags: object) -> Report:
    """One run of `transactions`, which gives no report if it fails."""
    return _run_to_end(target, "transactions", "--json", *flags)


def on_topic(target: Target, verb: str, topic: str, *flags: object) -> Report:
    """One run of `fill`, `compact` or `seek`, which give no report if they fail."""
    return _run_to_end(target, verb, "--topic", topic, *flags)


def fill(
    target: Target, topic: str, records: int, configs: Sequence[str], *flags: object
) -> Report:
    """Creates a topic with these NAME=VALUE settings, and `records` in each partition."""
    return on_topic(target, "fill", topic, *_fill_flags(records, configs), *flags)


@contextlib.contextmanager
def trickling(
    target: Target, topic: str, most_records: int, configs: Sequence[str], *flags: object
) -> Iterator["Attended"]:
    """A slow `fill` that goes on until it is finished. `flags` must hold `--trickle`."""
    flags = ("--topic", topic, "--timeout", TIMEOUT, *_fill_flags(most_records, configs), *flags)
    with host.child(_command(target, "fill", target.address, *flags), subprocess.PIPE) as generator:
        yield Attended(target, generator)


def _fill_flags(records: int, configs: Sequence[str]) -> list[str]:
    return [f"--records={records}", *config_flags(configs)]


def config_flags(configs: Sequence[str]) -> list[str]:
    """For a new topic with these NAME=VALUE settings."""
    return [f"--topic-config={config}" for config in configs]


def configure(target: Target, topic: str, config: str) -> None:
    flags = ["--topic", topic, "--topic-config", config]
    host.run(_command(target, "configure", target.address, *flags), f"setting {config}")


def _run_to_end(target: Target, verb: str, *flags: object) -> Report:
    command = _command(target, verb, target.address, "--timeout", TIMEOUT, *flags)
    with host.child(command) as generator:
        return _report(target, *generator.communicate())


class Attended:
    """A run that goes on until it is finished."""

    def __init__(self, target: Target, generator: subprocess.Popen[str]) -> None:
        self._target = target
        self._generator = generator

    def has_ended(self) -> bool:
        return self._generator.poll() is not None

    def finish(self) -> Report:
        """Closes the generator's input, and waits until its last writes are settled."""
        return _report(self._target, *self._generator.communicate())


def arrange(target: Target, verb: str, *flags: object) -> None:
    """One run of `acls` or `quota`."""
    host.run(_command(target, verb, target.address, *flags), f"dhara-loadgen {verb}")


def attended(target: Target, *flags: object) -> contextlib.AbstractContextManager[Attended]:
    """A run whose warm-up is over."""
    return _under_way(target, _run_command(target, "--until-eof", *flags))


def crowding(target: Target, *flags: object) -> contextlib.AbstractContextManager[Attended]:
    """A `crowd` that has opened all of its connections."""
    return _under_way(target, _command(target, "crowd", target.address, *flags))


@contextlib.contextmanager
def _under_way(target: Target, command: list[str]) -> Iterator[Attended]:
    with host.child(command, subprocess.PIPE) as generator:
        assert generator.stderr is not None
        notice = ""
        while not notice.startswith("measuring"):
            last, notice = notice, generator.stderr.readline()
            if not notice:
                target.check_running()
                raise BenchError(_cause(last))
        yield Attended(target, generator)


@contextlib.contextmanager
def repeating(target: Target, *flags: object) -> Iterator[list[Report]]:
    """Runs a load again and again, giving way to any other on its CPU, and lists the reports."""
    reports: list[Report] = []
    is_over = threading.Event()

    def repeat() -> None:
        while not is_over.is_set():
            command = ["chrt", "--idle", "0", *_run_command(target, *flags)]
            with host.child(command) as generator:
                reports.append(_report(target, *generator.communicate()))

    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(repeat)
        try:
            yield reports
        finally:
            is_over.set()
        outcome.result()


def write_page(settings: Settings, reports: Sequence[Report], page: Path) -> None:
    """Sets `reports` side by side, with their plots also in a folder beside the page."""
    files = [settings.scratch / f"{number}.json" for number in range(len(reports))]
    for file, report in zip(files, reports, strict=True):
        file.write_text(json.dumps(report))
    command: list[object] = [settings.binaries / "dhara-loadgen", "report", *files]
    command += ["--html", page, "--plots", page.with_name(f"{page.stem}-plots")]
    host.run([str(word) for word in command], "writing the report")


def describe(target: Target, address: str, *flags: str) -> dict[str, Any]:
    command = _command(target, "describe", address, *flags)
    description: dict[str, Any] = json.loads(host.run(command, "describing the cluster"))
    return description


def launch(
    broker: Broker, topic: str = "ready", address: str | None = None, flags: Sequence[str] = ()
) -> float:
    """Starts `broker`, and returns the seconds from then to its first acknowledgement."""
    flags = ["--topic", topic, "--timeout", "180s", *flags]
    command = _command(broker, "first-ack", address or broker.address, *flags)
    broker.prepare()
    with host.child(command) as probe:
        # The probe is loaded and trying before the clock starts.
        time.sleep(0.3)
        started = broker.launch()
        while True:
            try:
                output, errors = probe.communicate(timeout=0.2)
                break
            except subprocess.TimeoutExpired:
                broker.check_running()
    if probe.returncode != 0:
        raise BenchError(_cause(errors))
    return float(output) - started


def _report(target: Target, output: str, errors: str) -> Report:
    target.check_running()
    if not output:
        raise BenchError(_cause(errors))
    report: Report = json.loads(output)
    return report


def _cause(errors: str) -> str:
    return errors.strip().removeprefix("error: ")


def _run_command(target: Target, *flags: object) -> list[str]:
    # Where the load shares two CPUs with brokers, one thread that may move takes least from them.
    flags = ("--json", "--timeout", TIMEOUT, "--threads", 1, "--profile", "shared", *flags)
    return _command(target, "run", target.address, *flags)


def _command(target: Target, verb: str, address: str, *flags: object) -> list[str]:
    generator = [str(target.settings.binaries / "dhara-loadgen"), verb, "--bootstrap", address]
    return host.pinned(target.load_cpus, [*generator, *map(str, flags)])
