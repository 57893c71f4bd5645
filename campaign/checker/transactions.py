"""Readers of committed records see no others, and the copiers copy each event exactly once.

That they see all of a committed transaction is part of the rule for logs.
"""

import math
from collections.abc import Iterator

from campaign.history import Finished, Sent
from campaign.workload import EVENTS

from .facts import Facts, Finding


def check(facts: Facts) -> Iterator[Finding]:
    for read, sent in facts.committed_reads():
        if name := sent.transaction:
            text = f"{read.client} was given {sent.record} of {name} in {read.partition}"
            if name not in facts.committed:
                yield Finding("aborted read", f"{text}, which was not committed")
            elif read.at < facts.steps.get((name, "committing"), math.inf):
                yield Finding("aborted read", f"{text}, which was still open")

    copies: dict[str, Sent] = {}
    for sent in facts.all(Sent):
        if sent.source is None or sent.transaction not in facts.committed:
            continue
        if (first := copies.setdefault(sent.source, sent)) is not sent:
            text = f"{first.transaction} and {sent.transaction} both copied {sent.source}"
            yield Finding("repeated copy", text)
        if facts.all(Finished) and sent.record not in facts.offsets:
            text = f"{sent.transaction} was committed, and {sent.record} is nowhere"
            yield Finding("torn transaction", text)

    for partition in EVENTS.partitions if facts.all(Finished) else ():
        for offset, record in facts.logs[partition].items():
            if record not in copies:
                yield Finding("missing copy", f"nobody copied {record} at {partition}@{offset}")
