//! What can stop a start here. Each message is whole, and names the cure where there is one.

use std::io;

/// A host or a profile that the broker cannot run with.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The kernel would not say what this process may use.
    #[error("cannot read {what}: {cause}")]
    Host {
        /// What was wanted, and from where.
        what: String,
        /// The kernel's answer.
        cause: io::Error,
    },
    /// The name is neither a built-in profile nor a readable file.
    #[error("cannot load the profile `{name}`: {cause}; {cure}")]
    NoProfile {
        /// As the operator gave it.
        name: String,
        /// Why it could not be read as a file.
        cause: io::Error,
        /// What to give instead.
        cure: String,
    },
    /// A line of a profile is wrong, in itself or for this host.
    #[error("profile {name}, line {line}: {fault}; {cure}")]
    Profile {
        /// The profile's name or path.
        name: String,
        /// Counted from 1.
        line: usize,
        /// What is wrong.
        fault: String,
        /// What to write instead.
        cure: String,
    },
    /// The number of shards asked for is out of range.
    #[error("cannot run {0} shards; ask for 1 to {max}", max = crate::MAX_SHARDS)]
    ShardCount(usize),
    /// The host does not let this process use io_uring as the broker needs to.
    #[error("io_uring is unavailable: {cause}; {cure}")]
    IoUring {
        /// What stands in the way.
        cause: String,
        /// How to remove it.
        cure: &'static str,
        /// The cure as a line for a root shell, if it can be one.
        command: Option<&'static str>,
    },
}
