"""One `dhara serve`, with a network namespace, a small disk and a log file of its own.

Faults overlap, so each operation here is safe in any state that another has left.
"""

import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bench.host import memory_mib
from tests.harness.disk import CachingDisk
from tests.harness.network import Network, host

from .history import Broke, Usage
from .recorder import Recorder
from .workload import SESSION_MS, VOTERS

DISK_BYTES = 256 << 20
# Far longer than a stop may take by the manual.
STOP_S = 30
ALARMS = ("panicked", "are lost")
SETTINGS = {
    "auto.create.topics.enable": "false",
    "log.cleaner.backoff.ms": 700,
    "log.cleaner.delete.retention.ms": 5000,
    "log.retention.check.interval.ms": 1000,
    "log.roll.ms": 4000,
    "log.scrub.interval.ms": 5000,
    "offsets.topic.num.partitions": 3,
    "offsets.topic.segment.bytes": 1 << 20,
    "transaction.state.log.num.partitions": 3,
    "transaction.state.log.segment.bytes": 1 << 20,
    "group.min.session.timeout.ms": SESSION_MS,
    "group.consumer.session.timeout.ms": SESSION_MS,
    "group.consumer.heartbeat.interval.ms": 500,
}


def address_of(node: int) -> str:
    return f"{host(node)}:9092"


def _descriptors(pid: int) -> int:
    """Leaves out the cache of open segments, which swings by hundreds as readers start over.

    That has a file open in at most two ways. More, or a file that is deleted, still counts.
    """
    targets = Counter[str]()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            targets[os.readlink(link)] += 1
    cached = (it for it in targets if it.endswith((".log", ".index", ".timeindex")))
    return targets.total() - sum(min(targets[it], 2) for it in cached)


class Node:
    def __init__(
        self,
        node: int,
        binary: Path,
        network: Network,
        scratch: Path,
        folder: Path,
        recorder: Recorder,
    ) -> None:
        self.id, self.name = node, f"node {node}"
        self.shards = 1 + node % 2
        self.disk = CachingDisk(scratch / f"disk-{node}", DISK_BYTES)
        self.data_dir = self.disk.path / "data"
        self.is_disk_dead = False
        # While there are any, it may exit with 1, as the manual says.
        self.disk_faults = 0
        self._may_exit = self._had_disk_fault = False
        self.filler = self.disk.path / "filler"
        self._round_start = self._run_start = 0
        self._mends: list[Callable[[], None]] = []
        self._binary, self._network, self._recorder = binary, network, recorder
        self._log = folder / f"node-{node}.log"
        self._log.touch()
        self._process: subprocess.Popen[bytes] | None = None
        self.disk.mount(is_new=True)

    def start(self) -> None:
        if self.is_running() or self.is_disk_dead:
            return
        voters = ",".join(f"{voter}@{host(voter)}:9093" for voter in VOTERS)
        flags = {
            "node-id": self.id,
            "voters": voters,
            "peer-listen": f"{host(self.id)}:9093",
            "data-dir": self.data_dir,
            "shards": self.shards,
            "memory": "96MiB",
            "profile": "shared",
        }
        command = [*self._network.inside(self.id), str(self._binary), "serve"]
        command += [f"--{name}={value}" for name, value in flags.items()]
        command += [f"--set={name}={value}" for name, value in SETTINGS.items()]
        # A new folder cannot be made on a full disk.
        has_no_room = not self.data_dir.exists() and self.filler.exists()
        self._may_exit = self.disk_faults > 0 or has_no_room
        with self._log.open("ab") as log:
            self._run_start = log.tell()
            # Linux shares a busy CPU by session, and the clients have far more threads.
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stderr=log, start_new_session=True
            )

    def is_running(self) -> bool:
        """Reports an end that nothing explains."""
        if self._process is not None and (status := self._process.poll()) is not None:
            self._process = None
            self._judge_exit(status, 1 if self._may_exit else None)
        return self._process is not None

    def send(self, number: signal.Signals) -> bool:
        """Says whether there was a process to take it."""
        if not self.is_running() or self._process is None:
            return False
        self._process.send_signal(number)
        return True

    def kill(self) -> bool:
        """Says whether there was a process to kill."""
        if was_running := self.send(signal.SIGKILL):
            self._await_exit(-signal.SIGKILL)
        return was_running

    def stop(self) -> bool:
        if was_running := self.send(signal.SIGTERM):
            self.send(signal.SIGCONT)
            self._await_exit(0)
        return was_running

    def note_disk_fault(self) -> None:
        self.disk_faults += 1
        self._may_exit = self._had_disk_fault = True

    def end_round(self) -> None:
        """For a node that serves again. Reports what it logged that no fault explains."""
        alarms = ALARMS if self._had_disk_fault else (*ALARMS, "The broker restarts")
        for line in self._log_from(self._round_start).splitlines():
            if any(alarm in line for alarm in alarms):
                self._recorder.note(Broke(self.name, line))
        self._round_start = self._log.stat().st_size
        self._may_exit = self._had_disk_fault = False

    def revive_after_disk_fault(self) -> None:
        """Does what a service manager would for a node that gave up while its disk failed."""
        if not self.is_running() and self._may_exit:
            self.start()

    def cut_disk_power(self) -> None:
        if not self.is_disk_dead:
            self.is_disk_dead = self._may_exit = self._had_disk_fault = True
            self.disk.cut_power()

    def remount(self, *, is_wiped: bool = False) -> None:
        self.kill()
        self.disk.unmount()
        self.disk.mount(is_new=is_wiped)
        self.is_disk_dead = False
        while self._mends:
            self._mends.pop()()

    def when_disk_lives(self, mend: Callable[[], None]) -> None:
        """Does it at once, or else before the node next starts."""
        if self.is_disk_dead:
            self._mends.append(mend)
        else:
            mend()

    def watch_log(self, pattern: str) -> Callable[[], bool]:
        """Gives a test of whether it has logged that from now on."""
        logged = self.follow_log()
        return lambda: re.search(pattern, logged()) is not None

    def follow_log(self) -> Callable[[], str]:
        """Gives a way to read all that it logs from now on."""
        start = self._log.stat().st_size
        return lambda: self._log_from(start)

    def note_usage(self) -> None:
        if self.is_running() and self._process is not None:
            pid, disk_mib = self._process.pid, shutil.disk_usage(self.disk.path).used / 2**20
            memory = memory_mib(pid, "RssAnon")
            self._recorder.note(Usage(self.id, memory, _descriptors(pid), disk_mib))

    def keep_data(self, folder: Path) -> None:
        """Saves as much of the data folder as can be read."""
        with suppress(OSError):
            target = folder / f"node-{self.id}"
            shutil.copytree(self.data_dir, target, ignore=shutil.ignore_patterns("reserve"))

    def _log_from(self, start: int) -> str:
        with self._log.open("rb") as log:
            log.seek(start)
            return log.read().decode(errors="replace")

    def _await_exit(self, wanted: int) -> None:
        if (process := self._process) is None:
            return
        try:
            status = process.wait(STOP_S)
        except subprocess.TimeoutExpired:
            process.kill()
            status = process.wait()
        self._process = None
        # One that has logged nothing yet has no handler for the signal either.
        was_too_young = status == -signal.SIGTERM and not self._log_from(self._run_start)
        if not (was_too_young or (status == 1 and self._may_exit)):
            self._judge_exit(status, wanted)

    def _judge_exit(self, status: int, wanted: int | None) -> None:
        if status != wanted:
            last = self._log_from(self._round_start).splitlines()[-3:]
            self._recorder.note(Broke(self.name, f"ended with {status}: {' | '.join(last)}"))
