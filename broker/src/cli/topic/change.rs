//! The commands that create, change and delete topics.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use dhara_net::client::{Error, NewTopic, Resource, topic_name};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::{CreatePartitionsRequest, DeleteRecordsRequest};
use serde_json::json;

use crate::cli::remote::{Place, Remote, START};
use crate::cli::terminal::{Consent, note};
use crate::text::counted;

pub(super) fn create(remote: &mut Remote, new: &NewTopic, if_not_exists: bool) -> Result<()> {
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
    let name = &new.name;
    let verb = if is_new {
        "is created"
    } else {
        "exists already"
    };
    let (partitions, replicas) = shape.unzip();
    remote.output.say(
        format_args!("Topic {name} {verb}{}.", told.unwrap_or_default()),
        &json!({ "topic": name, "created": is_new, "partitions": partitions, "replicas": replicas }),
    )
}

pub(super) fn alter(
    remote: &mut Remote,
    name: &str,
    changes: &[(&str, Option<&str>)],
) -> Result<()> {
    remote.topic(name)?;
    remote
        .any()?
        .alter_settings(Resource::Topic(name), changes)?;
    remote.output.say(
        format_args!("Topic {name} is changed."),
        &json!({ "topic": name, "changed": BTreeMap::from_iter(changes.iter().copied()) }),
    )
}

pub(super) fn add_partitions(
    remote: &mut Remote,
    name: &str,
    total: i32,
    consent: &Consent,
) -> Result<()> {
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

pub(super) fn trim(
    remote: &mut Remote,
    name: &str,
    chosen: &[i32],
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

pub(super) fn delete(remote: &mut Remote, mut names: Vec<String>, consent: &Consent) -> Result<()> {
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
