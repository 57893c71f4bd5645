//! All the logs of one shard, behind one group commit.
//!
//! [`Store::append`] only copies a batch to its log's tail. [`Store::poll`] then starts whatever
//! I/O can start, takes in what has finished, and reports the logs whose appends can be
//! acknowledged. Each piece of I/O is a job that owns its buffers and never touches the store, so
//! every decision is made here, between jobs, and a simulated disk can drive it.
//!
//! An error from `poll` is final: after a failed write or sync only recovery can say what the disk
//! holds.

mod checkpointing;
mod cleaning;
mod commit;
mod counters;
mod deletion;
mod lengthening;
mod limits;
mod mending;
mod passes;
mod read;
mod reclaim;
mod scrubbing;
mod span;
mod splices;
mod trimming;
mod truncation;
mod writes;

use std::cell::OnceCell;
use std::ops::Range;
use std::task::{Context, Poll, Waker};

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use slotmap::SlotMap;

pub use self::counters::Counters;
pub use self::limits::Limits;
pub use self::mending::Damage;
pub use self::read::{FileRange, Step};
pub use self::span::Span;
use crate::batch::Header;
use crate::block::{BLOCK, Blocks};
use crate::checkpoint;
use crate::cleaner::Want;
use crate::courtesy::Courtesy;
use crate::disk::{Disk, File, Mode};
use crate::error::Error;
use crate::files::{Files, Home, Permits, SegmentFiles};
use crate::journal::{self, Journal, Lsn};
use crate::layout::{Layout, LogKey};
use crate::log::contents::{Contents, Rolling};
use crate::log::page::Pool;
use crate::log::write::{Progress, Write};
use crate::log::{Log, LogState};
use crate::recovery::Handover;

/// How soon `poll` wants to be called again while work waits only for the time.
const BUSY_TICK_MS: u64 = 10;
/// The same while there are only buffers and files to let go of.
const QUIET_TICK_MS: u64 = 1_000;

slotmap::new_key_type! {
    /// A log of one [`Store`]. It is never given to another log.
    pub struct LogId;
}

/// What [`Store::poll`] has to tell.
#[derive(Debug)]
pub enum Event {
    /// [`Offsets::acknowledged`] has moved.
    Advanced(LogId),
    /// A [truncation](Store::truncate) or a [new beginning](Store::begin_at) is durable, and the log
    /// may be used again.
    Truncated(LogId),
    /// [`Store::durable_start`] has moved.
    Trimmed(LogId),
    /// [`Store::purged`] has moved.
    Purged(LogId),
    /// A [compaction](Store::compact) has ended. An error is not final: the log is whole.
    Compacted(LogId, Result<(), Error>),
    /// A repair needs records from the log's other replicas, and waits for [`Store::supply`].
    Wanted(LogId, Want),
    /// A deleted log's files are gone for good.
    Deleted(LogKey),
    /// Disk space or descriptors have run out. Nothing is lost, and the store keeps trying.
    Starved(Error),
}

/// Where a log starts and ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offsets {
    pub start: i64,
    /// Records before this are durable, or written if the log is relaxed.
    pub acknowledged: i64,
    /// The offset of the next append.
    pub end: i64,
}

/// A log, and its place in the store's queues.
struct Slot<S> {
    log: Log<S>,
    journal_debt: usize,
    in_commit_queue: bool,
    write: writes::Place,
    reclaim: reclaim::Place,
    checkpoint: checkpointing::Place,
    trimming: trimming::Place,
    /// The records before this were there at the start, and the scrub has yet to check them.
    unchecked_before: i64,
    /// Made by the first read that needs the disk.
    permits: OnceCell<Box<Permits>>,
}

impl<S: LogState> Slot<S> {
    fn close_files<D: Disk>(&self, files: &Files<D>) {
        for name in self.log.names() {
            SegmentFiles::named(files, &self.log.home, name).close();
        }
    }

    fn permits(&self) -> &Permits {
        self.permits.get_or_init(Box::default)
    }

    /// Whether a read is storing a rebuilt index.
    fn has_writing_read(&self) -> bool {
        self.permits.get().is_some_and(|it| it.is_writing())
    }
}

enum Done<D: Disk> {
    Committed(Option<Blocks>),
    Vouched(Blocks),
    Write(LogId, Write, Progress),
    Checkpoint(
        Box<checkpoint::Writer<D>>,
        checkpointing::Draft,
        Option<Error>,
    ),
    Truncation(LogId, truncation::Outcome),
    /// With the length of the journal's file, unless it could not be made longer.
    Lengthened(Option<u64>),
    Removed(Vec<LogKey>),
    /// With how many segments of its garbage are gone.
    Swept(LogId, usize),
}

