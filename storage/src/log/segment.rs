//! How the bytes of one unsealed segment reach the disk: which go to the journal, which straight to
//! the segment's file, and which journal frames the segment still needs.
//!
//! One invariant makes every rewrite of a part-filled block safe: **each acknowledged byte at or
//! after `synced`, a block boundary, is in the journal, at or after `pin`.** So a write of whole
//! blocks leaves the rest of the last block to be journalled again from that block's start. This is
//! also how a small tail is carried forward when the journal's space is reclaimed.

use std::ops::Range;

use super::contents::Contents;
use super::cover::Cover;
use super::page::Pool;
use super::tail::Tail;
use crate::block::floor;
use crate::journal::Lsn;

/// A cut in progress, after which frames before `lsn` are no longer needed.
struct Anchor {
    /// Bytes before this are being written to the segment.
    position: u32,
    lsn: Lsn,
    /// Older frames hold bytes at or after `position`, and their new copy is not durable yet.
    awaits_copy: bool,
}

pub(crate) struct OpenSegment {
    pub contents: Contents,
    pub tail: Tail,
    /// Bytes before this are in the file and synced. Only at rest is it inside a block.
    pub synced: u32,
    /// The file's length, with the space reserved ahead. Zero until its folder entry is durable.
    pub allocated: u64,
    /// Bytes before this have been given to the journal or to a direct write.
    routed: u32,
    /// The furthest byte that the journal has been given.
    journalled: u32,
    pub written: Cover,
    pub durable: Cover,
    pub pin: Option<Lsn>,
    anchor: Option<Anchor>,
}

impl OpenSegment {
    /// A segment whose contents are all in its file.
    pub fn at_rest(contents: Contents) -> Self {
        let end = contents.bytes;
        Self {
            contents,
            tail: Tail::at(end),
            synced: end,
            allocated: end.into(),
            routed: end,
            journalled: 0,
            written: Cover::up_to(end),
            durable: Cover::up_to(end),
            pin: None,
            anchor: None,
        }
    }

    /// A segment that is about to be cut to its contents. The cut rewrites the part-filled block,
    /// whose bytes are `head`, so they count as durable only once the journal has them.
    pub fn cut_back(contents: Contents, head: &[u8], pool: &Pool) -> Self {
        let mut segment = Self::at_rest(contents);
        segment.wake();
        segment.durable = Cover::up_to(segment.synced);
        segment.tail = Tail::at(segment.synced);
        segment.tail.append(head, pool);
        segment
    }

    pub fn base_offset(&self) -> i64 {
        self.contents.base_offset
    }

    pub fn end(&self) -> u32 {
        self.contents.bytes
    }

    /// Prepares for appends after a rest: the part-filled block must be journalled afresh.
    pub fn wake(&mut self) {
        self.synced = floor(self.synced);
        self.routed = self.synced;
    }

    /// The bytes that no write has been given yet.
    pub fn unrouted(&self) -> Range<u32> {
        self.routed..self.end()
    }

    /// Bytes in whole blocks that the journal has and the file lacks.
    pub fn drainable_bytes(&self) -> u32 {
        floor(self.routed).saturating_sub(self.synced)
    }

    /// Gives the journal frame at `lsn` the unrouted bytes up to `end`.
    pub fn route_to_journal(&mut self, end: u32, lsn: Lsn) {
        self.routed = end;
        self.journalled = self.journalled.max(end);
        self.pin.get_or_insert(lsn);
    }

    /// Gives a write to the file the whole blocks that the journal has, and up to `direct_bytes` more,
    /// and says where they end. `next_lsn` is where the journal's next frame goes.
    pub fn cut(&mut self, direct_bytes: u32, next_lsn: Lsn) -> u32 {
        let position = floor(self.end().min(self.routed.saturating_add(direct_bytes)));
        self.routed = position;
        self.anchor = Some(Anchor {
            position,
            lsn: next_lsn,
            awaits_copy: self.journalled > position,
        });
        position
    }

    /// Leaves the unrouted bytes to the write that seals the segment.
    pub fn route_to_seal(&mut self) {
        self.routed = self.end();
    }

    pub fn handle_journal_durable(&mut self, range: Range<u32>, lsn: Lsn) {
        self.durable.add(range);
        // A record is whole or at least a block long, so the first after a cut has all of the copy.
        if let Some(anchor) = self.anchor.as_mut().filter(|anchor| anchor.lsn <= lsn) {
            anchor.awaits_copy = false;
        }
    }

    pub fn handle_synced(&mut self, end: u32) {
        self.synced = end;
        self.routed = self.routed.max(end);
        self.written.add(0..end);
        self.durable.add(0..end);
    }

    /// Moves the pin if a cut has completed, and says whether it did.
    pub fn settle(&mut self) -> bool {
        let done = |anchor: &mut Anchor| anchor.position <= self.synced && !anchor.awaits_copy;
        let Some(anchor) = self.anchor.take_if(done) else {
            return false;
        };
        // A segment that needed no frame at the cut may have been pinned later than that.
        self.pin = (self.pin.max(Some(anchor.lsn))).filter(|_| self.journalled > self.synced);
        true
    }
}
