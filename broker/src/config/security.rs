//! The options and settings of TLS, logins and access control. Nothing here is a secret: those are in
//! the files that it names.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use dhara_net::sasl::Mechanism;
use dhara_replication::metadata::Scheme;

use super::in_force::InForce;
use super::settings::Given;
use super::sources::Entries;
use super::{Config, options, take};
use crate::access::MAX_NAME_BYTES;

pub(super) const CLIENT_AUTH: &str = "ssl.client.auth";
pub(super) const SASL_CLIENT_AUTH: &str = "listener.name.sasl_ssl.ssl.client.auth";
pub(super) const MECHANISMS: &str = "sasl.enabled.mechanisms";
pub(super) const JWKS: &str = "sasl.oauthbearer.jwks.endpoint.url";
pub(super) const ISSUER: &str = "sasl.oauthbearer.expected.issuer";
pub(super) const AUDIENCE: &str = "sasl.oauthbearer.expected.audience";

/// A certificate's PEM file, and its key's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyFiles {
    pub chain: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SecurityOptions {
    pub identity: Option<KeyFiles>,
    /// Whose certificates clients may show.
    pub client_ca: Option<PathBuf>,
    /// Whose certificates other nodes must show, and what this one shows them.
    pub peers: Option<(PathBuf, KeyFiles)>,
    pub authorize: bool,
    /// A name, and the file with its password.
    pub first_user: Option<(String, PathBuf)>,
}

/// How far a cluster has come in turning TLS on between its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerTlsMode {
    Accept,
    Dial,
    Require,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    None,
    Requested,
    Required,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenSettings {
    /// As it was given.
    jwks_url: String,
    pub issuer: String,
    pub audiences: Vec<String>,
    pub subject_claim: String,
    pub clock_skew_s: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecuritySettings {
    pub super_users: Vec<String>,
    pub mechanisms: Vec<Mechanism>,
    pub tokens: Option<TokenSettings>,
    /// For a client's certificate, on SSL listeners and on SASL_SSL ones.
    pub client_auth: [Demand; 2],
    pub checks_host_names: bool,
    pub peer_tls_mode: PeerTlsMode,
    pub max_reauth_ms: Option<u64>,
    pub login_timeout_ms: u64,
    pub max_login_bytes: usize,
    pub failed_login_delay_ms: u64,
}

/// How many connections a node takes in all, and from one address.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionLimits {
    pub in_all: usize,
    pub from_address: usize,
}

impl TokenSettings {
    pub fn jwks_path(&self) -> PathBuf {
        let path = ["file://", "file:"]
            .iter()
            .find_map(|scheme| self.jwks_url.strip_prefix(scheme));
        path.unwrap_or(&self.jwks_url).into()
    }
}

impl SecuritySettings {
    pub(super) fn of(given: &Given) -> Self {
        let text = |name| given.typed::<String>(name);
        let list = |name, separator| {
            let text = text(name);
            let items = text
                .split(separator)
                .map(str::trim)
                .filter(|it| !it.is_empty());
            Vec::from_iter(items.map(String::from))
        };
        let demand = |name| match &*text(name) {
            "required" => Demand::Required,
            "requested" => Demand::Requested,
            _ => Demand::None,
        };
        let tokens = Some(text(JWKS))
            .filter(|url| !url.is_empty())
            .map(|jwks_url| TokenSettings {
                jwks_url,
                issuer: text(ISSUER),
                audiences: list(AUDIENCE, ','),
                subject_claim: text("sasl.oauthbearer.sub.claim.name"),
                clock_skew_s: given.typed("sasl.oauthbearer.clock.skew.seconds"),
            });
        let enabled = list(MECHANISMS, ',');
        let is_on = |it: &Mechanism| {
            enabled.iter().any(|name| name == it.name())
                && (*it != Mechanism::OAuthBearer || tokens.is_some())
        };
        Self {
            super_users: list("super.users", ';'),
            mechanisms: Mechanism::ALL.into_iter().filter(is_on).collect(),
            tokens,
            client_auth: [CLIENT_AUTH, SASL_CLIENT_AUTH].map(demand),
            checks_host_names: !text("ssl.endpoint.identification.algorithm").is_empty(),
            peer_tls_mode: match &*text("peer.tls.mode") {
                "accept" => PeerTlsMode::Accept,
                "dial" => PeerTlsMode::Dial,
                _ => PeerTlsMode::Require,
            },
            max_reauth_ms: Some(given.typed("connections.max.reauth.ms")).filter(|ms| *ms > 0),
            login_timeout_ms: given.typed("connection.login.timeout.ms"),
            max_login_bytes: given.typed("sasl.server.max.receive.size"),
            failed_login_delay_ms: given.typed("connection.failed.authentication.delay.ms"),
        }
    }
}

