"""A Kafka Streams application is exact while it and each of three nodes are killed."""

import shutil
from collections import Counter, defaultdict
from itertools import chain

from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from tests.harness import programs
from tests.harness.admin import Admin
from tests.harness.clients import FRANZ_GO
from tests.harness.cluster import running_cluster
from tests.harness.process import TIMEOUT_S
from tests.harness.records import AN_HOUR_AGO_MS
from tests.harness.transactions import (
    CLUSTER_SETTINGS,
    consumer,
    create_topics,
    is_stable,
    producer,
    read,
    read_with,
)
from tests.harness.workers import working_crew

PARTITIONS = 2
INPUTS, OUTPUTS = ("orders", "payments"), ("paid", "counts")
STORES = ("join-this-join-store", "join-other-join-store", "count")
JOIN_WINDOW_MS, COUNT_WINDOW_MS = 10_000, 60_000
CUSTOMERS, WINDOWS = 7, 5


class Shop:
    """Writes the input, and works out what must come of it."""

    def __init__(self, bootstrap):
        self.paid, self.counts = {}, Counter()
        self._producer = producer(bootstrap, *INPUTS)
        self._orders = 0
        self._held_back = []
        self._errors = []

    def sell(self):
        """Some orders and payments get their other half only at the end, and some never match."""
        number, self._orders = self._orders, self._orders + 1
        key, customer = f"order-{number}", f"customer-{number % CUSTOMERS}"
        # Every window is added to throughout, so a count that is restored wrongly shows.
        ordered_ms = AN_HOUR_AGO_MS + number * 7919 % (WINDOWS * COUNT_WINDOW_MS)
        is_in_time = number % 11 != 0
        paid_ms = ordered_ms + JOIN_WINDOW_MS + (0 if is_in_time else 1)
        halves = [("orders", key, customer, ordered_ms), ("payments", key, str(number), paid_ms)]
        if number % 3 == 0:
            self._held_back.append(halves.pop(number % 2))
        self._write(halves)
        if is_in_time:
            self.paid[key] = f"{customer} {number}"
            self.counts[f"{customer}@{paid_ms - paid_ms % COUNT_WINDOW_MS}"] += 1

    def close(self):
        """Gives the number of records in each input topic."""
        self._write(self._held_back)
        assert self._producer.flush(TIMEOUT_S) == 0
        assert not any(self._errors)
        return self._orders

    def _write(self, records):
        for topic, key, value, time_ms in records:
            self._producer.produce(topic, value, key, timestamp=time_ms, on_delivery=self._note)
        self._producer.poll(0)

    def _note(self, error, _record):
        self._errors.append(error)


class Run:
    def __init__(self, bootstrap, crew, watcher):
        self.shop = Shop(bootstrap)
        self.state = crew.folder / "state"
        self._bootstrap, self._crew, self._watcher = bootstrap, crew, watcher
        self._counted = 0
        watcher.assign([TopicPartition("counts", p, OFFSET_BEGINNING) for p in range(PARTITIONS)])

    def start(self, name):
        java, *rest = programs.java_streams()
        # RocksDB unpacks its library there, and a killed JVM leaves it behind.
        scratch = f"-Djava.io.tmpdir={self._crew.folder}"
        return self._crew.start(name, java, scratch, *rest, self._bootstrap, self.state)

    def counted(self):
        """The changes of a count that have been committed."""
        while (record := self._watcher.poll(0)) is not None:
            self._counted += record.error() is None
        return self._counted

    def sell_until(self, is_reached, goal):
        def sell_and_check():
            for _ in range(3):
                self.shop.sell()
            return is_reached()

        self._crew.wait_until(sell_and_check, goal)

    def carry_on(self):
        """Waits for more counts than the input so far can give."""
        mark = self.shop.counts.total()
        self.sell_until(lambda: self.counted() > mark, f"over {mark} counts")


def pairs(partitions):
    return [(entry.key, entry.value) for entry in chain.from_iterable(partitions)]


def test_a_join_and_a_windowed_count_are_exact():
    with (
        running_cluster(3, CLUSTER_SETTINGS) as cluster,
        working_crew() as crew,
        consumer(cluster.bootstrap) as watcher,
    ):
        bootstrap = cluster.bootstrap
        create_topics(bootstrap, *INPUTS, *OUTPUTS, partitions=PARTITIONS)
        run = Run(bootstrap, crew, watcher)
        first = run.start("first")
        cluster.kill_in_turn(run.carry_on)

        # It dies with a count written and not committed, and its state is lost.
        first.hold()
        run.sell_until(lambda: first.events("holding"), "an open transaction")
        [held] = map(tuple, first.events("holding"))
        crew.wait_until(
            lambda: held in pairs(read(bootstrap, "counts", committed=False)), f"{held} in the log"
        )
        first.kill()
        shutil.rmtree(run.state)
        second = run.start("second")
        run.carry_on()
        restored = {(store, int(p)) for store, p, count in second.events("restored") if int(count)}
        assert restored == {(store, p) for store in STORES for p in range(PARTITIONS)}

        sold = run.shop.close()
        admin = Admin(bootstrap)

        def is_done():
            offsets = admin.committed("sales")
            consumed = sum(offset for (topic, _), offset in offsets.items() if topic in INPUTS)
            return consumed == sold * len(INPUTS) and run.counted() >= run.shop.counts.total()

        crew.wait_until(is_done, "all the input to be counted")
        crew.wait_until(
            lambda: all(is_stable(bootstrap, topic, PARTITIONS) for topic in OUTPUTS),
            "every transaction to end",
        )

        assert ("sales-customers-repartition", 0) in admin.committed("sales")
        outputs = {topic: read(bootstrap, topic) for topic in OUTPUTS}
        assert sorted(pairs(outputs["paid"])) == sorted(run.shop.paid.items())
        steps = defaultdict(list)
        for key, count in pairs(outputs["counts"]):
            steps[key].append(int(count))
        assert steps == {key: list(range(1, last + 1)) for key, last in run.shop.counts.items()}
        assert pairs(read(bootstrap, "counts", committed=False)).count(held) > 1
        for topic, partitions in outputs.items():
            for p, entries in enumerate(partitions):
                assert read_with(FRANZ_GO, cluster[1], topic, len(entries), partition=p) == entries
