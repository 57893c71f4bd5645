"""The benchmark's arithmetic and order of runs, and the generator's transactions on a broker."""

import json
import subprocess
from collections import Counter
from types import SimpleNamespace

import pytest

from bench import cases, life_workloads, repair, report, scrub, targets, upkeep
from bench.brokers import sum_counters, sum_series
from bench.cluster import Partition, View
from bench.cluster_workloads import Changes, failover_figures
from bench.errors import BenchError
from bench.group_workloads import commit_figures
from bench.results import DHARA, FIO, KAFKA, KAFKA_FLUSHING, KAFKA_REUSING, Outcome, Sample
from bench.rounds import contenders
from bench.transaction_workloads import transaction_outcome
from bench.workloads import overdraft
from tests.harness.broker import LOADGEN
from tests.harness.process import TIMEOUT_S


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


def test_a_target_is_judged_only_where_it_was_measured():
    def judge(*samples):
        return [it.is_met for it in targets.verdicts(report.medians(samples))]

    def scaled(line, ratio):
        return Sample(DHARA.label, 1, Outcome(line, {"cost_ratio": ratio}))

    disk = Sample(FIO, 1, Outcome("disk, write", {"mb_per_s": 1000}))
    assert judge(bulk(DHARA, 900)) == []
    assert judge(bulk(DHARA, 900), bulk(KAFKA, 600)) == [True]
    assert judge(bulk(DHARA, 900), bulk(KAFKA, 601)) == [False]
    assert judge(bulk(DHARA, 900), bulk(KAFKA, 601), disk) == [True]
    larger = scaled("keyed, 10,000 partitions", 1.4), scaled("keyed, 2 shards", 1.4)
    assert judge(*larger) == [True, False]


def test_the_page_shows_the_median_round():
    def sample(mb_per_s):
        run = {"tally": mb_per_s, "workload": {"name": "read"}}
        outcome = Outcome("read, cold", {"mb_per_s": mb_per_s}, generator_report=run)
        return Sample(KAFKA.label, 1, outcome)

    assert report.typical_runs([sample(9), sample(1), sample(5), bulk(DHARA, 7)]) == [
        {"tally": 5, "workload": {"name": "read, cold"}, "label": KAFKA.label}
    ]


def test_the_order_alternates_between_rounds():
    both = ("dhara", "kafka")
    assert contenders("keyed", both, 1) == [DHARA, KAFKA, KAFKA_FLUSHING]
    assert contenders("keyed", both, 2) == [KAFKA_FLUSHING, KAFKA, DHARA]
    assert contenders("bulk", ["kafka"], 1) == [KAFKA, KAFKA_REUSING, KAFKA_FLUSHING]
    assert contenders("budget", both, 1) == [DHARA]


def test_cases_are_measured_in_alternating_order_and_reported_in_one():
    def measure(case):
        order.append(case)
        return Outcome(case)

    order = []
    for number in (1, 2):
        assert [it.line for it in cases.in_turn("abc", number, measure)] == list("abc")
    assert order == list("abccba")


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


def test_transactions_count_at_kafkas_faster_protocol_and_at_dharas_usual_one():
    def run(protocol, transactions):
        cpu = {"wall_seconds": 2, "generator_seconds": 1, "host_busy_seconds": 3}
        return {
            "protocol": protocol,
            "producers": 50,
            "transactions": transactions,
            "transactions_per_second": transactions / 2,
            "latency_ms": {"p50": 4, "p99": 8},
            "cpu": cpu | {"host_steal_seconds": 0},
            "warnings": [],
        }

    def table(kafka_new, kafka_old):
        samples = [
            Sample(who.label, 1, transaction_outcome(who, [run("new", new), run("old", old)]))
            for who, new, old in [(DHARA, 8000, 10_000), (KAFKA, kafka_new, kafka_old)]
        ]
        return report.markdown(samples)

    for text in (table(1000, 2000), table(2000, 1000)):
        assert "| transactions, 50 producers | transactions/s | 4,000 | 1,000 | 4.00x |" in text
        assert "|  | CPU-µs/transaction | 250 | 1,000 | 4.00x |" in text
    assert "|  | transactions/s, old protocol | 5,000 | 500 |  |" in table(2000, 1000)
    assert contenders("transactions", ("dhara", "kafka"), 1) == [DHARA, KAFKA, KAFKA_FLUSHING]


@pytest.mark.parametrize(("protocol", "flags"), [("new", ""), ("old", "--old-protocol")])
def test_the_generator_counts_the_transactions_that_a_consumer_reads(broker, protocol, flags):
    def output(*command):
        return subprocess.check_output(command, text=True, timeout=TIMEOUT_S)

    topic = f"transactions-{protocol}"
    flags += f" --bootstrap {broker.address} --topic {topic} --keep-topic --json"
    flags += " --producers 5 --warm-up 0s --duration 1s"
    run = json.loads(output(LOADGEN, "transactions", *flags.split()))
    assert run["protocol"] == protocol

    reader = f"kcat -C -e -q -b {broker.address} -t {topic} -X isolation.level=read_committed"
    partitions = Counter(output(*reader.split(), "-f", "%p ").split())
    count = run["transactions"]
    assert partitions == {"0": 4 * count, "1": 3 * count, "2": 3 * count}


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


