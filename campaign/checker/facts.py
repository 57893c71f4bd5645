"""A history, arranged for the rules: where each record is, and how each transaction ended."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar, cast

from campaign.history import Acknowledged, Event, Read, Sent, Transaction, Trimming

E = TypeVar("E", bound=Event)


@dataclass(frozen=True)
class Finding:
    kind: str
    text: str


class Facts:
    def __init__(self, events: Iterable[Event]) -> None:
        self._events: dict[type[Event], list[Event]] = defaultdict(list)
        for event in sorted(events, key=lambda event: event.at):
            self._events[type(event)].append(event)
        self.sent = {sent.record: sent for sent in self.all(Sent)}
        # When each transaction took each of its steps.
        self.steps = {(it.name, it.step): it.at for it in self.all(Transaction)}

        # The first word on each offset and on each record. Any other is a finding.
        self.logs: dict[str, dict[int, str]] = defaultdict(dict)
        self.offsets: dict[str, int] = {}
        for _, partition, offset, record in self.sightings():
            self.logs[partition].setdefault(offset, record)
            self.offsets.setdefault(record, offset)
        self._ordered = {partition: sorted(log) for partition, log in self.logs.items()}

        # A commit that got no answer counts once any of its records has been read as committed.
        self.committed = {name for name, step in self.steps if step == "committed"}
        for _, sent in self.committed_reads():
            name = sent.transaction
            if name and (name, "committing") in self.steps and (name, "aborted") not in self.steps:
                self.committed.add(name)

        self._trims: dict[str, list[Trimming]] = defaultdict(list)
        for trim in self.all(Trimming):
            self._trims[trim.partition].append(trim)

    def all(self, kind: type[E]) -> list[E]:
        """In the order of time."""
        return cast(list[E], self._events[kind])

    def sightings(self) -> Iterator[tuple[str, str, int, str]]:
        """Each client's word that a partition has a record at an offset."""
        for ack in self.all(Acknowledged):
            if ack.offset is not None:
                yield ack.client, ack.partition, ack.offset, ack.record
        for read in self.all(Read):
            for offset, record in zip(read.offsets, read.records, strict=True):
                yield read.client, read.partition, offset, record

    def committed_reads(self) -> Iterator[tuple[Read, Sent]]:
        for read in self.all(Read):
            if read.is_read_committed:
                yield from ((read, self.sent[it]) for it in read.records if it in self.sent)

    def counts(self, sent: Sent) -> bool:
        """Whether the record, if it is in the log, is one for readers of committed records."""
        return sent.transaction is None or sent.transaction in self.committed

    def known_offsets(self, partition: str, start: int, end: float) -> list[int]:
        ordered = self._ordered.get(partition, [])
        return ordered[bisect_left(ordered, start) : bisect_left(ordered, end)]

    def trimmed_to(self, partition: str, at: float) -> int:
        return max((trim.offset for trim in self._trims[partition] if trim.at <= at), default=0)
