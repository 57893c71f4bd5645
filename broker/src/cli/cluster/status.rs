//! `dhara cluster status` and `dhara cluster health`.
//!
//! Without a quorum, nobody is fenced and no leader changes, so the metadata looks well. Then each
//! node's client port is tried from here, to show which ones to start.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use dhara_net::client::{Connection, Error, Node, Quorum, Resource};
use serde::Serialize;
use serde_json::json;

use super::view::{View, name_of};
use crate::cli::output::verdict;
use crate::cli::remote::{Bootstrap, Remote, code_of};
use crate::cli::terminal::Bulletin;
use crate::inspect::{Copies, Health, Trouble};
use crate::text::{counted, or_dash, plain};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The most partitions that one problem names.
const MAX_NAMED: usize = 5;
const PROBES_AT_ONCE: usize = 64;

#[derive(Serialize)]
struct Status {
    cluster_id: String,
    /// The address of the node whose view this is.
    source: String,
    /// `None` if there is no quorum.
    controller: Option<i32>,
    nodes: Vec<NodeRow>,
    partitions: Health,
    healthy: bool,
    problems: Vec<String>,
}

#[derive(Serialize)]
struct NodeRow {
    id: i32,
    address: String,
    rack: Option<String>,
    /// `active` or `fenced`. With no quorum, `reachable` or `unreachable`.
    state: &'static str,
    draining: bool,
    /// `None` if there is no quorum.
    voter: Option<bool>,
    leaders: usize,
    replicas: usize,
}

/// What is known of the controller: its quorum, or else the nodes that do not answer from here.
type Control = Result<Quorum, BTreeSet<i32>>;

pub(super) fn show(remote: &mut Remote) -> Result<ExitCode> {
    let status = read(remote)?;
    remote.output.print(&status)?;
    Ok(verdict(status.healthy))
}

pub(super) fn check(remote: &mut Remote, wait: Duration) -> Result<ExitCode> {
    let (began, mut bulletin) = (Instant::now(), Bulletin::default());
    let Status {
        healthy, problems, ..
    } = loop {
        match read(remote) {
            Ok(status) if status.healthy => break status,
            last if began.elapsed() >= wait => break last?,
            Ok(status) => bulletin.show(format!("Waiting: {}", status.problems[0])),
            Err(error) if code_of(&error).is_some_and(|it| !it.is_retriable()) => {
                return Err(error);
            }
            Err(error) => bulletin.show(format!("Waiting: {error:#}")),
        }
        remote.hang_up();
        thread::sleep(POLL_INTERVAL);
    };
    let lines = String::from_iter(problems.iter().map(|it| format!("\n- {}", plain(it))));
    remote.output.say(
        format_args!(
            "The cluster is {}healthy.{lines}",
            if healthy { "" } else { "NOT " }
        ),
        &json!({ "healthy": healthy, "problems": problems }),
    )?;
    Ok(verdict(healthy))
}

fn read(remote: &mut Remote) -> Result<Status> {
    let bootstrap = &remote.bootstrap.clone();
    let connection = remote.any()?;
    let quorum = match connection.quorum() {
        Err(error) if error.is_retriable() => None,
        quorum => Some(quorum?),
    };
    let view = View::read(connection)?;
    let min_isr = min_isr_of_short_topics(connection, &view)?;
    let control = quorum.ok_or_else(|| unreachable(&view.nodes, bootstrap));
    Ok(Status::of(&view, &control, &min_isr, connection.address()))
}

fn min_isr_of_short_topics<'a>(
    connection: &mut Connection,
    view: &'a View,
) -> Result<BTreeMap<&'a str, usize>, Error> {
    let short = view
        .partitions
        .iter()
        .filter(|partition| Copies::from(*partition).has(Trouble::UnderReplicated));
    let topics: BTreeSet<_> = short.map(|partition| &*partition.topic).collect();
    let resources: Vec<_> = topics.iter().map(|topic| Resource::Topic(topic)).collect();
    let values = topics
        .into_iter()
        .zip(connection.setting_of_each(&resources, "min.insync.replicas")?);
    Ok(values
        .filter_map(|(topic, value)| Some((topic, value?.parse().ok()?)))
        .collect())
}

