"""An idempotent producer that makes up records, and reports each before and after it is sent."""

from itertools import count

from confluent_kafka import KafkaError, Message, Producer

from campaign.history import Acknowledged, Broke, Sent
from campaign.workload import NAME_HEADER, RETRY_S, TABLE, Topic, mark, partition_of

from .session import Session, Settings

# Such a record bypasses the journal.
LARGE_BYTES = 140_000
LARGE_ONE_IN = 600
KEYS = 100
TOMBSTONE_ONE_IN = 3

_numbers = count()


class Sender:
    def __init__(self, session: Session, settings: Settings) -> None:
        self._session = session
        reliable: Settings = {"enable.idempotence": True, "request.timeout.ms": int(RETRY_S * 1000)}
        self.producer = Producer(session.settings() | reliable | settings)
        self.transaction: str | None = None
        self.last_written: str | None = None
        """The last transaction of which a record was acknowledged."""

    def send(self, topic: Topic, index: int, source: str | None = None) -> None:
        random = self._session.random
        is_large = random.randrange(LARGE_ONE_IN) == 0
        value = random.randbytes(LARGE_BYTES if is_large else random.randrange(400))
        self._send(topic, index, None, value, source)

    def update_table(self, owner: str) -> None:
        """Some keys change all the time, and others stay or stay deleted for a minute."""
        random = self._session.random
        number = int(KEYS * random.random() ** 3)
        is_tombstone = random.randrange(TOMBSTONE_ONE_IN) == 0
        value = None if is_tombstone else random.randbytes(random.randrange(200))
        self._send(TABLE, number % TABLE.partition_count, f"{owner}/{number}", value, None)

    def _send(
        self, topic: Topic, index: int, key: str | None, value: bytes | None, source: str | None
    ) -> None:
        client, note, transaction = self._session.name, self._session.note, self.transaction
        name = f"{client}/{next(_numbers)}".encode()
        raw_key = None if key is None else key.encode()
        partition, record = partition_of(topic.name, index), mark(name, raw_key, value)

        def report(error: KafkaError | None, message: Message) -> None:
            if error is None:
                self.last_written = transaction
                note(Acknowledged(client, partition, record, message.offset()))
            elif transaction is None:
                note(Broke(client, f"{record} in {partition} got {error}"))

        note(Sent(client, partition, record, key, value is None, transaction, source))
        self.producer.produce(
            topic.name, value, raw_key, index, on_delivery=report, headers=[(NAME_HEADER, name)]
        )
