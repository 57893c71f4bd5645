//! Whom the HTTP port answers, and what each may see.
//!
//! Nobody sees a name or a record here that Kafka's protocol would keep from them. On loopback, a
//! viewer who does not log in also gets the figures of the nodes.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use dhara_net::sasl::{self, Mechanism, Scram};
use dhara_net::tls::Acceptor;
use dhara_replication::metadata::{Access, Acls, Image, Operation, Scheme};
use hyper::header::{AUTHORIZATION, HOST};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

use crate::access::sasl::{Failure, check_password};
use crate::access::{Caller, On};
use crate::config::{Config, Demand, is_loopback};
use crate::serve::Keyring;
use crate::shard::Node;

/// Checking a password takes milliseconds, and a console asks every two seconds.
const MAX_REMEMBERED: usize = 64;

pub struct Guard {
    pub is_public: bool,
    keyring: Keyring,
    allowed_hosts: Vec<String>,
    doors: Doors,
    /// Signs what is remembered, so that no password is. A process's first random key takes a tenth
    /// of a second, which a start must not wait for.
    key: OnceCell<[u8; 32]>,
    /// Users by their signed headers, and the metadata by which they were right.
    remembered: RefCell<(Access, HashMap<Vec<u8>, String>)>,
}

/// The ways in that the node's Kafka listeners have. One that admits strangers has them all.
struct Doors {
    strangers: bool,
    certificates: bool,
    passwords: bool,
    tokens: bool,
    /// A password or a token counts only beside a certificate.
    secrets_need_certificate: bool,
}

impl Doors {
    fn of(config: &Config) -> Self {
        let has = |scheme| config.listeners.iter().any(|it| it.scheme == scheme);
        let settings = &config.settings.security;
        let strangers = (config.listeners.iter()).any(|it| config.admits_strangers_by(it.scheme));
        let takes = |is_token| {
            (strangers || has(Scheme::SaslPlaintext) || has(Scheme::SaslSsl))
                && (settings.mechanisms.iter())
                    .any(|it| (*it == Mechanism::OAuthBearer) == is_token)
        };
        Self {
            strangers,
            certificates: (strangers || has(Scheme::Ssl))
                && settings.client_auth[0] != Demand::None,
            passwords: takes(false),
            tokens: takes(true),
            secrets_need_certificate: !strangers
                && !has(Scheme::SaslPlaintext)
                && settings.client_auth[1] == Demand::Required,
        }
    }
}

/// What a connection shows of its other end.
pub struct Client {
    pub address: IpAddr,
    /// Of its certificate.
    pub subject: Option<String>,
}

pub struct Viewer {
    pub user: Option<String>,
    rights: Rights,
    is_local: bool,
}

enum Rights {
    All,
    None,
    By(Caller, Acls),
}

impl Guard {
    pub fn new(config: &Config, keyring: Keyring) -> Self {
        let hosts = config.settings.http_allowed_hosts.split(',');
        Self {
            is_public: config.has_public_http(),
            keyring,
            allowed_hosts: hosts.map(|it| it.trim().to_ascii_lowercase()).collect(),
            doors: Doors::of(config),
            key: OnceCell::new(),
            remembered: RefCell::default(),
        }
    }

    /// There is one if, and only if, the port is public.
    pub fn acceptor(&self) -> Option<Acceptor> {
        (self.is_public).then(|| self.keyring.http.get().expect("it was loaded at start").0)
    }

    /// A page of another site can point its own name at this port, and then read what it answers.
    pub fn knows_host(&self, request: &Parts) -> bool {
        let mut given = request.headers.get_all(HOST).iter();
        let (Some(given), None) = (given.next(), given.next()) else {
            return false;
        };
        let parsed = Authority::try_from(given.as_bytes()).ok();
        let Some(authority) = parsed.filter(|it| !it.as_str().contains('@')) else {
            return false;
        };
        let host = authority
            .host()
            .trim_matches(['[', ']'])
            .to_ascii_lowercase();
        let is_certified =
            || (self.keyring.http.get()).is_some_and(|it| it.1.check_host(&host).is_ok());
        is_loopback(&host)
            || (!host.is_empty() && self.allowed_hosts.contains(&host))
            || (self.is_public && (host.parse::<IpAddr>().is_ok() || is_certified()))
    }

