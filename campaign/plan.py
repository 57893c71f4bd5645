"""Which faults strike which node and when. The seed alone decides, so it is free of I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

from .workload import NODES

# Faults start within this time of each other.
SPREAD_S = 1.5
# Shorter than a node's session, longer, and longer than a follower may lag.
LENGTHS_S = ((0.1, 1.0), (1.5, 3.5), (1.5, 3.5), (1.5, 3.5), (5.5, 9.0))
# Long enough for any fault to take effect, and no longer.
BRISK_LENGTH_S = (2.0, 2.5)
BRISK_AT_ONCE = len(NODES)
MOST_AT_ONCE = 3


@dataclass(frozen=True)
class Entry:
    fault: str
    node: int
    start_s: float
    end_s: float
    # For the fault's own choices.
    seed: int


def rounds(faults: Sequence[str], seed: int, is_brisk: bool) -> Iterator[list[Entry]]:
    """Deals from a shuffled deck, so that each kind strikes once before any strikes again."""
    random = Random(seed)
    while True:
        deck = random.sample(faults, len(faults))
        while deck:
            count = BRISK_AT_ONCE if is_brisk else random.randint(1, MOST_AT_ONCE)
            dealt, deck = deck[:count], deck[count:]
            yield round_of(dealt, random, is_brisk)


def round_of(faults: Sequence[str], random: Random, is_brisk: bool) -> list[Entry]:
    """A brisk one gives each fault a node of its own, so that they do not hide each other."""
    choose = random.sample if is_brisk else random.choices
    entries = []
    for fault, node in zip(faults, choose(NODES, k=len(faults)), strict=True):
        start_s = random.uniform(0, SPREAD_S)
        length_s = random.uniform(*(BRISK_LENGTH_S if is_brisk else random.choice(LENGTHS_S)))
        entries.append(Entry(fault, node, start_s, start_s + length_s, random.getrandbits(32)))
    return entries
