//! A command's connections to a cluster, and its patience with one that is changing leaders.

mod bootstrap;
mod groups;
mod place;
mod topics;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, Subcommand};
use dhara_net::client::{Connection, Error, SecurityArgs};
use kafka_protocol::ResponseError;

pub use self::bootstrap::Bootstrap;
use self::bootstrap::{CALL_TIMEOUT, Silence};
pub use self::groups::{Group, Offsets};
pub use self::place::Place;
pub use self::topics::{END, Partition, START, Topic};
use super::output::Output;
use crate::config::BOOTSTRAP_VARIABLE;

/// Outlasts a failover.
const PATIENCE: Duration = Duration::from_secs(15);
/// For a call that can be repeated. It outlasts the fencing of a frozen node, and doubles whenever it
/// runs out, in case the network is only slow.
const FIRST_TIMEOUT: Duration = Duration::from_secs(4);
const PAUSE: Duration = Duration::from_millis(100);
const HEADING: &str = "Connection";

#[derive(Debug, Args)]
pub struct Options {
    /// The client addresses of one or more nodes; the first that answers is used
    #[arg(
        short,
        long,
        global = true,
        help_heading = HEADING,
        env = BOOTSTRAP_VARIABLE,
        value_name = "HOST:PORT,...",
        value_delimiter = ',',
        default_value = "127.0.0.1:9092"
    )]
    bootstrap: Vec<String>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    security: SecurityArgs,
}

/// A command with subcommands, all of which need a cluster.
#[derive(Debug, Args)]
pub struct Client<A: Subcommand> {
    #[command(subcommand)]
    action: A,
    #[command(flatten)]
    options: Options,
}

impl<A: Subcommand> Client<A> {
    pub fn run<T>(self, run: fn(A, &mut Remote) -> Result<T>) -> Result<T> {
        run(self.action, &mut self.options.remote()?)
    }
}

pub struct Remote {
    pub bootstrap: Bootstrap,
    pub(super) output: Output,
    pub patience: Duration,
    /// Until some node has answered, silence is a wrong address and not worth waiting out.
    has_connected: bool,
    /// For the calls that are made now, and for those that can be repeated.
    timeout: Duration,
    short_timeout: Duration,
    any: Option<Connection>,
    by_address: BTreeMap<String, Connection>,
}

/// A failure that may pass if the same is tried again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Passing(pub String);

impl Options {
    pub fn remote(self) -> Result<Remote> {
        Ok(Remote {
            bootstrap: Bootstrap::new(self.bootstrap, self.security.load()?),
            output: Output { is_json: self.json },
            patience: PATIENCE,
            has_connected: false,
            timeout: CALL_TIMEOUT,
            short_timeout: FIRST_TIMEOUT,
            any: None,
            by_address: BTreeMap::new(),
        })
    }
}

/// The broker's error code, if that is what this is.
pub fn code_of(error: &anyhow::Error) -> Option<ResponseError> {
    error.downcast_ref::<Error>()?.code()
}

impl Remote {
    /// To whichever node answers.
    pub fn any(&mut self) -> Result<&mut Connection> {
        let connection = self
            .any
            .take()
            .map_or_else(|| self.bootstrap.connect(), Ok)?;
        self.has_connected = true;
        let connection = self.any.insert(connection);
        connection.set_timeout(self.timeout);
        Ok(connection)
    }

    pub fn at(&mut self, address: &str) -> Result<&mut Connection> {
        let connection = match self.by_address.entry(address.to_owned()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => place.insert(self.bootstrap.connect_to(address)?),
        };
        connection.set_timeout(self.timeout);
        Ok(connection)
    }

    /// Closes every connection, since any may be broken or have a reply on its way.
    pub fn hang_up(&mut self) {
        self.any = None;
        self.by_address.clear();
    }

    /// Tries again while the failure is one that a failover would explain.
    pub fn patiently<T>(&mut self, mut work: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let mut failing_since = None;
        loop {
            self.timeout = self.short_timeout;
            let result = work(self);
            self.timeout = CALL_TIMEOUT;
            match result {
                Err(error)
                    if self.may_pass(&error)
                        && failing_since.get_or_insert_with(Instant::now).elapsed()
                            < self.patience =>
                {
                    if let Some(Error::TimedOut { timeout, .. }) = error.downcast_ref() {
                        self.short_timeout = (*timeout * 2).clamp(self.short_timeout, CALL_TIMEOUT);
                    }
                    self.hang_up();
                    std::thread::sleep(PAUSE);
                }
                result => return result,
            }
        }
    }

    fn may_pass(&self, error: &anyhow::Error) -> bool {
        match error.downcast_ref::<Error>() {
            Some(
                Error::Connect { .. }
                | Error::Closed { .. }
                | Error::Io { .. }
                | Error::TimedOut { .. },
            ) => true,
            Some(refusal) => refusal.is_retriable(),
            None => error.is::<Passing>() || (error.is::<Silence>() && self.has_connected),
        }
    }
}
