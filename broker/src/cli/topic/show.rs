//! `dhara topic list` and `dhara topic describe`.

use std::collections::BTreeMap;

use anyhow::Result;
use kafka_protocol::ResponseError;
use serde_json::json;

use crate::cli::output::Table;
use crate::cli::remote::{END, Partition, Remote, START};
use crate::text::{counted, listed, or_dash};

fn is_short(partition: &Partition) -> bool {
    partition.leader.is_some() && partition.isr.len() < partition.replicas.len()
}

pub(super) fn list(remote: &mut Remote, with_internal: bool) -> Result<()> {
    let (mut table, mut rows) = (
        Table::new(&[
            "TOPIC",
            "PARTITIONS",
            "REPLICAS",
            "OFFLINE",
            "UNDER-REPLICATED",
        ]),
        Vec::new(),
    );
    for topic in remote
        .topics()?
        .iter()
        .filter(|it| with_internal || !it.is_internal)
    {
        let all = &topic.partitions;
        let (replicas, short) = (
            all[0].replicas.len(),
            all.iter().filter(|it| is_short(it)).count(),
        );
        let offline = all.iter().filter(|it| it.leader.is_none()).count();
        table.row(&[&topic.name, &all.len(), &replicas, &offline, &short]);
        rows.push(json!({
            "name": topic.name, "internal": topic.is_internal, "partitions": all.len(), "replicas": replicas,
            "offline": offline, "under_replicated": short,
        }));
    }
    remote.output.say(table, &json!({ "topics": rows }))
}

pub(super) fn describe(remote: &mut Remote, name: &str, with_defaults: bool) -> Result<()> {
    let (topic, starts, ends) = remote.patiently(|remote| {
        let topic = remote.topic(name)?;
        let led = topic.led(topic.choose(&[])?);
        let (starts, ends) = (
            remote.offsets(&topic, &led, START)?,
            remote.offsets(&topic, &led, END)?,
        );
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
        let (leader, start, end) = (
            leader.as_ref().map(|it| it.0),
            starts.get(index),
            ends.get(index),
        );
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
