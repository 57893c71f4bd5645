//! How a client protects its connections and says who it is, and the flags by which our tools are told.

use std::path::PathBuf;

use clap::Args;

use crate::sasl::{Mechanism, Scram};
use crate::secret_file::{FileError, Secret};
use crate::tls::{Connector, Identity, Trust};

/// The default is plain text with no login.
#[derive(Clone, Debug, Default)]
pub struct Security {
    pub tls: Option<Connector>,
    pub login: Option<Login>,
}

#[derive(Clone, Debug)]
pub enum Login {
    Plain {
        user: String,
        password: Secret,
    },
    Scram {
        scram: Scram,
        user: String,
        password: Secret,
    },
    Token(Secret),
}

impl Login {
    pub fn mechanism(&self) -> Mechanism {
        match self {
            Self::Plain { .. } => Mechanism::Plain,
            Self::Scram { scram, .. } => Mechanism::Scram(*scram),
            Self::Token(_) => Mechanism::OAuthBearer,
        }
    }
}

const HEADING: &str = "Security";

// Secrets come from files, since any user of a host can see a command line.
#[derive(Clone, Debug, Args)]
pub struct SecurityArgs {
    /// Connect with TLS, trusting this host's authorities. Any other --tls flag implies it
    #[arg(long, global = true, help_heading = HEADING)]
    tls: bool,
    /// Trust only the certificates in this PEM file
    #[arg(long, global = true, help_heading = HEADING, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Show the client certificate in this PEM file
    #[arg(long, global = true, help_heading = HEADING, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// That certificate's key [default: in --tls-cert]
    #[arg(long, global = true, help_heading = HEADING, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Log in as this user, with --password-file
    #[arg(long, global = true, help_heading = HEADING, value_name = "NAME")]
    user: Option<String>,
    /// A file whose one line is the user's password
    #[arg(long, global = true, help_heading = HEADING, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// SCRAM-SHA-256, SCRAM-SHA-512, PLAIN or OAUTHBEARER [default: SCRAM-SHA-256 for a user]
    #[arg(long, global = true, help_heading = HEADING, value_name = "NAME", value_parser = mechanism)]
    sasl_mechanism: Option<Mechanism>,
    /// Log in by OAUTHBEARER, with the token in this file
    #[arg(long, global = true, help_heading = HEADING, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum SecurityError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{0}")]
    Flags(&'static str),
}

fn mechanism(text: &str) -> Result<Mechanism, String> {
    let known = || {
        format!(
            "expected one of {}",
            Mechanism::ALL.map(Mechanism::name).join(", ")
        )
    };
    Mechanism::named(&text.to_ascii_uppercase()).ok_or_else(known)
}

impl SecurityArgs {
    /// Reads the files that the flags name.
    pub fn load(&self) -> Result<Security, SecurityError> {
        Ok(Security {
            tls: self.connector()?,
            login: self.login()?,
        })
    }

    fn connector(&self) -> Result<Option<Connector>, SecurityError> {
        let identity = match (&self.tls_cert, &self.tls_key) {
            (Some(chain), key) => Some(Identity::load(chain, key.as_ref().unwrap_or(chain))?),
            (None, Some(_)) => return Err(SecurityError::Flags("--tls-key needs --tls-cert")),
            (None, None) => None,
        };
        let trust = match &self.tls_ca {
            Some(path) => Trust::load(path)?,
            None if !self.tls && identity.is_none() => return Ok(None),
            None => Trust::of_host().ok_or(SecurityError::Flags(
                "this host trusts no authority; give --tls-ca",
            ))?,
        };
        Ok(Some(Connector::new(&trust, identity.as_ref(), true)))
    }

    fn login(&self) -> Result<Option<Login>, SecurityError> {
        let unclear = SecurityError::Flags(
            "to log in, give --user and --password-file, or for OAUTHBEARER only --token-file",
        );
        let (user, password) = match (
            &self.user,
            &self.password_file,
            &self.token_file,
            self.sasl_mechanism,
        ) {
            (None, None, None, None) => return Ok(None),
            (None, None, Some(path), None | Some(Mechanism::OAuthBearer)) => {
                return Ok(Some(Login::Token(Secret::read(path)?)));
            }
            (Some(user), Some(path), None, _) => (user.clone(), Secret::read(path)?),
            _ => return Err(unclear),
        };
        match self
            .sasl_mechanism
            .unwrap_or(Mechanism::Scram(Scram::Sha256))
        {
            Mechanism::Plain => Ok(Some(Login::Plain { user, password })),
            Mechanism::Scram(scram) => Ok(Some(Login::Scram {
                scram,
                user,
                password,
            })),
            Mechanism::OAuthBearer => Err(unclear),
        }
    }
}
