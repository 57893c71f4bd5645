//! `dhara acl`.

use std::fmt::Debug;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use dhara_net::client::Error;
use dhara_replication::metadata::{Operation, PatternType, Permission, ResourceType, WILDCARD};
use kafka_protocol::messages::DescribeAclsRequest;
use kafka_protocol::messages::create_acls_request::AclCreation;
use serde_json::json;

use super::output::Table;
use super::remote::Remote;
use super::terminal::Consent;
use crate::access::On;
use crate::text::{counted, plain};

/// In a filter, for each kind of field.
const ANY: i8 = 1;

pub(super) const NOTES: &str = "\
A consumer needs read on its topics and its group. A producer needs write on its topics, and on its
transactional id if it has one. Both imply describe.

Examples:
  dhara acl add --principal billing --operation read --topic orders --group billing
  dhara acl add --principal shop --operation write,create --topic shop. --prefixed
  dhara acl add --principal '*' --operation all --topic secrets --deny
  dhara acl list --principal billing
  dhara acl remove --principal billing --topic orders";

#[derive(Debug, Subcommand)]
pub(super) enum Action {
    /// Allow or deny each operation on each resource
    #[command(after_help = NOTES)]
    Add(Entries),
    /// List the entries that the flags pick, or all
    #[command(after_help = NOTES)]
    List(Entries),
    /// Remove the entries that the flags pick
    #[command(after_help = NOTES)]
    Remove {
        #[command(flatten)]
        entries: Entries,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Debug, Args)]
pub(super) struct Entries {
    /// A user, with or without User: before it, or * for all; may be repeated
    #[arg(long, value_name = "NAME", value_parser = principal)]
    principal: Vec<String>,
    /// read, write, create, delete, alter, describe, describe-configs, alter-configs, cluster-action,
    /// idempotent-write or all
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = operation)]
    operation: Vec<Operation>,
    /// A topic, or * for all; may be repeated
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,
    /// The same for groups
    #[arg(long, value_name = "ID")]
    group: Vec<String>,
    /// The same for transactional ids
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
    /// The names are prefixes
    #[arg(long)]
    prefixed: bool,
    /// Only from this address or range, such as 10.0.0.0/8 [default: any]
    #[arg(long, value_name = "ADDRESS")]
    host: Option<String>,
    /// Deny, which beats any allowance
    #[arg(long)]
    deny: bool,
}

fn principal(text: &str) -> Result<String, &'static str> {
    let name = text.strip_prefix("User:").unwrap_or(text);
    (!name.is_empty())
        .then(|| format!("User:{name}"))
        .ok_or("the name is empty")
}

/// Such as `describe-configs`. A number that has no name here is shown as it is.
fn spelled<T: Debug>(number: i8, numbered: fn(i8) -> Option<T>) -> String {
    let camel_case = numbered(number).map_or(number.to_string(), |it| format!("{it:?}"));
    let mut name = String::new();
    for letter in camel_case.chars() {
        name.extend((letter.is_ascii_uppercase() && !name.is_empty()).then_some('-'));
        name.push(letter.to_ascii_lowercase());
    }
    name
}

fn operation(text: &str) -> Result<Operation, &'static str> {
    let bare = text.trim().replace(['-', '_'], "");
    let mut all = (0..i8::MAX).filter_map(Operation::numbered);
    (all.find(|it| format!("{it:?}").eq_ignore_ascii_case(&bare)))
        .ok_or("--help lists the operations")
}

