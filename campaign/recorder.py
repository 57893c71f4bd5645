"""Writes the history as it happens, and knows how far each client has got."""

import threading
from collections import Counter, defaultdict
from typing import TextIO

from .history import Acknowledged, Broke, Commit, Event, Read, Stalled, Transaction, encode
from .workload import COPIER_GROUP, EVENTS, GROUPS

# Who is to go on, and in which partition. That is a group, or else a client's seat.
Goal = tuple[str, str]


def seat_of(client: str) -> str:
    """A client that takes a killed one's seat has the same name, but for the number at its end."""
    return client.rpartition(".")[0]


class Recorder:
    """Any thread may use it."""

    def __init__(self, file: TextIO) -> None:
        self.has_failure = False
        self._file = file
        self._lock = threading.Lock()
        self._moved_at: dict[Goal, float] = defaultdict(float)
        # The offset below which each group has committed, and each reader has read.
        self._reached: Counter[Goal] = Counter()
        # What each copier has read for the transaction that it is in.
        self._copying: dict[str, list[Read]] = defaultdict(list)

    def note(self, event: Event) -> None:
        with self._lock:
            self._file.write(encode(event))
            match event:
                case Acknowledged():
                    self._moved_at[seat_of(event.client), event.partition] = event.at
                case Read(group=None) if event.offsets:
                    goal = seat_of(event.client), event.partition
                    self._advance(goal, event.offsets[-1] + 1, event.at)
                case Read() if event.group == COPIER_GROUP:
                    self._copying[event.client].append(event)
                case Transaction(step="committed" | "aborted"):
                    self._end_copying(event)
                case Commit(is_acknowledged=True):
                    self._advance((event.group, event.partition), event.offset, event.at)
                case Broke() | Stalled():
                    self.has_failure = True

    def still_since(self, goals: list[Goal], moment: float) -> list[Goal]:
        with self._lock:
            return [goal for goal in goals if self._moved_at[goal] < moment]

    def reached(self, who: str, partition: str) -> int:
        with self._lock:
            return self._reached[who, partition]

    def consumed(self, readers: list[str], partition: str) -> int:
        """The offset below which the readers and the groups need nothing."""
        groups = GROUPS if partition in EVENTS.partitions else ()
        return min(self.reached(who, partition) for who in (*readers, *groups))

    def _advance(self, goal: Goal, offset: int, at: float) -> None:
        if offset > self._reached[goal]:
            self._reached[goal], self._moved_at[goal] = offset, at

    def _end_copying(self, end: Transaction) -> None:
        reads = self._copying.pop(end.name.rpartition("/")[0], [])
        for read in reads if end.step == "committed" else ():
            self._advance((COPIER_GROUP, read.partition), read.offsets[-1] + 1, end.at)