fn unreachable(nodes: &[Node], bootstrap: &Bootstrap) -> BTreeSet<i32> {
    let probe = |node: &Node| bootstrap.connect_to(&node.address).err().map(|_| node.id);
    let failed = nodes.chunks(PROBES_AT_ONCE).flat_map(|nodes| {
        thread::scope(|scope| {
            let probes: Vec<_> = nodes
                .iter()
                .map(|node| scope.spawn(|| probe(node)))
                .collect();
            Vec::from_iter(probes.into_iter().filter_map(|probe| probe.join().ok()?))
        })
    });
    failed.collect()
}

impl Status {
    fn of(view: &View, control: &Control, min_isr: &BTreeMap<&str, usize>, source: &str) -> Self {
        let nodes: Vec<_> = view
            .nodes
            .iter()
            .map(|node| NodeRow::of(node, view, control))
            .collect();
        let mut problems = Vec::new();
        if control.is_err() {
            problems.push(format!(
                "There is no quorum: {source} cannot reach most of the voters. This is the last \
                 state that it knew, and no leader can change until they are back."
            ));
        }
        problems.extend(
            nodes
                .iter()
                .filter_map(|NodeRow { id, state, .. }| match *state {
                    "fenced" => Some(format!(
                        "Node {id} is fenced: the controller does not hear from it."
                    )),
                    "unreachable" => Some(format!("Node {id} does not answer from here.")),
                    _ => None,
                }),
        );
        let mut addresses = BTreeMap::new();
        for Node { id, address, .. } in view.nodes.iter().filter(|node| !node.is_fenced) {
            problems.extend(addresses.insert(address, id).map(|other| {
                format!(
                    "Nodes {other} and {id} both advertise {address}. Correct one's --advertise."
                )
            }));
        }
        let copies = Vec::from_iter(
            view.partitions
                .iter()
                .map(|it| Copies::from(it).needing(min_isr.get(&*it.topic).copied().unwrap_or(0))),
        );
        let partitions = Health::of(copies.iter().copied());
        for trouble in Trouble::ALL {
            let found = view.partitions.iter().zip(&copies);
            let found = found.filter(|(_, copies)| copies.has(trouble));
            let names = Vec::from_iter(found.take(MAX_NAMED).map(|(it, _)| name_of(it)));
            let count = partitions.count(trouble);
            let more = if count > MAX_NAMED { ", ..." } else { "" };
            problems.extend((count > 0).then(|| {
                let (count, what) = (counted(count, "partition"), trouble.words());
                format!("{count} {what}: {}{more}", names.join(", "))
            }));
        }
        Self {
            cluster_id: view.cluster_id.clone(),
            source: source.to_owned(),
            controller: control.as_ref().ok().map(|quorum| quorum.leader),
            nodes,
            partitions,
            healthy: problems.is_empty(),
            problems,
        }
    }
}

impl NodeRow {
    fn of(node: &Node, view: &View, control: &Control) -> Self {
        let votes = |quorum: &Quorum| {
            quorum
                .members
                .iter()
                .any(|it| it.node == node.id && it.is_voter)
        };
        Self {
            id: node.id,
            address: node.address.clone(),
            rack: node.rack.clone(),
            state: match control {
                Ok(_) if node.is_fenced => "fenced",
                Ok(_) => "active",
                Err(unreachable) if unreachable.contains(&node.id) => "unreachable",
                Err(_) => "reachable",
            },
            draining: view.draining.contains(&node.id),
            voter: control.as_ref().ok().map(votes),
            leaders: view.leader_count(node.id),
            replicas: view.replicas_on(node.id).count(),
        }
    }
}

