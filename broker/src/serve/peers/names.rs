//! Turns peer addresses into socket addresses without blocking.
//!
//! A host name is looked up on a thread of its own, and again whenever it is dialled. Meanwhile the
//! last answer serves, so a name server that is slow or down cuts no peer off.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::thread::JoinHandle;

const REFRESH_MS: u64 = 500;
const FORGET_MS: u64 = 3_600_000;
const MAX_NAMES: usize = 2048;
const MAX_LOOKUPS: usize = 8;
const MAX_ADDRESSES: usize = 4;

type Lookup = JoinHandle<io::Result<Vec<SocketAddr>>>;

#[derive(Default)]
struct Name {
    addresses: Vec<SocketAddr>,
    failure: Option<String>,
    due_ms: u64,
}

pub struct Names {
    names: HashMap<Arc<str>, Name>,
    lookups: Vec<(Arc<str>, Lookup)>,
}

impl Names {
    pub fn new() -> Self {
        Self {
            names: HashMap::new(),
            lookups: Vec::new(),
        }
    }

    /// The addresses to try, in order. There are none while the first lookup is under way.
    pub fn resolve(&mut self, address: &Arc<str>, now_ms: u64) -> io::Result<Vec<SocketAddr>> {
        if let Ok(literal) = address.parse() {
            return Ok(vec![literal]);
        }
        self.collect();
        (self.names).retain(|_, name| now_ms < name.due_ms + FORGET_MS);
        if self.names.len() >= MAX_NAMES {
            self.names.clear();
        }
        let name = self.names.entry(Arc::clone(address)).or_default();
        if name.due_ms <= now_ms
            && self.lookups.len() < MAX_LOOKUPS
            && self.lookups.iter().all(|(asked, _)| asked != address)
        {
            name.due_ms = now_ms + REFRESH_MS;
            let asked = Arc::clone(address);
            let look_up = move || Ok(asked.to_socket_addrs()?.take(MAX_ADDRESSES).collect());
            let thread = std::thread::Builder::new().name("lookup".into());
            (self.lookups).push((Arc::clone(address), thread.spawn(look_up)?));
        }
        match &name.failure {
            Some(failure) if name.addresses.is_empty() => Err(io::Error::other(failure.clone())),
            _ => Ok(name.addresses.clone()),
        }
    }

    fn collect(&mut self) {
        for (address, lookup) in (self.lookups).extract_if(.., |(_, lookup)| lookup.is_finished()) {
            let name = self.names.entry(address).or_default();
            match lookup.join().expect("a panic ends the process") {
                Ok(addresses) => name.addresses = addresses,
                Err(error) => name.failure = Some(error.to_string()),
            }
        }
    }
}
