"""The load generator's groups, transactions and keys, on real brokers and through a failover."""

import json
import subprocess
from contextlib import suppress

import pytest
from confluent_kafka import KafkaException

from tests.harness.admin import Admin
from tests.harness.broker import LOADGEN
from tests.harness.cluster import running_cluster
from tests.harness.group import SETTINGS
from tests.harness.process import TIMEOUT_S
from tests.harness.waiting import await_that

SMALL = "--workload steady --partitions 6 --record-size 100 --verify"


def command(bootstrap, flags):
    generator = [LOADGEN, "run", "--json", "--bootstrap", bootstrap]
    return [*generator, "--timeout", f"{TIMEOUT_S}s", *flags.split()]


def run(bootstrap, flags):
    done = subprocess.run(command(bootstrap, flags), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_every_group_reads_every_record_and_commits(broker, protocol):
    admin, flags = Admin(broker.address), f"--groups 2 --consumers 3 --group-protocol {protocol}"
    before = admin.groups()
    report = run(broker.address, f"{SMALL} --bytes 60kB {flags} --topic {protocol} --keep-topic")
    assert report["fetch"]["records"] == 2 * report["produce"]["records"] == 1200
    committed = [sum(admin.committed(group).values()) for group in admin.groups() - before]
    assert len(committed) == 2
    assert all(0 < total <= 600 for total in committed)


def test_fan_out_starts_each_group_further_into_the_backlog(broker):
    flags = "--workload fan-out --groups 4 --partitions 1 --backlog 400KiB --bytes 50KiB"
    report = run(broker.address, flags)
    assert report["fetch"]["records"] == (400 + 300 + 200 + 100) + 4 * 50
    assert report["backlog_seconds"] > 0


def test_transactions_are_committed_and_read(broker):
    flags = "--bytes 100kB --producers 1 --requests-per-transaction 7 --codec gzip"
    report = run(broker.address, f"{SMALL} {flags}")
    assert (report["transactions"]["committed"], report["fetch"]["records"]) == (15, 1000)


def test_keys_are_where_librdkafkas_java_partitioner_puts_them(broker):
    run(broker.address, f"{SMALL} --bytes 20kB --keys uniform --topic ours --keep-topic")
    Admin(broker.address).create_topic("theirs", 6)

    def kcat(*words, stdin=""):
        argv = ["kcat", "-b", broker.address, *words]
        return subprocess.check_output(argv, input=stdin, text=True, timeout=TIMEOUT_S)

    def places(topic):
        return sorted(kcat("-C", "-t", topic, "-e", "-q", "-f", "%k:%p\n").split())

    ours = places("ours")
    kcat("-P", "-t", "theirs", "-K:", "-X", "partitioner=murmur2", stdin="\n".join(ours))
    assert len(ours) == 200
    assert places("theirs") == ours


def test_groups_and_transactions_ride_out_a_killed_node():
    flags = f"{SMALL} --replication-factor 3 --rate 100 --warm-up 0s --until-eof --topic t"
    flags += " --keys uniform --groups 4 --consumers 2 --requests-per-transaction 3"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with (
        running_cluster(3, SETTINGS) as cluster,
        subprocess.Popen(command(cluster.bootstrap, flags), text=True, **pipes) as generator,
    ):
        assert generator.stderr.readline().startswith("measuring")
        admin = Admin(cluster[2].address)

        def ends():
            """Empty while the client knows no leader."""
            with suppress(KafkaException):
                return admin.offsets("t")[1:]
            return ()

        def await_more_records():
            (then,) = await_that(ends, bool)
            await_that(ends, lambda now: now > (then + 50,))

        await_more_records()
        cluster[1].kill()
        cluster.await_status(lambda status: not status["healthy"], via=2)
        await_more_records()
        output, errors = generator.communicate()
    assert generator.returncode == 0, errors
    report = json.loads(output)
    assert report["retries"]["broken_connections"] > 0
    assert report["verification"]["checked"] == 5 * report["produce"]["records"]
