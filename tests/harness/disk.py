"""Small file systems of a test's own, and ways to break them. All of it needs root."""

import errno
import fcntl
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .process import CommandError, run
from .waiting import wait_until

DISK_BYTES = 96 << 20
# A file system larger than this is taken for the host's, and is never filled or broken.
MAX_DISK_BYTES = 512 << 20

_EXT4_IOC_SHUTDOWN = 0x8004587D
_WITHOUT_LOG_FLUSH = 2


class LoopDisk:
    """An ext4 file system in a file. Its loop device is freed when it is unmounted."""

    def __init__(self, path: Path, size_bytes: int, image: Path | None = None) -> None:
        self.path = path
        self._image = image or path.with_suffix(".image")
        self._size_bytes = size_bytes

    def format(self) -> None:
        self._image.unlink(missing_ok=True)
        self._image.touch()
        os.truncate(self._image, self._size_bytes)
        # With no blocks kept back for root, full means the same to the test and to the broker.
        run("mkfs.ext4", "-q", "-b", 4096, "-m", 0, self._image)

    def mount(self) -> None:
        self.path.mkdir(exist_ok=True)
        run("mount", "-o", "loop,noatime", self._image, self.path)

    def unmount(self) -> None:
        """The kernel closes a killed broker's files a moment after it has gone."""

        def is_unmounted() -> bool:
            with suppress(CommandError):
                run("umount", self.path)
            return not self.path.is_mount()

        wait_until(is_unmounted, f"the last user of {self.path} to go")

    def cut_power(self) -> None:
        """Drops the page cache's writes and ext4's open transaction. All I/O then gets EIO."""
        _assert_own(self.path)
        folder = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.ioctl(folder, _EXT4_IOC_SHUTDOWN, struct.pack("I", _WITHOUT_LOG_FLUSH))
        finally:
            os.close(folder)


class CachingDisk:
    """A `LoopDisk` with a volatile write cache, so that a power cut loses direct writes too.

    Its image is on a second one, whose page cache holds each write until a flush comes.
    """

    def __init__(self, path: Path, size_bytes: int) -> None:
        self.path = path
        self._platter = LoopDisk(path.with_name(f"{path.name}-platter"), size_bytes * 5 // 4)
        self._disk = LoopDisk(path, size_bytes, self._platter.path / "image")

    def mount(self, *, is_new: bool) -> None:
        for layer in (self._platter, self._disk):
            if is_new:
                layer.format()
            layer.mount()

    def unmount(self) -> None:
        self._disk.unmount()
        self._platter.unmount()

    def cut_power(self) -> None:
        # ext4 notes its own shutdown with a flush, which must come too late.
        self._platter.cut_power()
        self._disk.cut_power()


@contextmanager
def mounted(kind: str, scratch: Path) -> Iterator[Path]:
    """An empty file system below `scratch`: tmpfs or ext4 of `DISK_BYTES`, or ramfs."""
    path = scratch / kind
    if kind == "ext4":
        disk = LoopDisk(path, DISK_BYTES)
        disk.format()
        disk.mount()
    else:
        path.mkdir()
        run("mount", "-t", kind, "-o", f"size={DISK_BYTES}", kind, path)
    try:
        yield path
    finally:
        # A broker may still have files open.
        run("umount", "--lazy", path)


def fill(file: Path) -> None:
    """Grows a file until its file system has no block left."""
    _assert_own(file.parent)
    with file.open("ab", buffering=0) as filler:
        for step in (1 << 20, 4096):
            try:
                while True:
                    os.posix_fallocate(filler.fileno(), file.stat().st_size, step)
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise


def set_failing(files: Iterable[Path], is_failing: bool) -> None:
    """ext4 fails writes to an immutable file, even through a descriptor that is open already."""
    run("chattr", "+i" if is_failing else "-i", *files)


def _assert_own(folder: Path) -> None:
    stat = os.statvfs(folder)
    assert folder.is_mount(), f"{folder} is not a test's own disk"
    assert 0 < stat.f_blocks * stat.f_frsize <= MAX_DISK_BYTES, f"{folder} is too large for one"
