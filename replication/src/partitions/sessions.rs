//! A leader's sessions: for each follower, find the prefix that the two logs share, and push from
//! there.
//!
//! A follower in step with the leader is on the live lane, and gets each batch as it is appended,
//! while the leader's own write is under way. One with a backlog is on another lane until it has
//! worked that off. A change of lane, like any trouble, starts a new session.

use dhara_storage::LogId;
use dhara_storage::batch::Header;
use dhara_storage::disk::Disk;
use zerocopy::IntoBytes;

use super::outbound::{OutboundId, route_to};
use super::throttle::Pace;
use super::{Now, Partitions, Ticket};
use crate::link::message::{Session, ToFollower};
use crate::link::{Lane, LinkError};
use crate::metadata::NO_LEADER;
use crate::replica::Follower;

/// After a refusal, which mostly means that the follower's metadata is a moment behind.
const FIRST_RETRY_MS: u64 = 10;
const MAX_RETRY_MS: u64 = 1_000;

/// What a leader keeps for sending to one follower.
#[derive(Debug, Default)]
pub(super) struct Stream {
    pub attempt: Option<Attempt>,
    pace: Pace,
    /// Where the log ended when the pace was set.
    backlog_end: i64,
    /// When it last had nothing to catch up on. It then stays on the live lane for a while, although
    /// it is a little behind.
    level_ms: Option<u64>,
    retry_ms: u64,
    retry_wait_ms: u64,
    /// If it has begun again from this log, how far that had been purged of tombstones.
    pub copies_from: Option<i64>,
}

#[derive(Debug)]
pub(super) struct Attempt {
    pub link: OutboundId,
    pub session: Session,
    lane: Lane,
    /// The next offset to push, once the logs are known to agree up to it.
    pub next: Option<i64>,
    /// It is in its link's queue, or a read for it is under way.
    pub is_behind: bool,
    /// The highest high watermark that it has been told.
    pub told: i64,
    /// The start that it has been told, and how much every replica has.
    pub bounds: (i64, i64),
    /// It has been told to begin again, from a log that was purged so far.
    pub restarted_at: Option<i64>,
    /// It changes lane once it has acknowledged this, so that little of what was sent is wasted.
    leaves_at: Option<i64>,
}

impl Stream {
    pub fn set_pace(&mut self, pace: Pace, log_end: i64) {
        if std::mem::replace(&mut self.pace, pace) != pace {
            self.backlog_end = log_end;
        }
    }

    fn lane_from(&self, next: i64) -> Lane {
        match self.pace {
            _ if self.level_ms.is_some() => Lane::Live,
            Pace::Throttled => Lane::Paced,
            Pace::Backlog if next < self.backlog_end => Lane::Paced,
            Pace::Backlog | Pace::Free => Lane::CatchUp,
        }
    }

    /// Takes in that all before `next` has been pushed from the log.
    pub fn handle_pushed(&mut self, next: i64, is_level: bool, now: Now) {
        if is_level {
            self.level_ms.get_or_insert(now.steady_ms);
        }
        let lane = self.lane_from(next);
        let attempt = self.attempt.as_mut().expect("in a session");
        attempt.next = Some(next);
        if attempt.lane != Lane::Live && attempt.lane != lane {
            attempt.leaves_at.get_or_insert(next);
        }
    }
}

impl Follower<Stream> {
    fn lane_from(&self, next: i64) -> Lane {
        match self.is_awaited() {
            true => Lane::Live,
            false => self.stream.lane_from(next),
        }
    }
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    /// The log and the place among its followers of a session that has not ended.
    pub(super) fn find_session(
        &mut self,
        link: OutboundId,
        session: Session,
    ) -> Option<(LogId, usize)> {
        let id = *self.outbound.all.get(link)?.sessions.get(&session)?;
        let is_it = |follower: &Follower<Stream>| {
            (follower.stream.attempt.as_ref()).is_some_and(|attempt| attempt.session == session)
        };
        let followers = &self.served[id].leading()?.replicas.followers;
        Some((id, followers.iter().position(is_it)?))
    }

    pub(super) fn follower(&mut self, id: LogId, place: usize) -> &mut Follower<Stream> {
        let leading = self.served[id].leading().expect("led here");
        &mut leading.replicas.followers[place]
    }

    pub(super) fn follower_count(&mut self, id: LogId) -> usize {
        (self.served[id].leading()).map_or(0, |leading| leading.replicas.followers.len())
    }

