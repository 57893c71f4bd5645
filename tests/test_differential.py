"""Dhara answers as Kafka does, but for the differences that the manual explains."""

import os
from copy import deepcopy

import pytest

from tests.differential import known
from tests.differential.comparison import differences
from tests.differential.connection import Request
from tests.differential.run import Run
from tests.differential.servers import running_dhara, running_kafka
from tests.harness.process import ROOT

SEEDS = range(*map(int, os.environ.get("DIFFERENTIAL_SEEDS", "0..2").split("..")))
# An episode ends where the two part, which their random ids can bring about. Further seeds make up
# for what that has left out.
MAX_FURTHER_SEEDS = 8


def test_the_same_requests_get_the_same_replies(tmp_path):
    with running_kafka() as kafka, running_dhara() as dhara:
        run = Run(kafka, dhara, tmp_path)
        for seed in range(SEEDS.start, SEEDS.stop + MAX_FURTHER_SEEDS):
            if seed in SEEDS or run.gaps():
                run.play(seed)
        run.delete_internal_topics()
    print(run.summary())
    assert not run.failures, "\n".join(run.failures)
    assert not run.gaps()


def test_the_manual_gives_the_reason_for_each_known_difference():
    lines = (ROOT / "docs" / "compatibility.md").read_text().splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("|")]
    explained = {row[0] for row in rows if len(row) == 4 and row[3]}
    assert {known.STILL_ENDING, *(rule.case for rule in known.RULES)} - explained == set()


@pytest.mark.parametrize(
    ("spoil", "path"),
    [
        (lambda partitions: partitions.reverse(), None),
        (lambda partitions: partitions[0].update(Offset=6), "Topics.Partitions.Offset"),
        (lambda partitions: partitions[0].update(ErrorCode="X"), "Topics.Partitions.ErrorCode"),
        (lambda partitions: partitions.pop(), "Topics.Partitions"),
        (lambda partitions: partitions.append(partitions[0]), "Topics.Partitions.Mentions"),
    ],
)
def test_only_order_is_overlooked(spoil, path):
    partitions = [{"PartitionIndex": it, "ErrorCode": "NONE", "Offset": 5} for it in range(2)]
    kafka = {"Topics": [{"Name": "episode1-a", "Partitions": partitions}]}
    dhara = deepcopy(kafka)
    spoil(dhara["Topics"][0]["Partitions"])
    found = differences(Request.of("ListOffsets", 1), kafka, dhara, "episode1-")
    assert [it.path for it in found if not known.explain(it)] == ([path] if path else [])
