"""A data folder of each release opens whole, and goes on working."""

import tarfile
from contextlib import contextmanager

import pytest

from tests.harness.admin import Admin
from tests.harness.broker import Broker
from tests.harness.released import COMMITTED_OFFSET, EVENTS, FLAGS, FOLDER, KEYS, PAID
from tests.harness.transactions import Entry, producer, read, write
from tests.harness.waiting import await_equal


@contextmanager
def opened(level, folder):
    with tarfile.open(FOLDER / f"level-{level}.tar.xz") as archive:
        archive.extractall(folder)
    broker = Broker(folder)
    broker.flags += FLAGS
    try:
        broker.start(shards=1)
        yield broker
        broker.stop()
    finally:
        broker.kill()


@pytest.mark.parametrize("level", [1, 2])
def test_records_and_settings_last(level, tmp_path):
    with opened(level, tmp_path) as broker:
        assert read(broker.address, "events") == [EVENTS]
        await_equal(lambda: read(broker.address, "latest"), [EVENTS[-KEYS:]])

        client = producer(broker.address, "events", transactional_id="new")
        client.begin_transaction()
        added = Entry(write(client, "events", "after"), None, "after")
        client.commit_transaction()
        broker.kill()
        broker.start(shards=2)
        assert added.offset == len(EVENTS)
        await_equal(lambda: read(broker.address, "events"), [[*EVENTS, added]])
        assert read(broker.address, "latest") == [EVENTS[-KEYS:]]


def test_offsets_and_transactions_last(tmp_path):
    with opened(2, tmp_path) as broker:
        assert Admin(broker.address).committed("billing") == {("events", 0): COMMITTED_OFFSET}
        written = read(broker.address, "paid", committed=False)
        assert [entry.value for entry in written[0]] == ["committed", "aborted", "open"]

        client = producer(broker.address, "paid", transactional_id="till")
        client.begin_transaction()
        added = Entry(write(client, "paid", "after"), None, "after")
        client.commit_transaction()
        await_equal(lambda: read(broker.address, "paid"), [[*PAID, added]])