/// The logs of one shard.
pub struct Store<D: Disk, S> {
    layout: Layout,
    limits: Limits,
    files: Files<D>,
    pool: Pool,
    logs: SlotMap<LogId, Slot<S>>,
    journal: Journal,
    journal_file: File<D>,
    /// The journal space that appended bytes may still take.
    journal_debt: usize,
    jobs: FuturesUnordered<LocalBoxFuture<'static, Result<Done<D>, Error>>>,
    commit: commit::Commit,
    courtesy: Courtesy,
    lengthening: lengthening::Lengthening,
    writes: writes::Writes,
    reclaim: reclaim::Reclaim,
    checkpoints: checkpointing::Checkpoints<D>,
    truncations: truncation::Truncations,
    deletions: deletion::Deletions,
    trimming: trimming::Trimming,
    cleaning: cleaning::Cleaning,
    scrub: scrubbing::Scrub<D>,
    mending: mending::Mending,
    /// That of [`Store::poll_background`].
    background: Option<Waker>,
    events: Vec<Event>,
    counters: Counters,
    now_ms: u64,
}

impl<D: Disk, S: LogState> Store<D, S> {
    /// Takes over one shard's part of what [recovery](crate::recover) found.
    pub async fn open(disk: D, handover: Handover<S>, limits: Limits) -> Result<Self, Error> {
        let (layout, preamble) = (handover.layout, handover.preamble);
        let journal_file = File::open(&disk, layout.journal(preamble.shard), Mode::DIRECT).await?;
        // It is only a hint.
        let primed_bytes = disk.written_len(&journal_file.handle).await.unwrap_or(0);
        let mut writer = checkpoint::Writer::new(disk.clone(), layout.clone(), preamble);
        writer.resume(handover.checkpoint_bytes).await?;
        let mut store = Self {
            layout,
            limits,
            files: Files::new(disk, limits.open_files / 2),
            pool: Pool::new(limits.memory_bytes),
            logs: SlotMap::with_capacity_and_key(handover.logs.len()),
            journal: Journal::new(preamble.salt, preamble.journal_bytes, primed_bytes),
            journal_file,
            journal_debt: 0,
            jobs: FuturesUnordered::new(),
            commit: commit::Commit::default(),
            courtesy: Courtesy::default(),
            lengthening: lengthening::Lengthening::new(preamble),
            writes: writes::Writes::default(),
            reclaim: reclaim::Reclaim::default(),
            checkpoints: checkpointing::Checkpoints::new(writer),
            truncations: truncation::Truncations::default(),
            deletions: deletion::Deletions::default(),
            trimming: trimming::Trimming::default(),
            cleaning: cleaning::Cleaning::new(preamble),
            scrub: scrubbing::Scrub::default(),
            mending: mending::Mending::default(),
            background: None,
            events: Vec::new(),
            counters: Counters::default(),
            now_ms: 0,
        };
        for rested in handover.logs {
            let mut log = Log::at_rest(rested.home, rested.sealed, rested.active, rested.state);
            log.upkeep = rested.upkeep;
            let id = store.insert(log);
            store.review_trimming(id);
        }
        Ok(store)
    }

    fn insert(&mut self, log: Log<S>) -> LogId {
        self.logs.insert(Slot {
            checkpoint: checkpointing::Place::of_recorded(&log),
            log,
            journal_debt: 0,
            in_commit_queue: false,
            write: writes::Place::default(),
            reclaim: reclaim::Place::default(),
            trimming: trimming::Place::default(),
            unchecked_before: i64::MIN,
            permits: OnceCell::new(),
        })
    }

    /// Adds an empty log, which costs no I/O until its first append. No other log may have its key,
    /// nor may one whose deletion has not been reported yet.
    pub fn create(&mut self, key: LogKey, topic_name: &str) -> LogId {
        let home = Home {
            key,
            generation: self.deletions.next_generation(key),
            folder: self.layout.folder(key, topic_name),
        };
        self.insert(Log::at_rest(
            home,
            Vec::new(),
            Contents::empty(0),
            S::default(),
        ))
    }

    pub fn logs(&self) -> impl Iterator<Item = (LogId, LogKey)> {
        self.logs.iter().map(|(id, slot)| (id, slot.log.home.key))
    }

    /// What tails and the read cache take of [`Limits::memory_bytes`].
    pub fn memory_bytes(&self) -> usize {
        self.pool.bytes_in_use()
    }

