"""Starts and stops the real `dhara` binary on a data folder of its own."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from .process import ROOT, TIMEOUT_S
from .segments import Batch, read_batches

BINARY = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug" / "dhara"
LOADGEN = BINARY.with_name("dhara-loadgen")


class Log:
    """One process's log. It is copied to standard error, which pytest shows when a test fails."""

    def __init__(self, stream: IO[str]) -> None:
        self.lines: list[str] = []
        self._awaited = 0
        self._has_ended = False
        self._changed = threading.Condition()
        threading.Thread(target=self._relay, args=(stream,), daemon=True).start()

    def await_match(self, pattern: str) -> re.Match[str]:
        """The first match in a line after the one that last matched."""
        with self._changed:
            while True:
                self._changed.wait_for(
                    lambda: self._awaited < len(self.lines) or self._has_ended, TIMEOUT_S
                )
                assert self._awaited < len(self.lines), f"the broker never logged {pattern!r}"
                self._awaited += 1
                if match := re.search(pattern, self.lines[self._awaited - 1]):
                    return match

    def _relay(self, stream: IO[str]) -> None:
        with stream:
            for line in stream:
                sys.stderr.write(line)
                with self._changed:
                    self.lines.append(line)
                    self._changed.notify_all()
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()


class Broker:
    """One node. `program` is the binary, after any commands that it is to run under."""

    log: Log

    def __init__(self, data_dir: Path, program: Sequence[object] = (BINARY,)) -> None:
        self.data_dir = data_dir
        self.program = program
        self.listen = "127.0.0.1:0"
        self.http = "127.0.0.1:0"
        self.flags: list[object] = []
        self.shards = 0
        self._address = ""
        self._process: subprocess.Popen[str] | None = None

    @property
    def address(self) -> str:
        """Fails at once if the broker has died, so that no client waits out its time limit."""
        self._assert_running()
        return self._address

    @property
    def url(self) -> str:
        """Of its HTTP port, on loopback."""
        found = re.search(r"metrics are at (https?)://\S+:(\d+)", "".join(self.log.lines))
        assert found, "the broker has no HTTP port"
        return f"{found[1]}://127.0.0.1:{found[2]}"

    def command(self, shards: int = 2) -> list[str]:
        assert BINARY.exists(), f"{BINARY} is missing: run `cargo build`"
        words = [*self.program, "serve", "--data-dir", self.data_dir, "--shards", shards]
        return [*map(str, [*words, "--listen", self.listen, "--http", self.http, *self.flags])]

    def start(self, shards: int = 2) -> None:
        """Returns once the broker serves. Each start takes a new port, unless `listen` has one."""
        self.launch(shards)
        self.await_listening()

    def launch(self, shards: int = 2) -> None:
        assert self._process is None, "the broker is running already"
        self._process = subprocess.Popen(
            self.command(shards), stderr=subprocess.PIPE, text=True, errors="replace"
        )
        assert self._process.stderr is not None
        self.log = Log(self._process.stderr)
        self.shards = shards

    def await_listening(self) -> None:
        self._address = self.log.await_match(r"listening on (127\.0\.0\.\d+:\d+)")[1]

    def counter(self, name: str) -> int:
        """The sum over the shards."""
        self.send(signal.SIGUSR1)
        return sum(int(self.log.await_match(rf" {name}=(\d+)")[1]) for _ in range(self.shards))

    def stop(self) -> None:
        """Sends SIGTERM, and fails unless the broker was still running and ends cleanly."""
        process = self._assert_running()
        process.terminate()
        status = process.wait(TIMEOUT_S)
        self._process = None
        assert status == 0, f"SIGTERM ended the broker with status {status}"

    def send(self, number: signal.Signals) -> None:
        self._assert_running().send_signal(number)

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait(TIMEOUT_S)
            self._process = None

    @contextmanager
    def stopped(self, *, shards_after: int = 2) -> Iterator[None]:
        """Stops the broker for the length of the block, and starts it again on the same data."""
        self.stop()
        try:
            yield
        finally:
            self.start(shards_after)

    def stored_batches(self, topic: str, partition: int = 0) -> list[Batch]:
        assert self._process is None, "fresh writes reach the segments only when the broker stops"
        folders = list(self.data_dir.glob(f"partitions/{topic}-{partition}.{'[0-9a-f]' * 32}"))
        assert len(folders) == 1, f"expected one folder for {topic}-{partition}, found {folders}"
        return [
            batch for segment in sorted(folders[0].glob("*.log")) for batch in read_batches(segment)
        ]

    def _assert_running(self) -> subprocess.Popen[str]:
        assert self._process is not None, "the broker is not running"
        status = self._process.poll()
        assert status is None, f"the broker died with status {status}"
        return self._process


@contextmanager
def running_broker(settings: dict[str, str] | None = None) -> Iterator[Broker]:
    """A broker on an empty folder. Neither outlives the block."""
    with TemporaryDirectory(prefix="dhara-test-") as folder:
        broker = Broker(Path(folder))
        broker.flags += [f"--set={name}={value}" for name, value in (settings or {}).items()]
        try:
            broker.start()
            yield broker
            broker.stop()
        finally:
            broker.kill()
