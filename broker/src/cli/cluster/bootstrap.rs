//! Finding a node that answers.

use std::time::Duration;

use anyhow::{Result, bail};
use dhara_net::client::{Connection, Error, Node, Security};

/// A frozen node accepts connections, and must not hold up the search for long.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than a node takes to find that there is no quorum.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// Client addresses, in the order in which to try them.
pub(super) struct Bootstrap {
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
        Connection::connect_with(address, &self.security, CONNECT_TIMEOUT)
    }

    /// Adds the cluster's other nodes, for when those that were given go away.
    pub fn learn(&mut self, nodes: &[Node]) {
        for node in nodes {
            if !self.addresses.contains(&node.address) {
                self.addresses.push(node.address.clone());
            }
        }
    }

    pub fn connect(&self) -> Result<Connection> {
        let mut failures = String::new();
        for address in &self.addresses {
            match self.connect_to(address) {
                Ok(mut connection) => {
                    connection.set_timeout(CALL_TIMEOUT);
                    return Ok(connection);
                }
                Err(error @ Error::Closed { .. }) => {
                    failures +=
                        &format!("\n  {error}, as a node does until it has reached a quorum");
                }
                Err(error @ Error::Refused { .. }) => return Err(error.into()),
                Err(error) => failures += &format!("\n  {error}"),
            }
        }
        bail!("no node answers; --bootstrap takes the client addresses of one or more:{failures}")
    }
}
