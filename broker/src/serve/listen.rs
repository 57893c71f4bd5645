//! Binds the client port, and works out the address that clients are told to use.

use std::io;
use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Result, bail};

/// The kernel closes a killed broker's port a moment after the process has gone.
const TRIES: u32 = 250;
const PAUSE: Duration = Duration::from_millis(2);

pub fn bind(address: &str) -> Result<TcpListener> {
    let mut tries = 1;
    loop {
        match TcpListener::bind(address) {
            Ok(listener) => return Ok(listener),
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => bail!(
                "cannot listen on {address}: {error}. \
                 Give --listen an address of this host and a port that you may use"
            ),
            Err(_) if tries == TRIES => bail!(
                "cannot listen on {address}: the address is already in use. \
                 Stop the program that has the port, or choose another with --listen"
            ),
            Err(_) => tries += 1,
        }
        std::thread::sleep(PAUSE);
    }
}

/// The host as `--listen` has it, but never a wildcard, and the port that was bound.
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
