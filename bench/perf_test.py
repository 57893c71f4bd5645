"""Kafka's own `kafka-producer-perf-test` and our generator, on a load that saturates neither."""

import re

from bench import host, kafka, loadgen
from bench.brokers import Broker, java_command
from bench.errors import BenchError
from bench.results import Outcome
from bench.workloads import fresh_topic

NAME = "perf-test"

# One record a request. The Java tool sleeps for 2 ms or more, so a higher rate would go in bursts.
RATE = 400
RECORD_BYTES = 1024
# The Java tool's own code needs it, and both get the same.
WARM_UP_S = 15
SUMMARY = re.compile(
    r"steady state records sent, ([\d.]+) records/sec .*?([\d.]+) ms avg latency"
    r".*?(\d+) ms 50th.*?(\d+) ms 99th"
)


def compare(broker: Broker) -> list[Outcome]:
    seconds, topic = round(2 * broker.settings.duration_s) or 1, fresh_topic()
    flags = f"--topic {topic} --keep-topic --partitions 1 --connections 1 --records-per-batch 1"
    flags += f" --record-size {RECORD_BYTES} --rate {RATE}"
    flags += f" --warm-up {WARM_UP_S}s --duration {seconds}s"
    ours = loadgen.run_cleanly(broker, *flags.split())["produce"]
    latency = ours["latency_ms"]
    figures = _figures(ours["records_per_second"], latency["mean"], latency["p50"], latency["p99"])

    tool = "org.apache.kafka.tools.ProducerPerformance"
    flags = f"--topic {topic} --record-size {RECORD_BYTES} --throughput {RATE}"
    flags += f" --warmup-records {RATE * WARM_UP_S} --num-records {RATE * (WARM_UP_S + seconds)}"
    flags += f" --bootstrap-server {broker.address} --command-property linger.ms=0"
    command = java_command(*kafka.QUICK_START, tool, *flags.split())
    output = host.run(host.pinned(broker.load_cpus, command), NAME, 120 + WARM_UP_S + seconds)
    return [
        Outcome(f"{NAME}, by dhara-loadgen", figures),
        Outcome(f"{NAME}, by Kafka's tool", parse(output)),
    ]


def parse(output: str) -> dict[str, float]:
    """The tool times each record in whole milliseconds, so only its mean is finer than that."""
    found = SUMMARY.search(output)
    if found is None:
        raise BenchError(f"Kafka's tool printed no summary: {output[-300:]}")
    return _figures(*map(float, found.groups()))


def _figures(*figures: float) -> dict[str, float]:
    names = ("records_per_s", "ack_mean_ms", "ack_p50_ms", "ack_p99_ms")
    return dict(zip(names, figures, strict=True))
