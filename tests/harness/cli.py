"""Runs `dhara`'s own commands against a broker."""

import json
import os
import pty
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .broker import BINARY
from .process import TIMEOUT_S

# Markup, quotes, line breaks, a tab and a terminal's escapes.
HOSTILE = '<img src=x onerror="document.title=1">\'\\\n\r\t\x1b[2J\x07'


class Cli:
    def __init__(self, bootstrap: str = "", *flags: object) -> None:
        self._environment = os.environ | ({"DHARA_BOOTSTRAP": bootstrap} if bootstrap else {})
        self._flags = flags

    def _argv(self, words: tuple[object, ...]) -> list[str]:
        """The first is cut at its spaces."""
        return [str(it) for it in (BINARY, *str(words[0]).split(), *words[1:], *self._flags)]

    def run(
        self, *words: object, stdin: bytes = b"", status: int = 0
    ) -> subprocess.CompletedProcess:
        done = subprocess.run(
            self._argv(words),
            input=stdin,
            capture_output=True,
            env=self._environment,
            timeout=TIMEOUT_S,
        )
        assert done.returncode == status, done
        return done

    def __call__(self, *words: object, stdin: bytes = b"", status: int = 0) -> str:
        return self.run(*words, stdin=stdin, status=status).stdout.decode()

    def json(self, *words: object, stdin: bytes = b"", status: int = 0) -> dict:
        return json.loads(self(*words, "--json", stdin=stdin, status=status))

    def records(self, *words: object) -> list[dict]:
        return [json.loads(line) for line in self.run(*words, "--json").stdout.splitlines()]

    def error(self, *words: object, stdin: bytes = b"") -> str:
        done = self.run(*words, stdin=stdin, status=1)
        assert done.stdout == b""
        return done.stderr.decode()

    def at_terminal(self, *words: object, typed: bytes = b"") -> tuple[int, bytes]:
        """Gives the status, and all that the terminal was sent."""
        ours, theirs = pty.openpty()
        with open(ours, "r+b", buffering=0) as terminal:
            streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
            with self.started(*words, **streams) as process:
                os.close(theirs)
                terminal.write(typed)
                status, shown = process.wait(TIMEOUT_S), b""
            # A terminal that nobody has open ends with an error.
            with suppress(OSError):
                while more := terminal.read(4096):
                    shown += more
        return status, shown

    @contextmanager
    def started(self, *words: object, **streams: object) -> Iterator[subprocess.Popen]:
        with subprocess.Popen(self._argv(words), env=self._environment, **streams) as process:
            try:
                yield process
            finally:
                process.kill()


def lines(values) -> bytes:
    return "".join(f"{value}\n" for value in values).encode()
