//! The certificates and the token keys in force, and reading their files again when those change.
//!
//! A set of files that fails to load leaves the last good one in force. Open connections keep the
//! certificate that they began with.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use dhara_net::secret_file::{self, FileError};
use dhara_net::tls::{Acceptor, ClientAuth, Connector, Identity, Trust};

use crate::access::TokenKeys;
use crate::config::{Config, Demand, KeyFiles, TokenSettings};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// A certificate may be refused only because its time has not come.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);
const NO_NAME_CHECK: &str = "to go on with a certificate for another host, \
    --set ssl.endpoint.identification.algorithm= (empty)";

/// A value that one thread replaces. Clones share it.
#[derive(Clone)]
pub struct Slot<T>(Arc<RwLock<Option<T>>>);

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone> Slot<T> {
    pub fn get(&self) -> Option<T> {
        self.0.read().expect("a panic ends the process").clone()
    }

    pub(super) fn set(&self, value: T) {
        *self.0.write().expect("a panic ends the process") = Some(value);
    }
}

#[derive(Clone, Default)]
pub struct Keyring {
    /// For SSL listeners, and for SASL_SSL ones.
    pub acceptors: Slot<[Acceptor; 2]>,
    pub http: Slot<(Acceptor, Arc<Identity>)>,
    pub peers: Slot<(Acceptor, Connector)>,
    pub token_keys: Slot<TokenKeys>,
}

/// Puts some files in force, and says for how long they are valid.
type Load = Box<dyn Fn() -> Result<Option<Duration>>>;

struct Watch {
    what: &'static str,
    paths: Vec<PathBuf>,
    load: Load,
    /// What the files looked like when they were last read.
    stamps: Vec<Option<[i64; 4]>>,
    /// When to read them although they have not changed.
    due: Option<Instant>,
}

pub(super) struct Reloader {
    watches: Vec<Watch>,
    looked: Instant,
}

/// The hosts that a node's certificates must name.
pub(super) struct Hosts {
    pub for_clients: Vec<String>,
    pub for_peers: Option<String>,
}

impl Reloader {
    /// Whether [`Reloader::start`] will have anything to watch.
    pub fn is_needed(config: &Config) -> bool {
        config.has_tls_listener()
            || config.has_public_http()
            || config.security.peers.is_some()
            || config.settings.security.tokens.is_some()
    }

    /// Loads every file for the first time.
    pub fn start(config: &Config, mut hosts: Hosts, keyring: &Keyring) -> Result<Self> {
        let (options, settings) = (config.security.clone(), config.settings.security.clone());
        if !settings.checks_host_names {
            (hosts.for_clients, hosts.for_peers) = (Vec::new(), None);
        }
        let mut watches = Vec::new();
        if let Some(files) = options
            .identity
            .filter(|_| config.has_tls_listener() || config.has_public_http())
        {
            let (keyring, ca) = (keyring.clone(), options.client_ca.clone());
            let paths = [files.chain.clone(), files.key.clone()]
                .into_iter()
                .chain(ca.clone());
            warn_if_readable(&files.key);
            watches.push(Watch::start(
                "the certificates for clients",
                paths,
                move || {
                    let identity = identity(&files, &hosts.for_clients)?;
                    let trust = ca.as_deref().map(Trust::load).transpose()?;
                    keyring.acceptors.set(settings.client_auth.map(|demand| {
                        match (&trust, demand) {
                            (Some(trust), Demand::Required) => {
                                Acceptor::new(&identity, ClientAuth::Required(trust))
                            }
                            (Some(trust), Demand::Requested) => {
                                Acceptor::new(&identity, ClientAuth::Requested(trust))
                            }
                            _ => Acceptor::new(&identity, ClientAuth::None),
                        }
                    }));
                    let clients = (trust.as_ref()).map_or(ClientAuth::None, ClientAuth::Requested);
                    let left = identity.time_left()?;
                    keyring
                        .http
                        .set((Acceptor::new(&identity, clients), identity.into()));
                    Ok(Some(left))
                },
            )?);
        }
        if let Some((ca, files)) = options.peers {
            let slot = keyring.peers.clone();
            let paths = [files.chain.clone(), files.key.clone(), ca.clone()];
            warn_if_readable(&files.key);
            warn_if_shared(&ca, options.client_ca.as_deref());
            watches.push(Watch::start(
                "the certificates for peers",
                paths,
                move || {
                    let (identity, trust) = (
                        identity(&files, hosts.for_peers.as_slice())?,
                        Trust::load(&ca)?,
                    );
                    trust.check_peer(&identity)?;
                    let connector =
                        Connector::new(&trust, Some(&identity), settings.checks_host_names);
                    slot.set((
                        Acceptor::new(&identity, ClientAuth::Required(&trust)),
                        connector,
                    ));
                    Ok(Some(identity.time_left()?))
                },
            )?);
        }
        if let Some(tokens) = settings.tokens {
            let slot = keyring.token_keys.clone();
            watches.push(Watch::start(
                "the keys for tokens",
                [tokens.jwks_path()],
                move || {
                    slot.set(token_keys(&tokens)?);
                    Ok(None)
                },
            )?);
        }
        let looked = Instant::now();
        Ok(Self { watches, looked })
    }

