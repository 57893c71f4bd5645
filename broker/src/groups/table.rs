//! The groups of one partition of `__consumer_offsets`, each with one alarm.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dhara_replication::metadata::Image;
use dhara_replication::partitions::{Lead, Now};
use dhara_storage::LogKey;
use dhara_storage::batch::{self, Header, Marker};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::group::Group;
use super::record::Record;
use super::turn::{Own, Surroundings, Ticket, Turn};
use super::{Answer, Listed, OFFSETS_TOPIC, Reply, Request, Standing};
use crate::coordinator::{Books, Table, kept_key};

#[derive(Default)]
struct Entry {
    group: Group,
    bytes: usize,
    /// The log's end after its last record.
    written_end: i64,
    alarm_ms: Option<u64>,
    /// When its offsets are next looked through for old ones.
    expiry_ms: Option<u64>,
    /// A topic may have been deleted since they were last looked through.
    is_unpruned: bool,
}

#[derive(Default)]
pub struct Groups {
    groups: BTreeMap<StrBytes, Entry>,
    /// The groups that have offsets in each producer's open transaction.
    in_transactions: BTreeMap<i64, BTreeSet<StrBytes>>,
    /// The log's end after the last record of any group that is gone.
    deleted_end: i64,
    /// Those of the present step.
    given: Vec<(Ticket, Answer)>,
    books: Books<Reply>,
}

impl Groups {
    pub fn standings(&self) -> impl Iterator<Item = Standing> {
        self.groups
            .iter()
            .map(|(id, entry)| entry.group.standing(id))
    }

    /// Changes a group by what the log has already.
    fn follow_log(&mut self, id: StrBytes, change: impl FnOnce(&mut Group)) {
        let entry = self.groups.entry(id.clone()).or_default();
        change(&mut entry.group);
        self.books
            .resize(&mut entry.bytes, entry.group.memory_bytes(&id));
        entry.written_end = self.books.writer.end;
        if !entry.group.exists() {
            self.books.alarms.set(&id, &mut entry.alarm_ms, None);
            self.deleted_end = entry.written_end;
            self.groups.remove(&id);
        }
    }

    /// Wakes every group, to drop the offsets of topics that are gone.
    fn prune(&mut self, now_ms: u64) {
        for (id, entry) in &mut self.groups {
            entry.is_unpruned = true;
            self.books.alarms.set(id, &mut entry.alarm_ms, Some(now_ms));
        }
    }

    fn step(
        &mut self,
        id: &StrBytes,
        around: &mut Surroundings,
        now: Now,
        act: impl FnOnce(&mut Entry, &mut Turn),
    ) {
        let id = &kept_key(&self.groups, id);
        let entry = self.groups.entry(id.clone()).or_insert_with(|| Entry {
            written_end: self.deleted_end,
            ..Entry::default()
        });
        let check_ms = now.steady_ms + around.own.settings.offsets_check_ms;
        let mut turn = Turn {
            group: id,
            now,
            around,
            writer: &mut self.books.writer,
            answers: &mut self.given,
            wake_ms: u64::MAX,
        };
        act(entry, &mut turn);
        let wake_ms = turn.wake_ms.min(*entry.expiry_ms.get_or_insert(check_ms));
        let transaction = self.books.writer.transaction;
        if self.books.writer.seal(now.wall_ms) {
            entry.written_end = self.books.writer.end;
            if let Some(producer) = transaction {
                self.in_transactions
                    .entry(producer.id)
                    .or_default()
                    .insert(id.clone());
            }
        }
        let end = entry.written_end;
        (self.books.answers).extend(
            self.given
                .drain(..)
                .map(|(ticket, answer)| (end, ticket, answer)),
        );

        around.free_bytes -= self
            .books
            .resize(&mut entry.bytes, entry.group.memory_bytes(id));
        let earliest_ms = entry.alarm_ms.map_or(wake_ms, |set_ms| set_ms.min(wake_ms));
        let alarm_ms = entry.group.exists().then_some(earliest_ms);
        self.books.alarms.set(id, &mut entry.alarm_ms, alarm_ms);
        if alarm_ms.is_none() {
            self.deleted_end = self.deleted_end.max(end);
            self.groups.remove(id);
        }
    }
}