def test_kafka_runs_only_compaction_among_the_life_workloads():
    with_kafka = [name for name in life_workloads.ALL if contenders(name, ["kafka"], 1)]
    assert with_kafka == ["compaction"]
    assert all(contenders(name, ["dhara"], 2) == [DHARA] for name in life_workloads.ALL)


def test_background_work_must_not_pause_and_the_quiet_case_must_have_none():
    def fault(case, *done):
        return upkeep.work_fault(case, [(7 + at / 2, bytes_) for at, bytes_ in enumerate(done)])

    assert fault(upkeep.RETENTION, 1, 1, 2, 2, 3) is None
    assert "0.5 s into" in fault(upkeep.RETENTION, 1, 2, 2, 2, 3)
    assert "1.0 s into" in fault(upkeep.COMPACTION, 1, 2, 3, 3, 3)
    assert fault(upkeep.ALONE, 0, 0, 0, 0) is None
    assert "quiet case" in fault(upkeep.ALONE, 0, 0, 0, 1)


def test_compaction_is_measured_until_it_has_rewritten_much_and_the_others_by_the_clock():
    def is_over(case, seconds, written):
        counters = Counter(cleaner_read_bytes=1000, cleaner_written_bytes=written)
        settings = SimpleNamespace(duration_s=5, fill_bytes=1000)
        return upkeep.has_covered(case, seconds, counters, settings)

    assert not is_over(upkeep.COMPACTION, 30, 249)
    assert is_over(upkeep.COMPACTION, 1, 250)
    assert is_over(upkeep.COMPACTION, 60, 0)
    assert not is_over(upkeep.RETENTION, 4.9, 250)
    assert is_over(upkeep.ALONE, 5, 0)


def test_upkeep_is_set_against_the_quiet_case_of_its_round():
    def steady(p99, failure=None):
        return Outcome("steady", {"ack_p99_ms": p99, "end_to_end_p99_ms": p99 + 2}, failure=failure)

    busy, failed = steady(6), steady(1, "it paused")
    cases.add_latency_ratios(steady(2), busy, failed)
    table = report.markdown([Sample(DHARA.label, 1, busy)])
    assert "| acknowledged, p99 against alone | 3.00 |" in table
    assert "| end to end, p99 against alone | 2.00 |" in table
    assert "ack_p99_ratio" not in failed.figures


def test_the_scrub_must_work_throughout_its_case_and_never_in_the_other():
    def fault(case, *done):
        return scrub.fault(case, [(at / 2, bytes_) for at, bytes_ in enumerate(done)])

    assert fault(scrub.ON, 1, 2, 2, 3) is None
    assert "did nothing" in fault(scrub.ON, 5, 5)
    assert "stood still" in fault(scrub.ON, 1, 2, 2, 2)
    assert fault(scrub.OFF, 0, 0, 0) is None
    assert "it was off" in fault(scrub.OFF, 1, 1, 1)


def test_the_scrubs_counter_is_summed_and_must_be_there():
    name = scrub.COUNTER
    page = f'# TYPE {name} counter\n{name}{{shard="0"}} 5\n{name} 1e3\n{name}_more 7\n'
    assert sum_series(page, name) == 1005
    with pytest.raises(BenchError, match=name):
        sum_series("dhara_up 1\n", name)


def test_one_bit_is_flipped_in_the_wanted_batch_of_a_sealed_segment(tmp_path):
    def segment(*firsts):
        path = tmp_path / f"{firsts[0]:020}.log"
        path.write_bytes(b"".join(repair.BATCH_OPENING.pack(it, 88) + bytes(88) for it in firsts))
        return path

    files = [segment(50), segment(20, 30, 40), segment(0, 10)]
    expected = [bytearray(file.read_bytes()) for file in files]
    expected[1][100 + 12 + 44] = 1
    repair.flip_bit(files, 39)
    assert [file.read_bytes() for file in files] == expected
    with pytest.raises(BenchError, match="no sealed segment"):
        repair.flip_bit(files, 50)


def test_a_seek_is_set_against_the_same_kind_in_the_smaller_log():
    def log(records, by_offset, by_time):
        ranks = [{"p50": p50, "p99": 8} for p50 in (by_offset, by_time)]
        return {"records": records, "by_offset_ms": ranks[0], "by_time_ms": ranks[1]}

    outcomes = life_workloads.seek_outcomes(log(100, 1, 2), log(1000, 3, 1))
    assert {outcome.line: outcome.figures.get("seek_p50_ratio") for outcome in outcomes} == {
        "seek by offset, 100 records": None,
        "seek by offset, 1,000 records": 3,
        "seek by time, 100 records": None,
        "seek by time, 1,000 records": 0.5,
    }


def test_memory_may_reach_the_budget_but_not_pass_it():
    assert overdraft(256) is None
    assert "257 MiB" in overdraft(257)
