"""The record that every client writes and reads, and the samples that the tests send."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Header:
    key: str
    value: str | None


@dataclass(frozen=True)
class Record:
    """To a producer, `offset` means nothing: it is where the test expects the record to land."""

    offset: int
    timestamp: int
    key: str | None
    value: str | None
    headers: tuple[Header, ...] = ()


@dataclass(frozen=True)
class Ack:
    offset: int
    timestamp: int


def now_ms() -> int:
    return time.time_ns() // 1_000_000


# Far enough back to be told from any clock's reading, and well within the default retention.
AN_HOUR_AGO_MS = now_ms() - 3_600_000


def compressible(offset: int) -> str:
    """Text that every codec shrinks even when alone in a batch.

    Several clients send a batch uncompressed when compression would not shrink it.
    """
    return f"ধারা {offset} " * 40


def plain_records(offsets: range) -> list[Record]:
    return [Record(n, AN_HOUR_AGO_MS + n, f"key {n}", compressible(n)) for n in offsets]


def varied_records(first_offset: int, *, null_header: bool) -> list[Record]:
    """Records with null, empty and long keys, values and headers, over 64 KiB in all."""
    headers = (Header("twice", "1"), Header("twice", "2"), Header("empty", ""))
    if null_header:
        headers += (Header("null", None),)

    # A shape's `{}` becomes compressible text.
    shapes = [
        # copies, key, value, headers
        (20, "key", "{}", ()),
        (20, None, "{}", ()),
        (20, "", "{}", ()),
        (20, "{}", "", ()),
        (1, "large", "{}" * 100, ()),  # Spans several blocks of xerial's snappy and of lz4.
        (20, "key", "{}", headers),
        (20, "{}", None, headers),
    ]
    records = []
    for copies, key, value, shape_headers in shapes:
        for _ in range(copies):
            offset = first_offset + len(records)
            texts = (text and text.replace("{}", compressible(offset)) for text in (key, value))
            records.append(Record(offset, AN_HOUR_AGO_MS + offset, *texts, shape_headers))
    return records
