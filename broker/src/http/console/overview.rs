//! The first page: health, traffic, each core's load, and what most needs a look.

use bytesize::ByteSize;
use dhara_net::client::host_and_port;
use dhara_replication::metadata::{Broker, Liveness};
use maud::{Markup, html};

use super::figures::{byte_rate, bytes, count, micros, short};
use super::layout::{Page, Section, badge, records_link, tiles, topic_link};
use super::survey::{NodeState, Rates, Survey};
use super::{Scene, groups, plot, topics};
use crate::inspect::{Health, Trouble};
use crate::text::{counted, or_dash, plain};

const TOP_ROWS: usize = 6;
/// Of a core, of memory or of the disk.
const ALARMING_PART: f64 = 0.85;

pub fn page(scene: &Scene<'_>) -> Page {
    let live = html! {
        @if scene.viewer.sees_nodes() { (cluster(scene)) }
        div .pair {
            section .card { h2 { "Busiest partitions" } (busiest(scene)) }
            section .card { h2 { "Groups furthest behind" } (groups::furthest(scene, TOP_ROWS)) }
        }
        @if scene.viewer.sees_nodes() { (nodes(scene.survey)) }
    };
    Page {
        section: Section::Overview,
        title: "Overview".into(),
        fixed: html! {},
        live: Some(live),
    }
}

fn problems(survey: &Survey, health: Health) -> Vec<String> {
    let mut problems = Vec::new();
    if (survey.nodes.get(&survey.own)).is_none_or(|it| it.pulse.controller.is_none()) {
        problems.push("This node hears no controller, so what it shows may be out of date.".into());
    }
    for broker in survey.image.brokers() {
        let trouble = match survey.nodes.get(&broker.profile.id) {
            _ if broker.liveness == Liveness::Fenced => {
                "is fenced: the controller does not hear from it"
            }
            None => "does not answer this node, so its partitions and groups have no figures",
            Some(it) if it.pulse.is_disk_full => "refuses writes, because its disk is full",
            Some(_) => continue,
        };
        problems.push(format!("Node {} {trouble}.", broker.profile.id));
    }
    for trouble in Trouble::ALL {
        let (number, what) = (health.count(trouble), trouble.words());
        problems.extend((number > 0).then(|| format!("{} {what}.", counted(number, "partition"))));
    }
    problems
}

fn cluster(scene: &Scene<'_>) -> Markup {
    let (survey, history) = (scene.survey, scene.console.history.borrow());
    let health = Health::of(survey.image.topics().flat_map(|it| &it.partitions));
    let problems = problems(survey, health);
    let rates: Rates = survey.nodes.values().map(|it| it.rates).sum();
    let latencies = [
        ("p50", &history.produce_p50_us),
        ("p99", &history.produce_p99_us),
    ];
    html! {
        @if problems.is_empty() {
            p .notice .good {
                b { "Healthy." } " Every node is up, and every partition has all of its replicas in sync."
            }
        } @else {
            div .notice .bad { b { "Not healthy." } ul { @for it in problems { li { (it) } } } }
        }
        (tiles(&[
            ("Nodes", format!("{} of {}", survey.nodes.len(), survey.image.brokers().count())),
            ("Topics", count(survey.image.topics().count())),
            ("Partitions", count(health.total)),
            ("Groups", count(survey.groups.len())),
            ("Records written", short(rates.records_in) + "/s"),
            ("Connections", count(survey.nodes.values().map(|it| it.pulse.connections()).sum::<usize>())),
        ]))
        div .pair {
            (plot::throughput(&history.cluster, survey.at_ms))
            (plot::lines("Time to acknowledge a write", &latencies, micros, survey.at_ms))
        }
    }
}

