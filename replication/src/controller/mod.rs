//! The controller: decides changes to the metadata and makes them durable through Raft.
//!
//! [`Controller`] joins three parts that know nothing of each other: `decide` turns a command into
//! records, `consensus` commits them, and `store` keeps them. It guarantees that:
//!
//! - nothing is published or answered before it is committed, and so durable;
//! - commands take effect one after another, in the order in which they were submitted;
//! - a reply comes after an image that shows everything that its command saw or did.
//!
//! Its calls block on the disk, so it needs a thread of its own.

mod command;
mod consensus;
mod decide;
mod error;
mod placement;
mod raft_log;
mod store;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use uuid::Uuid;

pub use command::*;
pub use decide::check_new_name;
pub use error::Error;
pub use store::Folder;

use crate::metadata::{DecodeError, FORMAT_LEVEL, Image, Profile, Record};
use consensus::{Consensus, RaftId};
use raft_log::{Change, RaftLog};
use store::{Claim, DiskFolder, Store};

/// How often to call [`Controller::tick`].
pub const TICK: Duration = Duration::from_millis(100);

/// The most commands that wait for one [`Controller::poll`]. More get [`Refusal::Busy`].
pub const MAX_WAITING_COMMANDS: usize = 4096;

/// The pause after a snapshot found no room.
const SNAPSHOT_RETRY_TICKS: u32 = 50;

/// A bound on what Raft's own fields add to a stored proposal.
const ENTRY_OVERHEAD_BYTES: usize = 96;

/// Who this node is.
#[derive(Clone, Debug)]
pub struct Bootstrap {
    pub node_id: i32,
    /// The random id of the data folder.
    pub disk_id: Uuid,
    /// With `port`, the address that clients are told to use.
    pub host: String,
    pub port: u16,
    /// How many partitions this node has memory for. Existing ones are kept if it shrinks.
    pub max_partitions: usize,
}

/// Work for the controller's caller, to be done in order.
#[derive(Debug)]
pub enum Output {
    /// New metadata. `changed` holds, once each, the topics created, changed or deleted since the
    /// last image.
    Image {
        image: Arc<Image>,
        changed: Vec<Uuid>,
    },
    /// The answer to the command that was submitted with `ticket`.
    Reply { ticket: u64, outcome: Outcome },
}

/// A reply that is held until the log is applied up to `index`.
struct HeldReply {
    index: u64,
    ticket: u64,
    outcome: Outcome,
}

/// One node's controller.
pub struct Controller {
    store: Store,
    consensus: Consensus,
    rng: Rng,
    /// The committed state.
    image: Arc<Image>,
    /// The state once every proposal is committed. Commands are decided against it, so two that
    /// share a commit cannot race.
    proposed: Image,
    /// The size of the proposals that the next append will hold.
    unstored_bytes: usize,
    waiting: Vec<(u64, Command)>,
    held: VecDeque<HeldReply>,
    snapshot_pause_ticks: u32,
    failed: bool,
}

impl Controller {
    /// Recovers the metadata in `dir`, or founds a cluster if there is none, and registers this
    /// broker, which raises the leader epoch of its partitions. The caller keeps other processes
    /// out of `dir`.
    pub fn open(dir: &Path, bootstrap: Bootstrap) -> Result<Self, Error> {
        let folder = DiskFolder::open(dir).map_err(|source| Error::Io {
            action: "open",
            path: dir.to_owned(),
            source,
        })?;
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self::open_in(Box::new(folder), bootstrap, high ^ low)
    }

    /// [`Controller::open`] on any folder, with every random choice drawn from `seed`.
    pub fn open_in(
        folder: Box<dyn Folder>,
        bootstrap: Bootstrap,
        seed: u64,
    ) -> Result<Self, Error> {
        let mut rng = Rng::with_seed(seed);
        let id = RaftId::of_disk(bootstrap.disk_id);
        let (store, stored) = Store::open(folder, || {
            let state = Record::encode_all(&[decide::found_cluster(&mut rng)], FORMAT_LEVEL);
            Consensus::founding(id, state).encode()
        })?;
        let path = store.path();

        let mut log = RaftLog::default();
        for bytes in stored {
            log.apply(Change::decode(&bytes).map_err(|error| damaged(path, error))?);
        }
        let mut image = Image::default();
        apply(&mut image, &log.last_snapshot().data, &mut Vec::new(), path)?;
        let consensus =
            Consensus::start(id, bootstrap.node_id, log).ok_or_else(|| Error::ForeignDisk {
                path: path.to_owned(),
            })?;

        let mut controller = Self {
            store,
            consensus,
            rng,
            proposed: image.clone(),
            image: Arc::new(image),
            unstored_bytes: 0,
            waiting: Vec::new(),
            held: VecDeque::new(),
            snapshot_pause_ticks: 0,
            failed: false,
        };
        // Winning the election commits, and so applies, every entry of earlier terms.
        controller.poll(&mut Vec::new())?;
        controller.register(bootstrap)?;
        Ok(controller)
    }

    /// The committed metadata.
    pub fn image(&self) -> Arc<Image> {
        self.image.clone()
    }

    /// Queues a command. [`Controller::poll`] gives exactly one reply with this `ticket`.
    pub fn submit(&mut self, ticket: u64, command: Command) {
        if self.waiting.len() < MAX_WAITING_COMMANDS {
            self.waiting.push((ticket, command));
        } else {
            self.hold(ticket, Outcome::Refused(Refusal::Busy));
        }
    }

    /// Tells the controller that one [`TICK`] has passed.
    pub fn tick(&mut self) {
        self.consensus.tick();
        self.snapshot_pause_ticks = self.snapshot_pause_ticks.saturating_sub(1);
    }

