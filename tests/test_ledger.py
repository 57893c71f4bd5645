"""The ledger, on which the group tests rest, catches each kind of fault."""

import pytest

from tests.harness.ledger import Ledger

HAND_OVER = ["a revoked t 0", "b assigned t 0"]


def after_three_reads():
    ledger = Ledger()
    for line in ["a assigned t 0", "a read t 0 0", "a read t 0 1", "a read t 0 2"]:
        ledger.enter(line)
    return ledger


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        (["b assigned t 0"], "a still has it"),
        (["b read t 0 3"], "whose owner is a"),
        (["a lost t 0"], "expelled"),
        ([*HAND_OVER, "b read t 0 4"], "skipped"),
        ([*HAND_OVER, "b read t 0 2"], "again"),
        (["a leaving", "b assigned t 0", "b read t 0 2"], "again"),
    ],
)
def test_a_fault_is_caught(lines, complaint):
    ledger = after_three_reads()
    for line in lines[:-1]:
        ledger.enter(line)
    with pytest.raises(AssertionError, match=complaint):
        ledger.enter(lines[-1])


def test_a_kill_excuses_no_repeat_of_what_was_committed():
    ledger = after_three_reads()
    ledger.enter_kill("a", {("t", 0): 2})
    ledger.enter("b assigned t 0")
    with pytest.raises(AssertionError, match="again"):
        ledger.enter("b read t 0 1")
