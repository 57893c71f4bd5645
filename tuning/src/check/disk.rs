//! Whether the data disk keeps what it is given, and how fast.

use std::time::Duration;

use super::probe::{Speeds, Unprobed};
use super::readings::Drive;
use super::{Check, Finding, quoted, write_command};
use crate::Disk;

/// Every acknowledgement waits for a durable write. Local flash takes well under this.
const MAX_DURABLE_WRITE: Duration = Duration::from_millis(2);
/// Less than a gigabit network brings.
const MIN_BYTES_PER_SECOND: f64 = 100e6;
/// No setting cures the wrong disk.
const OTHER_DISK: &str = "dhara serve --data-dir FOLDER_ON_A_LOCAL_SSD";

pub(super) fn file_system(disk: Option<&Disk>) -> Finding {
    let check = Check("file_system");
    let Some(disk) = disk else {
        return check.unknown("the data folder's mount cannot be seen from here");
    };
    let (kind, point) = (
        disk.file_system.as_str(),
        disk.mount_point.to_string_lossy(),
    );
    let detail = format!("{kind} at {point}");
    if ["tmpfs", "ramfs"].contains(&kind) {
        check.problem(format!("{detail} is lost at a reboot"), OTHER_DISK)
    } else if (disk.options.iter()).any(|it| it == "nobarrier" || it == "barrier=0") {
        check.problem(
            format!("{detail} sends no flushes, so a power cut can lose acknowledged records"),
            format!("mount -o remount,barrier {}", quoted(&point)),
        )
    } else if disk.drives.is_empty() {
        check.unknown(format!("{detail} does not show what it is stored on"))
    } else {
        check.ok(detail)
    }
}

pub(super) fn drives(drives: &[Drive]) -> Vec<Finding> {
    let checks = [Check("scheduler"), Check("write_cache")];
    if drives.is_empty() {
        let hidden = |check: Check| check.unknown("no drive shows below the data folder");
        return checks.map(hidden).into();
    }
    let judge = |drive| [scheduler(checks[0], drive), write_cache(checks[1], drive)];
    drives.iter().flat_map(judge).collect()
}

fn scheduler(check: Check, drive: &Drive) -> Finding {
    let name = &drive.name;
    let best = if drive.is_rotational {
        "mq-deadline"
    } else {
        "none"
    };
    match drive.scheduler.as_deref() {
        None => check.unknown(format!("{name} shows none")),
        Some(used) if used == best || used == "none" => check.ok(format!("{name} uses {used}")),
        Some(used) => check.problem(
            format!("{name} uses {used}, which adds to the cost of every write"),
            write_command(best, &format!("/sys/block/{name}/queue/scheduler")),
        ),
    }
}

fn write_cache(check: Check, drive: &Drive) -> Finding {
    let name = &drive.name;
    match drive.is_flushed {
        None => check.unknown(format!("{name} does not say whether it has one")),
        Some(true) => check.ok(format!(
            "{name} has a volatile cache, which each commit flushes"
        )),
        Some(false) if !drive.has_cache => check.ok(format!("{name} reports no volatile cache")),
        Some(false) => check.problem(
            format!(
                "{name} has a volatile cache that the kernel was told not to flush, \
                 so a power cut can lose acknowledged records"
            ),
            write_command(
                "write back",
                &format!("/sys/block/{name}/queue/write_cache"),
            ),
        ),
    }
}

pub(super) fn speeds(probe: &Result<Speeds, Unprobed>) -> [Finding; 2] {
    let checks @ [durable, sequential] = [Check("durable_write"), Check("sequential_write")];
    let speeds = match probe {
        Ok(speeds) => speeds,
        Err(Unprobed::Untried(why)) => return checks.map(|check| check.unknown(why)),
        Err(Unprobed::Unfit(why)) => return checks.map(|check| check.problem(why, OTHER_DISK)),
    };
    let verdict = |check: Check, detail: String, is_slow, bar: String| match is_slow {
        true => check.problem(format!("{detail}, {bar}"), OTHER_DISK),
        false => check.ok(detail),
    };
    let ms = |time: Duration| time.as_secs_f64() * 1e3;
    let (median, slowest) = (ms(speeds.median_write), ms(speeds.slowest_write));
    [
        verdict(
            durable,
            format!("4 KiB takes {median:.2} ms at the median and {slowest:.2} ms at worst"),
            speeds.median_write > MAX_DURABLE_WRITE,
            format!(
                "where the median should be under {} ms",
                ms(MAX_DURABLE_WRITE)
            ),
        ),
        verdict(
            sequential,
            format!("{:.0} MB/s, 1 MiB at a time", speeds.bytes_per_second / 1e6),
            speeds.bytes_per_second < MIN_BYTES_PER_SECOND,
            format!("which is under {} MB/s", MIN_BYTES_PER_SECOND / 1e6),
        ),
    ]
}
