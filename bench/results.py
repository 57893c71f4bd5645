"""What is measured: the contenders, the measures, and one run's figures."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Contender:
    """A broker, with the topic settings that it runs under."""

    label: str
    broker: Literal["dhara", "kafka"]
    topic_configs: tuple[str, ...] = ()


DHARA = Contender("Dhara", "dhara")
KAFKA = Contender("Kafka", "kafka")
# Deleting segments at once lets the page cache reuse pages, where touching fresh ones is slow.
KAFKA_REUSING = Contender(
    "Kafka, reusing pages",
    "kafka",
    ("segment.bytes=16777216", "retention.bytes=1", "file.delete.delay.ms=0"),
)
KAFKA_FLUSHING = Contender("Kafka, flush.messages=1", "kafka", ("flush.messages=1",))
CONTENDERS = (DHARA, KAFKA, KAFKA_REUSING, KAFKA_FLUSHING)
# Stands in a sample where a contender's label would.
FIO = "fio"


@dataclass(frozen=True)
class Measure:
    label: str
    # None for a measure that only describes the conditions.
    better: Literal["higher", "lower"] | None


# By their names in the JSON, in the order of the table.
MEASURES = {
    "mb_per_s": Measure("MB/s", "higher"),
    "records_per_s": Measure("records/s", "higher"),
    "commits_per_s": Measure("commits/s", "higher"),
    "transactions_per_s": Measure("transactions/s", "higher"),
    "new_protocol_per_s": Measure("transactions/s, new protocol", None),
    "old_protocol_per_s": Measure("transactions/s, old protocol", None),
    "cpu_s_per_gb": Measure("CPU-s/GB", "lower"),
    "cpu_us_per_record": Measure("CPU-µs/record", "lower"),
    "cpu_us_per_commit": Measure("CPU-µs/commit", "lower"),
    "cpu_us_per_transaction": Measure("CPU-µs/transaction", "lower"),
    "transaction_p50_ms": Measure("committed, p50 ms", "lower"),
    "transaction_p99_ms": Measure("committed, p99 ms", "lower"),
    "ack_p50_ms": Measure("acknowledged, p50 ms", "lower"),
    "ack_p99_ms": Measure("acknowledged, p99 ms", "lower"),
    "end_to_end_p50_ms": Measure("end to end, p50 ms", "lower"),
    "end_to_end_p99_ms": Measure("end to end, p99 ms", "lower"),
    "ack_mean_ms": Measure("acknowledged, mean ms", None),
    "cost_ratio": Measure("CPU a record against the case before", None),
    "series": Measure("series in a scrape", None),
    "http_percent": Measure("the HTTP thread, % of a core", None),
    "quota_percent": Measure("% of the quota", None),
    "held_connections": Measure("of those, still open", None),
    "spliced_percent": Measure("spliced, % of the bytes", None),
    "neighbour_mb_per_s": Measure("the neighbour's MB/s", None),
    "ack_p99_ratio": Measure("acknowledged, p99 against alone", None),
    "end_to_end_p99_ratio": Measure("end to end, p99 against alone", None),
    "seek_p50_ms": Measure("p50 ms", "lower"),
    "seek_p99_ms": Measure("p99 ms", "lower"),
    "seek_p50_ratio": Measure("p50 against a tenth of the data", None),
    "seek_p99_ratio": Measure("p99 against a tenth of the data", None),
    "compaction_s": Measure("seconds to the final size", "lower"),
    "sealed_segments": Measure("sealed segments", None),
    "first_ack_s": Measure("first acknowledgement, s", "lower"),
    "first_record_ms": Measure("first record, ms", "lower"),
    "worst_first_record_ms": Measure("first record, worst ms", "lower"),
    "settled_after_join_ms": Measure("after a join, ms", "lower"),
    "settled_after_leave_ms": Measure("after a leave, ms", "lower"),
    "failover_s": Measure("failover, s", "lower"),
    "longest_wait_s": Measure("longest wait, s", "lower"),
    "slowest_stop_s": Measure("slowest stop, s", "lower"),
    "busiest_node_percent": Measure("busiest node, % of a core", "lower"),
    "mean_node_percent": Measure("mean node, % of a core", "lower"),
    "segments_s": Measure("seconds until every partition has a segment", "lower"),
    "resident_mib": Measure("resident MiB", "lower"),
    "peak_resident_mib": Measure("peak resident MiB", "lower"),
    "open_files": Measure("open files", "lower"),
    "open_files_after_seeks": Measure("open files after seeks", "lower"),
    "upkeep_mb_per_s": Measure("expired, or read and written, MB/s", None),
    "scrub_mb_per_s": Measure("scrubbed, MB/s", None),
    "all_read_s": Measure("from the start until every record is read, s", "lower"),
    "retried_fetches": Measure("retried fetches", None),
    "measured_s": Measure("seconds measured", None),
    "failed_requests": Measure("failed requests", None),
    "retried_batches": Measure("retried batches", None),
    "retried_requests": Measure("retried requests", None),
    "elections": Measure("controller elections", None),
    "leader_epoch_changes": Measure("leader epoch changes", None),
    "isr_shrinks": Measure("ISR shrinks", None),
    "loaded_percent": Measure("under load, % of the time", None),
    "generator_percent": Measure("generator, % of its core", None),
    "steal_percent": Measure("steal, % of a core", None),
}


@dataclass
class Outcome:
    """One line's figures, from one run."""

    line: str
    figures: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    failure: str | None = None
    counters: dict[str, int] = field(default_factory=dict)
    generator_report: dict[str, Any] | None = None


@dataclass(frozen=True)
class Sample:
    contender: str
    round: int
    outcome: Outcome
