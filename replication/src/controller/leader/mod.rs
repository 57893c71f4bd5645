//! The leader's work during one term: it turns commands and duties into proposals.
//!
//! It begins once every earlier entry is applied, and decides against the state that its own
//! proposals lead to, so commands that share a commit cannot race. Raft cannot take a proposal back,
//! so first a quorum confirms that this node still leads, and room is found on the disk.

mod duties;
mod inbox;
mod plan;
mod voters;

use std::collections::BTreeMap;

use fastrand::Rng;

pub(super) use inbox::Inbox;

use super::Error;
use super::command::{Command, Outcome, Policy, Refusal};
use super::consensus::{Consensus, Vacancy};
use super::decide::IdleUpkeep;
use super::peers::{Peer, Peers, RunId};
use super::roster::Roster;
use super::state::{Proposal, Receipt, State};
use super::store::Claim;
use super::wire::{Body, Outbox, RequestId, To, decode, encode};
use crate::metadata::Liveness;
use duties::{Duty, Verdict, View};
use plan::Plan;

/// A bound on what the store and Raft add to a proposal.
const ENTRY_OVERHEAD_BYTES: usize = 96;
/// One poll decides no more, so that heartbeats keep their pace.
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_BATCH_COMMANDS: usize = 256;
/// Commands wait while this many entries do.
const MAX_UNCOMMITTED_ENTRIES: u64 = 1024;

const UPKEEP_TICKS: u32 = 10;
/// A node has caught up when it has what the leader had one or two of these ago.
const RECENT_TICKS: u32 = 5;
/// A broker is trusted with more work once it has been active for this long.
const STEADY_MS: u64 = 3000;

/// The parts of the controller that the leader works with.
pub(super) struct Desk<'a> {
    pub consensus: &'a mut Consensus,
    pub peers: &'a Peers,
    pub inbox: &'a mut Inbox,
    pub rng: &'a mut Rng,
    pub outbox: &'a mut Outbox,
}

/// What may give rise to a duty.
#[derive(Clone, Copy)]
enum Subject {
    Run(RunId),
    Broker(i32),
    Seats,
}

pub(super) struct Leader {
    pub term: u64,
    policy: Policy,
    /// The state once every proposal is committed.
    proposed: State,
    /// What this poll has proposed.
    batch_bytes: usize,
    since_ms: u64,
    ticks: u32,
    /// The applied index at the last two samples, the older first.
    recent_indexes: [u64; 2],
    /// The last change of the voters is at or before this.
    voters_index: u64,
    /// Each active broker's epoch, and since when it has been active in it.
    active_since: BTreeMap<i32, (i64, u64)>,
    /// Set when a duty may have arisen.
    pub is_stirred: bool,
    /// The round after which duties are done.
    duty_round: Option<u64>,
    is_upkeep_due: bool,
    idle_upkeep: IdleUpkeep,
}

impl Leader {
    pub fn take_office(policy: Policy, desk: &mut Desk) -> Self {
        let state = desk.consensus.state();
        *desk.inbox = Inbox::open(state.term);
        Self {
            term: state.term,
            policy,
            proposed: state.clone(),
            batch_bytes: 0,
            since_ms: desk.peers.clock_ms(),
            ticks: 0,
            recent_indexes: [state.index; 2],
            voters_index: state.index,
            active_since: BTreeMap::new(),
            is_stirred: true,
            duty_round: None,
            is_upkeep_due: false,
            idle_upkeep: IdleUpkeep::default(),
        }
    }

    pub fn leave_office(self, desk: &mut Desk) {
        desk.inbox.close(desk.outbox);
    }

    pub fn tick(&mut self, desk: &mut Desk) {
        let state = desk.consensus.state();
        self.is_stirred = true;
        self.ticks = self.ticks.wrapping_add(1);
        self.is_upkeep_due |= self.ticks.is_multiple_of(UPKEEP_TICKS);
        if self.ticks.is_multiple_of(RECENT_TICKS) {
            self.recent_indexes = [self.recent_indexes[1], state.index];
            desk.inbox.prune(&state.image);
        }
        let view = self.view(desk);
        for (_, peer) in desk.peers.iter().filter(|(_, it)| desk.peers.is_heard(it)) {
            let dismissal = duties::dismissal(state, peer).map(Verdict::Dismiss);
            match dismissal.or_else(|| view.admission(peer)) {
                Some(Verdict::Wait(reason)) => notify(peer, reason, false, desk.outbox),
                Some(Verdict::Dismiss(reason)) => notify(peer, reason, true, desk.outbox),
                Some(Verdict::Do(_)) | None => {}
            }
        }
    }

    /// Asks another voter to take over. Returns `false` if none could.
    pub fn hand_over(&self, desk: &mut Desk) -> bool {
        let successor = self.view(desk).successor(desk.consensus);
        if let Some(successor) = successor.filter(|_| !desk.consensus.is_handing_over()) {
            desk.consensus.hand_over(successor);
        }
        successor.is_some()
    }

