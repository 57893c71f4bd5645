"""What Dhara is meant to achieve, and whether a set of medians shows that it does."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from bench import report
from bench.results import DHARA, FIO, MEASURES


@dataclass(frozen=True)
class Target:
    # A pattern of the lines that it is for, as a shell would match it.
    lines: str
    measure: str
    # The least advantage over Kafka with fsync off.
    advantage: float | None = None
    # Or else bounds on Dhara's own figure.
    least: float | None = None
    most: float | None = None


def _latencies(line: str) -> list[Target]:
    return [
        Target(line, "ack_p50_ms", 1 / 1.5),
        Target(line, "ack_p99_ms", 3),
        Target(line, "end_to_end_p99_ms", 3),
    ]


def _rates(line: str, times: float) -> list[Target]:
    return [Target(line, name, times) for name in ("records_per_s", "cpu_us_per_record")]


BULK_RATE = Target("bulk", "mb_per_s", 1.5)
# `bulk` may reach this share of what fio writes instead.
OF_FIO = 0.9

TARGETS = (
    BULK_RATE,
    Target("bulk", "cpu_s_per_gb", 2),
    *_rates("keyed", 5),
    *_rates("single", 3),
    *_latencies("steady"),
    *_rates("replicated", 5),
    *_latencies("steady3"),
    Target("read, *", "mb_per_s", 1),
    Target("read, cold", "cpu_s_per_gb", 4 / 3),
    Target("read, *", "spliced_percent", least=50),
    Target("start", "first_ack_s", 20),
    Target("start", "resident_mib", 10),
    Target("recovery", "first_ack_s", 15),
    Target("failover, * kill -9 *", "failover_s", 9),
    Target("failover, * SIGSTOP *", "failover_s", 5),
    Target("keyed, * partitions", "cost_ratio", most=1.5),
    Target("single, * connections", "cost_ratio", most=1.5),
    Target("*, 2 shards", "cost_ratio", most=1.25),
    Target("bulk over TLS", "mb_per_s", 1.5),
    Target("keyed under * ACLs", "cost_ratio", most=1.05),
    Target("keyed, scraped *", "cost_ratio", most=1.03),
    Target("quota, *", "quota_percent", least=90, most=110),
    Target("steady, scrub on", "scrub_mb_per_s", least=10),
    Target("repair, *", "all_read_s", most=60),
)


@dataclass(frozen=True)
class Verdict:
    line: str
    measure: str
    wanted: str
    found: str
    is_met: bool


def verdicts(medians: report.Medians) -> list[Verdict]:
    """Of the targets that were measured."""
    found = [
        _judge(target, line, by_measure[target.measure], medians)
        for line, by_measure in medians.items()
        for target in TARGETS
        if fnmatchcase(line, target.lines) and target.measure in by_measure
    ]
    return [verdict for verdict in found if verdict]


def _judge(
    target: Target, line: str, figures: Mapping[str, float], medians: report.Medians
) -> Verdict | None:
    ours = figures.get(DHARA.label)
    if ours is None:
        return None
    if target.advantage is None:
        bounds = {"at least": target.least, "at most": target.most}
        wanted = ", ".join(f"{word} {bound:g}" for word, bound in bounds.items() if bound)
        is_met = (target.least or 0) <= ours <= (target.most or ours)
        return Verdict(line, target.measure, wanted, report.number(ours), is_met)
    ratio = report.advantage(target.measure, figures)
    if ratio is None:
        return None
    wanted, found = f"{target.advantage:.2f}x", f"{ratio:.2f}x"
    is_met = ratio >= target.advantage
    disk = medians.get("disk, write", {}).get("mb_per_s", {}).get(FIO)
    if target is BULK_RATE and disk:
        wanted, found = f"{wanted}, or {OF_FIO:.0%} of fio", f"{found}, {ours / disk:.0%}"
        is_met = is_met or ours >= OF_FIO * disk
    return Verdict(line, target.measure, wanted, found, is_met)


def markdown(all_verdicts: list[Verdict]) -> str:
    rows = [
        ["Workload", "Measure", "Target", "Measured", ""],
        ["---", "---", "---:", "---:", "---"],
    ]
    for it in all_verdicts:
        outcome = "met" if it.is_met else "**missed**"
        rows.append([it.line, MEASURES[it.measure].label, it.wanted, it.found, outcome])
    return report.grid(rows)
