"""Each client writes in every codec; the broker stores it so; every client reads it back.

A writer sends its five codecs to one topic, one after another, so that a single read covers them
all. That keeps JVM starts few, and has the readers change codec within a fetch.
"""

from dataclasses import dataclass, replace

import pytest

from tests.harness.clients import CLIENTS, Client, Library
from tests.harness.records import Ack, Record, now_ms, varied_records
from tests.harness.segments import CODECS, Batch


@dataclass
class History:
    """What one writer sent, and what became of it."""

    writer: Client
    topic: str
    sent: dict[str, list[Record]]
    acks: dict[str, list[Ack] | None]
    written_during_ms: range
    read_before_restart: list[Record]
    stored: list[Batch]

    @property
    def all_sent(self) -> list[Record]:
        return [record for records in self.sent.values() for record in records]

    def assert_same(self, read: list[Record], sent: list[Record]) -> None:
        if not self.writer.writes_timestamps:
            assert [r.offset for r in read if r.timestamp not in self.written_during_ms] == []
            read, sent = ([replace(r, timestamp=0) for r in records] for records in (read, sent))
        assert read == sent


@pytest.fixture(scope="module", params=CLIENTS, ids=str)
def history(request, broker):
    """Writes, reads, and restarts the broker with a shard count other than its last."""
    writer = request.param
    topic = f"from-{writer}"
    sent, acks, end, began_ms = {}, {}, 0, now_ms()
    for codec in CODECS:
        sent[codec] = varied_records(end, null_header=writer.writes_null_headers)
        acks[codec] = writer.produce(broker, topic, sent[codec], codec=codec)
        end += len(sent[codec])
    during_ms = range(began_ms, now_ms() + 1)
    read = writer.consume(broker, topic, 0, end)
    with broker.stopped(shards_after=broker.shards % 3 + 1):
        stored = broker.stored_batches(topic)
    return History(writer, topic, sent, acks, during_ms, read, stored)


@pytest.mark.parametrize("codec", CODECS)
def test_writer_reads_back_what_it_wrote_at_the_acknowledged_offsets(history, codec):
    sent = history.sent[codec]
    history.assert_same(history.read_before_restart[sent[0].offset : sent[-1].offset + 1], sent)
    if isinstance(history.writer, Library):
        assert history.acks[codec] == [Ack(r.offset, r.timestamp) for r in sent]


def test_each_record_is_stored_once_in_the_codec_it_was_sent_in(history):
    stored = [(offset, batch.codec) for batch in history.stored for offset in batch.offsets]
    assert stored == [(r.offset, codec) for codec, records in history.sent.items() for r in records]


def test_writes_are_idempotent(history):
    """A client that can't get a producer id may go on without one, silently."""
    next_sequence = {}
    for batch in history.stored:
        assert batch.producer_id >= 0
        assert batch.base_sequence == next_sequence.get(batch.producer_id, 0)
        next_sequence[batch.producer_id] = batch.base_sequence + len(batch.offsets)


@pytest.mark.parametrize("reader", CLIENTS, ids=lambda reader: f"to-{reader}")
def test_every_client_reads_it_after_a_restart(broker, history, reader):
    sent = history.all_sent
    history.assert_same(reader.consume(broker, history.topic, 0, len(sent)), sent)
