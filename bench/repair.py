"""How soon after a start a consumer has read a log that is damaged, differently, on every node."""

import itertools
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench import host, loadgen
from bench.brokers import Dhara
from bench.cluster import NODE_IDS, Cluster, formed
from bench.errors import BenchError
from bench.life_workloads import MIB
from bench.results import Outcome
from bench.settings import Settings
from bench.workloads import fresh_topic

NAME = "repair"
SHAPE = ("--workload", "read", "--partitions", 1, "--connections", 1, "--verify")
RECORDS_PER_BATCH = 256
# The controller chooses a new topic's leader, and spreads them. So a few tries reach any node.
MOST_TOPICS = 12

# A batch opens with its first offset, and the length of what follows.
BATCH_OPENING = struct.Struct(">qi")


def run(settings: Settings) -> Iterator[Outcome]:
    for leader in NODE_IDS:
        with formed(settings, "dhara") as cluster:
            yield _measure(cluster, leader)


def _measure(cluster: Cluster, leader: int) -> Outcome:
    topic, records = _fill(cluster, leader)
    cluster.restore()
    # A node that stops hands its partitions over, so the leader goes last.
    for node_id in sorted(NODE_IDS, key=lambda node_id: node_id == leader):
        cluster.nodes[node_id].stop()
    for step, node in enumerate(cluster.nodes.values(), start=-1):
        assert isinstance(node, Dhara)
        flip_bit(node.segment_files(topic), records // 2 + step * RECORDS_PER_BATCH)
        host.drop_page_cache(node.data)

    started = min(node.launch() for node in cluster.nodes.values())
    cluster.await_true(
        lambda: cluster.view().partitions[topic, 0].leader == leader, f"node {leader} to lead"
    )
    report = loadgen.run_cleanly(cluster, *SHAPE, "--topic", topic, "--phase", "read", "--refetch")
    if (found := report["fetch"]["records"]) != records:
        raise BenchError(f"{found} of the {records} records were read")
    _, last_reply_ns = report["tally"]["fetched"]["span"]
    figures = {
        "all_read_s": last_reply_ns / 1e9 - started,
        "retried_fetches": sum(report["retries"]["errors"].values()),
    }
    line, counters = f"{NAME}, node {leader} leads", dict(cluster.counters())
    return Outcome(line, figures, counters=counters, generator_report=report)


def _fill(cluster: Cluster, leader: int) -> tuple[str, int]:
    """A topic of one partition that prefers `leader`, and the number of its records."""
    size = cluster.settings.fill_bytes // len(NODE_IDS)
    segment_bytes = max(MIB, min(32 * MIB, size // 8))
    flags = [*SHAPE, "--phase", "fill", "--records-per-batch", RECORDS_PER_BATCH]
    new = ["--replication-factor", len(NODE_IDS), f"--topic-config=segment.bytes={segment_bytes}"]
    for _ in range(MOST_TOPICS):
        topic = fresh_topic()
        first = loadgen.run_cleanly(cluster, *flags, *new, "--topic", topic, "--bytes", 1)
        if cluster.view().partitions[topic, 0].replicas[0] == leader:
            rest = loadgen.run_cleanly(cluster, *flags, "--topic", topic, "--bytes", size)
            return topic, first["produce"]["records"] + rest["produce"]["records"]
    raise BenchError(f"node {leader} was given none of {MOST_TOPICS} new topics")


def flip_bit(segments: Sequence[Path], offset: int) -> None:
    """In the middle of the batch that holds `offset`, which must be in a sealed segment."""
    for segment, following in itertools.pairwise(sorted(segments)):
        if int(segment.stem) <= offset < int(following.stem):
            data = bytearray(segment.read_bytes())
            data[_middle_of_batch(data, offset)] ^= 1
            with segment.open("r+b") as file:
                file.write(data)
            return
    raise BenchError(f"offset {offset} is in no sealed segment: raise --fill-gb")


def _middle_of_batch(segment: bytearray, offset: int) -> int:
    middle = position = 0
    while position < len(segment):
        first, length = BATCH_OPENING.unpack_from(segment, position)
        if first > offset:
            break
        middle = position + BATCH_OPENING.size + length // 2
        position += BATCH_OPENING.size + length
    return middle
