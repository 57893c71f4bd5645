//! The settings that a node is started with, the names that settings go by, and why one is refused.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use bytesize::ByteSize;
use dhara_replication::metadata::Defaults;

use super::groups::{GroupSettings, OFFSETS_FACTOR};
use super::in_force::NO_OVERRIDES;
use super::kind::Kind;
use super::security::SecuritySettings;
use super::suggest::{clip, nearest};
use super::table::{SETTINGS, Setting, Timing, topic_setting};
use super::transactions::{STATE_FACTOR, TransactionSettings};

pub(super) const DEFAULT_FACTOR: &str = "default.replication.factor";
pub(super) const MIN_ISR: &str = "min.insync.replicas";
pub(super) const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";

/// The broker's settings. The fields are typed copies of those that it acts on.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub num_partitions: i32,
    pub default_replication_factor: i16,
    pub auto_create_topics: bool,
    pub delete_topic_enable: bool,
    pub producer_id_expiration_check_interval_ms: i64,
    pub socket_request_max_bytes: usize,
    pub fetch_max_bytes: usize,
    pub fetch_session_slots: usize,
    /// Negative for no limit.
    pub connections_max_idle_ms: i64,
    pub describe_page_partitions: usize,
    pub rack: Option<String>,
    pub replica_lag_time_max_ms: u64,
    pub broker_session_timeout_ms: u64,
    pub retention_check_ms: u64,
    pub cleaner_enabled: bool,
    /// With commas between them.
    pub http_allowed_hosts: String,
    pub metrics_max_series: usize,
    /// This and the next four yield to a live setting of the same name.
    pub auto_leader_rebalance: bool,
    pub auto_replica_balance: bool,
    pub move_bytes_per_second: u64,
    pub producer_id_expiration_ms: i64,
    pub cleaner_backoff_ms: u64,
    pub scrub_bytes_per_second: u64,
    pub scrub_interval_ms: u64,
    pub groups: GroupSettings,
    pub transactions: TransactionSettings,
    pub security: SecuritySettings,
    pub(super) given: Given,
}

