//! The sysctls that bound sockets, and the pipes that fetches are spliced through.

use super::readings::Sysctls;
use super::{Check, Finding, quoted};

const PIPE_SIZE: &str = "fs.pipe-max-size";
const SOFT_PIPE_PAGES: &str = "fs.pipe-user-pages-soft";
const HARD_PIPE_PAGES: &str = "fs.pipe-user-pages-hard";
const RECEIVE_BUFFER: &str = "net.ipv4.tcp_rmem";
const SEND_BUFFER: &str = "net.ipv4.tcp_wmem";
const GROWS_BUFFERS: &str = "net.ipv4.tcp_moderate_rcvbuf";
const BACKLOG: &str = "net.core.somaxconn";

pub(super) const SYSCTLS: [&str; 7] = [
    PIPE_SIZE,
    SOFT_PIPE_PAGES,
    HARD_PIPE_PAGES,
    RECEIVE_BUFFER,
    SEND_BUFFER,
    GROWS_BUFFERS,
    BACKLOG,
];

const PIPE_BYTES: u64 = 1 << 20;
/// A node makes this many pipes at most, or one for each shard if that is more.
const NODE_PIPES: u64 = 32;
/// The smallest that there is, so the count of pages is never too low.
const PAGE_BYTES: u64 = 4096;
/// Keeps 10 Gbit/s flowing over a round trip of 3 ms.
const BUFFER_BYTES: u64 = 4 << 20;
/// What the broker passes to `listen`.
const LISTEN_BACKLOG: u64 = 4096;

pub(super) fn pipes(sysctls: &Sysctls, shards: u64) -> Finding {
    let pipes = NODE_PIPES.max(shards);
    let pages = pipes * PIPE_BYTES / PAGE_BYTES;
    // For these two, 0 is no limit.
    let floor = |name| match sysctls.get(name).map(Vec::as_slice) {
        Some([0]) => (name, 0),
        _ => (name, pages),
    };
    let floors = [
        (PIPE_SIZE, PIPE_BYTES),
        floor(SOFT_PIPE_PAGES),
        floor(HARD_PIPE_PAGES),
    ];
    let good = format!("room for {pipes} pipes of 1 MiB");
    let harm = "so fetches may be copied instead of spliced";
    at_least(Check("pipes"), sysctls, &floors, &good, harm)
}

/// The broker leaves buffers to the kernel's own sizing, which `net.core.rmem_max` does not bound.
pub(super) fn socket_buffers(sysctls: &Sysctls) -> Finding {
    let floors = [
        (RECEIVE_BUFFER, BUFFER_BYTES),
        (SEND_BUFFER, BUFFER_BYTES),
        (GROWS_BUFFERS, 1),
    ];
    let (good, harm) = ("they grow to 4 MiB or more", "which slows each connection");
    at_least(Check("socket_buffers"), sysctls, &floors, good, harm)
}

pub(super) fn backlog(sysctls: &Sysctls) -> Finding {
    let floors = [(BACKLOG, LISTEN_BACKLOG)];
    let good = format!("{LISTEN_BACKLOG} connections may wait to be accepted");
    let harm = "so clients that connect all at once must retry";
    at_least(Check("backlog"), sysctls, &floors, &good, harm)
}

/// Holds the last number of each sysctl, which is its ceiling, against a floor.
fn at_least(
    check: Check,
    sysctls: &Sysctls,
    floors: &[(&str, u64)],
    good: &str,
    harm: &str,
) -> Finding {
    let (mut low, mut settings, mut hidden) = (Vec::new(), Vec::new(), Vec::new());
    for &(name, floor) in floors {
        match sysctls.get(name).and_then(|numbers| numbers.split_last()) {
            None => hidden.push(name),
            Some((&last, kept)) if last < floor => {
                let numbers: Vec<_> = kept.iter().chain([&floor]).map(u64::to_string).collect();
                low.push(format!("{name} is {last}"));
                settings.push(format!("{name}={}", quoted(&numbers.join(" "))));
            }
            Some(_) => {}
        }
    }
    if !low.is_empty() {
        let cure = format!("sysctl -w {}", settings.join(" "));
        check.problem(format!("{}, {harm}", low.join(" and ")), cure)
    } else if !hidden.is_empty() {
        check.unknown(format!("cannot read {}", hidden.join(", ")))
    } else {
        check.ok(good)
    }
}
