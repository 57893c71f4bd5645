//! The controller: decides changes to the metadata, and has the voters agree on them through Raft.
//!
//! [`Controller`] does no I/O and reads no clock, and is deterministic for a seed. Its driver hands
//! it messages and the time, and carries out its [`Output`]s. It guarantees that:
//!
//! - nothing is published or answered before it is committed, and so durable on a quorum;
//! - a command takes effect at most once, on whichever node it was submitted;
//! - a reply comes after an image that shows everything that its command saw or did.
//!
//! | Module | Owns |
//! |---|---|
//! | `consensus`, `store` | Raft, and its log on disk |
//! | `state`, `roster` | What is replicated: the image, and who votes |
//! | `founding`, `presence`, `handover` | How a cluster begins, and how this node joins and leaves it |
//! | `runs`, `rescue` | Noticing an old copy of the folder, and going on after a disaster |
//! | `requests` | This node's commands, on their way to the leader and back |
//! | `peers`, `leader` | Who is alive, and what the leader proposes |
//! | `decide` | What each command does |
//! | `wire` | The messages |

mod command;
mod consensus;
mod decide;
mod error;
mod founding;
mod handover;
mod leader;
mod lone;
mod peers;
mod presence;
mod receive;
mod refusal;
mod requests;
mod rescue;
mod roster;
mod runs;
mod start;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod wire;

use std::sync::Arc;

use fastrand::Rng;
use uuid::Uuid;

pub use command::*;
pub use decide::{Holding, check_new_name};
pub use error::Error;
pub use lone::LoneController;
pub use requests::MAX_WAITING_COMMANDS;
pub use rescue::{Refounding, Rescue};
pub use roster::MAX_VOTERS;
pub use start::{Bootstrap, Premises};
pub use store::{Folder, Job, MemoryFolder, Store, Stored};
pub use wire::{Garbage, MAX_MESSAGE_BYTES};

use crate::metadata::Image;
use consensus::Consensus;
use handover::Handover;
use leader::{Desk, Inbox, Leader};
use peers::Peers;
use presence::Presence;
use requests::{Outlook, Requests};
use roster::RaftId;
use state::differences;
use wire::{Envelope, Outbox, Parcels, To};

/// The pace of heartbeats, and the grain of every timeout.
const TICK_MS: u64 = 100;

/// Work for the controller's driver, to be done in order.
#[derive(Debug)]
pub enum Output {
    /// New metadata. `changed` holds, once each, the topics created, changed or deleted since the
    /// last image. The first image has this run's registration, and lists every topic and tombstone.
    Image {
        image: Arc<Image>,
        changed: Vec<Uuid>,
    },
    /// The answer to the command that was submitted with `ticket`.
    Reply { ticket: u64, outcome: Outcome },
    /// A message for the controller at this peer address. It may be lost, delayed or reordered.
    Send { to: Arc<str>, bytes: Vec<u8> },
    /// For [`Store::run`]. The next comes only after [`Controller::handle_stored`].
    Store(Job),
    /// The answer to [`Controller::stop`].
    HandedOver,
}

/// One node's controller.
pub struct Controller {
    consensus: Consensus,
    peers: Peers,
    presence: Presence,
    requests: Requests,
    /// Set while this node is in office.
    leader: Option<Leader>,
    inbox: Inbox,
    outbox: Outbox,
    parcels: Parcels,
    policy: Policy,
    rng: Rng,
    next_tick_ms: u64,
    /// The last image that was given out.
    published: Option<Arc<Image>>,
    /// How far the log has been looked through for it.
    published_index: u64,
    /// The leader that the log last named, with its term.
    announced: Option<(RaftId, u64)>,
    is_beat_due: bool,
    /// Set when a founder may have a step to take.
    may_found: bool,
    handover: Handover,
    failure: Option<Error>,
}

impl Controller {
    fn new(presence: Presence, bootstrap: &Bootstrap, consensus: Consensus, rng: Rng) -> Self {
        Self {
            consensus,
            peers: Peers::new(&presence.me, bootstrap.session_timeout_ms),
            requests: Requests::new(presence.me.incarnation),
            presence,
            leader: None,
            inbox: Inbox::default(),
            outbox: Outbox::new(),
            parcels: Parcels::default(),
            policy: bootstrap.policy,
            rng,
            next_tick_ms: 0,
            published: None,
            published_index: 0,
            announced: None,
            is_beat_due: false,
            may_found: false,
            handover: Handover::NotAsked,
            failure: None,
        }
    }