    fn end_session(&mut self, id: LogId, place: usize, now: Now) {
        let follower = self.follower(id, place);
        if let Some(attempt) = follower.stream.attempt.take() {
            follower.forget_progress();
            (self.outbound).end_session(attempt.link, attempt.session, now);
        }
    }

    pub(super) fn end_sessions(&mut self, id: LogId, now: Now) {
        (0..self.follower_count(id)).for_each(|place| self.end_session(id, place, now));
    }

    fn start_session(&mut self, id: LogId, place: usize, lane: Lane, now: Now) {
        self.end_session(id, place, now);
        let (node, key) = (self.follower(id, place).node, self.served[id].key);
        if let Some(route) = route_to(&self.image, node, key, lane) {
            let (link, session) = self.outbound.open_session(route, id, now);
            self.follower(id, place).stream.attempt = Some(Attempt {
                link,
                session,
                lane,
                next: None,
                is_behind: false,
                told: 0,
                bounds: (0, 0),
                restarted_at: None,
                leaves_at: None,
            });
        }
    }

    /// Ends a session that cannot go on, and has another tried later.
    pub(super) fn suspend_session(&mut self, id: LogId, place: usize, now: Now) {
        self.end_session(id, place, now);
        let stream = &mut self.follower(id, place).stream;
        stream.retry_wait_ms = (2 * stream.retry_wait_ms).clamp(FIRST_RETRY_MS, MAX_RETRY_MS);
        (stream.retry_ms, stream.level_ms) = (now.steady_ms + stream.retry_wait_ms, None);
        self.tend_sessions(id, now);
    }

    /// Gives each follower whose node is there a session, on the lane that suits it, and has the
    /// partition reviewed if time can change that or its ISR.
    pub(super) fn tend_sessions(&mut self, id: LogId, now: Now) {
        let mut is_steady = true;
        for place in 0..self.follower_count(id) {
            is_steady &= self.tend_session(id, place, now);
        }
        if let Some(leading) = self.served[id].leading()
            && !(is_steady && leading.replicas.is_steady())
        {
            self.commits.note_unsteady(id, leading, now);
        }
    }

    fn tend_session(&mut self, id: LogId, place: usize, now: Now) -> bool {
        let (high_watermark, end) = (
            self.store.state(id).high_watermark,
            self.store.offsets(id).end,
        );
        let leading = self.served[id].leading().expect("led here");
        let follower = &mut leading.replicas.followers[place];
        let is_current = |attempt: &&Attempt| self.outbound.all.contains_key(attempt.link);
        let Some(attempt) = follower.stream.attempt.as_ref().filter(is_current) else {
            let is_due = now.steady_ms >= follower.stream.retry_ms;
            follower.stream.level_ms = None;
            match is_due {
                true => self.start_session(id, place, Lane::Live, now),
                false => self.end_session(id, place, now),
            }
            return is_due;
        };
        let (Some(next), lane, None) = (attempt.next, attempt.lane, attempt.leaves_at) else {
            return true;
        };
        if lane == Lane::Live && next == end {
            follower.stream.level_ms = Some(now.steady_ms);
            follower.invite(high_watermark, now.steady_ms);
        }
        let max_lag_ms = self.setup.max_lag_ms;
        (follower.stream.level_ms).take_if(|level_ms| now.steady_ms >= *level_ms + max_lag_ms);
        let (wanted, is_awaited) = (follower.lane_from(next), follower.is_awaited());
        if wanted != lane {
            self.start_session(id, place, wanted, now);
        }
        is_awaited || wanted != Lane::Live
    }

    /// Sends a batch that has just been appended to each follower that has all before it.
    pub(super) fn push_appended(&mut self, id: LogId, header: &Header, body: &[u8], now: Now) {
        let leading = self.served[id].leading().expect("led here");
        if leading.replicas.followers.is_empty() {
            return;
        }
        let (high_watermark, bytes) = (self.store.state(id).high_watermark, header.total_bytes());
        let unsent_bytes = self.outbound.unsent_bytes(self.setup.link_bytes);
        for follower in &mut leading.replicas.followers {
            follower.handle_appended(header.next_offset(), now.steady_ms);
            let Some(attempt) = follower.stream.attempt.as_mut() else {
                continue;
            };
            if attempt.next.is_none() || attempt.is_behind {
                continue;
            }
            let link = &mut self.outbound.all[attempt.link];
            // Those that wait for room go first.
            if attempt.next == Some(header.base_offset())
                && attempt.lane == Lane::Live
                && link.behind.is_empty()
                && link.room(unsent_bytes) > 0
                && bytes <= link.max_push_bytes
            {
                let output = link.push(ToFollower::Push {
                    session: attempt.session,
                    high_watermark,
                    bytes: bytes as u32,
                });
                output.bytes.extend_from_slice(header.as_bytes());
                output.bytes.extend_from_slice(body);
                (attempt.next, attempt.told) = (Some(header.next_offset()), high_watermark);
            } else {
                attempt.is_behind = true;
                link.behind.push_back(attempt.session);
            }
        }
        self.commits.note_unsteady(id, leading, now);
    }

