//! Which client connections a node keeps.
//!
//! When it is full, a newcomer takes the place of one that is doing nothing, so connections that are
//! merely held open lock nobody out. A *stranger* has yet to ask for more than versions and a login.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::config::ConnectionLimits;

/// How long a connection must have been silent to lose its place: if it has never finished a message,
/// if it is another stranger, which may be far away, and otherwise.
const MUTE_SILENCE_MS: u64 = 100;
const STRANGER_SILENCE_MS: u64 = 2_000;
const SILENCE_MS: u64 = 5_000;
/// While there are this many strangers, only they make room.
const CROWD: usize = 16;

/// Since when a connection has kept the node waiting. Its shard writes this, and the door reads it.
#[derive(Debug)]
pub struct Presence {
    silent_since_ms: AtomicU64,
    was_answered: AtomicBool,
}

impl Presence {
    /// `None` while it is the client that waits.
    pub fn silent_since_ms(&self) -> Option<u64> {
        Some(self.silent_since_ms.load(Ordering::Relaxed)).filter(|ms| *ms != u64::MAX)
    }

    pub fn note_answer(&self, now_ms: u64) {
        self.was_answered.store(true, Ordering::Relaxed);
        self.set(Some(now_ms));
    }

    pub fn set(&self, silent_since_ms: Option<u64>) {
        self.silent_since_ms
            .store(silent_since_ms.unwrap_or(u64::MAX), Ordering::Relaxed);
    }
}

/// Names a connection. Later ones are greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(u64);

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Admit,
    /// Close this connection, which is on this shard and has left the door's count, and ask again.
    Evict(Ticket, usize),
    /// Ask again soon: a stranger is about to settle, or to fall silent.
    Wait,
    Refuse(Refusal),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it has {0} open, and max.connections.per.ip allows no more")]
    Address(usize),
    #[error("{0} are open, and max.connections allows no more")]
    Setting(usize),
    #[error("{0} are open. Raise `ulimit -n` and --memory for more")]
    Full(usize),
}

struct Guest {
    address: IpAddr,
    bytes: usize,
    shard: usize,
    presence: Arc<Presence>,
}

pub struct Door {
    most: usize,
    most_bytes: usize,
    guests: BTreeMap<Ticket, Guest>,
    strangers: BTreeSet<Ticket>,
    by_address: HashMap<IpAddr, usize>,
    bytes: usize,
    last: Ticket,
}

impl Door {
    pub fn new(most: usize, most_bytes: usize) -> Self {
        Self {
            most,
            most_bytes,
            guests: BTreeMap::new(),
            strangers: BTreeSet::new(),
            by_address: HashMap::new(),
            bytes: 0,
            last: Ticket::default(),
        }
    }

    /// Rules on a newcomer that would take this much memory.
    pub fn judge(
        &mut self,
        address: IpAddr,
        bytes: usize,
        limits: ConnectionLimits,
        now_ms: u64,
    ) -> Verdict {
        let (open, own) = (
            self.guests.len(),
            self.by_address.get(&address).copied().unwrap_or(0),
        );
        let refusal = if own >= limits.from_address {
            return Verdict::Refuse(Refusal::Address(own));
        } else if open >= limits.in_all {
            Refusal::Setting(open)
        } else if open >= self.most || (open > 0 && self.bytes + bytes > self.most_bytes) {
            Refusal::Full(open)
        } else {
            return Verdict::Admit;
        };
        match self.most_idle(now_ms) {
            Some(ticket) => {
                let shard = self.guests[&ticket].shard;
                self.leave(ticket);
                Verdict::Evict(ticket, shard)
            }
            None if self.strangers.is_empty() => Verdict::Refuse(refusal),
            None => Verdict::Wait,
        }
    }

    fn most_idle(&self, now_ms: u64) -> Option<Ticket> {
        let silence_ms = |guest: &Guest| {
            (guest.presence.silent_since_ms()).map_or(0, |ms| now_ms.saturating_sub(ms))
        };
        let mut strangers = self.strangers.iter().copied();
        let stranger = strangers.find(|ticket| {
            let guest = &self.guests[ticket];
            match guest.presence.was_answered.load(Ordering::Relaxed) {
                true => silence_ms(guest) >= STRANGER_SILENCE_MS,
                false => silence_ms(guest) >= MUTE_SILENCE_MS,
            }
        });
        if self.strangers.len() >= CROWD {
            return stranger;
        }
        let longest = self
            .guests
            .iter()
            .map(|(ticket, guest)| (silence_ms(guest), *ticket))
            .max();
        (longest.filter(|(ms, _)| *ms >= SILENCE_MS)).map_or(stranger, |(_, ticket)| Some(ticket))
    }

