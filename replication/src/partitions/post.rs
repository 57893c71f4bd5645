//! Carries [letters](crate::link::Letter): within the shard, over the bus, or on the live link to
//! another node. One that finds no way or no room is dropped, and its sender tries again.

use dhara_storage::disk::Disk;

use super::outbound::route_to;
use super::{Now, Partitions, Ticket, owner};
use crate::link::message::{self, ToFollower};
use crate::link::{Envelope, Lane, Letter};

impl<D: Disk, T: Ticket> Partitions<D, T> {
    pub fn post(&mut self, envelope: Envelope, now: Now) {
        let to = envelope.to;
        let topic = self.image.topic_by_id(to.topic);
        let Some(leader) = topic.and_then(|it| Some(it.partition(to.partition)?.leader)) else {
            return;
        };
        if leader == self.setup.node {
            self.outbox
                .letters
                .push((owner(to, self.setup.shards), envelope));
        } else if let Some(route) = route_to(&self.image, leader, to, Lane::Live) {
            let mut payload = Vec::new();
            message::encode(&envelope, &mut payload);
            let bytes = payload.len() as u32;
            (self.outbound).send_apart(route, ToFollower::Letter { bytes }, &payload, now);
        }
    }

    /// Takes a letter for one of this shard's logs.
    pub fn receive(&mut self, envelope: Envelope, now: Now) {
        let Ok((id, _)) = self.find_leader(envelope.to.into()) else {
            return;
        };
        match &envelope.letter {
            Letter::Enrol { .. } | Letter::Marked { .. } => {
                self.outbox.for_coordinator.push(envelope)
            }
            &Letter::Enrolled {
                producer_id,
                nonce,
                verdict,
            } => {
                self.handle_enrolled((id, producer_id), nonce, verdict, now);
            }
            Letter::Mark { id: name, marker } => {
                let (name, serial) = (name.clone(), marker.stamp.serial);
                let receipt = envelope.reply(Letter::Marked { id: name, serial });
                self.queue_marker(id, *marker, Some(receipt), now);
            }
        }
    }
}
