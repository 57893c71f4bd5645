"""What each workload does to a broker, and the figures that it takes from that."""

import uuid
from collections import Counter

from bench import host, loadgen
from bench.brokers import TOPIC_PREFIX, Broker
from bench.results import Contender, Outcome
from bench.settings import Settings

RATES = ("bulk", "keyed", "single", "steady")
ALL = (*RATES, "read", "start", "recovery", "budget")

BUDGET_MIB = 256
BUDGET_FLAGS = ("--memory", f"{BUDGET_MIB}MiB")
BUDGET_DESCRIPTORS = 4096

# Lets each run's new topic open its files and fill its pipelines.
WARM_UP = "2s"


def fresh_topic() -> str:
    return f"{TOPIC_PREFIX}{uuid.uuid4().hex[:8]}"


def rate(broker: Broker, workload: str, contender: Contender) -> list[Outcome]:
    """`bulk`, `keyed`, `single` or `steady`, on a running broker."""
    flags = ["--workload", workload, "--topic", fresh_topic()]
    flags += extent(broker.settings, broker.settings.cap_bytes)
    flags += loadgen.config_flags(contender.topic_configs)
    if contender.broker == "dhara":
        # Its whole folder is about to go.
        flags.append("--keep-topic")
    report = loadgen.run_cleanly(broker, *flags)
    figures = by_the_byte(report, "produce") if workload == "bulk" else rate_figures(report)
    return [outcome_of(workload, figures, report, broker.counters())]


def rate_figures(report: loadgen.Report) -> dict[str, float]:
    """Latencies for a paced run, and the cost of a record for one that is flat out."""
    produced = report["produce"]
    if report["workload"]["requests_per_second"]:
        return {
            "records_per_s": produced["records_per_second"],
            "ack_p50_ms": produced["latency_ms"]["p50"],
            "ack_p99_ms": produced["latency_ms"]["p99"],
            "end_to_end_p50_ms": report["end_to_end_ms"]["p50"],
            "end_to_end_p99_ms": report["end_to_end_ms"]["p99"],
        }
    return {
        "records_per_s": produced["records_per_second"],
        "cpu_us_per_record": 1e6 * broker_cpu_s(report) / produced["records"],
    }


def start(broker: Broker) -> list[Outcome]:
    """Launches a broker on an empty folder."""
    seconds = loadgen.launch(broker)
    return [Outcome("start", {"first_ack_s": seconds, "resident_mib": broker.memory_mib("VmRSS")})]


def recovery(broker: Broker) -> list[Outcome]:
    """Launches a broker, fills it, kills it, and times its return."""
    topic = fresh_topic()
    loadgen.launch(broker)
    loadgen.run_cleanly(
        broker, "--topic", topic, "--keep-topic", "--bytes", broker.settings.fill_bytes
    )
    broker.kill()
    host.drop_page_cache(broker.data)
    return [Outcome("recovery", {"first_ack_s": loadgen.launch(broker, topic)})]


def budget(broker: Broker) -> list[Outcome]:
    """Launches a confined broker, and loads it with many partitions, then with large requests."""
    phases = {
        "budget, 10,000 partitions": "--workload keyed --partitions 10000",
        "budget, then 300 connections": "--connections 300 --records-per-batch 900",
    }
    loadgen.launch(broker)
    outcomes = []
    for line, shape in phases.items():
        limits = extent(broker.settings, broker.settings.cap_bytes // len(phases), warm_up="0s")
        counters = broker.counters()
        report = loadgen.run(
            broker, *shape.split(), *limits, "--topic", fresh_topic(), "--keep-topic"
        )
        peak = broker.memory_mib("VmHWM")
        figures = {"peak_resident_mib": peak, "failed_requests": report["failed_requests"]}
        if report["produce"]:
            figures["mb_per_s"] = report["produce"]["megabytes_per_second"]
        outcome = outcome_of(line, figures, report, broker.counters() - counters)
        if report["retries"]["batches"] and outcome.failure is None:
            outcome.failure = "some writes had to be retried"
        outcome.failure = outcome.failure or overdraft(peak)
        outcomes.append(outcome)
    return outcomes


def overdraft(peak_mib: float) -> str | None:
    """The failure of a confined broker that has passed its budget."""
    if peak_mib <= BUDGET_MIB:
        return None
    return f"resident memory reached {peak_mib:.0f} MiB, above {BUDGET_MIB} MiB"


def confined_outcome(
    line: str, figures: dict[str, float], report: loadgen.Report, peak_mib: float
) -> Outcome:
    """Of `steady` on a confined broker, which must hold both its rate and its budget."""
    figures = rate_figures(report) | {"peak_resident_mib": peak_mib} | figures
    outcome = outcome_of(line, figures, report, Counter())
    outcome.failure = "its rate was not held" if report["unsent_requests"] else overdraft(peak_mib)
    return outcome


def span(duration_s: float, warm_up: str = WARM_UP) -> list[str]:
    return ["--warm-up", warm_up, "--duration", f"{round(1000 * duration_s)}ms"]


def extent(settings: Settings, cap_bytes: int, warm_up: str = WARM_UP) -> list[str]:
    return [*span(settings.duration_s, warm_up), "--bytes", str(cap_bytes)]


def by_the_byte(report: loadgen.Report, direction: str) -> dict[str, float]:
    flow = report[direction]
    return {
        "mb_per_s": flow["megabytes_per_second"],
        "cpu_s_per_gb": 1e9 * broker_cpu_s(report) / flow["bytes"],
    }


def broker_cpu_s(report: loadgen.Report) -> float:
    """The host's busy time less the generator's, so that kernel workers and writeback count."""
    cpu = report["cpu"]
    return max(0.0, float(cpu["host_busy_seconds"] - cpu["generator_seconds"]))


def conditions(report: loadgen.Report) -> dict[str, float]:
    """The figures that tell whether a run's others can be trusted."""
    cpu = report["cpu"]
    if cpu["wall_seconds"] <= 0:
        return {}
    return {
        "generator_percent": 100 * cpu["generator_seconds"] / cpu["wall_seconds"],
        "steal_percent": 100 * cpu["host_steal_seconds"] / cpu["wall_seconds"],
    }


def outcome_of(
    line: str,
    figures: dict[str, float],
    report: loadgen.Report,
    counters: Counter[str],
    expects_retries: bool = False,
) -> Outcome:
    figures |= conditions(report)
    warnings = list(report["warnings"])
    retries = report["retries"]
    if expects_retries:
        figures["retried_batches"] = retries["batches"]
    elif retries["batches"]:
        causes = ", ".join(retries["errors"]) or "lost connections"
        warnings.append(f"{retries['batches']} batches were sent again, after {causes}")
    return Outcome(line, figures, warnings, report["failure"], dict(counters), report)