    pub fn enter(
        &mut self,
        address: IpAddr,
        bytes: usize,
        shard: usize,
        now_ms: u64,
    ) -> (Ticket, Arc<Presence>) {
        let presence = Arc::new(Presence {
            silent_since_ms: now_ms.into(),
            was_answered: false.into(),
        });
        let guest = Guest {
            address,
            bytes,
            shard,
            presence: Arc::clone(&presence),
        };
        self.last.0 += 1;
        self.bytes += bytes;
        self.guests.insert(self.last, guest);
        self.strangers.insert(self.last);
        *self.by_address.entry(address).or_default() += 1;
        (self.last, presence)
    }

    /// It takes this much memory from now on.
    pub fn reweigh(&mut self, ticket: Ticket, bytes: usize) {
        if let Some(guest) = self.guests.get_mut(&ticket) {
            self.bytes = self.bytes - std::mem::replace(&mut guest.bytes, bytes) + bytes;
        }
    }

    /// It is no longer a stranger.
    pub fn settle(&mut self, ticket: Ticket) {
        self.strangers.remove(&ticket);
    }

    /// Says whether it had not been evicted.
    pub fn leave(&mut self, ticket: Ticket) -> bool {
        let Some(guest) = self.guests.remove(&ticket) else {
            return false;
        };
        self.strangers.remove(&ticket);
        self.bytes -= guest.bytes;
        let count = self
            .by_address
            .get_mut(&guest.address)
            .expect("it was counted");
        *count -= 1;
        if *count == 0 {
            self.by_address.remove(&guest.address);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HERE: IpAddr = IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);
    const ANY: ConnectionLimits = ConnectionLimits {
        in_all: usize::MAX,
        from_address: usize::MAX,
    };

    #[test]
    fn a_crowd_of_strangers_pushes_out_only_its_own() {
        let mut door = Door::new(1 + CROWD, 1000);
        let (regular, _) = door.enter(HERE, 1, 0, 0);
        door.settle(regular);
        let strangers = Vec::from_iter((0..CROWD).map(|_| door.enter(HERE, 1, 3, 9_000)));
        assert_eq!(door.judge(HERE, 1, ANY, 9_050), Verdict::Wait);
        strangers[0].1.set(None);
        strangers[1].1.note_answer(9_000);
        assert_eq!(
            door.judge(HERE, 1, ANY, 9_100),
            Verdict::Evict(strangers[2].0, 3)
        );
        assert_eq!(door.judge(HERE, 1, ANY, 9_100), Verdict::Admit);
        door.enter(HERE, 1, 0, 9_100);
        assert_eq!(
            door.judge(HERE, 1, ANY, 11_000),
            Verdict::Evict(strangers[1].0, 3)
        );
    }

    #[test]
    fn the_longest_silent_makes_room_and_the_busy_never_do() {
        let mut door = Door::new(100, 30);
        let guests = [0, 1, 2].map(|ms| door.enter(HERE, 50, 0, ms));
        for (ticket, _) in &guests {
            door.reweigh(*ticket, 10);
            door.settle(*ticket);
        }
        guests[0].1.set(None);
        assert_eq!(
            door.judge(HERE, 20, ANY, 4_000),
            Verdict::Refuse(Refusal::Full(3))
        );
        for (ticket, _) in &guests[1..] {
            assert_eq!(door.judge(HERE, 20, ANY, 6_000), Verdict::Evict(*ticket, 0));
        }
        assert_eq!(door.judge(HERE, 20, ANY, 6_000), Verdict::Admit);
        assert_eq!(
            guests.map(|(ticket, _)| door.leave(ticket)),
            [true, false, false]
        );
        assert!(door.by_address.is_empty() && door.bytes == 0);
    }

    #[test]
    fn an_address_at_its_limit_pushes_nobody_out() {
        let (mut door, limits) = (
            Door::new(2, 100),
            ConnectionLimits {
                from_address: 1,
                ..ANY
            },
        );
        door.enter(HERE, 1, 0, 0);
        assert_eq!(
            door.judge(HERE, 1, limits, 9_000),
            Verdict::Refuse(Refusal::Address(1))
        );
        assert_eq!(
            door.judge([10, 0, 0, 1].into(), 1, limits, 9_000),
            Verdict::Admit
        );
    }
}