impl Display for Status {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let health = if self.healthy {
            "healthy"
        } else {
            "NOT healthy"
        };
        writeln!(f, "Cluster {} is {health}.\n", self.cluster_id)?;
        writeln!(f, "NODE\tADDRESS\tRACK\tSTATE\tROLE\tLEADERS\tREPLICAS")?;
        for node in &self.nodes {
            let NodeRow {
                id,
                address,
                state,
                leaders,
                replicas,
                ..
            } = node;
            let role = match node.voter {
                _ if self.controller == Some(*id) => "controller",
                Some(true) => "voter",
                Some(false) => "broker",
                None => "?",
            };
            let drain = match (node.draining, replicas) {
                (false, _) => "",
                (true, 0) => ", drained",
                (true, _) => ", draining",
            };
            let rack = or_dash(node.rack.as_deref().map(plain));
            writeln!(
                f,
                "{id}\t{address}\t{rack}\t{state}{drain}\t{role}\t{leaders}\t{replicas}"
            )?;
        }
        let Health {
            total,
            offline,
            under_min_isr,
            under_replicated,
            moving,
        } = self.partitions;
        writeln!(
            f,
            "\n{}: {offline} offline, {under_min_isr} below min.insync.replicas, \
             {under_replicated} under-replicated, {moving} moving\n",
            counted(total, "partition")
        )?;
        self.problems
            .iter()
            .try_for_each(|problem| writeln!(f, "- {problem}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(view: &View, control: &Control) -> Status {
        Status::of(view, control, &BTreeMap::from([("t", 2)]), "host1:9092")
    }

    fn quorum() -> Control {
        Ok(Quorum {
            leader: 1,
            epoch: 1,
            committed: 1,
            members: Vec::new(),
        })
    }

    #[test]
    fn a_replica_that_is_being_added_is_no_problem() {
        let mut view = View::healthy(3, &[&[1, 2, 3]]);
        (view.partitions[0].isr, view.partitions[0].adding) = (vec![1, 2], vec![3]);
        let status = status(&view, &quorum());
        assert_eq!((status.healthy, status.partitions.moving), (true, 1));
    }

    #[test]
    fn it_hides_no_replica_that_is_out_of_sync() {
        let mut view = View::healthy(3, &[&[1, 2, 3]]);
        (view.partitions[0].isr, view.partitions[0].adding) = (vec![1, 3], vec![3]);
        assert_eq!(status(&view, &quorum()).partitions.under_replicated, 1);
    }

    #[test]
    fn two_nodes_cannot_have_one_address() {
        let mut view = View::healthy(2, &[]);
        view.nodes[1].address = view.nodes[0].address.clone();
        assert!(status(&view, &quorum()).problems[0].starts_with("Nodes 1 and 2 both"));
    }

    #[test]
    fn problems_name_their_nodes_and_partitions() {
        let mut view = View::healthy(3, &[&[1, 2, 3], &[1, 2, 3], &[3], &[1, 2]]);
        view.nodes[2].is_fenced = true;
        view.partitions[0].isr = vec![1, 2];
        view.partitions[1].isr = vec![1];
        (view.partitions[2].leader, view.partitions[2].isr) = (None, vec![]);
        assert_eq!(
            status(&view, &quorum()).problems,
            [
                "Node 3 is fenced: the controller does not hear from it.",
                "1 partition with no leader: t-2",
                "1 partition below min.insync.replicas, refusing acks=all: t-1",
                "2 partitions with a replica out of sync: t-0, t-1",
            ]
        );
    }

    #[test]
    fn without_a_quorum_no_node_is_called_active() {
        let status = status(&View::healthy(2, &[&[1, 2]]), &Err([2].into()));
        assert_eq!(
            Vec::from_iter(status.nodes.iter().map(|node| node.state)),
            ["reachable", "unreachable"]
        );
        assert!(!status.healthy && status.problems[0].starts_with("There is no quorum"));
    }
}
