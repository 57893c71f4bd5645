//! `dhara group`.

mod seek;
mod show;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use dhara_net::client::Error;
use kafka_protocol::messages::{DeleteGroupsRequest, GroupId};
use serde_json::json;

use super::remote::{Group, Remote};
use super::terminal::Consent;
use crate::text::{counted, plain};

pub(super) const NOTES: &str = "\
Examples:
  dhara group list
  dhara group describe billing
  dhara group seek billing --time '1h ago'
  dhara group delete billing";

#[derive(Debug, Subcommand)]
pub(super) enum Action {
    /// List the groups, with their lag
    #[command(
        after_help = "Example:\n  dhara group list --json | jq '.groups[] | select(.lag > 1000)'"
    )]
    List,
    /// Show a group's members, and its lag in each partition
    #[command(after_help = "Example:\n  dhara group describe billing")]
    Describe { group: String },
    /// Move a group's committed offsets to an offset or a time
    #[command(after_help = seek::NOTES)]
    Seek(seek::Seek),
    /// Delete groups that have no members, with their offsets
    #[command(after_help = "Example:\n  dhara group delete billing --yes")]
    Delete {
        #[arg(required = true)]
        groups: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Action {
    pub fn run(self, remote: &mut Remote) -> Result<()> {
        match self {
            Self::List => show::list(remote),
            Self::Describe { group } => show::describe(remote, &group),
            Self::Seek(seek) => seek.run(remote),
            Self::Delete { groups, consent } => delete(remote, groups, &consent),
        }
    }
}

fn check_empty(group: &Group) -> Result<()> {
    let (id, members) = (&group.id, counted(group.members.len(), "member"));
    ensure!(
        group.members.is_empty(),
        "group {id:?} has {members}. Stop its consumers first"
    );
    Ok(())
}

fn delete(remote: &mut Remote, mut ids: Vec<String>, consent: &Consent) -> Result<()> {
    ids.sort();
    ids.dedup();
    let groups = remote.patiently(|remote| {
        ids.iter()
            .map(|id| remote.group(id))
            .collect::<Result<Vec<_>>>()
    })?;
    groups.iter().try_for_each(check_empty)?;
    let named = |ids: &[String]| plain(&ids.join(", ")).to_string();
    consent.ask(format_args!(
        "Every committed offset of {} will be deleted, for good.",
        named(&ids)
    ))?;
    for (done, group) in groups.iter().enumerate() {
        let id = &group.id;
        let mut delete = || -> Result<()> {
            let request =
                DeleteGroupsRequest::default().with_groups_names(vec![GroupId(id.clone().into())]);
            let results = remote.at(&group.coordinator)?.call(&request)?.results;
            Ok((results.iter()).try_for_each(|it| {
                Error::check(it.error_code, None, || format!("delete group {id:?}"))
            })?)
        };
        match &ids[..done] {
            [] => delete()?,
            gone => delete().with_context(|| format!("after deleting {}", named(gone)))?,
        }
    }
    remote.output.say(
        format_args!("Deleted {}.", named(&ids)),
        &json!({ "deleted": ids }),
    )
}
