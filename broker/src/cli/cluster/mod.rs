//! `dhara cluster`: an ordinary Kafka client of any node, for operators.
//!
//! Results go to standard output, as text or as one JSON object. Progress and errors go to
//! standard error.

mod bootstrap;
mod drain;
mod status;
mod view;
mod voters;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand, value_parser};
use dhara_net::client::SecurityArgs;
use serde_json::json;

use self::bootstrap::Bootstrap;
use super::output::{self, Output};

pub(super) const NOTES: &str = "\
Examples:
  dhara cluster status --bootstrap kafka1:9092,kafka2:9092
  dhara cluster drain 4
  dhara cluster voters add 5

Exit status: 0 done, 1 failed, 2 bad command line, 3 the cluster is not healthy (status only).";

const STATUS_NOTES: &str = "\
Examples:
  dhara cluster status
  dhara cluster status --json | jq .partitions.offline
  until dhara cluster status >/dev/null; do sleep 1; done    # between restarts

Exit status: 0 healthy, 1 no node answered, 3 there are problems, which are listed.";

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

#[derive(Debug, Args)]
pub struct Cluster {
    /// The client addresses of one or more nodes; the first that answers is used
    #[arg(
        long,
        global = true,
        value_name = "HOST:PORT,...",
        value_delimiter = ',',
        default_value = "127.0.0.1:9092"
    )]
    bootstrap: Vec<String>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    security: SecurityArgs,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Show the nodes, the quorum and the health of the partitions
    #[command(after_help = STATUS_NOTES)]
    Status,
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
    Unregister(NodeId),
}

#[derive(Debug, Subcommand)]
enum Voters {
    /// Show who votes, and how far behind each node is [the default]
    List,
    /// Give a running node a vote
    Add(NodeId),
    /// Take a node's vote
    Remove(NodeId),
}

#[derive(Debug, Args)]
struct NodeId {
    /// The node's id
    #[arg(value_name = "NODE", value_parser = value_parser!(i32).range(0..))]
    id: i32,
}

impl Cluster {
    pub fn run(self) -> Result<ExitCode> {
        let output = Output { is_json: self.json };
        let mut bootstrap = Bootstrap::new(self.bootstrap, self.security.load()?);
        let mut connection = bootstrap.connect()?;
        match self.action {
            Action::Status => return status::run(&mut connection, &bootstrap, output),
            Action::Drain {
                node, cancel: true, ..
            } => drain::cancel(&mut connection, node.id, output)?,
            Action::Drain { node, no_wait, .. } => {
                let mut progress = drain::start(&mut connection, &mut bootstrap, node.id)?;
                if !no_wait {
                    progress = drain::wait(connection, &bootstrap, progress)?;
                }
                output.print(&progress)?;
            }
            Action::Voters { action } => match action.unwrap_or(Voters::List) {
                Voters::List => voters::list(&mut connection, output)?,
                Voters::Add(node) => voters::add(&mut connection, node.id, output)?,
                Voters::Remove(node) => voters::remove(&mut connection, node.id, output)?,
            },
            Action::Unregister(NodeId { id }) => {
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
