//! Finding a node that answers.

use std::time::Duration;

use anyhow::Result;
use dhara_net::client::{Connection, Error, Security};

/// A frozen node accepts connections, and must not hold up the search for long.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than a node takes to find that there is no quorum.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[error("no node answers; --bootstrap takes the client addresses of one or more:{0}")]
pub(super) struct Silence(String);

/// Client addresses, in the order in which to try them.
#[derive(Clone)]
pub struct Bootstrap {
    addresses: Vec<String>,
    security: Security,
}

impl Bootstrap {
    pub fn new(addresses: Vec<String>, security: Security) -> Self {
        let addresses = addresses.iter().map(|it| it.trim().to_owned()).collect();
        Self {
            addresses,
            security,
        }
    }

    pub fn connect_to(&self, address: &str) -> Result<Connection, Error> {
        let mut connection = Connection::connect_with(address, &self.security, CONNECT_TIMEOUT)?;
        connection.set_timeout(CALL_TIMEOUT);
        Ok(connection)
    }

    /// Adds the cluster's other nodes, for when those that were given go away.
    pub fn learn<'a>(&mut self, addresses: impl IntoIterator<Item = &'a String>) {
        for address in addresses {
            if !self.addresses.contains(address) {
                self.addresses.push(address.clone());
            }
        }
    }

    pub fn connect(&self) -> Result<Connection> {
        let mut failures = String::new();
        for address in &self.addresses {
            match self.connect_to(address) {
                Ok(connection) => return Ok(connection),
                Err(error @ Error::Closed { .. }) => {
                    failures += &format!(
                        "\n  {error}, as a node does until it has reached a quorum, and as a TLS listener does without --tls"
                    );
                }
                Err(error @ Error::Refused { .. }) => return Err(error.into()),
                Err(error) => failures += &format!("\n  {error}"),
            }
        }
        Err(Silence(failures).into())
    }
}
