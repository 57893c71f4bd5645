//! Lets a peer's message into Raft, unless Raft would panic on it.

use raft::eraftpb::MessageType;

use super::{Consensus, raft_log};
use crate::controller::roster::RaftId;
use crate::controller::state::State;
use crate::controller::wire::RaftMessage;
use crate::metadata::DecodeError;

/// Appends are dropped while the disk is this many entries behind.
const MAX_UNSTORED_ENTRIES: u64 = 4096;

/// Why a message was not let in.
pub(in crate::controller) enum Fault {
    Senseless,
    /// A snapshot has records of this format level.
    Newer(u32),
    /// The leader knows that this disk once held more than it does.
    Forgetful,
}

impl Consensus {
    pub fn receive(&mut self, from: RaftId, mirror: &RaftMessage) -> Result<(), Fault> {
        // It may be for a disk that was here before.
        if mirror.to != self.id() {
            return Ok(());
        }
        let mut message = mirror.to_raft(from).ok_or(Fault::Senseless)?;
        let (term, last_index) = (self.term(), self.last_index());
        let log = &self.node.raft.raft_log;
        let mut arriving = None;
        match (message.msg_type, &mirror.snapshot) {
            _ if message.term < term => {}
            (MessageType::MsgHeartbeat, _) if message.commit > last_index => {
                return Err(Fault::Forgetful);
            }
            (MessageType::MsgAppendResponse, _)
                if self.is_leader() && message.term == term && message.index > last_index =>
            {
                return Err(Fault::Senseless);
            }
            (MessageType::MsgAppend, _) if last_index - log.persisted > MAX_UNSTORED_ENTRIES => {
                return Ok(());
            }
            (MessageType::MsgTimeoutNow, _) if log.persisted < last_index => return Ok(()),
            (MessageType::MsgSnapshot, Some(snapshot)) => {
                // Raft would take a second copy for news, were the first not applied yet.
                if self.arriving.is_some() {
                    return Ok(());
                }
                let state =
                    State::from_snapshot(snapshot, self.newest_level).map_err(|it| match it {
                        DecodeError::Newer(level) => Fault::Newer(level),
                        DecodeError::Malformed(_) => Fault::Senseless,
                    })?;
                let metadata = message.mut_snapshot().mut_metadata();
                (metadata.index, metadata.term) = (state.index, state.term);
                metadata.set_conf_state(raft_log::conf_state(&state.roster));
                arriving = Some(state);
            }
            _ => {}
        }
        // An error means that an answer's sender is no longer a member.
        let _ = self.node.step(message);
        if arriving.is_some() && self.node.snap().is_some() {
            self.arriving = arriving;
        }
        Ok(())
    }
}
