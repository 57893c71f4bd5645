//! The whole cluster at one moment, with its rates since the last. Free of I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::iter::Sum;
use std::sync::Arc;

use dhara_replication::metadata::{Image, Topic};
use dhara_replication::partitions::{Led, Volume};
use dhara_storage::{LogKey, Timings};
use kafka_protocol::messages::ApiKey;

use crate::groups::Standing;
use crate::inspect::{Pulse, Report};

/// A partition is hot if it takes this many times the mean bytes of its topic's others,
pub const HOT_FACTOR: f64 = 3.0;
/// and at least so many records a second. Below that, chance alone makes such gaps.
const HOT_RECORDS: f64 = 10.0;
/// A group lags if it is behind by more than is written in so many seconds, which is twice the
/// interval at which clients commit,
pub const LAGGING_SECONDS: f64 = 10.0;
/// and by at least so many records.
pub const LAGGING_RECORDS: i64 = 100;
/// The weight of a partition's newest rate against its earlier ones.
const SMOOTHING: f64 = 0.4;

/// Each is for one second.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    pub records_in: f64,
    pub bytes_in: f64,
    pub bytes_out: f64,
}

pub struct NodeState {
    pub pulse: Pulse,
    pub rates: Rates,
    /// For each shard, the part of its core that it used, and its commits.
    pub shards: Vec<(f64, Timings)>,
    pub produces: Timings,
}

pub struct PartitionState {
    pub leader: i32,
    pub led: Led,
    /// None until it has been seen twice on one leader.
    measured: Option<Rates>,
    /// Whether it took writes in each of the last two intervals, as far as there were any. Bursts
    /// without keys go to one partition after another, and make none hot.
    was_written: [bool; 2],
    pub is_hot: bool,
}

pub struct GroupState {
    pub coordinator: i32,
    pub standing: Standing,
}

/// How far a group is behind in some partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lag {
    pub records: i64,
    /// Written to those partitions in a second.
    pub inflow: f64,
    /// The end of some is unknown, so they are not counted.
    pub is_partial: bool,
}

pub struct Survey {
    pub own: i32,
    pub at_ms: i64,
    pub image: Arc<Image>,
    /// Those that answered.
    pub nodes: BTreeMap<i32, NodeState>,
    pub partitions: HashMap<LogKey, PartitionState>,
    pub groups: BTreeMap<String, GroupState>,
}

impl Rates {
    fn between(before: Volume, after: Volume, seconds: f64) -> Self {
        let rate = |before, after: u64| after.saturating_sub(before) as f64 / seconds;
        Self {
            records_in: rate(before.produced_records, after.produced_records),
            bytes_in: rate(before.produced_bytes, after.produced_bytes),
            bytes_out: rate(before.fetched_bytes, after.fetched_bytes),
        }
    }

    fn combine(self, other: Self, each: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            records_in: each(self.records_in, other.records_in),
            bytes_in: each(self.bytes_in, other.bytes_in),
            bytes_out: each(self.bytes_out, other.bytes_out),
        }
    }
}

impl Sum for Rates {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, it| sum.combine(it, |a, b| a + b))
    }
}

impl PartitionState {
    /// `seconds` have passed since its leader's last report, if that was of the same run.
    fn of(leader: i32, led: Led, old: Option<&Self>, seconds: Option<f64>) -> Self {
        let comparable = old.filter(|old| old.leader == leader).zip(seconds);
        let measured = comparable.map(|(old, seconds)| {
            let new = Rates::between(old.led.volume, led.volume, seconds);
            (old.measured.unwrap_or(new)).combine(new, |old, new| old + SMOOTHING * (new - old))
        });
        let was_written = old.map_or([true; 2], |old| {
            let has_grown = old.led.volume.produced_records != led.volume.produced_records;
            [old.was_written[1], has_grown]
        });
        Self {
            leader,
            led,
            measured,
            was_written,
            is_hot: false,
        }
    }

    pub fn rates(&self) -> Rates {
        self.measured.unwrap_or_default()
    }
}

