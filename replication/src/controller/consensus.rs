//! The Raft state machine: it puts opaque proposals in order and says when they are committed.
//!
//! It does no I/O. [`Consensus::next_step`] hands out what must be made durable, and only
//! [`Consensus::advance`], called after that, releases committed entries. The quorum has one voter.

use raft::eraftpb::{Entry, Snapshot};
use raft::{Config, RawNode, Ready, StateRole, Storage};
use uuid::Uuid;

use super::raft_log::{Change, RaftLog};

const HEARTBEAT_TICKS: usize = 2;
const ELECTION_TICKS: usize = 10;
/// raft-rs would otherwise send one entry a message.
const MAX_MESSAGE_BYTES: u64 = 1 << 20;

/// A voter's id. It comes from the disk, so a node that lost its disk is a stranger and cannot
/// vote as if it remembered.
#[derive(Clone, Copy, Debug)]
pub(super) struct RaftId(u64);

impl RaftId {
    pub fn of_disk(disk_id: Uuid) -> Self {
        let (high, low) = disk_id.as_u64_pair();
        // Raft reserves zero.
        Self((high ^ low).max(1))
    }
}

pub(super) struct Consensus {
    node: RawNode<RaftLog>,
}

/// Work that Raft waits for.
pub(super) struct Step {
    ready: Ready,
    change: Change,
}

impl Step {
    /// What must be durable before [`Consensus::advance`]. A new commit index alone need not be:
    /// the next election finds it again.
    pub fn to_store(&self) -> Option<Vec<u8>> {
        self.ready.must_sync().then(|| self.change.encode())
    }
}

impl Consensus {
    /// The first change of a cluster whose only voter is `id` and whose state is `data`.
    pub fn founding(id: RaftId, data: Vec<u8>) -> Change {
        let mut change = Change::default();
        (change.hard_state.term, change.hard_state.commit) = (1, 1);
        change.snapshot.data = data.into();
        let metadata = change.snapshot.mut_metadata();
        (metadata.term, metadata.index) = (1, 1);
        metadata.mut_conf_state().voters = vec![id.0];
        change
    }

    /// Resumes from `log`, whose snapshot the caller has applied, and stands for election. Returns
    /// `None` if `id` is not the log's voter.
    pub fn start(id: RaftId, node_id: i32, log: RaftLog) -> Option<Self> {
        let snapshot = log.last_snapshot().get_metadata();
        if snapshot.get_conf_state().voters != [id.0] {
            return None;
        }
        // raft-rs draws the timeout from an unseeded generator. A range of one tick makes it
        // repeatable, and the node id keeps neighbours from standing at the same moment.
        let timeout = ELECTION_TICKS + node_id.unsigned_abs() as usize % ELECTION_TICKS;
        let config = Config {
            id: id.0,
            applied: snapshot.index,
            heartbeat_tick: HEARTBEAT_TICKS,
            election_tick: ELECTION_TICKS,
            min_election_tick: timeout,
            max_election_tick: timeout + 1,
            pre_vote: true,
            check_quorum: true,
            max_size_per_msg: MAX_MESSAGE_BYTES,
            ..Config::default()
        };
        let silent = slog::Logger::root(slog::Discard, slog::o!());
        let mut node = RawNode::new(&config, log, &silent).expect("the configuration is valid");
        // A sole voter has nobody to wait for.
        node.campaign().expect("a voter may stand");
        assert_eq!(
            node.raft.state,
            StateRole::Leader,
            "a sole voter wins at once"
        );
        Some(Self { node })
    }

    pub fn tick(&mut self) {
        self.node.tick();
    }

    pub fn propose(&mut self, data: Vec<u8>) {
        self.node
            .propose(Vec::new(), data)
            .expect("a sole voter always leads");
    }

    /// The index of the newest entry, committed or not.
    pub fn last_index(&self) -> u64 {
        self.node.raft.raft_log.last_index()
    }

    /// The index of the newest entry that [`Consensus::advance`] has released.
    pub fn applied_index(&self) -> u64 {
        self.node.raft.raft_log.applied
    }

    pub fn next_step(&mut self) -> Option<Step> {
        if !self.node.has_ready() {
            return None;
        }
        let mut ready = self.node.ready();
        let change = Change {
            hard_state: self.node.raft.hard_state(),
            snapshot: ready.snapshot().clone(),
            entries: ready.take_entries(),
        };
        Some(Step { ready, change })
    }

    /// Takes back a step that is now durable, and returns the proposals that are newly committed.
    pub fn advance(&mut self, Step { mut ready, change }: Step) -> Vec<Entry> {
        self.node.mut_store().apply(change);
        let mut committed = ready.take_committed_entries();
        committed.extend(self.node.advance(ready).take_committed_entries());
        self.node.advance_apply();
        // Each new leader commits an empty entry.
        committed.retain(|entry| !entry.data.is_empty());
        committed
    }

    /// The change that replaces the applied entries with `data`, the state that they lead to.
    pub fn snapshot(&self, data: Vec<u8>) -> Change {
        let (log, index) = (self.node.store(), self.applied_index());
        let mut snapshot = Snapshot {
            data: data.into(),
            ..Snapshot::default()
        };
        let metadata = snapshot.mut_metadata();
        metadata.index = index;
        metadata.term = log.term(index).expect("an applied entry is in the log");
        metadata.set_conf_state(self.node.raft.prs().conf().to_conf_state());
        Change {
            hard_state: self.node.raft.hard_state(),
            snapshot,
            entries: log.entries_after(index).to_vec(),
        }
    }

    /// Takes back the result of [`Consensus::snapshot`], now durable.
    pub fn compact(&mut self, snapshot: Change) {
        self.node.mut_store().apply(snapshot);
    }
}
