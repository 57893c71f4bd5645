"""The order of the runs.

One broker or cluster runs at a time, on a disk with nothing left to write. The order of the
contenders is reversed every other round, so that a machine that drifts favours none. A run that
fails is recorded, and the rest go on.
"""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence

from bench import (
    cluster_workloads,
    group_workloads,
    host,
    life_workloads,
    loadgen,
    perf_test,
    read,
    repair,
    scaling,
    scrape,
    scrub,
    security,
    transaction_workloads,
    upkeep,
    warm_kafka,
    workloads,
)
from bench.brokers import Broker, Dhara, Kafka
from bench.errors import BenchError
from bench.report import progress
from bench.results import (
    CONTENDERS,
    DHARA,
    FIO,
    KAFKA,
    KAFKA_FLUSHING,
    Contender,
    Outcome,
    Sample,
)
from bench.settings import Settings
from bench.turns import Clusters

# These compare Dhara with itself, or with a bound.
DHARA_ONLY = (
    *("upkeep", "segments", "seek"),
    *scaling.ALL,
    *security.OWN,
    *(scrape.NAME, scrub.NAME, repair.NAME),
)


class Rounds:
    def __init__(self, settings: Settings) -> None:
        self.samples: list[Sample] = []
        self._settings = settings
        self._warm_kafka: Kafka | None = None
        self._clusters = Clusters(settings)

    def run(self) -> None:
        # These go first, before anything has dropped the brokers' own files from the cache.
        self._repeat(self._selected("start", "first-group"))
        served = self._selected(*workloads.RATES, read.NAME, perf_test.NAME)
        self._repeat_warm(served, with_fio=bool(self._selected("bulk", read.NAME)))
        self._repeat_warm(self._selected(*group_workloads.SERVED))
        self._repeat_warm(self._selected(transaction_workloads.NAME))
        self._repeat_warm(
            self._selected(security.TLS), with_fio=security.TLS in self._settings.workloads
        )
        self._repeat(self._selected("recovery", "budget"))
        self._repeat(self._selected(*life_workloads.ALL, *scaling.ALL, *security.OWN, scrape.NAME))
        self._repeat(self._selected(scrub.NAME, repair.NAME))
        # The rates go first, because a restart costs Kafka its compiled code.
        with self._clusters:
            self._repeat(self._selected(*cluster_workloads.RATES))
            failovers = (cluster_workloads.SMALL_FAILOVER, "failover")
            for name in self._selected(*failovers, "rolling", "endurance", "idle"):
                self._repeat([name])

    def _selected(self, *names: str) -> list[str]:
        return [name for name in names if name in self._settings.workloads]

    def _repeat_warm(self, names: Sequence[str], with_fio: bool = False) -> None:
        with contextlib.ExitStack() as stack:
            if names and "kafka" in self._settings.brokers:
                self._warm_kafka = stack.enter_context(warm_kafka.warmed(self._settings, names))
            self._repeat(names, with_fio)

    def _repeat(self, names: Sequence[str], with_fio: bool = False) -> None:
        for number in range(1, self._settings.rounds + 1):
            if with_fio and shutil.which("fio"):
                self._record(FIO, number, self._fio())
            for name in names:
                for contender in contenders(name, self._settings.brokers, number):
                    os.sync()
                    try:
                        outcomes = self._run_one(name, contender, number)
                        self._record(contender.label, number, outcomes)
                    except BenchError as error:
                        self._record(contender.label, number, [Outcome(name, failure=str(error))])

    def _run_one(self, name: str, contender: Contender, round_number: int) -> Iterable[Outcome]:
        settings = self._settings
        if name in cluster_workloads.NAMES:
            return self._clusters.run(name, contender)
        if name == "budget":
            with Dhara(settings, workloads.BUDGET_FLAGS, workloads.BUDGET_DESCRIPTORS) as confined:
                return workloads.budget(confined)
        if name in ("start", "recovery"):
            with self._new(contender) as new:
                return workloads.start(new) if name == "start" else workloads.recovery(new)
        if name in life_workloads.ALL:
            return self._run_life(name, contender, round_number)
        if name in scaling.ALL:
            return scaling.run(settings, name, round_number)
        if name in group_workloads.ALL:
            return self._run_groups(name, contender)
        if name == scrape.NAME:
            return scrape.run(settings, round_number)
        if name == scrub.NAME:
            return scrub.run(settings, round_number)
        if name == repair.NAME:
            return repair.run(settings)
        if name in security.OWN:
            return security.run(settings, name, round_number)
        with self._serving(contender, has_tls=name == security.TLS) as broker:
            if name == security.TLS:
                return security.bulk_over_tls(broker, contender)
            if name == read.NAME:
                return read.run(broker)
            if name == perf_test.NAME:
                return perf_test.compare(broker)
            if name == transaction_workloads.NAME:
                return transaction_workloads.transactions(broker, contender)
            return workloads.rate(broker, name, contender)

    def _run_life(self, name: str, contender: Contender, round_number: int) -> Iterable[Outcome]:
        if name == "upkeep":
            return upkeep.upkeep(self._settings, round_number)
        if name == "compaction":
            return life_workloads.compaction(self._settings, contender)
        if name == "segments":
            return life_workloads.segments(self._settings)
        return life_workloads.seek(self._settings)

    def _run_groups(self, name: str, contender: Contender) -> Iterator[Outcome]:
        if name == "first-group":
            for protocol in group_workloads.PROTOCOLS:
                with self._new(contender) as new:
                    yield group_workloads.first_group(new, protocol)
            return
        with self._serving(contender) as broker:
            if name == "first-record":
                yield from group_workloads.first_record(broker)
            elif name == "settle":
                yield from group_workloads.settle(broker)
            else:
                yield from group_workloads.commits(broker, contender)

    def _new(self, contender: Contender) -> Broker:
        """A broker on an empty folder, not yet launched."""
        return Dhara(self._settings) if contender.broker == "dhara" else Kafka(self._settings)

    @contextlib.contextmanager
    def _serving(self, contender: Contender, has_tls: bool = False) -> Iterator[Broker]:
        """A running broker with no data."""
        if contender.broker == "dhara":
            with (security.dhara_with_tls if has_tls else Dhara)(self._settings) as dhara:
                loadgen.launch(dhara)
                yield dhara
        else:
            assert self._warm_kafka is not None
            with warm_kafka.turn(self._warm_kafka) as kafka:
                yield kafka

    def _fio(self) -> list[Outcome]:
        os.sync()
        try:
            rates = host.fio(self._settings.broker_cpu, self._settings.scratch)
        except BenchError as error:
            return [Outcome("disk", warnings=[str(error)])]
        return [Outcome(f"disk, {mode}", {"mb_per_s": rate}) for mode, rate in rates.items()]

    def _record(self, contender: str, number: int, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            self.samples.append(Sample(contender, number, outcome))
            figures = " ".join(f"{name}={value:.6g}" for name, value in outcome.figures.items())
            failure = f" FAILED: {outcome.failure}" if outcome.failure else ""
            progress(f"round {number}: {outcome.line}: {contender}: {figures}{failure}")


def contenders(workload: str, brokers: Sequence[str], round_number: int) -> list[Contender]:
    """Who runs `workload` in a round, in order."""
    if workload in ("bulk", security.TLS):
        entrants = list(CONTENDERS)
    elif workload in (*workloads.RATES, "replicated", "commits", transaction_workloads.NAME):
        entrants = [DHARA, KAFKA, KAFKA_FLUSHING]
    elif workload == "budget":
        # It passes or fails, so there is no median to take.
        entrants = [DHARA] if round_number == 1 else []
    elif workload in DHARA_ONLY:
        entrants = [DHARA]
    elif workload in ("rolling", "idle"):
        entrants = [DHARA, KAFKA] if round_number == 1 else []
    elif workload == "endurance":
        # It is long and compares nothing, so Kafka runs it only when it is alone.
        entrants = [DHARA if "dhara" in brokers else KAFKA] if round_number == 1 else []
    else:
        entrants = [DHARA, KAFKA]
    if round_number % 2 == 0:
        entrants.reverse()
    return [contender for contender in entrants if contender.broker in brokers]
