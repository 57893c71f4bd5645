"""With LogAppendTime, one reading of the broker's clock is in the reply, batch and index."""

from dataclasses import replace

import pytest

from tests.harness.clients import CLIENTS, FRANZ_GO, KAFKA_PYTHON, NO_OFFSET
from tests.harness.records import now_ms, plain_records
from tests.harness.segments import CODECS
from tests.harness.tools import create_topic

TOPIC = "stamped"
RECORDS_PER_CODEC = 10


@pytest.fixture(scope="module")
def stamped(broker):
    """Sends old records in every codec, and gives them with the times acknowledged."""
    create_topic(broker, TOPIC, config={"message.timestamp.type": "LogAppendTime"})
    records = []
    for codec in CODECS:
        sent = plain_records(range(len(records), len(records) + RECORDS_PER_CODEC))
        began_ms = now_ms()
        acks = KAFKA_PYTHON.produce(broker, TOPIC, sent, codec=codec)
        assert began_ms <= acks[0].timestamp <= acks[-1].timestamp <= now_ms()
        records += [
            replace(record, timestamp=ack.timestamp) for record, ack in zip(sent, acks, strict=True)
        ]
    return records


@pytest.mark.parametrize("reader", CLIENTS, ids=str)
def test_readers_see_the_acknowledged_time(broker, stamped, reader):
    assert reader.consume(broker, TOPIC, 0, len(stamped)) == stamped


def test_search_goes_by_the_acknowledged_time(broker, stamped):
    first_of_each_codec = stamped[::RECORDS_PER_CODEC]
    times = [r.timestamp for r in first_of_each_codec] + [stamped[-1].timestamp + 1]
    assert FRANZ_GO.offsets_for_times(broker, TOPIC, times) == [
        r.offset for r in first_of_each_codec
    ] + [NO_OFFSET]


def test_stored_batches_carry_the_acknowledged_time_and_keep_their_codec(broker, stamped):
    with broker.stopped():
        batches = broker.stored_batches(TOPIC)
    stored = [
        (offset, b.log_append_time, b.max_timestamp, b.codec)
        for b in batches
        for offset in b.offsets
    ]
    assert stored == [
        (r.offset, True, r.timestamp, CODECS[r.offset // RECORDS_PER_CODEC]) for r in stamped
    ]
