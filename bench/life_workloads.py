"""The workloads of a long-lived log: compaction's rate, a start with many segments, and seeks."""

import math
import os
import time
from collections.abc import Iterator

from bench import host, loadgen
from bench.brokers import Broker, Dhara, Kafka
from bench.errors import BenchError
from bench.results import Contender, Outcome
from bench.settings import Settings
from bench.workloads import BUDGET_FLAGS, fresh_topic, overdraft

ALL = ("upkeep", "compaction", "segments", "seek")

# What a record of `dhara-loadgen fill` takes in a large batch.
RECORD_BYTES = 126
MIB = 2**20
HOUR_MS = 3_600_000

CLEANER_BACKOFF_MS = 100
# Kafka maps about five million keys in a pass, and at its default ratio would stop half way.
ANY_DIRT = "min.cleanable.dirty.ratio=0"
REHEARSALS = 3
REHEARSAL_KEYS = 300_000

# A roll takes several syncs, and these partitions roll together.
ROLLING_PARTITIONS = 50
ROLL_PAUSE = "20ms"
# The fill gives up once it has written this many records for each segment that it wants.
RECORDS_PER_ROLL = 40
SEEKS_AFTER_START = 500


def compaction(settings: Settings, contender: Contender) -> list[Outcome]:
    """Launches a broker, and has it compact one partition in which every key is twice."""
    if 2 * settings.keys * RECORD_BYTES > settings.cap_bytes:
        raise BenchError("the log would pass the most that a run may write: lower --keys")
    backoff = {"log.cleaner.backoff.ms": CLEANER_BACKOFF_MS}
    is_dhara = contender.broker == "dhara"
    flags = [*BUDGET_FLAGS, *Dhara.setting_flags(backoff)]
    with Dhara(settings, flags) if is_dhara else Kafka(settings, backoff) as broker:
        loadgen.launch(broker)
        if not is_dhara and settings.jit_warm_up_s:
            # The second for which each result must stand is the JIT compiler's rest.
            for _ in range(REHEARSALS):
                _compact(broker, min(settings.keys, REHEARSAL_KEYS))
        report = _compact(broker, settings.keys)
        peak = broker.memory_mib("VmHWM")
        counters = dict(broker.counters())
    figures = {
        "compaction_s": report["seconds"],
        "records_per_s": report["records"] / report["seconds"],
        "mb_per_s": report["bytes_before"] / 1e6 / report["seconds"],
        "peak_resident_mib": peak,
    }
    failure = overdraft(peak) if is_dhara else None
    return [Outcome(f"compaction, {settings.keys:,} keys", figures, [], failure, counters, report)]


def _compact(broker: Broker, keys: int) -> loadgen.Report:
    topic = fresh_topic()
    # Dhara's default, unless that would make fewer than about sixteen.
    segment_bytes = max(MIB, min(128 * MIB, 2 * keys * RECORD_BYTES // 16))
    configs = [f"segment.bytes={segment_bytes}", f"segment.ms={HOUR_MS}", ANY_DIRT]
    loadgen.fill(broker, topic, 2 * keys, configs, "--step", "0s", "--seal", "2h")
    # Kafka's writeback of the fill would otherwise count against its compaction.
    os.sync()
    return loadgen.on_topic(broker, "compact", topic)


def segments(settings: Settings) -> Iterator[Outcome]:
    """Times Dhara's return with a few sealed segments in each partition, and then with many."""
    partitions = min(ROLLING_PARTITIONS, settings.segments)
    for each in sorted({1, math.ceil(settings.segments / partitions)}):
        with Dhara(settings) as broker:
            yield from _restarts(broker, partitions, each)


def _restarts(broker: Dhara, partitions: int, sealed_each: int) -> Iterator[Outcome]:
    topic, wanted = fresh_topic(), partitions * sealed_each
    loadgen.launch(broker)
    fill = _roll(broker, topic, partitions, sealed_each)

    def restart(after: str) -> Outcome:
        # The last file of a partition may be its active segment.
        if (sealed := len(broker.segment_files(topic)) - partitions) < wanted:
            raise BenchError(f"after {after}, there are {sealed} sealed segments, not {wanted}")
        host.drop_page_cache(broker.data)
        figures = {
            "sealed_segments": sealed,
            "first_ack_s": loadgen.launch(broker, topic),
            "resident_mib": broker.memory_mib("VmRSS"),
            "open_files": broker.open_files(),
        }
        # A quick start counts only if the old records are served.
        flags = ["--below", fill["records"], "--seeks", SEEKS_AFTER_START]
        sought = loadgen.on_topic(broker, "seek", topic, *flags)[topic]
        if sought["records"] != fill["records"]:
            raise BenchError(f"after {after}, the log no longer starts at offset 0")
        figures["open_files_after_seeks"] = broker.open_files()
        figures["peak_resident_mib"] = broker.memory_mib("VmHWM")
        report = {"fill": fill, "seek": sought}
        return Outcome(f"{wanted:,} segments, after {after}", figures, generator_report=report)

    broker.kill()
    yield restart("kill -9")
    broker.stop()
    if not (broker.data / "clean-stop").exists():
        raise BenchError("dhara did not stop cleanly")
    yield restart("a clean stop")


def _roll(broker: Dhara, topic: str, partitions: int, sealed_each: int) -> loadgen.Report:
    """Writes until the segments' files exist. Dhara skips rolls while many wait to be sealed."""
    most = RECORDS_PER_ROLL * (sealed_each + 1)
    # Each record is too late for the segment of the one before, and none is old enough to expire.
    configs = [f"segment.ms={HOUR_MS // 2}", f"retention.ms={2 * HOUR_MS * most}"]
    shape = ["--partitions", partitions, "--records-per-batch", 1, "--step", "1h"]
    with loadgen.trickling(broker, topic, most, configs, *shape, "--trickle", ROLL_PAUSE) as fill:
        while not fill.has_ended():
            if (missing := partitions * (sealed_each + 1) - len(broker.segment_files(topic))) <= 0:
                break
            # Listing is costly, so it is rare while the end is far off.
            time.sleep(max(0.02, missing / 10_000))
        return fill.finish()


def seek(settings: Settings) -> list[Outcome]:
    """Launches Dhara, and seeks by turns in a log and in one of ten times its size."""
    records = settings.fill_bytes // RECORD_BYTES // 10
    small, large = fresh_topic(), fresh_topic()
    # Batches are of the Java producer's 16 KB. The stop that follows makes them durable.
    configs = [f"segment.bytes={32 * MIB}", "durability=relaxed"]
    with Dhara(settings) as broker:
        loadgen.launch(broker)
        for topic, count in ((small, records), (large, 10 * records)):
            loadgen.fill(broker, topic, count, configs, "--records-per-batch", 128, "--step", "5ms")
        broker.stop()
        loadgen.launch(broker)
        host.drop_page_cache(broker.data)
        report = loadgen.on_topic(broker, "seek", small, "--beside", large)
    return seek_outcomes(report[small], report[large])


def seek_outcomes(small: loadgen.Report, large: loadgen.Report) -> list[Outcome]:
    outcomes = []
    for way in ("offset", "time"):
        for log in (small, large):
            latency, base = log[f"by_{way}_ms"], small[f"by_{way}_ms"]
            figures = {f"seek_{rank}_ms": latency[rank] for rank in ("p50", "p99")}
            if log is large:
                figures |= {f"seek_{it}_ratio": latency[it] / base[it] for it in ("p50", "p99")}
            line = f"seek by {way}, {log['records']:,} records"
            outcomes.append(Outcome(line, figures, generator_report=log))
    return outcomes
