"""Each partition is one sequence of the records that were sent, and every reader gets all of it.

A record that was acknowledged or read once must stay, unless it was trimmed or compacted.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

from campaign.history import Acknowledged, Finished, Read, Sent

from .compaction import Compaction
from .facts import Facts, Finding


def check(facts: Facts) -> Iterator[Finding]:
    yield from _check_places(facts)
    yield from _check_order_of_writes(facts)
    compaction = Compaction(facts)
    if facts.all(Finished):
        yield from _check_unplaced(facts, compaction)
    for read in facts.all(Read):
        yield from _check_order_of_read(read)
        for offset, sent in missing_from(facts, read):
            yield from _check_absence(facts, compaction, read, offset, sent)


def missing_from(facts: Facts, read: Read) -> Iterator[tuple[int, Sent]]:
    """The records in a read's stretch that it was not given, and that were not trimmed."""
    if not read.offsets and not read.is_whole:
        return
    start = read.offsets[0] if read.start is None else read.start
    end = math.inf if read.is_whole else read.offsets[-1]
    given, log = set(read.offsets), facts.logs[read.partition]
    start = max(start, facts.trimmed_to(read.partition, read.at))
    for offset in facts.known_offsets(read.partition, start, end):
        if offset not in given and log[offset] in facts.sent:
            yield offset, facts.sent[log[offset]]


def _check_places(facts: Facts) -> Iterator[Finding]:
    for client, partition, offset, record in facts.sightings():
        sent, first = facts.sent.get(record), facts.logs[partition][offset]
        if sent is None or sent.partition != partition:
            text = f"{client} read {record} at {partition}@{offset}, and nobody sent that there"
            yield Finding("invented record", text)
        elif first != record:
            yield Finding("lost record", f"{first} at {partition}@{offset} gave way to {record}")
        elif facts.offsets[record] != offset:
            text = f"{record} is at {partition}@{facts.offsets[record]} and at {offset}"
            yield Finding("repeated record", text)


def _check_unplaced(facts: Facts, compaction: Compaction) -> Iterator[Finding]:
    """A record that was acknowledged with no offset must turn up. None is trimmed unread."""
    for ack in facts.all(Acknowledged):
        sent = facts.sent[ack.record]
        if ack.record not in facts.offsets and facts.counts(sent) and not compaction.may_take(sent):
            yield Finding("lost record", f"{ack.record} was acknowledged, and is not in the log")


def _check_order_of_writes(facts: Facts) -> Iterator[Finding]:
    last: dict[tuple[str, str], str] = {}
    for sent in facts.all(Sent):
        if sent.record in facts.offsets:
            earlier = last.get((sent.client, sent.partition))
            if earlier and facts.offsets[earlier] > facts.offsets[sent.record]:
                text = f"{sent.record} at {sent.partition}@{facts.offsets[sent.record]} "
                yield Finding("reordered records", text + f"overtook {earlier}")
            last[sent.client, sent.partition] = sent.record


def _check_order_of_read(read: Read) -> Iterator[Finding]:
    for before, offset in pairwise([(read.start or 0) - 1, *read.offsets]):
        if offset <= before:
            text = f"{read.client} was given {read.partition}@{offset} after {before}"
            yield Finding("reordered records", text)


def _check_absence(
    facts: Facts, compaction: Compaction, read: Read, offset: int, sent: Sent
) -> Iterator[Finding]:
    is_compacted = sent.key is not None
    if not facts.counts(sent) and (read.is_read_committed or is_compacted):
        return
    text = f"{read.client} was not given {sent.record} at {read.partition}@{offset}"
    if is_compacted:
        if objection := compaction.objection(read, offset, sent):
            yield Finding("wrong compaction", f"{text}, {objection}")
    elif sent.transaction and read.is_read_committed:
        yield Finding("torn transaction", f"{text}, though {sent.transaction} was committed")
    else:
        yield Finding("lost record", text)
