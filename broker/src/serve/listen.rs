//! Binds the ports for clients, peers and HTTP, and works out the addresses that others are told to use.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use dhara_net::client::host_and_port;
use dhara_replication::metadata::{Endpoint, Scheme};

use super::keyring::Hosts;
use crate::access::Entrance;
use crate::config::{Config, Http, Peering};

/// The kernel closes a killed broker's port a moment after the process has gone.
const TRIES: u32 = 250;
const PAUSE: Duration = Duration::from_millis(2);

/// A node's bound ports.
pub struct Ports {
    /// This and the next two are in the order of `--listen`.
    pub listeners: Vec<TcpListener>,
    pub bound: Vec<SocketAddr>,
    pub endpoints: Vec<Endpoint>,
    /// With where other nodes find it.
    pub peer: Option<(TcpListener, String)>,
    pub http: Option<TcpListener>,
}

impl Ports {
    pub fn bind(config: &Config) -> Result<Self> {
        let (mut listeners, mut bound, mut endpoints) = (Vec::new(), Vec::new(), Vec::new());
        for wanted in &config.listeners {
            let (listener, scheme) = (bind(&wanted.bind, "--listen")?, wanted.scheme);
            let (host, port) = match wanted.advertise.clone() {
                Some(address) => address,
                None => advertised(&wanted.bind, &listener)?,
            };
            endpoints.push(Endpoint { scheme, host, port });
            bound.push(listener.local_addr()?);
            listeners.push(listener);
        }
        let mut peer = None;
        if let Some(peering) = &config.peering {
            let (listener, main) = (
                bind(&peering.listen, "--peer-listen")?,
                &endpoints[Entrance::main(&endpoints)],
            );
            let address = peer_address(peering, &listener, config.node_id, &main.host)?;
            peer = Some((listener, address));
        }
        Ok(Self {
            listeners,
            bound,
            endpoints,
            peer,
            http: config.http.as_ref().map_or(Ok(None), bind_http)?,
        })
    }

    pub fn certified_hosts(&self) -> Hosts {
        let with_tls = self.endpoints.iter().filter(|it| it.scheme.has_tls());
        Hosts {
            for_clients: with_tls.map(|it| it.host.clone()).collect(),
            for_peers: self
                .peer
                .as_ref()
                .map(|(_, address)| host_of(address).to_owned()),
        }
    }

    /// For the log: where each listener is bound, and what it is advertised as.
    pub fn descriptions(&self) -> Vec<String> {
        let describe = |(bound, it): (&SocketAddr, &Endpoint)| {
            let scheme = match it.scheme {
                Scheme::Plaintext => String::new(),
                scheme => format!("{}://", scheme.name()),
            };
            format!(
                "{bound} and advertised as {scheme}{}",
                host_and_port(&it.host, it.port.into())
            )
        };
        self.bound
            .iter()
            .zip(&self.endpoints)
            .map(describe)
            .collect()
    }
}

fn host_of(address: &str) -> &str {
    (address.rsplit_once(':').map_or(address, |(host, _)| host)).trim_matches(['[', ']'])
}

fn bind_http(
    Http {
        bind: address,
        is_default,
        is_public,
    }: &Http,
) -> Result<Option<TcpListener>> {
    if *is_default {
        let warn = |error: &io::Error| {
            tracing::warn!(
                "there is no console and no metrics, since {address} cannot be bound: {error}. \
                 Choose another port with --http, or give --http off"
            );
        };
        return Ok(TcpListener::bind(address).inspect_err(warn).ok());
    }
    let listener = bind(address, "--http")?;
    let bound = listener.local_addr()?.ip().to_canonical();
    ensure!(
        *is_public || bound.is_loopback(),
        "--http {address} leads to {bound}, which is not loopback. Give an address"
    );
    Ok(Some(listener))
}

/// Binds the address that `flag` sets.
fn bind(address: &str, flag: &str) -> Result<TcpListener> {
    let mut tries = 1;
    loop {
        match TcpListener::bind(address) {
            Ok(listener) => return Ok(listener),
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => bail!(
                "cannot listen on {address}: {error}. \
                 Give {flag} an address of this host and a port that you may use"
            ),
            Err(_) if tries == TRIES => bail!(
                "cannot listen on {address}: the address is already in use. \
                 Stop the program that has the port, or choose another with {flag}"
            ),
            Err(_) => tries += 1,
        }
        std::thread::sleep(PAUSE);
    }
}

/// The host as `listen` has it, but never a wildcard, and the port that was bound.
fn advertised(listen: &str, listener: &TcpListener) -> io::Result<(String, u16)> {
    let bound = listener.local_addr()?;
    let host = match bound.ip().is_unspecified() {
        true => rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned(),
        false => host_of(listen).to_owned(),
    };
    Ok((host, bound.port()))
}

/// Where peers find this node. In place of a wildcard that is its entry in `--voters`, or else the
/// host that clients are told.
fn peer_address(
    peering: &Peering,
    listener: &TcpListener,
    node_id: i32,
    client_host: &str,
) -> io::Result<String> {
    let is_wildcard = listener.local_addr()?.ip().is_unspecified();
    let (host, port) = advertised(&peering.listen, listener)?;
    Ok(match peering.entry(node_id) {
        Some(entry) if is_wildcard => entry.to_owned(),
        None if is_wildcard => host_and_port(client_host, port.into()),
        _ => host_and_port(&host.to_ascii_lowercase(), port.into()),
    })
}
