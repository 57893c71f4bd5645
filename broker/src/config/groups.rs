//! The settings that the group coordinator acts on.

use dhara_replication::metadata::Overrides;

use super::settings::{Given, SettingError, Settings, parsed};

pub(super) const OFFSETS_FACTOR: &str = "offsets.topic.replication.factor";
pub(super) const INTERVAL: &str = "consumer.heartbeat.interval.ms";
pub(super) const SESSION: &str = "consumer.session.timeout.ms";
pub(super) const INTERVAL_BOUNDS: [&str; 2] = [
    "group.consumer.min.heartbeat.interval.ms",
    "group.consumer.max.heartbeat.interval.ms",
];
pub(super) const SESSION_BOUNDS: [&str; 2] = [
    "group.consumer.min.session.timeout.ms",
    "group.consumer.max.session.timeout.ms",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupSettings {
    pub initial_delay_ms: i32,
    pub min_classic_session_ms: i32,
    pub max_classic_session_ms: i32,
    pub max_classic_members: usize,
    pub consumer_interval_ms: i32,
    pub consumer_session_ms: i32,
    pub max_consumer_members: usize,
    pub max_metadata_bytes: usize,
    pub commit_timeout_ms: u64,
    pub offsets_retention_ms: i64,
    pub offsets_check_ms: u64,
    pub topic_partitions: i32,
    pub topic_replication_factor: i16,
    pub topic_segment_bytes: u32,
}

impl GroupSettings {
    pub(super) fn of(given: &Given) -> Self {
        Self {
            initial_delay_ms: given.typed("group.initial.rebalance.delay.ms"),
            min_classic_session_ms: given.typed("group.min.session.timeout.ms"),
            max_classic_session_ms: given.typed("group.max.session.timeout.ms"),
            max_classic_members: given.typed("group.max.size"),
            consumer_interval_ms: given.typed("group.consumer.heartbeat.interval.ms"),
            consumer_session_ms: given.typed("group.consumer.session.timeout.ms"),
            max_consumer_members: given.typed("group.consumer.max.size"),
            max_metadata_bytes: given.typed("offset.metadata.max.bytes"),
            commit_timeout_ms: given.typed("offsets.commit.timeout.ms"),
            offsets_retention_ms: 60_000 * given.typed::<i64>("offsets.retention.minutes"),
            offsets_check_ms: given.typed("offsets.retention.check.interval.ms"),
            topic_partitions: given.typed("offsets.topic.num.partitions"),
            topic_replication_factor: given.typed(OFFSETS_FACTOR),
            topic_segment_bytes: given.typed("offsets.topic.segment.bytes"),
        }
    }

    /// The settings in force on a group that has these of its own.
    pub fn of_group(self, overrides: &Overrides) -> Self {
        let own = |name| overrides.get(name).map(|value| parsed::<i32>(name, value));
        Self {
            consumer_interval_ms: own(INTERVAL).unwrap_or(self.consumer_interval_ms),
            consumer_session_ms: own(SESSION).unwrap_or(self.consumer_session_ms),
            ..self
        }
    }

    /// Two settings of which the first must be below the second, and is not.
    pub(super) fn disorder(&self) -> Option<[&'static str; 2]> {
        if self.min_classic_session_ms > self.max_classic_session_ms {
            Some([
                "group.min.session.timeout.ms",
                "group.max.session.timeout.ms",
            ])
        } else if self.consumer_interval_ms >= self.consumer_session_ms {
            Some([
                "group.consumer.heartbeat.interval.ms",
                "group.consumer.session.timeout.ms",
            ])
        } else {
            None
        }
    }
}

impl Settings {
    /// The rules for a group's own settings. The bounds stretch to take in the broker's own value,
    /// so an operator who changes that need not change them too.
    pub(super) fn check_group(&self, overrides: &Overrides) -> Result<(), SettingError> {
        let (usual, own) = (self.groups, self.groups.of_group(overrides));
        for (name, bounds, usual_ms, value) in [
            (
                INTERVAL,
                INTERVAL_BOUNDS,
                usual.consumer_interval_ms,
                own.consumer_interval_ms,
            ),
            (
                SESSION,
                SESSION_BOUNDS,
                usual.consumer_session_ms,
                own.consumer_session_ms,
            ),
        ] {
            let [min_ms, max_ms] = bounds.map(|name| self.given.typed::<i32>(name));
            let allowed = min_ms.min(usual_ms)..=max_ms.max(usual_ms);
            if !allowed.contains(&value) {
                return Err(SettingError::OutOfBounds {
                    name,
                    value,
                    allowed,
                    bounds,
                });
            }
        }
        if own.consumer_interval_ms >= own.consumer_session_ms {
            return Err(SettingError::Disorder(INTERVAL, SESSION));
        }
        Ok(())
    }
}
