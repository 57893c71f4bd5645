//! The list of topics, and one topic with its partitions.

use dhara_replication::metadata::{NO_LEADER, Operation, Partition, Topic};
use maud::{Markup, html};

use super::figures::{byte_rate, bytes, count, short};
use super::layout::{Missing, Page, Section, badge, records_link, search, tiles, topic_link};
use super::survey::{HOT_FACTOR, PartitionState, Rates, keys_of};
use super::{Scene, groups, plot};
use crate::access::On;
use crate::inspect::{Copies, Health, Trouble};
use crate::text::{listed, plain};

struct Summary<'a> {
    topic: &'a Topic,
    rates: Rates,
    log_bytes: u64,
    offsets: i64,
    hot: usize,
}

impl<'a> Summary<'a> {
    fn of(topic: &'a Topic, scene: &Scene<'_>) -> Self {
        let all = || scene.survey.of_topic(topic);
        Self {
            topic,
            rates: all().map(|it| it.rates()).sum(),
            log_bytes: all().map(|it| it.led.log_bytes).sum(),
            offsets: all()
                .map(|it| (it.led.high_watermark - it.led.start).max(0))
                .sum(),
            hot: all().filter(|it| it.is_hot).count(),
        }
    }
}

pub fn hot(text: &str) -> Markup {
    html! {
        span title={"It takes at least " (HOT_FACTOR) " times the writes of the others"} { (badge("hot", text)) }
    }
}

fn troubles(health: Health) -> Markup {
    let number = |count: usize| {
        if health.total > 1 {
            format!("{count} ")
        } else {
            String::new()
        }
    };
    html! {
        @if health.offline > 0 { (badge("bad", number(health.offline) + "offline")) }
        @if health.under_replicated > 0 { (badge("warm", number(health.under_replicated) + "under-replicated")) }
        @if health.moving > 0 { (badge("plain", number(health.moving) + "moving")) }
    }
}

/// The topic that a parameter names.
pub fn named<'a>(scene: &Scene<'a>, parameter: &str) -> Result<&'a Topic, Missing> {
    let topic = scene.survey.image.topic_by_name(scene.query.get(parameter));
    (topic
        .map(|it| &**it)
        .filter(|it| scene.viewer.sees_topic(&it.name)))
    .ok_or(Missing::Topic)
}

/// The greatest first. Equal rows keep their order.
fn order_by<T>(rows: &mut [T], weight: impl Fn(&T) -> f64) {
    rows.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
}

pub fn list(scene: &Scene<'_>) -> Page {
    let (query, topics) = (&scene.query, scene.survey.image.topics());
    let topics = topics.filter(|it| query.finds(&it.name) && scene.viewer.sees_topic(&it.name));
    let mut rows = Vec::from_iter(topics.map(|it| Summary::of(it, scene)));
    rows.sort_by_key(|it| it.topic.is_internal());
    match query.get("by") {
        "name" => {}
        "partitions" => order_by(&mut rows, |it| it.topic.partitions.len() as f64),
        "size" => order_by(&mut rows, |it| it.log_bytes as f64),
        "read" => order_by(&mut rows, |it| it.rates.bytes_out.round()),
        _ => order_by(&mut rows, |it| it.rates.bytes_in.round()),
    }
    let (rows, pages) = query.part(&rows);
    let live = html! {
        section .card {
            @if rows.is_empty() { p .empty { "No topic is found." } } @else {
                table {
                    tr {
                        (query.heading("Topic", "name", false))
                        (query.heading("Partitions", "partitions", true))
                        th .number { "Replicas" }
                        (query.heading("Size", "size", true))
                        th .number { "Records/s" }
                        (query.heading("Written", "", true))
                        (query.heading("Read", "read", true))
                    }
                    @for Summary { topic, rates, log_bytes, hot: hot_count, .. } in rows {
                        tr {
                            td {
                                (topic_link(&topic.name))
                                @if topic.is_internal() { (badge("plain", "internal")) }
                                @if *hot_count > 0 { (hot(&format!("{hot_count} hot"))) }
                                (troubles(Health::of(&topic.partitions)))
                            }
                            td .number { (count(topic.partitions.len())) }
                            td .number { (topic.partitions[0].target().len()) }
                            td .number { (bytes(*log_bytes as f64)) }
                            td .number { (short(rates.records_in)) }
                            td .number { (byte_rate(rates.bytes_in)) }
                            td .number { (byte_rate(rates.bytes_out)) }
                        }
                    }
                }
            }
            (pages)
        }
    };
    Page {
        section: Section::Topics,
        title: "Topics".into(),
        fixed: search("Part of a topic's name", scene),
        live: Some(live),
    }
}

