"""Dhara against itself: the cost of a record as a load grows, and `steady` beside heavy loads."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bench import cases, host, loadgen
from bench.brokers import Dhara
from bench.errors import BenchError
from bench.results import Outcome
from bench.settings import Settings
from bench.workloads import (
    BUDGET_FLAGS,
    confined_outcome,
    extent,
    fresh_topic,
    outcome_of,
    rate_figures,
)


@dataclass(frozen=True)
class Case:
    line: str
    flags: str
    # If it is set, the broker and the load share both CPUs.
    shards: int | None = None
    has_long_cycles: bool = False


def _sharded(workload: str) -> tuple[Case, Case]:
    flags = f"--workload {workload}"
    return Case(f"{workload}, 1 shard", flags, 1), Case(f"{workload}, 2 shards", flags, 2)


PAIRS = {
    "partitions": [
        (
            Case("keyed, 1,000 partitions", "--workload keyed", has_long_cycles=True),
            Case(
                "keyed, 10,000 partitions",
                "--workload keyed --partitions 10000",
                has_long_cycles=True,
            ),
        )
    ],
    "connections": [
        (
            Case("single, 64 connections", "--workload single"),
            Case("single, 640 connections", "--workload single --connections 640"),
        )
    ],
    "shards": [_sharded("bulk"), _sharded("keyed"), _sharded("single")],
}
ALL = (*PAIRS, "neighbours")

# Journalled records reach their segments in cycles, and the first cycle also makes the files.
CYCLES_WARM_UP = "20s"
CYCLES_DURATIONS = 4

HOT = "steady beside a hot partition"
CATCH_UP = "steady beside a catch-up reader"
FAN_OUT = "steady beside fan-out"
ALONE = "steady beside nothing"


def run(settings: Settings, name: str, round_number: int) -> list[Outcome]:
    if name == "neighbours":
        lines = [ALONE, HOT, CATCH_UP, FAN_OUT]
        outcomes = cases.in_turn(lines, round_number, lambda line: _beside(settings, line))
        cases.add_latency_ratios(*outcomes)
        return outcomes
    outcomes = []
    for pair in PAIRS[name]:
        small, large = cases.in_turn(pair, round_number, lambda case: _cost(settings, case))
        cases.add_cost_ratio(small, large)
        outcomes += [small, large]
    return outcomes


def _cost(settings: Settings, case: Case) -> Outcome:
    with Dhara(settings, shards=case.shards) as broker:
        if case.shards:
            broker.cpus = broker.load_cpus = settings.both_cpus
        loadgen.launch(broker)
        limits = extent(settings, settings.cap_bytes)
        if case.has_long_cycles:
            longer = replace(settings, duration_s=CYCLES_DURATIONS * settings.duration_s)
            limits = extent(longer, settings.cap_bytes, CYCLES_WARM_UP)
        report = loadgen.run_cleanly(broker, *case.flags.split(), *limits, "--keep-topic")
        return outcome_of(case.line, rate_figures(report), report, broker.counters())


def _beside(settings: Settings, line: str) -> Outcome:
    with Dhara(settings, BUDGET_FLAGS) as broker:
        loadgen.launch(broker)
        flags = _neighbour(broker, line)
        nothing = contextlib.nullcontext[list[loadgen.Report]]([])
        with loadgen.repeating(broker, *flags) if flags else nothing as neighbours:
            time.sleep(1)
            limits = extent(settings, settings.cap_bytes)
            report = loadgen.run_cleanly(broker, "--workload", "steady", *limits, "--keep-topic")
        peak = broker.memory_mib("VmHWM")
    figures = {"neighbour_mb_per_s": _rate(neighbours)} if neighbours else {}
    return confined_outcome(line, figures, report, peak)


def _neighbour(broker: Dhara, line: str) -> list[str]:
    """The flags of a load that lasts at least as long as `steady` does, if it is repeated."""
    settings = broker.settings
    limits = ["--warm-up", "0s", "--duration", f"{settings.duration_s + 4:.0f}s", "--keep-topic"]
    if line == HOT:
        return ["--partitions", "1", *limits, "--bytes", str(settings.cap_bytes // 2)]
    if line == FAN_OUT:
        return ["--workload", "fan-out", *limits]
    if line == CATCH_UP:
        flags = ["--workload", "read", "--topic", fresh_topic()]
        loadgen.run_cleanly(broker, *flags, "--bytes", settings.fill_bytes, "--phase", "fill")
        host.drop_page_cache(broker.data)
        return [*flags, "--phase", "read"]
    return []


def _rate(reports: Sequence[loadgen.Report]) -> float:
    for report in reports:
        if report["failure"]:
            raise BenchError(f"the neighbour failed: {report['failure']}")
    flows = [report["fetch"] or report["produce"] for report in reports]
    return float(sum(it["bytes"] for it in flows) / 1e6 / sum(it["seconds"] for it in flows))
