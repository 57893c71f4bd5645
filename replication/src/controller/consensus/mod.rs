//! Raft: it puts proposals in order, and applies them once they are committed.
//!
//! It does no I/O. Writes leave as jobs, and messages that promise something about the disk are
//! held until their job is done. Heartbeats are not, so a slow disk causes no election.

mod elections;
mod keeper;
mod raft_log;
mod ready;
mod receive;

use std::collections::VecDeque;

use raft::eraftpb::{ConfChange, HardState, Message};
use raft::{Config, INVALID_ID, ProgressState, RawNode, SnapshotStatus, StateRole};
use uuid::Uuid;

#[cfg(test)]
pub(super) use keeper::SNAPSHOT_RETRY_TICKS;
pub(super) use keeper::{Keeper, Vacancy};
pub(super) use raft_log::RaftLog;
pub(super) use receive::Fault;

use super::roster::RaftId;
use super::state::{Proposal, Receipt, State};
use super::wire::Blob;
use elections::Elections;

/// With [`MAX_APPENDS_IN_FLIGHT`], it bounds what waits in a follower's connection.
const MAX_APPEND_BYTES: u64 = 256 << 10;
const MAX_APPENDS_IN_FLIGHT: usize = 16;

/// What applying the log has brought, in order.
pub(super) enum Applied {
    Receipt {
        index: u64,
        receipt: Receipt,
    },
    /// Entries up to this term were skipped, with any receipts in them.
    Snapshot {
        term: u64,
    },
}

pub(super) struct Consensus {
    node: RawNode<RaftLog>,
    /// The applied state.
    state: State,
    pub newest_level: u32,
    pub keeper: Keeper,
    elections: Elections,
    /// The state in a snapshot that Raft has taken and not yet handed back.
    arriving: Option<State>,
    last_ready: u64,
    /// Messages that wait for a `Ready` to be durable, with its number.
    held: VecDeque<(u64, Message)>,
    sendable: Vec<Message>,
    /// The last round of [`Consensus::confirm`] that a quorum has answered.
    pub confirmed_round: u64,
    last_round: u64,
    /// For the caller to take: the topics that the applied entries touched, and their receipts.
    pub changed: Vec<Uuid>,
    pub applied: Vec<Applied>,
}

impl Consensus {
    /// Resumes from `log`, which is durable, and which leads to `state` at its commit index.
    pub fn new(
        id: RaftId,
        log: RaftLog,
        state: State,
        keeper: Keeper,
        session_timeout_ms: u64,
        newest_level: u32,
    ) -> Self {
        let mut elections = Elections::new(session_timeout_ms, log.hard_state.term);
        if state.roster.is_voter(id) {
            elections.hurry(log.hard_state.term);
        }
        Self {
            node: start(id, log, &state, &elections),
            state,
            newest_level,
            keeper,
            elections,
            arriving: None,
            last_ready: 0,
            held: VecDeque::new(),
            sendable: Vec::new(),
            confirmed_round: 0,
            last_round: 0,
            changed: Vec::new(),
            applied: Vec::new(),
        }
    }

    /// Drops a log that is unused, for a new cluster's. The keeper must be idle.
    pub fn found(&mut self, state: State) {
        let mut log = RaftLog::default();
        log.restart_at(&state);
        log.hard_state = HardState {
            term: state.term,
            vote: self.id().0,
            commit: state.index,
            ..HardState::default()
        };
        self.node = start(self.id(), log, &state, &self.elections);
        self.last_ready = 0;
        self.sendable.clear();
        self.keeper.note_restart();
        self.elections.hurry(state.term);
        self.state = state;
    }

