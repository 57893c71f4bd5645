"""`steady` beside stored data, with the scrub off and on.

Each case has a new Dhara with the same fill. A restart then sets the scrub going on all of that,
and Dhara's counter must show it at work throughout the measurement.
"""

import time
from collections.abc import Sequence

from bench import cases, host, loadgen
from bench.brokers import Dhara
from bench.errors import BenchError
from bench.results import Outcome
from bench.settings import Settings
from bench.upkeep import POLL_S, Reading, find_pause
from bench.workloads import WARM_UP, fresh_topic, outcome_of, rate_figures

NAME = "scrub"
OFF, ON = "steady, scrub off", "steady, scrub on"
SETTINGS = {OFF: {"log.scrub.bytes.per.second": 0}, ON: {}}
COUNTER = "dhara_scrubbed_bytes_total"


def run(settings: Settings, round_number: int) -> list[Outcome]:
    outcomes = cases.in_turn((OFF, ON), round_number, lambda case: _measure(settings, case))
    cases.add_latency_ratios(*outcomes)
    return outcomes


def _measure(settings: Settings, case: str) -> Outcome:
    with Dhara(settings, Dhara.setting_flags(SETTINGS[case])) as broker:
        loadgen.launch(broker)
        fill = ["--workload", "read", "--phase", "fill", "--bytes", settings.fill_bytes]
        loadgen.run_cleanly(broker, *fill, "--topic", fresh_topic())
        broker.stop()
        host.drop_page_cache(broker.data)
        loadgen.launch(broker)

        def read() -> Reading:
            return time.monotonic(), broker.metric(COUNTER)

        steady = ["--workload", "steady", "--topic", fresh_topic(), "--keep-topic"]
        with loadgen.attended(broker, *steady, "--warm-up", WARM_UP) as load:
            readings = [read()]
            while readings[-1][0] - readings[0][0] < settings.duration_s:
                time.sleep(POLL_S)
                readings.append(read())
            report = load.finish()
        counters = broker.counters()
    if report["failure"]:
        raise BenchError(report["failure"])
    (began, before), (ended, after) = readings[0], readings[-1]
    figures = rate_figures(report) | {"scrub_mb_per_s": (after - before) / 1e6 / (ended - began)}
    outcome = outcome_of(case, figures, report, counters)
    outcome.failure = fault(case, readings)
    return outcome


def fault(case: str, readings: Sequence[Reading]) -> str | None:
    """Why these readings do not show the case that was to be measured, if they do not."""
    if case == OFF:
        return "the scrub ran although it was off" if readings[-1][1] else None
    if readings[-1][1] == readings[0][1]:
        return "the scrub did nothing during the measurement: if it had ended, raise --fill-gb"
    return find_pause(readings)
