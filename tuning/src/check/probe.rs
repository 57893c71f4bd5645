//! Times a disk with the two kinds of write that the broker makes.
//!
//! The file never has a name, so nothing is left behind however the process ends.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

const BLOCK: usize = 4096;
const CHUNK: usize = 1 << 20;
const MAX_CHUNKS: usize = 64;
/// No more than the blocks of one chunk, so each overwrites, as the journal's writes do.
const MAX_DURABLE_WRITES: usize = CHUNK / BLOCK;
/// For each of the two parts.
const MAX_TIME: Duration = Duration::from_secs(1);
/// A broker may be running on this disk, and must not find it full.
const MIN_FREE_BYTES: u64 = 1 << 30;

pub(super) struct Speeds {
    /// Of durable 4 KiB writes.
    pub median_write: Duration,
    pub slowest_write: Duration,
    /// Of sequential writes, with a sync at the end.
    pub bytes_per_second: f64,
}

/// Why there are no figures, in words for the operator.
#[derive(Debug)]
pub(super) enum Unprobed {
    /// The cause says nothing about the disk.
    Untried(String),
    /// The broker would meet the same fault.
    Unfit(String),
}

pub(super) fn run(folder: &Path) -> Result<Speeds, Unprobed> {
    let untried = |why: &str| Unprobed::Untried(format!("not tried in {folder:?}: {why}"));
    let failed = |error: io::Error| match Errno::from_io_error(&error) {
        Some(Errno::INVAL) => Unprobed::Unfit(format!("{folder:?} lacks O_DIRECT")),
        Some(Errno::OPNOTSUPP) => untried("it cannot hold a file without a name"),
        Some(Errno::ACCESS | Errno::PERM) => untried("this user may not write there"),
        _ => Unprobed::Unfit(format!("cannot write in {folder:?}: {error}")),
    };
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::DIRECT | OFlags::CLOEXEC;
    let file = rustix::fs::open(folder, flags, Mode::WUSR).map_err(|it| failed(it.into()))?;
    let space = rustix::fs::fstatvfs(&file).map_err(|it| failed(it.into()))?;
    if space.f_bavail.saturating_mul(space.f_frsize) < MIN_FREE_BYTES {
        return Err(untried("less than 1 GiB is free"));
    }
    // A write past this limit would end the process with a signal.
    let most_bytes = getrlimit(Resource::Fsize).current;
    if most_bytes.is_some_and(|bytes| bytes < (MAX_CHUNKS * CHUNK) as u64) {
        return Err(untried("`ulimit -f` is too low"));
    }
    measure(&file.into()).map_err(failed)
}

fn measure(file: &File) -> io::Result<Speeds> {
    // Zeroes would flatter a disk that compresses.
    let mut memory = vec![0; CHUNK + BLOCK];
    fastrand::Rng::with_seed(0).fill(&mut memory);
    let chunk = &memory[memory.as_ptr().align_offset(BLOCK)..][..CHUNK];

    let began = Instant::now();
    let chunks = repeat(MAX_CHUNKS, |at| {
        file.write_all_at(chunk, (at * CHUNK) as u64)
    })?;
    file.sync_all()?;
    let bytes_per_second = (chunks.len() * CHUNK) as f64 / began.elapsed().as_secs_f64();

    let mut writes = repeat(MAX_DURABLE_WRITES, |at| {
        file.write_all_at(&chunk[..BLOCK], (at * BLOCK) as u64)?;
        file.sync_data()
    })?;
    writes.sort_unstable();
    Ok(Speeds {
        median_write: writes[writes.len() / 2],
        slowest_write: writes[writes.len() - 1],
        bytes_per_second,
    })
}

/// Times `write` at least once, and then until the count or the time is up.
fn repeat(most: usize, write: impl Fn(usize) -> io::Result<()>) -> io::Result<Vec<Duration>> {
    let (mut times, mut total) = (Vec::new(), Duration::ZERO);
    while times.len() < most && total < MAX_TIME {
        let began = Instant::now();
        write(times.len())?;
        let time = began.elapsed();
        total += time;
        times.push(time);
    }
    Ok(times)
}
