//! Brings a data folder to rest after any kind of stop, and hands its logs to a new set of shards.
//!
//! Recovery reads the checkpoints, lays the journals over the segments, checks what follows each
//! log's checkpointed end, and then starts a new run, whose checkpoints void the old journals. Its
//! time follows the journals' size, not the logs'. It can be interrupted anywhere and repeated.
//!
//! | Found | Taken for | Done |
//! |---|---|---|
//! | A run without all of its checkpoints | an interrupted start | the run before it is used |
//! | A broken last frame in a checkpoint or journal | a torn write | the file ends before it |
//! | A damaged or missing checkpoint file | damage | its mirror is used, and both are written anew |
//! | A broken journal frame that was durable, or has a flipped bit | damage | the start is refused |
//! | Good checksums over [numbers that cannot be](crate::soundness) | damage | the start is refused |
//! | Partitions, but no complete run | damage | the start is refused |
//! | A segment shorter than its checkpointed end | damage | the start is refused |
//! | A broken batch or a gap past the checkpointed end | never acknowledged | the log is cut there |
//! | A log that its checkpoint calls cut | an interrupted truncation | it is finished |
//! | Segments that a checkpoint calls garbage | an interrupted expiry or compaction | the store removes them |
//! | The folder of a deleted log | an interrupted deletion | it is removed |
//!
//! Where a start is refused for a journal or a segment, [`salvage`] goes on with what is left.

mod gaps;
mod overlay;
mod runs;
mod verify;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use self::overlay::Overlay;
use crate::block::BLOCK;
use crate::checkpoint::{Entry, OpenEntry, Preamble, Record};
use crate::disk::{Disk, File, Mode, sync_folder};
use crate::error::{During, Error};
use crate::files::{Files, Home};
use crate::frame;
use crate::journal::replay::Replay;
use crate::journal::{self, Lsn};
use crate::layout::{Layout, LogKey};
use crate::log::LogState;
use crate::log::contents::Contents;
use crate::log::sealed::Sealed;
use crate::log::upkeep::Upkeep;
use crate::window::Window;

/// What the cluster's metadata says of a topic.
pub enum Topic {
    Named(String),
    /// Its logs are removed.
    Deleted,
    /// Its logs are kept: missing metadata never deletes data.
    Unknown,
}

/// The run that recovery prepares.
pub struct Plan<'a> {
    pub root: PathBuf,
    pub shards: usize,
    /// The size of each shard's journal, in whole blocks: at least 64 of them.
    pub journal_bytes: u64,
    /// For journalled bytes on their way to their segments.
    pub memory_bytes: usize,
    /// Logs that are read or written at once. Each takes up to three descriptors and 2 MiB.
    pub concurrency: usize,
    pub owner: &'a dyn Fn(LogKey) -> usize,
    pub topic: &'a dyn Fn(Uuid) -> Topic,
    /// Random, and different at every start.
    pub seed: u64,
    /// The wall clock.
    pub now_ms: i64,
}

impl<'a> Plan<'a> {
    /// For a tool. It has the least journal, since the next start sizes its own.
    pub fn offline(root: &Path, topic: &'a dyn Fn(Uuid) -> Topic, seed: u64, now_ms: i64) -> Self {
        Self {
            root: root.to_owned(),
            shards: 1,
            journal_bytes: 64 * BLOCK as u64,
            memory_bytes: 64 << 20,
            concurrency: 1,
            owner: &|_| 0,
            topic,
            seed,
            now_ms,
        }
    }
}

/// One shard's logs, for [`Store::open`](crate::Store::open) on that shard's thread.
pub struct Handover<S> {
    pub(crate) layout: Layout,
    pub(crate) preamble: Preamble,
    pub(crate) checkpoint_bytes: u64,
    pub(crate) logs: Vec<Rested<S>>,
}

/// A log whose files hold exactly this.
pub(crate) struct Rested<S> {
    pub home: Home,
    pub sealed: Vec<Sealed>,
    pub upkeep: Upkeep,
    pub active: Contents,
    pub state: S,
}

/// What recovery did.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub logs: usize,
    /// Logs that were not at rest.
    pub checked_logs: usize,
    pub replayed_bytes: u64,
    /// Logs that ended in bytes which were never acknowledged.
    pub cut_logs: usize,
    /// Damage that cost nothing, since a checkpoint's other file was whole.
    pub rebuilt: Vec<String>,
    /// Damage that [`salvage`] has passed over.
    pub salvaged: Vec<String>,
}

