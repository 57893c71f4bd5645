"""What a campaign saw, as events, and their form in a file: one line of JSON each.

Times are seconds on the monotonic clock, which all of a campaign's processes share. The order of
the lines means nothing. A partition is named `TOPIC-INDEX`, and a record by its mark.
"""

import json
import time
from dataclasses import dataclass, field
from typing import Literal

VERSION = 1


@dataclass(frozen=True)
class Event:
    at: float = field(default_factory=time.monotonic, kw_only=True)


@dataclass(frozen=True)
class Began(Event):
    seed: int
    is_soak: bool
    # The wall clock, by which the nodes write their logs.
    utc: str
    version: int = VERSION


@dataclass(frozen=True)
class Sent(Event):
    """Is noted before the client library is given the record."""

    client: str
    partition: str
    record: str
    # Only in a compacted topic.
    key: str | None = None
    is_tombstone: bool = False
    transaction: str | None = None
    # The record that this is a copy of.
    source: str | None = None


@dataclass(frozen=True)
class Acknowledged(Event):
    client: str
    partition: str
    record: str
    # librdkafka gives none if it was the answer to a later batch that told of this one.
    offset: int | None


@dataclass(frozen=True)
class Transaction(Event):
    """`committing` is noted before the request, and the other two after its answer."""

    name: str
    step: Literal["committing", "committed", "aborted"]


@dataclass(frozen=True)
class Read(Event):
    """A stretch of a partition that one consumer was given, with no seek in it."""

    client: str
    partition: str
    # The offset that the stretch was to begin at. A group's member is not told its first.
    start: int | None
    offsets: list[int]
    records: list[str]
    is_read_committed: bool
    group: str | None = None
    # It went to the end of a partition that nobody writes any more.
    is_whole: bool = False


@dataclass(frozen=True)
class Commit(Event):
    """A group's offset. It is noted before the request, and again if that succeeds."""

    group: str
    partition: str
    offset: int
    began: float
    is_acknowledged: bool


@dataclass(frozen=True)
class OffsetFetched(Event):
    group: str
    partition: str
    # Negative if the group has none.
    offset: int
    began: float


@dataclass(frozen=True)
class Trimming(Event):
    """Is noted before the records below `offset` are deleted."""

    partition: str
    offset: int


@dataclass(frozen=True)
class Struck(Event):
    fault: str
    target: str


@dataclass(frozen=True)
class Healed(Event):
    fault: str


@dataclass(frozen=True)
class Recovered(Event):
    """The cluster is healthy, and every client has gone on in every partition."""

    took_s: float
    # The round's faults that were seen to do what they are for.
    effective: list[str]
    # What was waited for last.
    slowest: str = ""


@dataclass(frozen=True)
class Stalled(Event):
    awaited: str


@dataclass(frozen=True)
class Broke(Event):
    """A node or a client ended or failed, and no fault explains it."""

    who: str
    how: str


@dataclass(frozen=True)
class Usage(Event):
    node: int
    memory_mib: float
    descriptors: int
    disk_mib: float


@dataclass(frozen=True)
class Finished(Event):
    """Everything has been read once more, from the cluster and from each node's disk."""


_KINDS = {kind.__name__: kind for kind in Event.__subclasses__()}


def encode(event: Event) -> str:
    return json.dumps({"event": type(event).__name__, **vars(event)}, separators=(",", ":")) + "\n"


def decode(line: str) -> Event:
    """Raises `ValueError` for anything but an event of this version."""
    try:
        fields = json.loads(line)
        event = _KINDS[fields.pop("event")](**fields)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError(f"not an event: {line.strip()[:100]!r}") from None
    if isinstance(event, Began) and event.version != VERSION:
        raise ValueError(f"the history has version {event.version}, and this reads {VERSION}")
    return event