impl Lag {
    pub fn is_lagging(self) -> bool {
        self.records >= LAGGING_RECORDS && self.records as f64 > LAGGING_SECONDS * self.inflow
    }
}

impl NodeState {
    fn of(pulse: Pulse, before: Option<(&Pulse, f64)>) -> Self {
        let produces = |it: &Pulse| {
            it.requests()
                .remove(&(ApiKey::Produce as i16))
                .unwrap_or_default()
        };
        let (before, seconds) = before.unwrap_or((&pulse, 1.0));
        let shards = before.shards.iter().zip(&pulse.shards).map(|(old, new)| {
            let busy = new.busy_us.saturating_sub(old.busy_us) as f64 / 1e6;
            ((busy / seconds).min(1.0), new.commits.since(&old.commits))
        });
        Self {
            rates: Rates::between(before.volume(), pulse.volume(), seconds),
            shards: shards.collect(),
            produces: produces(&pulse).since(&produces(before)),
            pulse,
        }
    }
}

pub fn keys_of(topic: &Topic) -> impl Iterator<Item = LogKey> + use<> {
    let id = topic.id;
    (0..topic.partitions.len() as i32).map(move |partition| LogKey {
        topic: id,
        partition,
    })
}

impl Survey {
    pub fn of(
        own: i32,
        image: Arc<Image>,
        reports: Vec<(i32, Report)>,
        last: Option<&Self>,
        at_ms: i64,
    ) -> Self {
        let (mut nodes, mut partitions, mut groups) =
            (BTreeMap::new(), HashMap::new(), BTreeMap::new());
        for (node, report) in reports {
            let pulse = report.pulse;
            let before = (last
                .and_then(|last| last.nodes.get(&node))
                .map(|it| &it.pulse))
            .filter(|it| it.started_ms == pulse.started_ms && it.taken_ms < pulse.taken_ms)
            .map(|it| (it, (pulse.taken_ms - it.taken_ms) as f64 / 1e3));
            for led in report.led {
                let old = last.and_then(|last| last.partitions.get(&led.key));
                let seconds = before.map(|(_, seconds)| seconds);
                partitions.insert(led.key, PartitionState::of(node, led, old, seconds));
            }
            for standing in report.groups {
                groups.insert(
                    standing.id.clone(),
                    GroupState {
                        coordinator: node,
                        standing,
                    },
                );
            }
            nodes.insert(node, NodeState::of(pulse, before));
        }
        mark_hot(&mut partitions);
        Self {
            own,
            at_ms,
            image,
            nodes,
            partitions,
            groups,
        }
    }

    pub fn of_topic(&self, topic: &Topic) -> impl Iterator<Item = &PartitionState> + use<'_> {
        keys_of(topic).filter_map(|key| self.partitions.get(&key))
    }

    pub fn topic_of(&self, key: LogKey) -> Option<&Topic> {
        self.image.topic_by_id(key.topic).map(Arc::as_ref)
    }

    pub fn lag(&self, offsets: impl IntoIterator<Item = (LogKey, i64)>) -> Lag {
        let mut lag = Lag::default();
        for (key, offset) in offsets {
            match self.partitions.get(&key) {
                Some(it) => {
                    lag.records += it.led.lag(offset);
                    lag.inflow += it.rates().records_in;
                }
                None => lag.is_partial |= self.topic_of(key).is_some(),
            }
        }
        lag
    }

    /// Those that exist.
    pub fn topics_read_by(&self, group: &GroupState) -> BTreeSet<&str> {
        let topics = group
            .standing
            .offsets
            .iter()
            .filter_map(|(key, _)| self.topic_of(*key));
        topics.map(|topic| &*topic.name).collect()
    }
}

