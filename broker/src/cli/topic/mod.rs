//! `dhara topic`.

mod show;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Subcommand, value_parser};
use dhara_net::client::{Error, NewTopic, Resource, topic_name};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::{CreatePartitionsRequest, DeleteRecordsRequest};
use serde_json::json;

use super::record::{Place, pair};
use super::remote::{Remote, START};
use super::terminal::{Consent, note};
use crate::text::counted;

pub(super) const NOTES: &str = "\
Examples:
  dhara topic create orders --partitions 6 --set retention.ms=86400000
  dhara topic list
  dhara topic describe orders
  dhara topic alter orders --set cleanup.policy=compact --unset retention.ms
  dhara topic add-partitions orders --total 12
  dhara topic trim orders --time '7 days ago'
  dhara topic delete orders";

const TRIM_NOTES: &str = "\
Examples:
  dhara topic trim orders --offset end                    # empties it
  dhara topic trim orders --offset 5000 --partition 2
  dhara topic trim orders --time 2026-03-01T00:00:00Z";

#[derive(Debug, Subcommand)]
pub(super) enum Action {
    /// Create a topic
    #[command(
        after_help = "Example:\n  dhara topic create orders -p 6 -r 3 --set retention.ms=86400000"
    )]
    Create {
        topic: String,
        /// [default: the cluster's num.partitions]
        #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// Copies of each partition [default: the cluster's default.replication.factor]
        #[arg(short, long, visible_alias = "replication-factor", value_name = "N", value_parser = value_parser!(i16).range(1..))]
        replicas: Option<i16>,
        /// A topic setting under Kafka's name; may be repeated
        #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
        set: Vec<(String, String)>,
        /// Succeed, and change nothing, if the topic exists
        #[arg(long)]
        if_not_exists: bool,
    },
    /// List the topics
    #[command(after_help = "Example:\n  dhara topic list --json | jq -r '.topics[].name'")]
    List {
        /// Also those that the cluster keeps for itself
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's partitions, their offsets and its settings
    #[command(after_help = "Example:\n  dhara topic describe orders --all-settings")]
    Describe {
        topic: String,
        /// Also the settings that are at their defaults
        #[arg(long)]
        all_settings: bool,
    },
    /// Change a topic's settings
    #[command(group = ArgGroup::new("change").required(true).multiple(true))]
    #[command(
        after_help = "Example:\n  dhara topic alter orders --set retention.ms=3600000 --unset segment.ms"
    )]
    Alter {
        topic: String,
        /// May be repeated
        #[arg(long, group = "change", value_name = "NAME=VALUE", value_parser = pair)]
        set: Vec<(String, String)>,
        /// Return a setting to its default; may be repeated
        #[arg(long, group = "change", value_name = "NAME")]
        unset: Vec<String>,
    },
    /// Give a topic more partitions, which moves keys
    #[command(after_help = "Example:\n  dhara topic add-partitions orders --total 12")]
    AddPartitions {
        topic: String,
        /// How many it is to have in all
        #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
        total: i32,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete the records before an offset or a time
    #[command(after_help = TRIM_NOTES, group = ArgGroup::new("place").required(true))]
    Trim {
        topic: String,
        /// The first offset to keep: a number, -N to keep the last N, or end
        #[arg(short, long, group = "place", allow_negative_numbers = true, value_parser = Place::parse_offset)]
        offset: Option<Place>,
        /// Keep from the first record of this time or later, such as 2026-03-01T09:30:00Z or '2h ago'
        #[arg(short, long, group = "place", value_parser = Place::parse_time)]
        time: Option<Place>,
        /// [default: all]
        #[arg(short, long, value_name = "N,...", value_delimiter = ',')]
        partition: Vec<i32>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete topics and all of their records
    #[command(after_help = "Example:\n  dhara topic delete scratch-1 scratch-2 --yes")]
    Delete {
        #[arg(required = true)]
        topics: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Action {
    pub fn run(self, remote: &mut Remote) -> Result<()> {
        match self {
            Self::Create {
                topic,
                partitions,
                replicas,
                set,
                if_not_exists,
            } => {
                let new = NewTopic {
                    name: topic,
                    partitions: partitions.unwrap_or(-1),
                    replication_factor: replicas.unwrap_or(-1),
                    configs: set,
                };
                create(remote, &new, if_not_exists)
            }
            Self::List { internal } => show::list(remote, internal),
            Self::Describe {
                topic,
                all_settings,
            } => show::describe(remote, &topic, all_settings),
            Self::Alter { topic, set, unset } => {
                let set = set.iter().map(|(name, value)| (&**name, Some(&**value)));
                alter(
                    remote,
                    &topic,
                    &Vec::from_iter(set.chain(unset.iter().map(|name| (&**name, None)))),
                )
            }
            Self::AddPartitions {
                topic,
                total,
                consent,
            } => add_partitions(remote, &topic, total, &consent),
            Self::Trim {
                topic,
                offset,
                time,
                partition,
                consent,
            } => trim(
                remote,
                (&topic, &partition),
                offset.or(time).expect("one is required"),
                &consent,
            ),
            Self::Delete { topics, consent } => delete(remote, topics, &consent),
        }
    }
}

fn create(remote: &mut Remote, new: &NewTopic, if_not_exists: bool) -> Result<()> {
    let exists = ResponseError::TopicAlreadyExists;
    let is_new = match remote.any()?.create_topic(new) {
        Err(error) if if_not_exists && error.code() == Some(exists) => false,
        created => created.map(|()| true)?,
    };
    // Every node is to know it before the next command asks one. A user who may only create cannot tell.
    let topic = remote.patiently(|remote| {
        let topic = remote.topic(&new.name)?;
        remote
            .offsets(&topic, &topic.choose(&[])?, START)
            .map(|_| topic)
    });
    let shape = topic
        .ok()
        .map(|it| (it.partitions.len(), it.partitions[0].replicas.len()));
    let told = shape.map(|it| {
        format!(
            ", with {} and {}",
            counted(it.0, "partition"),
            counted(it.1, "replica")
        )
    });
    let (name, verb) = (
        &new.name,
        if is_new {
            "is created"
        } else {
            "exists already"
        },
    );
    let (partitions, replicas) = shape.unzip();
    remote.output.say(
        format_args!("Topic {name} {verb}{}.", told.unwrap_or_default()),
        &json!({ "topic": name, "created": is_new, "partitions": partitions, "replicas": replicas }),
    )
}

fn alter(remote: &mut Remote, name: &str, changes: &[(&str, Option<&str>)]) -> Result<()> {
    remote.topic(name)?;
    remote
        .any()?
        .alter_settings(Resource::Topic(name), changes)?;
    remote.output.say(
        format_args!("Topic {name} is changed."),
        &json!({ "topic": name, "changed": BTreeMap::from_iter(changes.iter().copied()) }),
    )
}

fn add_partitions(remote: &mut Remote, name: &str, total: i32, consent: &Consent) -> Result<()> {
    let before = remote.topic(name)?.partitions.len();
    ensure!(
        total as usize > before,
        "topic {name} has {} already, and partitions cannot be taken away",
        counted(before, "partition")
    );
    note(
        "Warning: adding partitions moves keys. Most keys' new records go to another partition than \
         their old ones, so a consumer may see them out of order, and compaction keeps both.",
    );
    consent.ask(format_args!(
        "Topic {name} will go from {before} to {total} partitions, for good."
    ))?;
    let wanted = (CreatePartitionsTopic::default().with_name(topic_name(name)))
        .with_count(total)
        .with_assignments(None);
    let connection = remote.any()?;
    let request = CreatePartitionsRequest::default().with_timeout_ms(connection.timeout_ms());
    for result in connection.call(&request.with_topics(vec![wanted]))?.results {
        Error::check(result.error_code, result.error_message.as_ref(), || {
            format!("add partitions to topic {name}")
        })?;
    }
    remote.output.say(
        format_args!("Topic {name} has {total} partitions."),
        &json!({ "topic": name, "partitions": total }),
    )
}

fn trim(
    remote: &mut Remote,
    (name, chosen): (&str, &[i32]),
    place: Place,
    consent: &Consent,
) -> Result<()> {
    let (starts, mut kept) = remote.patiently(|remote| {
        let topic = remote.topic(name)?;
        let partitions = topic.choose(chosen)?;
        Ok((
            remote.offsets(&topic, &partitions, START)?,
            place.find(remote, &topic, &partitions)?,
        ))
    })?;
    if let Place::Offset(offset) = place
        && let Some((partition, end)) = kept.iter().find(|(_, end)| **end < offset)
    {
        bail!("partition {partition} ends at offset {end}. To empty it, give --offset end");
    }
    kept.retain(|partition, offset| *offset > starts[partition]);
    let count = kept
        .iter()
        .map(|(partition, offset)| offset - starts[partition])
        .sum::<i64>();
    let what = format!(
        "{} in {} of topic {name}",
        counted(count as usize, "offset"),
        counted(kept.len(), "partition")
    );
    if count > 0 {
        consent.ask(format_args!(
            "The records of {what} will be deleted, for good."
        ))?;
    }
    remote.patiently(|remote| {
        let topic = remote.topic(name)?;
        for (address, own) in topic.by_leader(kept.keys().copied())? {
            let each = |index| {
                (DeleteRecordsPartition::default().with_partition_index(index))
                    .with_offset(kept[&index])
            };
            let wanted = (DeleteRecordsTopic::default().with_name(topic_name(name)))
                .with_partitions(own.into_iter().map(each).collect());
            let connection = remote.at(address)?;
            let request =
                DeleteRecordsRequest::default().with_timeout_ms(connection.timeout_ms() / 2);
            let reply = connection.call(&request.with_topics(vec![wanted]))?;
            for it in reply.topics.iter().flat_map(|it| &it.partitions) {
                let hint = "a topic must have delete in its cleanup.policy".into();
                let is_policy = it.error_code == ResponseError::PolicyViolation.code();
                Error::check(it.error_code, is_policy.then_some(&hint), || {
                    format!("trim {name}-{}", it.partition_index)
                })?;
            }
        }
        Ok(())
    })?;
    let partitions = kept
        .iter()
        .map(|(partition, start)| json!({ "partition": partition, "start": start }));
    remote.output.say(
        format_args!("Trimmed {what}."),
        &json!({ "topic": name, "trimmed": count, "partitions": Vec::from_iter(partitions) }),
    )
}

fn delete(remote: &mut Remote, mut names: Vec<String>, consent: &Consent) -> Result<()> {
    names.sort();
    names.dedup();
    for name in &names {
        ensure!(
            !remote.topic(name)?.is_internal,
            "{name} holds the state of all groups or transactions, so it is not deleted"
        );
    }
    let all = names.join(", ");
    consent.ask(format_args!(
        "Every record of {all} will be deleted, for good."
    ))?;
    for (done, name) in names.iter().enumerate() {
        let deleted = remote.any()?.delete_topic(name);
        match &names[..done] {
            [] => deleted?,
            gone => deleted.with_context(|| format!("after deleting {}", gone.join(", ")))?,
        }
    }
    remote
        .output
        .say(format_args!("Deleted {all}."), &json!({ "deleted": names }))
}
