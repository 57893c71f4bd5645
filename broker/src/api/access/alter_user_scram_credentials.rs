//! AlterUserScramCredentials, v0.
//!
//! A user's changes are made together or not at all. Unlike in Kafka, they may be to both hashes. The
//! salted password goes no further than this: only keys that are derived from it do.

use std::collections::BTreeMap;
use std::sync::Arc;

use dhara_net::sasl::{Scram, random_key};
use dhara_replication::controller::{Command, UserChange};
use dhara_replication::metadata::{Credential, Hidden, Operation};
use kafka_protocol::ResponseError::{
    DuplicateResource, UnacceptableCredential, UnsupportedSaslMechanism,
};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
};
use kafka_protocol::protocol::VersionRange;

use super::{check_name, permit_change};
use crate::access::sasl::{ITERATIONS, credential};
use crate::api::cluster::Cluster;
use crate::api::refusal::{Failure, on_wire};
use crate::api::verdicts;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };

const MAX_SALT_BYTES: usize = 1024;

/// A hash's number, and what to store for it, or `None` to delete that.
type Asked<'a> = (i8, Option<&'a ScramCredentialUpsertion>);

pub async fn handle(
    cluster: &impl Cluster,
    request: AlterUserScramCredentialsRequest,
    _version: i16,
) -> AlterUserScramCredentialsResponse {
    let allowed = permit_change(cluster, Operation::Alter).await;
    let deletions = request
        .deletions
        .iter()
        .map(|it| (&it.name, (it.mechanism, None)));
    let upsertions = request
        .upsertions
        .iter()
        .map(|it| (&it.name, (it.mechanism, Some(it))));
    let mut by_user = BTreeMap::<_, Vec<Asked<'_>>>::new();
    for (user, asked) in deletions.chain(upsertions) {
        by_user.entry(user).or_default().push(asked);
    }
    let checked =
        (by_user.iter()).map(|(user, asked)| allowed.clone().and_then(|()| change(user, asked)));
    let command = |changes| Command::AlterUsers {
        changes,
        decoy_key: Hidden(random_key().into()),
        only_if_first: false,
    };
    let verdicts = verdicts::submit(cluster, checked.collect(), command).await;
    let results = by_user
        .into_keys()
        .zip(verdicts.each)
        .map(|(user, verdict)| {
            let (code, message) = on_wire(verdict);
            AlterUserScramCredentialsResult::default()
                .with_user(user.clone())
                .with_error_code(code)
                .with_error_message(message)
        });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

fn change(user: &str, asked: &[Asked<'_>]) -> Result<UserChange, Failure> {
    check_name("A user's name", user)
        .map_err(|it| Failure::new(UnacceptableCredential, it.message))?;
    let mut changes = Vec::<(i8, _)>::new();
    for &(hash, new) in asked {
        let unknown = || {
            Failure::new(
                UnsupportedSaslMechanism,
                "A mechanism is SCRAM-SHA-256 (1) or SCRAM-SHA-512 (2).",
            )
        };
        let scram = Scram::numbered(hash).ok_or_else(unknown)?;
        if changes.iter().any(|(other, _)| *other == hash) {
            return Err(Failure::new(
                DuplicateResource,
                "The request changes this credential twice.",
            ));
        }
        changes.push((hash, new.map(|new| stored(scram, new)).transpose()?));
    }
    Ok((user.into(), changes))
}

fn stored(scram: Scram, new: &ScramCredentialUpsertion) -> Result<Arc<Credential>, Failure> {
    let iterations = new.iterations.cast_unsigned();
    let flaw = if !ITERATIONS.contains(&iterations) {
        format!(
            "The iterations must be from {} to {}.",
            ITERATIONS.start(),
            ITERATIONS.end()
        )
    } else if !(1..=MAX_SALT_BYTES).contains(&new.salt.len()) {
        format!("A salt must have from 1 to {MAX_SALT_BYTES} bytes.")
    } else if new.salted_password.len() != scram.key_bytes() {
        format!(
            "A salted password for this hash has {} bytes.",
            scram.key_bytes()
        )
    } else {
        return Ok(credential(scram, iterations, &new.salt, &new.salted_password).into());
    };
    Err(Failure::new(UnacceptableCredential, flaw))
}
