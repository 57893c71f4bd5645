"""Running `dhara-loadgen` against a broker, pinned to the load's CPU."""

import json
import subprocess
import time
from typing import Any

from bench import host
from bench.brokers import Broker
from bench.errors import BenchError

# The generator's JSON, which docs/loadgen.md describes.
Report = dict[str, Any]


def run(broker: Broker, *flags: object) -> Report:
    """One run. Its report may hold a `failure`; a run that never began raises."""
    command = _command(broker, "run", "--json", "--timeout", "60s", *flags)
    # The generator ends by itself if the broker stalls.
    with host.child(command) as generator:
        output, errors = generator.communicate()
    broker.check_running()
    if not output:
        raise BenchError(errors.strip().removeprefix("error: "))
    report: Report = json.loads(output)
    return report


def run_cleanly(broker: Broker, *flags: object) -> Report:
    """One run, in which nothing may fail."""
    report = run(broker, *flags)
    if report["failure"]:
        raise BenchError(report["failure"])
    return report


def launch(broker: Broker, topic: str = "ready") -> float:
    """Starts `broker`, and returns the seconds from then to its first acknowledgement."""
    command = _command(broker, "first-ack", "--topic", topic, "--timeout", "180s")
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
        raise BenchError(errors.strip().removeprefix("error: "))
    return float(output) - started


def _command(broker: Broker, verb: str, *flags: object) -> list[str]:
    settings = broker.settings
    generator = [str(settings.binaries / "dhara-loadgen"), verb, "--bootstrap", broker.address]
    return host.pinned(settings.load_cpu, [*generator, *map(str, flags)])
