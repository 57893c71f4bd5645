//! `crowd`: connections to one broker that are idle, or stop in the middle of a request.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

use anyhow::{Context, Result};
use clap::Args;
use dhara_net::client::Connection;
use dhara_net::stream::Stream;
use serde::Serialize;

use super::TIMEOUT;
use crate::cli::notices::announce_measuring;
use crate::cli::{ClusterArgs, count};
use crate::topic::allow_all_descriptors;

/// What a half-sent request has sent. It claims twice as much, which is allowed before a login.
const SENT_BYTES: usize = 8000;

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
        allow_all_descriptors();
        let (security, name) = (
            self.cluster.security.load()?,
            self.cluster.connect(TIMEOUT)?.address().to_owned(),
        );
        let address = name
            .to_socket_addrs()?
            .find(|it| TcpStream::connect_timeout(it, TIMEOUT).is_ok());
        let address = address.with_context(|| format!("{name} no longer answers"))?;
        let [.., high, low] = (2 * SENT_BYTES).to_be_bytes();
        let half = |header: &[u8]| [header, &[0; SENT_BYTES]].concat();
        let (half_request, half_record) =
            (half(&[0, 0, high, low]), half(&[0x16, 3, 1, high, low]));
        let half_first = if security.tls.is_some() {
            &half_record
        } else {
            &half_request
        };
        let (mut streams, mut refused) = (Vec::new(), 0);
        for number in 0..self.connections {
            let (mut stream, bytes): (Stream, _) = if number % 4 < 2 {
                let stream = TcpStream::connect_timeout(&address, TIMEOUT);
                (
                    stream
                        .with_context(|| format!("cannot open connection {number}"))?
                        .into(),
                    half_first,
                )
            } else if let Ok(connection) = Connection::connect_with(&name, &security, TIMEOUT) {
                (connection.into_transport(), &half_request)
            } else {
                refused += 1;
                continue;
            };
            match number.is_multiple_of(2)
                || stream
                    .write_all(bytes)
                    .and_then(|()| stream.flush())
                    .is_ok()
            {
                true => streams.push(stream),
                false => refused += 1,
            }
        }
        announce_measuring();
        io::copy(&mut io::stdin(), &mut io::sink())?;
        let is_open = |stream: &mut Stream| {
            let read = stream
                .tcp()
                .set_nonblocking(true)
                .and_then(|()| stream.read(&mut [0]));
            read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        };
        streams.retain_mut(is_open);
        Ok(Report {
            refused,
            open: streams.len(),
        })
    }
}
