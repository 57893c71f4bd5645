//! `dhara quota`.

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::{ArgGroup, Args, Subcommand};
use dhara_net::client::Error;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};
use serde_json::json;

use super::output::Table;
use super::remote::Remote;
use super::terminal::Consent;
use crate::text::or_dash;

const KINDS: [&str; 2] = ["user", "client-id"];
const RATES: [&str; 2] = ["producer_byte_rate", "consumer_byte_rate"];

pub(super) const NOTES: &str = "\
A rate is for each second, on each node. --user says who you are, and --for-user whom a quota is for.

Examples:
  dhara quota set --for-user billing --produce 10MB --fetch 50MB
  dhara quota set --each-client --produce 1MiB
  dhara quota list
  dhara quota delete --for-user billing";

#[derive(Debug, Subcommand)]
pub(super) enum Action {
    /// Limit a user, a client id, or the two together
    #[command(after_help = NOTES, group = ArgGroup::new("rates").required(true).multiple(true))]
    Set {
        #[command(flatten)]
        whom: Whom,
        /// Bytes written in a second, such as 10MB
        #[arg(long, group = "rates", value_name = "SIZE", value_parser = rate)]
        produce: Option<u64>,
        /// Bytes read in a second
        #[arg(long, group = "rates", value_name = "SIZE", value_parser = rate)]
        fetch: Option<u64>,
    },
    /// List the quotas
    #[command(after_help = NOTES)]
    List,
    /// Lift a quota
    #[command(after_help = NOTES)]
    Delete {
        #[command(flatten)]
        whom: Whom,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Debug, Args)]
#[group(required = true)]
pub(super) struct Whom {
    /// For this user
    #[arg(long, value_name = "NAME")]
    for_user: Option<String>,
    /// For each user that has no quota of its own
    #[arg(long, conflicts_with = "for_user")]
    each_user: bool,
    /// For this client id
    #[arg(long, value_name = "ID")]
    for_client: Option<String>,
    /// For each client id that has no quota of its own
    #[arg(long, conflicts_with = "for_client")]
    each_client: bool,
}

/// For each of [`KINDS`]: whether it is looked at, and then its name, or none for the default.
type Entity = [Option<Option<String>>; 2];

fn rate(text: &str) -> Result<u64, &'static str> {
    let size = text.trim_end_matches("/s").parse::<ByteSize>().ok();
    (size.map(|it| it.as_u64()).filter(|it| *it > 0))
        .ok_or("expected a size above zero, such as 10MB or 1MiB")
}

impl Whom {
    fn entity(self) -> Entity {
        [
            (self.for_user, self.each_user),
            (self.for_client, self.each_client),
        ]
        .map(|(name, is_default)| (name.is_some() || is_default).then_some(name))
    }
}

impl Action {
    pub fn run(self, remote: &mut Remote) -> Result<()> {
        let op = |key: &'static str| OpData::default().with_key(key.into());
        match self {
            Self::List => {}
            Self::Set {
                whom,
                produce,
                fetch,
            } => {
                let given = RATES.into_iter().zip([produce, fetch]);
                let ops = given.filter_map(|(key, rate)| Some(op(key).with_value(rate? as f64)));
                alter(remote, whom.entity(), ops.collect())?;
            }
            Self::Delete { whom, consent } => {
                let entity = whom.entity();
                ensure!(
                    quotas(remote)?.iter().any(|it| it.0 == entity),
                    "there is no such quota. See `dhara quota list`"
                );
                consent.ask("That quota will be lifted.")?;
                alter(
                    remote,
                    entity,
                    RATES.map(|key| op(key).with_remove(true)).into(),
                )?;
            }
        }
        list(remote)
    }
}

fn alter(remote: &mut Remote, entity: Entity, ops: Vec<OpData>) -> Result<()> {
    let parts = KINDS.into_iter().zip(entity).filter_map(|(kind, name)| {
        Some(
            (EntityData::default().with_entity_type(kind.into()))
                .with_entity_name(name?.map(Into::into)),
        )
    });
    let entry = EntryData::default()
        .with_entity(parts.collect())
        .with_ops(ops);
    for it in remote
        .any()?
        .call(&AlterClientQuotasRequest::default().with_entries(vec![entry]))?
        .entries
    {
        Error::check(it.error_code, it.error_message.as_ref(), || {
            "change the quota".into()
        })?;
    }
    Ok(())
}

/// Each with its [`RATES`].
fn quotas(remote: &mut Remote) -> Result<Vec<(Entity, [Option<u64>; 2])>> {
    let reply = remote
        .any()?
        .call(&DescribeClientQuotasRequest::default())?;
    Error::check(reply.error_code, reply.error_message.as_ref(), || {
        "list the quotas".into()
    })?;
    let mut all = Vec::from_iter(reply.entries.iter().flatten().map(|entry| {
        let part = |kind| {
            entry
                .entity
                .iter()
                .find(|it| it.entity_type.as_str() == kind)
        };
        let rate = |key| entry.values.iter().find(|it| it.key.as_str() == key);
        (
            KINDS.map(|kind| part(kind).map(|it| it.entity_name.as_deref().map(Into::into))),
            RATES.map(|key| rate(key).map(|it| it.value as u64)),
        )
    }));
    all.sort();
    Ok(all)
}

fn list(remote: &mut Remote) -> Result<()> {
    let mut table = Table::new(&["USER", "CLIENT ID", "PRODUCE", "FETCH"]);
    let mut rows = Vec::new();
    for (entity, rates) in quotas(remote)? {
        let [user, client] = entity
            .each_ref()
            .map(|it| or_dash(it.as_ref().map(|name| name.as_deref().unwrap_or("(each)"))));
        let [produce, fetch] =
            rates.map(|it| or_dash(it.map(|rate| format!("{}/s", ByteSize(rate).display().si()))));
        table.row(&[&user, &client, &produce, &fetch]);
        let [each_user, each_client] = entity.each_ref().map(|it| *it == Some(None));
        let [user, client] = entity.map(Option::flatten);
        rows.push(json!({
            "user": user, "each_user": each_user, "client_id": client, "each_client": each_client,
            "produce_bytes_per_second": rates[0], "fetch_bytes_per_second": rates[1],
        }));
    }
    remote.output.say(table, &json!({ "quotas": rows }))
}
