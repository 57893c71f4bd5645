"""Reads the batch headers in a `.log` file, sharing no code with the broker."""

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
    codec: str
    log_append_time: bool
    max_timestamp: int
    producer_id: int
    base_sequence: int


def read_batches(segment: Path) -> Iterator[Batch]:
    """Fails unless the file is whole v2 batches, back to back, and nothing else."""
    data = segment.read_bytes()
    position = 0
    while position < len(data):
        where = f"{segment} at byte {position}"
        assert position + _HEADER.size <= len(data), f"{where}: a cut header"
        fields = _HEADER.unpack_from(data, position)
        base, length, magic, attributes, last_delta, max_timestamp, producer_id, sequence, count = (
            fields
        )
        end = position + _BYTES_OUTSIDE_LENGTH + length
        assert magic == 2, f"{where}: magic {magic}"
        assert position + _HEADER.size < end <= len(data), f"{where}: length {length}"
        assert count == last_delta + 1, f"{where}: {count} records, last offset delta {last_delta}"
        yield Batch(
            offsets=range(base, base + count),
            codec=CODECS[attributes & _CODEC_MASK],
            log_append_time=bool(attributes & _LOG_APPEND_TIME),
            max_timestamp=max_timestamp,
            producer_id=producer_id,
            base_sequence=sequence,
        )
        position = end
