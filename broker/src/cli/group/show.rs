//! `dhara group list` and `dhara group describe`.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::cli::output::Table;
use crate::cli::remote::{END, Group, Offsets, Remote, START};
use crate::cli::terminal::progress;
use crate::text::{counted, or_dash, plain, ranges};

#[derive(Serialize)]
struct Row<'a> {
    topic: &'a str,
    partition: i32,
    committed: Option<i64>,
    end: Option<i64>,
    lag: Option<i64>,
    member: Option<&'a str>,
    client_id: Option<&'a str>,
}

/// Those in which it has an offset or that a member has been given.
fn partitions(group: &Group) -> BTreeSet<(&str, i32)> {
    let committed =
        (group.offsets.iter()).flat_map(|(topic, all)| all.keys().map(|it| (&**topic, *it)));
    let assigned = (group.members.iter().flat_map(|it| &it.partitions))
        .flat_map(|(topic, all)| all.iter().map(|it| (&**topic, *it)));
    committed.chain(assigned).collect()
}

/// The starts and the ends of the groups' partitions. Ask after their offsets, so that none seems to
/// be ahead of its partition.
fn bounds(remote: &mut Remote, groups: &[Group]) -> Result<[Offsets; 2]> {
    let wanted = BTreeSet::from_iter(groups.iter().flat_map(partitions));
    let (mut starts, mut ends) = (Offsets::new(), Offsets::new());
    for topic in remote.topics()? {
        let own = wanted.range((&*topic.name, 0)..=(&*topic.name, i32::MAX));
        let led = topic.led(own.map(|(_, partition)| *partition));
        starts.insert(topic.name.clone(), remote.offsets(&topic, &led, START)?);
        ends.insert(topic.name.clone(), remote.offsets(&topic, &led, END)?);
    }
    Ok([starts, ends])
}

fn rows<'a>(group: &'a Group, [starts, ends]: &[Offsets; 2]) -> Vec<Row<'a>> {
    let rows = partitions(group).into_iter().map(|(topic, partition)| {
        let find = |all: &Offsets| all.get(topic)?.get(&partition).copied();
        let (committed, end) = (find(&group.offsets), find(ends));
        let member = group.members.iter().find(|it| it.reads(topic, partition));
        Row {
            topic,
            partition,
            committed,
            end,
            lag: (committed.zip(end))
                .map(|(at, end)| (end - at.max(find(starts).unwrap_or(0))).max(0)),
            member: member.map(|it| &*it.id),
            client_id: member.map(|it| &*it.client_id),
        }
    });
    rows.collect()
}

/// Unknown if the group has no offset, or one whose partition has no leader.
fn total_lag(rows: &[Row<'_>]) -> Option<i64> {
    let lags = rows
        .iter()
        .filter(|it| it.committed.is_some())
        .map(|it| it.lag);
    lags.reduce(|sum, lag| Some(sum? + lag?)).flatten()
}

pub(super) fn list(remote: &mut Remote) -> Result<()> {
    let (groups, bounds) = remote.patiently(|remote| {
        let (ids, mut groups) = (remote.group_ids()?, Vec::new());
        let bar = progress("{wide_bar} {pos} of {len} groups", Some(ids.len() as u64));
        for (id, coordinator) in bar.wrap_iter(ids.iter()) {
            groups.extend(remote.group_at(id, coordinator)?);
        }
        bar.finish_and_clear();
        bounds(remote, &groups).map(|bounds| (groups, bounds))
    })?;
    let mut table = Table::new(&["GROUP", "STATE", "PROTOCOL", "MEMBERS", "LAG"]);
    let mut all = Vec::new();
    for group in &groups {
        let (id, state, protocol) = (&group.id, &group.state, &group.protocol);
        let members = group.members.len();
        let lag = total_lag(&rows(group, &bounds));
        table.row(&[id, state, protocol, &members, &or_dash(lag)]);
        all.push(json!({ "id": id, "state": state, "protocol": protocol, "members": members, "lag": lag }));
    }
    remote.output.say(table, &json!({ "groups": all }))
}

pub(super) fn describe(remote: &mut Remote, id: &str) -> Result<()> {
    let ([group], bounds) = remote.patiently(|remote| {
        let groups = [remote.group(id)?];
        bounds(remote, &groups).map(|bounds| (groups, bounds))
    })?;
    let (state, protocol, members) = (&group.state, group.protocol, &group.members);
    let rows = rows(&group, &bounds);
    let lag = total_lag(&rows);
    let mut text = format!(
        "Group {} is {}, with {} and {}.\n",
        plain(id),
        plain(state),
        counted(members.len(), "member"),
        lag.map_or("no known lag".into(), |lag| format!("a lag of {lag}"))
    );
    if !rows.is_empty() {
        let mut table = Table::new(&["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER"]);
        for it in &rows {
            let [committed, end, lag] = [it.committed, it.end, it.lag].map(or_dash);
            table.row(&[
                &it.topic,
                &it.partition,
                &committed,
                &end,
                &lag,
                &or_dash(it.member),
            ]);
        }
        text += &format!("\n{table}");
    }
    if !members.is_empty() {
        let mut table = Table::new(&["MEMBER", "CLIENT", "HOST", "READS"]);
        for it in members {
            let reads = Vec::from_iter(
                it.partitions
                    .iter()
                    .map(|(topic, all)| format!("{topic} {}", ranges(all))),
            );
            let reads = if reads.is_empty() {
                "nothing: it is idle".into()
            } else {
                reads.join("; ")
            };
            table.row(&[&it.id, &it.client_id, &it.host, &reads]);
        }
        text += &format!("\n{table}");
    }
    let members = members.iter().map(|it| {
        json!({ "id": it.id, "client_id": it.client_id, "host": it.host, "partitions": it.partitions })
    });
    let json = json!({
        "id": id, "state": state, "protocol": protocol, "coordinator": group.coordinator, "lag": lag,
        "partitions": rows, "members": Vec::from_iter(members),
    });
    remote.output.say(text, &json)
}
