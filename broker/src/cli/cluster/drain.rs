//! `dhara cluster drain`: sets `broker.drain` on a node, and watches the controller empty it.

use std::fmt::{self, Display, Formatter};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use dhara_net::client::{Connection, Node, Resource};
use serde::Serialize;

use super::view::{View, is_moving, name_of};
use crate::cli::output::Output;
use crate::cli::remote::Remote;
use crate::cli::terminal::Bulletin;
use crate::config::DRAIN;
use crate::text::counted;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long a drain may be held up before the wait ends. It outlasts a node's restart.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Serialize)]
pub(super) struct Progress {
    node: i32,
    draining: bool,
    replicas: usize,
    /// Those of the replicas that are leaving now.
    moving: usize,
    leaders: usize,
}

impl Progress {
    fn of(view: &View, node: i32) -> Self {
        Self {
            node,
            draining: view.draining.contains(&node),
            replicas: view.replicas_on(node).count(),
            moving: view
                .replicas_on(node)
                .filter(|it| it.removing.contains(&node))
                .count(),
            leaders: view.leader_count(node),
        }
    }
}

impl Display for Progress {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self {
            node,
            moving,
            leaders,
            ..
        } = self;
        let replicas = counted(self.replicas, "replica");
        match (self.draining, self.replicas) {
            (false, _) => write!(f, "Node {node} is not draining. It has {replicas}."),
            (true, 0) => write!(f, "Node {node} is empty."),
            (true, _) => write!(
                f,
                "Node {node} is draining: {replicas} left, {moving} moving, {leaders} leading."
            ),
        }
    }
}

/// Changes nothing if the node cannot be emptied as things stand.
pub(super) fn start(remote: &mut Remote, node: i32) -> Result<Progress> {
    let view = View::read(remote.any()?)?;
    (remote.bootstrap).learn(view.nodes.iter().map(|it| &it.address));
    check_registered(&view, node)?;
    if let Some(obstacle) = obstacle(&view, node) {
        bail!("node {node} cannot be emptied, so nothing was changed: {obstacle}");
    }
    let connection = remote.any()?;
    connection.alter_setting(Resource::Node(node), DRAIN, Some("true"))?;
    Ok(Progress::of(&View::read(connection)?, node))
}

pub(super) fn cancel(connection: &mut Connection, node: i32, output: Output) -> Result<()> {
    check_registered(&View::read(connection)?, node)?;
    connection.alter_setting(Resource::Node(node), DRAIN, None)?;
    output.print(&Progress::of(&View::read(connection)?, node))
}

/// Shows each change until the node is empty.
pub(super) fn wait(remote: &mut Remote, mut progress: Progress) -> Result<Progress> {
    let (node, mut last_well, mut bulletin) = (progress.node, Instant::now(), Bulletin::default());
    while progress.replicas > 0 {
        ensure!(progress.draining, "the drain of node {node} was cancelled");
        let before = progress.replicas;
        let held_up = match View::current(remote) {
            Ok(view) => {
                progress = Progress::of(&view, node);
                let held_up = obstacle(&view, node);
                if progress.replicas < before
                    || (held_up.is_none() && view.partitions.iter().any(is_moving))
                {
                    last_well = Instant::now();
                }
                held_up
            }
            Err(error) => Some(format!("{error:#}")),
        };
        match &held_up {
            _ if progress.replicas == 0 => break,
            Some(reason) => bulletin.show(format!("{progress} Waiting: {reason}")),
            None => bulletin.show(progress.to_string()),
        }
        if last_well.elapsed() > PATIENCE {
            let reason = held_up.as_deref().unwrap_or(
                "the controller finds no place for its replicas; the other nodes may lack memory",
            );
            bail!("node {node} stays draining, but nothing has moved for {PATIENCE:?}: {reason}");
        }
        thread::sleep(POLL_INTERVAL);
    }
    Ok(progress)
}

fn check_registered(view: &View, node: i32) -> Result<()> {
    let ids = || view.nodes.iter().map(|node| node.id);
    let unknown = || {
        anyhow!(
            "there is no node {node}; the nodes are {:?}",
            Vec::from_iter(ids())
        )
    };
    ids().find(|&id| id == node).map(drop).ok_or_else(unknown)
}

/// Why some replica cannot leave the node.
fn obstacle(view: &View, node: i32) -> Option<String> {
    let can_take =
        |other: &&Node| other.id != node && !other.is_fenced && !view.draining.contains(&other.id);
    let takers: Vec<_> = view
        .nodes
        .iter()
        .filter(can_take)
        .map(|other| other.id)
        .collect();
    view.replicas_on(node).find_map(|partition| {
        let name = || name_of(partition);
        if partition.leader.is_none() {
            return Some(format!("partition {} has no leader to copy from", name()));
        }
        let stays = |id: &i32| partition.replicas.contains(id) && !partition.removing.contains(id);
        (stays(&node) && takers.iter().all(stays)).then(|| {
            format!(
                "every other node that is active and not draining has a replica of {} already; \
                 add a node, or lower that topic's replication factor",
                name()
            )
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_needs_a_leader_and_a_node_to_go_to() {
        type Change = fn(&mut View);
        let cases: [(Change, &str); 6] = [
            (|_| {}, ""),
            (|view| view.nodes[0].is_fenced = true, ""),
            (
                |view| view.nodes[3].is_fenced = true,
                "has a replica of t-1 already",
            ),
            (
                |view| view.draining.extend([4]),
                "has a replica of t-1 already",
            ),
            (|view| view.partitions[1].leader = None, "t-1 has no leader"),
            (
                |view| {
                    view.partitions[1].replicas.push(4);
                    (view.partitions[1].adding, view.partitions[1].removing) = (vec![4], vec![1]);
                },
                "",
            ),
        ];
        for (change, expected) in cases {
            let mut view = View::healthy(4, &[&[2, 3, 4], &[2, 3, 1]]);
            change(&mut view);
            let found = obstacle(&view, 1).unwrap_or_default();
            assert!(
                found.contains(expected) && found.is_empty() == expected.is_empty(),
                "{found:?}"
            );
        }
    }
}
