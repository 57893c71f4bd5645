//! A run's results, and what a reader should know before trusting them.
//!
//! The field names are the JSON's, which the benchmark script reads.

mod comparison;
mod flags;
mod merge;
mod page;
mod plot;
mod saved;
mod table;

use std::collections::BTreeMap;

use anyhow::Result;
use dhara_net::client::error_name;
use serde::{Deserialize, Serialize};

use comparison::Comparison;
pub use flags::{CompareArgs, MergeArgs, OutputArgs};
pub use page::Page;
pub use saved::read as read_saved;

use crate::clock::Time;
use crate::cpu::CpuUsage;
use crate::driver::Outcome;
use crate::ledger::{Flow, Latencies, Tally};
use crate::run::Search;
use crate::verify::Findings;
use crate::workload::Workload;

/// Of a saved report. Fields may be added without a new one, if they have defaults.
const FORMAT: u32 = 1;

/// A wait that is shown as an outage although nothing broke, as when a broker is frozen.
const STALL_SECONDS: f64 = 1.0;

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    pub label: Option<String>,
    /// How many runs have been merged into this one.
    pub hosts: u32,
    pub workload: Workload,
    pub topic: String,
    pub produce: Option<Throughput>,
    pub fetch: Option<Throughput>,
    pub end_to_end_ms: Option<Percentiles>,
    pub send_lag_ms: Option<Percentiles>,
    pub transactions: Option<Transactions>,
    /// From the start until the consumers had read the whole backlog.
    pub backlog_seconds: Option<f64>,
    pub verification: Option<Findings>,
    pub search: Option<Search>,
    pub unsent_requests: u64,
    pub failed_requests: u64,
    /// How many partitions were refused for good with each error.
    pub errors: BTreeMap<String, u64>,
    pub retries: Retries,
    pub longest_outage: Option<Outage>,
    /// When the last partition that had waited for a new leader took a write again.
    pub resumed_at: Option<f64>,
    pub cpu: CpuUsage,
    pub generator_saturated: bool,
    pub warnings: Vec<String>,
    /// Why the run does not count, if it does not.
    pub failure: Option<String>,
    /// What the figures above are worked out from, for merging and plotting.
    pub tally: Tally,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Transactions {
    pub committed: u64,
    pub latency_ms: Percentiles,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Retries {
    pub batches: u64,
    pub broken_connections: u64,
    pub errors: BTreeMap<String, u64>,
}

/// One record's wait for its acknowledgement. Moments are in Unix seconds.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outage {
    pub seconds: f64,
    pub began_at: f64,
    pub ended_at: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Throughput {
    pub seconds: f64,
    pub requests: u64,
    pub records: u64,
    pub bytes: u64,
    pub requests_per_second: f64,
    pub records_per_second: f64,
    pub megabytes_per_second: f64,
    pub latency_ms: Percentiles,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p99_9: f64,
    pub p99_99: f64,
    pub max: f64,
    pub mean: f64,
}

impl Report {
    pub fn new(workload: &Workload, topic: &str, outcome: Outcome) -> Self {
        let Outcome { tally, cpu, result } = outcome;
        let mut report = Self {
            format: FORMAT,
            label: None,
            hosts: 1,
            workload: workload.clone(),
            topic: topic.to_owned(),
            produce: Throughput::of(&tally.produced),
            fetch: Throughput::of(&tally.fetched),
            end_to_end_ms: Percentiles::of(&tally.end_to_end),
            send_lag_ms: Percentiles::of(&tally.send_lag),
            transactions: Percentiles::of(&tally.transactions).map(|latency_ms| Transactions {
                committed: tally.transactions.0.len(),
                latency_ms,
            }),
            backlog_seconds: tally.drained_after.map(|after| after.as_secs_f64()),
            verification: None,
            search: None,
            unsent_requests: tally.unsent_requests,
            failed_requests: tally.failed_requests,
            errors: by_name(&tally.errors),
            retries: Retries {
                batches: tally.retries.batches,
                broken_connections: tally.retries.broken_connections,
                errors: by_name(&tally.retries.errors),
            },
            longest_outage: tally.longest_wait.map(|(began, ended)| Outage {
                seconds: ended.since(began).as_secs_f64(),
                began_at: began.unix_seconds(),
                ended_at: ended.unix_seconds(),
            }),
            resumed_at: tally.resumed_at.map(Time::unix_seconds),
            cpu,
            generator_saturated: cpu.is_generator_saturated(),
            warnings: Vec::new(),
            failure: failure_of(&tally, result),
            tally,
        };
        report.warnings = report.find_warnings();
        if report.failure.is_none() && report.produce.is_none() && report.fetch.is_none() {
            report.fail("nothing was measured: no record moved after the warm-up");
        }
        report
    }

    /// `read_back` is how reading everything again went.
    pub fn add_findings(&mut self, mut findings: Findings, read_back: Result<()>) {
        if !findings.is_clean() {
            self.fail(&format!("verification found {}", findings.summary()));
        }
        if let Err(error) = read_back {
            findings.is_partial = true;
            self.fail(&format!(
                "the records could not all be read back: {error:#}"
            ));
        }
        self.verification = Some(findings);
    }

    fn fail(&mut self, cause: &str) {
        let earlier = self.failure.iter().map(String::as_str);
        self.failure = Some(Vec::from_iter(earlier.chain([cause])).join(THEN));
    }

    fn title(&self) -> &str {
        self.label.as_deref().unwrap_or(&self.workload.name)
    }

    fn flows(&self) -> [(&'static str, Option<&Throughput>); 2] {
        [
            ("produce", self.produce.as_ref()),
            ("fetch", self.fetch.as_ref()),
        ]
    }

    /// Those that say something of this run.
    fn latencies(&self) -> [(&'static str, Option<&Latencies>); 5] {
        let tally = &self.tally;
        // Beside producers, a fetch takes as long as it waits for them.
        let fetched = self.produce.is_none().then_some(&tally.fetched.latency);
        let all = [
            ("acknowledged", Some(&tally.produced.latency)),
            ("end to end", Some(&tally.end_to_end)),
            ("committed", Some(&tally.transactions)),
            ("sent", Some(&tally.send_lag)),
            ("fetched", fetched),
        ];
        all.map(|(name, latencies)| (name, latencies.filter(|it| !it.0.is_empty())))
    }

    /// The longest wait, if a fault could explain it, or if only a fault could.
    fn outage(&self) -> Option<&Outage> {
        let faults = self.retries.batches | self.retries.broken_connections | self.failed_requests;
        let is_stall = |wait: &Outage| wait.seconds >= STALL_SECONDS && self.unsent_requests == 0;
        (self.longest_outage.as_ref())
            .filter(|wait| faults > 0 || self.resumed_at.is_some() || is_stall(wait))
    }

    fn find_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.cpu.saturation_warning());
        if self.unsent_requests > 0 {
            warnings.push(format!(
                "the rate was not held: {} requests that were due were never sent, so the true \
                 latency is higher",
                self.unsent_requests
            ));
        }
        warnings
    }
}

const THEN: &str = "; then ";

/// Why a stage failed, if it did.
pub fn failure_of(tally: &Tally, result: Result<()>) -> Option<String> {
    let mut causes = Vec::new();
    if tally.failed_requests > 0 {
        let names = by_name(&tally.errors)
            .into_keys()
            .chain(tally.expiry.clone());
        causes.push(format!(
            "{} of the requests failed: {}",
            tally.failed_requests,
            Vec::from_iter(names).join(", ")
        ));
    }
    causes.extend(result.err().map(|error| format!("{error:#}")));
    (!causes.is_empty()).then(|| causes.join(THEN))
}

/// Text from a user or a file, with nothing in it that a terminal would act on.
pub fn printable(text: &str) -> String {
    let shown = |it: char| match it.is_control() {
        true => it.escape_default().to_string(),
        false => it.to_string(),
    };
    text.chars().map(shown).collect()
}

fn by_name(counts: &BTreeMap<i16, u64>) -> BTreeMap<String, u64> {
    (counts.iter().map(|(&code, &n)| (error_name(code), n))).collect()
}

impl Throughput {
    fn of(flow: &Flow) -> Option<Self> {
        let seconds = Some(flow.elapsed().as_secs_f64()).filter(|&seconds| seconds > 0.0)?;
        Some(Self {
            seconds,
            requests: flow.requests,
            records: flow.volume.records,
            bytes: flow.volume.bytes,
            requests_per_second: flow.requests as f64 / seconds,
            records_per_second: flow.volume.records as f64 / seconds,
            megabytes_per_second: flow.volume.bytes as f64 / 1e6 / seconds,
            latency_ms: Percentiles::of(&flow.latency)?,
        })
    }
}

impl Percentiles {
    const RANKS: [&str; 6] = ["p50", "p90", "p99", "p99.9", "p99.99", "max"];

    fn all(&self) -> [f64; 6] {
        [
            self.p50,
            self.p90,
            self.p99,
            self.p99_9,
            self.p99_99,
            self.max,
        ]
    }

    pub fn of(Latencies(histogram): &Latencies) -> Option<Self> {
        let ms = |quantile| histogram.value_at_quantile(quantile) as f64 / 1e6;
        (!histogram.is_empty()).then(|| Self {
            p50: ms(0.5),
            p90: ms(0.9),
            p99: ms(0.99),
            p99_9: ms(0.999),
            p99_99: ms(0.9999),
            max: ms(1.0),
            mean: histogram.mean() / 1e6,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::{Ledger, Volume};
    use crate::workload::{Extent, Name};

    pub fn report(busiest_thread_load: f64, events: impl FnOnce(&mut Ledger)) -> Report {
        let mut ledger = Ledger::alone(Extent::default(), 1);
        events(&mut ledger);
        let outcome = Outcome {
            tally: ledger.tally,
            cpu: CpuUsage {
                threads: 1,
                busiest_thread_load,
                ..CpuUsage::default()
            },
            result: Ok(()),
        };
        Report::new(&Workload::named(Name::Bulk), "t", outcome)
    }

    pub fn six_megabytes_in_two_seconds(ledger: &mut Ledger) {
        let volume = Volume {
            records: 10,
            bytes: 6_000_000,
        };
        ledger.record_acknowledged(volume, Time(1_999_000_000), Time(2_000_000_000));
    }

    #[test]
    fn a_clean_run_gives_rates_and_no_complaint() {
        let report = report(0.5, six_megabytes_in_two_seconds);
        let produce = report.produce.as_ref().unwrap();
        assert_eq!(
            (produce.records_per_second, produce.megabytes_per_second),
            (5.0, 3.0)
        );
        assert!((produce.latency_ms.p99 - 1.0).abs() < 0.001);
        assert!(report.warnings.is_empty() && report.failure.is_none());
        assert!(report.to_string().contains("50% busy"), "{report}");
    }

    #[test]
    fn a_full_core_is_a_warning() {
        let report = report(0.95, six_megabytes_in_two_seconds);
        assert!(report.generator_saturated && report.warnings[0].contains("95%"));
    }

    #[test]
    fn a_failed_request_or_an_empty_run_is_a_failure() {
        let failed = report(0.0, |ledger| ledger.record_failure(&[10]));
        assert_eq!(
            failed.failure.unwrap(),
            "1 of the requests failed: MESSAGE_TOO_LARGE"
        );
        assert!(
            report(0.0, |_| ())
                .failure
                .unwrap()
                .contains("nothing was measured")
        );
    }
}
