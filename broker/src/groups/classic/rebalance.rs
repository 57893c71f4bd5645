//! The steps of a rebalance, and the timeouts that keep it from waiting for ever.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::{Classic, Member, State};
use crate::groups::Reply;
use crate::groups::turn::{Need, Turn};

impl Classic {
    /// The longest that a member has asked for.
    pub(super) fn rebalance_ms(&self) -> i32 {
        self.members
            .values()
            .map(|it| it.rebalance_ms)
            .max()
            .unwrap_or(0)
    }

    /// Starts a rebalance unless one is being prepared, and ends the preparation if it can.
    pub fn rebalance(&mut self, turn: &mut Turn) {
        if !matches!(self.state, State::Preparing { .. }) {
            self.prepare(0, turn);
        }
        self.try_to_complete(turn);
    }

    fn prepare(&mut self, earliest_ms: u64, turn: &mut Turn) {
        for member in self.members.values_mut() {
            member.owes_sync = false;
            if let Some(ticket) = member.syncing.take() {
                turn.answer(Some(ticket), Err(ResponseError::RebalanceInProgress.into()));
                member.start_session(turn);
            }
        }
        self.state = State::Preparing { earliest_ms };
        self.deadline_ms = Some(turn.wake_in(self.rebalance_ms()));
    }

    /// Has a group that was empty wait for more members after each, if it is set to.
    pub(super) fn wait_for_more(&mut self, turn: &mut Turn) {
        let delay_ms = turn.settings().initial_delay_ms;
        match self.state {
            State::Empty if delay_ms > 0 => self.prepare(turn.wake_in(delay_ms), turn),
            State::Preparing { earliest_ms: 1.. } => {
                self.state = State::Preparing {
                    earliest_ms: turn.wake_in(delay_ms),
                };
            }
            _ => {}
        }
    }

    /// Follows the removal of members or invitations. The group had `before` members.
    pub(super) fn handle_departures(&mut self, before: usize, turn: &mut Turn) {
        match self.members.len() < before {
            true => self.rebalance(turn),
            false => self.try_to_complete(turn),
        }
    }

    fn try_to_complete(&mut self, turn: &mut Turn) {
        if let State::Preparing { earliest_ms } = self.state
            && self.joining == self.members.len()
            && (self.members.is_empty()
                || (self.invitations.is_empty() && turn.now.steady_ms >= earliest_ms))
        {
            self.complete(turn);
        }
    }

    /// Starts the next generation. A static member that has not joined stays until its session ends.
    fn complete(&mut self, turn: &mut Turn) {
        self.remove_all(
            |member| member.joining.is_none() && member.instance.is_none(),
            turn,
        );
        if self.joining == 0 && !self.members.is_empty() {
            self.deadline_ms = Some(turn.wake_in(self.rebalance_ms().max(1_000)));
            return;
        }
        let has_joined =
            |id: &&StrBytes| self.members.get(*id).is_some_and(|it| it.joining.is_some());
        self.leader = self
            .leader
            .iter()
            .chain(self.members.keys())
            .find(has_joined)
            .cloned();
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.choose_protocol();
        if self.members.is_empty() {
            (self.state, self.deadline_ms) = (State::Empty, None);
            self.since_ms = Some(turn.now.wall_ms);
            return turn.log(&self.record(turn.now.wall_ms, |_, _| Bytes::new()));
        }
        (self.state, self.joining) = (State::Completing, 0);
        self.deadline_ms = Some(turn.wake_in(self.rebalance_ms()));
        for id in Vec::from_iter(self.members.keys().cloned()) {
            let reply = Reply::Joined(self.joined(&id).into());
            let member = self.members.get_mut(&id).expect("listed");
            member.owes_sync = true;
            if let Some(ticket) = member.joining.take() {
                turn.answer(Some(ticket), Ok(reply));
                member.start_session(turn);
            }
        }
    }

