//! What the kernel grants the broker's process: io_uring, huge pages, descriptors and locked memory.

use super::{Check, Finding, Status, write_command};
use crate::host::HUGE_PAGES_SWITCH;
use crate::{Error, HugePages, Limits};

/// The broker works with fewer, but then keeps fewer logs open and takes fewer connections.
const MIN_OPEN_FILES: u64 = 65_536;
/// A shard's four rings, with room to spare.
const RING_KIB: u64 = 128;

pub(super) fn io_uring(trial: &Result<(), Error>) -> Finding {
    let check = Check("io_uring");
    let Err(error) = trial else {
        return check.ok("available, with every operation that the broker uses");
    };
    let command = match error {
        Error::IoUring { command, .. } => command.map(str::to_owned),
        _ => None,
    };
    check.finding(Status::Problem, error.to_string(), command)
}

/// `mode` is the host's setting.
pub(super) fn huge_pages(planned: HugePages, mode: Option<&str>) -> Finding {
    let check = Check("huge_pages");
    match (planned, mode) {
        (HugePages::Off | HugePages::TooLittleMemory, _) => check.ok(planned.to_string()),
        (_, None) => check.unknown("the kernel shows no transparent huge pages"),
        (HugePages::On, Some(mode)) => check.ok(format!("on, in the host's mode {mode}")),
        (HugePages::Denied, Some("never")) => check.problem(
            "the host has turned them off, so writes cost more CPU time",
            write_command("madvise", &format!("/{HUGE_PAGES_SWITCH}")),
        ),
        (HugePages::Denied, Some(_)) => check.finding(
            Status::Problem,
            "whatever started this process has turned them off, with PR_SET_THP_DISABLE",
            None,
        ),
    }
}

pub(super) fn open_files(limits: Limits) -> Finding {
    let (check, limit) = (Check("open_files"), limits.open_files);
    if limit >= MIN_OPEN_FILES {
        return check.ok(format!("up to {limit}"));
    }
    check.problem(
        format!("up to {limit}; fewer than {MIN_OPEN_FILES} limit connections and open logs"),
        "ulimit -n 524288  # for a service: LimitNOFILE=524288",
    )
}

pub(super) fn locked_memory(limits: Limits, shards: u64) -> Finding {
    let check = Check("locked_memory");
    // Recovery has rings too.
    let (limit_kib, wanted_kib) = (limits.memlock_bytes >> 10, (shards + 1) * RING_KIB);
    if limits.memlock_bytes == u64::MAX {
        check.ok("unlimited")
    } else if limit_kib >= wanted_kib {
        check.ok(format!("up to {limit_kib} KiB"))
    } else {
        check.problem(
            format!("up to {limit_kib} KiB, and the shards' rings may need {wanted_kib} KiB"),
            "ulimit -l unlimited  # for a service: LimitMEMLOCK=infinity",
        )
    }
}
