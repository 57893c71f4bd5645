"""The clients' processes: who they are, and how each is started, paused, killed and dismissed."""

import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO

from tests.harness.process import ROOT

from .history import Broke, decode
from .recorder import Goal, Recorder
from .workload import EVENTS, GROUPS, MEMBER_GROUPS, PARTITIONS, TABLE


class Seat:
    """A place in the workload, which one process after another fills."""

    def __init__(self, crew: "Crew", kind: str, variant: str, suffix: str = "") -> None:
        self.kind, self.name = kind, f"{kind}-{variant}{suffix}"
        self._crew, self._variant = crew, variant
        self._starts = 0
        self._process: subprocess.Popen[str] | None = None

    def start(self) -> None:
        if self._process is not None:
            return
        self._starts += 1
        crew, name = self._crew, f"{self.name}.{self._starts}"
        arguments = [self.kind, self._variant, name, crew.bootstrap, str(crew.seed)]
        with (crew.folder / f"{self.name}.log").open("a") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-B", "-m", "campaign.clients", *arguments],
                cwd=ROOT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self._relay = threading.Thread(target=self._copy, args=[self._process.stdout], daemon=True)
        self._relay.start()

    def send(self, number: signal.Signals) -> bool:
        """Says whether there was a process to take it."""
        if self._process is not None:
            self._process.send_signal(number)
        return self._process is not None

    def kill(self) -> bool:
        if was_running := self.send(signal.SIGKILL):
            self._reap()
        return was_running

    def dismiss(self) -> None:
        if self._process is not None and self._process.stdin is not None:
            self._process.stdin.close()

    def has_ended(self) -> bool:
        """Reports an end that is not the answer to `dismiss`."""
        process = self._process
        if process is not None and process.poll() is not None:
            if process.returncode != 0 or not (process.stdin and process.stdin.closed):
                self._crew.recorder.note(Broke(self.name, f"ended with {process.returncode}"))
            self._reap()
        return self._process is None

    def _reap(self) -> None:
        assert self._process is not None
        self._relay.join()
        with self._process:
            self._process = None

    def _copy(self, lines: IO[str]) -> None:
        for line in lines:
            # A kill can cut the last line, and then what it announced was never done.
            if line.endswith("\n"):
                self._crew.recorder.note(decode(line))


class Crew:
    def __init__(self, recorder: Recorder, folder: Path, bootstrap: str, seed: int) -> None:
        self.recorder, self.folder, self.bootstrap, self.seed = recorder, folder, bootstrap, seed
        self.writers = [Seat(self, "writer", codec) for codec in ("none", "lz4")]
        self.readers = [Seat(self, "reader", it) for it in ("committed", "uncommitted")]
        self.members = [Seat(self, "member", it, f"-{n}") for it in MEMBER_GROUPS for n in "ab"]
        self.copiers = [Seat(self, "copier", it) for it in "ab"]
        self.seats = [*self.writers, *self.readers, *self.members, *self.copiers]

    def goals(self) -> list[Goal]:
        """All that moves while the cluster is well."""
        written = [*EVENTS.partitions, *TABLE.partitions]
        return [
            *((seat.name, partition) for seat in self.writers for partition in written),
            *((seat.name, partition) for seat in self.readers for partition in PARTITIONS),
            *((group, partition) for group in GROUPS for partition in EVENTS.partitions),
        ]
