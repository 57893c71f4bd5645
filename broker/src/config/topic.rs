//! The settings that the data path acts on for one topic.

use dhara_replication::metadata::Overrides;
use dhara_storage::batch::{Codec, Compression};

use super::in_force::InForce;
use super::settings::{SettingError, normalize, overridable};

/// What the data path needs to know about a topic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopicSettings {
    /// `durability=relaxed`: acknowledge once written, without waiting for the flush.
    pub relaxed: bool,
    pub segment_bytes: u32,
    pub segment_ms: i64,
    pub max_message_bytes: usize,
    /// `None` keeps the producer's.
    pub compression: Option<Compression>,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// `cleanup.policy` has `compact`.
    pub compacted: bool,
    /// `cleanup.policy` has `delete`.
    pub deletes: bool,
    /// -1 for never.
    pub retention_ms: i64,
    /// Negative for no limit.
    pub retention_bytes: i64,
    pub delete_retention_ms: i64,
    /// It can be above the maximum, if that is a default that was lowered later.
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_dirty_ratio: f64,
}

impl InForce<'_> {
    /// The settings in force on a topic. This parses text: keep the result.
    pub fn topic(self, overrides: &Overrides) -> TopicSettings {
        let text = |name| self.typed::<String>(name, overrides);
        let policies = text("cleanup.policy");
        let has_policy = |policy| policies.split(',').any(|it| it == policy);
        let compression = |codec, level: Option<&str>| {
            let level = level.map(|name| self.typed(name, overrides));
            Some(Compression { codec, level })
        };
        TopicSettings {
            relaxed: text("durability") == "relaxed",
            segment_bytes: self.typed("segment.bytes", overrides),
            segment_ms: self.typed("segment.ms", overrides),
            max_message_bytes: self.typed("max.message.bytes", overrides),
            compression: match text("compression.type").as_str() {
                "uncompressed" => compression(Codec::None, None),
                "gzip" => compression(Codec::Gzip, Some("compression.gzip.level")),
                "snappy" => compression(Codec::Snappy, None),
                "lz4" => compression(Codec::Lz4, None),
                "zstd" => compression(Codec::Zstd, Some("compression.zstd.level")),
                _ => None,
            },
            log_append_time: text("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: self.typed("message.timestamp.before.max.ms", overrides),
            timestamp_after_max_ms: self.typed("message.timestamp.after.max.ms", overrides),
            compacted: has_policy("compact"),
            deletes: has_policy("delete"),
            retention_ms: self.typed("retention.ms", overrides),
            retention_bytes: self.typed("retention.bytes", overrides),
            delete_retention_ms: self.typed("delete.retention.ms", overrides),
            min_compaction_lag_ms: self.typed("min.compaction.lag.ms", overrides),
            max_compaction_lag_ms: self.typed("max.compaction.lag.ms", overrides),
            min_dirty_ratio: self.typed("min.cleanable.dirty.ratio", overrides),
        }
    }

    /// Validates a client's settings for a new topic, and returns them as they are to be stored. Of
    /// two values for one name, the later counts.
    pub fn check_overrides<'a>(
        self,
        given: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<Overrides, SettingError> {
        let mut overrides = Overrides::new();
        for (name, value) in given {
            let (name, setting) = overridable(name)?;
            let value = value.ok_or(SettingError::Null(name))?;
            overrides.insert(name.to_owned(), normalize(name, setting.kind, value)?);
        }
        self.check_together(&overrides)?;
        Ok(overrides)
    }
}
