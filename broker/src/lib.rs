//! A Kafka-compatible broker whose every acknowledgement is on disk.