/// A topic's only partition is held against every other one that takes writes.
fn mark_hot(partitions: &mut HashMap<LogKey, PartitionState>) {
    let (mut topics, mut active) = (HashMap::<_, (f64, f64)>::new(), (0.0, 0.0));
    for (key, state) in &*partitions {
        let Some(Rates {
            bytes_in,
            records_in,
            ..
        }) = state.measured
        else {
            continue;
        };
        let topic = topics.entry(key.topic).or_default();
        *topic = (topic.0 + bytes_in, topic.1 + 1.0);
        if records_in >= 1.0 {
            active = (active.0 + bytes_in, active.1 + 1.0);
        }
    }
    for (key, state) in partitions {
        let (rates, topic) = (state.rates(), topics.get(&key.topic));
        let (sum, count) = topic
            .copied()
            .filter(|(_, count)| *count > 1.0)
            .unwrap_or(active);
        state.is_hot = rates.records_in >= HOT_RECORDS
            && state.was_written == [true; 2]
            && count > 1.0
            && rates.bytes_in >= HOT_FACTOR * (sum - rates.bytes_in) / (count - 1.0);
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    fn key(topic: u128, partition: i32) -> LogKey {
        let topic = Uuid::from_u128(topic);
        LogKey { topic, partition }
    }

    /// Of one node at some second, with each topic's counts of records so far.
    fn survey(last: Option<&Survey>, started_ms: i64, second: u64, topics: &[&[u64]]) -> Survey {
        let mut led = Vec::new();
        for (topic, counts) in (0..).zip(topics) {
            led.extend((0..).zip(*counts).map(|(partition, &count)| Led {
                key: key(topic, partition),
                start: 0,
                high_watermark: count as i64,
                log_bytes: 0,
                volume: Volume {
                    produced_records: count,
                    produced_bytes: 100 * count,
                    fetched_bytes: 0,
                },
            }));
        }
        let pulse = Pulse {
            started_ms,
            taken_ms: 1000 * second,
            ..Pulse::default()
        };
        let groups = Vec::new();
        Survey::of(
            1,
            Arc::default(),
            vec![(1, Report { pulse, led, groups })],
            last,
            0,
        )
    }

    fn after_a_second(topics: &[&[u64]]) -> Survey {
        let zeroes = Vec::from_iter(topics.iter().map(|it| &[0; 8][..it.len()]));
        survey(Some(&survey(None, 0, 0, &zeroes)), 0, 1, topics)
    }

    #[test]
    fn a_partition_is_hot_beside_its_like() {
        let cases: [(&[&[u64]], &[LogKey]); 6] = [
            (&[&[100, 120, 90]], &[]),
            (&[&[100, 400, 90]], &[key(0, 1)]),
            (&[&[0, 5, 0]], &[]),
            (&[&[900, 900], &[10, 10]], &[]),
            (&[&[900], &[0, 0]], &[]),
            (&[&[900], &[10, 10]], &[key(0, 0)]),
        ];
        for (topics, expected) in cases {
            let hot = after_a_second(topics)
                .partitions
                .into_iter()
                .filter(|(_, it)| it.is_hot);
            assert_eq!(
                Vec::from_iter(hot.map(|(key, _)| key)),
                expected,
                "{topics:?}"
            );
        }
    }

    #[test]
    fn bursts_that_go_round_make_nothing_hot() {
        let second = survey(
            Some(&after_a_second(&[&[500, 0, 0, 0]])),
            0,
            2,
            &[&[500, 500, 0, 0]],
        );
        assert!(second.partitions.values().all(|it| !it.is_hot));
    }

    #[test]
    fn a_restart_gives_no_rate() {
        let restarted = survey(Some(&after_a_second(&[&[50]])), 7, 2, &[&[9000]]);
        assert_eq!(restarted.partitions[&key(0, 0)].measured, None);
    }

    #[test]
    fn a_group_lags_by_more_than_ten_seconds_of_writes() {
        let survey = survey(Some(&survey(None, 0, 0, &[&[5000]])), 0, 1, &[&[5100]]);
        let lag = |offset| survey.lag([(key(0, 0), offset)]);
        assert_eq!((lag(4600).records, lag(4600).is_lagging()), (500, false));
        assert_eq!((lag(0).records, lag(0).is_lagging()), (5100, true));
        assert_eq!([lag(i64::MAX).records, lag(i64::MIN).records], [0, 5100]);
    }
}
