//! `dhara cluster voters`.

use std::fmt::{self, Display, Formatter};

use anyhow::Result;
use dhara_net::client::{Connection, Quorum};
use serde::Serialize;
use serde_json::json;

use crate::cli::output::Output;
use crate::text::{counted, or_dash};

#[derive(Serialize)]
struct Voters {
    leader: i32,
    epoch: i32,
    committed: i64,
    members: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    id: i32,
    voter: bool,
    peer_address: Option<String>,
    /// In entries of the metadata log.
    lag: i64,
    silent_ms: Option<i64>,
}

pub(super) fn list(connection: &mut Connection, output: Output) -> Result<()> {
    output.print(&Voters::from(connection.quorum()?))
}

pub(super) fn add(connection: &mut Connection, node: i32, output: Output) -> Result<()> {
    connection.add_voter(node)?;
    output.say(
        format_args!("Node {node} is a voter."),
        &json!({ "id": node, "voter": true }),
    )
}

pub(super) fn remove(connection: &mut Connection, node: i32, output: Output) -> Result<()> {
    connection.remove_voter(node)?;
    let members = connection.quorum().map(|quorum| quorum.members);
    let left = members.map(|all| resilience(all.iter().filter(|it| it.is_voter).count()));
    output.say(
        format_args!(
            "Node {node} is no longer a voter. {}",
            left.unwrap_or_default()
        ),
        &json!({ "id": node, "voter": false }),
    )
}

impl From<Quorum> for Voters {
    fn from(quorum: Quorum) -> Self {
        let members = quorum.members.into_iter().map(|member| Row {
            id: member.node,
            voter: member.is_voter,
            peer_address: member.peer_address,
            lag: member.lag,
            silent_ms: member.silent_ms,
        });
        Self {
            leader: quorum.leader,
            epoch: quorum.epoch,
            committed: quorum.committed,
            members: members.collect(),
        }
    }
}

impl Display for Voters {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "NODE\tROLE\tPEER ADDRESS\tLAG\tLAST HEARD")?;
        for Row {
            id,
            voter,
            peer_address,
            lag,
            silent_ms,
        } in &self.members
        {
            let role = match voter {
                true if *id == self.leader => "controller",
                true => "voter",
                false => "broker",
            };
            let heard = or_dash(silent_ms.map(|ms| format!("{:.1} s ago", ms as f64 / 1000.0)));
            writeln!(
                f,
                "{id}\t{role}\t{}\t{lag}\t{heard}",
                or_dash(peer_address.as_ref())
            )?;
        }
        let voters = self.members.iter().filter(|member| member.voter).count();
        writeln!(f, "\n{}", resilience(voters))
    }
}

fn resilience(voters: usize) -> String {
    let (spare, voters) = (voters.saturating_sub(1) / 2, counted(voters, "voter"));
    format!("With {voters}, the quorum survives the loss of {spare}.")
}