/// A log as the checkpoints and journals describe it so far.
struct Found<S> {
    entry: Entry<S>,
    upkeep: Upkeep,
    /// The ranges that the journal has, by segment.
    journalled: BTreeMap<i64, Vec<Range<u32>>>,
}

impl<S: LogState> Found<S> {
    fn empty(key: LogKey, generation: u32) -> Self {
        let first = OpenEntry {
            contents: Contents::empty(0),
            synced: 0,
        };
        let entry = Entry {
            key,
            generation,
            sealed: Vec::new(),
            open: vec![first],
            at_rest: false,
            is_cut: false,
            state: S::default(),
        };
        Self::from(entry, Upkeep::default())
    }

    fn from(entry: Entry<S>, mut upkeep: Upkeep) -> Self {
        upkeep.abandon_draft();
        entry.mend_start(&mut upkeep);
        Self {
            entry,
            upkeep,
            journalled: BTreeMap::new(),
        }
    }
}

/// Everything that is known of the folder's logs.
struct Survey<'a, S> {
    plan: &'a Plan<'a>,
    layout: Layout,
    logs: BTreeMap<LogKey, Found<S>>,
    /// The last deleted generation of each log that has one.
    deleted: BTreeMap<LogKey, u32>,
    /// The folders that exist.
    folders: BTreeMap<LogKey, String>,
    damage: Tolerance,
}

/// What becomes of damage that may have cost acknowledged records.
struct Tolerance(Option<RefCell<Vec<String>>>);

impl Tolerance {
    fn is_salvaging(&self) -> bool {
        self.0.is_some()
    }

    fn has_passed_any(&self) -> bool {
        (self.0.as_ref()).is_some_and(|passed| !passed.borrow().is_empty())
    }

    fn note(&self, damage: String) {
        (self.0.as_ref()).inspect(|passed| passed.borrow_mut().push(damage));
    }