/// Why a setting was refused. Users' text in it is clipped and escaped. The nearest known name is
/// costly to find, so that waits until the error is displayed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SettingError {
    #[error("unknown broker setting {:?}; did you mean {}?", .0, nearest_broker_name(.0))]
    UnknownForBroker(String),
    #[error("unknown topic setting {:?}; did you mean {}?", .0, nearest_topic_name(.0))]
    UnknownForTopic(String),
    #[error("unknown group setting {:?}; did you mean {}?", .0, nearest_group_name(.0))]
    UnknownForGroup(String),
    #[error("{name} must be {kind}, not {value:?}")]
    Invalid {
        name: &'static str,
        kind: Kind,
        value: String,
    },
    #[error(
        "{name} must be from {} to {}, not {value}. The broker settings {} and {} set those bounds",
        .allowed.start(), .allowed.end(), .bounds[0], .bounds[1]
    )]
    OutOfBounds {
        name: &'static str,
        value: i32,
        allowed: RangeInclusive<i32>,
        bounds: [&'static str; 2],
    },
    #[error("{0} can only be set on a running cluster, as with kafka-configs --alter")]
    OnlyLive(&'static str),
    #[error("{0} cannot change while a node runs. Restart each node with --set {0}=VALUE")]
    OnlyAtStart(&'static str),
    #[error("{0} cannot change while a node runs. Set {1} instead")]
    OnlyFinest(&'static str, &'static str),
    #[error("{0} is set for one node, not for the whole cluster")]
    OnlyForOneNode(&'static str),
    #[error("{0} is set for the whole cluster (--entity-default), not for one node")]
    OnlyForCluster(&'static str),
    #[error("{0} is not a list, so it can only be set or deleted")]
    NotAList(&'static str),
    #[error("{0} needs a value")]
    Null(&'static str),
    #[error("min.compaction.lag.ms must not be above max.compaction.lag.ms")]
    CompactionLags,
    #[error("cleanup.policy of an internal topic must be set, and be compact or compact,delete")]
    InternalPolicy,
    #[error("{0} must be below {1}")]
    Disorder(&'static str, &'static str),
}

/// The broker settings that the operator gave, validated, by broker name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Given(pub(super) BTreeMap<&'static str, String>);

impl Given {
    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<(), SettingError> {
        let (name, setting, kind) = broker_setting(name)?;
        if matches!(setting.timing, Timing::Live(_)) {
            return Err(SettingError::OnlyLive(name));
        }
        // An operator may write a size with a unit. A client may not, as in Kafka.
        let has_unit = name.contains(".bytes") && value.ends_with(char::is_alphabetic);
        let size = value.parse::<ByteSize>().ok().filter(|_| has_unit);
        let value = size.map_or_else(|| value.to_owned(), |size| size.as_u64().to_string());
        self.0.insert(name, normalize(name, kind, &value)?);
        Ok(())
    }

    /// The value of a setting that only the broker has.
    pub(super) fn typed<T: FromStr>(&self, name: &str) -> T {
        let setting = SETTINGS
            .iter()
            .find(|setting| setting.broker_name == Some(name));
        let default = setting.expect("the name is in the table").default;
        parsed(name, self.0.get(name).map_or(default, String::as_str))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::from_given(Given::default()).expect("the defaults are valid")
    }
}

impl Settings {
    /// The defaults, changed by these broker names and values.
    pub fn new<'a>(
        given: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, SettingError> {
        let mut checked = Given::default();
        given
            .into_iter()
            .try_for_each(|(name, value)| checked.set(name, value))?;
        Self::from_given(checked)
    }

    pub(super) fn from_given(given: Given) -> Result<Self, SettingError> {
        let settings = Self {
            num_partitions: given.typed("num.partitions"),
            default_replication_factor: given.typed(DEFAULT_FACTOR),
            auto_create_topics: given.typed("auto.create.topics.enable"),
            delete_topic_enable: given.typed("delete.topic.enable"),
            producer_id_expiration_ms: given.typed("producer.id.expiration.ms"),
            producer_id_expiration_check_interval_ms: given
                .typed("producer.id.expiration.check.interval.ms"),
            socket_request_max_bytes: given.typed("socket.request.max.bytes"),
            fetch_max_bytes: given.typed("fetch.max.bytes"),
            fetch_session_slots: given.typed("max.incremental.fetch.session.cache.slots"),
            connections_max_idle_ms: given.typed("connections.max.idle.ms"),
            describe_page_partitions: given.typed("max.request.partition.size.limit"),
            rack: Some(given.typed::<String>("broker.rack")).filter(|rack| !rack.is_empty()),
            replica_lag_time_max_ms: given.typed("replica.lag.time.max.ms"),
            broker_session_timeout_ms: given.typed("broker.session.timeout.ms"),
            auto_leader_rebalance: given.typed("auto.leader.rebalance.enable"),
            auto_replica_balance: given.typed("auto.replica.balance.enable"),
            move_bytes_per_second: given.typed("auto.replica.balance.bytes.per.second"),
            retention_check_ms: given.typed("log.retention.check.interval.ms"),
            cleaner_enabled: given.typed("log.cleaner.enable"),
            http_allowed_hosts: given.typed("http.allowed.hosts"),
            metrics_max_series: given.typed("metrics.max.series"),
            cleaner_backoff_ms: given.typed("log.cleaner.backoff.ms"),
            scrub_bytes_per_second: given.typed("log.scrub.bytes.per.second"),
            scrub_interval_ms: given.typed("log.scrub.interval.ms"),
            groups: GroupSettings::of(&given),
            transactions: TransactionSettings::of(&given),
            security: SecuritySettings::of(&given),
            given,
        };
        if let Some([low, high]) = settings.groups.disorder() {
            return Err(SettingError::Disorder(low, high));
        }
        settings.at_start().check_together(&NO_OVERRIDES)?;
        Ok(settings.with_voters(1))
    }

    /// Bounds each replication factor that was not given by the number of voters.
    pub fn with_voters(mut self, count: usize) -> Self {
        for (name, factor) in [
            (DEFAULT_FACTOR, &mut self.default_replication_factor),
            (OFFSETS_FACTOR, &mut self.groups.topic_replication_factor),
            (
                STATE_FACTOR,
                &mut self.transactions.topic_replication_factor,
            ),
        ] {
            if !self.given.0.contains_key(name) {
                *factor = count.clamp(1, self.given.typed(name)) as i16;
            }
        }
        self
    }

    /// What the controller needs to know of this node's defaults for topics.
    pub fn defaults(&self) -> Defaults {
        let at_start = self.at_start();
        let min_isr = self.given.0.get(MIN_ISR);
        Defaults {
            min_isr: min_isr.map(|value| parsed(MIN_ISR, value)),
            unclean_election: at_start.typed(UNCLEAN_ELECTION, &NO_OVERRIDES),
            relaxed: at_start.topic(&NO_OVERRIDES).relaxed,
        }
    }
}

/// Every name that `--set` takes.
pub(super) fn all_broker_names() -> impl Iterator<Item = &'static str> {
    broker_names().map(|(name, ..)| name)
}

fn nearest_broker_name(name: &str) -> &'static str {
    let on_broker = topic_setting(name).and_then(|setting| setting.broker_name);
    on_broker.unwrap_or_else(|| nearest(name, all_broker_names()))
}

fn nearest_topic_name(name: &str) -> &'static str {
    let on_topic = SETTINGS
        .iter()
        .find(|setting| setting.broker_name == Some(name));
    let on_topic = on_topic.and_then(|setting| setting.topic_name);
    on_topic.unwrap_or_else(|| nearest(name, topic_names().map(|(known, _)| known)))
}

fn nearest_group_name(name: &str) -> &'static str {
    nearest(name, group_names().map(|(known, _)| known))
}

pub(super) fn broker_names() -> impl Iterator<Item = (&'static str, &'static Setting, Kind)> {
    SETTINGS.iter().flat_map(|setting| {
        setting
            .broker_names()
            .map(move |(name, unit)| (name, setting, setting.kind.in_unit(unit)))
    })
}

pub(super) fn broker_setting(
    name: &str,
) -> Result<(&'static str, &'static Setting, Kind), SettingError> {
    let found = broker_names().find(|(known, ..)| *known == name);
    found.ok_or_else(|| SettingError::UnknownForBroker(clip(name).to_owned()))
}

pub(super) fn overridable(name: &str) -> Result<(&'static str, &'static Setting), SettingError> {
    let found = topic_names().find(|(known, _)| *known == name);
    found.ok_or_else(|| SettingError::UnknownForTopic(clip(name).to_owned()))
}

pub(super) fn topic_names() -> impl Iterator<Item = (&'static str, &'static Setting)> {
    SETTINGS
        .iter()
        .filter_map(|setting| Some((setting.topic_name?, setting)))
}

pub(super) fn group_setting(name: &str) -> Result<(&'static str, &'static Setting), SettingError> {
    let found = group_names().find(|(known, _)| *known == name);
    found.ok_or_else(|| SettingError::UnknownForGroup(clip(name).to_owned()))
}

pub(super) fn group_names() -> impl Iterator<Item = (&'static str, &'static Setting)> {
    SETTINGS
        .iter()
        .filter_map(|setting| Some((setting.group_name?, setting)))
}

pub(super) fn normalize(
    name: &'static str,
    kind: Kind,
    value: &str,
) -> Result<String, SettingError> {
    let invalid = || SettingError::Invalid {
        name,
        kind,
        value: clip(value).to_owned(),
    };
    kind.normalize(value).ok_or_else(invalid)
}

pub(super) fn parsed<T: FromStr>(name: &str, value: &str) -> T {
    value
        .parse()
        .unwrap_or_else(|_| panic!("{name}={value:?} was stored without validation"))
}

#[cfg(test)]
mod tests {
    use dhara_replication::metadata::Overrides;
    use dhara_storage::batch::{Codec, Compression};

    use super::*;
    use crate::config::{Source, TopicSettings};

    type Pairs<'a> = &'a [(&'a str, &'a str)];

    fn with(broker: Pairs, topic: Pairs) -> Result<(Settings, Overrides), SettingError> {
        let settings = Settings::new(broker.iter().copied())?;
        let overrides = settings
            .at_start()
            .check_overrides(topic.iter().map(|&(n, v)| (n, Some(v))))?;
        Ok((settings, overrides))
    }

    #[test]
    fn the_topic_beats_the_broker_and_finer_units_beat_coarser() {
        let hours = ("log.retention.hours", "2");
        let cases: [(Pairs, Pairs, &str, Source); 6] = [
            (&[], &[], "604800000", Source::Default),
            (&[hours], &[], "7200000", Source::Broker),
            (&[("log.retention.hours", "-1")], &[], "-1", Source::Broker),
            (
                &[hours, ("log.retention.minutes", "1")],
                &[],
                "60000",
                Source::Broker,
            ),
            (
                &[("log.retention.ms", "5"), hours],
                &[],
                "5",
                Source::Broker,
            ),
            (&[hours], &[("retention.ms", "7")], "7", Source::Topic),
        ];
        for (broker, topic, value, source) in cases {
            let (settings, overrides) = with(broker, topic).unwrap();
            let found = settings
                .at_start()
                .describe_topic(&overrides, 1)
                .find(|d| d.name == "retention.ms")
                .unwrap();
            assert_eq!(
                (found.value.as_deref(), found.source),
                (Some(value), source),
                "{broker:?}"
            );
            assert_eq!(found.synonyms[0].source, source, "{broker:?}");
        }
    }

    #[test]
    fn the_typed_view_follows_both_levels() {
        let (settings, overrides) = with(
            &[
                ("log.durability", "relaxed"),
                ("log.segment.bytes", "16MiB"),
                ("log.roll.hours", "1"),
                ("log.retention.minutes", "2"),
                ("log.cleaner.min.cleanable.ratio", "0.25"),
                ("compression.zstd.level", "7"),
            ],
            &[
                ("cleanup.policy", "delete, compact"),
                ("message.timestamp.type", "LogAppendTime"),
                ("max.message.bytes", "100"),
                ("compression.type", "zstd"),
                ("min.compaction.lag.ms", "9"),
            ],
        )
        .unwrap();
        let expected = TopicSettings {
            relaxed: true,
            segment_bytes: 16 << 20,
            segment_ms: 3_600_000,
            max_message_bytes: 100,
            log_append_time: true,
            timestamp_before_max_ms: i64::MAX,
            timestamp_after_max_ms: 3_600_000,
            compression: Some(Compression {
                codec: Codec::Zstd,
                level: Some(7),
            }),
            compacted: true,
            deletes: true,
            retention_ms: 120_000,
            retention_bytes: -1,
            delete_retention_ms: 86_400_000,
            min_compaction_lag_ms: 9,
            max_compaction_lag_ms: i64::MAX,
            min_dirty_ratio: 0.25,
        };
        assert_eq!(settings.at_start().topic(&overrides), expected);
    }

    #[test]
    fn the_default_factor_follows_the_voters_unless_it_is_given() {
        let given: Pairs = &[(DEFAULT_FACTOR, "4")];
        for (broker, voters, factor) in [(&[][..], 0, 1), (&[], 2, 2), (&[], 5, 3), (given, 1, 4)] {
            let settings = with(broker, &[]).unwrap().0.with_voters(voters);
            assert_eq!(settings.default_replication_factor, factor);
        }
    }

    #[test]
    fn refusals_name_the_setting_and_the_cure() {
        let cases: [(Pairs, Pairs, &str); 8] = [
            (&[("broker.drain", "true")], &[], "on a running cluster"),
            (
                &[("num.partition", "1")],
                &[],
                "did you mean num.partitions?",
            ),
            (&[("segment.ms", "1")], &[], "did you mean log.roll.ms?"),
            (
                &[("log.roll.hours", "9999999999")],
                &[],
                "from 1 to 2147483647",
            ),
            (
                &[],
                &[("log.retention.ms", "1")],
                "did you mean retention.ms?",
            ),
            (
                &[],
                &[("segment.bytes", "16MiB")],
                "segment.bytes must be an integer from 1048576",
            ),
            (
                &[],
                &[("durability", "a\nb")],
                r#"one of sync, relaxed, not "a\nb""#,
            ),
            (
                &[("log.cleaner.max.compaction.lag.ms", "1")],
                &[("min.compaction.lag.ms", "2")],
                "above",
            ),
        ];
        for (broker, topic, expected) in cases {
            let message = with(broker, topic).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
