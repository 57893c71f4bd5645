"""Keeps the suite off the network, since some of its tests name outside hosts."""

import os
import socket
import sys
from typing import NoReturn

from tests.harness.process import run


def restart_isolated(*arguments: str) -> NoReturn:
    """Runs Python in new namespaces. However it ends, every process that it started ends too."""
    flags = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if os.geteuid() != 0:
        flags.append("--map-root-user")
    sys.stdout.flush()
    os.execvp("unshare", ["unshare", *flags, sys.executable, *arguments])


def raise_loopback() -> None:
    """Ends the program unless loopback is the only interface."""
    if (names := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        sys.exit(f"the suite runs only where loopback is the one interface, and here are {names}")
    run("ip", "link", "set", "lo", "up")
