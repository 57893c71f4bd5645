//! What the controller does with news from the network.

use super::consensus::Fault;
use super::wire::{Body, Envelope, Garbage, MAX_MESSAGE_BYTES, Sender, Standing, To};
use super::{Controller, Error};
use crate::hello::SUPERSEDED;

impl Controller {
    /// Takes one message from another controller.
    pub fn receive(&mut self, bytes: &[u8], now_ms: u64) -> Result<(), Garbage> {
        if bytes.len() > MAX_MESSAGE_BYTES {
            return Err(Garbage("a controller message is too long"));
        }
        self.peers.advance(now_ms);
        self.open_envelope(bytes, now_ms)
    }

    /// A connection to this address was refused, so no process listens there.
    pub fn handle_absent(&mut self, address: &str, now_ms: u64) {
        self.peers.advance(now_ms);
        self.peers.note_absent(address);
        self.presence.forget_rejection(address);
        self.stir();
        let leader = (self.consensus.leader()).filter(|_| !self.consensus.is_leader());
        let roster = &self.consensus.state().roster;
        let leader_address = leader.and_then(|leader| self.peers.address(leader, roster));
        if leader_address.is_some_and(|it| **it == *address) {
            self.consensus.mourn_leader();
        }
    }

    /// The peer at this address has refused this node for good: it belongs to another cluster, or
    /// has no version in common. That ends only a run that has not registered or is alone in its
    /// cluster, and that at least half of the listed voters refuse. But word that the cluster has been
    /// refounded ends any run, or the old voters could go on as a second cluster.
    pub fn handle_rejected(&mut self, address: &str, reason: &str) {
        if reason.starts_with(SUPERSEDED) {
            let (address, reason) = (address.into(), reason.into());
            return self.fail(Error::Rejected { address, reason });
        }
        self.presence.note_rejection(address, reason);
    }

    fn open_envelope(&mut self, bytes: &[u8], now_ms: u64) -> Result<(), Garbage> {
        let envelope = Envelope::open(bytes)?;
        if let (Some(theirs), Some(ours)) = (&envelope.cluster, self.founding_name())
            && theirs != ours
        {
            return Err(Garbage("a controller message is from another cluster"));
        }
        if envelope.from.id == self.consensus.id() {
            return Ok(());
        }
        self.presence.note_heard(&envelope.from.address);
        self.handle(&envelope.from, envelope.body, now_ms)
    }

    /// `from` may be this node.
    pub(super) fn handle(&mut self, from: &Sender, body: Body, now_ms: u64) -> Result<(), Garbage> {
        let is_answer = matches!(&body, Body::Raft(message) if message.is_answer());
        let Some(peer) = self.peers.hear(from, is_answer) else {
            return Ok(());
        };
        let (consensus, outbox) = (&mut self.consensus, &mut self.outbox);
        match body {
            Body::Raft(message) => {
                let result = consensus.receive(from.id, &message);
                return result.or_else(|fault| self.handle_fault(fault));
            }
            Body::Beat(beat) => {
                let (floor, knows_leader) = (beat.floor, beat.knows_leader);
                let is_routine = matches!(beat.standing, Standing::Registered { is_stopping, .. } if !is_stopping);
                // A delayed beat must not take back that a run is stopping.
                if !peer.is_stopping() {
                    peer.beat = Some(beat);
                }
                self.inbox.raise_floor(from, floor);
                if !is_routine {
                    self.may_found = true;
                    self.stir();
                }
                if !knows_leader {
                    self.refer(from);
                }
            }
            Body::Referral(addresses) => self.presence.note_referral(addresses),
            Body::Canvass { term } => consensus.promise(from.id, term),
            Body::Notice { incarnation, .. } if incarnation != self.presence.me.incarnation => {}
            Body::Notice {
                reason, is_final, ..
            } => match is_final {
                true => self.fail(Error::Refused(reason)),
                false => self.presence.note_wait(reason),
            },
            Body::Ask { asked_ms } => {
                let leader = self
                    .leader
                    .as_ref()
                    .filter(|_| !consensus.is_handing_over());
                if let Some(term) = leader.map(|leader| leader.term) {
                    outbox.push((To::Member(from.id), Body::Grant { asked_ms, term }));
                }
            }
            Body::Grant { asked_ms, term } => {
                (self.requests).handle_grant(from.id, (asked_ms, term), now_ms, outbox);
            }
            Body::Forward {
                number,
                floor,
                term,
                command,
            } => {
                let (round, image) = (consensus.next_round(), &consensus.state().image);
                self.inbox.raise_floor(from, floor);
                (self.inbox).take(from, (number, term), command, round, image, outbox);
            }
            Body::Answer {
                request,
                index,
                outcome,
            } => self.requests.handle_answer(request, index, &outcome),
            Body::Declined(request) => self.requests.handle_declined(request),
            Body::Piece(piece) => {
                if let Some(whole) = self.parcels.handle_piece(from, piece, outbox) {
                    let envelope = Envelope::open(&whole)?;
                    if let Body::Piece(_) = envelope.body {
                        return Err(Garbage("a parcel holds a piece of another"));
                    }
                    return self.handle(from, envelope.body, now_ms);
                }
            }
            Body::Received { parcel, bytes } => {
                self.parcels.handle_received(from, parcel, bytes, outbox);
            }
        }
        Ok(())
    }

    fn handle_fault(&mut self, fault: Fault) -> Result<(), Garbage> {
        let path = self.consensus.keeper.path.clone();
        match fault {
            Fault::Newer(found) => self.fail(Error::NewerFormat {
                path,
                found,
                supported: self.consensus.newest_level,
            }),
            Fault::Forgetful if self.presence.epoch.is_none() => {
                self.fail(Error::Outdated { path })
            }
            Fault::Forgetful | Fault::Senseless => {
                return Err(Garbage("a Raft message makes no sense"));
            }
        }
        Ok(())
    }

    /// Tells a node that knows no leader where the voters are, as its own list may be out of date.
    fn refer(&mut self, lost: &Sender) {
        if self.consensus.leader().is_some() && !self.consensus.is_leader() {
            let roster = &self.consensus.state().roster;
            let addresses = (roster.voters()).filter_map(|it| self.peers.address(it.id, roster));
            let referral = Body::Referral(addresses.cloned().collect());
            (self.outbox).push((To::Address(lost.address.clone()), referral));
        }
    }
}
