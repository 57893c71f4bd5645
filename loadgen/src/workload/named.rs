//! The workloads that are built in.

use std::time::Duration;

use clap::ValueEnum;

use super::{Acks, Codec, Extent, Keys, Traffic, Workload};
use crate::groups::member::Protocol;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Name {
    Bulk,
    Keyed,
    Single,
    Steady,
    Replicated,
    Steady3,
    Read,
    Hot,
    Backlog,
    FanOut,
}

impl Name {
    pub fn text(self) -> String {
        let value = self.to_possible_value().expect("no name is hidden");
        value.get_name().to_owned()
    }
}

impl Workload {
    pub fn named(name: Name) -> Self {
        let shape = match name {
            Name::Bulk => Self::bulk(),
            Name::Keyed => Self {
                partitions: 1000,
                connections: 20,
                records_per_batch: 1,
                batches_per_request: 32,
                ..Self::bulk()
            },
            Name::Single => Self {
                connections: 64,
                record_bytes: 100,
                records_per_batch: 1,
                ..Self::bulk()
            },
            Name::Steady => Self {
                traffic: Traffic::ProduceAndConsume,
                partitions: 100,
                records_per_batch: 10,
                requests_per_second: Some(2000),
                consumers: 1,
                ..Self::bulk()
            },
            Name::Replicated => Self {
                partitions: 300,
                connections: 21,
                ..Self::named(Name::Keyed).with_three_copies()
            },
            Name::Steady3 => Self {
                partitions: 99,
                connections: 6,
                requests_per_second: Some(250),
                ..Self::named(Name::Steady).with_three_copies()
            },
            Name::Read => Self {
                traffic: Traffic::FillAndRead,
                topic_configs: vec![("segment.bytes".to_owned(), (32 << 20).to_string())],
                extent: Extent {
                    bytes: Some(3_000_000_000),
                    ..Extent::default()
                },
                ..Self::bulk()
            },
            Name::Hot => Self {
                partitions: 100,
                keys: Keys::Zipf,
                zipf_exponent: 2.0,
                ..Self::bulk()
            },
            Name::Backlog => Self {
                backlog_bytes: 1_000_000_000,
                ..Self::named(Name::Steady)
            },
            Name::FanOut => Self {
                partitions: 16,
                requests_per_second: Some(20),
                keys: Keys::Uniform,
                key_count: 1000,
                groups: 100,
                backlog_bytes: 20_000_000,
                stagger: true,
                verify: true,
                ..Self::named(Name::Steady)
            },
        };
        Self {
            name: name.text(),
            ..shape
        }
    }

    fn bulk() -> Self {
        Self {
            name: String::new(),
            traffic: Traffic::Produce,
            partitions: 16,
            replication_factor: None,
            connections: 4,
            record_bytes: 1024,
            records_per_batch: 256,
            batches_per_request: 1,
            requests_per_second: None,
            acks: Acks::All,
            idempotence: true,
            requests_per_transaction: 0,
            codec: Codec::None,
            compressibility: 0.0,
            keys: Keys::None,
            key_count: 1_000_000,
            zipf_exponent: 1.0,
            consumers: 0,
            groups: 0,
            group_protocol: Protocol::Classic,
            backlog_bytes: 0,
            stagger: false,
            verify: false,
            topic_configs: Vec::new(),
            extent: Extent {
                warm_up: Duration::from_secs(1),
                duration: Some(Duration::from_secs(10)),
                bytes: None,
            },
        }
    }

    fn with_three_copies(self) -> Self {
        Self {
            replication_factor: Some(3),
            topic_configs: vec![("min.insync.replicas".to_owned(), "2".to_owned())],
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_named_workload_can_run() {
        for &name in Name::value_variants() {
            assert!(Workload::named(name).check().is_ok(), "{name:?}");
        }
    }
}
