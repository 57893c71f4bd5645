//! The transactions of one partition: which are open, which were aborted, and each producer's last
//! marker. All of it follows from the log's batches.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use dhara_storage::batch::{Aborted, Header, Marker, Stamp};
use serde::{Deserialize, Serialize};

use super::aborts::{Aborts, Lookup};

/// What a transactional producer costs in one partition, beside its sequences.
const PARTY_BYTES: usize = 112;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Open {
    pub first_offset: i64,
    pub epoch: i16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub offset: i64,
    pub stamp: Stamp,
}

/// One producer's part in the partition's transactions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Party {
    pub open: Option<Open>,
    /// Its last marker, by which a late copy of that or of an earlier one is known.
    pub mark: Option<Mark>,
    last_write_ms: i64,
}

/// A marker that is not committed, and so may be taken back.
#[derive(Debug, Serialize, Deserialize)]
struct Ending {
    offset: i64,
    producer_id: i64,
    before: Party,
    has_page: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Transactions {
    parties: BTreeMap<i64, Party>,
    /// The first offsets of those that are open or ending.
    undecided: BTreeSet<i64>,
    endings: VecDeque<Ending>,
    aborts: Aborts,
}

impl Transactions {
    pub fn is_empty(&self) -> bool {
        self.parties.is_empty() && self.aborts.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.parties.len() * PARTY_BYTES
    }

    pub fn party(&self, producer_id: i64) -> Party {
        self.parties.get(&producer_id).copied().unwrap_or_default()
    }

    /// The offsets of the producers' last markers.
    pub fn last_markers(&self) -> BTreeSet<i64> {
        self.parties
            .values()
            .filter_map(|it| Some(it.mark?.offset))
            .collect()
    }

    /// Every transaction with a record before this has a committed marker.
    pub fn last_stable(&self, high_watermark: i64) -> i64 {
        self.undecided
            .first()
            .map_or(high_watermark, |first| high_watermark.min(*first))
    }

    /// The page for the leader's next marker.
    pub fn next_page(&self, min_entries: usize) -> Vec<Aborted> {
        self.aborts.next_page(min_entries)
    }

    pub fn look_up(&self, offsets: Range<i64>, high_watermark: i64) -> Lookup {
        self.aborts.look_up(offsets, high_watermark)
    }

    /// Takes in a transactional batch.
    pub(super) fn apply(&mut self, batch: &Header, body: &[u8], now_ms: i64) {
        let (producer_id, offset) = (batch.producer_id(), batch.base_offset());
        let party = self.parties.entry(producer_id).or_default();
        party.last_write_ms = now_ms;
        if let Some((marker, page)) = Marker::decode(batch, body) {
            self.endings.push_back(Ending {
                offset,
                producer_id,
                before: *party,
                has_page: !page.is_empty(),
            });
            self.aborts.handle_page(offset, &page);
            party.mark = Some(Mark {
                offset,
                stamp: marker.stamp,
            });
            if let Some(Open { first_offset, .. }) = party.open.take().filter(|_| !marker.commits) {
                self.aborts.push(Aborted {
                    producer_id,
                    first_offset,
                    marker_offset: offset,
                });
            }
        } else if party.open.is_none() && batch.record_count() > 0 {
            // One that compaction has emptied opens nothing, since its marker may be gone.
            party.open = Some(Open {
                first_offset: offset,
                epoch: batch.producer_epoch(),
            });
            self.undecided.insert(offset);
        }
    }

    pub(super) fn handle_committed(&mut self, high_watermark: i64) {
        while let Some(ending) = self.endings.pop_front_if(|it| it.offset < high_watermark) {
            if let Some(open) = ending.before.open {
                self.undecided.remove(&open.first_offset);
            }
            if ending.has_page {
                self.aborts.handle_committed(high_watermark);
            }
        }
    }

    /// Takes back what is at and after an offset, none of which is committed.
    pub(super) fn truncate(&mut self, offset: i64) {
        while let Some(ending) = self.endings.pop_back_if(|it| it.offset >= offset) {
            self.parties.insert(ending.producer_id, ending.before);
        }
        for party in self.parties.values_mut() {
            party.open.take_if(|open| open.first_offset >= offset);
        }
        self.undecided.split_off(&offset);
        self.aborts.truncate(offset);
    }

