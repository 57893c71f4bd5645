"""Copies the events exactly once: it reads in a group, and writes in transactions with offsets.

Each transaction also updates the table, and some are aborted on purpose. A copier that fails in
any way starts over as a new instance, as an application would.
"""

import sys
import time
from collections.abc import Callable
from contextlib import closing
from itertools import count

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition

from campaign.history import Broke, Transaction
from campaign.workload import COPIER_GROUP, COPIES, RETRY_S, TABLE, split

from .receiving import CLASSIC, Receiver, Stretches, name_of
from .sending import Sender
from .session import CALL_S, Session, Settings

ABORT_ONE_IN = 5
MOST_RECORDS = 1000
TIMEOUT_MS = 6000
# Fatal errors that the faults explain: a successor has the id, or the transaction timed out.
_FENCINGS = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)

_numbers = count()


def run(session: Session, transactional_id: str) -> None:
    while session.tick():
        receiver = Receiver(session, is_read_committed=True, group=COPIER_GROUP, settings=CLASSIC)
        with closing(receiver.consumer):
            try:
                Copier(session, transactional_id, receiver).run()
            except KafkaException as failure:
                error = failure.args[0]
                print(f"starting over after {error}", file=sys.stderr)
                if error.fatal() and error.code() not in _FENCINGS:
                    session.note(Broke(session.name, str(error)))


class Copier:
    def __init__(self, session: Session, transactional_id: str, receiver: Receiver) -> None:
        self._session, self._id, self._receiver = session, transactional_id, receiver
        self._sender = self._new_instance()

    def run(self) -> None:
        self._receiver.join()
        while self._session.tick():
            self._receiver.poll(most=MOST_RECORDS)
            if stretches := self._receiver.report():
                began = time.monotonic()
                is_committed = self._transact(stretches)
                # librdkafka lacks KIP-890, so only a new epoch keeps a delayed request of this
                # transaction out of the next. Its abort also frees the sequence numbers of records
                # that got no answer, which may have been written.
                if time.monotonic() - began >= RETRY_S:
                    self._sender = self._new_instance()
                if not is_committed:
                    self._rewind(stretches)

    def _new_instance(self) -> Sender:
        settings: Settings = {
            "transactional.id": self._id,
            "transaction.timeout.ms": TIMEOUT_MS,
            # Whatever its timeout, sending offsets waits for a group's coordinator that has gone,
            # until some connection opens or closes.
            "connections.max.idle.ms": 1500,
        }
        sender = Sender(self._session, settings)
        _retried(lambda: sender.producer.init_transactions(CALL_S))
        # Otherwise the first write waits for the client's next scan of its topics.
        for topic in (COPIES, TABLE):
            sender.producer.list_topics(topic.name, CALL_S)
        return sender

    def _transact(self, stretches: Stretches) -> bool:
        session, producer = self._session, self._sender.producer
        name = self._sender.transaction = f"{session.name}/{next(_numbers)}"
        # It is that of the generation that read the records, so that a later one can refuse it.
        membership = self._receiver.consumer.consumer_group_metadata()
        ends = [TopicPartition(*split(it), self._receiver.positions[it]) for it in stretches]
        producer.begin_transaction()
        try:
            self._write(stretches)
            _retried(lambda: producer.send_offsets_to_transaction(ends, membership, CALL_S))
            if session.random.randrange(ABORT_ONE_IN) != 0:
                session.note(Transaction(name, "committing"))
                _retried(lambda: producer.commit_transaction(CALL_S))
                session.note(Transaction(name, "committed"))
                return True
        except KafkaException as failure:
            if not failure.args[0].txn_requires_abort():
                raise
        self._abort(name)
        session.note(Transaction(name, "aborted"))
        return False

    def _abort(self, name: str) -> None:
        try:
            _retried(lambda: self._sender.producer.abort_transaction(CALL_S))
        except KafkaException as failure:
            # A coordinator that never heard of the transaction refuses to abort it, in Kafka too.
            is_unheard = failure.args[0].code() == KafkaError.INVALID_TXN_STATE
            if not is_unheard or self._sender.last_written == name:
                raise
            raise KafkaException(KafkaError(KafkaError.INVALID_TXN_STATE)) from failure

    def _write(self, stretches: Stretches) -> None:
        try:
            for stretch in stretches.values():
                for _, record in stretch:
                    index = self._session.random.randrange(COPIES.partition_count)
                    self._sender.send(COPIES, index, record)
            self._sender.update_table(self._id)
            self._sender.producer.flush(CALL_S)
        except KafkaException as failure:
            # The transaction has failed, and the next call on it tells how.
            if failure.args[0].code() not in (KafkaError._STATE, KafkaError._FATAL):
                raise

    def _rewind(self, stretches: Stretches) -> None:
        """Asks the broker, which must not show the offsets that were just aborted."""
        consumer = self._receiver.consumer
        for it in consumer.committed([TopicPartition(*split(it)) for it in stretches], CALL_S):
            if it.error is not None:
                raise KafkaException(it.error)
            offset = it.offset if it.offset >= 0 else OFFSET_BEGINNING
            consumer.seek(TopicPartition(it.topic, it.partition, offset))
            del self._receiver.positions[name_of(it)]


def _retried(call: Callable[[], object]) -> None:
    while True:
        try:
            call()
            return
        except KafkaException as failure:
            if not failure.args[0].retriable():
                raise
