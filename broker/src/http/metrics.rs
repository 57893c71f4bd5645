//! What `/metrics` tells. `docs/monitoring.md` lists every name.
//!
//! A node tells of the partitions that it leads and of the groups that it coordinates, so a sum over
//! all nodes counts each once. `metrics.max.series` bounds both.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use dhara_net::client::error_name;
use dhara_replication::metadata::{Image, Liveness};
use dhara_replication::partitions::Led;
use dhara_storage::LogKey;
use kafka_protocol::messages::ApiKey;

use super::exposition::{Exposition, Labels};
use super::guard::Viewer;
use super::nodes::Nodes;
use crate::groups::Standing;
use crate::inspect::{Health, Pulse, Question, Report, Share};
use crate::shard::{Node, Soundness};
use crate::text::plain_lines;

pub async fn scrape(nodes: &Nodes, node: &Node, image: &Image, viewer: &Viewer) -> Option<String> {
    let mut own: Report = (nodes.ask(node.id, Question::Report { with_groups: true })).await?;
    own.groups.retain(|group| viewer.sees_group(&group.id));
    // Asked after the offsets, so that no group seems to be ahead of its partition.
    let others = (own.groups.iter().flat_map(|group| &group.offsets))
        .filter_map(|(key, _)| image.topic_by_id(key.topic)?.partition(key.partition))
        .map(|partition| partition.leader)
        .filter(|leader| *leader != node.id && image.broker(*leader).is_some());
    let others = Vec::from_iter(BTreeSet::from_iter(others));
    let others: Vec<(_, Report)> =
        (nodes.ask_each(others, Question::Report { with_groups: false })).await;
    let led = (others.iter().flat_map(|(_, report)| &report.led)).chain(&own.led);
    let ends = HashMap::from_iter(led.map(|it| (it.key, it)));

    let mut out = Exposition::default();
    of_node(&mut out, node, &own.pulse);
    of_requests(&mut out, &own.pulse);
    of_shards(&mut out, &own.pulse);
    of_scrub(&mut out, &nodes.soundness().await?);
    of_cluster(&mut out, node.id, image, own.pulse.controller);
    let named = Named {
        image,
        viewer,
        most: node.settings.metrics_max_series,
    };
    let omitted = [
        ("partitions", named.partitions(&mut out, &own.led)),
        ("groups", named.groups(&mut out, &own.groups, &ends)),
    ];
    out.series(
        "dhara_metrics_omitted",
        "Partitions, and groups' topics, that metrics.max.series leaves out.",
        omitted.map(|(kind, count)| (label("kind", kind), count as f64)),
    );
    Some(out.0)
}

fn label(name: &'static str, value: impl ToString) -> Labels {
    vec![(name, value.to_string())]
}

fn and(mut labels: Labels, name: &'static str, value: impl ToString) -> Labels {
    labels.push((name, value.to_string()));
    labels
}

#[rustfmt::skip]
fn of_node(out: &mut Exposition, node: &Node, pulse: &Pulse) {
    let build = and(label("version", env!("CARGO_PKG_VERSION")), "node", node.id);
    out.series("dhara_node_info", "The release and the node's id.", [(build, 1.0)]);
    let cpu = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    let volume = pulse.volume();
    for (name, help, value) in [
        ("process_start_time_seconds", "When the node started.", pulse.started_ms as f64 / 1e3),
        ("process_cpu_seconds_total", "CPU time of all threads.", cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9),
        ("process_resident_memory_bytes", "Resident memory.", pulse.resident_bytes as f64),
        ("dhara_memory_limit_bytes", "The bound on resident memory.", pulse.memory_limit_bytes as f64),
        ("dhara_ready", "1 if /readyz succeeds.", node.unreadiness().is_none().into()),
        ("dhara_connections", "Open client connections.", pulse.connections() as f64),
        ("dhara_disk_size_bytes", "The size of the data folder's file system.", pulse.disk_bytes as f64),
        ("dhara_disk_free_bytes", "What is free of it.", pulse.disk_free_bytes as f64),
        ("dhara_disk_full", "1 while writes are refused for lack of space.", pulse.is_disk_full.into()),
        ("dhara_produced_records_total", "Records that clients have written.", volume.produced_records as f64),
        ("dhara_produced_bytes_total", "Their bytes, as stored.", volume.produced_bytes as f64),
        ("dhara_fetched_bytes_total", "Bytes of records that clients have read.", volume.fetched_bytes as f64),
    ] {
        out.one(name, help, value);
    }
}

