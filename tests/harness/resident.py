"""Keeps a program running between requests, so that they share the cost of starting it."""

import atexit
import json
import select
import subprocess
import threading
from collections.abc import Callable
from typing import Any

from .process import TIMEOUT_S, CommandError
from .programs import Command


class Resident:
    """Answers a line of JSON with another. It starts on first use, and again after it has hung."""

    def __init__(self, command: Callable[[], Command]) -> None:
        self._command = command
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._end)

    def ask(self, request: object) -> Any:
        line = json.dumps(request, default=str)
        with self._lock:
            if self._process is None:
                self._process = subprocess.Popen(
                    [*map(str, self._command())], stdin=subprocess.PIPE, stdout=subprocess.PIPE
                )
            self._process.stdin.write(line.encode() + b"\n")
            self._process.stdin.flush()
            is_ready, _, _ = select.select([self._process.stdout], [], [], TIMEOUT_S)
            if not (answer := is_ready and self._process.stdout.readline()):
                self._end()
                outcome = "ended the program" if is_ready else f"still ran after {TIMEOUT_S} s"
                raise CommandError(f"{line:.2000}\n{outcome}")
        return json.loads(answer)

    def _end(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None
