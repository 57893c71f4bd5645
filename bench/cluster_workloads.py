"""What each workload does to three nodes, and the figures that it takes from that."""

import os
import signal
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench import loadgen
from bench.cluster import NODE_IDS, PATIENCE_S, Cluster, View
from bench.errors import BenchError
from bench.results import Contender, Outcome
from bench.workloads import extent, fresh_topic, outcome_of, rate_figures, span

RATES = ("replicated", "steady3")
ALL = (*RATES, "failover", "rolling", "endurance", "idle")
# `failover` with its first shape only.
SMALL_FAILOVER = "small-failover"
NAMES = (*ALL, SMALL_FAILOVER)

# Kafka's followers can take a few seconds to start on a new topic.
WARM_UP = "4s"

# Light loads, which write to each partition every 20 ms and every second.
FAILOVER_SHAPES = {
    12: "--batches-per-request 4 --rate 150",
    3000: "--batches-per-request 50 --rate 60",
}
# The freezes go first, because a kill costs Kafka its compiled code.
FAULTS = {"SIGSTOP": signal.SIGSTOP, "kill -9": signal.SIGKILL}

# Of values, on each of the topics that `endurance` goes through. With three copies, and one topic
# being deleted while the next one fills, the disk holds six times this at most.
ENDURANCE_TOPIC_BYTES = 4_500_000_000
WITNESS_PARTITIONS = 30

# Kafka cannot create all of them in one step.
IDLE_TOPICS = 4
IDLE_TOPIC_PARTITIONS = 2500