    /// Tells each follower how much of what it has been sent is committed, if that is news.
    pub(super) fn announce_high_watermark(&mut self, id: LogId) {
        let committed = self.store.state(id).high_watermark;
        let followers = &mut self.served[id]
            .leading()
            .expect("led here")
            .replicas
            .followers;
        for attempt in followers
            .iter_mut()
            .filter_map(|f| f.stream.attempt.as_mut())
        {
            let high_watermark = committed.min(attempt.next.unwrap_or(0));
            if high_watermark > attempt.told {
                attempt.told = high_watermark;
                self.outbound.all[attempt.link].send(ToFollower::Commit {
                    session: attempt.session,
                    high_watermark,
                });
            }
        }
    }

    pub(super) fn handle_position(
        &mut self,
        link: OutboundId,
        session: Session,
        last_epoch: i32,
        end: i64,
        now: Now,
    ) -> Result<(), LinkError> {
        let Some((id, place)) = self.find_session(link, session) else {
            return Ok(());
        };
        let (leader_epoch, log_end) = (self.served[id].leader_epoch, self.store.offsets(id).end);
        let shared = match (last_epoch, end) {
            (-1, 0) => Some((-1, 0)),
            (_, ..=0) => None,
            _ => (self.store.state(id).epochs).end_of(last_epoch, leader_epoch, log_end),
        };
        let attempt = self
            .follower(id, place)
            .stream
            .attempt
            .as_ref()
            .expect("just found");
        let Some((epoch, epoch_end)) = shared.filter(|_| attempt.next.is_none()) else {
            return Err(LinkError::Garbage("a position that it cannot have"));
        };
        if epoch != last_epoch || end > epoch_end {
            self.outbound.all[link].send(ToFollower::Truncate {
                session,
                epoch,
                end: epoch_end,
            });
            return Ok(());
        }
        if self.restarts(id, place, end) {
            return Ok(());
        }
        let follower = self.follower(id, place);
        let attempt = follower.stream.attempt.as_mut().expect("just found");
        (attempt.next, attempt.is_behind) = (Some(end), end < log_end);
        if end < log_end {
            self.outbound.all[link].behind.push_back(session);
        } else {
            follower.stream.level_ms = Some(now.steady_ms);
        }
        let leading = self.served[id].leading().expect("led here");
        self.commits.note_unannounced(id, leading, now);
        self.announce_bounds(id, 0);
        self.tend_sessions(id, now);
        Ok(())
    }

    pub(super) fn handle_acknowledged(
        &mut self,
        link: OutboundId,
        session: Session,
        end: i64,
        now: Now,
    ) -> Result<(), LinkError> {
        let Some((id, place)) = self.find_session(link, session) else {
            return Ok(());
        };
        let offsets = self.store.offsets(id);
        let follower = self.follower(id, place);
        let attempt = follower.stream.attempt.as_ref().expect("just found");
        // Until the logs agree, it is about records that may have to go.
        let (Some(next), leaves_at) = (attempt.next, attempt.leaves_at) else {
            return Ok(());
        };
        if end > next {
            return Err(LinkError::Garbage(
                "an acknowledgement of what it was not sent",
            ));
        }
        follower.handle_acknowledged(end, offsets.end, now.steady_ms);
        if follower.is_awaited() && end == offsets.end {
            follower.stream.retry_wait_ms = 0;
        }
        if leaves_at.is_some_and(|offset| end >= offset) {
            let lane = follower.lane_from(next);
            self.start_session(id, place, lane, now);
        }
        self.commit(id, now);
        Ok(())
    }

    pub(super) fn handle_refused(
        &mut self,
        link: OutboundId,
        session: Session,
        leader_epoch: i32,
        now: Now,
    ) {
        match self.find_session(link, session) {
            // The follower has heard from the controller, which this node may not be able to.
            Some((id, _)) if leader_epoch > self.served[id].leader_epoch => {
                self.resign(id, NO_LEADER, now);
            }
            Some((id, place)) => self.suspend_session(id, place, now),
            None => {}
        }
    }
}
