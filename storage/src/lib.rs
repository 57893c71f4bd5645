//! Record batches, segments, indexes, the shard journal and recovery.

pub mod batch;
