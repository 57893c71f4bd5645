//! `dhara user`. A password is salted here, and never sent.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, Subcommand};
use dhara_net::client::Error;
use dhara_net::sasl::{Mechanism, Scram};
use dhara_net::secret_file::Secret;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
};
use serde_json::json;

use super::output::Table;
use super::remote::Remote;
use super::terminal::{Consent, prompt_secretly};
use crate::access::sasl::{ITERATIONS, new_salt};
use crate::text::plain;

pub(super) const NOTES: &str = "\
--user and --password-file say who you are. The user to change is the argument.

Examples:
  dhara user create billing                  # asks for the password
  dhara user create billing --new-password-file billing.txt
  dhara user password billing <billing.txt
  dhara user list
  dhara user delete billing";

#[derive(Debug, Subcommand)]
pub(super) enum Action {
    /// Create a user, who can log in by SCRAM or PLAIN
    #[command(after_help = NOTES)]
    Create(NewPassword),
    /// Change a user's password
    #[command(after_help = NOTES)]
    Password(NewPassword),
    /// List the users
    #[command(after_help = NOTES)]
    List,
    /// Delete a user. Its ACLs, its quotas and its open connections stay
    #[command(after_help = NOTES)]
    Delete {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Debug, Args)]
pub(super) struct NewPassword {
    name: String,
    /// A file whose one line is the password [default: ask, or read standard input]
    #[arg(long, value_name = "FILE")]
    new_password_file: Option<PathBuf>,
}

impl Action {
    pub fn run(self, remote: &mut Remote) -> Result<()> {
        let users = users(remote)?;
        let hashes = |name: &str| users.iter().find(|it| it.0 == name).map(|it| &it.1);
        let known = |name: &str| hashes(name).ok_or_else(|| anyhow!("there is no user {name:?}"));
        let (name, outcome) = match self {
            Self::List => return list(remote, &users),
            Self::Create(new) => {
                let name = &new.name;
                ensure!(
                    hashes(name).is_none(),
                    "user {name:?} exists. See `dhara user password`"
                );
                new.set(remote).map(|()| (new.name, "is created"))?
            }
            Self::Password(new) => {
                known(&new.name)?;
                new.set(remote).map(|()| (new.name, "has a new password"))?
            }
            Self::Delete { name, consent } => {
                let hashes = known(&name)?;
                consent.ask(format_args!(
                    "User {name:?} will no longer be able to log in."
                ))?;
                for &scram in hashes {
                    let deletion = (ScramCredentialDeletion::default()
                        .with_name(name.clone().into()))
                    .with_mechanism(scram as i8);
                    alter(
                        remote,
                        AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]),
                    )?;
                }
                (name, "is deleted")
            }
        };
        (remote.output).say(
            format_args!("User {} {outcome}.", plain(&name)),
            &json!({ "user": name }),
        )
    }
}

impl NewPassword {
    fn read(&self) -> Result<Secret> {
        if self.new_password_file.is_some() || !io::stdin().is_terminal() {
            return Ok(Secret::read(
                self.new_password_file
                    .as_deref()
                    .unwrap_or("/dev/stdin".as_ref()),
            )?);
        }
        let password = prompt_secretly("New password: ")?;
        ensure!(!password.is_empty(), "the password is empty");
        ensure!(
            prompt_secretly("Once more: ")? == password,
            "the two differ, so nothing was changed"
        );
        Ok(password.as_str().into())
    }

    /// One request for each hash, since Kafka lets a request name a user only once.
    fn set(&self, remote: &mut Remote) -> Result<()> {
        let (password, iterations) = (self.read()?, *ITERATIONS.start());
        Scram::ALL.into_iter().try_for_each(|scram| {
            let salt = new_salt();
            let upsertion = ScramCredentialUpsertion::default()
                .with_name(self.name.clone().into())
                .with_mechanism(scram as i8)
                .with_iterations(iterations as i32)
                .with_salted_password(
                    scram
                        .salt_password(password.reveal().as_bytes(), &salt, iterations)
                        .into(),
                )
                .with_salt(salt.into());
            alter(
                remote,
                AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]),
            )
        })
    }
}

fn alter(remote: &mut Remote, request: AlterUserScramCredentialsRequest) -> Result<()> {
    for it in remote.any()?.call(&request)?.results {
        Error::check(it.error_code, it.error_message.as_ref(), || {
            format!("change user {:?}", it.user.as_str())
        })?;
    }
    Ok(())
}

/// Each with the hashes that it has a credential for.
fn users(remote: &mut Remote) -> Result<Vec<(String, Vec<Scram>)>> {
    let reply = remote
        .any()?
        .call(&DescribeUserScramCredentialsRequest::default().with_users(None))?;
    Error::check(reply.error_code, reply.error_message.as_ref(), || {
        "list the users".into()
    })?;
    let mut users = Vec::from_iter(reply.results.iter().map(|user| {
        let hashes = user
            .credential_infos
            .iter()
            .filter_map(|it| Scram::numbered(it.mechanism));
        (user.user.to_string(), Vec::from_iter(hashes))
    }));
    users.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(users)
}

fn list(remote: &Remote, users: &[(String, Vec<Scram>)]) -> Result<()> {
    let (mut table, mut rows) = (Table::new(&["USER", "MECHANISMS"]), Vec::new());
    for (name, hashes) in users {
        let mechanisms = Vec::from_iter(hashes.iter().map(|it| Mechanism::Scram(*it).name()));
        table.row(&[name, &mechanisms.join(", ")]);
        rows.push(json!({ "name": name, "mechanisms": mechanisms }));
    }
    remote.output.say(table, &json!({ "users": rows }))
}
