"""Gives a campaign namespaces of its own, so that the kernel clears up however it ends.

The campaign is the first process of a PID namespace, which takes every other with it. Its mounts,
loop devices and networks go with their last process. Its disks' images are in a private tmpfs.
"""

import os
import subprocess
import sys
from pathlib import Path

from tests.harness.process import run

# `ip netns` keeps its names here, and would otherwise make a folder on the host.
SCRATCH = Path("/run")

_NAMESPACES = ("--mount", "--net", "--pid", "--fork", "--mount-proc")
# Each link of the chain dies with the one before it.
_PREFIX = ("setpriv", "--pdeathsig=KILL", "unshare", *_NAMESPACES, "--kill-child")


def run_inside(arguments: list[str]) -> int:
    """Runs `python -m campaign` with these arguments in a sandbox, and gives its status."""
    command = [*_PREFIX, sys.executable, "-B", "-m", "campaign", *arguments]
    return subprocess.run(command, stdin=subprocess.DEVNULL, start_new_session=True).returncode


def mount_scratch() -> None:
    assert os.getpid() == 1, "this is not a sandbox"
    run("mount", "--no-mtab", "-t", "tmpfs", "-o", "size=2G", "campaign", SCRATCH)
