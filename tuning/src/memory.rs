//! Which NUMA node a thread's memory comes from, and whether the process has huge pages.

use std::io;

use libc::c_ulong;
use serde::Serialize;

/// The most nodes that Linux can be built for.
const NODE_LIMIT: usize = 1024;
const WORD_BITS: usize = c_ulong::BITS as usize;

/// How firmly a thread's memory is kept on its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryPolicy {
    /// Other nodes serve once this one is full.
    Prefer,
    /// No other node serves.
    Bind,
}

impl MemoryPolicy {
    /// Applies to pages that the calling thread touches first, from now on. Threads that it starts
    /// later inherit the policy, and so do its io_uring workers.
    #[expect(unsafe_code, reason = "neither rustix nor nix wraps set_mempolicy")]
    pub fn apply_to_current_thread(self, node: usize) -> io::Result<()> {
        let mut mask: [c_ulong; NODE_LIMIT / WORD_BITS] = [0; _];
        let word = mask.get_mut(node / WORD_BITS);
        *word.ok_or(io::ErrorKind::InvalidInput)? = 1 << (node % WORD_BITS);
        let mode = match self {
            Self::Prefer => libc::MPOL_PREFERRED,
            Self::Bind => libc::MPOL_BIND,
        };
        // SAFETY: the kernel only reads the mask, and one bit fewer than the count that it is given.
        let status =
            unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), NODE_LIMIT + 1) };
        match status {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// Whether the process has transparent huge pages, or why not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HugePages {
    /// The allocator asks for them for the whole heap, which holds the shards' pools.
    On,
    /// The profile says no.
    Off,
    /// Part-used ones would take the process past its memory limit.
    TooLittleMemory,
    /// They are wanted, but the host has turned them off.
    Denied,
}

impl HugePages {
    /// Huge pages make writes cheaper, but part-used ones cost each shard tens of megabytes.
    pub(crate) const FROM_SHARD_BYTES: u64 = 384 << 20;

    /// Applies to the whole process, for memory that it has yet to touch.
    pub fn apply(self) {
        if self != Self::On {
            // A kernel that refuses has none.
            let _ = rustix::thread::disable_transparent_huge_pages(true);
        }
    }
}

impl std::fmt::Display for HugePages {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mebibytes = Self::FROM_SHARD_BYTES >> 20;
        match self {
            Self::On => write!(f, "on"),
            Self::Off => write!(f, "off, as the profile asks"),
            Self::TooLittleMemory => write!(f, "off, as a shard has less than {mebibytes} MiB"),
            Self::Denied => write!(f, "off, as the host denies them"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_does_not_exist_is_an_error() {
        for node in [NODE_LIMIT - 1, NODE_LIMIT, usize::MAX] {
            assert!(MemoryPolicy::Bind.apply_to_current_thread(node).is_err());
        }
    }
}
