//! The stages of a log's truncation, free of I/O.
//!
//! A crash before the checkpoint of [`Stage::Recording`] leaves the old log, whose files nothing has
//! touched. After it, recovery finishes the cut.

use super::contents::Contents;
use super::cut::Kept;
use super::page::Pool;
use super::{Log, LogState, Mark, OpenSegment, Phase};
use crate::layout::Name;

#[derive(Debug)]
pub(crate) enum Stage {
    /// The log is put to rest, so that it is all in its files and no write is left to land there.
    Resting { offset: i64 },
    /// The files are read for the new end.
    Finding { offset: i64 },
    /// The log has its new end and generation in memory. The journal takes a copy of the last
    /// block, and then a checkpoint calls the log cut, which voids the journal's older records.
    Recording { dropped: Vec<i64> },
    /// The files are cut, and those of the `dropped` segments removed.
    Cutting { dropped: Vec<i64> },
    /// A checkpoint calls the log at rest, so that recovery keeps what is appended next.
    Closing,
}

impl<S: LogState> Log<S> {
    pub fn stage(&self) -> Option<&Stage> {
        self.truncation.as_deref()
    }

    /// Whether the files may hold batches that the log no longer has.
    pub fn is_cut(&self) -> bool {
        matches!(
            self.stage(),
            Some(Stage::Recording { .. } | Stage::Cutting { .. })
        )
    }

    pub fn enter(&mut self, stage: Stage) {
        self.truncation = Some(Box::new(stage));
    }

    /// The least offset that it can be cut to: only segments that took appends can take them again.
    pub fn truncation_floor(&self) -> i64 {
        let rewritten = self.sealed.iter().rposition(|sealed| sealed.edition > 0);
        (self.boundary(rewritten.map_or(0, |last| last + 1)))
            .max(self.upkeep.cleaned.max(self.upkeep.purged))
    }

    /// Has a log that never had a batch begin at `offset`, once a checkpoint says so.
    pub fn begin_at(&mut self, offset: i64, purged: i64) {
        assert!(self.is_at_rest() && self.end().next_offset == 0 && self.stage().is_none());
        if offset > 0 {
            self.upkeep.garbage.push(Name::appended(0));
        }
        (self.upkeep.start, self.upkeep.dropped) = (offset, offset);
        self.upkeep.purged = purged;
        self.open[0] = OpenSegment::at_rest(Contents::empty(offset));
        self.acknowledged = self.end();
        self.home.generation += 1;
        self.enter(Stage::Closing);
    }

    /// Gives the segment that holds an offset, of a log at rest.
    pub fn begin_finding(&mut self, offset: i64) -> Contents {
        assert!(self.is_at_rest());
        (self.phase, self.busy) = (Phase::Loading, true);
        let active = &self.open[0].contents;
        let number = self.segment_number(offset);
        match self.sealed.get(number) {
            Some(sealed) => active.reopen(sealed, self.boundary(number + 1)),
            None => active.clone(),
        }
    }

    pub fn handle_found(&mut self, kept: Kept, pool: &Pool) {
        let Kept { contents, head } = kept;
        let later = |base_offset: &i64| *base_offset > contents.base_offset;
        let base_offsets = self.names().map(|name| name.base_offset);
        let dropped = base_offsets.filter(later).collect();
        let cut = self.sealed.count_before(contents.base_offset)..self.sealed.len();
        self.sealed.replace(cut, None);
        self.upkeep.start = self.upkeep.start.min(contents.next_offset);
        self.home.generation += 1;
        self.state.truncate(contents.next_offset);
        self.acknowledged = Mark::end_of(&contents);
        self.open[0] = OpenSegment::cut_back(contents, &head, pool);
        (self.phase, self.busy) = (Phase::Unannounced, false);
        self.enter(Stage::Recording { dropped });
    }

    pub fn begin_cutting(&mut self) -> Contents {
        self.busy = true;
        self.open[0].contents.clone()
    }

    pub fn handle_cut(&mut self) {
        self.busy = false;
        self.come_to_rest();
        self.enter(Stage::Closing);
    }

    /// Takes in that finding or cutting lacked space or descriptors, and will begin again.
    pub fn handle_put_off(&mut self) {
        self.busy = false;
        if !self.is_cut() {
            self.come_to_rest();
        }
    }

    /// Takes in that an entry of this generation is durable, and says whether a stage ended.
    pub fn handle_checkpointed(&mut self, as_cut: bool) -> bool {
        match self.truncation.as_deref_mut() {
            Some(Stage::Recording { dropped }) if as_cut => {
                let dropped = std::mem::take(dropped);
                self.enter(Stage::Cutting { dropped });
            }
            Some(Stage::Closing) if !as_cut => self.truncation = None,
            _ => return false,
        }
        true
    }
}