    pub fn id(&self) -> RaftId {
        RaftId(self.node.raft.id)
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// False only while a snapshot is being stored.
    pub fn is_state_durable(&self) -> bool {
        self.node.raft.raft_log.applied == self.state.index
    }

    pub fn is_unused(&self) -> bool {
        self.node.store().is_unused() && self.last_index() + 1 == self.node.store().end()
    }

    /// The proposals that are not known to be committed.
    pub fn unapplied(&self) -> impl Iterator<Item = Proposal> {
        let entries = self.node.store().entries_after(self.state.index).iter();
        entries.filter_map(|entry| Proposal::decode(&entry.payload, self.newest_level).ok())
    }

    pub fn term(&self) -> u64 {
        self.node.raft.term
    }

    pub fn vote(&self) -> RaftId {
        RaftId(self.node.raft.vote)
    }

    pub fn leader(&self) -> Option<RaftId> {
        Some(RaftId(self.node.raft.leader_id)).filter(|id| id.0 != INVALID_ID)
    }

    pub fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    /// The index of the newest entry, committed or not.
    pub fn last_index(&self) -> u64 {
        self.node.raft.raft_log.last_index()
    }

    /// On the leader, how far a member's log is known to match.
    pub fn matched(&self, id: RaftId) -> u64 {
        let progress = self.node.raft.prs().get(id.0);
        progress.map_or(0, |progress| progress.matched)
    }

    pub fn tick(&mut self) {
        self.keeper.tick();
        let timeout = if self.may_stand() || self.is_leader() {
            (self.elections).timeout(self.id(), &self.state.roster, self.term())
        } else {
            let longest = self.elections.longest_timeout();
            let elapsed = &mut self.node.raft.election_elapsed;
            *elapsed = (*elapsed).min(longest - 2);
            longest
        };
        self.node.raft.set_randomized_election_timeout(timeout);
        self.node.tick();
    }

    /// The leader's process is gone: its lease ends, and the election is not waited for.
    pub fn mourn_leader(&mut self) {
        let term = self.term();
        self.node.raft.become_follower(term, INVALID_ID);
        self.elections.note(None, term);
        self.elections.hurry(term);
    }

    pub fn stand_if_due(&mut self, now_ms: u64) {
        self.elections.note(self.leader(), self.term());
        if self.may_stand() && (self.elections).is_due(self.id(), &self.state.roster, now_ms) {
            self.node.campaign().expect("a voter may stand");
        }
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        (self.elections.next_deadline_ms()).filter(|_| self.may_stand())
    }

    /// Gives a founder this node's vote, if its log is empty. No earlier term can then fill it.
    pub fn promise(&mut self, founder: RaftId, term: u64) {
        if self.last_index() == 0 && self.term() < term {
            self.node.raft.become_follower(term, INVALID_ID);
            self.node.raft.vote = founder.0;
        }
    }

    /// Whether this node leads, and has applied every entry of earlier terms.
    pub fn is_in_office(&self) -> bool {
        self.is_leader() && self.state.term == self.term()
    }

    pub fn is_handing_over(&self) -> bool {
        self.node.raft.lead_transferee.is_some()
    }

    pub fn hand_over(&mut self, successor: RaftId) {
        self.node.transfer_leader(successor.0);
    }

    /// The round that the next [`Consensus::confirm`] begins.
    pub fn next_round(&self) -> u64 {
        self.last_round + 1
    }

    /// Asks the voters whether this node still leads them. It must be in office.
    pub fn confirm(&mut self) {
        self.last_round += 1;
        self.node.read_index(self.last_round.to_le_bytes().to_vec());
    }

    pub fn is_confirming(&self) -> bool {
        self.node.raft.pending_read_count() > 0
    }

    pub fn may_change_voters(&self) -> bool {
        !self.node.raft.has_pending_conf()
    }

    /// This node must be in office, and not handing over.
    pub fn propose(&mut self, payload: Blob, changes_voters: bool) {
        let payload = Vec::from(payload.0);
        let proposed = if changes_voters {
            assert!(self.may_change_voters(), "one change of voters at a time");
            // The change itself is worked out from the roster when it is applied.
            (self.node).propose_conf_change(payload, ConfChange::default())
        } else {
            self.node.propose(payload, Vec::new())
        };
        proposed.expect("a leader in office takes proposals");
    }

    /// Lets Raft go on with the members whose snapshots are no longer on their way. If one did not
    /// arrive, the next append shows it.
    pub fn finish_snapshots(&mut self, is_sending_to: impl Fn(RaftId) -> bool) {
        let finished: Vec<u64> = (self.node.raft.prs().iter())
            .filter(|(id, it)| it.state == ProgressState::Snapshot && !is_sending_to(RaftId(**id)))
            .map(|(id, _)| *id)
            .collect();
        for id in finished {
            self.node.report_snapshot(id, SnapshotStatus::Finish);
        }
    }

    /// raft-rs requires that a winner's log is durable.
    fn may_stand(&self) -> bool {
        let raft = &self.node.raft;
        raft.promotable()
            && self.keeper.is_clean()
            && raft.raft_log.persisted == raft.raft_log.last_index()
    }
}

fn start(id: RaftId, mut log: RaftLog, state: &State, elections: &Elections) -> RawNode<RaftLog> {
    log.conf_state = raft_log::conf_state(&state.roster);
    let config = Config {
        id: id.0,
        applied: state.index,
        heartbeat_tick: 1,
        election_tick: elections.lease_ticks,
        min_election_tick: elections.lease_ticks,
        max_election_tick: elections.longest_timeout() + 1,
        pre_vote: true,
        check_quorum: true,
        max_size_per_msg: MAX_APPEND_BYTES,
        max_inflight_msgs: MAX_APPENDS_IN_FLIGHT,
        ..Config::default()
    };
    let silent = slog::Logger::root(slog::Discard, slog::o!());
    RawNode::new(&config, log, &silent).expect("the configuration is valid")
}
