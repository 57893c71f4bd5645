"""`steady` alone, while retention runs, and while compaction runs.

Each case has a new Dhara, with the same fill and the same warm-up. One live change to the filled
topic then starts the work, and Dhara's counters must show it going on from before the measurement
until after it.
"""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Sequence

from bench import cases, loadgen, waiting
from bench.brokers import Dhara
from bench.errors import BenchError
from bench.life_workloads import ANY_DIRT, CLEANER_BACKOFF_MS, MIB, RECORD_BYTES
from bench.results import Outcome
from bench.settings import Settings
from bench.workloads import WARM_UP, fresh_topic, outcome_of, rate_figures

ALONE, RETENTION, COMPACTION = "alone", "during retention", "during compaction"
CLEANER_COUNTERS = ("cleaner_read_bytes", "cleaner_written_bytes")
COUNTERS = {
    ALONE: ("expired_bytes", *CLEANER_COUNTERS),
    RETENTION: ("expired_bytes",),
    COMPACTION: CLEANER_COUNTERS,
}
PACE = {"log.retention.check.interval.ms": 100, "log.cleaner.backoff.ms": CLEANER_BACKOFF_MS}

# The fill's timestamps span the measured time and this much more, so it expires at an even rate.
SPARE_S = 3
SEGMENTS_PER_S = 4
RECORDS_PER_BATCH = 1000
# Half of the fill survives compaction, and most of that lies near its end. So writing this share
# of the fill takes in reading the keys and rewriting most of the log, and the work outlasts it.
WRITTEN_SHARE = 0.25
LONGEST_MEASUREMENT_S = 60
POLL_S = 0.25
LONGEST_PAUSE_S = 1.0

# A time, and the bytes of work done by then.
Reading = tuple[float, int]


def upkeep(settings: Settings, round_number: int) -> list[Outcome]:
    def measure(case: str) -> Outcome:
        try:
            with Dhara(settings, Dhara.setting_flags(PACE)) as broker:
                return _measure(broker, case)
        except BenchError as error:
            return Outcome(f"steady, {case}", failure=str(error))

    outcomes = cases.in_turn((ALONE, RETENTION, COMPACTION), round_number, measure)
    cases.add_latency_ratios(*outcomes)
    return outcomes


def _measure(broker: Dhara, case: str) -> Outcome:
    settings, old = broker.settings, fresh_topic()
    records = settings.fill_bytes // RECORD_BYTES
    loadgen.launch(broker)
    oldest_ms = _fill(broker, old, records)
    steady = ["--workload", "steady", "--topic", fresh_topic(), "--keep-topic"]
    loadgen.run_cleanly(broker, *steady, "--warm-up", "0s", "--duration", WARM_UP)

    counters: Counter[str] = Counter()

    def read() -> Reading:
        nonlocal counters
        counters = broker.counters()
        return time.monotonic(), sum(counters[name] for name in COUNTERS[case])

    def await_sign(has_shown: Callable[[], bool], patience_s: float, complaint: str) -> None:
        if case != ALONE:
            waiting.until(has_shown, patience_s, 0.05, complaint)

    work_before, bytes_before = read()[1], broker.segment_bytes(old)
    switch = {
        ALONE: "cleanup.policy=delete",
        RETENTION: f"retention.ms={round(1000 * time.time()) - oldest_ms}",
        COMPACTION: "cleanup.policy=compact",
    }[case]
    loadgen.configure(broker, old, switch)
    await_sign(lambda: read()[1] > work_before, 10, f"no work began within 10 s of {switch}")

    with loadgen.attended(broker, *steady, "--warm-up", "200ms") as run:
        readings = [read()]
        is_over = False
        while not (is_over or run.has_ended() or work_fault(case, readings)):
            time.sleep(POLL_S)
            readings.append(read())
            seconds = readings[-1][0] - readings[0][0]
            is_over = has_covered(case, seconds, counters, settings)
        report = run.finish()
    readings.append(read())
    if failure := report["failure"] or work_fault(case, readings):
        raise BenchError(failure)
    too_soon = "the work ended too soon: raise --fill-gb"
    await_sign(lambda: read()[1] > readings[-1][1], LONGEST_PAUSE_S, too_soon)
    no_effect = "the counters moved, but the topic's files take no less space"
    await_sign(lambda: broker.segment_bytes(old) < bytes_before, 30, no_effect)

    seconds = readings[-1][0] - readings[0][0]
    figures = rate_figures(report) | {"measured_s": seconds}
    if case != ALONE:
        figures["upkeep_mb_per_s"] = (readings[-1][1] - readings[0][1]) / 1e6 / seconds
    outcome = outcome_of(f"steady, {case}", figures, report, broker.counters())
    if seconds < settings.duration_s:
        outcome.warnings.append("the work was shorter than --duration: raise --fill-gb")
    if case == COMPACTION and seconds >= LONGEST_MEASUREMENT_S:
        outcome.warnings.append("only the first minute of compaction was measured: lower --fill-gb")
    return outcome


def _fill(broker: Dhara, topic: str, records: int) -> int:
    """Returns the oldest record's timestamp."""
    span_s = broker.settings.duration_s + SPARE_S
    segment_bytes = round(broker.settings.fill_bytes / (span_s * SEGMENTS_PER_S))
    configs = [f"segment.bytes={max(MIB, min(128 * MIB, segment_bytes))}", ANY_DIRT]
    step = f"{round(1e9 * span_s * RECORDS_PER_BATCH / records)}ns"
    shape = ["--records-per-batch", RECORDS_PER_BATCH, "--step", step]
    return int(loadgen.fill(broker, topic, records, configs, *shape)["first_timestamp_ms"])


def has_covered(case: str, seconds: float, counters: Counter[str], settings: Settings) -> bool:
    """Whether a measurement that has lasted so long may end."""
    if case != COMPACTION:
        return seconds >= settings.duration_s
    is_far = counters["cleaner_written_bytes"] >= WRITTEN_SHARE * settings.fill_bytes
    return is_far or seconds >= LONGEST_MEASUREMENT_S


def work_fault(case: str, readings: Sequence[Reading]) -> str | None:
    """Why these readings do not show the case that was to be measured, if they do not."""
    if case == ALONE:
        return "retention or compaction ran in the quiet case" if readings[-1][1] else None
    return find_pause(readings)


def find_pause(readings: Sequence[Reading]) -> str | None:
    for _, alike in itertools.groupby(readings, key=lambda reading: reading[1]):
        times = [at for at, _ in alike]
        if times[-1] - times[0] >= LONGEST_PAUSE_S:
            return (
                f"the work stood still for a second, {times[0] - readings[0][0]:.1f} s into the "
                "measurement: if it had ended, raise --fill-gb"
            )
    return None
