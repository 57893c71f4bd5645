//! The transactions that a producer's writes go in.
//!
//! A transaction takes so many writes, waits until they are settled, and is committed. The next
//! write waits for that. None is aborted: after a failure the open one is left to time out.

use std::collections::BTreeSet;
use std::mem;

use anyhow::{Result, bail};
use bytes::Bytes;
use kafka_protocol::messages::TopicName;

use super::Source;
use crate::clock::Time;
use crate::exchange::{Answer, Ask};
use crate::session::window::Window;
use crate::session::{Coordinator, Lines, Shared};
use crate::transactions::{Holder, Protocol};
use crate::verify::Promises;

pub struct Transactor {
    pub coordinator: Coordinator,
    /// The sealed records of the open transaction that have been acknowledged.
    pub uncommitted: Promises,
    holder: Holder,
    protocol: Protocol,
    topic: TopicName,
    writes_each: u32,
    /// In the open transaction, with when the first was due.
    writes: u32,
    due: Time,
    added: BTreeSet<i32>,
    /// The writes below this number have had their partitions added.
    cleared: u64,
    /// The partitions being added, and the writes that this clears.
    adding: (Vec<i32>, u64),
    /// Since when the coordinator has been needed.
    waiting_since: Option<Time>,
}

impl Transactor {
    pub fn new(
        coordinator: Coordinator,
        holder: Holder,
        protocol: Protocol,
        topic: TopicName,
        writes_each: u32,
    ) -> Self {
        Self {
            coordinator,
            uncommitted: Promises::default(),
            holder,
            protocol,
            topic,
            writes_each,
            writes: 0,
            due: Time(0),
            added: BTreeSet::new(),
            cleared: 0,
            adding: (Vec::new(), 0),
            waiting_since: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.writes > 0
    }

    pub fn has_room(&self) -> bool {
        self.writes < self.writes_each
    }

    pub fn may_send(&self, write: u64) -> bool {
        write < self.cleared
    }

    pub fn add_write(&mut self, due: Time) {
        if self.writes == 0 {
            self.due = due;
        }
        self.writes += 1;
    }

    /// `is_last` says that the producer will begin no more writes.
    pub fn advance(
        &mut self,
        now: Time,
        window: &mut Window,
        is_last: bool,
        shared: &mut Shared,
        lines: &mut Lines,
    ) -> Result<()> {
        if shared.ledger.board.has_failed() {
            self.writes = 0;
            window.drop_waiting();
            return Ok(());
        }
        let new = self.new_partitions(window);
        let must_commit = window.is_empty() && self.is_open() && (is_last || !self.has_room());
        if new.is_empty() {
            self.cleared = window.next_number();
        }
        // Even with nothing to ask, the coordinator is found ahead of the need.
        let is_free = self.coordinator.prepare(now, shared, lines)?;
        if new.is_empty() && !must_commit {
            return Ok(());
        }
        if now.since(*self.waiting_since.get_or_insert(now)) > shared.timeout {
            let (timeout, trouble) = (shared.timeout, self.coordinator.trouble());
            let cause = format!("a transaction did not go on within {timeout:?} ({trouble})");
            shared.ledger.record_expiry(&[], &cause);
        } else if is_free && must_commit {
            (self.coordinator).ask(&Ask::EndTxn(self.holder.commit()), now, lines)?;
        } else if is_free {
            let add = Ask::AddPartitionsToTxn(self.holder.add(&self.topic, new.clone()));
            self.adding = (new, window.next_number());
            self.coordinator.ask(&add, now, lines)?;
        }
        Ok(())
    }

    /// Those that must be added before the rest of the window may be sent.
    fn new_partitions(&self, window: &mut Window) -> Vec<i32> {
        if self.protocol == Protocol::New {
            return Vec::new();
        }
        let held = window
            .iter_mut()
            .filter(|(write, _)| !self.may_send(*write));
        let partitions = held
            .flat_map(|(_, write)| &write.batches)
            .map(|it| it.partition);
        let new = BTreeSet::from_iter(partitions.filter(|it| !self.added.contains(it)));
        Vec::from_iter(new)
    }

    pub fn handle_reply(
        &mut self,
        now: Time,
        payload: Bytes,
        source: &mut Source,
        shared: &mut Shared,
    ) -> Result<()> {
        let Some(answer) = self.coordinator.handle_reply(now, payload, shared)? else {
            return Ok(());
        };
        self.waiting_since = None;
        match answer {
            _ if answer.error_code() != 0 => shared.ledger.record_failure(&[answer.error_code()]),
            Answer::AddPartitionsToTxn(_) => {
                self.added.extend(&self.adding.0);
                self.cleared = self.adding.1;
            }
            Answer::EndTxn(reply) => {
                if self.holder.handle_committed(self.protocol, &reply)? {
                    source.renew(self.holder.identity);
                }
                let records = u64::from(self.writes) * source.volume().records;
                shared.ledger.record_promised(records);
                (shared.ledger.promises).merge(mem::take(&mut self.uncommitted));
                shared.ledger.record_committed(self.due, now);
                self.writes = 0;
                self.added.clear();
            }
            _ => bail!("a producer was given the answer to another's request"),
        }
        Ok(())
    }
}
