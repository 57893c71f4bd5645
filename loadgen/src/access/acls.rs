//! `acls`: many entries, of which one lets a principal use the generator's own topics.

use anyhow::Result;
use clap::Args;
use kafka_protocol::messages::create_acls_request::AclCreation;

use super::TIMEOUT;
use crate::cli::{ClusterArgs, NAME_PREFIX, count};

const TOPIC: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const ALL: i8 = 2;
const DENY: i8 = 2;
const ALLOW: i8 = 3;

#[derive(Debug, Args)]
pub struct AclsArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// Whom every entry names. It may then do anything to topics named dhara-loadgen-*
    #[arg(long, value_name = "TYPE:NAME")]
    principal: String,
    /// How many entries. All but one deny topics that no run has, half of them by a prefix
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = count())]
    count: u32,
    /// Delete those entries
    #[arg(long)]
    remove: bool,
}

impl AclsArgs {
    pub fn run(&self) -> Result<()> {
        let acl = |number: u32| {
            // These sort among the names of real runs, so that no search can pass over them.
            let (name, permission) = match number {
                0 => (NAME_PREFIX.to_owned(), ALLOW),
                _ => (
                    format!("{NAME_PREFIX}{:08x}-unused", number.reverse_bits()),
                    DENY,
                ),
            };
            AclCreation::default()
                .with_principal(self.principal.clone().into())
                .with_host("*".into())
                .with_resource_type(TOPIC)
                .with_resource_name(name.into())
                .with_resource_pattern_type(if number.is_multiple_of(2) {
                    PREFIXED
                } else {
                    LITERAL
                })
                .with_operation(ALL)
                .with_permission_type(permission)
        };
        let (acls, mut connection) = (
            Vec::from_iter((0..self.count).map(acl)),
            self.cluster.connect(TIMEOUT)?,
        );
        match self.remove {
            true => Ok(connection.delete_acls(&acls)?),
            false => Ok(connection.create_acls(&acls)?),
        }
    }
}
