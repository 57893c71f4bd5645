//! Whether connections between nodes have TLS.
//!
//! A running cluster turns it on in three rounds of restarts: every node accepts it, then every node
//! dials with it, and then every node requires it.

use std::io::{self, ErrorKind};

use dhara_net::stream::Stream;
use dhara_net::tls::{Acceptor, Connector};

use crate::config::PeerTlsMode;
use crate::serve::keyring::Slot;

/// The first byte of a TLS connection, and of no greeting.
const HANDSHAKE_RECORD: u8 = 0x16;

pub struct PeerTls {
    /// Empty if the node has no certificate for peers.
    pub keys: Slot<(Acceptor, Connector)>,
    pub mode: PeerTlsMode,
}

impl PeerTls {
    pub(super) fn dial(&self, stream: &mut Stream, address: &str) -> io::Result<()> {
        if let Some((_, connector)) = self.keys.get().filter(|_| self.mode != PeerTlsMode::Accept) {
            stream.start_tls(connector.session(address)?);
        }
        Ok(())
    }

    /// Decides by an accepted connection's first byte.
    pub(super) fn accept(&self, stream: &mut Stream) -> io::Result<()> {
        let mut first = [0];
        if stream.tcp().peek(&mut first)? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let refusal = match (first == [HANDSHAKE_RECORD], self.keys.get()) {
            (true, Some((acceptor, _))) => {
                stream.start_tls(acceptor.session());
                return Ok(());
            }
            (true, None) => "it speaks TLS, and this node has no --peer-tls-ca",
            (false, Some(_)) if self.mode == PeerTlsMode::Require => {
                "it does not speak TLS, which this node requires"
            }
            (false, _) => return Ok(()),
        };
        Err(io::Error::new(ErrorKind::InvalidData, refusal))
    }
}
