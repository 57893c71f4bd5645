//! `crowd`: connections to one broker that are idle, or stop in the middle of a request.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};

use anyhow::{Context, Result};
use clap::Args;
use dhara_net::client::{Connection, Security};
use dhara_net::stream::Stream;
use serde::Serialize;

use super::TIMEOUT;
use crate::cli::notices::announce_measuring;
use crate::cli::{ClusterArgs, count};

/// What a half-sent request has sent. It claims twice as much, which is allowed before a login.
const SENT_BYTES: usize = 8000;

/// The opening of a TLS record that holds a handshake, before its length.
const TLS_HANDSHAKE: [u8; 3] = [0x16, 3, 1];

#[derive(Debug, Args)]
pub struct CrowdArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// How many. A quarter each send nothing, half of a first message, a whole login and then nothing,
    /// and a whole login and half of a request
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = count())]
    connections: u32,
}

#[derive(Debug, Serialize)]
pub struct Report {
    /// Closed by the broker before they had done their part.
    refused: u32,
    /// At the end.
    open: usize,
}

impl CrowdArgs {
    /// Holds them until standard input closes.
    pub fn run(&self) -> Result<Report> {
        dhara_tuning::raise_limits();
        let door = Door::find(&self.cluster)?;
        let mut streams = Vec::new();
        for number in 0..self.connections {
            streams.extend(door.enter(number)?);
        }
        let refused = self.connections - streams.len() as u32;
        announce_measuring();
        io::copy(&mut io::stdin(), &mut io::sink())?;
        streams.retain_mut(is_open);
        let open = streams.len();
        Ok(Report { refused, open })
    }
}

/// The one broker that the crowd goes to.
struct Door {
    name: String,
    address: SocketAddr,
    security: Security,
}

impl Door {
    fn find(cluster: &ClusterArgs) -> Result<Self> {
        let name = cluster.connect(TIMEOUT)?.address().to_owned();
        let answers = |it: &SocketAddr| TcpStream::connect_timeout(it, TIMEOUT).is_ok();
        let address = name.to_socket_addrs()?.find(answers);
        Ok(Self {
            address: address.with_context(|| format!("{name} no longer answers"))?,
            security: cluster.security.load()?,
            name,
        })
    }

    /// Opens a connection, which does its part. `None` if the broker closes it first.
    fn enter(&self, number: u32) -> Result<Option<Stream>> {
        let (logs_in, sends_half) = (number % 4 >= 2, number % 2 == 1);
        let mut stream: Stream = if logs_in {
            match Connection::connect_with(&self.name, &self.security, TIMEOUT) {
                Ok(connection) => connection.into_transport(),
                Err(_) => return Ok(None),
            }
        } else {
            let socket = TcpStream::connect_timeout(&self.address, TIMEOUT);
            (socket.with_context(|| format!("cannot open connection {number}"))?).into()
        };
        if !sends_half {
            return Ok(Some(stream));
        }
        let is_handshake = !logs_in && self.security.tls.is_some();
        let opening: &[u8] = if is_handshake {
            &TLS_HANDSHAKE
        } else {
            &[0; 2]
        };
        let claimed = (2 * SENT_BYTES as u16).to_be_bytes();
        let half = [opening, &claimed, &[0; SENT_BYTES]].concat();
        let sent = stream.write_all(&half).and_then(|()| stream.flush());
        Ok(sent.is_ok().then_some(stream))
    }
}

fn is_open(stream: &mut Stream) -> bool {
    let unblocked = stream.tcp().set_nonblocking(true);
    let read = unblocked.and_then(|()| stream.read(&mut [0]));
    read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}
