//! Finds the last run of a data folder, and replaces it with a new one.
//!
//! A run is one start's checkpoint files, one a shard. It takes effect when the last of them is in
//! place, so the switch is atomic although the number of shards may change.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Handover, Plan, Rested};
use crate::checkpoint::{self, Chosen, Entry, OpenEntry, Preamble, Record, Writer};
use crate::disk::{Disk, File, Mode, sync_folder};
use crate::error::{During, Error};
use crate::journal::Lsn;
use crate::layout::Layout;
use crate::log::LogState;

/// The checkpoints of the last complete run, or none in a new folder. `rebuilt` gets the damage that
/// their mirrors make up for.
pub(super) async fn last<D: Disk>(
    disk: &D,
    layout: &Layout,
    rebuilt: &mut Vec<String>,
) -> Result<Vec<Chosen>, Error> {
    let folder = layout.journals();
    // What is seen now must be what a power cut would leave.
    sync_folder(disk, &folder).await?;
    let names = disk.list(&folder).await.during("list", &folder)?;
    let all = BTreeSet::from_iter(names.iter().filter_map(|it| Layout::parse_checkpoint(it)));
    let all = Vec::from_iter(all);
    for run in all.chunk_by(|a, b| a.0 == b.0).rev() {
        let mut checkpoints = Vec::new();
        for &name in run {
            let (chosen, damage) = checkpoint::choose(disk, layout, name).await?;
            rebuilt.extend(damage.map(|error| error.without_advice()));
            checkpoints.push(chosen);
            // Files of further shards are strays, which must not void the run.
            let shards = checkpoints[0].preamble.shards;
            if checkpoints.len() == shards as usize && name.1 + 1 == shards {
                return Ok(checkpoints);
            }
        }
    }
    match all.iter().any(|(run, _)| *run > 1) {
        true => Err(Error::damaged(&folder, 0, "checkpoint files are missing")),
        false => Ok(Vec::new()),
    }
}

/// Removes the drafts, the checkpoints of every other run, and the journals from `shards` on.
async fn tidy(disk: &impl Disk, layout: &Layout, run: u64, shards: u32) -> Result<(), Error> {
    let folder = layout.journals();
    for name in disk.list(&folder).await.during("list", &folder)? {
        if Layout::parse_checkpoint(&name).is_some_and(|(other, _)| other != run)
            || Layout::parse_journal(&name).is_some_and(|shard| shard >= shards)
            || Layout::is_draft(&name)
        {
            let path = folder.join(name);
            disk.remove(&path).await.during("remove", &path)?;
        }
    }
    sync_folder(disk, &folder).await
}

pub(super) async fn start<D: Disk, S: LogState>(
    disk: &D,
    layout: &Layout,
    plan: &Plan<'_>,
    (run, version): (u64, u32),
    shards: Vec<Vec<Rested<S>>>,
) -> Result<Vec<Handover<S>>, Error> {
    tidy(disk, layout, run - 1, u32::MAX).await?;
    let count = plan.shards as u32;
    let mut random = fastrand::Rng::with_seed(plan.seed);
    let handovers: Vec<_> = stream::iter((0..).zip(shards))
        .map(|(shard, logs)| {
            let preamble = Preamble {
                run,
                shard,
                shards: count,
                salt: random.u64(..),
                journal_bytes: plan.journal_bytes,
                version,
            };
            prepare_shard(disk, layout, preamble, logs)
        })
        .buffered(plan.concurrency)
        .try_collect()
        .await?;
    tidy(disk, layout, run, count).await?;
    for shard in 0..count {
        let journal = File::open(disk, layout.journal(shard), Mode::DIRECT).await?;
        if journal.len().await? > plan.journal_bytes {
            journal.truncate(plan.journal_bytes).await?;
        }
    }
    Ok(handovers)
}

async fn prepare_shard<D: Disk, S: LogState>(
    disk: &D,
    layout: &Layout,
    preamble: Preamble,
    logs: Vec<Rested<S>>,
) -> Result<Handover<S>, Error> {
    // The last run's file is recycled, since blocks that have been written once are the fastest to
    // write again. It only grows here: that run needs it until this one is complete.
    let path = layout.journal(preamble.shard);
    let journal = File::open(disk, path, Mode::DIRECT.or_create()).await?;
    let (len, wanted) = (journal.len().await?, preamble.journal_bytes);
    if len < wanted {
        journal.allocate(len..wanted).await?;
        journal.truncate(wanted).await?;
    }
    journal.sync().await?;
    sync_folder(disk, &layout.journals()).await?;

    let mut writer = Writer::new(disk.clone(), layout.clone(), preamble);
    let mut rest = logs.iter().peekable();
    loop {
        let mut payload = Vec::new();
        while payload.len() < checkpoint::FRAME_BYTES
            && let Some(log) = rest.next()
        {
            let active = OpenEntry {
                contents: log.active.clone(),
                synced: log.active.bytes,
            };
            let entry = Entry {
                key: log.home.key,
                generation: log.home.generation,
                sealed: log.sealed.clone(),
                open: vec![active],
                at_rest: true,
                is_cut: false,
                state: &log.state,
            };
            let record = Record::of_log(entry, &log.upkeep, preamble.version);
            checkpoint::encode(&record, &mut payload);
        }
        let is_last = rest.peek().is_none();
        writer.reserve(payload.len()).await?;
        writer.append(&payload, is_last.then_some(Lsn(0))).await?;
        if is_last {
            return Ok(Handover {
                layout: layout.clone(),
                preamble,
                checkpoint_bytes: writer.len(),
                logs,
            });
        }
    }
}
