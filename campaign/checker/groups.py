"""A group's offset is the last that was committed, and its members together read every event."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from campaign.history import Commit, Finished, OffsetFetched, Read
from campaign.workload import EVENTS, MEMBER_GROUPS, RETRY_S

from .facts import Facts, Finding

NO_OFFSET = -1


class Register:
    """The commits of one group for one partition."""

    def __init__(self, commits: list[Commit]) -> None:
        acknowledged = [commit for commit in commits if commit.is_acknowledged]
        self._answered = [commit.at for commit in acknowledged]
        self._latest_began = list(accumulate((commit.began for commit in acknowledged), max))
        # A request that failed, or that may have been sent twice, can take effect at any time.
        ends = {it.began: it.at for it in acknowledged if it.at - it.began < RETRY_S}
        self._spans: dict[int, list[tuple[float, float]]] = defaultdict(list)
        self._spans[NO_OFFSET].append((-math.inf, -math.inf))
        for commit in commits:
            self._spans[commit.offset].append((commit.began, ends.get(commit.began, math.inf)))

    def allows(self, fetched: OffsetFetched) -> bool:
        """Whether some commit of that offset can have been the last before the fetch."""
        before = bisect_left(self._answered, fetched.began)
        overwritten_until = self._latest_began[before - 1] if before else -math.inf
        spans = self._spans[max(fetched.offset, NO_OFFSET)]
        return any(began < fetched.at and ended >= overwritten_until for began, ended in spans)


def check(facts: Facts) -> Iterator[Finding]:
    commits: dict[tuple[str, str], list[Commit]] = defaultdict(list)
    for commit in facts.all(Commit):
        commits[commit.group, commit.partition].append(commit)
    registers = defaultdict(lambda: Register([]), {it: Register(commits[it]) for it in commits})
    for fetched in facts.all(OffsetFetched):
        if not registers[fetched.group, fetched.partition].allows(fetched):
            text = f"{fetched.group} was told {fetched.partition}@{fetched.offset}"
            yield Finding("wrong committed offset", f"{text}, which was not its last commit")

    if facts.all(Finished):
        yield from _check_coverage(facts)


def _check_coverage(facts: Facts) -> Iterator[Finding]:
    for group in MEMBER_GROUPS:
        seen = {it for read in facts.all(Read) if read.group == group for it in read.records}
        for partition in EVENTS.partitions:
            for offset, record in facts.logs[partition].items():
                if record not in seen:
                    text = f"no member of {group} was given {record} at {partition}@{offset}"
                    yield Finding("skipped by a group", text)
