"""Reads what the suite's runner printed, and compares the two brokers."""

import enum
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass


class Verdict(enum.StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    # An earlier test of the same number ended the runner.
    NOT_RUN = "not run"


Verdicts = Mapping[str, Verdict]


def read_verdicts(output: str) -> dict[str, Verdict]:
    """Of each test that started. The runner's status says nothing, since it may abort at exit."""
    ends = dict(re.findall(r"= Test (\w+) (PASSED|SKIPPED) =", output))
    # A test that puts off a failure may still be announced as passed.
    failed = set(re.findall(r'### Test "(\w+)', output))
    return {
        name: Verdict[ends[name]] if name in ends and name not in failed else Verdict.FAILED
        for name in re.findall(r"= Running test (\w+) =", output)
    }


def first_failure(output: str) -> str:
    found = re.search(r'### Test "\d.*?###\n(.*)', output)
    return found[1] if found else "it crashed or hung"


@dataclass(frozen=True)
class Comparison:
    kafka: Verdicts
    dhara: Verdicts

    def pairs(self) -> dict[str, tuple[Verdict, Verdict]]:
        return {
            name: (self.kafka.get(name, Verdict.NOT_RUN), self.dhara.get(name, Verdict.NOT_RUN))
            for name in sorted({*self.kafka, *self.dhara})
        }

    def shortfalls(self) -> list[str]:
        """The tests that pass on Kafka alone."""
        passed = (name for name, verdict in self.kafka.items() if verdict is Verdict.PASSED)
        return [name for name in passed if self.dhara.get(name) is not Verdict.PASSED]


def counts(verdicts: Verdicts) -> str:
    counted = Counter(verdicts.values())
    return ", ".join(f"{counted[verdict]} {verdict}" for verdict in Verdict if counted[verdict])
