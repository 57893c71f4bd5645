//! Turns the node's settings and sizes into what a shard's partitions and coordinators are given.

use std::sync::Arc;

use dhara_replication::partitions::{Intervals, LogSettings, ProducerLimits, Scrubbing, Setup};
use dhara_storage::{BLOCK, Compaction, Retention, Rolling};

use super::Node;
use crate::api::fetch::MIN_SPLICED_BYTES;
use crate::coordinator;

/// A partition keeps about so many aborted transactions in memory, at 40 bytes each.
const ABORTS_PER_PAGE: usize = 64;

pub(super) fn of_partitions(node: &Arc<Node>, shard: usize) -> Setup {
    let (settings, sizing, shared) = (&node.settings, node.sizing, Arc::clone(node));
    Setup {
        node: node.id,
        shard,
        shards: node.places.shards,
        settings_of: Box::new(move |image, topic| {
            let settings = shared
                .settings
                .live(image, shared.id)
                .topic(&topic.overrides);
            // A coordinator needs the last record of each key, whatever its topic was created with.
            let is_internal = topic.is_internal();
            let deletes = settings.deletes && !is_internal;
            LogSettings {
                relaxed: settings.relaxed && !is_internal,
                rolling: Rolling {
                    segment_bytes: settings.segment_bytes,
                    segment_ms: settings.segment_ms,
                },
                log_append_time: settings.log_append_time,
                retention: deletes.then_some(Retention {
                    ms: settings.retention_ms,
                    bytes: settings.retention_bytes,
                }),
                compaction: (settings.compacted || is_internal).then_some(Compaction {
                    min_dirty_ratio: settings.min_dirty_ratio,
                    min_lag_ms: settings.min_compaction_lag_ms,
                    max_lag_ms: settings.max_compaction_lag_ms,
                    delete_retention_ms: settings.delete_retention_ms,
                    retention_ms: Some(settings.retention_ms).filter(|ms| deletes && *ms >= 0),
                    segment_bytes: settings.segment_bytes,
                }),
            }
        }),
        allowance: node.allowance.clone(),
        producers: ProducerLimits {
            memory_bytes: sizing.producer_bytes,
            expiration_ms: settings.producer_id_expiration_ms,
            check_interval_ms: (settings.producer_id_expiration_check_interval_ms).cast_unsigned(),
        },
        intervals: Intervals {
            retention_ms: settings.retention_check_ms,
            compaction_ms: settings
                .cleaner_enabled
                .then_some(settings.cleaner_backoff_ms),
        },
        scrubbing: Scrubbing {
            bytes_per_second: settings.scrub_bytes_per_second,
            interval_ms: settings.scrub_interval_ms,
        },
        aborts_per_page: ABORTS_PER_PAGE,
        max_lag_ms: settings.replica_lag_time_max_ms,
        link_bytes: sizing.link_bytes,
        // A chunk of a log may start with a block's worth of small batches.
        max_batch_bytes: sizing.frame_bytes + BLOCK,
        min_spliced_bytes: MIN_SPLICED_BYTES,
        reads: sizing.reads,
        move_bytes_per_second: settings.move_bytes_per_second,
        pacers: node.pacers.clone(),
    }
}

pub(super) fn of_coordinator(
    node: &Arc<Node>,
    shard: usize,
    memory_bytes: usize,
) -> coordinator::Setup {
    let shared = Arc::clone(node);
    coordinator::Setup {
        node: node.id,
        shard,
        shards: node.places.shards,
        commit_timeout_ms: node.settings.groups.commit_timeout_ms,
        memory_bytes,
        max_batch_bytes: Box::new(move |image, topic| {
            let settings = shared
                .settings
                .live(image, shared.id)
                .topic(&topic.overrides);
            settings.max_message_bytes.min(shared.sizing.frame_bytes)
        }),
    }
}