    /// The cluster's id, as greetings give it. `None` until this node has founded or joined one.
    pub fn founding_name(&self) -> Option<&str> {
        self.consensus.state().founding_name()
    }

    /// The metadata that this node knows to be committed. Before the first [`Output::Image`], it
    /// may be old or empty.
    pub fn image(&self) -> Arc<Image> {
        self.consensus.state().image.clone()
    }

    /// The node that leads the controller, as far as this one knows.
    pub fn leader(&self) -> Option<i32> {
        let leader = self.consensus.leader()?;
        let seat = self.consensus.state().roster.seat(leader);
        (seat.map(|seat| seat.node)).or_else(|| Some(self.peers.latest(leader)?.sender.node))
    }

    /// Whether this node hears no controller, while the others could have one without it.
    pub fn may_be_cut_off(&self) -> bool {
        let (me, roster) = (self.consensus.id(), &self.consensus.state().roster);
        let is_heard = |id| (self.peers.latest(id)).is_some_and(|peer| self.peers.is_heard(peer));
        let may_run =
            |id| (self.peers.address(id, roster)).is_none_or(|it| !self.peers.is_absent(it));
        !(self.consensus.leader()).is_some_and(|leader| leader == me || is_heard(leader))
            && roster.has_majority(|seat| seat.id != me && may_run(seat.id))
    }

    /// Queues a command. [`Controller::poll`] gives exactly one reply with this `ticket`. Commands
    /// that are open together may take effect in any order.
    pub fn submit(&mut self, ticket: u64, command: Command) {
        self.requests.submit(ticket, &command);
    }

    pub fn handle_stored(&mut self, done: Stored) {
        if let Err(error) = self.consensus.handle_stored(done) {
            self.fail(error);
        }
        self.is_beat_due |= self.presence.epoch.is_none();
    }

    /// When to call [`Controller::poll`] if nothing happens before.
    pub fn next_deadline_ms(&self) -> u64 {
        let election_ms = self.consensus.next_deadline_ms();
        self.next_tick_ms.min(election_ms.unwrap_or(u64::MAX))
    }

