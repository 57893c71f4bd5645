"""What a scrape of the metrics each second costs `keyed`."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event

from bench import cases, loadgen
from bench.brokers import Dhara
from bench.results import Outcome
from bench.settings import Settings
from bench.workloads import extent, outcome_of, rate_figures

NAME = "scrape"
# The effect is small, so the runs are long.
DURATIONS = 2


def run(settings: Settings, round_number: int) -> list[Outcome]:
    outcomes = cases.in_turn((False, True), round_number, lambda case: _keyed(settings, case))
    cases.add_cost_ratio(*outcomes)
    return outcomes


def _keyed(settings: Settings, is_scraped: bool) -> Outcome:
    with Dhara(settings) as broker, ThreadPoolExecutor(1) as pool:
        loadgen.launch(broker)
        over = Event()
        scraper = pool.submit(_scrape, broker, over) if is_scraped else None
        limits = extent(
            replace(settings, duration_s=DURATIONS * settings.duration_s), settings.cap_bytes
        )
        try:
            report = loadgen.run_cleanly(broker, "--workload", "keyed", *limits, "--keep-topic")
        finally:
            over.set()
        figures = rate_figures(report) | (scraper.result() if scraper else {})
    line = "keyed, scraped each second" if is_scraped else "keyed, not scraped"
    return outcome_of(line, figures, report, Counter())


def _scrape(broker: Dhara, over: Event) -> dict[str, float]:
    began, page = time.monotonic(), b""
    while not over.wait(1 - (time.monotonic() - began) % 1):
        page = broker.metrics_page()
    return {
        "series": sum(not line.startswith(b"#") for line in page.splitlines()),
        "http_percent": 100 * broker.thread_cpu_seconds("http") / (time.monotonic() - began),
    }
