//! The settings that the transaction coordinator acts on.

use super::settings::Given;

pub(super) const STATE_FACTOR: &str = "transaction.state.log.replication.factor";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionSettings {
    pub max_timeout_ms: i32,
    pub id_expiration_ms: i64,
    pub topic_partitions: i32,
    pub topic_replication_factor: i16,
    pub topic_min_isr: i16,
    pub topic_segment_bytes: u32,
}

impl TransactionSettings {
    pub(super) fn of(given: &Given) -> Self {
        Self {
            max_timeout_ms: given.typed("transaction.max.timeout.ms"),
            id_expiration_ms: given.typed("transactional.id.expiration.ms"),
            topic_partitions: given.typed("transaction.state.log.num.partitions"),
            topic_replication_factor: given.typed(STATE_FACTOR),
            topic_min_isr: given
                .typed::<i32>("transaction.state.log.min.isr")
                .try_into()
                .unwrap_or(i16::MAX),
            topic_segment_bytes: given.typed("transaction.state.log.segment.bytes"),
        }
    }
}
