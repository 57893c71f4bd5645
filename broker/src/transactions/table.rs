//! The transactional ids of one partition of `__transaction_state`, each with one alarm.
//!
//! An id's changes between two ticks become one record, so a request that writes to many partitions
//! costs one. A decision is named by its record's offset, and so that record is never written again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dhara_replication::link::{Envelope, Letter};
use dhara_replication::metadata::Image;
use dhara_replication::partitions::{Lead, Now};
use dhara_storage::LogKey;
use dhara_storage::batch::{Header, Marker, Record};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::entry::{Asked, Entry};
use super::marking::Marking;
use super::{Around, Listed, Own, Reply, Request, Status, TRANSACTIONS_TOPIC, record};
use crate::coordinator::{Books, Table, Ticket, kept_key};

/// How long a request waits for a transaction to end, before its client is told to try again.
const PATIENCE_MS: u64 = 2_000;
const MAX_WAITING: usize = 4_096;
/// An alarm's cost, in the effort's units.
const ALARM_EFFORT: usize = 1_000;

#[derive(Default)]
pub struct Ids {
    entries: BTreeMap<StrBytes, Box<Entry>>,
    /// Those that have something to write or to answer.
    touched: BTreeSet<StrBytes>,
    /// Decisions that are not committed yet, by offset.
    deciding: BTreeMap<i64, StrBytes>,
    /// The requests that wait, in all entries.
    waiting: usize,
    books: Books<Reply>,
}

impl Ids {
    /// The entry, which the next tick then looks at.
    fn touch(&mut self, id: &StrBytes) -> &mut Entry {
        let id = kept_key(&self.entries, id);
        self.touched.insert(id.clone());
        self.entries.entry(id).or_default()
    }

    fn account(&mut self, id: &StrBytes, around: &mut Around) {
        let entry = self.entries.get_mut(id).expect("touched");
        let bytes = entry.memory_bytes(id);
        around.free_bytes -= self.books.resize(&mut entry.bytes, bytes);
    }

    fn try_request(&mut self, id: &StrBytes, asked: Asked, around: &mut Around, now: Now) {
        let may_wait = self.waiting < MAX_WAITING;
        let max_batch_bytes = self.books.writer.max_batch_bytes;
        let entry = self.touch(id);
        let room = entry.check_room(id, &asked.request, max_batch_bytes, around);
        match entry.rule(&asked.request, room, may_wait, now) {
            Some(verdict) => entry.verdicts.push((asked.ticket, verdict)),
            None => {
                entry.waiting.push_back(asked);
                self.waiting += 1;
            }
        }
        self.account(id, around);
    }

    /// Ends a transaction whose markers are all committed, and goes on with what has waited for that.
    fn complete_if_marked(&mut self, id: &StrBytes, around: &mut Around, now: Now) {
        let entry = self.entries.get_mut(id).expect("it has markers");
        if entry.marking.take_if(|it| it.is_done()).is_none() {
            return;
        }
        let entry = self.touch(id);
        entry.state.as_mut().expect("ending").complete();
        entry.note_change(None);
        let waiting = std::mem::take(&mut entry.waiting);
        self.waiting -= waiting.len();
        self.account(id, around);
        for asked in waiting {
            self.try_request(id, asked, around, now);
        }
    }

    /// Sends a committed decision to the partitions that have not said that they have it.
    fn send_markers(
        &mut self,
        id: &StrBytes,
        (from, lead): (LogKey, Lead),
        around: &mut Around,
        now: Now,
    ) {
        let (entry, own) = (self.touch(id), &mut around.own);
        let state = entry.state.as_ref().expect("ending");
        let marker = Marker {
            producer: state.producer,
            commits: state.status == Status::PrepareCommit,
            stamp: entry.stamp(lead),
        };
        let letter = Letter::Mark {
            id: id.as_str().into(),
            marker,
        };
        let marking =
            (entry.marking).get_or_insert_with(|| Marking::new(&state.partitions, &own.image));
        entry.due_ms = Some(now.steady_ms + marking.start_round(&own.image));
        own.letters.extend(marking.unmarked().map(|to| Envelope {
            from,
            to,
            letter: letter.clone(),
        }));
        self.complete_if_marked(id, around, now);
    }

    fn handle_alarm(&mut self, id: &StrBytes, log: (LogKey, Lead), around: &mut Around, now: Now) {
        let entry = self.touch(id);
        entry.alarm_ms = None;
        let given_up = entry.give_up_waiting(now);
        match entry.due_ms.is_some_and(|it| it <= now.steady_ms) {
            true if entry.is_ending() => self.send_markers(id, log, around, now),
            true => entry.time_out(id),
            false => {}
        }
        self.waiting -= given_up;
        self.account(id, around);
    }

