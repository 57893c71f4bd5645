//! Ends transactions in a leader's logs, and tells their coordinators once that is committed.
//!
//! A marker names its decision, so a late or repeated copy writes nothing. Markers go before clients'
//! batches, and a full disk does not stop them. In a coordinator's own log, that coordinator says when.

use std::collections::{BTreeMap, VecDeque};

use dhara_storage::batch::{Marker, Producer, Stamp};
use dhara_storage::disk::Disk;
use dhara_storage::{LogId, LogKey};
use kafka_protocol::ResponseError;

use super::{Now, Partitions, Target, Ticket};
use crate::link::Envelope;

const MAX_WAITING: usize = 16_384;
/// By then its coordinator has sent another.
const PATIENCE_MS: u64 = 2_000;

struct Waiting {
    marker: Marker,
    /// None if it is an operator's.
    receipt: Option<Envelope>,
    deadline_ms: u64,
}

/// Those that wait for room, or for a coordinator.
#[derive(Default)]
pub(super) struct Markers {
    waiting: BTreeMap<LogId, VecDeque<Waiting>>,
    count: usize,
}

impl Markers {
    fn pop_if(
        &mut self,
        id: LogId,
        is_taken: impl FnOnce(&mut Waiting) -> bool,
    ) -> Option<Waiting> {
        let queue = self.waiting.get_mut(&id)?;
        let first = queue.pop_front_if(is_taken)?;
        self.count -= 1;
        if queue.is_empty() {
            self.waiting.remove(&id);
        }
        Some(first)
    }

    pub fn drop_all(&mut self, id: LogId) {
        self.count -= self.waiting.remove(&id).map_or(0, |queue| queue.len());
    }
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    pub(super) fn queue_marker(
        &mut self,
        id: LogId,
        marker: Marker,
        receipt: Option<Envelope>,
        now: Now,
    ) {
        if self.markers.count < MAX_WAITING {
            let deadline_ms = now.steady_ms + PATIENCE_MS;
            self.markers
                .waiting
                .entry(id)
                .or_default()
                .push_back(Waiting {
                    marker,
                    receipt,
                    deadline_ms,
                });
            self.markers.count += 1;
        }
    }

    /// Ends a transaction on an operator's word. Gives the offset before which its marker cannot be,
    /// for [`Self::has_marked`].
    pub fn force_marker(
        &mut self,
        key: LogKey,
        producer: Producer,
        commits: bool,
        coordinator_epoch: i32,
        now: Now,
    ) -> Result<(Target, i64), ResponseError> {
        let (id, leading) = self.find_leader(key.into())?;
        let state = self.store.state(id);
        let last = state
            .transactions
            .party(producer.id)
            .mark
            .map(|mark| mark.stamp);
        if !self.may_keep_up() || producer.id < 0 {
            return Err(ResponseError::InvalidRequest);
        } else if state.producers.epoch_of(producer.id) > Some(producer.epoch) {
            return Err(ResponseError::InvalidProducerEpoch);
        } else if last.is_some_and(|last| last.coordinator_epoch > coordinator_epoch) {
            return Err(ResponseError::TransactionCoordinatorFenced);
        } else if let Some(error) = leading.obstacle(super::Acks::All) {
            return Err(error);
        }
        // It is no decision of the coordinator's, so it changes nothing about which of those are late.
        let stamp = last.unwrap_or(Stamp {
            coordinator_epoch: -1,
            serial: -1,
        });
        self.queue_marker(
            id,
            Marker {
                producer,
                commits,
                stamp,
            },
            None,
            now,
        );
        let leader_epoch = self.served[id].leader_epoch;
        Ok((Target { key, leader_epoch }, self.store.offsets(id).end))
    }

    /// Whether a producer has a committed marker at or after an offset.
    pub fn has_marked(
        &self,
        target: Target,
        producer_id: i64,
        from: i64,
    ) -> Result<bool, ResponseError> {
        let (id, _) = self
            .find_leader(target)
            .map_err(|_| ResponseError::NotLeaderOrFollower)?;
        let state = self.store.state(id);
        let mark = state.transactions.party(producer_id).mark;
        Ok(mark.is_some_and(|mark| (from..state.high_watermark).contains(&mark.offset)))
    }

    /// The coordinators' logs for which markers wait.
    pub fn own_logs_to_mark(&self) -> impl Iterator<Item = LogKey> {
        let partitions = self.markers.waiting.keys().map(|id| &self.served[*id]);
        partitions.filter(|it| it.is_own).map(|it| it.key)
    }

    /// Appends the markers that wait for other logs, as far as there is room, and says whether any did.
    pub(super) fn release_markers(&mut self, now: Now) -> bool {
        let before = self.markers.count;
        for id in Vec::from_iter(self.markers.waiting.keys().copied()) {
            while (self
                .markers
                .pop_if(id, |it| it.deadline_ms <= now.steady_ms))
            .is_some()
            {}
            while !self.served[id].is_own && self.append_next_marker(id, now).is_some() {}
        }
        self.markers.count < before
    }

    /// Appends the next marker that a log lacks, if there is room for it.
    pub(super) fn append_next_marker(&mut self, id: LogId, now: Now) -> Option<Marker> {
        loop {
            let first = &self
                .markers
                .waiting
                .get(&id)
                .filter(|_| !self.roles.is_closed)?[0];
            let (marker, transactions) = (first.marker, &self.store.state(id).transactions);
            let party = transactions.party(marker.producer.id);
            // It would add a producer. Its coordinator sends it again.
            let is_new = || party.open.is_none() && party.mark.is_none();
            if !self.producers.admits(false, is_new, now) {
                self.markers.pop_if(id, |_| true);
                continue;
            }
            let is_for_it = |mark: &crate::replica::Mark| {
                first.receipt.is_some() && !marker.stamp.follows(mark.stamp)
            };
            let earlier = party.mark.filter(is_for_it);
            if earlier.is_none() {
                let batch = marker.encode(
                    now.wall_ms,
                    &transactions.next_page(self.setup.aborts_per_page),
                );
                if !self.store.admits(batch.len()) {
                    return None;
                }
                self.append_own(id, &batch, now);
            }
            let end = earlier.map_or(self.store.offsets(id).end, |mark| mark.offset + 1);
            let receipt = self
                .markers
                .pop_if(id, |_| true)
                .expect("just seen")
                .receipt;
            let receipts = &mut self.served[id].leading().expect("led here").receipts;
            let receipt = receipt
                .map(|receipt| (end, receipt))
                .filter(|it| earlier.is_none() || !receipts.contains(it));
            receipts.extend(receipt);
            if earlier.is_none() {
                return Some(marker);
            }
            self.send_receipts(id, now);
        }
    }

    pub(super) fn send_receipts(&mut self, id: LogId, now: Now) {
        let receipts = &mut self.served[id].leading().expect("led here").receipts;
        if receipts.is_empty() {
            return;
        }
        let committed = self.store.state(id).high_watermark;
        for (_, receipt) in Vec::from_iter(receipts.extract_if(.., |(end, _)| *end <= committed)) {
            self.post(receipt, now);
        }
    }
}
