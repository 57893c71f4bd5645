//! Gives another replica the batches that it wants for a repair, from any log that has them sound.

use std::collections::VecDeque;
use std::ops::Range;
use std::task::{Context, Poll};

use dhara_storage::disk::Disk;
use dhara_storage::{Cause, LogId, LogKey, batch};

use super::outbound::route_to;
use super::reading::Reading;
use super::{Now, Partitions, Ticket};
use crate::link::Lane;
use crate::link::message::{Loan, ToFollower};

/// Each shard of another node has one at a time. One that is dropped is made again.
const MAX_WAITING: usize = 256;
/// Unless one batch is larger.
const LOAN_BYTES: usize = 256 << 10;

pub(super) struct Ask {
    pub node: i32,
    pub nonce: u64,
    pub key: LogKey,
    pub offsets: Range<i64>,
    /// How far the log must have been compacted.
    pub cleaned: i64,
    pub max_bytes: usize,
}

#[derive(Default)]
pub(super) struct Lending {
    waiting: VecDeque<Ask>,
    /// For the first of those.
    reading: Option<(LogId, Reading)>,
}

impl Lending {
    pub fn push(&mut self, ask: Ask) {
        if self.waiting.len() < MAX_WAITING {
            self.waiting.push_back(ask);
        }
    }
}

/// The batches among `bytes` that cover some offsets from the first on, or how far those are lost here.
fn cut_to<'a>(bytes: &'a [u8], offsets: &Range<i64>) -> Result<&'a [u8], i64> {
    let (mut start, mut end) = (0, 0);
    for (header, batch) in batch::batches(bytes) {
        if header.next_offset() <= offsets.start {
            start += batch.len();
        } else if header.is_lost() && start == end {
            return Err(header.next_offset());
        } else if header.is_lost() {
            break;
        }
        end += batch.len();
        if header.next_offset() >= offsets.end {
            break;
        }
    }
    Ok(&bytes[start..end])
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    pub(super) fn lend(&mut self, cx: &mut Context<'_>, now: Now) {
        while let Some(ask) = self.lending.waiting.pop_front() {
            let reading = self.lending.reading.take().map(Ok);
            let (id, mut reading) = match reading.unwrap_or_else(|| self.begin_loan(&ask)) {
                Ok((id, reading)) if self.store.has(id) => (id, reading),
                refused => {
                    self.answer(&ask, refused.err().unwrap_or(Loan::NotNow), &[], now);
                    continue;
                }
            };
            let Poll::Ready(read) = reading.poll(&mut self.store, cx) else {
                self.lending.reading = Some((id, reading));
                return self.lending.waiting.push_front(ask);
            };
            // A read that has failed has left the store something to check.
            self.roles.note_unpolled();
            let purged = self.store.purged(id);
            match read.as_ref().map(|bytes| cut_to(bytes, &ask.offsets)) {
                Ok(Ok(batches)) if batches.len() <= ask.max_bytes => {
                    self.answer(&ask, Loan::Batches { purged }, batches, now);
                }
                Ok(Err(until)) => self.answer(&ask, Loan::Nothing { until }, &[], now),
                Ok(Ok(_)) | Err(_) => self.answer(&ask, Loan::NotNow, &[], now),
            }
        }
    }

    /// Starts to read, or gives the answer if that needs no read.
    fn begin_loan(&mut self, ask: &Ask) -> Result<(LogId, Reading), Loan> {
        let (from, nothing_until) = (ask.offsets.start, |until| Err(Loan::Nothing { until }));
        let Some(&id) = self.ids.get(&ask.key) else {
            return nothing_until(ask.offsets.end);
        };
        let (first, end) = (self.store.stored_from(id), self.store.offsets(id).end);
        let own_damage = self
            .store
            .damage_of(id)
            .find(|it| it.offsets.contains(&from));
        match own_damage {
            _ if self.served.get(id).is_some_and(|it| it.is_truncating) => Err(Loan::NotNow),
            _ if from < first => nothing_until(first),
            _ if from >= end => nothing_until(ask.offsets.end),
            Some(damage) if damage.cause == Cause::Unreadable => Err(Loan::NotNow),
            Some(damage) => nothing_until(damage.offsets.end),
            None if self.store.cleaned(id) < ask.cleaned => {
                self.upkeep.urge(id, ask.cleaned);
                Err(Loan::NotNow)
            }
            None => {
                let max_bytes = LOAN_BYTES.min(ask.max_bytes / 2);
                Ok((id, Reading::up_to(&self.store, id, from..end, max_bytes)))
            }
        }
    }

    fn answer(&mut self, ask: &Ask, loan: Loan, batches: &[u8], now: Now) {
        if let Some(route) = route_to(&self.image, ask.node, ask.key, Lane::CatchUp) {
            let message = ToFollower::Lend {
                nonce: ask.nonce,
                loan,
                bytes: batches.len() as u32,
            };
            self.outbound.send_apart(route, message, batches, now);
        }
    }
}
