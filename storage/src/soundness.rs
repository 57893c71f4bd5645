//! What must be true of the numbers in checkpoints and journals, beyond their checksums.
//!
//! A checksum shows only that bytes are as they were written, perhaps from bad memory. Recovery takes a
//! breach of these rules for damage, so that no later arithmetic or index meets such a number.

use crate::block::BLOCK;
use crate::checkpoint::{Entry, Preamble};
use crate::index::{INTERVAL, Index};
use crate::journal::{self, Lsn};
use crate::log::contents::Contents;
use crate::log::upkeep::Upkeep;

/// Above every honest offset, time, run and place, and far from overflowing.
const MAX_NUMBER: i64 = i64::MAX / 4 * 3;
/// Likewise for a position in a segment, which has at most 2 GiB.
const MAX_POSITION: u32 = u32::MAX / 4 * 3;

fn is_offset(offset: i64) -> bool {
    (0..MAX_NUMBER).contains(&offset)
}

/// Whether another can follow it.
fn is_generation(generation: u32) -> bool {
    generation < u32::MAX
}

fn is_time(ms: i64) -> bool {
    (-MAX_NUMBER / 4..MAX_NUMBER).contains(&ms)
}

impl Lsn {
    pub(crate) fn is_sound(self) -> bool {
        self.0 < MAX_NUMBER as u64
    }
}

impl Preamble {
    pub(crate) fn is_sound(&self) -> bool {
        (1..MAX_NUMBER as u64).contains(&self.run)
            && self.shard < self.shards
            && self.journal_bytes > 0
            && self.journal_bytes.is_multiple_of(BLOCK as u64)
    }
}

impl journal::Record<'_> {
    pub(crate) fn is_sound(&self) -> bool {
        is_generation(self.generation)
            && is_offset(self.segment)
            && self.position as usize + self.bytes.len() < MAX_POSITION as usize
    }
}

impl<S> Entry<S> {
    /// A start before the first segment can only mean that segment's, so it is no reason to refuse.
    pub(crate) fn mend_start(&self, upkeep: &mut Upkeep) {
        upkeep.start = upkeep.start.max(self.bases().next().unwrap_or(0));
    }

    fn bases(&self) -> impl Iterator<Item = i64> {
        let open = self.open.iter().map(|it| it.contents.base_offset);
        self.sealed.iter().map(|it| it.base_offset).chain(open)
    }

    /// Of a log as all of its entries together describe it.
    pub(crate) fn is_sound(&self, upkeep: &Upkeep) -> bool {
        let (sealed, open) = (self.sealed.iter(), self.open.iter().map(|it| &it.contents));
        let marks = [upkeep.start, upkeep.dropped, upkeep.cleaned];
        !self.open.is_empty()
            && is_generation(self.generation)
            && self.bases().is_sorted()
            && self.bases().chain(marks).all(is_offset)
            && (sealed.clone()).all(|it| it.bytes < MAX_POSITION && is_time(it.sealed_ms))
            && (sealed.clone()).all(|it| it.index_entries < MAX_POSITION / INTERVAL)
            && (open.clone().zip(open.clone().skip(1))).all(|(a, b)| a.next_offset == b.base_offset)
            && open.clone().all(Contents::is_sound)
    }
}

impl Contents {
    fn is_sound(&self) -> bool {
        let offsets = self.next_offset.saturating_sub(self.base_offset);
        (0..MAX_POSITION.into()).contains(&offsets)
            && (self.bytes > 0 || offsets == 0)
            && self.bytes < MAX_POSITION
            && is_time(self.first_append_ms)
            && self.index.fits(self.bytes, offsets as u32)
    }
}

impl Index {
    /// Whether it could be that of a segment with so many bytes and offsets.
    fn fits(&self, bytes: u32, offsets: u32) -> bool {
        let places = self.recent.iter().map(|it| (it.position, it.offset_delta));
        let is_in_order = |a: &(u32, u32), b: &(u32, u32)| a.0 <= b.0 && a.1 <= b.1;
        self.first_recent < MAX_POSITION / INTERVAL
            && (self.first_recent..=self.len()).contains(&self.stored)
            && places.chain([(bytes, offsets)]).is_sorted_by(is_in_order)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::{Builder, Codec, Header};
    use crate::checkpoint::OpenEntry;
    use crate::layout::LogKey;

    /// A sealed segment, and an open one with an entry in its index.
    fn entry() -> Entry<()> {
        let batch = (Builder::new(Codec::None).push(0, None, Some(&[0; BLOCK]))).finish();
        let (mut header, mut contents) = (*Header::peek(&batch).unwrap(), Contents::empty(5));
        for offset in [5, 6] {
            header.set_base_offset(offset);
            contents.add(&header, 0);
        }
        let (topic, partition, synced) = (uuid::Uuid::nil(), 0, 0);
        Entry {
            key: LogKey { topic, partition },
            generation: 0,
            sealed: vec![Contents::empty(0).sealed(0)],
            open: vec![OpenEntry { contents, synced }],
            at_rest: true,
            is_cut: false,
            state: (),
        }
    }

    #[test]
    fn a_journal_record_is_held_to_what_its_checkpoint_will_be() {
        let is_sound = |(generation, segment, position)| {
            let (key, bytes) = (entry().key, &[0][..]);
            let record = journal::Record {
                key,
                generation,
                segment,
                position,
                bytes,
            };
            record.is_sound()
        };
        let records = [
            (0, 0, 0),
            (u32::MAX, 0, 0),
            (0, -1, 0),
            (0, 0, MAX_POSITION),
        ];
        assert_eq!(records.map(is_sound), [true, false, false, false]);
    }

    #[test]
    fn a_log_starts_no_earlier_than_its_first_segment() {
        let (mut entry, mut upkeep) = (entry(), Upkeep::default());
        entry.mend_start(&mut upkeep);
        assert_eq!(upkeep.start, 0);
        entry.sealed.clear();
        entry.mend_start(&mut upkeep);
        assert_eq!(upkeep.start, 5);
    }

    #[test]
    fn a_log_that_cannot_be_is_unsound() {
        type Forgery = fn(&mut Entry<()>);
        let forgeries: [Forgery; 9] = [
            |it| it.open.clear(),
            |it| it.generation = u32::MAX,
            |it| it.sealed[0].base_offset = 6,
            |it| it.sealed[0].index_entries = u32::MAX,
            |it| it.open[0].contents.next_offset = i64::MAX,
            |it| it.open[0].contents.next_offset = 4,
            |it| it.open[0].contents.bytes = 100,
            |it| it.open[0].contents.first_append_ms = i64::MIN,
            |it| it.open[0].contents.index.stored = 2,
        ];
        assert!(entry().is_sound(&Upkeep::default()));
        for (number, forge) in forgeries.into_iter().enumerate() {
            let mut entry = entry();
            forge(&mut entry);
            assert!(!entry.is_sound(&Upkeep::default()), "{number}");
        }
    }
}
