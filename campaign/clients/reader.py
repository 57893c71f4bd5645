"""Reads every partition from its start, follows it for a while, and starts over."""

import math
import time
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from campaign.history import Stalled
from campaign.workload import PARTITIONS, split

from .receiving import Receiver
from .session import Session, Settings

FOLLOWING_S = (10, 30)


def run(session: Session, isolation: str) -> None:
    reached: dict[str, int] = {}
    while True:
        receiver = _from_start(session, isolation == "committed", {})
        deadline = math.inf
        with closing(receiver.consumer):
            while time.monotonic() < deadline:
                if not session.tick():
                    return
                receiver.poll()
                receiver.report()
                has_caught_up = all(receiver.positions[it] >= reached[it] for it in reached)
                if has_caught_up and deadline == math.inf:
                    deadline = time.monotonic() + session.random.uniform(*FOLLOWING_S)
        reached = receiver.positions


def read_whole(session: Session, is_read_committed: bool, patience_s: float) -> None:
    """For a cluster at rest, with no transaction open."""
    receiver = _from_start(session, is_read_committed, {"enable.partition.eof": True})
    deadline = time.monotonic() + patience_s
    with closing(receiver.consumer):
        while unfinished := set(PARTITIONS) - receiver.ended:
            if time.monotonic() > deadline:
                session.note(Stalled(f"the end of {', '.join(sorted(unfinished))}"))
                break
            receiver.poll(0.1)
        receiver.report(whole=receiver.ended)


def _from_start(session: Session, is_read_committed: bool, settings: Settings) -> Receiver:
    receiver = Receiver(session, is_read_committed=is_read_committed, settings=settings)
    receiver.consumer.assign([TopicPartition(*split(it), OFFSET_BEGINNING) for it in PARTITIONS])
    receiver.positions = dict.fromkeys(PARTITIONS, 0)
    return receiver
