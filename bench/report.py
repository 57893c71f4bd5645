"""The samples as medians, and the medians as Markdown. A failed run counts in no median."""

import statistics
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from bench.results import CONTENDERS, DHARA, FIO, KAFKA, KAFKA_REUSING, MEASURES, Outcome, Sample

# By line, then measure, then contender.
Medians = dict[str, dict[str, dict[str, float]]]


def medians(samples: Sequence[Sample]) -> Medians:
    figures = defaultdict[tuple[str, str, str], list[float]](list)
    for sample in samples:
        if sample.outcome.failure is None:
            for measure, value in sample.outcome.figures.items():
                figures[sample.outcome.line, measure, sample.contender].append(value)
    table: Medians = {}
    for (line, measure, contender), values in figures.items():
        table.setdefault(line, {}).setdefault(measure, {})[contender] = statistics.median(values)
    return table


def advantage(measure: str, by_contender: Mapping[str, float]) -> float | None:
    """How many times better Dhara is than Kafka's best figure with fsync off."""
    better = MEASURES[measure].better
    ours = by_contender.get(DHARA.label)
    theirs = [by_contender[c.label] for c in (KAFKA, KAFKA_REUSING) if c.label in by_contender]
    if better is None or not ours or not theirs or not all(theirs):
        return None
    return ours / max(theirs) if better == "higher" else min(theirs) / ours


def markdown(samples: Sequence[Sample]) -> str:
    present = {sample.contender for sample in samples}
    columns = [label for label in (*(c.label for c in CONTENDERS), FIO) if label in present]
    rows = [["Workload", "Measure", *columns, "Dhara's advantage"]]
    rows.append(["---", "---", *["---:"] * (len(columns) + 1)])
    for line, by_measure in medians(samples).items():
        for index, measure in enumerate(name for name in MEASURES if name in by_measure):
            figures = by_measure[measure]
            cells = [number(figures[column]) if column in figures else "" for column in columns]
            ratio = advantage(measure, figures)
            verdict = "" if ratio is None else f"{ratio:.2f}x"
            rows.append([line if index == 0 else "", MEASURES[measure].label, *cells, verdict])
    legend = (
        "The advantage is against Kafka's best figure with fsync off; above 1, Dhara is ahead. "
        "Only `flush.messages=1` has Dhara's durability."
    )
    return "\n".join([grid(rows), "", legend, "", *_notes(samples)]).rstrip()


def grid(rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def typical_runs(samples: Sequence[Sample]) -> list[dict[str, Any]]:
    """The generator's report of each line and contender, from the round with the median figure."""
    runs = defaultdict[tuple[str, str], list[Outcome]](list)
    for sample in samples:
        outcome = sample.outcome
        if outcome.failure is None and "tally" in (outcome.generator_report or {}):
            runs[outcome.line, sample.contender].append(outcome)
    reports = []
    for (line, contender), outcomes in runs.items():
        figures = outcomes[0].figures
        measure = "ack_p99_ms" if "ack_p99_ms" in figures else next(iter(figures))
        outcomes.sort(key=lambda it: it.figures[measure])
        run = outcomes[len(outcomes) // 2].generator_report or {}
        reports.append(run | {"label": contender, "workload": run["workload"] | {"name": line}})
    return reports


def number(value: float) -> str:
    """Three significant digits, or all that precede the point."""
    return f"{value:,.0f}" if value >= 100 or value == 0 else f"{value:#.3g}".rstrip(".")


def _notes(samples: Sequence[Sample]) -> list[str]:
    notes: list[str] = []
    for sample in samples:
        outcome = sample.outcome
        where = f"{outcome.line}, {sample.contender}, round {sample.round}"
        notes.extend(f"- {where}: {warning}" for warning in outcome.warnings)
        if outcome.failure:
            notes.append(f"- {where}: **failed**: {' '.join(outcome.failure.split())}")
    return notes
