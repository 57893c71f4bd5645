"""Judges a history. It is free of I/O, and believes only what the clients sent and were told."""

from collections.abc import Iterable
from dataclasses import dataclass

from campaign.history import Event

from . import course, flatness, groups, logs, transactions
from .facts import Facts, Finding

RULES = (logs.check, transactions.check, groups.check, course.check, flatness.check)


@dataclass(frozen=True)
class Verdict:
    facts: Facts
    findings: list[Finding]


def judge(events: Iterable[Event]) -> Verdict:
    facts = Facts(events)
    return Verdict(facts, list(dict.fromkeys(found for rule in RULES for found in rule(facts))))