    /// Takes in that no aborted record is left before an offset, of those whose markers are before it.
    pub fn forget_aborts(&mut self, offset: i64) {
        self.aborts.expire(offset);
    }

    /// Forgets the producers that last wrote at or before a time, and whose transactions have ended.
    pub fn expire(&mut self, cutoff_ms: i64) {
        let first_ending = self.endings.front().map_or(i64::MAX, |it| it.offset);
        self.parties.retain(|_, party| {
            party.last_write_ms > cutoff_ms
                || party.open.is_some()
                || party.mark.is_some_and(|mark| mark.offset >= first_ending)
        });
    }
}

#[cfg(test)]
mod tests {
    use dhara_storage::batch::{Builder, Codec, HEADER_BYTES, Producer};

    use super::*;

    /// What a scan of the whole log finds: the last stable offset, and the aborted transactions.
    fn scan(log: &[Vec<u8>], high_watermark: i64) -> (i64, Vec<Aborted>) {
        let (mut open, mut aborted) = (BTreeMap::new(), Vec::new());
        for (offset, batch) in (0..high_watermark).zip(log) {
            let header = Header::peek(batch).unwrap();
            let producer_id = header.producer_id();
            match Marker::decode(header, &batch[HEADER_BYTES..]) {
                None => _ = open.entry(producer_id).or_insert(offset),
                Some((marker, _)) => {
                    let first = open.remove(&producer_id).filter(|_| !marker.commits);
                    aborted.extend(first.map(|first_offset| Aborted {
                        producer_id,
                        first_offset,
                        marker_offset: offset,
                    }));
                }
            }
        }
        aborted.sort_by_key(|it| it.first_offset);
        (open.into_values().fold(high_watermark, i64::min), aborted)
    }

    #[test]
    fn the_state_always_says_what_a_scan_of_the_log_would() {
        let mut pages_read = 0;
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut state, mut log, mut committed) =
                (Transactions::default(), Vec::<Vec<u8>>::new(), 0);
            for _ in 0..300 {
                let (producer, end) = (
                    Producer {
                        id: random.i64(0..4),
                        epoch: 0,
                    },
                    log.len() as i64,
                );
                let mut batch = match random.u8(..10) {
                    0 => {
                        let offset = random.i64(committed..=end);
                        log.truncate(offset as usize);
                        state.truncate(offset);
                        continue;
                    }
                    1 | 2 => {
                        committed = random.i64(committed..=end);
                        state.handle_committed(committed);
                        state.expire(0);
                        continue;
                    }
                    3..6 => {
                        let stamp = Stamp {
                            coordinator_epoch: 0,
                            serial: end,
                        };
                        Marker {
                            producer,
                            commits: random.bool(),
                            stamp,
                        }
                        .encode(0, &state.next_page(2))
                    }
                    _ => (Builder::new(Codec::None)
                        .producer(producer.id, 0, 0)
                        .transactional())
                    .push(0, None, None)
                    .finish(),
                };
                batch[..8].copy_from_slice(&end.to_be_bytes());
                state.apply(Header::peek(&batch).unwrap(), &batch[HEADER_BYTES..], 0);
                log.push(batch);

                let (stable, mut aborted) = scan(&log, committed);
                assert_eq!(state.last_stable(committed), stable, "seed {seed}");
                let from = random.i64(0..=stable);
                let until = random.i64(from..=stable);
                let mut lookup = state.look_up(from..until, committed);
                while let Some(offset) = lookup.wanted() {
                    assert!(
                        offset < committed
                            && !lookup.take(&[])
                            && lookup.take(&log[offset as usize])
                    );
                    pages_read += 1;
                }
                aborted.retain(|it| it.marker_offset >= from && it.first_offset < until);
                assert_eq!(lookup.finish(), aborted, "seed {seed}");
            }
        }
        assert!(pages_read > 0);
    }
}
