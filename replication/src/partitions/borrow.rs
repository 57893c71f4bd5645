//! Gets the records that a repair wants from the partition's other replicas, asking one at a time.
//!
//! Any replica will do, in sync or not: a batch of the same offset and leader epoch is the same batch.
//! Records are given up only when every replica has said that it lacks them.

use bytes::Bytes;
use dhara_storage::batch::{self, Header};
use dhara_storage::disk::Disk;
use dhara_storage::{LogId, Supply, Want};

use super::outbound::route_to;
use super::{Now, Partitions, Ticket};
use crate::link::Lane;
use crate::link::message::{Loan, ToFollower};
use crate::release::REPAIR_LEVEL;

const PATIENCE_MS: u64 = 3_000;

struct Errand {
    log: LogId,
    want: Want,
    nonce: u64,
    /// The last of these has been asked, and has until the deadline.
    lenders: Vec<i32>,
    deadline_ms: u64,
    /// What those before it have said.
    answer: Supply,
}

#[derive(Default)]
pub(super) struct Borrowing {
    errand: Option<Errand>,
    /// Who last gave a copy. It is asked first, so that one who is silent does not slow a long repair.
    last_lender: Option<i32>,
}

impl Borrowing {
    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.errand.as_ref().map(|errand| errand.deadline_ms)
    }
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    pub(super) fn handle_wanted(&mut self, log: LogId, want: Want, now: Now) {
        let (image, node) = (&self.image, self.setup.node);
        let key = self.served.get(log).map(|partition| partition.key);
        let described = key.and_then(|key| image.topic_by_id(key.topic)?.partition(key.partition));
        let (Some(described), Some(own)) = (described, image.broker(node)) else {
            return self.store.supply(want.serial, Supply::Unknown);
        };
        let mut lenders = described.replicas.to_vec();
        lenders.retain(|other| *other != node && image.broker(*other).is_some());
        let last = self.borrowing.last_lender;
        lenders.sort_by_key(|it| (last == Some(*it), described.isr.contains(it)));
        self.borrowing.errand = Some(Errand {
            log,
            // An answer to an earlier run of this node matches nothing.
            nonce: own.epoch.cast_unsigned() << 32 ^ want.serial,
            lenders,
            deadline_ms: 0,
            answer: Supply::Nothing {
                until: want.offsets.end,
            },
            want,
        });
        self.ask_next_lender(now);
    }

    fn ask_next_lender(&mut self, now: Now) {
        let mut errand = self.borrowing.errand.take().expect("under way");
        while let Some(&node) = errand.lenders.last() {
            let key = self.served.get(errand.log).map(|partition| partition.key);
            let key = key.filter(|_| self.image.format_level() >= REPAIR_LEVEL);
            let route = key.and_then(|key| route_to(&self.image, node, key, Lane::CatchUp));
            let (Some(key), Some(route)) = (key, route) else {
                errand.answer = Supply::Unknown;
                errand.lenders.pop();
                continue;
            };
            let ask = ToFollower::Ask {
                nonce: errand.nonce,
                key,
                from: errand.want.offsets.start,
                until: errand.want.offsets.end,
                cleaned: errand.want.cleaned,
                max_bytes: self.setup.max_batch_bytes as u32,
            };
            self.outbound.send_apart(route, ask, &[], now);
            errand.deadline_ms = now.steady_ms + PATIENCE_MS;
            self.borrowing.errand = Some(errand);
            return;
        }
        self.store.supply(errand.want.serial, errand.answer);
    }

    /// Goes on from a lender that has not answered in time.
    pub(super) fn review_borrowing(&mut self, now: Now) {
        if let Some(errand) = &mut self.borrowing.errand
            && now.steady_ms >= errand.deadline_ms
        {
            errand.answer = Supply::Unknown;
            errand.lenders.pop();
            self.ask_next_lender(now);
        }
    }

    pub(super) fn handle_loan(
        &mut self,
        node: i32,
        nonce: u64,
        loan: Loan,
        bytes: &[u8],
        now: Now,
    ) {
        let is_it = |it: &mut Errand| it.nonce == nonce && it.lenders.last() == Some(&node);
        let Some(mut errand) = self.borrowing.errand.take_if(is_it) else {
            return;
        };
        let answer = match loan {
            Loan::Batches { purged } if self.store.has(errand.log) => {
                self.learn_epoch(&errand, bytes);
                self.judge_loan(&errand, bytes, purged)
            }
            Loan::Nothing { until } => Supply::Nothing { until },
            Loan::Batches { .. } | Loan::NotNow => Supply::Unknown,
        };
        errand.answer = match (errand.answer, answer) {
            (_, batches @ Supply::Batches { .. }) => {
                self.borrowing.last_lender = Some(node);
                return self.store.supply(errand.want.serial, batches);
            }
            (Supply::Nothing { until }, Supply::Nothing { until: other }) => Supply::Nothing {
                until: until.min(other),
            },
            _ => Supply::Unknown,
        };
        errand.lenders.pop();
        self.borrowing.errand = Some(errand);
        self.ask_next_lender(now);
    }

    /// A log that never saw an epoch's first batches, as after a salvage, has it begin after them. One
    /// leader wrote all of an epoch, so any replica's batch of it shows the truth.
    fn learn_epoch(&mut self, errand: &Errand, bytes: &[u8]) {
        let wanted = &errand.want.offsets;
        if let Some((first, _)) = batch::batches(bytes).next()
            && wanted.contains(&first.base_offset())
            && (self.store.state_mut(errand.log).epochs)
                .begin_earlier(first.leader_epoch(), first.base_offset()..wanted.end)
        {
            self.store.keep_state(errand.log);
        }
    }

    /// Keeps the first batches of a loan, as far as they are sound and of this log's own history.
    fn judge_loan(&self, errand: &Errand, bytes: &[u8], purged: i64) -> Supply {
        let (epochs, offsets) = (&self.store.state(errand.log).epochs, &errand.want.offsets);
        let is_ours = |it: &Header| {
            epochs.epoch_at(it.base_offset().max(offsets.start)) == Some(it.leader_epoch())
        };
        let (mut sound_bytes, mut next) = (0, i64::MIN);
        for (header, batch) in batch::batches(bytes) {
            let is_sound = header.base_offset() >= next.max(0)
                && header.last_offset_delta() >= 0
                && header.next_offset() > offsets.start
                && !header.is_lost()
                && batch::checksum_holds(batch);
            if is_sound && sound_bytes == 0 && !is_ours(header) {
                // That replica has yet to be truncated, or this one has.
                let until = offsets.end;
                return Supply::Nothing { until };
            } else if !is_sound || !is_ours(header) {
                break;
            }
            (sound_bytes, next) = (sound_bytes + batch.len(), header.next_offset());
        }
        match sound_bytes {
            0 => Supply::Unknown,
            _ => Supply::Batches {
                bytes: Bytes::copy_from_slice(&bytes[..sound_bytes]),
                purged,
            },
        }
    }
}
