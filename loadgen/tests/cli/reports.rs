//! The search for a rate, and what can be done with saved reports.

use std::fs;
use std::time::Duration;

use serde_json::Value;

use super::broker::{Cluster, Conduct};
use super::{loadgen, offline, report};

const BRIEF: &str = "--workload single --connections 2 --partitions 2 --bytes 400";

#[test]
fn a_search_reports_the_highest_rate_that_held_or_fails() {
    let cluster = Cluster::start(Conduct::Serve);
    let report = report(&cluster, &format!("{BRIEF} --max-p99 1h"));
    let search = &report["search"];
    let last = search["trials"].as_array().unwrap().last().unwrap();
    assert_eq!(search["requests_per_second"], last["requests_per_second"]);
    assert_eq!(
        report["workload"]["requests_per_second"],
        last["requests_per_second"]
    );
    assert!(cluster.state().partitions.is_empty());

    let cluster = Cluster::start(Conduct::Dawdle(Duration::from_millis(2)));
    let flags = "run --workload single --connections 2 --bytes 100 --max-p99 1ms";
    let output = loadgen(&cluster.address(), flags);
    assert!(!output.succeeded && output.stderr.contains("raise --max-p99"));
}

#[test]
fn saved_runs_are_merged_and_set_side_by_side() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let cluster = Cluster::start(Conduct::Serve);
    for (name, flags) in [
        ("a", "--label first".to_owned()),
        ("b", format!("--html {}", path("b.html"))),
    ] {
        let report = report(&cluster, &format!("{BRIEF} {flags}"));
        fs::write(path(name), report.to_string()).unwrap();
    }
    assert!(fs::read_to_string(path("b.html")).unwrap().contains("<svg"));
    let both = format!("{} {}", path("a"), path("b"));

    let merged: Value =
        serde_json::from_str(&offline(&format!("merge --json {both}")).stdout).unwrap();
    assert_eq!(merged["produce"]["records"], 8);
    assert_eq!(merged["workload"]["connections"], 4);

    let (page, plots) = (path("both.html"), path("plots"));
    let table = offline(&format!("report {both} --html {page} --plots {plots}")).stdout;
    let heading = table.lines().next().unwrap().split_whitespace();
    assert_eq!(Vec::from_iter(heading), ["single", "first", "b"]);
    assert!(fs::read_to_string(page).unwrap().contains(">first</th>"));
    assert!(fs::exists(format!("{plots}/single-acknowledged-latency.svg")).unwrap());
}

#[test]
fn a_page_that_cannot_be_written_stops_the_run_before_it_begins() {
    let cluster = Cluster::start(Conduct::Serve);
    let output = loadgen(
        &cluster.address(),
        "run --keep-topic --html /no/such/page.html",
    );
    assert!(!output.succeeded && output.stderr.contains("cannot write"));
    assert!(cluster.state().partitions.is_empty());
}
