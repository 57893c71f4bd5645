"""Small file systems and narrow privileges to run a broker on. All of it needs root."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .process import run
from .programs import SOURCES, Command

NOBODY = 65534
AS_NOBODY = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
DISK_BYTES = 96 << 20


def denying(syscall: int, code: int) -> Command:
    return (sys.executable, SOURCES / "python" / "deny_syscall.py", syscall, code)


@contextmanager
def mounted(kind: str, scratch: Path) -> Iterator[Path]:
    """An empty file system below `scratch`: tmpfs or ext4 of `DISK_BYTES`, or ramfs."""
    disk = scratch / kind
    disk.mkdir()
    if kind == "ext4":
        image = scratch / "ext4.image"
        image.touch()
        os.truncate(image, DISK_BYTES)
        # With no blocks kept back for root, full means the same to the test and to the broker.
        run("mkfs.ext4", "-q", "-b", 4096, "-m", 0, image)
        run("mount", "-o", "loop", image, disk)
    else:
        run("mount", "-t", kind, "-o", f"size={DISK_BYTES}", kind, disk)
    try:
        yield disk
    finally:
        # The kernel closes a killed broker's files a moment after it has gone.
        run("umount", "--lazy", disk)


def fill(file: Path) -> None:
    """Grows a file until its file system, which must be one from `mounted`, has no block left."""
    stat = os.statvfs(file.parent)
    assert 0 < stat.f_blocks * stat.f_frsize <= DISK_BYTES, f"{file} is not on a test's own disk"
    with file.open("ab", buffering=0) as filler:
        for step in (1 << 20, 4096):
            try:
                while True:
                    os.posix_fallocate(filler.fileno(), file.stat().st_size, step)
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