impl SecurityOptions {
    pub(super) fn take(entries: &mut Entries) -> Result<Self> {
        let mut path = |name| {
            take(entries, name, |text| {
                options::not_empty(text).map(PathBuf::from)
            })
        };
        let identity = key_files(path("tls-cert")?, path("tls-key")?, "tls")?;
        let for_peers = key_files(path("peer-tls-cert")?, path("peer-tls-key")?, "peer-tls")?;
        let peers = match (path("peer-tls-ca")?, for_peers) {
            (None, None) => None,
            (None, Some(_)) => bail!("--peer-tls-cert needs --peer-tls-ca"),
            (Some(ca), own) => match own.or(identity.clone()) {
                Some(files) => Some((ca, files)),
                None => bail!("--peer-tls-ca needs --peer-tls-cert or --tls-cert"),
            },
        };
        let (client_ca, password) = (path("tls-client-ca")?, path("first-password-file")?);
        let user = take(entries, "first-user", options::not_empty)?;
        ensure!(
            user.is_some() == password.is_some(),
            "--first-user and --first-password-file go together"
        );
        ensure!(
            user.as_ref().is_none_or(|it| it.len() <= MAX_NAME_BYTES),
            "--first-user takes at most {MAX_NAME_BYTES} bytes"
        );
        Ok(Self {
            identity,
            client_ca,
            peers,
            authorize: take(entries, "authorize", options::switch)?.unwrap_or(false),
            first_user: user.zip(password),
        })
    }
}

fn key_files(chain: Option<PathBuf>, key: Option<PathBuf>, flag: &str) -> Result<Option<KeyFiles>> {
    ensure!(
        chain.is_some() || key.is_none(),
        "--{flag}-key needs --{flag}-cert"
    );
    Ok(chain.map(|chain| KeyFiles {
        key: key.unwrap_or(chain.clone()),
        chain,
    }))
}

impl Config {
    pub fn has_tls_listener(&self) -> bool {
        self.listeners.iter().any(|it| it.scheme.has_tls())
    }

    pub fn has_public_http(&self) -> bool {
        self.http.as_ref().is_some_and(|it| it.is_public)
    }

    /// Whether a client of this kind of listener need not say who it is.
    pub fn admits_strangers_by(&self, scheme: Scheme) -> bool {
        let needs_certificate = self.security.client_ca.is_some()
            && self.settings.security.client_auth[0] == Demand::Required;
        scheme == Scheme::Plaintext || (scheme == Scheme::Ssl && !needs_certificate)
    }

    /// Refuses what would leave a node less safe than its operator means it to be, or let nobody in.
    pub(super) fn check_security(&self) -> Result<()> {
        let (options, settings, given) = (
            &self.security,
            &self.settings.security,
            &self.settings.given.0,
        );
        ensure!(
            options.identity.is_some() || !self.has_tls_listener(),
            "a listener with SSL needs --tls-cert and --tls-key"
        );
        ensure!(
            options.identity.is_some() || !self.has_public_http(),
            "--http beyond loopback needs --tls-cert and --tls-key, and its users log in. \
             Or keep it on 127.0.0.1, and reach it through an SSH tunnel"
        );
        let asks = |scheme: Scheme| {
            self.listeners.iter().any(|it| it.scheme == scheme)
                && settings.client_auth[usize::from(scheme.has_sasl())] != Demand::None
        };
        let is_declined = given.get(CLIENT_AUTH).is_some_and(|value| value == "none");
        ensure!(
            options.client_ca.is_none()
                || asks(Scheme::Ssl)
                || asks(Scheme::SaslSsl)
                || self.has_public_http()
                || is_declined,
            "--tls-client-ca needs a listener with SSL://, or one with SASL_SSL:// and {SASL_CLIENT_AUTH}=required"
        );
        for name in [CLIENT_AUTH, SASL_CLIENT_AUTH] {
            let asks = given.get(name).is_some_and(|value| value != "none");
            ensure!(
                !asks || options.client_ca.is_some(),
                "{name} needs --tls-client-ca"
            );
        }
        ensure!(
            !given.contains_key("peer.tls.mode") || options.peers.is_some(),
            "peer.tls.mode needs --peer-tls-ca"
        );
        ensure!(
            options.peers.is_none() || self.peering.is_some(),
            "--peer-tls-ca needs --voters: a lone node opens no peer port"
        );
        ensure!(
            settings
                .super_users
                .iter()
                .all(|it| it.starts_with("User:") && !it.replace(", ", ",").contains(",User:")),
            "super.users takes principals with semicolons between them, such as User:admin;User:CN=ops"
        );
        match &settings.tokens {
            Some(tokens) => {
                ensure!(
                    !tokens.jwks_url.contains("://") || tokens.jwks_url.starts_with("file:"),
                    "{JWKS} must name a file. Fetch the keys into one; it is read again when it changes"
                );
                ensure!(
                    !tokens.issuer.is_empty() && !tokens.audiences.is_empty(),
                    "{JWKS} needs {ISSUER} and {AUDIENCE}, or any token of that issuer's would get in"
                );
            }
            None => ensure!(
                !given
                    .get(MECHANISMS)
                    .is_some_and(|it| it.contains("OAUTHBEARER"))
                    && [ISSUER, AUDIENCE]
                        .iter()
                        .all(|name| given.get(name).is_none_or(String::is_empty)),
                "OAUTHBEARER needs {JWKS}"
            ),
        }
        ensure!(
            !settings.mechanisms.is_empty()
                || !self.listeners.iter().any(|it| it.scheme.has_sasl()),
            "a listener with SASL needs a mechanism in {MECHANISMS}"
        );
        Ok(())
    }
}

impl InForce<'_> {
    pub fn connection_limits(self, address: IpAddr) -> ConnectionLimits {
        let overrides: String = self.of_broker("max.connections.per.ip.overrides");
        let mut overrides = overrides.split(',').filter_map(options::address_and_count);
        let own = overrides.rfind(|(listed, _)| *listed == address);
        ConnectionLimits {
            in_all: self.of_broker("max.connections"),
            from_address: own.map_or_else(
                || self.of_broker("max.connections.per.ip"),
                |(_, count)| count,
            ),
        }
    }
}
