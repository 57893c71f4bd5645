//! Carries out what raft-rs asks for: stores, sends and applies, in a safe order.

use raft::eraftpb::{self, ConfChange, ConfChangeType, Message, MessageType};
use raft::{INVALID_ID, Ready};

use super::{Applied, Consensus};
use crate::controller::Error;
use crate::controller::roster::{RaftId, Roster, Seat};
use crate::controller::state::{Proposal, differences};
use crate::controller::store::{Job, Stored};
use crate::controller::wire::{Body, Outbox, RaftMessage, To};

/// Beyond this many messages that wait for the disk, the oldest are dropped.
const MAX_HELD_MESSAGES: usize = 1024;

impl Consensus {
    pub fn has_work(&self) -> bool {
        self.node.has_ready() || !self.sendable.is_empty()
    }

    /// `is_sending_to` tells whom a snapshot would not reach now, which saves making it.
    pub fn work(
        &mut self,
        is_sending_to: impl Fn(RaftId) -> bool,
        outbox: &mut Outbox,
    ) -> Result<(), Error> {
        while self.node.has_ready() {
            let ready = self.node.ready();
            self.take_ready(ready)?;
        }
        self.elections.note(self.leader(), self.term());
        for message in self.sendable.drain(..) {
            let is_snapshot = message.msg_type == MessageType::MsgSnapshot;
            let mut message = RaftMessage::of(message);
            if is_snapshot {
                if is_sending_to(message.to) || self.node.raft.leader_id != self.node.raft.id {
                    continue;
                }
                message.snapshot = Some(self.state.to_snapshot());
            }
            outbox.push((To::Member(message.to), Body::Raft(message)));
        }
        Ok(())
    }

    pub fn next_job(&mut self) -> Option<Job> {
        (self.keeper).next_job(self.node.store(), &self.state, self.last_ready)
    }

    pub fn handle_stored(&mut self, done: Stored) -> Result<(), Error> {
        if let Some(ready) = self.keeper.handle_stored(done, self.node.mut_store())? {
            // Any later `Ready` that needed the disk has made the keeper dirty.
            let is_clean = self.keeper.is_clean();
            self.release(if is_clean { self.last_ready } else { ready });
        }
        Ok(())
    }

    fn take_ready(&mut self, mut ready: Ready) -> Result<(), Error> {
        self.last_ready = ready.number();
        if !ready.snapshot().is_empty() {
            let state = self.arriving.take().expect("the snapshot was decoded");
            differences(&self.state.image, &state.image, &mut self.changed);
            self.applied.push(Applied::Snapshot { term: state.term });
            self.node.mut_store().restart_at(&state);
            self.keeper.note_restart();
            self.state = state;
        }
        for entry in ready.entries() {
            let fits = self.node.mut_store().append(entry.into());
            assert!(fits, "a gap before entry {}", entry.index);
            self.keeper.note_entries(entry.index);
        }
        // A new commit index alone need not be stored: the next leader tells it again.
        self.node.mut_store().hard_state = self.node.raft.hard_state();
        if ready.must_sync() {
            self.keeper.note_hard_state();
        }
        for read in ready.read_states() {
            let round = read.request_ctx[..].try_into().map(u64::from_le_bytes);
            self.confirmed_round = round.expect("we chose the context");
        }
        self.sendable.extend(ready.take_messages());
        for message in ready.take_persisted_messages() {
            self.hold(message);
        }

        let committed = ready.take_committed_entries();
        self.node.advance_append_async(ready);
        if self.keeper.is_clean() {
            self.release(self.last_ready);
        }
        committed.iter().try_for_each(|entry| self.apply(entry))
    }

    fn hold(&mut self, message: Message) {
        use MessageType::{MsgHeartbeatResponse, MsgRequestPreVoteResponse};
        if let MsgHeartbeatResponse | MsgRequestPreVoteResponse = message.msg_type {
            return self.sendable.push(message);
        }
        if self.held.len() == MAX_HELD_MESSAGES {
            self.held.pop_front();
        }
        self.held.push_back((self.last_ready, message));
    }

    /// Everything up to this `Ready` is durable.
    fn release(&mut self, ready: u64) {
        self.node.on_persist_ready(ready);
        while let Some((_, message)) = self.held.pop_front_if(|(number, _)| *number <= ready) {
            self.sendable.push(message);
        }
        if self.state.index <= self.node.raft.raft_log.persisted {
            self.node.advance_apply_to(self.state.index);
        }
    }

    fn apply(&mut self, entry: &eraftpb::Entry) -> Result<(), Error> {
        let proposal = Proposal::decode(&entry.context, self.newest_level)
            .map_err(|error| Error::undecodable(&self.keeper.path, error, self.newest_level))?;
        if let Some(roster) = &proposal.roster {
            self.reconfigure(roster)?;
            self.keeper.note_roster();
        }
        self.state.apply(&proposal, &mut self.changed);
        let index = entry.index;
        (self.state.index, self.state.term) = (index, entry.term);
        self.node.advance_apply_to(index);
        (self.applied)
            .extend((proposal.receipt).map(|receipt| Applied::Receipt { index, receipt }));
        Ok(())
    }

    fn reconfigure(&mut self, new: &Roster) -> Result<(), Error> {
        let old = &self.state.roster;
        let added = (new.seats())
            .filter(|seat| old.seat(seat.id).map(Seat::is_voter) != Some(seat.is_voter()))
            .map(|seat| match seat.is_voter() {
                true => (seat.id, ConfChangeType::AddNode),
                false => (seat.id, ConfChangeType::AddLearnerNode),
            });
        let removed = (old.seats())
            .filter(|seat| new.seat(seat.id).is_none())
            .map(|seat| (seat.id, ConfChangeType::RemoveNode));
        for (id, change_type) in added.chain(removed) {
            let change = ConfChange {
                change_type,
                node_id: id.0,
                ..ConfChange::default()
            };
            (self.node.apply_conf_change(&change))
                .map_err(|error| Error::damaged(&self.keeper.path, error))?;
        }
        // A leader never proposes this for itself, but it may inherit the entry.
        if self.is_leader() && !new.is_voter(self.id()) {
            let term = self.term();
            self.node.raft.become_follower(term, INVALID_ID);
        }
        Ok(())
    }
}
