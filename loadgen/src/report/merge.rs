//! Adding up runs that loaded one cluster together. Percentiles come from the summed histograms.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::Report;
use crate::driver::Outcome;
use crate::ledger::Flow;
use crate::verify::Findings;
use crate::workload::Workload;

/// The share of the whole time for which all the runs must have been going.
const ENOUGH_OVERLAP: f64 = 0.9;

/// There must be at least one.
pub fn merge(reports: Vec<Report>) -> Result<Report> {
    let first = &reports[0];
    let mut workload = first.workload.clone();
    let (mut tally, mut cpu) = (first.tally.clone(), first.cpu);
    for (number, other) in reports.iter().enumerate().skip(1) {
        let (ours, theirs) = (&mut workload, &other.workload);
        ensure!(
            kind_of(ours) == kind_of(theirs),
            "the runs differ in more than their producers, rate and topic settings: compare them with `report`"
        );
        let is_same = |earlier: &Report| main_flow(earlier).span == main_flow(other).span;
        ensure!(
            main_flow(other).span.is_none() || !reports[..number].iter().any(is_same),
            "file number {} holds a run that has been given already",
            number + 1
        );
        ours.connections = ours.connections.saturating_add(theirs.connections);
        ours.requests_per_second = (ours.requests_per_second.zip(theirs.requests_per_second))
            .map(|(a, b)| a.saturating_add(b));
        tally.merge(&other.tally);
        cpu.merge(&other.cpu);
    }
    let result = Ok(());
    let mut merged = Report::new(&workload, &first.topic, Outcome { tally, cpu, result });
    merged.label = first.label.clone();
    merged.hosts = (reports.iter()).fold(0, |hosts, it| it.hosts.saturating_add(hosts));
    let failures = Vec::from_iter(reports.iter().filter_map(|it| it.failure.as_deref()));
    merged.failure = (!failures.is_empty()).then(|| failures.join("; and on another host "));
    // Hosts that share a topic have read the same records.
    let mut by_topic = BTreeMap::<_, Findings>::new();
    for (report, findings) in reports
        .iter()
        .filter_map(|it| Some((it, it.verification.as_ref()?)))
    {
        by_topic.entry(&report.topic).or_default().confirm(findings);
    }
    for findings in by_topic.values() {
        merged.verification.get_or_insert_default().add(findings);
    }
    let spans = reports.iter().filter_map(|report| main_flow(report).span);
    let shared = spans.reduce(|a, b| (a.0.max(b.0), a.1.min(b.1)));
    let overlap = shared.map_or(1.0, |(from, until)| {
        (until.since(from)).div_duration_f64(main_flow(&merged).elapsed())
    });
    if overlap < ENOUGH_OVERLAP {
        merged.warnings.push(format!(
            "all the runs were going for only {:.0}% of the time, so the rate is too low: start \
             them together, with --start-at",
            100.0 * overlap
        ));
    }
    Ok(merged)
}

/// A workload without what may differ from host to host.
fn kind_of(workload: &Workload) -> Workload {
    Workload {
        connections: 0,
        requests_per_second: None,
        replication_factor: None,
        topic_configs: Vec::new(),
        ..workload.clone()
    }
}

fn main_flow(report: &Report) -> &Flow {
    match report.produce {
        Some(_) => &report.tally.produced,
        None => &report.tally.fetched,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Time;
    use crate::ledger::Volume;
    use crate::report::tests::report;

    const MS: u64 = 1_000_000;

    /// A run of `requests` that each took `latency_ms`, and that ended at `end_ms`.
    fn host(requests: u64, latency_ms: u64, end_ms: u64) -> Report {
        report(0.1, |ledger| {
            let volume = Volume {
                records: 1,
                bytes: 1,
            };
            for _ in 0..requests {
                let due = Time((end_ms - latency_ms) * MS);
                ledger.record_acknowledged(volume, due, Time(end_ms * MS));
            }
        })
    }

    #[test]
    fn rates_add_up_and_percentiles_are_of_all_requests() {
        let merged = merge(vec![host(980, 1, 2000), host(20, 50, 1999)]).unwrap();
        let produce = merged.produce.unwrap();
        assert_eq!((produce.records_per_second, merged.hosts), (500.0, 2));
        let latency = produce.latency_ms;
        assert_eq!([latency.p90, latency.p99].map(f64::round), [1.0, 50.0]);
        assert_eq!(merged.warnings, [""; 0]);
    }

    #[test]
    fn losses_add_up_over_topics_but_not_over_readers_of_one() {
        let lossy = |topic: &str, lost, end_ms| Report {
            topic: topic.to_owned(),
            verification: Some(Findings {
                lost,
                ..Findings::default()
            }),
            ..host(1, 1, end_ms)
        };
        let hosts = vec![
            lossy("a", 5, 2000),
            lossy("b", 7, 2001),
            lossy("a", 5, 2002),
        ];
        assert_eq!(merge(hosts).unwrap().verification.unwrap().lost, 12);
    }

    #[test]
    fn runs_that_do_not_belong_together_are_noticed() {
        let apart = merge(vec![host(1, 1, 2000), host(1, 1, 1000)]).unwrap();
        assert!(apart.warnings[0].contains("only 50%"));
        let twice = merge(vec![host(1, 1, 2000), host(1, 1, 2000)]);
        assert!(twice.unwrap_err().to_string().contains("already"));
        let mut other = host(1, 1, 1999);
        other.workload.records_per_batch = 1;
        assert!(merge(vec![host(1, 1, 2000), other]).is_err());
    }
}