fn busiest(scene: &Scene<'_>) -> Markup {
    let busy = scene
        .survey
        .partitions
        .values()
        .filter(|it| it.rates().bytes_in >= 1.0);
    let named = busy.filter_map(|it| Some((&*scene.survey.topic_of(it.led.key)?.name, it)));
    let mut rows = Vec::from_iter(named.filter(|(name, _)| scene.viewer.sees_topic(name)));
    rows.sort_by(|(_, a), (_, b)| {
        b.is_hot
            .cmp(&a.is_hot)
            .then(b.rates().bytes_in.total_cmp(&a.rates().bytes_in))
    });
    let most = rows
        .iter()
        .map(|(_, it)| it.rates().bytes_in)
        .fold(1.0, f64::max);
    html! {
        @if rows.is_empty() { p .empty { "Nothing is being written." } } @else {
            table {
                tr { th { "Topic" } th { "Partition" } th .number { "Leader" } th .number { "Written" } th {} }
                @for (name, state) in rows.iter().take(TOP_ROWS) {
                    @let partition = state.led.key.partition;
                    tr {
                        td { (topic_link(name)) }
                        td {
                            a href=(records_link(name, partition, None)) { (partition) }
                            @if state.is_hot { (topics::hot("hot")) }
                        }
                        td .number { (state.leader) }
                        td .number { (byte_rate(state.rates().bytes_in)) }
                        td { (plot::bar(state.rates().bytes_in / most, state.is_hot)) }
                    }
                }
            }
        }
    }
}

fn nodes(survey: &Survey) -> Markup {
    let controller = survey
        .nodes
        .get(&survey.own)
        .and_then(|it| it.pulse.controller);
    html! {
        section .card {
            h2 { "Nodes" }
            table {
                tr {
                    th { "Node" } th { "Address" } th .number { "Leads" } th .number { "Written" }
                    th .number { "Read" } th { "Memory" } th { "Disk" } th { "Load by core" }
                }
                @for Broker { profile, liveness, .. } in survey.image.brokers() {
                    tr {
                        td {
                            (profile.id)
                            @if controller == Some(profile.id) { (badge("plain", "controller")) }
                            @if *liveness == Liveness::Fenced { (badge("bad", "fenced")) }
                            @if *liveness == Liveness::Stopping { (badge("warm", "stopping")) }
                            @if survey.image.is_draining(profile.id) { (badge("warm", "draining")) }
                        }
                        td {
                            (plain(&host_and_port(&profile.host, profile.port.into())))
                            @if let Some(rack) = &profile.rack { (badge("plain", plain(rack).to_string())) }
                        }
                        td .number {
                            (count(survey.image.leader_count(profile.id))) " of "
                            (count(survey.image.replica_count(profile.id)))
                        }
                        @match survey.nodes.get(&profile.id) {
                            Some(state) => (figures_of(state)),
                            None => td .empty colspan="5" { "No answer" },
                        }
                    }
                }
            }
        }
    }
}

fn figures_of(state: &NodeState) -> Markup {
    let gauge = |used: u64, all: u64, text: String| {
        let part = used as f64 / all.max(1) as f64;
        html! { (plot::bar(part, part >= ALARMING_PART)) small { (text) } }
    };
    let pulse = &state.pulse;
    let (resident, limit) = (pulse.resident_bytes, pulse.memory_limit_bytes);
    let (free, disk) = (pulse.disk_free_bytes, pulse.disk_bytes);
    html! {
        td .number { (byte_rate(state.rates.bytes_in)) }
        td .number { (byte_rate(state.rates.bytes_out)) }
        td { (gauge(resident, limit, format!("{} of {}", ByteSize(resident), ByteSize(limit)))) }
        td { (gauge(disk.saturating_sub(free), disk, bytes(free as f64) + " free")) }
        td { div .cores {
            @for (number, (busy, commits)) in state.shards.iter().enumerate() {
                div title={"Shard " (number) ". Commit time at p99: " (or_dash(commits.quantile_us(0.99).map(micros)))} {
                    (plot::bar(*busy, *busy >= ALARMING_PART))
                    small { (format!("{:.0}%", 100.0 * busy)) }
                }
            }
        } }
    }
}
