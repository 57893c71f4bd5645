//! `dhara topic list` and `dhara topic describe`.

use std::collections::BTreeMap;

use anyhow::Result;
use dhara_net::client::{Error, Placement};
use kafka_protocol::ResponseError;
use serde_json::json;

use crate::cli::output::Table;
use crate::cli::remote::{END, Partition, Remote, START, Topic};
use crate::inspect::Health;
use crate::text::{counted, listed, or_dash};

/// Metadata does not say which replicas a move is adding, so that is asked where it could matter.
fn health(remote: &mut Remote, topics: &[Topic]) -> Result<Vec<Health>> {
    let judge = |moves: &[Placement]| Vec::from_iter(topics.iter().map(|it| health_of(it, moves)));
    let unmoved = judge(&[]);
    if unmoved.iter().all(|it| it.under_replicated == 0) {
        return Ok(unmoved);
    }
    match remote.any()?.placements() {
        Ok(mut all) => {
            all.retain(|it| !it.adding.is_empty());
            Ok(judge(&all))
        }
        // Moves are told only to those who may describe the cluster.
        Err(Error::Refused { .. }) => Ok(unmoved),
        Err(error) => Err(error.into()),
    }
}

fn health_of(topic: &Topic, moves: &[Placement]) -> Health {
    let own = moves.iter().filter(|it| *it.topic == topic.name);
    let adding = BTreeMap::from_iter(own.map(|it| (it.partition, &it.adding)));
    let placements = Vec::from_iter(topic.partitions.iter().map(|it| {
        Placement {
            leader: it.leader.as_ref().map(|(id, _)| *id),
            replicas: it.replicas.clone(),
            isr: it.isr.clone(),
            adding: adding
                .get(&it.index)
                .map_or_else(Vec::new, |it| it.to_vec()),
            ..Placement::default()
        }
    }));
    Health::of(&placements)
}

pub(super) fn list(remote: &mut Remote, with_internal: bool) -> Result<()> {
    let mut topics = remote.topics()?;
    topics.retain(|it| with_internal || !it.is_internal);
    let mut table = Table::new(&[
        "TOPIC",
        "PARTITIONS",
        "REPLICAS",
        "OFFLINE",
        "UNDER-REPLICATED",
    ]);
    let mut rows = Vec::new();
    for (topic, health) in topics.iter().zip(health(remote, &topics)?) {
        let (total, offline, short) = (health.total, health.offline, health.under_replicated);
        let replicas = topic.partitions[0].replicas.len();
        table.row(&[&topic.name, &total, &replicas, &offline, &short]);
        rows.push(json!({
            "name": topic.name, "internal": topic.is_internal, "partitions": total, "replicas": replicas,
            "offline": offline, "under_replicated": short,
        }));
    }
    remote.output.say(table, &json!({ "topics": rows }))
}

pub(super) fn describe(remote: &mut Remote, name: &str, with_defaults: bool) -> Result<()> {
    let (topic, starts, ends) = remote.patiently(|remote| {
        let topic = remote.topic(name)?;
        let led = topic.led(topic.choose(&[])?);
        let starts = remote.offsets(&topic, &led, START)?;
        let ends = remote.offsets(&topic, &led, END)?;
        Ok((topic, starts, ends))
    })?;
    let mut settings = match remote.any()?.topic_settings(name) {
        Err(error) if error.code() == Some(ResponseError::TopicAuthorizationFailed) => None,
        found => Some(found?),
    };
    let mut table = Table::new(&[
        "PARTITION",
        "LEADER",
        "REPLICAS",
        "IN SYNC",
        "START",
        "END",
        "OFFSETS",
    ]);
    let mut rows = Vec::new();
    for Partition {
        index,
        leader,
        replicas,
        isr,
    } in &topic.partitions
    {
        let leader = leader.as_ref().map(|it| it.0);
        let (start, end) = (starts.get(index), ends.get(index));
        let kept = or_dash(start.zip(end).map(|(start, end)| end - start));
        table.row(&[
            index,
            &or_dash(leader),
            &listed(replicas),
            &listed(isr),
            &or_dash(start),
            &or_dash(end),
            &kept,
        ]);
        rows.push(json!({
            "partition": index, "leader": leader, "replicas": replicas, "isr": isr, "start": start, "end": end,
        }));
    }
    let mut text = format!(
        "Topic {name} has {}.\n\n{table}\n",
        counted(rows.len(), "partition")
    );
    if let Some(settings) = &mut settings {
        settings.retain(|it| with_defaults || it.is_own);
        settings.sort_by(|a, b| a.name.cmp(&b.name));
    }
    text += &match settings.as_deref() {
        None => "You may not see its settings.".into(),
        Some([]) => "All of its settings are defaults.".into(),
        Some(settings) => {
            let mut table = Table::new(&["SETTING", "VALUE", "SOURCE"]);
            for it in settings {
                table.row(&[
                    &it.name,
                    &it.value,
                    &if it.is_own { "topic" } else { "default" },
                ]);
            }
            table.to_string()
        }
    };
    let settings =
        settings.map(|all| BTreeMap::from_iter(all.into_iter().map(|it| (it.name, it.value))));
    remote.output.say(
        text,
        &json!({ "topic": name, "id": topic.id, "partitions": rows, "settings": settings }),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_that_a_move_is_adding_leaves_its_topic_whole() {
        let partition = |index| Partition {
            index,
            leader: Some((1, "host:9092".into())),
            replicas: vec![1, 2],
            isr: vec![1],
        };
        let topic = Topic {
            name: "t".into(),
            id: uuid::Uuid::nil(),
            is_internal: false,
            partitions: vec![partition(0), partition(1)],
        };
        for (moved, expected) in [("t", 1), ("other", 2)] {
            let moves = [Placement {
                topic: moved.into(),
                partition: 1,
                adding: vec![2],
                ..Placement::default()
            }];
            assert_eq!(health_of(&topic, &moves).under_replicated, expected);
        }
    }
}
