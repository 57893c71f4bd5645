"""Flips bits in a node's sealed segments, as a failing disk does."""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random

from .workload import COPIES, EVENTS

# By then a segment that has a successor is checkpointed, and compaction is not writing it.
SETTLED_S = 2
_OFFSET_BYTES, _LENGTH_BYTES = 8, 4


@dataclass(frozen=True)
class Flip:
    segment: Path
    inode: int
    batch_offset: int

    def is_gone(self) -> bool:
        """A repair writes a new file. So does a compaction, and a trim or a move removes it."""
        try:
            return self.segment.stat().st_ino != self.inode
        except FileNotFoundError:
            return True

    def is_harmless(self, log: str) -> bool:
        """Whether the node says that it struck records which a trim had deleted."""
        said = rf"offsets (\d+) to (\d+) were deleted.*{re.escape(str(self.segment))}"
        return any(int(a) <= self.batch_offset <= int(b) for a, b in re.findall(said, log))


def flip_bits(data_dir: Path, count: int, most_bytes: float, random: Random) -> list[Flip]:
    """One in each of up to `count` partitions, in a segment of less than `most_bytes`."""
    folders, flips = sorted(data_dir.glob("partitions/*")), list[Flip]()
    for folder in random.sample(folders, len(folders)):
        # A running node may remove a file at any moment, and another fault may have locked it.
        with suppress(FileNotFoundError, PermissionError):
            if len(flips) < count and (segments := _sealed(folder, most_bytes)):
                flips.append(_flip(random.choice(segments), random))
    return flips


def _sealed(folder: Path, most_bytes: float) -> list[Path]:
    segments, latest = sorted(folder.glob("*.log")), time.time() - SETTLED_S
    return [
        it
        for it in segments[:-1]
        if 0 < it.stat().st_size < most_bytes and it.stat().st_mtime < latest
    ]


def _flip(segment: Path, random: Random) -> Flip:
    with segment.open("r+b", buffering=0) as file:
        # The file is whole, unless the node has just unlinked it and begun to free its space.
        if not (data := file.read()):
            raise FileNotFoundError(segment)
        start, end = random.choice(_batches(data))
        batch_offset = int.from_bytes(data[start : start + _OFFSET_BYTES])
        # The manual excepts the offset of a compacted batch, which any value in its gap may be.
        if not segment.parent.name.startswith((EVENTS.name, COPIES.name)):
            start += _OFFSET_BYTES
        # Half of them go to the fields that the checksum does not cover, or near them.
        position = random.randrange(start, random.choice([end, start + 20]))
        os.pwrite(file.fileno(), bytes([data[position] ^ 1 << random.randrange(8)]), position)
        os.fsync(file.fileno())
        return Flip(segment, os.fstat(file.fileno()).st_ino, batch_offset)


def _batches(data: bytes) -> list[tuple[int, int]]:
    spans, start = [], 0
    while start < len(data):
        body = start + _OFFSET_BYTES + _LENGTH_BYTES
        spans.append((start, body + int.from_bytes(data[body - _LENGTH_BYTES : body])))
        start = spans[-1][1]
    return spans
