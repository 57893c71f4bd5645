//! `dhara cluster`.

mod drain;
mod rebalance;
mod status;
mod view;
mod voters;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand, value_parser};
use serde_json::json;

use super::remote::Remote;
use super::terminal::Consent;

pub(super) const NOTES: &str = "\
Examples:
  dhara cluster status --bootstrap kafka1:9092,kafka2:9092
  dhara cluster health --wait 5m
  dhara cluster drain 4
  dhara cluster rebalance
  dhara cluster voters add 5

Exit status: 0 done, 1 failed, 2 bad command line, 3 the cluster is not healthy (status and health).";

const STATUS_NOTES: &str = "\
Examples:
  dhara cluster status
  dhara cluster status --json | jq .partitions.offline

Exit status: 0 healthy, 1 no node answered, 3 there are problems, which are listed.";

const HEALTH_NOTES: &str = "\
Examples:
  dhara cluster health
  dhara cluster health --wait 5m    # between restarts

Exit status: 0 healthy, 1 no node answered, 3 there are problems, which are listed.";

const REBALANCE_NOTES: &str = "\
By default the controller does this by itself, and the command only waits for it. If
auto.replica.balance.enable is off, it is turned on until the command ends. Partitions that were
placed by hand stay where they are.

Examples:
  dhara cluster rebalance
  dhara cluster rebalance --leaders-only";

const DRAIN_NOTES: &str = "\
The controller does the work, so it goes on if this command is interrupted. The node takes no new
replicas until the drain is cancelled.

Examples:
  dhara cluster drain 4              # returns once node 4 is empty
  dhara cluster drain 4 --no-wait
  dhara cluster drain 4 --cancel";

const VOTERS_NOTES: &str = "\
Examples:
  dhara cluster voters
  dhara cluster voters add 4       # node 4 is running, and has joined
  dhara cluster voters remove 1    # node 1 stays a broker";

const UNREGISTER_NOTES: &str = "\
Drain the node and take its vote first, then stop it. Replicas that it still has are given up,
but it is refused if one of them is a partition's only complete copy.

Example:
  dhara cluster unregister 4";

#[derive(Debug, Subcommand)]
pub(super) enum Action {
    /// Show the nodes, the quorum and the health of the partitions
    #[command(after_help = STATUS_NOTES)]
    Status,
    /// Say only whether the cluster is healthy, and why not
    #[command(after_help = HEALTH_NOTES)]
    Health {
        /// Wait for up to this long for it to be, such as 90s
        #[arg(long, value_name = "TIME", value_parser = dhara_net::duration::parse)]
        wait: Option<Duration>,
    },
    /// Even out replicas and leaders among the nodes
    #[command(after_help = REBALANCE_NOTES)]
    Rebalance {
        /// Move no data: only give each partition back to its first replica
        #[arg(long)]
        leaders_only: bool,
    },
    /// Move every replica off a node
    #[command(after_help = DRAIN_NOTES)]
    Drain {
        #[command(flatten)]
        node: NodeId,
        /// Stop draining, and let the node take replicas again
        #[arg(long, conflicts_with = "no_wait")]
        cancel: bool,
        /// Start the drain and return
        #[arg(long)]
        no_wait: bool,
    },
    /// List, add or remove the controller's voters
    #[command(after_help = VOTERS_NOTES)]
    Voters {
        #[command(subcommand)]
        action: Option<Voters>,
    },
    /// Have the cluster forget a node that has stopped for good
    #[command(after_help = UNREGISTER_NOTES)]
    Unregister {
        #[command(flatten)]
        node: NodeId,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Debug, Subcommand)]
pub(super) enum Voters {
    /// Show who votes, and how far behind each node is [the default]
    List,
    /// Give a running node a vote
    Add(NodeId),
    /// Take a node's vote
    Remove(NodeId),
}

#[derive(Debug, Args)]
pub(super) struct NodeId {
    /// The node's id
    #[arg(value_name = "NODE", value_parser = value_parser!(i32).range(0..))]
    id: i32,
}

impl Action {
    pub fn run(self, remote: &mut Remote) -> Result<ExitCode> {
        let output = remote.output;
        match self {
            Self::Status => return status::show(remote),
            Self::Health { wait } => return status::check(remote, wait.unwrap_or_default()),
            Self::Rebalance { leaders_only } => return rebalance::run(remote, leaders_only),
            Self::Drain {
                node, cancel: true, ..
            } => drain::cancel(remote.any()?, node.id, output)?,
            Self::Drain { node, no_wait, .. } => {
                let mut progress = drain::start(remote, node.id)?;
                if !no_wait {
                    progress = drain::wait(remote, progress)?;
                }
                output.print(&progress)?;
            }
            Self::Voters { action } => match action.unwrap_or(Voters::List) {
                Voters::List => voters::list(remote.any()?, output)?,
                Voters::Add(node) => voters::add(remote.any()?, node.id, output)?,
                Voters::Remove(node) => voters::remove(remote.any()?, node.id, output)?,
            },
            Self::Unregister {
                node: NodeId { id },
                consent,
            } => {
                let connection = remote.any()?;
                // A script needs no --yes, since the cluster never gives up a partition's only copy.
                if io::stdin().is_terminal() {
                    consent.ask(format_args!(
                        "The cluster will forget node {id}, and give up its replicas."
                    ))?;
                }
                connection.unregister(id)?;
                output.say(
                    format_args!("Node {id} is unregistered."),
                    &json!({ "unregistered": id }),
                )?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
