//! The real binary, over real sockets, against a cluster in memory.

mod broker;
mod reports;
mod stopping;
mod verifying;

use std::net::TcpListener;
use std::process::Command;

use kafka_protocol::ResponseError;
use serde_json::{Value, json};

use broker::{Cluster, Conduct, Failure};

struct Output {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

fn loadgen(address: &str, arguments: &str) -> Output {
    offline(&format!("{arguments} --bootstrap {address}"))
}

fn offline(arguments: &str) -> Output {
    let output = Command::new(env!("CARGO_BIN_EXE_dhara-loadgen"))
        .args(arguments.split_whitespace())
        .output()
        .unwrap();
    Output {
        succeeded: output.status.success(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

fn report(cluster: &Cluster, flags: &str) -> Value {
    let output = loadgen(
        &cluster.address(),
        &format!("run --json --timeout 60s {flags}"),
    );
    assert!(output.succeeded, "{flags}: {}", output.stderr);
    serde_json::from_str(&output.stdout).unwrap()
}

fn stored_records(cluster: &Cluster) -> i64 {
    cluster
        .state()
        .partitions
        .iter()
        .map(|partition| partition.end)
        .sum()
}

#[test]
fn reports_exactly_what_each_leader_stored() {
    for (flags, records) in [
        ("--workload bulk --bytes 20MiB", 20 * 1024),
        ("--workload keyed --bytes 4MiB", 4 * 1024),
        ("--workload single --bytes 100kB", 1000),
        ("--workload single --bytes 100kB --threads 5", 1000),
        ("--acks 1 --bytes 1MiB", 1024),
        ("--codec zstd --compressibility 0.9 --bytes 1MiB", 1024),
        ("--workload hot --bytes 2MiB --connections 1", 2048),
        // One write cannot take all of these pieces.
        (
            "--workload keyed --batches-per-request 500 --bytes 5000KiB",
            5000,
        ),
    ] {
        let cluster = Cluster::start(Conduct::Serve);
        let report = report(&cluster, &format!("{flags} --keep-topic"));
        assert_eq!(report["produce"]["records"], records, "{flags}");
        assert_eq!(stored_records(&cluster), records, "{flags}");
    }
}

#[test]
fn a_paced_run_delivers_every_record_to_its_consumers() {
    let cluster = Cluster::start(Conduct::Serve);
    let report = report(&cluster, "--workload steady --partitions 8 --bytes 1000KiB");
    assert_eq!(report["produce"]["requests"], 100);
    assert_eq!(report["fetch"]["records"], 1000);
    assert!(report["end_to_end_ms"].is_object() && report["send_lag_ms"].is_object());
}

#[test]
fn a_measurement_of_coordinators_that_cannot_be_made_says_why_and_leaves_no_topic() {
    for (arguments, expected) in [
        ("settle --members 8 --partitions 8", "raise --partitions"),
        ("settle --heartbeat 16s", "lower --heartbeat"),
        ("settle --members 2 --partitions 4", "FindCoordinator"),
        ("commits --protocol eager", "classic, consumer"),
        ("commits --partitions 2", "FindCoordinator"),
        ("transactions --records 2", "raise --records"),
        ("transactions", "needs one broker"),
        ("transactions --partitions 1", "FindCoordinator"),
    ] {
        let cluster = Cluster::start(Conduct::Serve);
        let output = loadgen(&cluster.address(), arguments);
        assert!(!output.succeeded && output.stdout.is_empty(), "{arguments}");
        assert!(output.stderr.contains(expected), "{}", output.stderr);
        assert!(cluster.state().partitions.is_empty(), "{arguments}");
    }
}

#[test]
fn a_fill_gives_every_partition_its_records_and_refuses_a_topic_that_exists() {
    let cluster = Cluster::start(Conduct::Serve);
    let fill = "fill --topic t --partitions 3 --records 95 --records-per-batch 10";
    let output = loadgen(&cluster.address(), fill);
    assert!(output.succeeded, "{}", output.stderr);
    assert_eq!(stored_records(&cluster), 3 * 95);
    for (arguments, expected) in [
        (fill, "name a new one"),
        ("compact --topic t", "fill --seal"),
        ("seek --topic t --below 96", "has no offset 95"),
        // This cluster gives offset 0 for any time.
        ("seek --topic t --seeks 20", "not the first record"),
    ] {
        let output = loadgen(&cluster.address(), arguments);
        assert!(!output.succeeded && output.stdout.is_empty(), "{arguments}");
        assert!(output.stderr.contains(expected), "{}", output.stderr);
    }
}

#[test]
fn a_trickle_ends_with_its_input_and_leaves_the_partitions_alike() {
    let cluster = Cluster::start(Conduct::Serve);
    let fill = "fill --topic t --partitions 3 --records 9000 --records-per-batch 2 --trickle 10ms";
    let output = loadgen(&cluster.address(), fill);
    assert!(output.succeeded, "{}", output.stderr);
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let records = report["records"].as_i64().unwrap();
    assert!((2..9000).contains(&records), "{records}");
    assert_eq!(stored_records(&cluster), 3 * records);
}

#[test]
fn a_timed_run_ends_and_prints_a_table() {
    let cluster = Cluster::start(Conduct::Serve);
    let output = loadgen(
        &cluster.address(),
        "run --workload single --warm-up 50ms --duration 1s",
    );
    assert!(output.succeeded, "{}", output.stderr);
    assert!(output.stdout.contains("acknowledged"), "{}", output.stdout);
}

#[test]
fn reads_back_what_an_earlier_run_filled() {
    let cluster = Cluster::start(Conduct::Serve);
    report(
        &cluster,
        "--workload read --topic t --phase fill --bytes 8MiB",
    );
    let report = report(&cluster, "--workload read --topic t --phase read");
    assert_eq!(report["fetch"]["records"], 8 * 1024);
}

#[test]
fn removes_only_a_topic_that_it_made() {
    let cluster = Cluster::start(Conduct::Serve);
    report(&cluster, "--topic t --bytes 1MiB");
    assert!(cluster.state().partitions.is_empty());
    report(&cluster, "--topic t --bytes 1MiB --keep-topic");
    report(&cluster, "--topic t --bytes 1MiB");
    assert_eq!(stored_records(&cluster), 2048);

    let output = loadgen(&cluster.address(), "run --topic t --partitions 3");
    assert!(
        !output.succeeded && output.stderr.contains("--partitions 16"),
        "{}",
        output.stderr
    );
    assert_eq!(stored_records(&cluster), 2048);
}

#[test]
fn a_refused_write_is_reported_by_its_code() {
    let cluster = Cluster::start(Conduct::Refuse(ResponseError::InvalidRecord));
    let output = loadgen(
        &cluster.address(),
        "run --json --workload single --bytes 300",
    );
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    assert!(!output.succeeded);
    assert_eq!(report["errors"], json!({ "INVALID_RECORD": 3 }));
}

#[test]
fn a_stalled_or_vanished_broker_is_an_error() {
    for (conduct, expected) in [
        (Conduct::Ignore, "made no progress"),
        (Conduct::HangUp, "closed the connection"),
        (
            Conduct::Refuse(ResponseError::NotEnoughReplicas),
            "answered NOT_ENOUGH_REPLICAS",
        ),
    ] {
        let cluster = Cluster::start(conduct);
        let output = loadgen(&cluster.address(), "run --duration 1h --timeout 2s");
        assert!(
            !output.succeeded && output.stderr.contains(expected),
            "{}",
            output.stderr
        );
        assert!(cluster.state().partitions.is_empty());
    }
}

#[test]
fn every_record_is_stored_and_consumed_once_across_a_failover() {
    for failure in [Failure::Dies, Failure::Freezes, Failure::Resigns] {
        for (flags, consumed) in [
            ("--workload steady3 --partitions 8", json!(1600)),
            (
                "--workload replicated --connections 2 --rate 100",
                json!(null),
            ),
        ] {
            let cluster = Cluster::start(Conduct::FailOver(failure));
            let flags = format!("{flags} --bytes 1600KiB --keep-topic");
            let report = report(&cluster, &flags);
            let case = format!("{failure:?}, {flags}: {report}");
            assert_eq!(report["produce"]["records"], 1600, "{case}");
            assert_eq!(report["fetch"]["records"], consumed, "{case}");
            assert_eq!(stored_records(&cluster), 1600, "{case}");
            assert_eq!(cluster.state().replication_factor, 3);
        }
    }
}

#[test]
fn a_failover_is_reported_as_retries_and_an_outage() {
    let cluster = Cluster::start(Conduct::FailOver(Failure::Dies));
    let flags = "--workload single --connections 2 --rate 100 --warm-up 0s --duration 300ms";
    let report = report(&cluster, &format!("{flags} --keep-topic"));
    assert_eq!(report["failed_requests"], 0);
    assert_eq!(report["retries"]["broken_connections"], 1, "{report}");
    assert!(report["retries"]["batches"].as_u64() > Some(0), "{report}");
    let outage = &report["longest_outage"];
    assert!(outage["began_at"].as_f64() < outage["ended_at"].as_f64());
    assert!(report["resumed_at"].is_f64(), "{report}");
}

#[test]
fn any_bootstrap_address_will_do() {
    let cluster = Cluster::start(Conduct::Serve);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let addresses = format!(
        "{},{}",
        silent.local_addr().unwrap(),
        cluster.other_address()
    );
    let output = loadgen(&addresses, "describe --timeout 4s");
    assert!(output.succeeded, "{}", output.stderr);
}

#[test]
fn describes_the_partitions_and_the_controller() {
    let cluster = Cluster::start(Conduct::Serve);
    report(&cluster, "--partitions 1 --bytes 1kB --keep-topic");
    let output = loadgen(&cluster.address(), "describe --controller");
    let expected = json!({
        "brokers": [0, 1],
        "controller": { "leader": 1, "epoch": 7 },
        "topics": { "t": [{ "index": 0, "leader": 0, "epoch": 0, "replicas": [0], "isr": [] }] },
    });
    assert_eq!(
        serde_json::from_str::<Value>(&output.stdout).unwrap(),
        expected
    );
}

#[test]
fn a_port_that_never_answers_is_an_error() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    for verb in ["run", "first-ack --topic t"] {
        let output = loadgen(&address, &format!("{verb} --timeout 300ms"));
        assert!(
            !output.succeeded && output.stderr.contains("did not answer"),
            "{}",
            output.stderr
        );
    }
}

#[test]
fn first_ack_writes_one_record_and_prints_a_time() {
    let cluster = Cluster::start(Conduct::Serve);
    let output = loadgen(&cluster.address(), "first-ack --topic t");
    assert!(
        output.stdout.trim().parse::<f64>().is_ok(),
        "{}",
        output.stderr
    );
    assert_eq!(stored_records(&cluster), 1);
}

#[test]
fn first_ack_retries_only_what_may_pass() {
    for (error, expected) in [
        (
            ResponseError::NotLeaderOrFollower,
            "no write was acknowledged within",
        ),
        (
            ResponseError::InvalidRecord,
            "error: cannot write to t-0: INVALID_RECORD",
        ),
    ] {
        let cluster = Cluster::start(Conduct::Refuse(error));
        let output = loadgen(&cluster.address(), "first-ack --topic t --timeout 2s");
        assert!(
            !output.succeeded && output.stderr.contains(expected),
            "{}",
            output.stderr
        );
    }
}