fn of_requests(out: &mut Exposition, pulse: &Pulse) {
    let api = |key: i16| {
        let name = ApiKey::try_from(key).map(|api| format!("{api:?}"));
        label("api", name.expect("this node serves it"))
    };
    let requests = pulse.requests();
    out.series(
        "dhara_requests_total",
        "Requests answered.",
        (requests.iter()).map(|(key, timings)| (api(*key), timings.count() as f64)),
    );
    out.series(
        "dhara_request_errors_total",
        "Error codes in answers. One answer has one for each partition that failed.",
        (pulse.errors().into_iter())
            .map(|((key, code), count)| (and(api(key), "error", error_name(code)), count as f64)),
    );
    out.histograms(
        "dhara_request_duration_seconds",
        "From reading a request until its answer is ready, with any wait that it asked for.",
        requests
            .into_iter()
            .map(|(key, timings)| (api(key), timings)),
    );
}

fn of_shards(out: &mut Exposition, pulse: &Pulse) {
    let shards =
        || (pulse.shards.iter().enumerate()).map(|(number, it)| (label("shard", number), it));
    out.series(
        "dhara_shard_busy_seconds_total",
        "CPU time of a shard's thread, less its spinning.",
        shards().map(|(labels, it)| (labels, it.busy_us as f64 / 1e6)),
    );
    let memory = |bytes: fn(&Share) -> usize| {
        shards().flat_map(move |(labels, shard)| {
            (shard.memory.iter())
                .map(move |it| (and(labels.clone(), "use", &it.name), bytes(it) as f64))
        })
    };
    let help = "What is taken of each of a shard's main budgets.";
    out.series("dhara_shard_memory_bytes", help, memory(|it| it.used_bytes));
    let help = "The size of each.";
    out.series(
        "dhara_shard_memory_limit_bytes",
        help,
        memory(|it| it.limit_bytes),
    );
    out.series(
        "dhara_shard_io_bytes_total",
        "Bytes that took each of a shard's paths to and from the disk.",
        shards().flat_map(|(labels, shard)| {
            (shard.io_bytes.iter())
                .map(move |(path, bytes)| (and(labels.clone(), "path", path), *bytes as f64))
        }),
    );
    out.histograms(
        "dhara_shard_commit_duration_seconds",
        "A group commit's write to the journal, with its flush.",
        shards().map(|(labels, it)| (labels, it.commits)),
    );
}

#[rustfmt::skip]
fn of_scrub(out: &mut Exposition, shards: &[Soundness]) {
    let sum = |of: fn(&Soundness) -> u64| shards.iter().map(of).sum::<u64>();
    let rounds = shards.iter().map(|it| it.scrub_rounds).min().unwrap_or(0);
    for (name, help, value) in [
        ("dhara_scrubbed_bytes_total", "Stored bytes that the scrub has checked.", sum(|it| it.scrubbed_bytes)),
        ("dhara_scrub_rounds_total", "Times that it has been through all of them.", rounds),
        ("dhara_repaired_ranges_total", "Damaged ranges that were fetched from other replicas.", sum(|it| it.repaired_ranges)),
        ("dhara_damaged_ranges", "Those that wait for a repair. Their readers wait too.", sum(|it| it.waiting_ranges as u64)),
        ("dhara_lost_ranges", "Those of which no replica has a good copy. Readers skip them.", sum(|it| it.lost_ranges as u64)),
    ] {
        out.one(name, help, value as f64);
    }
}

#[rustfmt::skip]
fn of_cluster(out: &mut Exposition, node: i32, image: &Image, controller: Option<i32>) {
    let states = [("active", Liveness::Active), ("fenced", Liveness::Fenced), ("stopping", Liveness::Stopping)];
    let count = |state| image.brokers().filter(|it| it.liveness == state).count() as f64;
    out.series("dhara_cluster_nodes", "Registered nodes.", states.map(|(name, state)| (label("state", name), count(state))));
    let partitions = || image.topics().flat_map(|topic| &topic.partitions);
    let (all, led) = (Health::of(partitions()), Health::of(partitions().filter(|it| it.leader == node)));
    for (name, help, value) in [
        ("dhara_controller_active", "1 on the controller.", (controller == Some(node)).into()),
        ("dhara_controller_reachable", "1 if this node hears a controller.", controller.is_some().into()),
        ("dhara_cluster_partitions", "Partitions in the cluster.", all.total),
        ("dhara_cluster_offline_partitions", "Those with no leader.", all.offline),
        ("dhara_replicas", "Replicas on this node.", image.replica_count(node)),
        ("dhara_led_partitions", "Partitions that it leads.", led.total),
        ("dhara_under_replicated_partitions", "Of those, with a replica out of sync.", led.under_replicated),
        ("dhara_under_min_isr_partitions", "Of those, refusing acks=all.", led.under_min_isr),
        ("dhara_moving_partitions", "Of those, being reassigned.", led.moving),
    ] {
        out.one(name, help, value as f64);
    }
}

