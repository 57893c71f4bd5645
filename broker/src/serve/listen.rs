//! Binds the client port and the peer port, and works out the addresses that others are told to use.

use std::io;
use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Result, bail};
use dhara_net::client::host_and_port;

use crate::config::Peering;

/// The kernel closes a killed broker's port a moment after the process has gone.
const TRIES: u32 = 250;
const PAUSE: Duration = Duration::from_millis(2);

/// Binds the address that `flag` sets.
pub fn bind(address: &str, flag: &str) -> Result<TcpListener> {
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
pub fn advertised(listen: &str, listener: &TcpListener) -> io::Result<(String, u16)> {
    let bound = listener.local_addr()?;
    let host = match bound.ip().is_unspecified() {
        true => rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned(),
        false => (listen.rsplit_once(':').map_or(listen, |(host, _)| host))
            .trim_matches(['[', ']'])
            .to_owned(),
    };
    Ok((host, bound.port()))
}

/// Where peers find this node. In place of a wildcard that is its entry in `--voters`, or else the
/// host that clients are told.
pub fn peer_address(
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
