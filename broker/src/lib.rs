//! A Kafka-compatible broker whose every acknowledgement is on disk.
//!
//! `docs/architecture.md` traces a produce and a fetch through these modules.

mod access;
mod api;
pub mod cli;
mod clock;
pub mod config;
mod coordinator;
mod executor;
mod groups;
mod http;
mod inspect;
mod moment;
pub mod serve;
mod shard;
mod text;
mod transactions;