    pub fn poll(&mut self, desk: &mut Desk) -> Result<(), Error> {
        let applied = desk.consensus.state();
        desk.inbox.answer_up_to(applied.index, desk.outbox);
        if applied.index == desk.consensus.last_index() {
            // With nothing in flight the two are the same state, and can share their memory.
            self.proposed = applied.clone();
        }
        if self.duty_round.is_none() && std::mem::take(&mut self.is_stirred) {
            let mut subjects = self.subjects(desk.peers);
            let has_duty = subjects.any(|subject| self.duty(subject, desk).is_some());
            drop(subjects);
            self.duty_round = has_duty.then(|| desk.consensus.next_round());
        }
        let is_confirming = desk.consensus.is_confirming();
        if !is_confirming
            && self.duty_round.max(desk.inbox.last_round()) >= Some(desk.consensus.next_round())
        {
            desk.consensus.confirm();
        }

        if desk.consensus.is_handing_over() || !desk.consensus.keeper.is_idle() {
            return Ok(());
        }
        self.batch_bytes = 0;
        if (self.duty_round).is_some_and(|round| round <= desk.consensus.confirmed_round) {
            self.do_duties(desk)?;
        }
        if std::mem::take(&mut self.is_upkeep_due) {
            self.keep_up(desk);
        }
        self.decide_commands(desk);
        // A command that changed nothing has no commit to bring another poll.
        (desk.inbox).answer_up_to(desk.consensus.state().index, desk.outbox);
        Ok(())
    }

    fn view<'a>(&'a self, desk: &Desk<'a>) -> View<'a> {
        View {
            state: &self.proposed,
            peers: desk.peers,
            leading_since_ms: self.since_ms,
            recent_index: self.recent_indexes[0],
            voters_index: self.voters_index,
            may_change_voters: desk.consensus.may_change_voters(),
        }
    }

    /// Fences come first, so that nothing is given to a node that is gone.
    fn subjects(&self, peers: &Peers) -> impl Iterator<Item = Subject> {
        let brokers = self.proposed.image.brokers();
        (brokers.map(|broker| Subject::Broker(broker.profile.id)))
            .chain(peers.iter().map(|(run, _)| Subject::Run(run)))
            .chain([Subject::Seats])
    }

    fn duty(&self, subject: Subject, desk: &Desk) -> Option<Box<Duty>> {
        let view = self.view(desk);
        let verdict = match subject {
            Subject::Run(run) => view.admission(desk.peers.get(run)?),
            Subject::Broker(node) => view.liveness(self.proposed.image.broker(node)?),
            Subject::Seats => view.abandonment(),
        };
        match verdict? {
            Verdict::Do(duty) => Some(duty),
            Verdict::Wait(_) | Verdict::Dismiss(_) => None,
        }
    }

    fn do_duties(&mut self, desk: &mut Desk) -> Result<(), Error> {
        for subject in Vec::from_iter(self.subjects(desk.peers)) {
            let Some(duty) = self.duty(subject, desk) else {
                continue;
            };
            // The format level may now rise, and then does so in the same commit.
            self.is_upkeep_due |= matches!(duty.command, Some(Command::Register { .. }));
            let mut plan = match duty.command {
                Some(command) => Plan::decide(command, &self.proposed.image, desk.rng),
                None => Plan::of(Outcome::Done),
            };
            let run = match subject {
                Subject::Run(run) => desk.peers.get(run),
                Subject::Broker(_) | Subject::Seats => None,
            };
            if let Outcome::Refused(refusal) = &plan.outcome {
                if let Some(run) = run {
                    notify(run, refusal.to_string(), true, desk.outbox);
                }
                continue;
            }
            (plan.roster, plan.claim) = (duty.roster, Claim::Start);
            match self.propose(plan, None, desk.consensus) {
                Vacancy::Yes if self.proposed.roster.seats().len() == 1 => {}
                Vacancy::Yes => tracing::info!("{}", duty.news),
                Vacancy::Later => return Ok(()),
                Vacancy::No if run.is_some_and(|run| run.sender.id == desk.consensus.id()) => {
                    let path = desk.consensus.keeper.path.clone();
                    return Err(Error::DiskFull { path });
                }
                Vacancy::No => {}
            }
        }
        self.duty_round = None;
        Ok(())
    }

