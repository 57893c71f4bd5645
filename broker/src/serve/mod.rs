//! `dhara serve`: checks the host, recovers the data folder, starts the threads and sees them end.

mod clean_stop;
mod consensus;
mod controller;
mod exposure;
mod fit;
mod keyring;
mod listen;
mod logging;
mod logins;
mod peers;
mod signals;
mod sizing;
mod supervise;

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use dhara_replication::hello::Identity;
use dhara_replication::metadata;
use dhara_replication::partitions;
use dhara_replication::release::Release;
use dhara_replication::replica::ReplicaState;
use dhara_storage::disk::{Ring, UringDisk};
use dhara_storage::{DataFolder, Handover, SpaceKeeper, Topic};
use dhara_tuning::Seat;
use uuid::Uuid;

use self::clean_stop::CleanStop;
use self::consensus::Consensus;
pub(crate) use self::controller::METADATA_FOLDER;
pub(crate) use self::fit::Fit;
pub(crate) use self::keyring::Keyring;
use self::keyring::Reloader;
use self::listen::Ports;
use self::peers::{PeerTls, Peers};
use self::signals::Signals;
pub(crate) use self::sizing::{MAX_SCRATCH_BYTES, Sizing};
use self::supervise::{Ending, Supervisor};
use crate::access::Entrance;
use crate::config::Config;
use crate::inspect::Vitals;
use crate::shard::{self, HOST_SHARD, Node, Places};
use crate::{clock, executor, http};

/// Keeps a disk that fails every time from spinning the process.
const RESTART_PAUSE: Duration = Duration::from_secs(1);
const MAX_RECOVERING_LOGS: usize = 32;
const MAX_RECOVERY_BYTES: usize = 64 << 20;

/// Serves until a signal stops the node. The caller then ends the process, and the shards with it.
pub fn run(config: Config) -> Result<ExitCode> {
    let signals = Signals::take_over(Reloader::is_needed(&config))?;
    executor::prepare();
    let (log, is_json) = (logging::Log::start(config.log)?, config.log.is_json);
    signals.limit_stop()?;
    match serve(config, signals) {
        Ok(Ending::Stopped) => Ok(ExitCode::SUCCESS),
        Err(error) if is_json => {
            tracing::error!("{error:#}");
            Ok(ExitCode::FAILURE)
        }
        Err(error) => Err(error),
        // A retry that succeeded would prove nothing, so the node starts over and recovers.
        Ok(Ending::Failed(error)) => {
            tracing::error!("{error:#}. The broker restarts, to recover what the disk holds");
            log.flush();
            std::thread::sleep(RESTART_PAUSE);
            let mut arguments = std::env::args_os();
            // The link still leads to this program after an upgrade has replaced its file.
            let program = std::env::current_exe().ok().filter(|path| path.exists());
            let mut again = std::process::Command::new(program.unwrap_or("/proc/self/exe".into()));
            again
                .arg0(arguments.next().unwrap_or_default())
                .args(arguments);
            Err(again.exec()).context("cannot restart")
        }
    }
}

