"""Keeps writing records while a test runs."""

import threading
from collections import Counter

from confluent_kafka import Producer

from .ledger import Partition
from .process import TIMEOUT_S
from .waiting import await_that

INTERVAL_S = 0.1


class Feed:
    """Writes to each of `partitions` in turn, so that a hand-over always falls between records."""

    def __init__(self, bootstrap: str) -> None:
        self.partitions: frozenset[Partition] = frozenset()
        self._producer = Producer(
            {
                "bootstrap.servers": bootstrap,
                "enable.idempotence": True,
                "reconnect.backoff.max.ms": 1000,
                "log_level": 0,
            }
        )
        self._sent: Counter[Partition] = Counter()
        self._errors: list[object] = []
        self._is_stopped = threading.Event()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def add(self, topic: str, count: int) -> None:
        """Takes in the topic's first `count` partitions, once the producer knows of them."""
        await_that(
            lambda: self._producer.list_topics(topic, TIMEOUT_S).topics[topic].partitions,
            lambda partitions: len(partitions) >= count,
        )
        self.partitions |= {(topic, index) for index in range(count)}

    def stop(self) -> None:
        self._is_stopped.set()
        self._writer.join()

    def finish(self) -> dict[Partition, int]:
        """Stops, and gives each partition's end."""
        self.stop()
        assert self._producer.flush(TIMEOUT_S) == 0
        assert self._errors == []
        return dict(self._sent)

    def _write(self) -> None:
        while not self._is_stopped.wait(INTERVAL_S):
            for topic, index in self.partitions:
                self._producer.produce(topic, b"fed", partition=index, on_delivery=self._check)
                self._sent[topic, index] += 1
            self._producer.poll(0)

    def _check(self, error: object, _record: object) -> None:
        if error is not None:
            self._errors.append(error)
