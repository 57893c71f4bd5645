//! A Kafka-compatible broker whose every acknowledgement is on disk.

pub mod api;
pub mod cli;
pub mod config;