    /// False once the log is deleted.
    pub fn has(&self, id: LogId) -> bool {
        self.logs.contains_key(id)
    }

    pub fn offsets(&self, id: LogId) -> Offsets {
        let log = &self.logs[id].log;
        Offsets {
            start: log.upkeep.start,
            acknowledged: log.acknowledged.next_offset,
            end: log.end().next_offset,
        }
    }

    /// The size of all of a log's batches.
    pub fn log_bytes(&self, id: LogId) -> u64 {
        self.logs[id].log.bytes()
    }

    pub fn state(&self, id: LogId) -> &S {
        &self.logs[id].log.state
    }

    /// A change made here is not stored until the log is next checkpointed for its own reasons.
    pub fn state_mut(&mut self, id: LogId) -> &mut S {
        &mut self.logs[id].log.state
    }

    /// Has a change made through [`Store::state_mut`] checkpointed within about a second if the log
    /// is at rest. One that is awake is checkpointed when it writes to its segment or goes to rest.
    pub fn keep_state(&mut self, id: LogId) {
        if self.is_at_rest(id) {
            self.note_changed(id);
        }
    }

    /// A relaxed log acknowledges what is written, and has it flushed within
    /// [`RELAXED_FLUSH_MS`](crate::RELAXED_FLUSH_MS).
    pub fn set_relaxed(&mut self, id: LogId, relaxed: bool) {
        self.logs[id].log.relaxed = relaxed;
    }

    /// Whether an append would wake the log, which takes disk space beyond the batch's own.
    pub fn is_at_rest(&self, id: LogId) -> bool {
        self.logs[id].log.is_at_rest()
    }

    /// The logs that are awake, and some that were a moment ago.
    pub fn awake_logs(&self) -> usize {
        self.reclaim.awake.len()
    }

    /// Keeps what segments reserve ahead, and what the journal grows by, well within the disk's spare space.
    pub fn set_spare_bytes(&mut self, bytes: u64) {
        self.lengthening.spare_bytes = bytes;
        let share = bytes / 4 / self.awake_logs().max(16) as u64;
        self.limits.thresholds.ahead_bytes = share.min(limits::MAX_AHEAD_BYTES);
    }

    /// Has this store heed the small commits of all that are given a clone.
    pub fn share_disk(&mut self, courtesy: Courtesy) {
        self.courtesy = courtesy;
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// Whether a batch of this size can be appended now. If not, the store makes room, and the
    /// caller asks again after each [`Store::poll`].
    pub fn admits(&mut self, batch_bytes: usize) -> bool {
        let journalled = batch_bytes.min(self.limits.thresholds.direct_bytes as usize);
        let promised = self.journal_debt + journalled + 2 * journal::LONE_RECORD_BYTES;
        let admitted = self.journal.has_room(promised) && self.make_room(batch_bytes + 2 * BLOCK);
        self.reclaim.note_admission(admitted, batch_bytes);
        admitted
    }

    /// Says that the append which was last not admitted has stopped waiting.
    pub fn withdraw(&mut self) {
        self.reclaim.note_admission(true, 0);
    }

    /// Appends a valid batch that [`Store::admits`] has just let in, and gives its offsets.
    /// `now_ms` is the wall clock.
    pub fn append(
        &mut self,
        id: LogId,
        header: Header,
        body: &[u8],
        rolling: Rolling,
        now_ms: i64,
    ) -> Range<i64> {
        if header.is_transactional() {
            self.allow_upkeep();
        }
        self.note_append(id, header.total_bytes());
        let log = &mut self.logs[id].log;
        let offsets = log.append(header, body, rolling, now_ms, &self.pool);
        if header.is_lost() {
            self.note_lost_append(id, offsets.start, header.total_bytes() as u32);
        }
        self.review(id);
        offsets
    }

    /// Whether there is room to wake a log that gets no append.
    fn has_room_to_wake(&mut self, waking: usize) -> bool {
        (self.journal).has_room(self.journal_debt + 2 * journal::LONE_RECORD_BYTES)
            && self.make_room(waking * BLOCK)
    }

    /// Puts a log in the queues that its state calls for. Follows every change to a log.
    fn review(&mut self, id: LogId) {
        self.review_truncation(id);
        let (slot, thresholds) = (&mut self.logs[id], &self.limits.thresholds);
        let debt = slot.log.journal_debt(thresholds);
        self.journal_debt = self.journal_debt + debt - slot.journal_debt;
        slot.journal_debt = debt;
        if !slot.in_commit_queue && slot.log.needs_journal(thresholds) {
            slot.in_commit_queue = true;
            self.commit.queue.push_back(id);
        }
        if let Some(urgency) = slot.log.urgency(thresholds) {
            self.writes.enqueue(id, &mut slot.write, urgency);
        }
    }

    /// Follows the end of a write for a log.
    fn advance(&mut self, id: LogId) {
        if self.logs[id].log.advance() {
            self.events.push(Event::Advanced(id));
        }
        self.review(id);
    }

    /// Does all that can be done now, and has `cx` woken when there is more. `now_ms` is a clock
    /// that never goes back.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        now_ms: u64,
        events: &mut Vec<Event>,
    ) -> Result<(), Error> {
        self.now_ms = now_ms;
        loop {
            while let Poll::Ready(Some(done)) = self.jobs.poll_next_unpin(cx) {
                match done? {
                    Done::Committed(buffer) => self.finish_commit(buffer),
                    Done::Vouched(buffer) => self.finish_voucher(buffer),
                    Done::Write(id, write, progress) => self.finish_write(id, write, progress),
                    Done::Checkpoint(writer, draft, shortage) => {
                        self.finish_checkpoint(writer, draft, shortage);
                    }
                    Done::Truncation(id, outcome) => self.finish_truncation_job(id, outcome),
                    Done::Lengthened(file_bytes) => self.finish_lengthening(file_bytes),
                    Done::Removed(keys) => self.finish_removal(keys),
                    Done::Swept(id, count) => self.finish_sweep(id, count),
                }
            }
            let running = self.jobs.len();
            self.plan_reclamation();
            self.start_trimming();
            self.start_writes();
            self.start_truncations();
            self.start_commit();
            self.start_lengthening();
            self.start_checkpoint();
            self.start_removal();
            if self.jobs.len() == running {
                self.review_background();
                events.append(&mut self.events);
                return Ok(());
            }
        }
    }

