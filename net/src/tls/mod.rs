//! TLS 1.2 and 1.3, by rustls: certificates and keys from PEM files, whom to trust, and sessions.

mod certificate;
mod files;
mod session;
#[cfg(test)]
mod tests;
mod trust;

use std::io;
use std::sync::{Arc, LazyLock};

use rustls::client::{Resumption, UnbufferedClientConnection};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::server::{NoServerSessionStorage, UnbufferedServerConnection};
use rustls::{ClientConfig, CommonState, ServerConfig};

use self::certificate::Certificate;
pub use self::files::Identity;
pub use self::session::Session;
pub use self::trust::Trust;
use self::trust::Verifier;

static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| rustls::crypto::aws_lc_rs::default_provider().into());

/// The subject of the certificate that the other end has proved to be its own.
pub fn peer_subject(connection: &CommonState) -> Option<String> {
    let leaf = connection.peer_certificates()?.first()?;
    Some(Certificate::parse(leaf).ok()?.subject())
}

/// What a server asks of its clients.
#[derive(Clone, Copy)]
pub enum ClientAuth<'a> {
    None,
    /// One that shows no certificate is let in, and one that shows a bad one is not.
    Requested(&'a Trust),
    Required(&'a Trust),
}

/// Starts the sessions of a server. It resumes none, so every client is checked against today's files.
#[derive(Clone, Debug)]
pub struct Acceptor(Arc<ServerConfig>);

impl Acceptor {
    pub fn new(identity: &Identity, clients: ClientAuth<'_>) -> Self {
        let builder = ServerConfig::builder_with_provider(Arc::clone(&PROVIDER))
            .with_safe_default_protocol_versions()
            .expect("the provider has them");
        let builder = match clients {
            ClientAuth::None => builder.with_no_client_auth(),
            ClientAuth::Requested(trust) | ClientAuth::Required(trust) => {
                let is_required = matches!(clients, ClientAuth::Required(_));
                builder.with_client_cert_verifier(Verifier::of_clients(trust, is_required))
            }
        };
        let mut config = builder.with_cert_resolver(identity.resolver());
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Self(config.into())
    }

    /// For a server that drives rustls by itself.
    pub fn config(&self) -> Arc<ServerConfig> {
        Arc::clone(&self.0)
    }

    pub fn session(&self) -> Box<Session> {
        let connection = UnbufferedServerConnection::new(Arc::clone(&self.0));
        Session::of_server(connection.expect("the configuration is valid"))
    }
}

/// Starts the sessions of a client.
#[derive(Clone, Debug)]
pub struct Connector(Arc<ClientConfig>);

impl Connector {
    /// Unless it `checks_names`, it takes a certificate for any host from those that it trusts.
    pub fn new(trust: &Trust, identity: Option<&Identity>, checks_names: bool) -> Self {
        let builder = ClientConfig::builder_with_provider(Arc::clone(&PROVIDER))
            .with_safe_default_protocol_versions()
            .expect("the provider has them")
            .dangerous()
            .with_custom_certificate_verifier(Verifier::of_servers(trust, checks_names));
        let mut config = match identity {
            Some(identity) => builder.with_client_cert_resolver(identity.resolver()),
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        Self(config.into())
    }

    /// For the server at `HOST:PORT`.
    pub fn session(&self, address: &str) -> io::Result<Box<Session>> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let name = name.map_err(io::Error::other)?;
        let connection = UnbufferedClientConnection::new(Arc::clone(&self.0), name);
        Session::of_client(connection.map_err(io::Error::other)?)
    }
}