fn serve(config: Config, signals: Signals) -> Result<Ending> {
    let (plan, sizing, memory_bytes) = fit::fit_to_host(&config)?;
    let places = Places {
        shards: plan.shards.len(),
    };
    controller::mend_identity(&config.data_dir)?;
    let folder = DataFolder::open(&config.data_dir, config.node_id)?;
    let (mut ports, keyring) = (Ports::bind(&config)?, Keyring::default());
    let reloader = Reloader::start(&config, ports.certified_hosts(), &keyring)?;
    let mut first_user = logins::first_user(&config)?;
    let peer_port = ports.peer.as_ref().and_then(|(it, _)| it.local_addr().ok());
    for warning in exposure::warnings(&config, &ports.bound, peer_port) {
        tracing::warn!("{warning}");
    }
    if !folder.direct {
        let path = folder.path();
        tracing::warn!(
            "the file system of {path:?} lacks O_DIRECT, so writes go through the page cache, which is slower"
        );
    }

    let mut bus = dhara_net::bus::connect(places.count())?.into_iter();
    let (failures, stillborn) = mpsc::channel();
    let (http_bus, recovered) = (bus.next_back(), Arc::new(OnceLock::new()));
    // It starts first, so that a probe does not take a long recovery for a hang.
    if let Some((listener, bus)) = ports.http.take().zip(http_bus) {
        let server =
            http::Server::new(&config, listener, keyring.clone(), sizing.http_connections)?;
        tracing::info!("the console and the metrics are at {}", server.url());
        let node = Arc::clone(&recovered);
        spawn("http".into(), None, &failures, || server.run(bus, node))?;
    }

    let mut space = SpaceKeeper::open(&folder)?;
    let clean_stop = CleanStop::in_folder(folder.path());
    let main = &ports.endpoints[Entrance::main(&ports.endpoints)];
    let profile = metadata::Profile {
        id: config.node_id,
        disk_id: folder.disk_id,
        peer_address: ports.peer.as_ref().map(|(_, address)| address.clone()),
        host: main.host.clone(),
        port: main.port,
        rack: config.settings.rack.clone(),
        shards: places.shards as u32,
        max_partitions: sizing.partitions,
        defaults: config.settings.defaults(),
        format_level: Release::THIS.format_level,
        incarnation: Uuid::new_v4().as_u64_pair().0,
    };
    let voters = config.peering.as_ref().map_or(0, |it| it.voters.len());
    let (controller, store) =
        controller::open_controller(&config, &folder, profile.clone(), clean_stop.read())?;
    clean_stop.reserve();
    let journal_bytes = space.plan_journals(&folder, places.shards, sizing.tail_bytes)?;
    let topic = controller.stored_topics();
    let handovers = recover(&folder, &topic, &sizing, places.shards, journal_bytes)?;
    drop(topic);
    space.check()?;

    let node = Arc::new(Node {
        id: config.node_id,
        settings: config.settings.with_voters(voters),
        sizing,
        places,
        folder,
        allowance: space.allowance(),
        courtesy: Default::default(),
        pacers: Default::default(),
        is_serving: AtomicBool::new(false),
        may_be_cut_off: AtomicBool::new(false),
        endpoints: ports.endpoints.clone(),
        authorizes: config.security.authorize,
        keyring,
        vitals: Vitals::new(memory_bytes),
    });
    node.vitals.measure(node.folder.path());
    recovered.get_or_init(|| Arc::clone(&node));
    let mut bus = || bus.next().expect("a place for each thread");
    for (number, logs) in handovers.into_iter().enumerate() {
        let seat = plan.seat(plan.shards[number]);
        let start = shard::Start {
            number,
            node: Arc::clone(&node),
            spin: plan.spin,
            workers: (seat.filter(|seat| seat.workers != [seat.cpu.id]))
                .map(|seat| seat.workers.clone()),
            bus: bus(),
            logs,
            listeners: ports
                .listeners
                .extract_if(.., |_| number == HOST_SHARD)
                .collect(),
            first_user: first_user.take_if(|_| number == HOST_SHARD),
        };
        spawn(format!("shard-{number}"), seat, &failures, || {
            shard::run(start)
        })?;
    }
    let peers = (ports.peer.take()).map(|(listener, _)| open_to_peers(listener, &profile, &node));
    let (consensus, jobs) = Consensus::new(
        Arc::clone(&node),
        controller,
        profile.incarnation,
        bus(),
        peers.transpose()?,
    );
    let (own_bus, store_bus, store_node) = (bus(), bus(), Arc::clone(&node));
    spawn("metadata-disk".into(), None, &failures, move || {
        consensus::run_store(store, jobs, &store_node, store_bus);
        Ok(())
    })?;
    let login_bus = bus();
    if node
        .endpoints
        .iter()
        .any(|it| it.scheme != metadata::Scheme::Plaintext)
    {
        spawn("logins".into(), None, &failures, || logins::run(login_bus))?;
    }
    spawn(
        "consensus".into(),
        plan.seat(plan.consensus),
        &failures,
        || {
            consensus.run();
            Ok(())
        },
    )?;

    let supervisor = Supervisor {
        bus: own_bus,
        node: Arc::clone(&node),
        signals,
        space,
        clean_stop,
        reloader,
        stillborn,
    };
    supervisor.run(|| {
        let (id, path) = (node.id, node.folder.path());
        let descriptions = ports.descriptions();
        // The last line says that the node serves.
        for further in &descriptions[1..] {
            tracing::info!("node {id} also takes clients on {further}");
        }
        tracing::info!(
            "node {id} is listening on {}, with its data in {path:?}",
            descriptions[0]
        );
    })
}

