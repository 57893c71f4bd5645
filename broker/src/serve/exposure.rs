//! Warnings at start, of a node that anyone on the network can use, or that nobody can.

use std::net::SocketAddr;

use dhara_replication::metadata::Scheme;

use crate::config::{Config, PeerTlsMode};

/// `bound` has the address of each listener, and `peer_port` that for other nodes.
pub(super) fn warnings(
    config: &Config,
    bound: &[SocketAddr],
    peer_port: Option<SocketAddr>,
) -> Vec<String> {
    let (options, settings) = (&config.security, &config.settings.security);
    let is_public = |address: &SocketAddr| !address.ip().to_canonical().is_loopback();
    let rights = match options.authorize {
        true => "do what User:ANONYMOUS may",
        false => "read, write and delete everything",
    };
    let mut warnings = Vec::new();
    for (listener, address) in config
        .listeners
        .iter()
        .zip(bound)
        .filter(|(_, it)| is_public(it))
    {
        warnings.extend(match listener.scheme {
            Scheme::SaslSsl => None,
            Scheme::Ssl if !config.admits_strangers_by(Scheme::Ssl) => None,
            Scheme::SaslPlaintext => Some(format!(
                "{address} has no TLS, so records, PLAIN passwords and tokens can be read on the network. Use SASL_SSL://"
            )),
            Scheme::Plaintext | Scheme::Ssl => Some(format!(
                "{address} is open to the network without authentication: whoever reaches it can {rights}. \
                 Use SASL_SSL://, or SSL:// with --tls-client-ca"
            )),
        });
    }
    let are_peers_checked =
        options.peers.is_some() && settings.peer_tls_mode == PeerTlsMode::Require;
    if let Some(address) = peer_port.filter(|it| is_public(it) && !are_peers_checked) {
        warnings.push(format!(
            "the peer port {address} is open to the network without authentication: whoever reaches it can \
             act as a node. Use --peer-tls-ca, with peer.tls.mode=require"
        ));
    }
    if options.identity.is_some()
        && !config.has_tls_listener()
        && !config.has_public_http()
        && options.peers.is_none()
    {
        warnings.push("--tls-cert is not used, since no --listen has SSL:// or SASL_SSL://".into());
    }
    if options.authorize && settings.super_users.is_empty() {
        warnings.push("--authorize without super.users: unless an ACL allows it already, nobody can grant any right".into());
    }
    warnings
}
