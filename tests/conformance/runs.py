"""Runs the suite against one cluster, and keeps what it printed.

Each case gets a runner of its own, so a crash or a hang hides no other. The files are the record:
a case that has one is not run again, so a run that was interrupted carries on.
"""

import os
import signal
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from .build import Suite
from .nodes import Cluster, Product, formed
from .setups import Setup
from .verdicts import Verdict, first_failure, read_verdicts

CASE_TIMEOUT_S = 1800
# Of the suite's own time limits, as it has them in its CI.
PATIENCE = 3
# The newest Kafka without share groups, whose tests the suite then leaves out.
BROKER_VERSION = "4.1.0"


@dataclass(frozen=True)
class Run:
    suite: Suite
    product: Product
    setup: Setup
    protocol: str
    cases: Sequence[str]

    @property
    def folder(self) -> Path:
        return self.suite.results / self.product.build / f"{self.setup.name}-{self.protocol}"

    def forget(self) -> None:
        for case in self.cases:
            for attempt in (1, 2):
                self._record(case, attempt).unlink(missing_ok=True)

    def complete(self, jobs: int) -> None:
        """Cases share a cluster, and can disturb each other. Failures are repeated on a new one."""
        for attempt, at_once in ((1, jobs), (2, 1)):
            if cases := self._due(attempt):
                what = f"{self.setup.name}, {self.protocol}, attempt {attempt}"
                print(f"Running {what}, on {self.product.build}", flush=True)
                self.folder.mkdir(parents=True, exist_ok=True)
                with (
                    formed(self.product, self.setup, self.folder) as cluster,
                    ThreadPoolExecutor(at_once) as pool,
                ):
                    list(pool.map(partial(self._attempt, cluster, attempt), cases))

    def verdicts(self) -> dict[str, Verdict]:
        found: dict[str, Verdict] = {}
        for case in self.cases:
            _, dash, part = case.partition("-")
            outputs = self._output(case, 2) or self._output(case, 1)
            found |= {name + dash + part: v for name, v in read_verdicts(outputs).items()}
        return found

    def lucky_cases(self) -> dict[str, str]:
        """Those that failed only the first time, and why."""
        return {
            case: first_failure(self._output(case, 1))
            for case in self.cases
            if self._output(case, 2) and not self._has_failed(case, 2)
        }

    def _due(self, attempt: int) -> list[str]:
        cases = [case for case in self.cases if not self._record(case, attempt).exists()]
        return cases if attempt == 1 else [case for case in cases if self._has_failed(case, 1)]

    def _has_failed(self, case: str, attempt: int) -> bool:
        return Verdict.FAILED in read_verdicts(self._output(case, attempt)).values()

    def _record(self, case: str, attempt: int) -> Path:
        return self.folder / f"{case}.{attempt}.txt"

    def _output(self, case: str, attempt: int) -> str:
        record = self._record(case, attempt)
        return record.read_text(errors="replace") if record.exists() else ""

    def _attempt(self, cluster: Cluster, attempt: int, case: str) -> None:
        cluster.check_running()
        with TemporaryDirectory(dir=self.folder) as name:
            scratch = self.suite.lay_out(Path(name))
            config = cluster.client_config
            config |= {"test.timeout.multiplier": str(PATIENCE), "test.topic.random": "true"}
            (scratch / "test.conf").write_text("".join(f"{k}={v}\n" for k, v in config.items()))
            output = scratch / "output.txt"
            flags = ["-L", "-p1", "-V", BROKER_VERSION, *(["-Q"] if self.setup.is_quick else [])]
            environment = self._environment(case, config["bootstrap.servers"])
            _run_to_end([str(self.suite.runner), *flags], environment, output)
            cluster.check_running()
            if "Tests to run" not in output.read_text(errors="replace"):
                raise RuntimeError(f"the suite's runner did not start:\n{output.read_text()}")
            output.rename(self._record(case, attempt))

    def _environment(self, case: str, bootstrap: str) -> dict[str, str]:
        """Little is inherited, since the runner obeys many variables."""
        number, _, part = case.partition("-")
        return {
            "PATH": os.environ["PATH"],
            "LD_LIBRARY_PATH": self.suite.library_path,
            "KAFKA_PATH": str(self.suite.kafka_home),
            "BROKERS": bootstrap,
            "TEST_CONSUMER_GROUP_PROTOCOL": self.protocol,
            "TEST_SCENARIO": self.setup.scenario,
            "TESTS": number,
            **({"SUBTESTS": f"{part}:"} if part else {}),
        }


def _run_to_end(command: list[str], environment: dict[str, str], output: Path) -> None:
    """Ends the scripts that it leaves running too."""
    with output.open("wb") as file:
        process = subprocess.Popen(
            ["prlimit", "--core=0", *command],
            cwd=output.parent,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            process_group=0,
        )
    with suppress(subprocess.TimeoutExpired):
        process.wait(CASE_TIMEOUT_S)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
