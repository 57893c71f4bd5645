"""Settings that change what becomes of the very next write."""

from contextlib import closing

import pytest

from tests.harness.admin import Admin
from tests.harness.clients import CLIENTS, FRANZ_GO
from tests.harness.process import CommandError
from tests.harness.records import plain_records, varied_records
from tests.harness.segments import CODECS
from tests.harness.tools import run_tool
from tests.harness.wire import MESSAGE_TOO_LARGE, Connection, RefusedError, batch_of, served_batches

TOPIC = "recompressed"


@pytest.fixture(scope="module")
def written(broker):
    """Records that were sent in each codec under each `compression.type`, with the codec due."""
    admin, written = Admin(broker.address), []
    admin.create_topic(TOPIC, 1)
    for setting in ("uncompressed", *CODECS[1:], "producer"):
        admin.configure(TOPIC, {"compression.type": setting})
        for sent in CODECS:
            # Records that span a codec's blocks are slow to pass to every client.
            records = (
                varied_records(len(written), null_header=True)
                if sent == "none"
                else plain_records(range(len(written), len(written) + 3))
            )
            FRANZ_GO.produce(broker, TOPIC, records, codec=sent)
            due = {"uncompressed": "none", "producer": sent}.get(setting, setting)
            written += [(record, due) for record in records]
    return written


def test_each_batch_has_the_codec_that_was_set_when_it_came(broker, written):
    batches = served_batches(broker.address, TOPIC)
    served = [(offset, batch.codec) for batch in batches for offset in batch.offsets]
    assert served == [(record.offset, codec) for record, codec in written]
    assert min(batch.producer_id for batch in batches) >= 0


@pytest.mark.parametrize("reader", CLIENTS, ids=str)
def test_every_client_reads_what_the_broker_recompressed(broker, written, reader):
    assert reader.consume(broker, TOPIC, 0, len(written)) == [record for record, _ in written]


def test_the_size_limit_moves_under_an_open_connection(broker):
    admin, batch = Admin(broker.address), batch_of(1_100_000, seed=1)
    size = 16 + len(batch)
    admin.create_topic("limited", 1)

    def alter_default(*flags):
        run_tool(broker, "ConfigCommand", "--alter", "--broker-defaults", *flags)

    with closing(Connection(broker.address)) as connection:

        def assert_refused():
            with pytest.raises(RefusedError) as refusal:
                connection.produce("limited", 0, batch)
            assert refusal.value.code == MESSAGE_TOO_LARGE

        assert_refused()
        alter_default("--add-config", "message.max.bytes=2000000")
        assert connection.produce("limited", 0, batch) == 0
        alter_default("--delete-config", "message.max.bytes")
        assert_refused()
        admin.configure("limited", {"max.message.bytes": size})
        assert connection.produce("limited", 0, batch) == 1
        admin.configure("limited", {"max.message.bytes": size - 1})
        assert_refused()
        assert connection.read_all("limited", 0) == [batch, batch]


def test_the_size_limit_holds_after_recompression(broker):
    admin, records = Admin(broker.address), plain_records(range(20))
    admin.create_topic("inflated", 1, {"max.message.bytes": 4000})
    FRANZ_GO.produce(broker, "inflated", records, codec="zstd")
    admin.configure("inflated", {"compression.type": "uncompressed"})
    with pytest.raises(CommandError, match="MESSAGE_TOO_LARGE"):
        FRANZ_GO.produce(broker, "inflated", records, codec="zstd")
    assert admin.offsets("inflated") == (0, len(records))
