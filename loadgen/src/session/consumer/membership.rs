//! A consumer's life in its group: it joins, commits now and then, and at the end commits and leaves.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};

use crate::clock::Time;
use crate::exchange::{Answer, Ask};
use crate::groups::member::{Member, Terms};
use crate::session::{Coordinator, Lines, Shared};

/// The Java consumer's `auto.commit.interval.ms`.
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

/// How long the run waits for the last commit and the leaving.
const FAREWELL: Duration = Duration::from_secs(2);

pub struct Membership {
    pub coordinator: Coordinator,
    member: Member,
    random: fastrand::Rng,
    next_commit: Time,
    began_at: Option<Time>,
    /// What the board counts as ready on this member's account.
    ready: i64,
    leave_by: Option<Time>,
}

impl Membership {
    pub fn new(terms: Terms, coordinator: Coordinator, mut random: fastrand::Rng) -> Self {
        let mut member = Member::new(terms);
        member.join(Time(0), &mut random);
        Self {
            coordinator,
            member,
            random,
            next_commit: Time::NEVER,
            began_at: None,
            ready: 0,
            leave_by: None,
        }
    }

    pub fn owned(&self) -> &[i32] {
        &self.member.owned
    }

    pub fn has_left(&self) -> bool {
        self.member.due.is_none()
    }

    /// `positions` are those of its partitions. `is_done` says that there is no more to read.
    pub fn advance(
        &mut self,
        now: Time,
        positions: &BTreeMap<i32, i64>,
        is_done: bool,
        shared: &Shared,
        lines: &mut Lines,
    ) -> Result<()> {
        if shared.ledger.board.start().is_none() {
            self.await_start(now, shared)?;
        }
        if is_done && self.leave_by.is_none() {
            self.leave_by = Some(now + FAREWELL);
            self.next_commit = now;
        }
        if self.leave_by.is_some_and(|deadline| now > deadline) {
            self.member.due = None;
        }
        if self.has_left() || !self.coordinator.prepare(now, shared, lines)? {
            return Ok(());
        }
        if self.member.is_consuming() && now >= self.next_commit {
            let offsets = positions.iter().map(|(&index, &offset)| (index, offset));
            let commit = Ask::OffsetCommit(self.member.commit(offsets));
            return self.coordinator.ask(&commit, now, lines);
        }
        if is_done {
            self.member.leave(now);
        }
        if self.member.due.is_some_and(|due| due <= now) {
            self.coordinator.ask(&self.member.ask(), now, lines)?;
        }
        Ok(())
    }

    /// The run starts once every member consumes, and every partition has an owner in each group.
    fn await_start(&mut self, now: Time, shared: &Shared) -> Result<()> {
        let ready = i64::from(self.member.is_consuming()) * (1 + self.owned().len() as i64);
        if ready != self.ready {
            shared.ledger.board.add_ready(ready - self.ready, now);
            self.ready = ready;
        }
        self.next_commit = now + COMMIT_INTERVAL;
        ensure!(
            now.since(*self.began_at.get_or_insert(now)) <= shared.timeout,
            "the groups did not form within {:?} ({}; if it is only slow, raise --timeout)",
            shared.timeout,
            self.coordinator.trouble()
        );
        Ok(())
    }

    pub fn handle_reply(&mut self, now: Time, payload: Bytes, shared: &mut Shared) -> Result<()> {
        let Some(answer) = self.coordinator.handle_reply(now, payload, shared)? else {
            return Ok(());
        };
        let code = answer.error_code();
        let error = ResponseError::try_from_code(code);
        let is_expelled = matches!(
            error,
            Some(UnknownMemberId | IllegalGeneration | FencedMemberEpoch)
        );
        if let Answer::OffsetCommit(_) = answer {
            self.next_commit = now + COMMIT_INTERVAL;
            // The next heartbeat learns of a rebalance, and the next commit makes up for this one.
            let is_overtaken =
                is_expelled || matches!(error, Some(RebalanceInProgress | StaleMemberEpoch));
            if code != 0 && !is_overtaken {
                shared.ledger.record_failure(&[code]);
            }
        } else if !is_expelled {
            self.member.handle_answer(now, answer)?;
        } else if self.leave_by.is_some() {
            self.member.due = None;
        } else {
            shared.ledger.record_retriable(code);
            self.member.join(now, &mut self.random);
        }
        Ok(())
    }
}
