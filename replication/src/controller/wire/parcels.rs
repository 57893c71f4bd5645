//! Messages too long to send whole, such as snapshots.
//!
//! A parcel goes one acknowledged piece at a time, so it neither floods the connection nor starts
//! again after a loss. A peer has at most one on its way; another is dropped, as any message may be.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Blob, Body, MAX_MESSAGE_BYTES, Outbox, Sender, To};

const PIECE_BYTES: usize = MAX_MESSAGE_BYTES / 2;
/// The limit of all parcels that are arriving, and so of a snapshot.
const MAX_ARRIVING_BYTES: u64 = 256 << 20;
const MAX_ARRIVING_PARCELS: usize = 64;
const RESEND_TICKS: u32 = 3;
const GIVE_UP_TICKS: u32 = 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::controller) struct Piece {
    parcel: u64,
    total_bytes: u64,
    position: u64,
    bytes: Blob,
}

struct Leaving {
    parcel: u64,
    bytes: Bytes,
    position: usize,
    idle_ticks: u32,
}

struct Arriving {
    parcel: u64,
    total_bytes: u64,
    position: u64,
    /// Taken once it is whole.
    bytes: Vec<u8>,
    idle_ticks: u32,
}

#[derive(Default)]
pub(in crate::controller) struct Parcels {
    last_parcel: u64,
    leaving: BTreeMap<Arc<str>, Leaving>,
    /// By the sender's incarnation.
    arriving: BTreeMap<u64, Arriving>,
}

impl Leaving {
    fn send(&self, to: &Arc<str>, outbox: &mut Outbox) {
        let end = self.bytes.len().min(self.position + PIECE_BYTES);
        let piece = Piece {
            parcel: self.parcel,
            total_bytes: self.bytes.len() as u64,
            position: self.position as u64,
            bytes: Blob(self.bytes.slice(self.position..end)),
        };
        outbox.push((To::Address(to.clone()), Body::Piece(piece)));
    }
}

impl Parcels {
    pub fn is_sending_to(&self, address: Option<&Arc<str>>) -> bool {
        address.is_some_and(|address| self.leaving.contains_key(address))
    }

    pub fn send(&mut self, to: Arc<str>, bytes: Vec<u8>, outbox: &mut Outbox) {
        if self.leaving.contains_key(&to) {
            return;
        }
        self.last_parcel += 1;
        let leaving = Leaving {
            parcel: self.last_parcel,
            bytes: bytes.into(),
            position: 0,
            idle_ticks: 0,
        };
        leaving.send(&to, outbox);
        self.leaving.insert(to, leaving);
    }

    pub fn handle_received(&mut self, from: &Sender, parcel: u64, bytes: u64, outbox: &mut Outbox) {
        let Some(leaving) = self.leaving.get_mut(&from.address) else {
            return;
        };
        if leaving.parcel != parcel || bytes <= leaving.position as u64 {
            return;
        }
        if bytes >= leaving.bytes.len() as u64 {
            self.leaving.remove(&from.address);
        } else {
            (leaving.position, leaving.idle_ticks) = (bytes as usize, 0);
            leaving.send(&from.address, outbox);
        }
    }

    /// Returns the message that this piece completes.
    pub fn handle_piece(
        &mut self,
        from: &Sender,
        piece: Piece,
        outbox: &mut Outbox,
    ) -> Option<Vec<u8>> {
        let known = self.arriving.get(&from.incarnation);
        if piece.position == 0 && known.is_none_or(|known| known.parcel < piece.parcel) {
            self.begin(from, &piece);
        }
        let arriving =
            (self.arriving.get_mut(&from.incarnation)).filter(|it| it.parcel == piece.parcel)?;
        let end = arriving.position + piece.bytes.len() as u64;
        let is_next = piece.position == arriving.position && end <= arriving.total_bytes;
        if is_next {
            arriving.bytes.extend_from_slice(&piece.bytes);
            (arriving.position, arriving.idle_ticks) = (end, 0);
        }
        let received = Body::Received {
            parcel: piece.parcel,
            bytes: arriving.position,
        };
        outbox.push((To::Address(from.address.clone()), received));
        (is_next && end == arriving.total_bytes).then(|| std::mem::take(&mut arriving.bytes))
    }

    pub fn tick(&mut self, outbox: &mut Outbox) {
        self.leaving.retain(|to, leaving| {
            leaving.idle_ticks += 1;
            if leaving.idle_ticks.is_multiple_of(RESEND_TICKS) {
                leaving.send(to, outbox);
            }
            leaving.idle_ticks < GIVE_UP_TICKS
        });
        self.arriving.retain(|_, arriving| {
            arriving.idle_ticks += 1;
            arriving.idle_ticks < GIVE_UP_TICKS
        });
    }

    fn begin(&mut self, from: &Sender, piece: &Piece) {
        self.arriving.remove(&from.incarnation);
        let unfinished = (self.arriving.values()).filter(|it| it.position < it.total_bytes);
        let promised: u64 = unfinished.map(|arriving| arriving.total_bytes).sum();
        if self.arriving.len() < MAX_ARRIVING_PARCELS
            && piece.total_bytes <= MAX_ARRIVING_BYTES - promised
        {
            let arriving = Arriving {
                parcel: piece.parcel,
                total_bytes: piece.total_bytes,
                position: 0,
                bytes: Vec::new(),
                idle_ticks: 0,
            };
            self.arriving.insert(from.incarnation, arriving);
        }
    }
}