def rate(cluster: Cluster, workload: str, contender: Contender) -> list[Outcome]:
    """`replicated` or `steady3`."""
    settings = cluster.settings
    flags = ["--workload", workload, "--topic", fresh_topic(), "--keep-topic"]
    flags += extent(settings, settings.cap_bytes // len(NODE_IDS), WARM_UP)
    flags += loadgen.config_flags(contender.topic_configs)
    os.sync()
    report = loadgen.run_cleanly(cluster, *flags)
    return [outcome_of(workload, rate_figures(report), report, cluster.counters())]


def failover(cluster: Cluster, only_small: bool) -> Iterator[Outcome]:
    """Each fault, on the controller's leader and on another node, with each size of topic."""
    for partitions, shape in list(FAILOVER_SHAPES.items())[: 1 if only_small else None]:
        flags = ["--workload", "replicated", "--topic", fresh_topic(), "--keep-topic"]
        flags += ["--partitions", str(partitions), "--connections", "3", "--record-size", "100"]
        flags += [*shape.split(), "--warm-up", WARM_UP]
        for fault, number in FAULTS.items():
            for role in ("the controller's leader", "another node"):
                line = f"failover, {partitions:,} partitions, {fault} of {role}"
                cluster.balance()
                yield _fail_over(cluster, line, flags, number, role != "another node")
                cluster.restore()


def _fail_over(
    cluster: Cluster, line: str, flags: Sequence[str], number: signal.Signals, of_leader: bool
) -> Outcome:
    with loadgen.attended(cluster, *flags) as load:
        leader = cluster.controller().leader
        victim = leader if of_leader else next(node for node in NODE_IDS if node != leader)
        if cluster.view().is_led_without(victim):
            raise BenchError(f"node {victim} has lost its partitions before the fault")
        signalled_at = time.time()
        if number == signal.SIGKILL:
            cluster.nodes[victim].kill()
        else:
            cluster.nodes[victim].send(number)
        time.sleep(1)
        cluster.await_true(
            lambda: load.has_ended() or cluster.view().is_led_without(victim), "new leaders"
        )
        # Every partition's turn comes within this.
        time.sleep(1.5)
        report = load.finish()
    outcome = outcome_of(line, {}, report, Counter(), expects_retries=True)
    # The run ends before it has caught up, so its rate is never held.
    outcome.warnings.clear()
    if outcome.failure is None:
        outcome.figures = failover_figures(report, signalled_at) | outcome.figures
    return outcome


def failover_figures(report: loadgen.Report, signalled_at: float) -> dict[str, float]:
    """It is over when the longest wait is, and each partition that waited has a new leader."""
    outage = report["longest_outage"]
    over_at = max(outage["ended_at"], report["resumed_at"] or 0)
    if over_at <= signalled_at:
        raise BenchError("no write waited for the failover, so it cannot be timed")
    return {"failover_s": over_at - signalled_at, "longest_wait_s": outage["seconds"]}


def rolling(cluster: Cluster) -> list[Outcome]:
    """Stops and starts each node in turn under `steady3`, waiting for full ISRs between."""
    flags = ["--workload", "steady3", "--topic", fresh_topic(), "--keep-topic"]
    stops = []
    with loadgen.attended(cluster, *flags, "--warm-up", WARM_UP) as load:
        for node in cluster.nodes.values():
            began = time.monotonic()
            node.stop()
            stops.append(time.monotonic() - began)
            cluster.restore()
        time.sleep(1)
        report = load.finish()
    figures = {"failed_requests": report["failed_requests"], "slowest_stop_s": max(stops)}
    if report["longest_outage"]:
        figures["longest_wait_s"] = report["longest_outage"]["seconds"]
    return [outcome_of("rolling", figures, report, Counter(), expects_retries=True)]


@dataclass
class Changes:
    """What has happened to partitions, as far as successive views show it."""

    last: View
    leader_epochs: int = 0
    isr_shrinks: int = 0

    def add(self, view: View) -> None:
        known = dict(self.last.partitions)
        for key, now in view.partitions.items():
            before = known.get(key, now)
            if now.epoch >= before.epoch:
                self.leader_epochs += now.epoch - before.epoch
                self.isr_shrinks += bool(set(before.isr) - set(now.isr))
                known[key] = now
        self.last = View(view.brokers, known)


def endurance(cluster: Cluster) -> list[Outcome]:
    """Saturates the cluster with `replicated`, on one topic after another."""
    settings = cluster.settings
    witness = ["--workload", "replicated", "--topic", fresh_topic(), "--keep-topic"]
    witness += ["--partitions", str(WITNESS_PARTITIONS), "--batches-per-request", "1"]
    loadgen.run_cleanly(cluster, *witness, "--bytes", "100KiB")
    flags = ["--workload", "replicated"]
    flags += ["--bytes", str(min(ENDURANCE_TOPIC_BYTES, settings.cap_bytes // len(NODE_IDS)))]

    first_epoch = cluster.controller().epoch
    changes = Changes(cluster.view())
    began = time.monotonic()
    reports: list[loadgen.Report] = []
    loaded_s = 0.0
    while (left_s := settings.endurance_s - loaded_s) > 0.05:
        report = loadgen.run_cleanly(
            cluster,
            *(*flags, "--topic", fresh_topic(), *span(left_s, warm_up="0s")),
            meanwhile=lambda: changes.add(cluster.view()),
        )
        reports.append(report)
        loaded_s += report["cpu"]["wall_seconds"]
    changes.add(cluster.view())

    figures: dict[str, float] = {
        "records_per_s": sum(report["produce"]["records"] for report in reports) / loaded_s,
        "longest_wait_s": max(report["longest_outage"]["seconds"] for report in reports),
        "elections": cluster.controller().epoch - first_epoch,
        "leader_epoch_changes": changes.leader_epochs,
        "isr_shrinks": changes.isr_shrinks,
        "retried_batches": sum(report["retries"]["batches"] for report in reports),
        "loaded_percent": 100 * loaded_s / (time.monotonic() - began),
    }
    return [Outcome("endurance", figures, counters=dict(cluster.counters()))]


def idle(cluster: Cluster) -> list[Outcome]:
    """The CPU that each node's process uses, once 10,000 partitions are written to and quiet."""
    # A producer sends five requests at once, and these cover its third of the partitions.
    batches = IDLE_TOPIC_PARTITIONS // 10
    flags = ["--workload", "replicated", "--keep-topic", "--connections", "3"]
    flags += ["--partitions", str(IDLE_TOPIC_PARTITIONS), "--batches-per-request", str(batches)]
    flags += ["--record-size", "100", "--bytes", str(3 * 5 * batches * 100)]
    for _ in range(IDLE_TOPICS):
        loadgen.run_cleanly(cluster, *flags, "--topic", fresh_topic())
    written = time.monotonic()
    cluster.restore()
    nodes = cluster.nodes.values()

    def has_segments() -> bool:
        # Dhara writes a quiet partition's first segment only when it puts the log to rest.
        counts = (sum(1 for _ in node.data.rglob("*.log")) for node in nodes)
        return all(count >= IDLE_TOPICS * IDLE_TOPIC_PARTITIONS for count in counts)

    quiet_s = cluster.settings.idle_s
    while not has_segments():
        if time.monotonic() > written + PATIENCE_S:
            raise BenchError(f"waited {PATIENCE_S} s in vain for every partition's segment")
        time.sleep(5)
    segments_s = time.monotonic() - written
    time.sleep(quiet_s)
    began, before = time.monotonic(), [node.cpu_seconds() for node in nodes]
    time.sleep(quiet_s)
    used = [node.cpu_seconds() - earlier for node, earlier in zip(nodes, before, strict=True)]
    elapsed_s = time.monotonic() - began
    figures = {
        "busiest_node_percent": 100 * max(used) / elapsed_s,
        "mean_node_percent": 100 * sum(used) / len(used) / elapsed_s,
        "segments_s": segments_s,
        "resident_mib": max(node.memory_mib("VmRSS") for node in nodes),
    }
    return [Outcome("idle", figures)]
