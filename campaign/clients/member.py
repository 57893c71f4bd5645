"""Reads the events in a group, commits one partition at a time, and asks for all of them back."""

import sys
import time
from contextlib import closing, suppress
from itertools import count

from confluent_kafka import KafkaException, TopicPartition

from campaign.history import Commit, OffsetFetched
from campaign.workload import RETRY_S, split

from .receiving import CLASSIC, Receiver, name_of
from .session import Session, Settings

PROTOCOLS: dict[str, Settings] = {
    "classic": CLASSIC | {"partition.assignment.strategy": "cooperative-sticky"},
    "consumer": {"group.protocol": "consumer"},
}
COMMIT_ONE_TICK_IN = 3

_turns = count()


def run(session: Session, group: str) -> None:
    while session.tick():
        settings = PROTOCOLS[group]
        receiver = Receiver(session, is_read_committed=False, group=group, settings=settings)
        with closing(receiver.consumer):
            try:
                _take_part(session, receiver, group)
            except KafkaException as failure:
                print(f"starting over after {failure}", file=sys.stderr)


def _take_part(session: Session, receiver: Receiver, group: str) -> None:
    receiver.join()
    while session.tick():
        receiver.poll()
        receiver.report()
        if receiver.positions and session.random.randrange(COMMIT_ONE_TICK_IN) == 0:
            with suppress(KafkaException):
                _commit_and_fetch(session, receiver, group)


def _commit_and_fetch(session: Session, receiver: Receiver, group: str) -> None:
    """The commit shows that the coordinator is current. One that is cut off may have old offsets.

    It leaves the other partitions alone, so it does not hide the loss of their commits.
    """
    owned = sorted(receiver.positions.items())
    partition, offset = owned[next(_turns) % len(owned)]
    began = time.monotonic()
    session.note(Commit(group, partition, offset, began, is_acknowledged=False))
    offsets = [TopicPartition(*split(partition), offset)]
    [answer] = receiver.consumer.commit(offsets=offsets, asynchronous=False)
    if answer.error is not None:
        return
    session.note(Commit(group, partition, offset, began, is_acknowledged=True))

    began = time.monotonic()
    asked = [TopicPartition(*split(it)) for it in receiver.positions]
    for answer in receiver.consumer.committed(asked, RETRY_S):
        if answer.error is None:
            session.note(OffsetFetched(group, name_of(answer), answer.offset, began))