    /// Decides the queued commands, commits them in one write, and adds the results to `out`.
    ///
    /// An error is final: whether the unanswered commands took effect is unknown until a restart.
    pub fn poll(&mut self, out: &mut Vec<Output>) -> Result<(), Error> {
        if self.failed {
            return Err(Error::Stopped);
        }
        let result = self
            .propose_waiting()
            .and_then(|()| self.commit(out))
            .and_then(|()| self.snapshot_if_due());
        self.failed = result.is_err();
        result
    }

    fn register(&mut self, bootstrap: Bootstrap) -> Result<(), Error> {
        let Bootstrap {
            node_id: id,
            disk_id,
            host,
            port,
            max_partitions,
        } = bootstrap;
        // Under another id, this node would lead none of the partitions that it holds.
        if let Some(stored) = self
            .image
            .brokers()
            .find(|b| b.profile.disk_id == disk_id && b.profile.id != id)
        {
            return Err(Error::WrongNode {
                path: self.store.path().to_owned(),
                stored: stored.profile.id,
                given: id,
            });
        }
        let profile = Profile {
            id,
            disk_id,
            host,
            port,
            rack: None,
            peer_address: None,
            shards: 1,
            max_partitions,
            defaults: Default::default(),
            format_level: FORMAT_LEVEL,
            incarnation: self.rng.u64(..) ^ self.image.last_broker_epoch() as u64,
        };
        let command = Command::Register {
            profile,
            clean_epoch: None,
        };
        let records = decide::decide(command, &self.image, &mut self.rng).records;
        self.consensus
            .propose(Record::encode_all(&records, FORMAT_LEVEL));
        self.poll(&mut Vec::new())
    }

    fn propose_waiting(&mut self) -> Result<(), Error> {
        for (ticket, command) in std::mem::take(&mut self.waiting) {
            let outcome = self.propose(command)?;
            self.hold(ticket, outcome);
        }
        Ok(())
    }

    fn propose(&mut self, command: Command) -> Result<Outcome, Error> {
        let claim = match command {
            Command::CreateTopics { .. } => Claim::Growth,
            _ => Claim::Upkeep,
        };
        let decision = decide::decide(command, &self.proposed, &mut self.rng);
        if !decision.records.is_empty() {
            // Raft cannot take a proposal back, so its room is found first.
            let proposal = Record::encode_all(&decision.records, FORMAT_LEVEL);
            let unstored_bytes = self.unstored_bytes + proposal.len() + ENTRY_OVERHEAD_BYTES;
            if !self.store.make_room(unstored_bytes, claim)? {
                return Ok(Outcome::Refused(Refusal::DiskFull));
            }
            self.unstored_bytes = unstored_bytes;
            self.consensus.propose(proposal);
            self.proposed = decision.image;
        }
        Ok(decision.outcome)
    }

    /// A refusal waits too: "it already exists" may rest on a proposal that is not yet committed.
    fn hold(&mut self, ticket: u64, outcome: Outcome) {
        self.held.push_back(HeldReply {
            index: self.consensus.last_index(),
            ticket,
            outcome,
        });
    }

    fn commit(&mut self, out: &mut Vec<Output>) -> Result<(), Error> {
        let mut committed = Vec::new();
        while let Some(step) = self.consensus.next_step() {
            if let Some(bytes) = step.to_store() {
                self.store.append(&bytes)?;
                self.unstored_bytes = 0;
            }
            committed.extend(self.consensus.advance(step));
        }

        if !committed.is_empty() {
            let (mut image, mut changed) = (Image::clone(&self.image), Vec::new());
            for entry in committed {
                apply(&mut image, &entry.data, &mut changed, self.store.path())?;
            }
            changed.sort_unstable();
            changed.dedup();
            self.image = Arc::new(image);
            out.push(Output::Image {
                image: self.image(),
                changed,
            });
        }

        let applied = self.consensus.applied_index();
        if applied == self.consensus.last_index() {
            // With nothing in flight the two are the same state, and can share their memory.
            self.proposed = Image::clone(&self.image);
        }
        let due = self.held.partition_point(|reply| reply.index <= applied);
        out.extend(self.held.drain(..due).map(
            |HeldReply {
                 ticket, outcome, ..
             }| Output::Reply { ticket, outcome },
        ));
        Ok(())
    }

    fn snapshot_if_due(&mut self) -> Result<(), Error> {
        if self.snapshot_pause_ticks > 0 || !self.store.wants_snapshot() {
            return Ok(());
        }
        let snapshot = self
            .consensus
            .snapshot(Record::encode_all(&self.image.to_records(), FORMAT_LEVEL));
        if self.store.replace(&snapshot.encode())? {
            self.consensus.compact(snapshot);
        } else {
            tracing::warn!(path = ?self.store.path(), "no room for a metadata snapshot; will try again");
            self.snapshot_pause_ticks = SNAPSHOT_RETRY_TICKS;
        }
        Ok(())
    }
}

/// Applies a committed entry or a snapshot that was kept in `path`.
fn apply(
    image: &mut Image,
    bytes: &[u8],
    changed: &mut Vec<Uuid>,
    path: &Path,
) -> Result<(), Error> {
    let records = Record::decode_all(bytes, FORMAT_LEVEL).map_err(|error| match error {
        DecodeError::Newer(found) => Error::NewerFormat {
            path: path.to_owned(),
            found,
            supported: FORMAT_LEVEL,
        },
        DecodeError::Malformed(_) => damaged(path, error),
    })?;
    records
        .iter()
        .for_each(|record| image.apply(record, changed));
    Ok(())
}

fn damaged(path: &Path, reason: impl ToString) -> Error {
    Error::Damaged {
        path: path.to_owned(),
        reason: reason.to_string(),
    }
}
