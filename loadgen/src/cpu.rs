//! CPU time: the generator's own, and the whole host's.
//!
//! When the broker shares the host, the difference is its cost, with the kernel workers and the
//! writeback that its own process is never charged for.

use std::fmt::{self, Display, Formatter};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

/// The share of its core above which the generator may be what limits the rate.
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
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct CpuUsage {
    pub wall_seconds: f64,
    pub generator_seconds: f64,
    /// Over all of the host's CPUs, the generator's time included.
    pub host_busy_seconds: Option<f64>,
    /// Time for which a hypervisor withheld a CPU that had work.
    pub host_steal_seconds: Option<f64>,
}

impl CpuSample {
    pub fn take() -> Self {
        let stat = std::fs::read_to_string("/proc/stat");
        Self {
            at: Instant::now(),
            own: clock_gettime(ClockId::ProcessCPUTime)
                .try_into()
                .unwrap_or_default(),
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
        }
    }
}

impl CpuUsage {
    /// The share of one core that the generator used.
    pub fn generator_load(&self) -> f64 {
        if self.wall_seconds > 0.0 {
            self.generator_seconds / self.wall_seconds
        } else {
            0.0
        }
    }

    pub fn is_generator_saturated(&self) -> bool {
        self.generator_load() >= SATURATED
    }

    pub fn saturation_warning(&self) -> Option<String> {
        self.is_generator_saturated().then(|| {
            format!(
                "the generator used {:.0}% of its core, so the broker may be faster than this",
                100.0 * self.generator_load()
            )
        })
    }
}

impl Display for CpuUsage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (own, load) = (self.generator_seconds, 100.0 * self.generator_load());
        writeln!(f, "generator  {own:.2} CPU-s, {load:.0}% of a core")?;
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
