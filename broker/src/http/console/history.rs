//! What the plots show: the last ten minutes of surveys, in a bounded amount of memory.

use std::collections::{BTreeMap, VecDeque};

use dhara_storage::Timings;
use uuid::Uuid;

use super::survey::{Rates, Survey};

pub const SPAN_MS: i64 = 600_000;
/// Topics and groups each. Those with the most traffic or lag are chosen.
const MAX_TRAILS: usize = 200;

/// Values by the wall clock. One that is not a number leaves a gap.
#[derive(Clone, Default)]
pub struct Trail(pub VecDeque<(i64, f64)>);

#[derive(Default)]
pub struct Throughput {
    pub bytes_in: Trail,
    pub bytes_out: Trail,
}

#[derive(Default)]
pub struct History {
    pub cluster: Throughput,
    pub produce_p50_us: Trail,
    pub produce_p99_us: Trail,
    pub topics: BTreeMap<Uuid, Throughput>,
    pub lags: BTreeMap<String, Trail>,
}

impl Trail {
    fn push(&mut self, at_ms: i64, value: f64) {
        // The wall clock may have gone back.
        self.0
            .retain(|(ms, _)| (at_ms - SPAN_MS..at_ms).contains(ms));
        self.0.push_back((at_ms, value));
    }
}

impl Throughput {
    fn push(&mut self, at_ms: i64, rates: Rates) {
        self.bytes_in.push(at_ms, rates.bytes_in);
        self.bytes_out.push(at_ms, rates.bytes_out);
    }
}

impl History {
    pub fn add(&mut self, survey: &Survey) {
        let (at_ms, mut produces) = (survey.at_ms, Timings::default());
        survey.nodes.values().for_each(|it| produces += it.produces);
        (self.cluster).push(at_ms, survey.nodes.values().map(|it| it.rates).sum());
        for (trail, quantile) in [
            (&mut self.produce_p50_us, 0.5),
            (&mut self.produce_p99_us, 0.99),
        ] {
            trail.push(at_ms, produces.quantile_us(quantile).unwrap_or(f64::NAN));
        }
        let topics = survey.image.topics().map(|topic| {
            let rates: Rates = survey.of_topic(topic).map(|it| it.rates()).sum();
            (&topic.id, rates.bytes_in + rates.bytes_out, rates)
        });
        follow(&mut self.topics, topics.collect(), |trails, rates| {
            trails.push(at_ms, rates)
        });
        let groups = survey.groups.iter().map(|(id, group)| {
            let lag = survey.lag(group.standing.offsets.iter().copied());
            let records = lag.records as f64;
            (id, records, if lag.is_partial { f64::NAN } else { records })
        });
        follow(&mut self.lags, groups.collect(), |trail, lag| {
            trail.push(at_ms, lag)
        });
    }
}

/// Goes on with the trails of the candidates that weigh most, and drops the others.
fn follow<K: Clone + Ord, T: Default, V>(
    trails: &mut BTreeMap<K, T>,
    mut candidates: Vec<(&K, f64, V)>,
    push: impl Fn(&mut T, V),
) {
    candidates.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut old = std::mem::take(trails);
    for (key, _, value) in candidates.into_iter().take(MAX_TRAILS) {
        let mut trail = old.remove(key).unwrap_or_default();
        push(&mut trail, value);
        trails.insert(key.clone(), trail);
    }
}
