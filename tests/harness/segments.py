"""Reads the batch headers in a `.log` file or a fetch, sharing no code with the broker."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# In the order of their numbers in a batch's attributes.
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")

# Skips the leader epoch, the checksum, the first timestamp and the producer epoch.
_HEADER = struct.Struct(">q i 4x b 4x h i 8x q q 2x i i")
_BYTES_OUTSIDE_LENGTH = 12
_CODEC_MASK = 0b0111
_LOG_APPEND_TIME = 0b1000


@dataclass(frozen=True)
class Batch:
    offsets: range
    count: int
    codec: str
    log_append_time: bool
    max_timestamp: int
    producer_id: int
    base_sequence: int


def read_batches(segment: Path) -> Iterator[Batch]:
    """Fails unless the file is whole v2 batches, back to back, and nothing else."""
    for batch in parse_batches(segment.read_bytes(), str(segment)):
        assert batch.count == len(batch.offsets), f"{segment}: {batch} lacks records"
        yield batch


def parse_batches(data: bytes, source: str) -> Iterator[Batch]:
    """Allows what compaction leaves: batches with fewer records than offsets, or with none."""
    position = 0
    while position < len(data):
        where = f"{source} at byte {position}"
        assert position + _HEADER.size <= len(data), f"{where}: a cut header"
        fields = _HEADER.unpack_from(data, position)
        base, length, magic, attributes, last_delta, max_timestamp, producer_id, sequence, count = (
            fields
        )
        end = position + _BYTES_OUTSIDE_LENGTH + length
        assert magic == 2, f"{where}: magic {magic}"
        assert position + _HEADER.size <= end <= len(data), f"{where}: length {length}"
        assert 0 <= count <= last_delta + 1, (
            f"{where}: {count} records, last offset delta {last_delta}"
        )
        yield Batch(
            offsets=range(base, base + last_delta + 1),
            count=count,
            codec=CODECS[attributes & _CODEC_MASK],
            log_append_time=bool(attributes & _LOG_APPEND_TIME),
            max_timestamp=max_timestamp,
            producer_id=producer_id,
            base_sequence=sequence,
        )
        position = end