    /// Writes an entry if it has changed, gives its answers, and sets its alarm.
    fn settle(&mut self, id: StrBytes, lead: Lead, own: &Own, now: Now) {
        let entry = self.entries.get_mut(&id).expect("touched");
        entry.write_if_changed(&id, &mut self.books.writer, now);
        if entry.is_ending() && entry.marking.is_none() {
            self.deciding.insert(entry.serial, id.clone());
        }
        let stamp = entry.stamp(lead);
        for (ticket, verdict) in std::mem::take(&mut entry.verdicts) {
            let answer = verdict.map(|producer| Reply::Granted(producer, stamp));
            (self.books.answers).push((entry.serial + 1, ticket, answer.map_err(Into::into)));
        }
        let alarm_ms = entry.next_alarm_ms(own.id_expiration_ms, now);
        self.books.alarms.set(&id, &mut entry.alarm_ms, alarm_ms);
        if entry.state.is_none() {
            self.entries.remove(&id);
        }
    }
}

impl Table for Ids {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;
    type Request = Request;
    type Reply = Reply;
    type Listed = Listed;
    type Own = Own;

    fn is_read(request: &Request) -> bool {
        matches!(request, Request::Marked(..) | Request::Describe)
    }

    fn follow_image<'a>(
        own: &mut Own,
        image: Arc<Image>,
        _: &[Uuid],
        _: impl Iterator<Item = &'a mut Self>,
        _: Now,
    ) {
        own.image = image;
    }

    fn books(&self) -> &Books<Reply> {
        &self.books
    }

    fn books_mut(&mut self) -> &mut Books<Reply> {
        &mut self.books
    }

    fn replay(&mut self, _: &Header, stored: &Record<'_>) -> Option<()> {
        let (id, state) = record::decode(stored)?;
        let entry = self.entries.entry(id.clone()).or_default();
        (entry.state, entry.serial) = (state, stored.offset);
        let bytes = entry.memory_bytes(&id);
        self.books.resize(&mut entry.bytes, bytes);
        if entry.state.is_none() {
            self.entries.remove(&id);
        }
        Some(())
    }

    /// Only an operator can have one written here, and it ends nothing.
    fn end_transaction(&mut self, _: &Marker) {}

    fn renew(&mut self, now: Now) {
        for (id, entry) in self
            .entries
            .iter_mut()
            .filter(|(_, it)| it.alarm_ms.is_none())
        {
            self.books
                .alarms
                .set(id, &mut entry.alarm_ms, Some(now.steady_ms));
        }
    }

    fn handle(
        &mut self,
        id: &StrBytes,
        request: Request,
        ticket: Ticket,
        around: &mut Around,
        now: Now,
    ) {
        let entry = self.entries.get_mut(id);
        let answer = match request {
            Request::Describe => entry
                .and_then(|it| it.describe(&around.own.image))
                .map(|state| Reply::Described(state.into()))
                .ok_or(ResponseError::TransactionalIdNotFound.into()),
            Request::Marked(key, serial) => {
                if let Some(marking) = entry
                    .filter(|it| it.serial == serial)
                    .and_then(|it| it.marking.as_mut())
                {
                    marking.note_marked(key);
                    self.complete_if_marked(id, around, now);
                }
                Ok(Reply::Noted)
            }
            request => {
                let asked = Asked {
                    deadline_ms: now.steady_ms + PATIENCE_MS,
                    ticket,
                    request,
                };
                return self.try_request(id, asked, around, now);
            }
        };
        self.books.answers.push((0, ticket, answer));
    }

    /// It goes on while nothing can commit, so that a full disk leaves no transaction open. Each
    /// then writes two records at most.
    fn tick(&mut self, log: (LogKey, Lead), around: &mut Around, now: Now) {
        while let Some(decision) =
            (self.deciding.first_entry()).filter(|it| *it.key() < log.1.high_watermark)
        {
            let id = decision.remove();
            self.send_markers(&id, log, around, now);
        }
        while around.effort > 0
            && let Some(id) = self.books.alarms.pop_due(now.steady_ms)
        {
            self.handle_alarm(&id, log, around, now);
            around.effort = around.effort.saturating_sub(ALARM_EFFORT);
        }
        while let Some(id) = self.touched.pop_first() {
            self.settle(id, log.1, &around.own, now);
        }
        // After a load, they are committed already.
        if (self.deciding.first_key_value())
            .is_some_and(|(serial, _)| *serial < log.1.high_watermark)
        {
            self.tick(log, around, now);
        }
    }

    fn is_watching(&self) -> bool {
        !self.touched.is_empty() || !self.deciding.is_empty()
    }

    fn list(&self) -> impl Iterator<Item = Listed> {
        self.entries.iter().filter_map(|(id, entry)| {
            let state = entry.state.as_ref()?;
            Some(Listed {
                id: id.clone(),
                producer_id: state.producer.id,
                status: state.status,
                started_ms: state.started_ms,
            })
        })
    }
}
