"""The comparison with librdkafka's suite takes nothing but a clean pass for one."""

import pytest

from tests.conformance.verdicts import Comparison, Verdict, read_verdicts

RUNNING = "[0001_a / 0.000s] ===== Running test 0001_a =====\n"
FAILURE = '### Test "0001_a (part:12)" failed at 0001-a.c:12:part() at noon: ###\nno records\n'


def ended(word):
    return f"[0001_a / 1.000s] ===== Test 0001_a {word} =====\n"


@pytest.mark.parametrize(
    ("output", "verdict"),
    [
        pytest.param(ended("PASSED"), Verdict.PASSED, id="passed"),
        pytest.param(ended("PASSED") + "Aborted\n", Verdict.PASSED, id="aborted at exit"),
        pytest.param(ended("SKIPPED"), Verdict.SKIPPED, id="skipped"),
        pytest.param(FAILURE, Verdict.FAILED, id="failed"),
        pytest.param(FAILURE + ended("PASSED"), Verdict.FAILED, id="failure put off"),
        pytest.param("", Verdict.FAILED, id="crashed or hung"),
    ],
)
def test_a_verdict_is_read(output, verdict):
    assert read_verdicts(RUNNING + output) == {"0001_a": verdict}


def test_whatever_passes_on_kafka_alone_is_a_shortfall():
    kafka = dict.fromkeys(["same", "fails", "skips", "never starts"], Verdict.PASSED)
    dhara = {"same": Verdict.PASSED, "fails": Verdict.FAILED, "skips": Verdict.SKIPPED}
    neither = {"neither": Verdict.FAILED}
    assert Comparison(kafka | neither, dhara | neither).shortfalls() == [*kafka][1:]
