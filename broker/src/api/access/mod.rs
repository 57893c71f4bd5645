//! The APIs of logins, users, ACLs and quotas.

mod acls;
pub(super) mod alter_client_quotas;
pub(super) mod alter_user_scram_credentials;
pub(super) mod create_acls;
pub(super) mod delete_acls;
pub(super) mod describe_acls;
pub(super) mod describe_client_quotas;
pub(super) mod describe_user_scram_credentials;
mod quotas;
pub(super) mod sasl_authenticate;
pub(super) mod sasl_handshake;

use dhara_replication::controller::Refusal;
use dhara_replication::metadata::{ACCESS_LEVEL, Operation};

use super::cluster::Cluster;
use super::refusal::{Failure, permit};
use super::verdicts::{Verdict, await_level};
use crate::access::{MAX_NAME_BYTES, On};

/// Whether the client may make a change, and every node would know of it.
async fn permit_change(cluster: &impl Cluster, operation: Operation) -> Verdict {
    permit(cluster, operation, On::Cluster)?;
    match await_level(cluster, ACCESS_LEVEL).await {
        true => Ok(()),
        false => Err(Refusal::needs_upgrade("users, ACLs and quotas").into()),
    }
}

/// Refuses a name that is empty or too long. `what` begins a sentence.
fn check_name(what: &str, name: &str) -> Verdict {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(()),
        _ => Err(Failure::invalid_request(format!(
            "{what} must have from 1 to {MAX_NAME_BYTES} bytes."
        ))),
    }
}