/// Writes the series that carry users' names. Each method says how many it left out.
struct Named<'a> {
    image: &'a Image,
    viewer: &'a Viewer,
    most: usize,
}

impl Named<'_> {
    fn topic(&self, key: LogKey) -> Option<&str> {
        Some(&*self.image.topic_by_id(key.topic)?.name).filter(|it| self.viewer.sees_topic(it))
    }

    #[rustfmt::skip]
    fn partitions(&self, out: &mut Exposition, led: &[Led]) -> usize {
        let mut all = Vec::from_iter(led.iter().filter_map(|it| Some((self.topic(it.key)?, it))));
        // By totals and not by rates, so that the set changes seldom.
        all.sort_by_key(|(_, it)| (Reverse(it.volume.produced_bytes + it.volume.fetched_bytes), it.key));
        let omitted = all.split_off(self.most.min(all.len())).len();
        all.sort_by_key(|(topic, it)| (*topic, it.key.partition));
        let mut put = |name, help, value: &dyn Fn(&Led) -> f64| {
            let labels = |topic, it: &Led| and(label("topic", topic), "partition", it.key.partition);
            out.series(name, help, all.iter().map(|(topic, it)| (labels(topic, it), value(it))));
        };
        put("dhara_partition_produced_records_total", "Records written.", &|it| it.volume.produced_records as f64);
        put("dhara_partition_produced_bytes_total", "Bytes written.", &|it| it.volume.produced_bytes as f64);
        put("dhara_partition_fetched_bytes_total", "Bytes read.", &|it| it.volume.fetched_bytes as f64);
        put("dhara_partition_high_watermark", "The offset after the last committed record.", &|it| it.high_watermark as f64);
        put("dhara_partition_size_bytes", "The size of the leader's log.", &|it| it.log_bytes as f64);
        omitted
    }

    /// A topic with a partition whose end is unknown has no lag, since a part would pass for the whole.
    fn groups(
        &self,
        out: &mut Exposition,
        groups: &[Standing],
        ends: &HashMap<LogKey, &Led>,
    ) -> usize {
        // Keyed by the label, which two ids can share once they are escaped.
        let (mut lags, mut members) = (BTreeMap::new(), BTreeMap::<_, usize>::new());
        let ids = Vec::from_iter(groups.iter().map(|group| plain_lines(&group.id)));
        for (id, group) in ids.iter().zip(groups) {
            *members.entry(id).or_default() += group.members;
            for &(key, offset) in &group.offsets {
                let Some(topic) = self.topic(key) else {
                    continue;
                };
                let known: &mut Option<(i64, i64)> =
                    lags.entry((id, topic)).or_insert(Some((0, 0)));
                let lag = ends.get(&key).map(|led| led.lag(offset));
                *known = known
                    .zip(lag)
                    .map(|((sum, most), lag)| (sum + lag, most.max(lag)));
            }
        }
        let mut lags = Vec::from_iter(lags.into_iter().filter_map(|(key, lag)| Some((key, lag?))));
        lags.sort_by_key(|(_, (sum, _))| Reverse(*sum));
        let omitted = lags.split_off(self.most.min(lags.len())).len();
        lags.sort_unstable();
        let each = |pick: fn((i64, i64)) -> i64| {
            (lags.iter()).map(move |((id, topic), lag)| {
                (and(label("group", id), "topic", topic), pick(*lag) as f64)
            })
        };
        let help = "Records after a group's committed offsets in a topic.";
        out.series("dhara_group_lag_records", help, each(|it| it.0));
        let help = "The most of those in one partition.";
        out.series("dhara_group_max_lag_records", help, each(|it| it.1));
        out.series(
            "dhara_group_members",
            "Members of a group.",
            (members.into_iter().take(self.most))
                .map(|(id, count)| (label("group", id), count as f64)),
        );
        omitted
    }
}
