"""`read`: a filled topic is fetched from the disk, and then from memory.

Dhara is restarted to empty its own cache. It then checks all that it serves until its scrub has
been there, so it is measured both before and after that.
"""

from collections.abc import Sequence

from bench import host, loadgen, waiting
from bench.brokers import Broker, Dhara
from bench.results import Outcome
from bench.workloads import by_the_byte, fresh_topic, outcome_of

NAME = "read"
UNSCRUBBED = "read before the scrub, cold"
FAST_SCRUB = {"log.scrub.bytes.per.second": 10**10}
SCRUB_PATIENCE_S = 600
ROUNDS = "dhara_scrub_rounds_total"


def run(broker: Broker) -> list[Outcome]:
    """On a running broker."""
    flags = ["--workload", NAME, "--topic", fresh_topic(), "--bytes", broker.settings.fill_bytes]
    loadgen.run_cleanly(broker, *flags, "--phase", "fill")
    outcomes = []
    if isinstance(broker, Dhara):
        broker.stop()
        loadgen.launch(broker)
        outcomes.append(_cold(broker, UNSCRUBBED, flags))
        _restart_and_scrub(broker)
    return [*outcomes, _cold(broker, "read, cold", flags), _read(broker, "read, warm", flags)]


def _restart_and_scrub(broker: Dhara) -> None:
    broker.stop()
    broker.flags += Dhara.setting_flags(FAST_SCRUB)
    loadgen.launch(broker)
    complaint = f"the scrub's first round took over {SCRUB_PATIENCE_S} s"
    waiting.until(lambda: broker.metric(ROUNDS) > 0, SCRUB_PATIENCE_S, 0.2, complaint)


def _cold(broker: Broker, line: str, flags: Sequence[object]) -> Outcome:
    host.fill_page_cache(broker.data)
    host.drop_page_cache(broker.data)
    return _read(broker, line, flags)


def _read(broker: Broker, line: str, flags: Sequence[object]) -> Outcome:
    counters = broker.counters()
    report = loadgen.run_cleanly(broker, *flags, "--phase", "read")
    figures = by_the_byte(report, "fetch")
    counters = broker.counters() - counters
    if counters:
        figures["spliced_percent"] = 100 * counters["spliced_bytes"] / report["fetch"]["bytes"]
    return outcome_of(line, figures, report, counters)
