"""What the workload of transactions does to one node, and the figures that it takes."""

import contextlib
from collections.abc import Sequence

from bench import loadgen
from bench.brokers import Broker, Kafka
from bench.results import Contender, Outcome
from bench.workloads import broker_cpu_s, conditions, fresh_topic, span

NAME = "transactions"
PRODUCERS = (1, 50)
# The protocol that the Java producer would choose, and then the old one.
PROTOCOL_FLAGS: tuple[tuple[str, ...], ...] = ((), ("--old-protocol",))

STATE_TOPIC = "__transaction_state"


def line(producers: int) -> str:
    return f"{NAME}, {producers} producer{'' if producers == 1 else 's'}"


def transactions(broker: Broker, contender: Contender) -> list[Outcome]:
    flags = span(broker.settings.duration_s) + loadgen.config_flags(contender.topic_configs)
    outcomes = []
    with contextlib.ExitStack() as stack:
        if contender.topic_configs:
            assert isinstance(broker, Kafka)
            # A producer has to have asked for the state topic before it can be configured.
            loadgen.transactions(broker, "--warm-up", "0s", "--duration", "10ms")
            stack.enter_context(broker.configured(STATE_TOPIC, contender.topic_configs))
        for producers in PRODUCERS:
            counters = broker.counters()
            case = ["--producers", producers, *flags]
            reports = [
                loadgen.transactions(broker, *case, *protocol, "--topic", fresh_topic())
                for protocol in PROTOCOL_FLAGS
            ]
            outcome = transaction_outcome(contender, reports)
            outcome.counters = dict(broker.counters() - counters)
            outcomes.append(outcome)
    return outcomes


def transaction_outcome(contender: Contender, reports: Sequence[loadgen.Report]) -> Outcome:
    """Kafka counts at the faster of `reports`, and Dhara at the first, as a client finds it."""
    fastest = max(reports, key=lambda report: float(report["transactions_per_second"]))
    report = fastest if contender.broker == "kafka" else reports[0]
    figures = {
        "transactions_per_s": report["transactions_per_second"],
        **{f"{it['protocol']}_protocol_per_s": it["transactions_per_second"] for it in reports},
        "cpu_us_per_transaction": 1e6 * broker_cpu_s(report) / report["transactions"],
        "transaction_p50_ms": report["latency_ms"]["p50"],
        "transaction_p99_ms": report["latency_ms"]["p99"],
        **conditions(report),
    }
    return Outcome(line(report["producers"]), figures, report["warnings"], generator_report=report)
