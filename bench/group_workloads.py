"""What each workload of consumer groups does to one node, and the figures that it takes."""

import contextlib
from collections.abc import Iterator

from bench import loadgen
from bench.brokers import Broker, Kafka
from bench.results import Contender, Outcome
from bench.workloads import broker_cpu_s, conditions, fresh_topic, span

# These share a running broker. `first-group` needs one that has never had a group.
SERVED = ("first-record", "settle", "commits")
ALL = ("first-group", *SERVED)

PROTOCOLS = ("classic", "consumer")
# Under the consumer protocol, each join or leave takes a heartbeat interval of five seconds.
CHANGES = {"classic": 9, "consumer": 3}

OFFSETS_TOPIC = "__consumer_offsets"


def first_group(broker: Broker, protocol: str) -> Outcome:
    """Launches a broker on an empty folder, and times the group that creates the offsets topic."""
    loadgen.launch(broker)
    flags = ["--protocol", protocol, "--groups", "0", "--topic", fresh_topic(), "--keep-topic"]
    report = loadgen.groups(broker, "first-record", *flags)
    figures = {"first_record_ms": report["first_ms"], "retried_requests": report["retries"]}
    return Outcome(f"first-group, {protocol}", figures, generator_report=report)


def first_record(broker: Broker) -> Iterator[Outcome]:
    for protocol in PROTOCOLS:
        report = loadgen.groups(
            broker, "first-record", "--protocol", protocol, "--topic", fresh_topic()
        )
        figures = {
            "first_record_ms": report["later_ms"]["median"],
            "worst_first_record_ms": report["later_ms"]["worst"],
        }
        yield Outcome(f"first-record, {protocol}", figures, generator_report=report)


def settle(broker: Broker) -> Iterator[Outcome]:
    # One topic serves both protocols, and goes when the broker is cleared.
    topic = ["--topic", fresh_topic(), "--keep-topic"]
    for protocol in PROTOCOLS:
        flags = ["--protocol", protocol, "--changes", CHANGES[protocol]]
        report = loadgen.groups(broker, "settle", *flags, *topic)
        figures = {
            "settled_after_join_ms": report["join_ms"]["median"],
            "settled_after_leave_ms": report["leave_ms"]["median"],
        }
        yield Outcome(f"settle, {protocol}", figures, generator_report=report)


def commits(broker: Broker, contender: Contender) -> list[Outcome]:
    flags = [*span(broker.settings.duration_s), "--topic", fresh_topic()]
    with contextlib.ExitStack() as stack:
        if contender.topic_configs:
            assert isinstance(broker, Kafka)
            # A group has to have asked for the offsets topic before it can be configured.
            loadgen.groups(broker, "commits", "--groups", 1, "--duration", "10ms")
            stack.enter_context(broker.configured(OFFSETS_TOPIC, contender.topic_configs))
        report = loadgen.groups(broker, "commits", *flags)
    counters = dict(broker.counters())
    return [Outcome("commits", commit_figures(report), report["warnings"], None, counters, report)]


def commit_figures(report: loadgen.Report) -> dict[str, float]:
    return {
        "commits_per_s": report["requests_per_second"],
        "cpu_us_per_commit": 1e6 * broker_cpu_s(report) / report["requests"],
        "ack_p50_ms": report["latency_ms"]["p50"],
        "ack_p99_ms": report["latency_ms"]["p99"],
        **conditions(report),
    }
