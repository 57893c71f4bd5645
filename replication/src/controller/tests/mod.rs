//! Whole controllers, alone and in clusters, on disks in memory and a made-up clock.

mod cluster;
mod commands;
mod crashes;
mod damage;
mod founding;
mod liveness;
mod lone;
mod random;
mod releases;
mod rescue;
mod voters;

use super::*;
use crate::metadata::{Defaults, FORMAT_LEVEL, Liveness, Overrides, Profile};
use cluster::Cluster;

fn profile(id: i32) -> Profile {
    Profile {
        id,
        disk_id: Uuid::from_u128(7),
        host: "localhost".into(),
        port: 9092,
        rack: None,
        peer_address: None,
        shards: 1,
        max_partitions: 1 << 20,
        defaults: Defaults::default(),
        format_level: FORMAT_LEVEL,
        incarnation: 0,
    }
}

fn create_topic(name: &str, layout: Layout, overrides: Overrides) -> Command {
    Command::CreateTopics {
        topics: vec![NewTopic {
            name: name.into(),
            layout,
            overrides,
        }],
        validate_only: false,
    }
}

fn counts(partitions: i32, replication_factor: i16) -> Layout {
    Layout::Counts {
        partitions,
        replication_factor,
    }
}

fn create(name: &str, partitions: i32, factor: i16) -> Command {
    create_topic(name, counts(partitions, factor), Overrides::new())
}

/// Padding fills the files quickly.
fn create_padded(name: &str, padding: usize) -> Command {
    let overrides = Overrides::from([("padding".into(), "x".repeat(padding))]);
    create_topic(name, counts(1, 1), overrides)
}

fn delete(name: &str) -> Command {
    Command::DeleteTopics(vec![TopicRef::Name(name.into())])
}

fn is_created(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::CreatedTopics(results) if results[0].is_ok())
}

fn names(image: &Image) -> Vec<&str> {
    image.topics().map(|topic| &*topic.name).collect()
}

#[track_caller]
fn assert_says(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "{text}");
}