    /// Of the protocols that every member has, the one that most of them prefer.
    pub(super) fn choose_protocol(&self) -> Option<StrBytes> {
        let has =
            |member: &Member, name: &StrBytes| member.protocols.iter().any(|it| it.name == *name);
        let names = self
            .members
            .values()
            .next()?
            .protocols
            .iter()
            .map(|it| &it.name);
        let common = names.filter(|name| self.members.values().all(|member| has(member, name)));
        let mut votes = Vec::from_iter(common.map(|name| (name, 0)));
        for member in self.members.values() {
            let mut own = member.protocols.iter();
            let choice = own.find_map(|it| votes.iter().position(|(name, _)| **name == it.name))?;
            votes[choice].1 += 1;
        }
        let winner = votes.into_iter().min_by_key(|(_, count)| Reverse(*count));
        winner.map(|(name, _)| name.clone())
    }

    /// Stores the leader's assignments, and gives them to the members that wait.
    pub(super) fn settle(&mut self, assignments: &BTreeMap<StrBytes, Bytes>, turn: &mut Turn) {
        let given = |id: &StrBytes| assignments.get(id).cloned().unwrap_or_default();
        let sizes = self
            .members
            .iter()
            .map(|(id, it)| (given(id).len(), it.assignment.len()));
        let (new, old) = sizes.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        let error = ResponseError::UnknownServerError;
        let stored = turn
            .check_room(usize::saturating_sub(new, old), Need::Incumbent, error)
            .and_then(|()| {
                let record = self.record(turn.now.wall_ms, |id, _| given(id));
                let fits = new <= turn.writer.max_batch_bytes && turn.log_whole(&[record]);
                fits.then_some(())
                    .ok_or_else(|| turn.deny_as_too_large(error))
            });
        if let Err(denial) = stored {
            for member in self.members.values_mut() {
                turn.answer(member.syncing.take(), Err(denial.clone()));
                member.start_session(turn);
            }
            return self.rebalance(turn);
        }
        (self.state, self.since_ms) = (State::Stable, Some(turn.now.wall_ms));
        let mut waiting = Vec::new();
        for (id, member) in &mut self.members {
            self.member_bytes -= member.assignment.len();
            member.assignment = Bytes::copy_from_slice(&given(id));
            self.member_bytes += member.assignment.len();
            if let Some(ticket) = member.syncing.take() {
                waiting.push((ticket, id.clone()));
                member.start_session(turn);
            }
        }
        for (ticket, id) in waiting {
            turn.answer(Some(ticket), self.synced(&self.members[&id]));
        }
    }

    fn remove_all(&mut self, is_gone: impl Fn(&Member) -> bool, turn: &mut Turn) {
        let gone = self.members.iter().filter(|(_, member)| is_gone(member));
        for id in Vec::from_iter(gone.map(|(id, _)| id.clone())) {
            self.extract(&id, ResponseError::UnknownMemberId, turn);
        }
    }

    /// Does whatever has fallen due, and asks to be woken for the next.
    pub fn tick(&mut self, turn: &mut Turn) {
        let (now_ms, before) = (turn.now.steady_ms, self.members.len());
        self.invitations.retain(|_, lapses_ms| now_ms < *lapses_ms);
        self.remove_all(
            |member| member.expires_ms().is_some_and(|due_ms| due_ms <= now_ms),
            turn,
        );
        let is_late = self
            .deadline_ms
            .take_if(|due_ms| *due_ms <= now_ms)
            .is_some();
        if is_late && matches!(self.state, State::Preparing { .. }) {
            self.complete(turn);
        } else {
            self.remove_all(|member| is_late && member.owes_sync, turn);
            self.handle_departures(before, turn);
        }
        let earliest_ms = match self.state {
            State::Preparing { earliest_ms } => Some(earliest_ms).filter(|it| *it > now_ms),
            _ => None,
        };
        let sessions = self.members.values().filter_map(Member::expires_ms);
        let due = sessions.chain(self.invitations.values().copied());
        due.chain(self.deadline_ms)
            .chain(earliest_ms)
            .for_each(|due_ms| turn.wake_at(due_ms));
    }
}
