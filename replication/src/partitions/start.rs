//! Replicates a log's start, and has a follower begin again when the leader's log cannot continue
//! its own.
//!
//! That is so when the follower ends before the leader's first segment, or before a tombstone that the
//! leader has dropped: it may hold what that deleted. Either way it lacks committed records, so
//! nothing counts on its log.

use dhara_storage::disk::Disk;
use dhara_storage::{LogId, LogKey};
use kafka_protocol::ResponseError;

use super::inbound::InboundId;
use super::outbound::OutboundId;
use super::{Now, Partitions, Target, Ticket};
use crate::link::message::{Session, ToFollower, ToLeader};

impl<D: Disk, T: Ticket> Partitions<D, T> {
    /// Deletes the records before an offset, or with none, all that are committed. That holds once
    /// the [low watermark](Self::low_watermark) of the target that this gives has reached the offset.
    pub fn delete_records(
        &mut self,
        key: LogKey,
        before: Option<i64>,
        now: Now,
    ) -> Result<(Target, i64), ResponseError> {
        let (id, leading) = self.find_leader(key.into())?;
        if self.served[id].settings.retention.is_none() || !self.may_keep_up() {
            return Err(match self.roles.is_closed {
                true => ResponseError::NotLeaderOrFollower,
                false => ResponseError::PolicyViolation,
            });
        }
        let committed = self.store.state(id).high_watermark;
        let is_known = committed >= leading.replicas.epoch_start;
        let start = match before {
            Some(offset) if (0..=committed).contains(&offset) => offset,
            Some(..0) => return Err(ResponseError::OffsetOutOfRange),
            // The last leader may have committed more.
            _ if !is_known => return Err(ResponseError::NotLeaderOrFollower),
            Some(_) => return Err(ResponseError::OffsetOutOfRange),
            None => committed,
        };
        let replicas = &mut self.served[id].leading().expect("just found").replicas;
        replicas.needed_start = replicas.needed_start.max(start);
        self.raise_start(id, start, now);
        let leader_epoch = self.served[id].leader_epoch;
        Ok((Target { key, leader_epoch }, start))
    }

    /// The start that every replica which may be elected has on its disk, if that is known.
    pub fn low_watermark(&self, target: Target) -> Result<Option<i64>, ResponseError> {
        let (id, leading) =
            (self.find_leader(target)).map_err(|_| ResponseError::NotLeaderOrFollower)?;
        Ok(leading.replicas.started(self.store.durable_start(id)))
    }

    pub(super) fn raise_start(&mut self, id: LogId, start: i64, now: Now) {
        if start > self.store.offsets(id).start {
            self.store.raise_start(id, start, now.wall_ms);
            self.announce_bounds(id, 0);
        }
    }

    /// If a log is led here, tells each follower of its start and of how much every replica has, if
    /// either is news.
    pub(super) fn announce_bounds(&mut self, id: LogId, everywhere: i64) {
        let Some(leading) = self.served[id].leading() else {
            return;
        };
        let start = self.store.offsets(id).start;
        for follower in &mut leading.replicas.followers {
            if let Some(attempt) = (follower.stream.attempt.as_mut()).filter(|it| it.next.is_some())
                && let Some(link) = self.outbound.all.get_mut(attempt.link)
            {
                let (session, everywhere) = (attempt.session, everywhere.max(attempt.bounds.1));
                if std::mem::replace(&mut attempt.bounds, (start, everywhere)) != attempt.bounds {
                    link.send(ToFollower::Trim {
                        session,
                        start,
                        everywhere,
                    });
                }
            }
        }
    }

    pub(super) fn handle_started(&mut self, link: OutboundId, session: Session, start: i64) {
        if let Some((id, place)) = self.find_session(link, session) {
            self.follower(id, place).started = start;
        }
    }

