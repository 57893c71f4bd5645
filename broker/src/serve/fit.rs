//! What a configuration comes to on this host. `serve` acts on it, and `tune` shows and checks it.

use anyhow::{Context, Result};
use bytesize::ByteSize;
use dhara_tuning::{Host, HugePages, MemoryPolicy, Plan, Profile, Seat};
use mimalloc::sys::mi_option_arena_purge_min_size;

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

/// Places the shards, and divides the memory and the descriptors among them.
pub(super) fn fit_to_host(config: &Config) -> Result<(Plan, Sizing, u64)> {
    let fit = Fit::find(config)?;
    dhara_tuning::check_io_uring()?;
    if fit.leaves_cpus_unused {
        let most = fit.plan.shards.len();
        tracing::warn!(
            "--memory and `ulimit -n` allow only {most} shard(s), so some CPUs are left unused"
        );
    }
    let sizing = fit.sizing()?;
    apply(fit.huge_pages);
    let Fit {
        plan, memory_bytes, ..
    } = fit;
    tracing::info!("{plan}");
    let costliest = config
        .listeners
        .iter()
        .map(|it| sizing.bytes_of_connection(it.scheme))
        .max();
    tracing::info!(
        "memory is limited to {}, enough for {} partitions, {} connections and requests of {}",
        ByteSize(memory_bytes),
        sizing.partitions,
        (sizing.connections).min(sizing.connection_bytes / costliest.unwrap_or(1)),
        ByteSize(
            sizing
                .frame_bytes
                .min(config.settings.socket_request_max_bytes) as u64
        )
    );
    warn_of_unusable_defaults(config, &sizing);
    Ok((plan, sizing, memory_bytes))
}

/// A cluster may yet grow to suit its defaults. A lone node cannot, though it still serves the
/// topics that it has and those that bring their own counts.
fn warn_of_unusable_defaults(config: &Config, sizing: &Sizing) {
    const RESULT: &str = "so no topic can be created with that default";
    if config.peering.is_some() {
        return;
    }
    let settings = &config.settings;
    let (factor, partitions) = (settings.default_replication_factor, settings.num_partitions);
    if factor > 1 {
        tracing::warn!(
            "default.replication.factor is {factor} on a node without --voters, {RESULT}"
        );
    }
    if partitions as usize > sizing.partitions {
        tracing::warn!("num.partitions is {partitions}, more than --memory allows, {RESULT}");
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

/// Wherever the host has huge pages, the allocator gives back only whole ones. A process that does
/// without them would then keep every smaller gap in its heap.
fn apply(huge_pages: HugePages) {
    const SMALLEST_GAP_KIB: std::ffi::c_long = 64;
    huge_pages.apply();
    if huge_pages != HugePages::On {
        mimalloc::option_set(mi_option_arena_purge_min_size, SMALLEST_GAP_KIB);
    }
}
