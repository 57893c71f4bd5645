//! A follower's part in a session: say where its log ends, cut what the leader does not have, append
//! what it is pushed, and acknowledge what is on its disk.
//!
//! A session is only ever with the leader of the very epoch that this node's metadata shows. A log
//! is cut by epoch, as the leader directs, and not to the high watermark. Only a salvaged one is cut
//! there, and only while nothing counts on it.

use std::cmp::Ordering;

use dhara_storage::batch::{self, HEADER_BYTES, Header};
use dhara_storage::disk::Disk;
use dhara_storage::{LogId, LogKey};
use zerocopy::IntoBytes;

use super::inbound::{InboundId, Wait};
use super::{Now, Partition, Partitions, Role, Ticket};
use crate::link::message::{Session, ToLeader};

pub(super) struct Following {
    leader: i32,
    /// Only then does it serve consumers.
    pub is_in_sync: bool,
    /// None while there is no session.
    link: Option<InboundId>,
    /// The newest that there has been in this epoch.
    session: Session,
    /// The leader's high watermark, which counts here as far as the log is durable.
    committed: i64,
    /// The leader's start.
    pub start: i64,
    /// Every replica has had the records before this.
    pub everywhere: i64,
    /// It is in its link's list of acknowledgements to send.
    is_unacknowledged: bool,
}

impl Following {
    pub fn of(leader: i32) -> Self {
        Self {
            leader,
            is_in_sync: false,
            link: None,
            session: 0,
            committed: 0,
            start: 0,
            everywhere: 0,
            is_unacknowledged: false,
        }
    }

    pub fn session(&self) -> Option<(InboundId, Session)> {
        Some((self.link?, self.session))
    }
}

impl Partition {
    pub(super) fn following(&mut self) -> Option<&mut Following> {
        match &mut self.role {
            Role::Follower(following) => Some(following),
            Role::Leader(_) => None,
        }
    }

    pub(super) fn note_acknowledged(&mut self) {
        self.following().expect("in a session").is_unacknowledged = false;
    }
}

/// What a log that ends at `end`, in `epoch`, needs before a batch: a filler up to it, or for the rest
/// of it if that is another replica's filler.
fn filler_before(batch: &Header, end: i64, high_watermark: i64, epoch: i32) -> Option<Header> {
    let (until, is_lost) = match batch.base_offset().cmp(&end) {
        Ordering::Greater => (batch.base_offset(), false),
        Ordering::Less if batch.record_count() == 0 => (batch.next_offset(), batch.is_lost()),
        _ => return None,
    };
    match is_lost {
        _ if until - end > i32::MAX.into() => None,
        true => Some(batch::lost(end..until, epoch)),
        false => (until <= high_watermark).then(|| batch::filler(end..until, epoch)),
    }
}

#[derive(Clone, Copy)]
pub(super) struct Push<'a> {
    pub session: Session,
    pub high_watermark: i64,
    pub batches: &'a [u8],
    /// For batches that the leader has not looked at: the offset that they go on from, and their epoch.
    pub promise: Option<(i64, i32)>,
}

