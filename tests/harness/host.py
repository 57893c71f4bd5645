"""Narrow privileges to run a broker with. All of it needs root."""

import sys

from .programs import SOURCES, Command

NOBODY = 65534
AS_NOBODY = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")


def denying(syscall: int, code: int) -> Command:
    return (sys.executable, SOURCES / "python" / "deny_syscall.py", syscall, code)
