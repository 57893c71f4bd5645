"""What a scrape of the metrics each second costs `keyed`."""

import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event

from bench import loadgen
from bench.brokers import Dhara
from bench.errors import BenchError
from bench.results import Outcome
from bench.settings import Settings
from bench.workloads import extent, outcome_of, rate_figures

NAME = "scrape"
# The effect is small, so the runs are long.
DURATIONS = 2


def run(settings: Settings, round_number: int) -> list[Outcome]:
    step = 1 if round_number % 2 else -1
    quiet, scraped = [_keyed(settings, is_scraped) for is_scraped in (False, True)[::step]][::step]
    cost = scraped.figures["cpu_us_per_record"] / quiet.figures["cpu_us_per_record"]
    scraped.figures["cost_ratio"] = cost
    return [quiet, scraped]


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
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    began, text = time.monotonic(), b""
    while not over.wait(1 - (time.monotonic() - began) % 1):
        try:
            with direct.open(f"http://{broker.http_address}/metrics", timeout=10) as response:
                text = response.read()
        except OSError as error:
            raise BenchError(f"a scrape failed: {error}") from None
    return {
        "series": sum(not line.startswith(b"#") for line in text.splitlines()),
        "http_percent": 100 * broker.thread_cpu_seconds("http") / (time.monotonic() - began),
    }
