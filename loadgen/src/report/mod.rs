//! A run's results, and what a reader should know before trusting them.
//!
//! The field names are the JSON's, which the benchmark script reads.

mod table;

use std::collections::BTreeMap;

use dhara_net::client::error_name;
use serde::Serialize;

use crate::clock::Time;
use crate::cpu::CpuUsage;
use crate::ledger::{Flow, Latencies, Tally};
use crate::workload::Workload;

#[derive(Debug, Serialize)]
pub struct Report {
    pub workload: Workload,
    pub topic: String,
    pub produce: Option<Throughput>,
    pub fetch: Option<Throughput>,
    pub end_to_end_ms: Option<Percentiles>,
    pub send_lag_ms: Option<Percentiles>,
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
}

#[derive(Debug, Serialize)]
pub struct Retries {
    pub batches: u64,
    pub broken_connections: u64,
    pub errors: BTreeMap<String, u64>,
}

/// One record's wait for its acknowledgement. Moments are in Unix seconds.
#[derive(Debug, Serialize)]
pub struct Outage {
    pub seconds: f64,
    pub began_at: f64,
    pub ended_at: f64,
}

#[derive(Debug, Serialize)]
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

#[derive(Debug, Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p99_9: f64,
    pub p99_99: f64,
    pub max: f64,
}

impl Report {
    pub fn new(
        workload: &Workload,
        topic: &str,
        tally: &Tally,
        cpu: CpuUsage,
        outcome: anyhow::Result<()>,
    ) -> Self {
        let mut report = Self {
            workload: workload.clone(),
            topic: topic.to_owned(),
            produce: Throughput::of(&tally.produced),
            fetch: Throughput::of(&tally.fetched),
            end_to_end_ms: Percentiles::of(&tally.end_to_end),
            send_lag_ms: Percentiles::of(&tally.send_lag),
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
            failure: None,
        };
        report.warnings = report.find_warnings();
        report.failure = report.find_failure(tally.expiry.as_deref(), outcome);
        report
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

    fn find_failure(&self, expiry: Option<&str>, outcome: anyhow::Result<()>) -> Option<String> {
        let mut causes = Vec::new();
        if self.failed_requests > 0 {
            let names: Vec<_> = self
                .errors
                .keys()
                .map(String::as_str)
                .chain(expiry)
                .collect();
            causes.push(format!(
                "{} of the requests failed: {}",
                self.failed_requests,
                names.join(", ")
            ));
        }
        causes.extend(outcome.err().map(|error| format!("{error:#}")));
        if causes.is_empty() && self.produce.is_none() && self.fetch.is_none() {
            causes.push("nothing was measured: no record moved after the warm-up".to_owned());
        }
        (!causes.is_empty()).then(|| causes.join("; then "))
    }
}

fn by_name(counts: &BTreeMap<i16, u64>) -> BTreeMap<String, u64> {
    (counts.iter().map(|(&code, &n)| (error_name(code), n))).collect()
}

impl Throughput {
    fn of(flow: &Flow) -> Option<Self> {
        let seconds = Some(flow.elapsed.as_secs_f64()).filter(|&seconds| seconds > 0.0)?;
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
    pub fn of(Latencies(histogram): &Latencies) -> Option<Self> {
        let ms = |quantile| histogram.value_at_quantile(quantile) as f64 / 1e6;
        (!histogram.is_empty()).then(|| Self {
            p50: ms(0.5),
            p90: ms(0.9),
            p99: ms(0.99),
            p99_9: ms(0.999),
            p99_99: ms(0.9999),
            max: ms(1.0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::{Ledger, Volume};
    use crate::workload::{Extent, Name};

    fn report(generator_seconds: f64, events: impl FnOnce(&mut Ledger)) -> Report {
        let mut ledger = Ledger::new(Time(0), Extent::default(), 1);
        events(&mut ledger);
        let cpu = CpuUsage {
            wall_seconds: 2.0,
            generator_seconds,
            ..CpuUsage::default()
        };
        Report::new(
            &Workload::named(Name::Bulk),
            "t",
            &ledger.tally,
            cpu,
            Ok(()),
        )
    }

    fn six_megabytes_in_two_seconds(ledger: &mut Ledger) {
        let volume = Volume {
            records: 10,
            bytes: 6_000_000,
        };
        ledger.record_acknowledged(volume, Time(1_999_000_000), Time(2_000_000_000));
    }

    #[test]
    fn a_clean_run_gives_rates_and_no_complaint() {
        let report = report(1.0, six_megabytes_in_two_seconds);
        let produce = report.produce.as_ref().unwrap();
        assert_eq!(
            (produce.records_per_second, produce.megabytes_per_second),
            (5.0, 3.0)
        );
        assert!((produce.latency_ms.p99 - 1.0).abs() < 0.001);
        assert!(report.warnings.is_empty() && report.failure.is_none());
        assert!(report.to_string().contains("50% of a core"), "{report}");
    }

    #[test]
    fn a_full_core_is_a_warning() {
        let report = report(1.9, six_megabytes_in_two_seconds);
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