    /// Has a follower that shares this log up to `end` begin again, if it must, and says whether it must.
    pub(super) fn restarts(&mut self, id: LogId, place: usize, end: i64) -> bool {
        let (offset, purged) = (self.store.stored_from(id), self.store.purged(id));
        let epoch = self
            .store
            .state(id)
            .epochs
            .epoch_at(offset - 1)
            .unwrap_or(-1);
        let stream = &mut self.follower(id, place).stream;
        let attempt = stream.attempt.as_mut().expect("in a session");
        if let Some(begun) = attempt.restarted_at.take() {
            stream.copies_from = Some(begun);
        } else if end == 0 {
            stream.copies_from = None;
        }
        if end >= offset && (end >= purged || stream.copies_from == Some(purged)) {
            return false;
        }
        attempt.restarted_at = Some(purged);
        let (link, session) = (attempt.link, attempt.session);
        self.outbound.all[link].send(ToFollower::Restart {
            session,
            offset,
            epoch,
            purged,
        });
        true
    }

    /// Ends the sessions that have yet to get past tombstones which are now gone.
    pub(super) fn handle_purged(&mut self, id: LogId, now: Now) {
        if !self.served.contains_key(id) {
            return;
        }
        let purged = self.store.purged(id);
        self.store.state_mut(id).transactions.forget_aborts(purged);
        for place in 0..self.follower_count(id) {
            let next = (self.follower(id, place).stream.attempt.as_ref()).and_then(|it| it.next);
            if next.is_some_and(|next| next < purged) {
                self.suspend_session(id, place, now);
            }
        }
    }

    pub(super) fn handle_trim(
        &mut self,
        link: InboundId,
        session: Session,
        (start, everywhere): (i64, i64),
        now: Now,
    ) {
        if let Some(id) = self.followed(link, session) {
            let following = self.served[id].following().expect("in a session");
            following.start = following.start.max(start);
            following.everywhere = following.everywhere.max(everywhere);
            self.follow_start(id, now);
            self.report_start(id);
        }
    }

    /// Takes the leader's start, as far as the log is committed here.
    pub(super) fn follow_start(&mut self, id: LogId, now: Now) {
        let start = self.served[id].following().expect("followed here").start;
        let committed =
            (self.store.state(id).high_watermark).min(self.store.offsets(id).acknowledged);
        if start.min(committed) > self.store.offsets(id).start {
            self.store
                .raise_start(id, start.min(committed), now.wall_ms);
            self.roles.note_unpolled();
        }
    }

    pub(super) fn report_start(&mut self, id: LogId) {
        // A leader that has not spoken of its start may not know the message.
        if let Some(following) = self.served.get_mut(id).and_then(|it| it.following())
            && let Some((link, session)) = following.session().filter(|_| following.start > 0)
        {
            let start = self.store.durable_start(id);
            self.inbound.all[link].send(ToLeader::Started { session, start });
        }
    }

    /// Deletes a follower's log, which is then made again empty. Its leader keeps asking meanwhile.
    pub(super) fn empty_log(&mut self, id: LogId, link: InboundId, session: Session, now: Now) {
        tracing::info!(
            "{} cannot go on from this node's copy, and is copied again",
            self.name(id)
        );
        self.refuse(link, session, -1);
        self.delete_log(self.served[id].key, now);
    }

    pub(super) fn handle_restart(
        &mut self,
        link: InboundId,
        session: Session,
        (offset, epoch, purged): (i64, i32, i64),
        now: Now,
    ) {
        let Some(id) = self.followed(link, session) else {
            return;
        };
        let epochs = if offset == 0 {
            -1..=-1
        } else {
            0..=self.served[id].leader_epoch
        };
        if !(0..i64::MAX / 2).contains(&offset) || !epochs.contains(&epoch) {
            return self.refuse(link, session, -1);
        }
        if self.store.offsets(id).end > 0 {
            return self.empty_log(id, link, session, now);
        }
        self.wake_watches(id);
        self.served[id].is_truncating = true;
        self.store.state_mut(id).begin_at(offset, epoch);
        self.store.begin_at(id, offset, purged);
    }
}
