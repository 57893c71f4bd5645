"""Writes events and updates the table, and never gives a record up."""

from campaign.workload import EVENTS

from .sending import Sender
from .session import Session

MOST_IN_A_BATCH = 4


def run(session: Session, codec: str) -> None:
    sender = Sender(session, {"compression.type": codec, "message.timeout.ms": 0})
    random = session.random
    while session.tick():
        index = random.randrange(EVENTS.partition_count)
        for _ in range(random.randint(1, MOST_IN_A_BATCH)):
            sender.send(EVENTS, index)
        if random.random() < 0.5:
            sender.update_table(codec)
        sender.producer.poll(0)
    sender.producer.flush()
