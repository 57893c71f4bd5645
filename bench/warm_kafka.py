"""One Kafka each for the rates, TLS, the groups and the transactions, to keep compiled code.

Outside its turns each is stopped with SIGSTOP and holds no load, so it takes nothing from Dhara.
"""

import contextlib
import itertools
import signal
import time
from collections.abc import Iterator, Sequence

from bench import group_workloads, loadgen, perf_test, security, transaction_workloads
from bench.brokers import PROMPT_DELETION, TOPIC_PREFIX, Kafka
from bench.report import progress
from bench.settings import Settings
from bench.workloads import fresh_topic

OVERRIDES = {
    **PROMPT_DELETION,
    # Waking from SIGSTOP, the controller would otherwise fence its own broker.
    "broker.session.timeout.ms": 24 * 3600 * 1000,
}
# The page-reusing row needs this, and it cannot be set for one topic.
PROMPT_RETENTION = {"log.retention.check.interval.ms": 200}

# On a saturated core the JIT compiler starves, so it works in the rests between these bursts.
BURST = "--warm-up 0s --duration 1500ms --bytes 500MB"
REST_S = 1.5
# The code is the same with fewer partitions, which are quicker to create.
SHAPES = {
    "keyed": "--partitions 64",
    "steady": "--partitions 16",
    "replicated": "--partitions 99",
    "steady3": "--partitions 15 --rate 1000",
}
# These are mostly rest already, so each runs once.
REHEARSALS = {
    "first-record": [
        "--protocol classic --groups 300 --spacing 10ms",
        "--protocol consumer --groups 300 --spacing 10ms",
    ],
    "settle": [
        "--protocol classic --changes 20 --partitions 250",
        "--protocol consumer --changes 1 --partitions 250",
    ],
}


def warm(
    target: loadgen.Target,
    workloads: Sequence[str],
    keep_topics: bool = False,
    more: Sequence[str] = (),
) -> None:
    """Runs `workloads` in bursts. The last rates that it prints should have stopped rising."""
    seconds = target.settings.jit_warm_up_s
    progress(f"warming Kafka for {seconds:.0f} s")
    deadline = time.monotonic() + seconds
    rates = []
    for workload in itertools.cycle(workloads):
        if time.monotonic() >= deadline:
            break
        topic = f"{TOPIC_PREFIX}{workload} --keep-topic" if keep_topics else fresh_topic()
        flags = f"--workload {workload} --topic {topic} {BURST} {SHAPES.get(workload, '')}"
        report = loadgen.run_cleanly(target, *flags.split(), *more)
        if workload == workloads[0]:
            rates.append(f"{(report['produce'] or report['fetch'])['records_per_second']:.0f}")
        time.sleep(REST_S)
    progress(f"{workloads[0]}, records/s: {' '.join(rates)}")


def warm_groups(target: loadgen.Target, workloads: Sequence[str]) -> None:
    """Rehearses `workloads`. The last rates that it prints should have stopped rising."""
    seconds = target.settings.jit_warm_up_s
    if seconds == 0:
        return
    progress("warming Kafka for groups")
    for workload in workloads:
        for flags in REHEARSALS.get(workload, []):
            loadgen.groups(target, workload, "--topic", fresh_topic(), *flags.split())
    if "commits" in workloads:
        deadline = time.monotonic() + seconds
        rates = []
        # Kafka holds each burst's new groups for three seconds, which is the rest.
        while time.monotonic() < deadline:
            burst = ["--warm-up", "0s", "--duration", "2s", "--topic", fresh_topic()]
            rates.append(f"{loadgen.groups(target, 'commits', *burst)['requests_per_second']:.0f}")
        progress(f"commits/s: {' '.join(rates)}")


def warm_transactions(target: loadgen.Target) -> None:
    """Runs every case in bursts. The last rates that it prints should have stopped rising."""
    seconds = target.settings.jit_warm_up_s
    progress(f"warming Kafka for transactions, for {seconds:.0f} s")
    deadline = time.monotonic() + seconds
    cases = itertools.product(transaction_workloads.PRODUCERS, transaction_workloads.PROTOCOL_FLAGS)
    rates: dict[str, list[str]] = {}
    for producers, protocol in itertools.cycle(cases):
        if time.monotonic() >= deadline:
            break
        burst = ["--warm-up", "0s", "--duration", "1500ms", "--topic", fresh_topic()]
        report = loadgen.transactions(target, "--producers", producers, *protocol, *burst)
        case = f"{transaction_workloads.line(producers)}, {report['protocol']} protocol"
        rates.setdefault(case, []).append(f"{report['transactions_per_second']:.0f}")
        time.sleep(REST_S)
    for case, each in rates.items():
        progress(f"{case}, a second: {' '.join(each)}")


@contextlib.contextmanager
def warmed(settings: Settings, workloads: Sequence[str]) -> Iterator[Kafka]:
    """A stopped Kafka that has run each of `workloads`. They must all be of one kind."""
    has_groups = workloads[0] in group_workloads.ALL
    has_transactions = workloads[0] == transaction_workloads.NAME
    retention = {} if has_groups or has_transactions else PROMPT_RETENTION
    certificate = security.certificate(settings) if workloads[0] == security.TLS else None
    with Kafka(settings, OVERRIDES | retention, certificate=certificate) as broker:
        loadgen.launch(broker)
        if has_groups:
            warm_groups(broker, workloads)
        elif certificate:
            warm(security.Entrance.of(broker), ["bulk"], more=security.tls_flags(settings))
        elif has_transactions:
            warm_transactions(broker)
        else:
            warm(broker, [name if name != perf_test.NAME else "steady" for name in workloads])
        broker.clear()
        broker.send(signal.SIGSTOP)
        yield broker


@contextlib.contextmanager
def turn(broker: Kafka) -> Iterator[Kafka]:
    """Wakes `broker` for one run."""
    broker.send(signal.SIGCONT)
    # Its overdue timers all fire now.
    time.sleep(0.5)
    try:
        yield broker
    except Exception:
        # A failed run's data must go too. An interrupt skips this: the whole folder is going.
        _put_to_sleep(broker)
        raise
    _put_to_sleep(broker)


def _put_to_sleep(broker: Kafka) -> None:
    try:
        broker.clear()
    finally:
        broker.send(signal.SIGSTOP)