    /// Who is asking. Wrong credentials are an error, even where none are needed.
    pub fn viewer(
        &self,
        request: &Parts,
        client: &Client,
        (node, image): (&Node, &Arc<Image>),
    ) -> Result<Viewer, Failure> {
        let user = match request.headers.get(AUTHORIZATION) {
            Some(_) if self.doors.secrets_need_certificate && client.subject.is_none() => {
                return Err(Failure::Protocol(
                    "this node also needs a client certificate",
                ));
            }
            Some(header) => Some(self.log_in(header.as_bytes(), image.access())?),
            None => client.subject.clone().filter(|_| self.doors.certificates),
        };
        let caller = Caller::new(user.as_deref(), client.address);
        let mut super_users = node.settings.security.super_users.iter();
        let rights = if user.is_none() && (self.is_public || !self.doors.strangers) {
            Rights::None
        } else if node.authorizes && !super_users.any(|it| it == caller.principal()) {
            Rights::By(caller, image.access().acls.clone())
        } else {
            Rights::All
        };
        let is_local = !self.is_public;
        Ok(Viewer {
            user,
            rights,
            is_local,
        })
    }

    fn log_in(&self, header: &[u8], access: &Access) -> Result<String, Failure> {
        const UNKNOWN: Failure =
            Failure::Protocol("the Authorization header is neither Basic nor Bearer");
        let parts = str::from_utf8(header)
            .ok()
            .and_then(|it| it.split_once(' '));
        let (scheme, secret) = parts.ok_or(UNKNOWN)?;
        if scheme.eq_ignore_ascii_case("bearer") {
            let keys = self.keyring.token_keys.get().filter(|_| self.doors.tokens);
            let keys = keys.ok_or(Failure::Token("this node takes no tokens"))?;
            return Ok(keys.check(secret.trim()).map_err(Failure::Token)?.0);
        }
        if !self.doors.passwords {
            return Err(Failure::Protocol("this node takes no passwords"));
        }
        let (known, users) = &mut *self.remembered.borrow_mut();
        if !known.credentials.ptr_eq(&access.credentials) || users.len() >= MAX_REMEMBERED {
            (*known, *users) = (access.clone(), HashMap::new());
        }
        let signed = Scram::Sha256.sign(self.key.get_or_init(sasl::random_key), header);
        if let Some(user) = users.get(&signed) {
            return Ok(user.clone());
        }
        let pair = STANDARD
            .decode(secret.trim())
            .ok()
            .and_then(|it| String::from_utf8(it).ok());
        let pair = pair
            .filter(|_| scheme.eq_ignore_ascii_case("basic"))
            .ok_or(UNKNOWN)?;
        let (user, password) = pair.split_once(':').ok_or(UNKNOWN)?;
        check_password(user, password, access)?;
        users.insert(signed, user.to_owned());
        Ok(user.to_owned())
    }
}

impl Viewer {
    pub fn may(&self, operation: Operation, on: On<'_>) -> bool {
        match &self.rights {
            Rights::All => true,
            Rights::None => false,
            Rights::By(caller, acls) => caller.may(acls, operation, on),
        }
    }

    pub fn sees_nodes(&self) -> bool {
        self.is_local || self.may(Operation::Describe, On::Cluster)
    }

    pub fn sees_topic(&self, name: &str) -> bool {
        self.may(Operation::Describe, On::Topic(name))
    }

    pub fn sees_group(&self, id: &str) -> bool {
        self.may(Operation::Describe, On::Group(id))
    }

    pub fn is_limited(&self) -> bool {
        !matches!(self.rights, Rights::All)
    }
}