    /// Gives none for damage that is passed over.
    fn pass<T>(&self, outcome: Result<T, Error>) -> Result<Option<T>, Error> {
        match outcome {
            Err(error @ Error::Damaged { .. }) if self.is_salvaging() => {
                self.note(error.without_advice());
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}

impl<S: LogState> Survey<'_, S> {
    fn take_checkpoint_record(&mut self, record: Record<S>) {
        match record {
            Record::FirstLog(entry) => {
                self.take_entry(entry.upgrade(self.plan.now_ms), Upkeep::default());
            }
            Record::Log(entry, upkeep, _) => self.take_entry(entry, upkeep),
            Record::Deleted { key, generation } => {
                if (self.logs.get(&key)).is_some_and(|log| log.entry.generation <= generation) {
                    self.logs.remove(&key);
                }
                self.deleted.insert(key, generation);
            }
        }
    }

    fn take_entry(&mut self, mut entry: Entry<S>, upkeep: Upkeep) {
        // The deletion overtook this entry.
        if self.deleted.get(&entry.key) >= Some(&entry.generation) {
            return;
        }
        let earlier = self.logs.remove(&entry.key).map(|found| found.entry);
        if let Some(earlier) = earlier.filter(|it| it.generation == entry.generation) {
            let mut sealed = earlier.sealed;
            let count_before = |offset| sealed.partition_point(|it| it.base_offset < offset);
            let relisted = entry.sealed.first().map_or(i64::MAX, |it| it.base_offset);
            let (dropped, kept) = (count_before(upkeep.dropped), count_before(relisted));
            sealed.truncate(kept);
            sealed.drain(..dropped.min(kept));
            sealed.append(&mut entry.sealed);
            entry.sealed = sealed;
        }
        self.logs.insert(entry.key, Found::from(entry, upkeep));
    }

    /// Takes in a journal record, and gives it to the overlay unless it is void or checkpointed.
    fn take_journal_record(&mut self, record: &journal::Record<'_>, overlay: &mut Overlay) {
        let key = record.key;
        if self.deleted.get(&key) >= Some(&record.generation) {
            return;
        }
        if !self.logs.contains_key(&key) {
            if self.topic_is_deleted(key) {
                return;
            }
            self.logs.insert(key, Found::empty(key, record.generation));
        }
        let log = self.logs.get_mut(&key).expect("just inserted");
        let open = &log.entry.open;
        if record.generation != log.entry.generation
            || record.segment < open[0].contents.base_offset
        {
            return;
        }
        let entry = (open.iter()).find(|open| open.contents.base_offset == record.segment);
        overlay.add(record, entry.map_or(0, |entry| entry.synced));
        log.entry.at_rest = false;
        let ranges = log.journalled.entry(record.segment).or_default();
        let range = record.position..record.position + record.bytes.len() as u32;
        match ranges.last_mut() {
            Some(last) if (last.start..=last.end).contains(&range.start) => {
                last.end = last.end.max(range.end);
            }
            _ => ranges.push(range),
        }
    }

    fn topic_is_deleted(&self, key: LogKey) -> bool {
        matches!((self.plan.topic)(key.topic), Topic::Deleted)
    }

    fn home(&self, key: LogKey, generation: u32) -> Home {
        let folder = match (self.folders.get(&key), (self.plan.topic)(key.topic)) {
            (Some(name), _) => self.layout.partitions().join(name).into(),
            (None, Topic::Named(name)) => self.layout.folder(key, &name),
            (None, _) => self.layout.folder(key, "unknown"),
        };
        Home {
            key,
            generation,
            folder,
        }
    }

    async fn replay<D: Disk>(
        &mut self,
        files: &Files<D>,
        journals: Vec<(Preamble, Lsn)>,
    ) -> Result<u64, Error> {
        let (mut overlay, mut replayed_bytes) = (Overlay::default(), 0);
        for (preamble, from) in journals {
            let path = self.layout.journal(preamble.shard);
            let opened = async {
                let file = (File::open(files.disk(), path, Mode::DIRECT).await)
                    .map_err(Error::missing_as_damage)?;
                // Blocks are rewritten on the strength of these frames, which may not be flushed yet.
                file.sync().await?;
                Window::over(file).await
            };
            let window = match self.damage.pass(opened.await)? {
                Some(window) if self.damage.is_salvaging() => window.tolerant(),
                Some(window) => window,
                None => continue,
            };
            let mut replay = Replay::new(window, preamble.salt, preamble.journal_bytes, from);
            let was_whole = self.damage.pass(replay.check_whole())?.is_some();
            let mut has_more = true;
            while has_more {
                let take = |payload: &[u8]| {
                    replayed_bytes += payload.len() as u64;
                    for record in journal::records(payload) {
                        self.take_journal_record(&record, &mut overlay);
                    }
                };
                let next = replay.next(take).await;
                has_more = match self.damage.pass(next)? {
                    Some(has_more) => has_more,
                    None => replay.skip().await?,
                };
                if !has_more || overlay.bytes() > self.plan.memory_bytes {
                    let home = |key| self.home(key, self.logs[&key].entry.generation);
                    std::mem::take(&mut overlay)
                        .apply(files, self.plan.concurrency, home, &self.damage)
                        .await?;
                }
            }
            if was_whole {
                self.damage.pass(replay.check_whole())?;
            }
        }
        Ok(replayed_bytes)
    }

    /// Removes the folders that no log has, of those for which `is_deleted` holds.
    async fn remove_folders(
        &mut self,
        disk: &impl Disk,
        is_deleted: impl Fn(&Self, LogKey) -> bool,
    ) -> Result<(), Error> {
        let keys = self.folders.keys().copied();
        let doomed = keys.filter(|key| !self.logs.contains_key(key) && is_deleted(self, *key));
        for key in doomed.collect::<Vec<_>>() {
            let folder =
                (self.layout.partitions()).join(self.folders.remove(&key).expect("listed"));
            disk.remove(&folder).await.during("remove", &folder)?;
        }
        Ok(())
    }
}

/// Recovers the data folder, and gives each shard of the plan its logs.
pub async fn recover<D: Disk, S: LogState>(
    disk: &D,
    plan: &Plan<'_>,
) -> Result<(Vec<Handover<S>>, Report), Error> {
    recover_with(disk, plan, Tolerance(None)).await
}

/// The same for a folder whose journals or active segments are damaged. It keeps every sound batch that
/// it can place. What is missing between them is left for the scrub to find, but **a log may end
/// earlier than what it had acknowledged.**
pub async fn salvage<D: Disk, S: LogState>(
    disk: &D,
    plan: &Plan<'_>,
) -> Result<(Vec<Handover<S>>, Report), Error> {
    recover_with(disk, plan, Tolerance(Some(RefCell::default()))).await
}

async fn recover_with<D: Disk, S: LogState>(
    disk: &D,
    plan: &Plan<'_>,
    damage: Tolerance,
) -> Result<(Vec<Handover<S>>, Report), Error> {
    let layout = Layout {
        root: plan.root.clone(),
    };
    let partitions = layout.partitions();
    for folder in [&layout.journals(), &partitions] {
        disk.create_folder(folder).await.during("create", folder)?;
    }
    sync_folder(disk, &layout.root).await?;
    let names = disk.list(&partitions).await.during("list", &partitions)?;
    let keyed = |name: String| Some((Layout::parse_folder(&name)?, name));
    let mut survey = Survey::<S> {
        plan,
        layout: layout.clone(),
        logs: BTreeMap::new(),
        deleted: BTreeMap::new(),
        folders: names.into_iter().filter_map(keyed).collect(),
        damage,
    };

    let mut report = Report::default();
    let last_run = runs::last(disk, &layout, &mut report.rebuilt).await?;
    for damage in &report.rebuilt {
        tracing::warn!("{damage}. It is rebuilt from the checkpoint's other file");
    }
    if last_run.is_empty() && !survey.folders.is_empty() {
        let what = "there are partitions, but checkpoint files are missing";
        return Err(Error::damaged(&layout.journals(), 0, what));
    }
    let run = last_run.first().map_or(1, |it| it.preamble.run + 1);
    let versions = last_run.iter().map(|it| it.preamble.version);
    let mut version = versions.fold(frame::FIRST_VERSION, u32::max);
    let mut journals = Vec::new();
    for checkpoint in last_run {
        let take = |record| survey.take_checkpoint_record(record);
        journals.push((checkpoint.preamble, checkpoint.read(disk, take).await?));
    }
    (survey.logs).retain(|key, _| !matches!((plan.topic)(key.topic), Topic::Deleted));
    if !(survey.logs.values()).all(|log| log.entry.is_sound(&log.upkeep)) {
        let what = "a checkpoint describes a log that cannot be";
        return Err(Error::damaged(&layout.journals(), 0, what));
    }
    // First, since the replay may need the space.
    (survey.remove_folders(disk, Survey::topic_is_deleted)).await?;

    let files = Files::new(disk.clone(), plan.concurrency);
    report.replayed_bytes = survey.replay(&files, journals).await?;
    // Only now, since the journal may show that a later log has the folder of a deleted one.
    (survey.remove_folders(disk, |survey, key| survey.deleted.contains_key(&key))).await?;
    for &key in survey.folders.keys() {
        (survey.logs.entry(key)).or_insert_with(|| Found::empty(key, 0));
    }

    let mut found = std::mem::take(&mut survey.logs);
    if survey.damage.has_passed_any() {
        // Only the journal says that a log has woken since its checkpoint.
        found.values_mut().for_each(|log| log.entry.at_rest = false);
    }
    report.logs = found.len();
    report.checked_logs = found.values().filter(|log| !log.entry.at_rest).count();
    let mut verified = stream::iter(found.into_values())
        .map(|log| {
            let home = survey.home(log.entry.key, log.entry.generation);
            verify::bring_to_rest(&files, home, log, plan.now_ms, &survey.damage)
        })
        .buffer_unordered(plan.concurrency);
    let mut shards: Vec<Vec<Rested<S>>> = (0..plan.shards).map(|_| Vec::new()).collect();
    while let Some((log, was_cut)) = verified.try_next().await? {
        report.cut_logs += usize::from(was_cut);
        if version < frame::VERSION && !log.state.annex().is_empty() {
            version = frame::VERSION;
        }
        shards[(plan.owner)(log.home.key)].push(log);
    }
    report.salvaged = (survey.damage.0.as_ref().map(RefCell::take)).unwrap_or_default();
    sync_folder(disk, &partitions).await?;
    Ok((
        runs::start(disk, &layout, plan, (run, version), shards).await?,
        report,
    ))
}
