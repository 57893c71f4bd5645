//! The list of groups, and one group with its members and its lag in each partition.

use std::cmp::Reverse;

use dhara_replication::metadata::Topic;
use dhara_storage::LogKey;
use maud::{Markup, html};

use super::figures::{count, short};
use super::history::Trail;
use super::layout::{
    Missing, Page, Section, badge, group_link, records_link, search, tiles, topic_link,
};
use super::survey::{GroupState, LAGGING_SECONDS, Lag};
use super::{Scene, plot};
use crate::groups::Attendee;
use crate::inspect::Question;
use crate::text::{or_dash, plain, ranges};

const MAX_READERS: usize = 6;
const MAX_TOPICS: usize = 3;
const MAX_MEMBERS: usize = 200;

struct Row<'a> {
    group: &'a GroupState,
    lag: Lag,
    /// It is of all the group's topics, so it is shown only beside such a lag.
    trail: Option<Trail>,
}

impl<'a> Row<'a> {
    /// Counts the partitions that `is_wanted` picks, of those that the viewer may see.
    fn of(group: &'a GroupState, scene: &Scene<'_>, is_wanted: impl Fn(LogKey) -> bool) -> Self {
        let is_shown = |key| {
            is_wanted(key)
                && (scene.survey.topic_of(key)).is_none_or(|it| scene.viewer.sees_topic(&it.name))
        };
        let offsets = || group.standing.offsets.iter().copied();
        let history = scene.console.history.borrow();
        Self {
            group,
            lag: scene
                .survey
                .lag(offsets().filter(|(key, _)| is_shown(*key))),
            trail: (history
                .lags
                .get(&group.standing.id)
                .filter(|_| offsets().all(|(key, _)| is_shown(key))))
            .cloned(),
        }
    }

    fn name(&self) -> Markup {
        html! {
            (group_link(&self.group.standing.id))
            @if self.lag.is_lagging() { (lagging()) }
        }
    }

    fn lag_cells(&self) -> Markup {
        html! {
            td .number { (records(self.lag)) }
            td { @if let Some(trail) = &self.trail { (plot::spark(trail)) } }
        }
    }
}

fn lagging() -> Markup {
    html! {
        span title={"It is behind by more than is written in " (LAGGING_SECONDS) " s"} { (badge("warm", "lagging")) }
    }
}

fn records(lag: Lag) -> String {
    format!(
        "{}{}",
        if lag.is_partial { "at least " } else { "" },
        count(lag.records)
    )
}

/// The furthest behind first.
fn rows<'a>(
    scene: &Scene<'a>,
    is_listed: impl Fn(&GroupState) -> bool,
    is_wanted: impl Fn(LogKey) -> bool,
) -> Vec<Row<'a>> {
    let groups = (scene.survey.groups.values())
        .filter(|it| is_listed(it) && scene.viewer.sees_group(&it.standing.id));
    let mut rows = Vec::from_iter(groups.map(|it| Row::of(it, scene, &is_wanted)));
    rows.sort_by_key(|it| Reverse((it.lag.is_lagging(), it.lag.records)));
    rows
}