impl<'a> Push<'a> {
    /// Its batches, as far as they keep the promise.
    fn trusted(self) -> &'a [u8] {
        let Some((from, epoch)) = self.promise else {
            return self.batches;
        };
        let mut next = from;
        let kept = batch::batches(self.batches).take_while(|(header, _)| {
            // Only a filler begins before the end of the log that it goes to.
            let is_begun =
                next == from && header.record_count() == 0 && header.base_offset() < from;
            let is_next = header.base_offset() == next || (is_begun && from < header.next_offset());
            next = header.next_offset();
            is_next && header.leader_epoch() == epoch
        });
        &self.batches[..kept.map(|(_, batch)| batch.len()).sum()]
    }
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    /// A partition's name, for people.
    pub(super) fn name(&self, id: LogId) -> String {
        let LogKey { topic, partition } = self.served[id].key;
        let topic = self.image.topic_by_id(topic);
        format!("{}-{partition}", topic.map_or("?", |topic| &topic.name))
    }

    pub(super) fn end_following(&mut self, id: LogId) {
        if let Some(following) = self.served[id].following()
            && let Some(link) = following.link.take()
        {
            following.is_unacknowledged = false;
            if let Some(link) = self.inbound.all.get_mut(link) {
                link.sessions.remove(&following.session);
            }
        }
    }

    /// The log of a session that has not ended, unless it is being cut.
    pub(super) fn followed(&self, link: InboundId, session: Session) -> Option<LogId> {
        let id = *self.inbound.all[link].sessions.get(&session)?;
        (!self.served[id].is_truncating).then_some(id)
    }

    pub(super) fn refuse(&mut self, link: InboundId, session: Session, leader_epoch: i32) {
        if let Some(&id) = self.inbound.all[link].sessions.get(&session) {
            self.end_following(id);
        }
        self.inbound.all[link].send(ToLeader::Refuse {
            session,
            leader_epoch,
        });
    }

    pub(super) fn handle_open(
        &mut self,
        link: InboundId,
        session: Session,
        key: LogKey,
        leader_epoch: i32,
        now: Now,
    ) {
        let known = (self.ids.get(&key)).filter(|id| self.served.contains_key(**id));
        let is_taken = self.inbound.all[link].sessions.contains_key(&session);
        let Some(&id) = known.filter(|_| !is_taken) else {
            return self.refuse(link, session, -1);
        };
        let (node, partition) = (self.inbound.all[link].node, &mut self.served[id]);
        let known_epoch = partition.leader_epoch;
        // The leader's lanes can overtake each other.
        let is_welcome = |f: &mut Following| f.leader == node && session > f.session;
        if leader_epoch != known_epoch || !partition.following().is_some_and(is_welcome) {
            return self.refuse(link, session, known_epoch);
        }
        self.end_following(id);
        let following = self.served[id].following().expect("just seen");
        let is_first = std::mem::replace(&mut following.session, session) == 0;
        following.link = Some(link);
        self.inbound.all[link].sessions.insert(session, id);
        // This leader may have aborted records, where the last had dropped them and their markers.
        if is_first && self.store.offsets(id).end < self.store.purged(id) {
            return self.empty_log(id, link, session, now);
        }
        let state = self.store.state(id);
        if state.may_lack_batches && !self.served[id].is_truncating {
            return self.cut_log(id, link, session, state.high_watermark, now);
        }
        self.give_position(id, now);
    }

    fn give_position(&mut self, id: LogId, now: Now) {
        let partition = &mut self.served[id];
        if !partition.is_truncating
            && let Some(following) = partition.following()
            && let Some(link) = following.link
        {
            self.inbound.all[link].send(ToLeader::Position {
                session: following.session,
                last_epoch: self.store.state(id).epochs.last(),
                end: self.store.offsets(id).end,
            });
            self.acknowledge_to_leader(id, now);
        }
    }

    pub(super) fn handle_truncate(
        &mut self,
        link: InboundId,
        session: Session,
        epoch: i32,
        end: i64,
        now: Now,
    ) {
        let Some(id) = self.followed(link, session) else {
            return;
        };
        let (state, offsets) = (self.store.state(id), self.store.offsets(id));
        let offset = state
            .epochs
            .start_after(epoch)
            .map_or(end, |own| own.min(end));
        if !(0..offsets.end).contains(&offset) {
            return self.refuse(link, session, -1);
        }
        if offset < state.high_watermark {
            let (name, lost) = (self.name(id), state.high_watermark - offset);
            self.outbox.warning = Some(format!(
                "the new leader of {name} lacks {lost} committed records from offset {offset}, so they are lost"
            ));
        }
        self.cut_log(id, link, session, offset, now);
    }

    fn cut_log(&mut self, id: LogId, link: InboundId, session: Session, offset: i64, now: Now) {
        let state = self.store.state(id);
        // What a committed marker has done is not remembered, so it cannot be taken back.
        if offset < self.store.truncation_floor(id)
            || (offset < state.high_watermark && !state.transactions.is_empty())
        {
            return self.empty_log(id, link, session, now);
        }
        self.wake_watches(id);
        self.served[id].is_truncating = true;
        self.store.truncate(id, offset);
    }

    pub(super) fn handle_truncated(&mut self, id: LogId, now: Now) {
        if let Some(partition) = self.served.get_mut(id) {
            partition.is_truncating = false;
            let key = partition.key;
            self.give_position(id, now);
            self.assume_again(key, now);
        }
    }

    /// Appends the batches that the log lacks, and says what to wait for if it cannot finish now.
    ///
    /// Compaction leaves gaps before the leader's high watermark. Each is filled with a batch of no
    /// records, so that recovery can take any gap in what was appended for a torn write.
    pub(super) fn handle_push(&mut self, link: InboundId, push: Push, now: Now) -> Option<Wait> {
        let (session, high_watermark) = (push.session, push.high_watermark);
        let Some(id) = self.followed(link, session) else {
            self.refuse(link, session, -1);
            return None;
        };
        let mut left_bytes = push.batches.len();
        'batches: for (header, batch) in batch::batches(push.trusted()) {
            // These were appended before the last wait.
            while let end = self.store.offsets(id).end
                && (header.base_offset() >= end || header.next_offset() > end)
            {
                let filler = filler_before(
                    header,
                    end,
                    high_watermark,
                    self.store.state(id).epochs.last(),
                );
                let next = filler
                    .as_ref()
                    .map_or((header, batch), |it| (it, it.as_bytes()));
                if !self.store.admits(next.1.len()) {
                    return Some(Wait::Room(next.1.len()));
                }
                if let Err(cause) = self.append_pushed(id, next.0, next.1, now) {
                    let name = self.name(id);
                    self.outbox.warning =
                        Some(format!("cannot copy offset {end} of {name}: {cause}"));
                    break 'batches;
                }
            }
            left_bytes -= batch.len();
        }
        if left_bytes > 0 {
            self.refuse(link, session, -1);
        }
        None
    }

    fn append_pushed(
        &mut self,
        id: LogId,
        header: &Header,
        batch: &[u8],
        now: Now,
    ) -> Result<(), &'static str> {
        let (partition, state) = (&self.served[id], self.store.state(id));
        if header.base_offset() != self.store.offsets(id).end
            || header.last_offset_delta() < 0
            || !(state.epochs.last().max(0)..=partition.leader_epoch)
                .contains(&header.leader_epoch())
            || !batch::checksum_holds(batch)
        {
            return Err("the leader's batch is damaged");
        }
        let allowance = &self.setup.allowance;
        if !allowance.take(batch.len())
            || (self.store.is_at_rest(id) && !allowance.take_for_waking())
        {
            return Err("the disk is full");
        }
        // The leader has admitted the producer, so this only has room made for it.
        (self.producers).admits(false, || state.producers.would_grow(header), now);
        self.append_to_log(id, *header, &batch[HEADER_BYTES..], now);
        Ok(())
    }

    pub(super) fn handle_commit(
        &mut self,
        link: InboundId,
        session: Session,
        high_watermark: i64,
        now: Now,
    ) {
        if let Some(id) = self.followed(link, session) {
            let following = self.served[id].following().expect("in a session");
            following.committed = following.committed.max(high_watermark);
            let offset = following.committed.min(self.store.offsets(id).acknowledged);
            self.raise_high_watermark(id, offset);
            self.follow_start(id, now);
        }
    }

    pub(super) fn acknowledge_to_leader(&mut self, id: LogId, now: Now) {
        let following = self.served[id].following().expect("followed here");
        if let Some(link) = following.link {
            let session = following.session;
            if !std::mem::replace(&mut following.is_unacknowledged, true) {
                self.inbound.all[link].acknowledge(session);
            }
            self.handle_commit(link, session, 0, now);
        }
    }
}
