"""Runs a command to its end, within a time limit."""

import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT_S = 60


class CommandError(Exception):
    """A command failed or hung. The message has the command and all that it printed."""


def run(*command: object, stdin: str = "", timeout_s: float = TIMEOUT_S) -> str:
    """Returns the standard output of a command that ended with status 0."""
    argv = [str(word) for word in command]
    try:
        done = subprocess.run(
            argv, input=stdin.encode(), capture_output=True, timeout=timeout_s, check=True
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        if isinstance(error, subprocess.TimeoutExpired):
            outcome = f"still ran after {timeout_s} s"
        else:
            outcome = f"ended with status {error.returncode}"
        output = b"".join(filter(None, [error.stdout, error.stderr])).decode(errors="replace")
        raise CommandError(f"{shlex.join(argv)}\n{outcome}:\n{output}") from None
    return done.stdout.decode()