    fn keep_up(&mut self, desk: &mut Desk) {
        let State { image, roster, .. } = &self.proposed;
        let now_ms = desk.peers.clock_ms();
        let active = image.brokers().filter(|broker| {
            let peer = desk.peers.registered(&broker.profile);
            broker.liveness == Liveness::Active
                && peer.is_some_and(|it| desk.peers.is_following(it))
        });
        self.active_since = BTreeMap::from_iter(active.map(|broker| {
            let known = self.active_since.get(&broker.profile.id).copied();
            let since = known.filter(|(epoch, _)| *epoch == broker.epoch);
            (broker.profile.id, since.unwrap_or((broker.epoch, now_ms)))
        }));
        if !desk.peers.hears_quorum(roster) {
            return;
        }
        let steady =
            (self.active_since.iter()).filter(|(_, (_, at_ms))| now_ms >= at_ms + STEADY_MS);
        let command = Command::Upkeep {
            policy: self.policy,
            steady: steady.map(|(node, _)| *node).collect(),
            voters: roster.voters().count(),
        };
        if self.idle_upkeep.covers(&command, image) {
            return;
        }
        let plan = Plan::decide(command.clone(), &self.proposed.image, desk.rng);
        if plan.is_empty() {
            self.idle_upkeep.note(command, image);
        } else {
            self.propose(plan, None, desk.consensus);
        }
    }

    fn decide_commands(&mut self, desk: &mut Desk) {
        for _ in 0..MAX_BATCH_COMMANDS {
            let consensus = &desk.consensus;
            let has_room = self.batch_bytes < MAX_BATCH_BYTES
                && consensus.last_index() - consensus.state().index < MAX_UNCOMMITTED_ENTRIES;
            let waiting = desk.inbox.first();
            let waiting = waiting.filter(|it| has_room && it.round <= consensus.confirmed_round);
            let Some(waiting) = waiting.cloned() else {
                return;
            };
            let plan = match decode(&waiting.command) {
                Ok(command) => self.plan(command, desk),
                Err(_) => Some(Plan::refusing(Refusal::Invalid(
                    "The controller's leader runs an older release, which lacks this request."
                        .into(),
                ))),
            };
            let Some(plan) = plan else {
                return;
            };
            let (mut outcome, mut is_logged) = (encode(&plan.outcome), !plan.is_empty());
            if is_logged {
                match self.propose(plan, Some(waiting.request), desk.consensus) {
                    Vacancy::Yes => {}
                    Vacancy::Later => return,
                    Vacancy::No => {
                        (outcome, is_logged) = (encode(&Outcome::Refused(Refusal::DiskFull)), false)
                    }
                }
            }
            (desk.inbox).decide_first(desk.consensus.last_index(), outcome.into(), is_logged);
        }
    }

    /// `None` if the command must wait.
    fn plan(&self, command: Command, desk: &mut Desk) -> Option<Plan> {
        let view = self.view(desk);
        let roster = match command {
            Command::AddVoter(_) | Command::RemoveVoter(_) if !view.may_change_voters => {
                return None;
            }
            Command::AddVoter(node) => view.add_voter(node),
            Command::RemoveVoter(node) => view.remove_voter(node),
            Command::Unregister(node) => view.unseat(node),
            Command::DescribeQuorum => {
                return Some(Plan::of(Outcome::Quorum(view.describe(desk.consensus))));
            }
            command => return Some(Plan::decide(command, &self.proposed.image, desk.rng)),
        };
        let roster = match roster {
            Ok(roster) => roster,
            Err(refusal) => return Some(Plan::refusing(refusal)),
        };
        if !roster.is_voter(desk.consensus.id()) {
            // The command is declined when this node steps down, and goes to its successor.
            self.hand_over(desk);
            return None;
        }
        let mut plan = match command {
            Command::Unregister(_) => Plan::decide(command, &self.proposed.image, desk.rng),
            _ => Plan::of(Outcome::Done),
        };
        if plan.outcome == Outcome::Done && roster != *self.proposed.roster {
            plan.roster = Some(roster);
        }
        Some(plan)
    }

    fn propose(
        &mut self,
        plan: Plan,
        request: Option<RequestId>,
        consensus: &mut Consensus,
    ) -> Vacancy {
        let receipt = request.map(|request| Receipt {
            request,
            outcome: encode(&plan.outcome).into(),
        });
        let proposal = Proposal {
            records: plan.records,
            roster: plan.roster,
            receipt,
        };
        let payload = proposal.encode(self.proposed.image.format_level());
        let batch_bytes = self.batch_bytes + payload.len() + ENTRY_OVERHEAD_BYTES;
        let vacancy = consensus.keeper.find_room(batch_bytes, plan.claim);
        if let Vacancy::Yes = vacancy {
            let roster = proposal.roster;
            let keeps_voters = |roster: &Roster| roster.has_same_voters(&self.proposed.roster);
            let changes_voters = !roster.as_ref().is_none_or(keeps_voters);
            consensus.propose(payload, changes_voters);
            if changes_voters {
                self.voters_index = consensus.last_index();
            }
            self.batch_bytes = batch_bytes;
            if let Some(roster) = roster {
                self.proposed.roster = roster.into();
            }
            if let Some(image) = plan.image {
                self.proposed.image = image.into();
            }
        }
        vacancy
    }
}

fn notify(peer: &Peer, reason: String, is_final: bool, outbox: &mut Outbox) {
    let notice = Body::Notice {
        incarnation: peer.sender.incarnation,
        reason,
        is_final,
    };
    outbox.push((To::Address(peer.sender.address.clone()), notice));
}
