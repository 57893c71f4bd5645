//! Packs records into batches, which wait here until the log takes them.
//!
//! The records of one step go into one batch, and so commit together, unless they are more than a
//! batch can hold. Nothing else writes to the log, so their offsets are known at once.

use std::collections::VecDeque;

use dhara_storage::batch::{Builder, Codec, HEADER_BYTES, Producer};

/// The most that a batch adds to a record's key and value, with its header.
const RECORD_BYTES: usize = 64;

type RecordHeader = (&'static [u8], [u8; 16]);

/// A record of some group or transactional id.
pub trait Storable {
    fn encode_key(&self, id: &str, out: &mut Vec<u8>);

    /// Nothing, for a tombstone.
    fn encode_value(&self, out: &mut Vec<u8>);

    fn header(&self) -> Option<RecordHeader> {
        None
    }
}

struct Staged {
    key_bytes: usize,
    value_bytes: usize,
    header: Option<RecordHeader>,
}

#[derive(Default)]
pub struct Writer {
    pub max_batch_bytes: usize,
    /// The log's end once it has every batch.
    pub end: i64,
    /// Whose transaction the present step is part of. Such a step has a batch to itself.
    pub transaction: Option<Producer>,
    last_is_closed: bool,
    /// The keys and values of the present step, back to back.
    bytes: Vec<u8>,
    staged: Vec<Staged>,
    /// Each with a bound on its size.
    batches: VecDeque<(Builder, usize)>,
}

impl Writer {
    pub fn stage(&mut self, id: &str, record: &impl Storable) {
        let start = self.bytes.len();
        record.encode_key(id, &mut self.bytes);
        let key_bytes = self.bytes.len() - start;
        record.encode_value(&mut self.bytes);
        self.staged.push(Staged {
            key_bytes,
            value_bytes: self.bytes.len() - start - key_bytes,
            header: record.header(),
        });
    }

    /// Stages all of the records if one batch can hold them, and otherwise none.
    pub fn stage_whole(&mut self, id: &str, records: &[impl Storable]) -> bool {
        let (bytes, staged, before) = (self.bytes.len(), self.staged.len(), self.staged_bytes());
        let fits = records.iter().all(|record| {
            self.stage(id, record);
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
        let transaction = self.transaction.take();
        let mut is_closed = self.last_is_closed || transaction.is_some();
        for staged in self.staged.drain(..) {
            self.last_is_closed = transaction.is_some();
            let own = staged.key_bytes + staged.value_bytes + RECORD_BYTES;
            let wanted = own.max(std::mem::take(&mut needed));
            let is_full = (self.batches.back())
                .is_none_or(|(_, bytes)| bytes + wanted > self.max_batch_bytes);
            if std::mem::take(&mut is_closed) || is_full {
                let mut batch = Builder::new(Codec::None);
                if let Some(producer) = transaction {
                    batch
                        .producer(producer.id, producer.epoch, 0)
                        .transactional();
                }
                self.batches.push_back((batch, HEADER_BYTES));
            }
            let (batch, bytes) = self.batches.back_mut().expect("just made");
            let key = rest.split_off(..staged.key_bytes);
            let value = rest
                .split_off(..staged.value_bytes)
                .filter(|it| !it.is_empty());
            let header = (staged.header.as_ref()).map(|(name, value)| (*name, Some(&value[..])));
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
