//! When a voter stands for election.
//!
//! raft-rs draws its timeout from an unseeded generator, so it is given ours before each tick. The
//! voters stand in order of rank, which makes runs repeatable and split votes rare.

use crate::controller::TICK_MS;
use crate::controller::roster::{MAX_VOTERS, RaftId, Roster};

const TICKS_PER_RANK: usize = 2;
/// Each election that fails adds this much, so that slow disks get their votes stored in the end.
const BACKOFF_TICKS: usize = 5;
const MAX_BACKOFFS: usize = 10;

/// Lets the other voters notice as well that the leader is gone.
const HURRY_DELAY_MS: u64 = 20;
const HURRY_MS_PER_RANK: u64 = 80;
const HURRY_AGAIN_MS: u64 = 250;

pub(super) struct Elections {
    /// For this long after it has heard a leader, a voter helps nobody to replace it.
    pub lease_ticks: usize,
    /// It ranks last, being the likeliest to be gone.
    last_leader: Option<RaftId>,
    /// The term in which a leader was last known.
    led_term: u64,
    hurry: Option<Hurry>,
}

/// There is reason to think that this term has no leader, so the timeout is not waited for. A
/// mistake is harmless, as voters that hear a leader ignore the pre-vote.
struct Hurry {
    term: u64,
    /// `None` until the next poll tells the time.
    due_ms: Option<u64>,
}

impl Elections {
    /// A frozen leader is replaced by the time that its session ends.
    pub fn new(session_timeout_ms: u64, term: u64) -> Self {
        Self {
            lease_ticks: (session_timeout_ms / 4 * 3 / TICK_MS).clamp(3, 100) as usize,
            last_leader: None,
            led_term: term,
            hurry: None,
        }
    }

    /// Longer than any other.
    pub fn longest_timeout(&self) -> usize {
        self.lease_ticks + 2 + MAX_VOTERS * TICKS_PER_RANK + MAX_BACKOFFS * BACKOFF_TICKS
    }

    pub fn timeout(&self, id: RaftId, roster: &Roster, term: u64) -> usize {
        let failures = (term.saturating_sub(self.led_term + 1) as usize).min(MAX_BACKOFFS);
        self.lease_ticks + 1 + self.rank(id, roster) * TICKS_PER_RANK + failures * BACKOFF_TICKS
    }

    pub fn note(&mut self, leader: Option<RaftId>, term: u64) {
        if leader.is_some() {
            (self.last_leader, self.led_term) = (leader, term);
        } else if term > self.led_term {
            // Voters that remember different leaders may share a rank, and split every vote.
            self.last_leader = None;
        }
        self.hurry
            .take_if(|hurry| leader.is_some() || hurry.term != term);
    }

    pub fn hurry(&mut self, term: u64) {
        self.hurry = Some(Hurry { term, due_ms: None });
    }

    /// Whether to stand now, ahead of the timeout.
    pub fn is_due(&mut self, id: RaftId, roster: &Roster, now_ms: u64) -> bool {
        if self.hurry.is_none() {
            return false;
        }
        let delay_ms = match roster.voters().count() {
            1 => 0,
            _ => HURRY_DELAY_MS + self.rank(id, roster) as u64 * HURRY_MS_PER_RANK,
        };
        self.hurry.as_mut().is_some_and(|hurry| {
            let is_due = now_ms >= *hurry.due_ms.get_or_insert(now_ms + delay_ms);
            if is_due {
                hurry.due_ms = Some(now_ms + HURRY_AGAIN_MS);
            }
            is_due
        })
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.hurry.as_ref()?.due_ms
    }

    fn rank(&self, id: RaftId, roster: &Roster) -> usize {
        let key = |id, node| (Some(id) == self.last_leader, node);
        let own = roster.seat(id).map(|seat| key(id, seat.node));
        (roster.voters())
            .filter(|seat| Some(key(seat.id, seat.node)) < own)
            .count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::roster::{Role, Seat};

    #[test]
    fn voters_that_split_a_vote_stand_at_different_times_next() {
        let mut roster = Roster::default();
        for node in [1, 2] {
            roster.put(Seat {
                id: RaftId(node as u64),
                node,
                disk_id: uuid::Uuid::nil(),
                address: "".into(),
                role: Role::Voter,
            });
        }
        // The first has restarted, and only the second remembers that it led.
        let mut voters = [1, 2].map(|id| (RaftId(id), Elections::new(1500, 5)));
        voters[1].1.note(Some(RaftId(1)), 5);
        let [first, second] = voters.map(|(id, mut elections)| {
            elections.note(None, 6);
            elections.timeout(id, &roster, 6)
        });
        assert!(first < second);
    }
}
