"""Dhara against itself: the order of a workload's cases, and the ratios between them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from bench.results import Outcome

Case = TypeVar("Case")


def in_turn(
    cases: Sequence[Case], round_number: int, measure: Callable[[Case], Outcome]
) -> list[Outcome]:
    """The outcomes in the order of `cases`, which every other round measures in reverse."""
    step = 1 if round_number % 2 else -1
    return [measure(case) for case in cases[::step]][::step]


def add_cost_ratio(plain: Outcome, burdened: Outcome) -> None:
    cost = "cpu_us_per_record"
    burdened.figures["cost_ratio"] = burdened.figures[cost] / plain.figures[cost]


def add_latency_ratios(alone: Outcome, *others: Outcome) -> None:
    for busy in others:
        if alone.failure is None and busy.failure is None:
            for name in ("ack_p99", "end_to_end_p99"):
                ratio = busy.figures[f"{name}_ms"] / alone.figures[f"{name}_ms"]
                busy.figures[f"{name}_ratio"] = ratio
