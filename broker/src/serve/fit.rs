//! What a configuration comes to on this host. `serve` acts on it, and `tune` shows and checks it.

use anyhow::{Context, Result};
use dhara_tuning::{Host, HugePages, MemoryPolicy, Plan, Profile, Seat};

use super::Sizing;
use crate::config::Config;

pub(crate) struct Fit {
    pub host: Host,
    pub plan: Plan,
    pub huge_pages: HugePages,
    pub memory_bytes: u64,
    /// Whether memory or descriptors allow fewer shards than the CPUs do.
    pub leaves_cpus_unused: bool,
    descriptors: usize,
    has_peers: bool,
    has_tls: bool,
    has_http: bool,
}

impl Fit {
    /// Changes nothing but this process's soft limits, which it raises.
    pub fn find(config: &Config) -> Result<Self> {
        let descriptors = dhara_tuning::raise_limits().open_files as usize;
        let profile = Profile::load(&config.profile)?;
        let host = Host::read()?.with_devices(&config.data_dir, &config.listeners[0].bind);
        let memory_bytes = config.memory_bytes.unwrap_or(host.memory_bytes / 4);
        let has_peers = config.peering.is_some();
        let most = Sizing::most_shards(memory_bytes as usize, descriptors, has_peers);
        let mut plan = profile.plan(&host, config.shards)?;
        let leaves_cpus_unused = config.shards.is_none() && plan.shards.len() > most;
        if leaves_cpus_unused {
            plan = profile.plan(&host, Some(most))?;
        }
        Ok(Self {
            huge_pages: profile.huge_pages(&host, memory_bytes / plan.shards.len() as u64)?,
            host,
            plan,
            memory_bytes,
            leaves_cpus_unused,
            descriptors,
            has_peers,
            has_tls: config.has_tls_listener(),
            has_http: config.http.is_some(),
        })
    }

    /// Divides the memory and the descriptors among the shards, if there is enough of both.
    pub fn sizing(&self) -> Result<Sizing> {
        let (memory_bytes, shards) = (self.memory_bytes as usize, self.plan.shards.len());
        let mut sizing = Sizing::new(memory_bytes, self.descriptors, shards, self.has_peers)?;
        if self.has_tls {
            sizing = sizing.with_tls(shards);
        }
        if self.has_http {
            sizing = sizing.with_http();
        }
        Ok(sizing)
    }
}

/// Moves the calling thread to its CPU, and takes its memory from that CPU's node.
pub(super) fn take_seat(seat: &Seat) -> Result<()> {
    let (cpu, node) = (seat.cpu.id, seat.cpu.node);
    dhara_tuning::pin_current_thread(cpu)
        .with_context(|| format!("cannot pin a thread to CPU {cpu}. Try --profile shared"))?;
    let Some(policy) = seat.memory else {
        return Ok(());
    };
    match policy.apply_to_current_thread(node) {
        // Containers often forbid the call. The kernel's default is the node of the CPU anyway.
        Err(error) if policy == MemoryPolicy::Prefer => {
            tracing::debug!("CPU {cpu} keeps the process's memory policy: {error}");
            Ok(())
        }
        applied => applied.with_context(|| {
            format!(
                "cannot bind memory to NUMA node {node}. Allow set_mempolicy (in Docker, \
                 `--cap-add SYS_NICE`), or set `numa_memory = \"prefer\"` in the profile"
            )
        }),
    }
}
