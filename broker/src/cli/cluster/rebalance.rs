//! `dhara cluster rebalance`: lets the controller even the nodes out, and watches it do so.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use dhara_net::client::{Error, Placement, Resource};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ElectLeadersRequest;
use serde_json::json;

use super::view::{View, is_moving};
use crate::cli::output::Table;
use crate::cli::remote::Remote;
use crate::cli::terminal::{Bulletin, Interruption};
use crate::text::counted;

const SETTING: &str = "auto.replica.balance.enable";
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The controller has done all that it will once nothing has changed for this long, which covers the
/// time for which it watches a node that has just come.
const QUIET: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn run(remote: &mut Remote, is_leaders_only: bool) -> Result<ExitCode> {
    let (before, interruption) = (View::current(remote)?, Interruption::catch()?);
    (remote.bootstrap).learn(before.nodes.iter().map(|it| &it.address));
    if !is_leaders_only {
        with_balancing(remote, &before, |remote| watch(remote, &interruption))?;
    }
    if interruption.has_come() {
        return Ok(interruption.status());
    }
    let after = remote.patiently(|remote| {
        let mut view = View::current(remote)?;
        // One request elects only so many.
        while view.partitions.iter().any(is_misled) && elect_preferred(remote)? > 0 {
            view = View::current(remote)?;
        }
        Ok(view)
    })?;
    let mut table = Table::new(&["NODE", "REPLICAS", "BEFORE", "LEADERS", "BEFORE"]);
    let rows = Vec::from_iter(after.nodes.iter().map(|node| {
        let [replicas, old_replicas] = [&after, &before].map(|it| it.replicas_on(node.id).count());
        let [leaders, old_leaders] = [&after, &before].map(|it| it.leader_count(node.id));
        table.row(&[&node.id, &replicas, &old_replicas, &leaders, &old_leaders]);
        json!({
            "id": node.id, "replicas": replicas, "replicas_before": old_replicas,
            "leaders": leaders, "leaders_before": old_leaders,
        })
    }));
    remote.output.say(table, &json!({ "nodes": rows }))?;
    Ok(ExitCode::SUCCESS)
}

/// Runs `work` while the controller may move replicas, and leaves the setting as it was.
fn with_balancing(
    remote: &mut Remote,
    view: &View,
    work: impl FnOnce(&mut Remote) -> Result<()>,
) -> Result<()> {
    let nodes = view.nodes.iter().map(|it| Resource::Node(it.id));
    let resources = Vec::from_iter([Resource::Cluster].into_iter().chain(nodes));
    let values = remote.any()?.setting_of_each(&resources, SETTING)?;
    if values[1..].iter().all(|it| it.as_deref() == Some("true")) {
        return work(remote);
    }
    let set = |remote: &mut Remote, value| {
        remote.patiently(|remote| {
            Ok(remote
                .any()?
                .alter_setting(Resource::Cluster, SETTING, value)?)
        })
    };
    set(remote, Some("true"))?;
    let worked = work(remote);
    set(remote, values[0].as_deref()).with_context(|| format!("{SETTING} is left on"))?;
    worked
}

fn watch(remote: &mut Remote, interruption: &Interruption) -> Result<()> {
    let (mut bulletin, mut last) = (Bulletin::default(), Vec::new());
    let (mut changed, mut seen) = (Instant::now(), Instant::now());
    bulletin.show("Waiting for the controller to even out the replicas.".into());
    while !interruption.has_come() && changed.elapsed() < QUIET {
        std::thread::sleep(POLL_INTERVAL);
        let view = match View::current(remote) {
            Err(error) if seen.elapsed() > PATIENCE => return Err(error),
            Err(error) => {
                bulletin.show(format!("Waiting: {error:#}"));
                changed = Instant::now();
                continue;
            }
            Ok(view) => view,
        };
        seen = Instant::now();
        let moving = Vec::from_iter(view.partitions.iter().filter(|it| is_moving(it)));
        let is_fenced = |id: &i32| view.nodes.iter().any(|it| it.id == *id && it.is_fenced);
        if !moving.is_empty() {
            bulletin.show(format!("Moving {}.", counted(moving.len(), "partition")));
            if moving
                .iter()
                .all(|it| it.leader.is_none() || it.adding.iter().any(is_fenced))
            {
                bail!(
                    "the moves that are left wait for a node that is down. See `dhara cluster status`"
                );
            }
        }
        let placed = Vec::from_iter(view.partitions.iter().map(|it| it.replicas.clone()));
        if !moving.is_empty() || placed != last {
            (last, changed) = (placed, Instant::now());
        }
    }
    Ok(())
}

fn is_misled(partition: &Placement) -> bool {
    (partition.replicas.first())
        .is_some_and(|first| partition.leader != Some(*first) && partition.isr.contains(first))
}

/// Says how many partitions got a new leader.
fn elect_preferred(remote: &mut Remote) -> Result<usize> {
    let request = ElectLeadersRequest::default().with_topic_partitions(None);
    let reply = remote.any()?.call(&request)?;
    Error::check(reply.error_code, None, || "elect leaders".into())?;
    let mut elected = 0;
    for it in reply
        .replica_election_results
        .iter()
        .flat_map(|it| &it.partition_result)
    {
        let harmless = [
            ResponseError::ElectionNotNeeded,
            ResponseError::PreferredLeaderNotAvailable,
        ];
        if !harmless.iter().any(|error| error.code() == it.error_code) {
            Error::check(it.error_code, it.error_message.as_ref(), || {
                "elect a leader".into()
            })?;
            elected += 1;
        }
    }
    Ok(elected)
}