    /// Reads the files that have changed, or if it `is_asked` to, all.
    pub fn poll(&mut self, is_asked: bool) {
        if !is_asked && self.looked.elapsed() < LOOK_INTERVAL {
            return;
        }
        self.looked = Instant::now();
        for watch in &mut self.watches {
            if is_asked
                || watch.stamps != stamps(&watch.paths)
                || watch.due.is_some_and(|due| due <= self.looked)
            {
                match watch.read() {
                    Ok(()) => tracing::info!("reloaded {}", watch.what),
                    Err(error) => tracing::error!(
                        "{error:#}. Until that is mended, {} stay as they were",
                        watch.what
                    ),
                }
            }
        }
    }
}

impl Watch {
    fn start(
        what: &'static str,
        paths: impl IntoIterator<Item = PathBuf>,
        load: impl Fn() -> Result<Option<Duration>> + 'static,
    ) -> Result<Self> {
        let mut watch = Self {
            what,
            paths: paths.into_iter().collect(),
            load: Box::new(load),
            stamps: Vec::new(),
            due: None,
        };
        watch.read().map(|()| watch)
    }

    /// Files are read again once they have expired, which puts that in the log.
    fn read(&mut self) -> Result<()> {
        (self.stamps, self.due) = (stamps(&self.paths), Some(Instant::now() + RETRY_INTERVAL));
        self.due = (self.load)()?.and_then(|left| Instant::now().checked_add(left + LOOK_INTERVAL));
        Ok(())
    }
}

/// Links are followed, since certbot and Kubernetes renew a file by moving one.
fn stamps(paths: &[PathBuf]) -> Vec<Option<[i64; 4]>> {
    let stamp = |it: std::fs::Metadata| {
        [
            it.ino().cast_signed(),
            it.len().cast_signed(),
            it.ctime(),
            it.ctime_nsec(),
        ]
    };
    paths
        .iter()
        .map(|path| path.metadata().ok().map(stamp))
        .collect()
}

fn identity(files: &KeyFiles, hosts: &[String]) -> Result<Identity> {
    let identity = Identity::load(&files.chain, &files.key)?;
    identity.check_for_server()?;
    match hosts.iter().try_for_each(|host| identity.check_host(host)) {
        Ok(()) => Ok(identity),
        Err(error) => anyhow::bail!("{error}. Advertise a host that it names, or {NO_NAME_CHECK}"),
    }
}

fn token_keys(settings: &TokenSettings) -> Result<TokenKeys> {
    let path = settings.jwks_path();
    let keys = TokenKeys::parse(&secret_file::read(&path)?, settings.clone());
    keys.map_err(|problem| FileError::new(&path, problem))
        .context("cannot check tokens")
}

pub(super) fn warn_if_readable(secret: &Path) {
    if secret
        .metadata()
        .is_ok_and(|it| it.is_file() && it.mode() & 0o004 != 0)
    {
        tracing::warn!(
            "every user of this host can read {secret:?}. Make it private with `chmod o-r`"
        );
    }
}

fn warn_if_shared(peer_ca: &Path, client_ca: Option<&Path>) {
    if let (Ok(for_peers), Some(Ok(for_clients))) =
        (Trust::load(peer_ca), client_ca.map(Trust::load))
        && for_peers.overlaps(&for_clients)
    {
        tracing::warn!(
            "--peer-tls-ca and --tls-client-ca share an authority, so a client's certificate can pass \
             for a node's, which no ACL binds. Give the nodes an authority of their own"
        );
    }
}
