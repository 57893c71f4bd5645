"""In a soak, no node's memory, descriptors or disk go on growing.

The first third of the time is for caches to fill. The last third is held against the second, by
their medians, since faults and trims make single samples jump.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from campaign.history import Began, Usage

from .facts import Facts, Finding

# What each measure may grow by: a share of itself, and an amount.
ALLOWANCES = {"memory_mib": (0.03, 1), "descriptors": (0.05, 4), "disk_mib": (0.05, 4)}
LEAST_SAMPLES_IN_A_THIRD = 5


@dataclass(frozen=True)
class Trend:
    node: int
    measure: str
    middle: float
    last: float

    def is_flat(self) -> bool:
        share, amount = ALLOWANCES[self.measure]
        return self.last <= self.middle * (1 + share) + amount


def trends(facts: Facts) -> list[Trend]:
    """Is empty if there are too few samples."""
    samples, found = facts.all(Usage), []
    for node in sorted({it.node for it in samples}):
        start, third = samples[0].at, (samples[-1].at - samples[0].at) / 3
        own = [it for it in samples if it.node == node]
        middle = [it for it in own if third <= it.at - start < 2 * third]
        last = [it for it in own if 2 * third <= it.at - start]
        if min(len(middle), len(last)) < LEAST_SAMPLES_IN_A_THIRD:
            return []
        for measure in ALLOWANCES:
            medians = (median(getattr(it, measure) for it in part) for part in (middle, last))
            found.append(Trend(node, measure, *medians))
    return found


def check(facts: Facts) -> Iterator[Finding]:
    if not any(began.is_soak for began in facts.all(Began)):
        return
    if not (found := trends(facts)):
        yield Finding("unfinished", "the soak has too few rounds to show a trend")
    for it in found:
        if not it.is_flat():
            text = f"{it.measure} of node {it.node} went from {it.middle:.1f} to {it.last:.1f}"
            yield Finding("growth", text)
