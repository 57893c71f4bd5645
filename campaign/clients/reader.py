"""Reads every partition from its start, follows it for a while, and starts over."""

import math
import time
from contextlib import closing, suppress
from threading import Thread

from confluent_kafka import OFFSET_BEGINNING, KafkaException, TopicPartition

from campaign.history import Stalled
from campaign.workload import PARTITIONS, split

from .receiving import Receiver
from .session import CALL_S, Session, Settings

FOLLOWING_S = (10, 30)


def run(session: Session, isolation: str) -> None:
    reached: dict[str, int] = {}
    while session.tick():
        receiver = Receiver(session, is_read_committed=isolation == "committed")
        with suppress(KafkaException):
            _assign_starts(receiver, CALL_S)
            _follow(session, receiver, reached)
            reached = receiver.positions
        # librdkafka now and then never returns from this.
        closer = Thread(target=receiver.consumer.close, daemon=True)
        closer.start()
        closer.join(CALL_S)


def _follow(session: Session, receiver: Receiver, reached: dict[str, int]) -> None:
    deadline = math.inf
    while time.monotonic() < deadline and session.tick():
        receiver.poll()
        receiver.report()
        has_caught_up = all(receiver.positions[it] >= reached[it] for it in reached)
        if has_caught_up and deadline == math.inf:
            deadline = time.monotonic() + session.random.uniform(*FOLLOWING_S)


def read_whole(session: Session, is_read_committed: bool, patience_s: float) -> None:
    """For a cluster at rest, with no transaction open."""
    settings: Settings = {"enable.partition.eof": True}
    receiver = Receiver(session, is_read_committed=is_read_committed, settings=settings)
    _assign_starts(receiver, patience_s)
    deadline = time.monotonic() + patience_s
    with closing(receiver.consumer):
        while unfinished := set(PARTITIONS) - receiver.ended:
            if time.monotonic() > deadline:
                session.note(Stalled(f"the end of {', '.join(sorted(unfinished))}"))
                break
            receiver.poll(0.1)
        receiver.report(whole=receiver.ended)


def _assign_starts(receiver: Receiver, patience_s: float) -> None:
    """Left to itself, librdkafka may look for a start twice as a leader changes, and go back."""
    asked = [TopicPartition(*split(it), OFFSET_BEGINNING) for it in PARTITIONS]
    starts = receiver.consumer.offsets_for_times(asked, patience_s)
    if error := next((it.error for it in starts if it.error), None):
        raise KafkaException(error)
    receiver.consumer.assign([TopicPartition(it.topic, it.partition, it.offset) for it in starts])
    receiver.positions = dict.fromkeys(PARTITIONS, 0)
