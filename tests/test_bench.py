"""The benchmark's arithmetic and order of runs. No broker is started."""

import pytest

from bench import report
from bench.brokers import sum_counters
from bench.cluster import Partition, View
from bench.cluster_workloads import Changes, failover_figures
from bench.errors import BenchError
from bench.group_workloads import commit_figures
from bench.results import DHARA, KAFKA, KAFKA_FLUSHING, KAFKA_REUSING, Outcome, Sample
from bench.rounds import contenders


def bulk(contender, mb_per_s, failure=None):
    return Sample(contender.label, 1, Outcome("bulk", {"mb_per_s": mb_per_s}, failure=failure))


def test_the_advantage_is_against_kafkas_best_with_fsync_off():
    figures = {DHARA.label: 6, KAFKA.label: 2, KAFKA_REUSING.label: 3, KAFKA_FLUSHING.label: 1}
    assert report.advantage("mb_per_s", figures) == 2
    assert report.advantage("cpu_s_per_gb", figures) == 2 / 6
    assert report.advantage("steal_percent", figures) is None
    assert report.advantage("mb_per_s", {DHARA.label: 6, KAFKA_FLUSHING.label: 1}) is None


def test_a_failed_run_is_named_and_counts_in_no_median():
    samples = [bulk(DHARA, 1200), bulk(DHARA, 100), bulk(DHARA, 1500), bulk(KAFKA, 300)]
    table = report.markdown([*samples, bulk(DHARA, 9000, failure="it\nbroke")])
    assert "| bulk | MB/s | 1,200 | 300 | 4.00x |" in table
    assert "bulk, Dhara, round 1: **failed**: it broke" in table


def test_the_order_alternates_between_rounds():
    both = ("dhara", "kafka")
    assert contenders("keyed", both, 1) == [DHARA, KAFKA, KAFKA_FLUSHING]
    assert contenders("keyed", both, 2) == [KAFKA_FLUSHING, KAFKA, DHARA]
    assert contenders("bulk", ["kafka"], 1) == [KAFKA, KAFKA_REUSING, KAFKA_FLUSHING]
    assert contenders("budget", both, 1) == [DHARA]


def test_the_long_workloads_run_once():
    both = ("dhara", "kafka")
    assert contenders("failover", both, 2) == [KAFKA, DHARA]
    assert contenders("endurance", both, 1) == [DHARA]
    assert contenders("endurance", ["kafka"], 1) == [KAFKA]
    assert not any(contenders(name, both, 2) for name in ("rolling", "endurance", "idle"))


def test_only_commits_among_the_groups_have_a_flushing_kafka():
    both = ("dhara", "kafka")
    assert contenders("commits", both, 1) == [DHARA, KAFKA, KAFKA_FLUSHING]
    assert contenders("settle", both, 2) == [KAFKA, DHARA]


def test_a_commit_costs_the_hosts_time_less_the_generators():
    def sample(contender, requests):
        cpu = {"wall_seconds": 2, "generator_seconds": 1, "host_busy_seconds": 3}
        run = {
            "requests": requests,
            "requests_per_second": requests / 2,
            "latency_ms": {"p50": 4, "p99": 8},
            "cpu": cpu | {"host_steal_seconds": 0},
        }
        return Sample(contender.label, 1, Outcome("commits", commit_figures(run)))

    table = report.markdown([sample(DHARA, 200_000), sample(KAFKA, 50_000)])
    assert "| commits | commits/s | 100,000 | 25,000 | 4.00x |" in table
    assert "|  | CPU-µs/commit | 10.0 | 40.0 | 4.00x |" in table
    assert "|  | generator, % of its core | 50.0 | 50.0 |  |" in table


def test_a_failover_lasts_until_the_last_partition_is_back():
    def seconds(ended_at, resumed_at):
        outage = {"seconds": 1, "ended_at": ended_at}
        run = {"longest_outage": outage, "resumed_at": resumed_at}
        return failover_figures(run, signalled_at=100)["failover_s"]

    assert (seconds(102, 103), seconds(102, 101), seconds(102, None)) == (3, 2, 2)
    with pytest.raises(BenchError, match="cannot be timed"):
        seconds(99, None)


def view(leader, epoch, isr, topic="t"):
    return View([1, 2, 3], {(topic, 0): Partition(leader, epoch, [1, 2, 3], isr)})


def test_a_view_tells_whether_the_cluster_has_recovered():
    assert view(2, 1, [3, 1, 2]).is_whole()
    assert not view(2, 1, [3, 2]).is_whole()
    assert not view(2, 1, [1, 2, 3]).is_balanced()
    assert [view(leader, 1, [2]).is_led_without(1) for leader in (1, -1, 2)] == [False, False, True]


def test_changes_are_counted_once_and_a_new_topic_is_none():
    changes = Changes(view(1, 0, [1, 2, 3]))
    for later in [
        view(1, 0, [1, 2]),
        view(1, 0, [1, 2, 3]),
        view(2, 2, [2, 3]),
        view(1, 0, [1, 2, 3]),
        view(2, 2, [2, 3]),
        view(1, 0, [1, 2, 3], topic="next"),
    ]:
        changes.add(later)
    assert (changes.leader_epochs, changes.isr_shrinks) == (2, 2)


def test_counters_are_summed_over_shards():
    lines = [
        "INFO counters shard=0 direct_bytes=10 bus_messages=1",
        "INFO counters shard=1 direct_bytes=5 bus_messages=2",
    ]
    assert sum_counters(lines) == {"direct_bytes": 15, "bus_messages": 3}
