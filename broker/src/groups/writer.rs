//! Packs records into batches, which wait here until the log takes them.
//!
//! The records of one step go into one batch, and so commit together, unless they are more than a
//! batch can hold. Nothing else writes to the log, so their offsets are known at once.

use std::collections::VecDeque;

use dhara_storage::batch::{Builder, Codec, HEADER_BYTES};
use uuid::Uuid;

use super::record::{Record, TOPIC_ID_HEADER};

/// The most that a batch adds to a record's key and value, with the topic's id.
const RECORD_BYTES: usize = 64;

struct Staged {
    key_bytes: usize,
    value_bytes: usize,
    topic_id: Option<Uuid>,
}

#[derive(Default)]
pub(super) struct Writer {
    pub max_batch_bytes: usize,
    /// The log's end once it has every batch.
    pub end: i64,
    /// The keys and values of the present step, back to back.
    bytes: Vec<u8>,
    staged: Vec<Staged>,
    /// Each with a bound on its size.
    batches: VecDeque<(Builder, usize)>,
}

impl Writer {
    pub fn stage(&mut self, group: &str, record: &Record) {
        let start = self.bytes.len();
        record.encode_key(group, &mut self.bytes);
        let key_bytes = self.bytes.len() - start;
        record.encode_value(&mut self.bytes);
        self.staged.push(Staged {
            key_bytes,
            value_bytes: self.bytes.len() - start - key_bytes,
            topic_id: record.topic_id(),
        });
    }

    /// Stages all of the records if one batch can hold them, and otherwise none.
    pub fn stage_whole(&mut self, group: &str, records: &[Record]) -> bool {
        let (bytes, staged, before) = (self.bytes.len(), self.staged.len(), self.staged_bytes());
        let fits = records.iter().all(|record| {
            self.stage(group, record);
            HEADER_BYTES + self.staged_bytes() - before <= self.max_batch_bytes
        });
        if !fits {
            self.bytes.truncate(bytes);
            self.staged.truncate(staged);
        }
        fits
    }

    fn staged_bytes(&self) -> usize {
        self.bytes.len() + RECORD_BYTES * self.staged.len()
    }

    /// Ends a step, and says whether it had any record.
    pub fn seal(&mut self, wall_ms: i64) -> bool {
        let before = self.end;
        let (mut needed, mut rest) = (self.staged_bytes(), &self.bytes[..]);
        for staged in self.staged.drain(..) {
            let own = staged.key_bytes + staged.value_bytes + RECORD_BYTES;
            let wanted = own.max(std::mem::take(&mut needed));
            if (self.batches.back()).is_none_or(|(_, bytes)| bytes + wanted > self.max_batch_bytes)
            {
                self.batches
                    .push_back((Builder::new(Codec::None), HEADER_BYTES));
            }
            let (batch, bytes) = self.batches.back_mut().expect("just made");
            let key = rest.split_off(..staged.key_bytes);
            let value = rest
                .split_off(..staged.value_bytes)
                .filter(|it| !it.is_empty());
            let header =
                (staged.topic_id.as_ref()).map(|id| (TOPIC_ID_HEADER, Some(&id.as_bytes()[..])));
            batch.push_with_headers(wall_ms, key, value, header.as_slice());
            *bytes += own;
            self.end += 1;
        }
        self.bytes.clear();
        self.bytes.shrink_to(4096);
        self.staged.shrink_to(64);
        self.end > before
    }

    pub fn waiting_bytes(&self) -> usize {
        self.batches.iter().map(|(_, bytes)| bytes).sum()
    }

    /// Offers the batches in order, until one is not taken. Says whether any was.
    pub fn flush(&mut self, mut append: impl FnMut(&[u8]) -> bool) -> bool {
        let before = self.batches.len();
        while (self
            .batches
            .pop_front_if(|(batch, _)| append(&batch.finish())))
        .is_some()
        {}
        self.batches.len() < before
    }
}
