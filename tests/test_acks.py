"""Writes that ask for less than acks=all, and so go without idempotence."""

import pytest

from tests.harness.clients import CLIENTS, FRANZ_GO, Library
from tests.harness.records import plain_records


@pytest.mark.parametrize("acks", ["0", "1"])
@pytest.mark.parametrize("writer", CLIENTS, ids=str)
def test_records_arrive_in_order(broker, writer, acks):
    topic = f"{writer}-acks-{acks}"
    first, *rest = sent = plain_records(range(200))
    # With acks=0 a writer can't learn that it came before its topic was ready.
    FRANZ_GO.produce(broker, topic, [first])

    acknowledged = writer.produce(broker, topic, rest, acks=acks)

    read = FRANZ_GO.consume(broker, topic, 0, len(sent))
    assert [(r.offset, r.key, r.value) for r in read] == [(r.offset, r.key, r.value) for r in sent]
    if acks == "1" and isinstance(writer, Library):
        assert [ack.offset for ack in acknowledged] == [r.offset for r in rest]