    fn review_background(&mut self) {
        if (self.cleaning).follow_writes(self.writes.is_under_way(), self.now_ms) {
            self.wake_passes();
        }
        if self.scrub.is_due() || self.mending.due_ms().is_some_and(|it| it <= self.now_ms) {
            self.wake_background();
        }
    }

    /// When to call [`Store::poll`] at the latest. An idle store needs no call.
    pub fn next_deadline_ms(&self) -> Option<u64> {
        let repair_ms = self.mending.due_ms().filter(|it| *it > self.now_ms);
        self.next_tick_ms().into_iter().chain(repair_ms).min()
    }

    fn next_tick_ms(&self) -> Option<u64> {
        if let Some(resume_ms) = self.writes.paused_until().filter(|&at| at > self.now_ms) {
            Some(resume_ms.min(self.now_ms + BUSY_TICK_MS))
        } else if self.has_timed_work() || self.reclaim.is_pressed() {
            Some(self.now_ms + BUSY_TICK_MS)
        } else if !self.reclaim.awake.is_empty() || !self.files.is_empty() {
            Some(self.now_ms + QUIET_TICK_MS)
        } else {
            None
        }
    }

    fn has_timed_work(&self) -> bool {
        self.commit.has_unsynced()
            || self.commit.is_unvouched()
            || self.writes.has_starved()
            || self.checkpoints.has_work()
            || self.truncations.count > 0
            || !self.events.is_empty()
            || self.deletions.has_work()
            || self.trimming.has_work()
    }

    /// Starts putting every log to rest, so that the next start has nothing to replay. Stopping
    /// before [`Store::is_settled`] loses nothing that a crash would not.
    pub fn close(&mut self) {
        self.reclaim.close();
        self.trimming.close();
        self.stop_scrub();
        self.mending.close();
        self.stop_compacting();
    }

    /// Whether every log is at rest and checkpointed.
    pub fn is_settled(&self) -> bool {
        let at_rest = |id: &LogId| self.logs.get(*id).is_none_or(|slot| slot.log.is_at_rest());
        self.jobs.is_empty()
            && !self.has_timed_work()
            && self.passing() == [None; 2]
            && self.reclaim.awake.iter().all(at_rest)
    }

    /// The oldest journal frame that recovery would need, by the entries checkpointed so far.
    fn oldest_needed_frame(&self) -> Lsn {
        let slots = (self.reclaim.awake.iter()).filter_map(|id| self.logs.get(*id));
        let held = slots.filter_map(|slot| slot.checkpoint.held);
        held.fold(self.journal.durable(), Lsn::min)
    }
}
