"""Finding a record in the middle of a batch, by time and by offset, in every codec."""

import pytest

from tests.harness.clients import CLIENTS, CONSOLE, FRANZ_GO, NO_OFFSET
from tests.harness.records import AN_HOUR_AGO_MS, Record, compressible
from tests.harness.segments import CODECS

TOPIC = "seek"

# Each codec has one batch, a second after the last. Its records have these times in that second.
TIMES_IN_BATCH_MS = (100, 200, 500, 300, 500, 600, 400)
BATCH_RECORDS = len(TIMES_IN_BATCH_MS)

# name: (time within the batch's second, the place in the batch of the first record at or after it)
SEARCHES = {
    "before the batch": (0, 0),
    "exact match": (200, 1),
    "between two records": (101, 1),
    "a later time comes before the exact match": (300, 2),
    "the first of two equal times": (500, 2),
    "the greatest time is not the last": (600, 5),
    "after the batch": (601, BATCH_RECORDS),
}


def time_ms(batch: int, within_ms: int) -> int:
    return AN_HOUR_AGO_MS + batch * 1000 + within_ms


@pytest.fixture(scope="module")
def records(broker):
    records, batches = [], []
    for batch, codec in enumerate(CODECS):
        offsets = range(len(records), len(records) + BATCH_RECORDS)
        for offset, within_ms in zip(offsets, TIMES_IN_BATCH_MS, strict=True):
            records.append(Record(offset, time_ms(batch, within_ms), None, compressible(offset)))
        FRANZ_GO.produce(broker, TOPIC, records[offsets.start :], codec=codec)
        batches.append((offsets, codec))
    with broker.stopped():
        stored = [(batch.offsets, batch.codec) for batch in broker.stored_batches(TOPIC)]
    assert stored == batches, "these tests need one batch for each codec"
    return records


@pytest.mark.parametrize("client", CLIENTS, ids=str)
def test_search_by_time_gives_the_first_record_at_or_after_it(broker, records, client):
    times, expected = {}, {}
    for batch, codec in enumerate(CODECS):
        for name, (within_ms, place) in SEARCHES.items():
            offset = batch * BATCH_RECORDS + place
            times[codec, name] = time_ms(batch, within_ms)
            expected[codec, name] = offset if offset < len(records) else NO_OFFSET
    # Each search costs the console tools a new client.
    cases = (
        [("zstd", "between two records"), ("zstd", "after the batch")]
        if client is CONSOLE
        else list(times)
    )

    found = client.offsets_for_times(broker, TOPIC, [times[case] for case in cases])

    assert dict(zip(cases, found, strict=True)) == {case: expected[case] for case in cases}


@pytest.mark.parametrize("reader", CLIENTS, ids=str)
def test_reading_starts_inside_a_compressed_batch(broker, records, reader):
    rest = records[BATCH_RECORDS + 3 :]
    assert reader.consume(broker, TOPIC, rest[0].offset, len(rest)) == rest
