//! Finding out before the shards start whether this process may use io_uring, and if not, why.
//!
//! The kernel gives the same error for very different causes, so the diagnosis also looks at the
//! host's settings.

use std::io;
use std::path::Path;

use io_uring::{IoUring, Probe, opcode};
use rustix::io::Errno;

use crate::Error;
use crate::tree::Tree;

const NEEDED: [(&str, u8); 7] = [
    ("openat", opcode::OpenAt::CODE),
    ("read", opcode::Read::CODE),
    ("writev", opcode::Writev::CODE),
    ("fsync", opcode::Fsync::CODE),
    ("fallocate", opcode::Fallocate::CODE),
    ("splice", opcode::Splice::CODE),
    ("fadvise", opcode::Fadvise::CODE),
];

const ENABLE: &str = "sysctl -w kernel.io_uring_disabled=0";
const NEWER_KERNEL: &str = "run Linux 5.8 or later, built with CONFIG_IO_URING";
const ALLOW_SYSCALLS: &str = "allow io_uring_setup, io_uring_enter and io_uring_register in the \
    seccomp profile or systemd's SystemCallFilter, or run Docker with \
    `--security-opt seccomp=unconfined`";

/// Makes a ring, enters it, and asks whether it has every operation that the broker submits.
///
/// Call [`raise_limits`](crate::raise_limits) first, as a ring may count as locked memory.
pub fn check_io_uring() -> Result<(), Error> {
    let probe = probe().map_err(|error| diagnose(&error, &Settings::read()))?;
    check_operations(|code| probe.is_supported(code))
}

/// Uses all three system calls, because a filter can block each on its own.
fn probe() -> io::Result<Probe> {
    let ring = IoUring::new(8)?;
    let mut probe = Probe::new();
    ring.submitter().register_probe(&mut probe)?;
    ring.submit()?;
    Ok(probe)
}

fn check_operations(is_supported: impl Fn(u8) -> bool) -> Result<(), Error> {
    let missing = NEEDED.iter().filter(|(_, code)| !is_supported(*code));
    let missing: Vec<&str> = missing.map(|(name, _)| *name).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let cause = format!("this kernel's io_uring lacks {}", missing.join(", "));
    Err(Error::IoUring {
        cause,
        cure: NEWER_KERNEL,
        command: None,
    })
}

/// The settings that can stand between a process and io_uring.
struct Settings {
    /// `kernel.io_uring_disabled`: 1 for all but one group, 2 for everyone.
    disabled: u64,
    seccomp_filter: bool,
}

impl Settings {
    fn read() -> Settings {
        let tree = Tree(Path::new("/"));
        Settings {
            disabled: tree
                .number("proc/sys/kernel/io_uring_disabled")
                .unwrap_or(0),
            seccomp_filter: tree.field("proc/self/status", "Seccomp").as_deref() == Some("2"),
        }
    }
}

fn diagnose(error: &io::Error, settings: &Settings) -> Error {
    let (cause, cure, command) = match Errno::from_io_error(error) {
        Some(Errno::PERM) if settings.disabled >= 2 => (
            "kernel.io_uring_disabled turns it off for everyone",
            "run `sysctl -w kernel.io_uring_disabled=0` on the host",
            Some(ENABLE),
        ),
        Some(Errno::PERM) if settings.disabled == 1 => (
            "kernel.io_uring_disabled keeps it for one group",
            "add this user to the group in kernel.io_uring_group, or run \
             `sysctl -w kernel.io_uring_disabled=0` on the host",
            Some(ENABLE),
        ),
        // Filters answer with either, and the second would otherwise read as an old kernel.
        Some(Errno::PERM | Errno::NOSYS) if settings.seccomp_filter => (
            "a seccomp filter blocks it, as Docker's default one does",
            ALLOW_SYSCALLS,
            None,
        ),
        Some(Errno::PERM | Errno::ACCESS) => (
            "a security policy denies it",
            "allow io_uring in this process's seccomp, SELinux or AppArmor policy",
            None,
        ),
        Some(Errno::NOSYS | Errno::INVAL) => (
            "this kernel is too old, or was built without it",
            NEWER_KERNEL,
            None,
        ),
        Some(Errno::NOMEM) => (
            "the memlock limit leaves no room for a ring",
            "raise it with `ulimit -l`, systemd's LimitMEMLOCK or Docker's `--ulimit memlock=-1`",
            Some("ulimit -l unlimited"),
        ),
        Some(Errno::MFILE | Errno::NFILE) => (
            "no file descriptor is free",
            "raise the limit with `ulimit -n`",
            Some("ulimit -n 524288"),
        ),
        _ => (
            "the kernel refused a ring",
            "look for its reason in `dmesg`",
            None,
        ),
    };
    Error::IoUring {
        cause: format!("{cause}: {error}"),
        cure,
        command,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_runs_the_tests_has_io_uring() {
        assert_eq!(check_io_uring().map_err(|error| error.to_string()), Ok(()));
    }

    #[test]
    fn each_refusal_gets_its_own_cure() {
        for (errno, disabled, seccomp_filter, words) in [
            (Errno::PERM, 2, true, "sysctl -w kernel.io_uring_disabled=0"),
            (Errno::PERM, 1, false, "kernel.io_uring_group"),
            (Errno::PERM, 0, true, "seccomp=unconfined"),
            (Errno::NOSYS, 0, true, "seccomp=unconfined"),
            (Errno::ACCESS, 0, false, "SELinux"),
            (Errno::NOSYS, 0, false, "Linux 5.8 or later"),
            (Errno::INVAL, 0, true, "Linux 5.8 or later"),
            (Errno::NOMEM, 0, true, "ulimit -l"),
            (Errno::MFILE, 0, false, "ulimit -n"),
            (Errno::IO, 0, false, "os error 5"),
        ] {
            let error = diagnose(
                &errno.into(),
                &Settings {
                    disabled,
                    seccomp_filter,
                },
            )
            .to_string();
            assert!(error.contains(words), "{errno}: {error}");
        }
    }

    #[test]
    fn a_missing_operation_is_named() {
        let error = check_operations(|code| code != opcode::Splice::CODE)
            .unwrap_err()
            .to_string();
        assert!(error.contains("lacks splice; run Linux 5.8"), "{error}");
    }
}