pub fn detail(scene: &Scene<'_>) -> Result<Page, Missing> {
    let topic = named(scene, "name")?;
    let (summary, history) = (Summary::of(topic, scene), scene.console.history.borrow());
    let sees_settings = scene
        .viewer
        .may(Operation::DescribeConfigs, On::Topic(&topic.name));
    let live = html! {
        (tiles(&[
            ("Partitions", count(topic.partitions.len())),
            ("Replicas", count(topic.partitions[0].target().len())),
            ("Size", bytes(summary.log_bytes as f64)),
            ("Offsets kept", count(summary.offsets)),
            ("Records written", short(summary.rates.records_in) + "/s"),
            ("Hot partitions", count(summary.hot)),
        ]))
        div .pair {
            @if let Some(trails) = history.topics.get(&topic.id) { (plot::throughput(trails, scene.survey.at_ms)) }
            section .card { h2 { "Groups that read it" } (groups::readers(scene, topic)) }
        }
        section .card { h2 { "Partitions" } (partitions(scene, topic)) }
        @if sees_settings && !topic.overrides.is_empty() {
            section .card {
                h2 { "Its own settings" }
                table {
                    @for (name, value) in &topic.overrides { tr { td { (plain(name)) } td .data { (plain(value)) } } }
                }
            }
        }
    };
    Ok(Page {
        section: Section::Topics,
        title: topic.name.to_string(),
        fixed: html! { p { a .button href=(records_link(&topic.name, 0, None)) { "Browse records" } } },
        live: Some(live),
    })
}

fn partitions(scene: &Scene<'_>, topic: &Topic) -> Markup {
    type Row<'a> = (i32, &'a Partition, Option<&'a PartitionState>);
    let (query, all) = (&scene.query, keys_of(topic).zip(&topic.partitions));
    let mut rows: Vec<Row<'_>> =
        (all.map(|(key, it)| (key.partition, it, scene.survey.partitions.get(&key)))).collect();
    let rates = |row: &Row<'_>| row.2.map(PartitionState::rates).unwrap_or_default();
    match query.get("by") {
        "size" => order_by(&mut rows, |it| it.2.map_or(0, |it| it.led.log_bytes) as f64),
        "written" => order_by(&mut rows, |it| rates(it).bytes_in.round()),
        "read" => order_by(&mut rows, |it| rates(it).bytes_out.round()),
        // Those that need a look come first, and the rest keep still.
        _ => rows.sort_by_key(|(_, partition, state)| {
            let copies = Copies::from(*partition);
            (
                !copies.has(Trouble::Offline),
                state.is_none_or(|it| !it.is_hot),
                !copies.has(Trouble::UnderReplicated),
            )
        }),
    }
    let most = rows.iter().map(|it| rates(it).bytes_in).fold(1.0, f64::max);
    let (rows, pages) = query.part(&rows);
    html! {
        table {
            tr {
                (query.heading("Partition", "", false))
                th .number { "Leader" } th { "Replicas" } th { "In sync" }
                th .number { "First offset" } th .number { "Next offset" }
                (query.heading("Size", "size", true))
                (query.heading("Read", "read", true))
                (query.heading("Written", "written", true))
                th {}
            }
            @for (index, partition, state) in rows {
                tr {
                    td {
                        a href=(records_link(&topic.name, *index, None)) { (index) }
                        @if state.is_some_and(|it| it.is_hot) { (hot("hot")) }
                        (troubles(Health::of([*partition])))
                    }
                    td .number { @if partition.leader == NO_LEADER { "-" } @else { (partition.leader) } }
                    td { (listed(&partition.replicas)) }
                    td { (listed(partition.replicas.iter().filter(|it| partition.isr.contains(it)))) }
                    @if let Some(state) = state {
                        td .number { (count(state.led.start)) }
                        td .number { (count(state.led.high_watermark)) }
                        td .number { (bytes(state.led.log_bytes as f64)) }
                        td .number { (byte_rate(state.rates().bytes_out)) }
                        td .number { (byte_rate(state.rates().bytes_in)) }
                        td { (plot::bar(state.rates().bytes_in / most, state.is_hot)) }
                    } @else {
                        td .empty colspan="6" { "No figures from its leader" }
                    }
                }
            }
        }
        (pages)
    }
}
