//! The verifying mode, against clusters that do and do not keep their promises.

use serde_json::{Value, json};

use super::broker::{Cluster, Conduct, Failure, Mishap};
use super::{loadgen, report};

#[test]
fn each_mishap_is_found_counted_and_fails_the_run() {
    // Partition 0 takes ten batches of four records.
    let flags = "run --json --verify --partitions 2 --connections 2 --records-per-batch 4 \
                 --record-size 100 --bytes 8000 --threads 1 --rate 500";
    for (mishap, nth, expected) in [
        (Mishap::Loses, 1, [4, 0, 0, 0]),
        (Mishap::Loses, 5, [4, 0, 0, 0]),
        (Mishap::Repeats, 5, [0, 4, 0, 0]),
        (Mishap::Swaps, 5, [0, 0, 4, 0]),
        (Mishap::Damages, 5, [0, 0, 0, 4]),
    ] {
        let cluster = Cluster::start(Conduct::Mishandle(mishap, nth));
        let output = loadgen(&cluster.address(), flags);
        let report: Value = serde_json::from_str(&output.stdout).unwrap();
        let found = &report["verification"];
        let counts = ["lost", "repeated", "reordered", "damaged"].map(|kind| found[kind].clone());
        assert_eq!(json!(counts), json!(expected), "{mishap:?} {nth}: {found}");
        assert!(!output.succeeded && output.stderr.contains("verification found"));
    }
}

#[test]
fn the_loss_of_the_very_last_batch_is_found() {
    let cluster = Cluster::start(Conduct::Mishandle(Mishap::Loses, 3));
    let flags = "run --verify --partitions 1 --connections 1 --bytes 768KiB";
    let output = loadgen(&cluster.address(), flags);
    assert!(output.stderr.contains("256 lost"), "{}", output.stderr);
}

#[test]
fn records_that_were_stored_but_refused_hide_no_lost_ones() {
    let cluster = Cluster::start(Conduct::Muddle);
    // One request, of which each partition gets about half.
    let flags = "run --json --verify --keep-topic --keys uniform --partitions 2 \
                 --connections 1 --records-per-batch 100 --record-size 100 --bytes 10kB";
    let output = loadgen(&cluster.address(), flags);
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let stored = cluster.state().partitions[1].end;
    assert!((1..100).contains(&stored), "{stored}");
    assert_eq!(report["failed_requests"], 1);
    assert_eq!(report["verification"]["lost"], 100 - stored, "{report}");
}

#[test]
fn a_batch_that_is_damaged_only_at_first_is_found_unless_it_is_fetched_again() {
    let flags = "run --json --verify --workload read --partitions 1 --bytes 512KiB";
    for (more, damaged, errors) in [
        ("", 256, json!({})),
        ("--refetch", 0, json!({ "CORRUPT_MESSAGE": 1 })),
    ] {
        let cluster = Cluster::start(Conduct::GarbleOnce);
        let output = loadgen(&cluster.address(), &format!("{flags} {more}"));
        let report: Value = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!(report["verification"]["damaged"], damaged, "{more}");
        assert_eq!(report["retries"]["errors"], errors, "{more}");
        assert_eq!(output.succeeded, damaged == 0, "{}", output.stderr);
    }
}

#[test]
fn an_honest_cluster_passes_with_keys_codecs_a_backlog_and_a_failover() {
    for (conduct, flags, checked) in [
        (Conduct::Serve, "--keys zipf --codec lz4 --consumers 3", 800),
        (Conduct::Serve, "--backlog 200KiB --threads 3", 1200),
        (Conduct::Serve, "--acks 0", 800),
        (Conduct::FailOver(Failure::Dies), "--consumers 0", 400),
    ] {
        let shape = "--workload steady --partitions 8 --bytes 400KiB --verify";
        let report = report(&Cluster::start(conduct), &format!("{shape} {flags}"));
        assert_eq!(report["verification"]["checked"], checked, "{flags}");
        let has_backlog = flags.contains("backlog");
        assert_eq!(report["backlog_seconds"].is_f64(), has_backlog, "{flags}");
    }
}

#[test]
fn a_retry_without_idempotence_shows_as_repeated_records() {
    let cluster = Cluster::start(Conduct::FailOver(Failure::Dies));
    let flags = "run --verify --acks 1 --workload single --connections 2 --rate 200 --bytes 6kB";
    let address = format!("{},{}", cluster.address(), cluster.other_address());
    let output = loadgen(&address, flags);
    assert!(
        output.stderr.contains("0 lost, 1 repeated"),
        "{}",
        output.stderr
    );
}