impl Table for Groups {
    const TOPIC: &'static str = OFFSETS_TOPIC;
    type Request = Request;
    type Reply = Reply;
    type Listed = Listed;
    type Own = Own;

    fn is_read(request: &Request) -> bool {
        request.is_read()
    }

    fn follow_image<'a>(
        own: &mut Own,
        image: Arc<Image>,
        changed: &[Uuid],
        tables: impl Iterator<Item = &'a mut Self>,
        now: Now,
    ) {
        if own.catalog.follow(image, changed) {
            tables.for_each(|table| table.prune(now.steady_ms));
        }
    }

    fn books(&self) -> &Books<Reply> {
        &self.books
    }

    fn books_mut(&mut self) -> &mut Books<Reply> {
        &mut self.books
    }

    fn replay(&mut self, batch: &Header, stored: &batch::Record<'_>) -> Option<()> {
        match (Record::decode(stored)?, batch.is_transactional()) {
            ((id, record), false) => self.follow_log(id, |group| group.apply(record)),
            ((id, Record::Offset(topic, partition, Some(new))), true) => {
                let producer_id = batch.producer_id();
                self.in_transactions
                    .entry(producer_id)
                    .or_default()
                    .insert(id.clone());
                self.follow_log(id, |group| {
                    group.offsets.stage(producer_id, &topic, partition, new)
                });
            }
            _ => return None,
        }
        Some(())
    }

    fn end_transaction(&mut self, marker: &Marker) {
        for id in self
            .in_transactions
            .remove(&marker.producer.id)
            .unwrap_or_default()
        {
            self.follow_log(id, |group| {
                group
                    .offsets
                    .end_transaction(marker.producer.id, marker.commits)
            });
        }
    }

    fn renew(&mut self, now: Now) {
        (self.groups.values_mut()).for_each(|entry| entry.group.renew(now.steady_ms));
        self.prune(now.steady_ms);
    }

    fn handle(
        &mut self,
        id: &StrBytes,
        request: Request,
        ticket: Ticket,
        around: &mut Surroundings,
        now: Now,
    ) {
        let is_heartbeat = matches!(request, Request::Heartbeat(_));
        self.step(id, around, now, |entry, turn| {
            entry.group.handle(request, ticket, turn)
        });
        // Its answer promises nothing, and a member must not expire while another's write is slow.
        if is_heartbeat && let Some((end, ..)) = self.books.answers.last_mut() {
            *end = 0;
        }
    }

    /// Wakes the groups that are due, for as long as there is effort left. Nobody expires while
    /// nothing can commit.
    fn tick(&mut self, (_, lead): (LogKey, Lead), around: &mut Surroundings, now: Now) {
        while lead.can_commit
            && around.effort > 0
            && let Some(id) = self.books.alarms.pop_due(now.steady_ms)
        {
            self.step(&id, around, now, |entry, turn| {
                entry.alarm_ms = None;
                entry.group.tick(turn);
                if std::mem::take(&mut entry.is_unpruned) {
                    entry.group.prune(turn);
                }
                if entry
                    .expiry_ms
                    .take_if(|due_ms| *due_ms <= now.steady_ms)
                    .is_some()
                {
                    entry.group.expire(turn);
                }
                // A byte of a group costs about as much as a step of a regex.
                turn.around.effort = turn.around.effort.saturating_sub(entry.bytes);
            });
        }
    }

    fn list(&self) -> impl Iterator<Item = Listed> {
        self.groups.iter().map(|(id, entry)| entry.group.listed(id))
    }
}
