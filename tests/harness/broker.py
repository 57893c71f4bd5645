"""Starts and stops the real `dhara` binary on a data folder of its own."""

import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .process import ROOT, TIMEOUT_S
from .segments import Batch, read_batches

BINARY = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug" / "dhara"


class Broker:
    """One node. Its log goes to standard error, which pytest shows when a test fails."""

    def __init__(self, data_dir: Path) -> None:
        self.data_dir = data_dir
        self.shards = 0
        self._address = ""
        self._process: subprocess.Popen[str] | None = None

    @property
    def address(self) -> str:
        """Fails at once if the broker has died, so that no client waits out its time limit."""
        self._assert_running()
        return self._address

    def start(self, shards: int = 2) -> None:
        """Returns once the broker serves. Each start takes a new port."""
        assert self._process is None, "the broker is running already"
        assert BINARY.exists(), f"{BINARY} is missing: run `cargo build`"
        command = [BINARY, "serve", "--data-dir", self.data_dir, "--shards", str(shards)]
        command += ["--listen", "127.0.0.1:0", "--http", "off"]
        self._process = subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, errors="replace"
        )
        address: Future[str] = Future()
        threading.Thread(target=_relay_log, args=(self._process, address), daemon=True).start()
        self._address = address.result(TIMEOUT_S)
        self.shards = shards

    def stop(self) -> None:
        """Sends SIGTERM, and fails unless the broker was still running and ends cleanly."""
        self._assert_running()
        self._process.terminate()
        status = self._process.wait(TIMEOUT_S)
        self._process = None
        assert status == 0, f"SIGTERM ended the broker with status {status}"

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

    def _assert_running(self) -> None:
        assert self._process is not None, "the broker is not running"
        status = self._process.poll()
        assert status is None, f"the broker died with status {status}"


@contextmanager
def running_broker() -> Iterator[Broker]:
    """A broker on an empty folder. Neither outlives the block."""
    with TemporaryDirectory(prefix="dhara-test-") as folder:
        broker = Broker(Path(folder))
        try:
            broker.start()
            yield broker
            broker.stop()
        finally:
            broker.kill()


def _relay_log(process: subprocess.Popen[str], address: Future[str]) -> None:
    with process.stderr as log:
        for line in log:
            sys.stderr.write(line)
            if not address.done() and (
                match := re.search(r"listening on (127\.0\.0\.1:\d+)", line)
            ):
                address.set_result(match[1])
    if not address.done():
        address.set_exception(AssertionError("the broker ended before it listened"))
