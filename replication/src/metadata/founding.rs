//! The name by which nodes know which history of their cluster they share.
//!
//! A refounded cluster keeps its id, but its metadata no longer continues that of the old voters,
//! so the two must never meet. Its name is then `ID+EPOCH+NONCE`, and before that the id alone. A
//! release that knows nothing of this sees two clusters, and so keeps them apart as well.

const SEPARATOR: char = '+';

/// Of two foundings of one cluster, the greater is the later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Founding<'a> {
    pub cluster_id: &'a str,
    /// Above every leader epoch of the foundings before it, and the lowest of its own.
    pub epoch: i32,
    /// Tells apart two that were made in one second.
    pub nonce: u32,
}

impl<'a> Founding<'a> {
    /// A name may come from a stranger, so any text is some founding's.
    pub fn parse(name: &'a str) -> Self {
        let refounded = || {
            let (cluster_id, rest) = name.split_once(SEPARATOR)?;
            let (epoch, nonce) = rest.split_once(SEPARATOR)?;
            Some((cluster_id, epoch.parse().ok()?, nonce.parse().ok()?))
        };
        let (cluster_id, epoch, nonce) = refounded().unwrap_or((name, 0, 0));
        Self {
            cluster_id,
            epoch,
            nonce,
        }
    }

    pub fn name(self) -> String {
        match self.epoch {
            0 => self.cluster_id.to_owned(),
            epoch => format!(
                "{}{SEPARATOR}{epoch}{SEPARATOR}{}",
                self.cluster_id, self.nonce
            ),
        }
    }
}
