"""Whose turn it is among the clusters.

Dhara gets a new cluster for each run. One Kafka cluster serves all of its runs, so that its
compiled code is kept. During Dhara's turns it holds no data, and is stopped with SIGSTOP.
"""

import contextlib
import signal
import time
from collections.abc import Iterable, Iterator
from typing import Self

from bench import cluster_workloads, warm_kafka
from bench.cluster import Cluster, clear, formed
from bench.results import Contender, Outcome
from bench.settings import Settings

# Waking, Kafka's nodes find their timers overdue, and may hold an election and fence each other.
WAKING_S = 5


class Clusters:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._kafka: Cluster | None = None
        self._kafka_stack = contextlib.ExitStack()
        self._is_kafka_asleep = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._discard_kafka()

    def run(self, name: str, contender: Contender) -> Iterator[Outcome]:
        try:
            if contender.broker == "dhara":
                self._put_kafka_to_sleep()
            else:
                yield from _measure(self._ready_kafka(), name, contender)
                return
        except Exception:
            # There is no telling what state it is in. Its next run starts another.
            self._discard_kafka()
            raise
        with formed(self._settings, "dhara") as dhara:
            yield from _measure(dhara, name, contender)

    def _ready_kafka(self) -> Cluster:
        if self._kafka is None:
            self._kafka = self._kafka_stack.enter_context(formed(self._settings, "kafka"))
            # Making a topic for each burst would take most of the time.
            warm_kafka.warm(self._kafka, cluster_workloads.RATES, keep_topics=True)
        elif self._is_kafka_asleep:
            self._signal_kafka(signal.SIGCONT)
            time.sleep(WAKING_S)
        self._is_kafka_asleep = False
        self._kafka.restore()
        clear(self._kafka)
        return self._kafka

    def _put_kafka_to_sleep(self) -> None:
        if self._kafka is not None and not self._is_kafka_asleep:
            clear(self._kafka)
            self._signal_kafka(signal.SIGSTOP)
            self._is_kafka_asleep = True

    def _signal_kafka(self, number: signal.Signals) -> None:
        assert self._kafka is not None
        for node in self._kafka.nodes.values():
            node.send(number)

    def _discard_kafka(self) -> None:
        self._kafka = None
        self._kafka_stack.close()


def _measure(cluster: Cluster, name: str, contender: Contender) -> Iterable[Outcome]:
    if name in cluster_workloads.RATES:
        return cluster_workloads.rate(cluster, name, contender)
    if name in ("failover", cluster_workloads.SMALL_FAILOVER):
        return cluster_workloads.failover(cluster, only_small=name != "failover")
    if name == "rolling":
        return cluster_workloads.rolling(cluster)
    if name == "endurance":
        return cluster_workloads.endurance(cluster)
    return cluster_workloads.idle(cluster)
