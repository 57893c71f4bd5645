//! CPU time: the generator's own, and the whole host's.
//!
//! When the broker shares the host, the difference is its cost, with the kernel workers and the
//! writeback that its own process is never charged for.

use std::fmt::{self, Display, Formatter};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// The load of a thread above which the generator may be what limits the rate.
const SATURATED: f64 = 0.9;

#[derive(Clone, Copy, Debug)]
pub struct CpuSample {
    at: Instant,
    own: Duration,
    host: Option<HostTicks>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct HostTicks {
    busy: u64,
    steal: u64,
}

/// CPU time over the measured part of a run. The host's is absent without `/proc`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CpuUsage {
    pub wall_seconds: f64,
    pub generator_seconds: f64,
    /// Over all of the host's CPUs, the generator's time included.
    pub host_busy_seconds: Option<f64>,
    /// Time for which a hypervisor withheld a CPU that had work.
    pub host_steal_seconds: Option<f64>,
    pub threads: usize,
    /// The share of the time in which the generator's busiest thread ran, or waited for a CPU.
    pub busiest_thread_load: f64,
}

/// How long the calling thread has run, or been ready to.
#[derive(Clone, Copy, Debug)]
pub struct ThreadSample {
    at: Instant,
    busy: Duration,
}

impl ThreadSample {
    pub fn take() -> Self {
        let stat = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        let waited = stat.split(' ').nth(1).and_then(|nanos| nanos.parse().ok());
        Self {
            at: Instant::now(),
            busy: read(ClockId::ThreadCPUTime) + Duration::from_nanos(waited.unwrap_or(0)),
        }
    }

    pub fn load_since(&self, earlier: &Self) -> f64 {
        share(self.busy.saturating_sub(earlier.busy), self.at - earlier.at)
    }
}

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

fn share(part: Duration, whole: Duration) -> f64 {
    (part.as_secs_f64() / whole.as_secs_f64().max(f64::MIN_POSITIVE)).min(1.0)
}

impl CpuSample {
    pub fn take() -> Self {
        let stat = std::fs::read_to_string("/proc/stat");
        Self {
            at: Instant::now(),
            own: read(ClockId::ProcessCPUTime),
            host: stat.ok().and_then(|stat| HostTicks::parse(&stat)),
        }
    }

    pub fn since(&self, earlier: &Self) -> CpuUsage {
        let host = self.host.zip(earlier.host);
        let seconds = |later: u64, earlier: u64| {
            later.saturating_sub(earlier) as f64 / rustix::param::clock_ticks_per_second() as f64
        };
        CpuUsage {
            wall_seconds: (self.at - earlier.at).as_secs_f64(),
            generator_seconds: (self.own - earlier.own).as_secs_f64(),
            host_busy_seconds: host.map(|(now, then)| seconds(now.busy, then.busy)),
            host_steal_seconds: host.map(|(now, then)| seconds(now.steal, then.steal)),
            threads: 1,
            busiest_thread_load: share(self.own - earlier.own, self.at - earlier.at),
        }
    }
}

impl CpuUsage {
    /// Adds that of another host, over about the same time.
    pub fn merge(&mut self, other: &Self) {
        let sum = |a: Option<f64>, b: Option<f64>| Some(a? + b?);
        *self = Self {
            wall_seconds: self.wall_seconds.max(other.wall_seconds),
            generator_seconds: self.generator_seconds + other.generator_seconds,
            host_busy_seconds: sum(self.host_busy_seconds, other.host_busy_seconds),
            host_steal_seconds: sum(self.host_steal_seconds, other.host_steal_seconds),
            threads: self.threads.saturating_add(other.threads),
            busiest_thread_load: self.busiest_thread_load.max(other.busiest_thread_load),
        };
    }

    pub fn is_generator_saturated(&self) -> bool {
        self.busiest_thread_load >= SATURATED
    }

    pub fn saturation_warning(&self) -> Option<String> {
        self.is_generator_saturated().then(|| {
            format!(
                "a thread of the generator was busy for {:.0}% of the time, so the broker may be \
                 faster than this",
                100.0 * self.busiest_thread_load
            )
        })
    }
}

impl Display for CpuUsage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (own, load) = (self.generator_seconds, 100.0 * self.busiest_thread_load);
        match self.threads {
            1 => writeln!(f, "generator  {own:.2} CPU-s, {load:.0}% busy")?,
            n => writeln!(
                f,
                "generator  {own:.2} CPU-s on {n} threads, the busiest {load:.0}% busy"
            )?,
        }
        if let Some((busy, steal)) = self.host_busy_seconds.zip(self.host_steal_seconds) {
            let rest = (busy - own).max(0.0);
            writeln!(f, "this host  {rest:.2} CPU-s besides, {steal:.2} s stolen")?;
        }
        Ok(())
    }
}

impl HostTicks {
    fn parse(stat: &str) -> Option<Self> {
        let fields = stat
            .lines()
            .next()?
            .strip_prefix("cpu ")?
            .split_whitespace();
        let ticks: Vec<u64> = fields.map_while(|field| field.parse().ok()).collect();
        let [user, nice, system, _idle, _iowait, irq, softirq, steal] = *ticks.first_chunk()?;
        Some(Self {
            busy: user + nice + system + irq + softirq,
            steal,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_time_leaves_out_idling_waiting_and_steal() {
        let ticks = HostTicks::parse("cpu  1 2 4 8 16 32 64 128 0 0\ncpu0 9 9\n");
        assert_eq!(
            ticks,
            Some(HostTicks {
                busy: 103,
                steal: 128
            })
        );
        assert_eq!(HostTicks::parse("cpu  1 2 3\n"), None);
    }
}
