//! The listener that a client came by, and its counterparts on the other nodes.
//!
//! Two nodes' listeners correspond if they have the same scheme, and the same place among those of
//! that scheme.

use dhara_replication::metadata::{ACCESS_LEVEL, Endpoint, Image, Scheme};

#[derive(Clone, Copy)]
pub struct Entrance<'a> {
    pub node: i32,
    /// All of that node's listeners.
    pub endpoints: &'a [Endpoint],
    pub place: usize,
}

impl<'a> Entrance<'a> {
    /// The place of the listener that a node registers with. Releases that know of one listener speak
    /// only plain text.
    pub fn main(endpoints: &[Endpoint]) -> usize {
        let plain = endpoints
            .iter()
            .position(|it| it.scheme == Scheme::Plaintext);
        plain.unwrap_or(0)
    }

    pub fn scheme(self) -> Scheme {
        self.endpoints[self.place].scheme
    }

    /// Where the client is to reach a node, if that is registered and has such a listener.
    pub fn address_of(self, image: &'a Image, node: i32) -> Option<(&'a str, u16)> {
        let profile = &image.broker(node)?.profile;
        let theirs = match image.endpoints(node) {
            _ if node == self.node => self.endpoints,
            [] => {
                // Below that level nobody can tell of listeners, so the others are taken to be like us.
                let fits =
                    self.scheme() == Scheme::Plaintext || image.format_level() < ACCESS_LEVEL;
                return (fits && self.place == Self::main(self.endpoints))
                    .then_some((&profile.host, profile.port));
            }
            theirs => theirs,
        };
        let is_alike = |it: &&Endpoint| it.scheme == self.scheme();
        let rank = self.endpoints[..self.place].iter().filter(is_alike).count();
        (theirs.iter().filter(is_alike).nth(rank)).map(|it| (&*it.host, it.port))
    }
}