    /// Does all that can be done now, and adds the results to `out`. Call it after any input.
    ///
    /// An error is final, and whether the unanswered commands took effect is then unknown.
    pub fn poll(&mut self, now_ms: u64, out: &mut Vec<Output>) -> Result<(), Error> {
        if self.failure.is_none()
            && let Err(error) = self.work(now_ms, out)
        {
            self.fail(error);
        }
        match &mut self.failure {
            Some(failure) => Err(std::mem::replace(failure, Error::Stopped)),
            None => Ok(()),
        }
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    fn stir(&mut self) {
        if let Some(leader) = &mut self.leader {
            leader.is_stirred = true;
        }
    }

    fn work(&mut self, now_ms: u64, out: &mut Vec<Output>) -> Result<(), Error> {
        self.peers.advance(now_ms);
        self.run_raft()?;
        // Ticks that were missed are not made up for: nobody could be heard meanwhile.
        if now_ms >= self.next_tick_ms {
            self.next_tick_ms = now_ms + TICK_MS;
            self.tick(now_ms)?;
        }
        loop {
            self.consensus.stand_if_due(now_ms);
            self.run_raft()?;
            self.presence.check_folder(&self.consensus)?;
            self.publish(out)?;
            self.found();
            if let (Some(leader), mut desk) = self.desk() {
                leader.poll(&mut desk)?;
            }
            self.hand_over(now_ms, out);
            let outlook = Outlook {
                leader: (self.consensus.leader()).filter(|_| self.published.is_some()),
                applied_term: self.consensus.state().term,
                published_index: self.published_index,
            };
            self.requests.poll(&outlook, now_ms, &mut self.outbox, out);
            if std::mem::take(&mut self.is_beat_due) {
                let floor = self.requests.floor();
                (self.presence).beat(&self.consensus, &self.peers, floor, &mut self.outbox);
            }
            if !self.send(now_ms, out) && !self.consensus.has_work() {
                break;
            }
        }
        out.extend(self.consensus.next_job().map(Output::Store));
        Ok(())
    }

    fn tick(&mut self, now_ms: u64) -> Result<(), Error> {
        self.is_beat_due = true;
        let roster = self.consensus.state().roster.clone();
        self.peers.tick(&roster);
        self.parcels.tick(&mut self.outbox);
        self.requests.tick(now_ms, &mut self.outbox);
        if let (Some(leader), mut desk) = self.desk() {
            leader.tick(&mut desk);
        }
        let is_sending_to = |id| self.parcels.is_sending_to(self.peers.address(id, &roster));
        self.consensus.finish_snapshots(is_sending_to);
        self.consensus.tick();
        self.presence.tick(&self.consensus, &self.peers)
    }

    /// Lets Raft work, and takes or leaves office as it says.
    fn run_raft(&mut self) -> Result<(), Error> {
        if self.consensus.has_work() {
            let roster = self.consensus.state().roster.clone();
            let is_sending_to = |id| self.parcels.is_sending_to(self.peers.address(id, &roster));
            self.consensus.work(is_sending_to, &mut self.outbox)?;
        }
        for applied in self.consensus.applied.drain(..) {
            self.requests.handle_applied(applied);
        }

        let (term, policy) = (self.consensus.term(), self.policy);
        let (leader, mut desk) = self.desk();
        let is_in_office = desk.consensus.is_in_office();
        if let Some(leader) = leader.take_if(|leader| !is_in_office || leader.term != term) {
            leader.leave_office(&mut desk);
        }
        if is_in_office && leader.is_none() {
            *leader = Some(Leader::take_office(policy, &mut desk));
        }

        if let Some(leader) = self.consensus.leader()
            && self.announced.replace((leader, term)) != Some((leader, term))
            && let Some(node) = self.leader()
            && !self.presence.listed.is_empty()
        {
            tracing::info!("the controller is now led by node {node}");
        }
        Ok(())
    }

    fn desk(&mut self) -> (&mut Option<Leader>, Desk<'_>) {
        let desk = Desk {
            consensus: &mut self.consensus,
            peers: &self.peers,
            inbox: &mut self.inbox,
            rng: &mut self.rng,
            outbox: &mut self.outbox,
        };
        (&mut self.leader, desk)
    }

    fn publish(&mut self, out: &mut Vec<Output>) -> Result<(), Error> {
        let index = self.consensus.state().index;
        if index == self.published_index || !self.consensus.is_state_durable() {
            return Ok(());
        }
        self.published_index = index;
        self.stir();
        self.is_beat_due |= self.presence.epoch.is_none();
        self.presence.follow(self.consensus.state())?;
        let mut changed = std::mem::take(&mut self.consensus.changed);
        let image = self.image();
        match &self.published {
            None => {
                let Some(epoch) = self.presence.epoch else {
                    return Ok(());
                };
                self.consensus.keeper.note_registered(epoch);
                changed.clear();
                differences(&Image::default(), &image, &mut changed);
            }
            Some(published) if Arc::ptr_eq(published, &image) => return Ok(()),
            Some(_) => {}
        }
        changed.sort_unstable();
        changed.dedup();
        self.published = Some(image.clone());
        out.push(Output::Image { image, changed });
        Ok(())
    }

    fn found(&mut self) {
        let is_new = self.presence.epoch.is_none() && !self.presence.is_veteran;
        if std::mem::take(&mut self.may_found) && is_new {
            let Presence { me, listed, .. } = &self.presence;
            let (consensus, outbox) = (&mut self.consensus, &mut self.outbox);
            founding::advance(me, listed, &self.peers, consensus, &mut self.rng, outbox);
        }
    }

    /// Empties the outbox. Returns whether that may have brought more to do.
    fn send(&mut self, now_ms: u64, out: &mut Vec<Output>) -> bool {
        let mut has_more = false;
        for (to, body) in std::mem::take(&mut self.outbox) {
            let (me, state) = (&self.presence.me, self.consensus.state());
            let to = match to {
                To::Member(id) if id == me.id => Some(me.address.clone()),
                To::Member(id) => (self.peers.address(id, &state.roster).cloned())
                    // This node may have taken over another's address.
                    .filter(|address| *address != me.address),
                To::Address(address) => Some(address),
            };
            let Some(to) = to else {
                continue;
            };
            if to == me.address {
                let result = self.handle(&me.clone(), body, now_ms);
                result.expect("a node makes sense to itself");
                has_more = true;
                continue;
            }
            let bytes = Envelope::seal(state.founding_name(), me, &body);
            if bytes.len() <= MAX_MESSAGE_BYTES {
                out.push(Output::Send { to, bytes });
            } else {
                self.parcels.send(to, bytes, &mut self.outbox);
                has_more = true;
            }
        }
        has_more
    }
}
