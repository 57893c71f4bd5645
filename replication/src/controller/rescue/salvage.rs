//! The newest metadata that a folder's files come to, however damaged they are. No I/O.
//!
//! The files are replayed oldest first, and each snapshot replaces what came before it. So where the
//! newest snapshot is unreadable, the generation before it stands in. A record carries its result
//! and is skipped if it does not fit, so the entries that follow a lost one still apply.

use std::collections::BTreeMap;
use std::path::Path;

use crate::controller::Error;
use crate::controller::state::{Proposal, State};
use crate::controller::store::{Change, Owner, Remains};
use crate::metadata::{DecodeError, Record};

#[derive(Default)]
pub(in crate::controller) struct Salvage {
    /// Of the newest frame.
    pub owner: Option<Owner>,
    /// With every entry applied, since any of them may have been committed.
    pub state: State,
    /// The highest term that was stored.
    pub term: u64,
    /// Of the files that the state rests on.
    pub damage: Vec<String>,
    /// Entries that are known to be missing. More may be, after the last.
    pub lost_entries: u64,
    /// Whether the state is not that of the log in use.
    pub is_aside: bool,
}

impl Salvage {
    pub fn of(files: Vec<Remains>, path: &Path, level: u32) -> Result<Self, Error> {
        let (mut salvage, mut entries, mut commit) = (Self::default(), BTreeMap::new(), 0);
        for file in files {
            for change in (file.frames.iter()).filter_map(|frame| Change::decode(frame).ok()) {
                salvage.owner = Some(change.owner);
                salvage.term = salvage.term.max(change.term);
                let snapshot = (change.snapshot).map(|it| State::from_snapshot(&it, level));
                if let Some(state) = snapshot.and_then(|it| readable(it, path, level).transpose()) {
                    (salvage.state, salvage.is_aside, commit) = (state?, file.is_aside, 0);
                    salvage.damage.clear();
                    entries.clear();
                }
                commit = commit.max(change.commit);
                if let Some(first) = change.entries.first() {
                    entries.split_off(&first.index);
                    salvage.is_aside = file.is_aside;
                }
                entries.extend(change.entries.into_iter().map(|it| (it.index, it)));
            }
            salvage.damage.extend(file.damage);
        }

        for entry in entries.into_values() {
            if entry.index <= salvage.state.index {
                continue;
            }
            let proposal = Proposal::decode(&entry.payload, level);
            let Some(mut proposal) = readable(proposal, path, level)? else {
                salvage
                    .damage
                    .push(format!("entry {} is malformed", entry.index));
                continue;
            };
            if entry.index > commit && !salvage.is_sole_voter() {
                // It may have been refused, and a deletion cannot be taken back.
                (proposal.records).retain(|it| !matches!(it, Record::DeleteTopic { .. }));
            }
            let state = &mut salvage.state;
            salvage.lost_entries += entry.index - state.index - 1;
            state.apply(&proposal, &mut Vec::new());
            (state.index, state.term) = (entry.index, entry.term);
        }
        Ok(salvage)
    }

    /// Whether no other node had a say, so that whatever this one stored was committed.
    pub fn is_sole_voter(&self) -> bool {
        let voters = self.state.roster.voters().map(|seat| seat.node);
        self.owner.is_some_and(|owner| voters.eq([owner.node]))
    }
}

/// What is malformed is passed over. What a newer release wrote is not ours to pass over.
fn readable<T>(read: Result<T, DecodeError>, path: &Path, level: u32) -> Result<Option<T>, Error> {
    match read {
        Err(error @ DecodeError::Newer(_)) => Err(Error::undecodable(path, error, level)),
        read => Ok(read.ok()),
    }
}