impl Entries {
    fn resources(&self) -> Vec<(ResourceType, PatternType, &str)> {
        let pattern = if self.prefixed {
            PatternType::Prefixed
        } else {
            PatternType::Literal
        };
        let named = [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::TransactionalId, &self.transactional_id),
        ];
        let named = (named.into_iter())
            .flat_map(|(kind, names)| names.iter().map(move |it| (kind, pattern, &**it)));
        let cluster = (
            ResourceType::Cluster,
            PatternType::Literal,
            On::CLUSTER_NAME,
        );
        named.chain(self.cluster.then_some(cluster)).collect()
    }

    fn each(&self) -> Result<Vec<AclCreation>> {
        let (resources, mut all) = (self.resources(), Vec::new());
        ensure!(
            !self.principal.is_empty() && !self.operation.is_empty() && !resources.is_empty(),
            "an entry needs --principal, --operation, and one of --topic, --group, --transactional-id and --cluster"
        );
        let permission = if self.deny {
            Permission::Deny
        } else {
            Permission::Allow
        };
        for principal in &self.principal {
            for &(kind, pattern, name) in &resources {
                all.extend(self.operation.iter().map(|operation| {
                    AclCreation::default()
                        .with_principal(principal.clone().into())
                        .with_resource_type(kind as i8)
                        .with_resource_pattern_type(pattern as i8)
                        .with_resource_name(name.to_owned().into())
                        .with_host(self.host.clone().unwrap_or(WILDCARD.into()).into())
                        .with_operation(*operation as i8)
                        .with_permission_type(permission as i8)
                }));
            }
        }
        Ok(all)
    }

    /// A flag that is not given picks anything.
    fn picks(&self, acl: &AclCreation) -> bool {
        let resources = self.resources();
        let is_named = |(kind, _, name): &(ResourceType, _, &str)| {
            *kind as i8 == acl.resource_type && *name == acl.resource_name.as_str()
        };
        (resources.is_empty() || resources.iter().any(is_named))
            && (self.principal.is_empty()
                || self.principal.iter().any(|it| it == acl.principal.as_str()))
            && (self.operation.is_empty()
                || self.operation.iter().any(|it| *it as i8 == acl.operation))
            && self.host.as_ref().is_none_or(|it| it == acl.host.as_str())
            && (!self.prefixed || acl.resource_pattern_type == PatternType::Prefixed as i8)
            && (!self.deny || acl.permission_type == Permission::Deny as i8)
    }

    fn find(&self, remote: &mut Remote) -> Result<Vec<AclCreation>> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let reply = remote.any()?.call(&request)?;
        Error::check(reply.error_code, reply.error_message.as_ref(), || {
            "list the ACLs".into()
        })?;
        let all = reply.resources.iter().flat_map(|resource| {
            resource.acls.iter().map(|it| {
                AclCreation::default()
                    .with_principal(it.principal.clone())
                    .with_resource_type(resource.resource_type)
                    .with_resource_pattern_type(resource.pattern_type)
                    .with_resource_name(resource.resource_name.clone())
                    .with_host(it.host.clone())
                    .with_operation(it.operation)
                    .with_permission_type(it.permission_type)
            })
        });
        let mut picked = Vec::from_iter(all.filter(|it| self.picks(it)));
        picked.sort_by_cached_key(cells);
        Ok(picked)
    }
}

impl Action {
    pub fn run(self, remote: &mut Remote) -> Result<()> {
        let (acls, verb) = match self {
            Self::List(entries) => (entries.find(remote)?, None),
            Self::Add(entries) => {
                let acls = entries.each()?;
                remote.any()?.create_acls(&acls)?;
                (acls, Some("Added"))
            }
            Self::Remove { entries, consent } => {
                ensure!(
                    !entries.principal.is_empty() || !entries.resources().is_empty(),
                    "name a --principal or a resource whose entries are to go"
                );
                let acls = entries.find(remote)?;
                ensure!(!acls.is_empty(), "there is no such entry");
                let lines = acls
                    .iter()
                    .map(|it| format!("\n  {}", plain(&cells(it).join(" "))));
                consent.ask(format_args!(
                    "These will be removed:{}",
                    String::from_iter(lines)
                ))?;
                remote.any()?.delete_acls(&acls)?;
                (acls, Some("Removed"))
            }
        };
        let mut table = Table::new(&[
            "PRINCIPAL",
            "PERMISSION",
            "OPERATION",
            "RESOURCE",
            "NAME",
            "PATTERN",
            "HOST",
        ]);
        let rows = Vec::from_iter(acls.iter().map(|acl| {
            let [principal, permission, operation, resource, name, pattern, host] = &cells(acl);
            table.row(&[principal, permission, operation, resource, name, pattern, host]);
            json!({
                "principal": principal, "permission": permission, "operation": operation, "resource": resource,
                "name": name, "pattern": pattern, "host": host,
            })
        }));
        let done = verb.map(|verb| format!("{verb} {}.", counted(acls.len(), "ACL")));
        (remote.output).say(
            format_args!("{table}\n{}", done.unwrap_or_default()),
            &json!({ "acls": rows }),
        )
    }
}

fn cells(acl: &AclCreation) -> [String; 7] {
    [
        acl.principal.to_string(),
        spelled(acl.permission_type, Permission::numbered),
        spelled(acl.operation, Operation::numbered),
        spelled(acl.resource_type, ResourceType::numbered),
        acl.resource_name.to_string(),
        spelled(acl.resource_pattern_type, PatternType::numbered),
        acl.host.to_string(),
    ]
}