fn open_to_peers(listener: TcpListener, profile: &metadata::Profile, node: &Node) -> Result<Peers> {
    tracing::info!(
        "node {} takes peers at {}, and serves clients once it has joined its cluster",
        profile.id,
        profile.peer_address.as_deref().unwrap_or_default()
    );
    let identity = Identity {
        protocols: Release::THIS.protocols,
        cluster_id: None,
        node: profile.id,
        epoch: None,
        shards: profile.shards,
    };
    let tls = PeerTls {
        keys: node.keyring.peers.clone(),
        mode: node.settings.security.peer_tls_mode,
    };
    Peers::new(listener, identity, tls, node.sizing.peer_sockets)
        .context("cannot wait on the peer port")
}

fn recover(
    folder: &DataFolder,
    topic: &dyn Fn(Uuid) -> Topic,
    sizing: &Sizing,
    shards: usize,
    journal_bytes: u64,
) -> Result<Vec<Handover<ReplicaState>>> {
    let plan = dhara_storage::Plan {
        root: folder.path().to_owned(),
        shards,
        journal_bytes,
        memory_bytes: (sizing.tail_bytes * shards / 2).min(MAX_RECOVERY_BYTES),
        concurrency: (sizing.open_files * shards)
            .min(sizing.tail_bytes * shards / (2 << 20))
            .clamp(1, MAX_RECOVERING_LOGS),
        owner: &|key| partitions::owner(key, shards),
        topic,
        seed: Uuid::new_v4().as_u64_pair().0,
        now_ms: clock::wall_ms(),
    };
    let began = Instant::now();
    let (handovers, report) = executor::run(async {
        let ring = Ring::start(folder.ring_guard()).context("cannot make an io_uring")?;
        Ok(
            dhara_storage::recover(&UringDisk::new(ring, folder.direct).for_recovery(), &plan)
                .await?,
        )
    })?;
    if report.checked_logs > 0 {
        tracing::info!(
            "recovered {} of {} partitions in {} ms, from {} of journal. {} had an unfinished write",
            report.checked_logs,
            report.logs,
            began.elapsed().as_millis(),
            ByteSize(report.replayed_bytes),
            report.cut_logs
        );
    }
    Ok(handovers)
}

/// Starts a thread, in its seat if it has one. What it fails with goes to `failures`.
fn spawn(
    name: String,
    seat: Option<&Seat>,
    failures: &mpsc::Sender<anyhow::Error>,
    work: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<()> {
    let (seat, failures) = (seat.cloned(), failures.clone());
    let run = move || {
        let seated = seat.as_ref().map_or(Ok(()), fit::take_seat);
        if let Err(error) = seated.and_then(|()| work()) {
            // Nobody listens once the node is ending anyway.
            let _ = failures.send(error);
        }
    };
    std::thread::Builder::new()
        .name(name)
        .spawn(run)
        .context("cannot start a thread")?;
    Ok(())
}