fn brief(rows: &[Row<'_>], most: usize) -> Markup {
    html! {
        @if rows.is_empty() { p .empty { "There are none." } } @else {
            table {
                tr { th { "Group" } th .number { "Members" } th .number { "Lag" } th {} }
                @for row in rows.iter().take(most) {
                    tr { td { (row.name()) } td .number { (count(row.group.standing.members)) } (row.lag_cells()) }
                }
            }
            @if rows.len() > most { p .empty { a href="groups" { (count(rows.len() - most)) " more" } } }
        }
    }
}

pub fn furthest(scene: &Scene<'_>, most: usize) -> Markup {
    brief(&rows(scene, |_| true, |_| true), most)
}

pub fn readers(scene: &Scene<'_>, topic: &Topic) -> Markup {
    let is_own = |key: LogKey| key.topic == topic.id;
    let reads = |group: &GroupState| group.standing.offsets.iter().any(|(key, _)| is_own(*key));
    brief(&rows(scene, reads, is_own), MAX_READERS)
}

pub fn list(scene: &Scene<'_>) -> Page {
    let query = &scene.query;
    let mut rows = rows(scene, |it| query.finds(&it.standing.id), |_| true);
    match query.get("by") {
        "name" => rows.sort_by_key(|it| &it.group.standing.id),
        "members" => rows.sort_by_key(|it| Reverse(it.group.standing.members)),
        _ => {}
    }
    let (rows, pages) = query.part(&rows);
    let live = html! {
        section .card {
            @if rows.is_empty() { p .empty { "No group is found." } } @else {
                table {
                    tr {
                        (query.heading("Group", "name", false))
                        th { "State" } th { "Topics" }
                        (query.heading("Members", "members", true))
                        (query.heading("Lag", "", true))
                        th { "Over time" }
                    }
                    @for row in rows {
                        @let topics = scene.survey.topics_read_by(row.group).into_iter();
                        @let topics = Vec::from_iter(topics.filter(|it| scene.viewer.sees_topic(it)));
                        tr {
                            td { (row.name()) }
                            td { (row.group.standing.state) }
                            td {
                                @for name in topics.iter().take(MAX_TOPICS) { (topic_link(name)) " " }
                                @if topics.len() > MAX_TOPICS { "and " (count(topics.len() - MAX_TOPICS)) " more" }
                            }
                            td .number { (count(row.group.standing.members)) }
                            (row.lag_cells())
                        }
                    }
                }
            }
            (pages)
        }
    };
    Page {
        section: Section::Groups,
        title: "Groups".into(),
        fixed: search("Part of a group's id", scene),
        live: Some(live),
    }
}

pub async fn detail(scene: &Scene<'_>) -> Result<Page, Missing> {
    let id = scene.query.get("id");
    let group = scene
        .survey
        .groups
        .get(id)
        .filter(|_| scene.viewer.sees_group(id));
    let group = group.ok_or(Missing::Group)?;
    let asked = scene
        .console
        .nodes
        .ask(group.coordinator, Question::Members(id.into()));
    let members: Vec<Attendee> = asked.await.unwrap_or_default();
    let (row, standing) = (Row::of(group, scene, |_| true), &group.standing);
    let live = html! {
        @if row.lag.is_lagging() {
            p .notice .warm {
                b { "Lagging. " }
                @if standing.members == 0 { "It has no members, so nothing is reading for it." }
                @else { "Its members commit more slowly than records arrive, or are still catching up." }
            }
        }
        (tiles(&[
            ("Lag, in records", records(row.lag)),
            ("Arriving", short(row.lag.inflow) + "/s"),
            ("State", standing.state.clone()),
            ("Members", count(standing.members)),
            ("Protocol", standing.protocol.clone()),
            ("Coordinator", format!("node {}", group.coordinator)),
        ]))
        div .pair {
            @if let Some(trail) = &row.trail {
                (plot::lines("Lag over time", &[("records", trail)], short, scene.survey.at_ms))
            }
            section .card { h2 { "Members" } (member_table(scene, &members)) }
        }
        section .card { h2 { "Partitions" } (offset_table(scene, group, &members)) }
    };
    Ok(Page {
        section: Section::Groups,
        title: id.into(),
        fixed: html! {},
        live: Some(live),
    })
}

fn member_table(scene: &Scene<'_>, members: &[Attendee]) -> Markup {
    html! {
        @if members.is_empty() { p .empty { "There are none." } } @else {
            table {
                tr { th { "Client" } th { "Host" } th { "Reads" } }
                @for member in members.iter().take(MAX_MEMBERS) {
                    tr {
                        td .name title=(plain(&member.id)) { (plain(&member.client_id)) }
                        td { (plain(&member.host)) }
                        td .name {
                            @if member.partitions.is_empty() { (badge("plain", "idle")) }
                            @for (topic, all) in member.partitions.iter().filter(|it| scene.viewer.sees_topic(it.0)) {
                                div { (topic_link(topic)) " " (ranges(all)) }
                            }
                        }
                    }
                }
            }
            @if members.len() > MAX_MEMBERS { p .empty { (count(members.len() - MAX_MEMBERS)) " more" } }
        }
    }
}

fn offset_table(scene: &Scene<'_>, group: &GroupState, members: &[Attendee]) -> Markup {
    let survey = scene.survey;
    let rows = group.standing.offsets.iter().filter_map(|&(key, offset)| {
        let name = Some(&*survey.topic_of(key)?.name).filter(|it| scene.viewer.sees_topic(it))?;
        Some((name, key, offset, survey.lag([(key, offset)])))
    });
    let mut rows = Vec::from_iter(rows);
    if scene.query.get("by").is_empty() {
        rows.sort_by_key(|(.., lag)| Reverse(lag.records));
    }
    let most = rows
        .iter()
        .map(|(.., lag)| lag.records)
        .max()
        .unwrap_or(0)
        .max(1);
    let (rows, pages) = scene.query.part(&rows);
    html! {
        @if rows.is_empty() { p .empty { "It has committed no offset." } } @else {
            table {
                tr {
                    (scene.query.heading("Topic", "topic", false))
                    th { "Partition" } th { "Read by" } th .number { "Committed" } th .number { "Next offset" }
                    (scene.query.heading("Lag", "", true))
                    th {}
                }
                @for &(name, key, offset, lag) in rows {
                    @let state = survey.partitions.get(&key);
                    @let reader = members.iter().find(|it| it.reads(name, key.partition));
                    tr {
                        td { (topic_link(name)) }
                        td { (key.partition) @if state.is_some_and(|it| it.is_hot) { (super::topics::hot("hot")) } }
                        td .name { (or_dash(reader.map(|it| plain(&it.client_id)))) }
                        td .number { a href=(records_link(name, key.partition, Some(offset))) { (count(offset.max(0))) } }
                        td .number { (or_dash(state.map(|it| count(it.led.high_watermark)))) }
                        td .number { (or_dash(state.map(|_| count(lag.records)))) }
                        td { (plot::bar(lag.records as f64 / most as f64, lag.is_lagging())) }
                    }
                }
            }
        }
        (pages)
    }
}
