//! The process's limits on open files and locked memory.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The soft limits in force. `u64::MAX` means no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// `ulimit -n`.
    pub open_files: u64,
    /// `ulimit -l`, in bytes. io_uring's rings and registered buffers may count against it.
    pub memlock_bytes: u64,
}

/// Raises both soft limits to their hard limits, which needs no privilege.
pub fn raise_limits() -> Limits {
    Limits {
        open_files: raise(Resource::Nofile),
        memlock_bytes: raise(Resource::Memlock),
    }
}

fn raise(resource: Resource) -> u64 {
    let Rlimit { current, maximum } = getrlimit(resource);
    // A sandbox may forbid even this. The broker then works within the limit that it has.
    let raised = setrlimit(
        resource,
        Rlimit {
            current: maximum,
            maximum,
        },
    )
    .is_ok();
    if raised { maximum } else { current }.unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lowered_soft_limit_is_raised_to_the_hard_one() {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let hard = maximum.expect("Linux always bounds open files");
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(hard - 1),
                maximum,
            },
        )
        .unwrap();

        let limits = raise_limits();
        assert_eq!(
            (limits.open_files, getrlimit(Resource::Nofile).current),
            (hard, maximum)
        );
        assert_eq!(
            limits.memlock_bytes,
            getrlimit(Resource::Memlock).maximum.unwrap_or(u64::MAX)
        );
    }
}
