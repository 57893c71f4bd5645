//! The groups of one partition of `__consumer_offsets`, each with one alarm.

use std::collections::{BTreeMap, BTreeSet};

use dhara_replication::partitions::Now;
use kafka_protocol::protocol::StrBytes;

use super::group::Group;
use super::record::Record;
use super::turn::{Surroundings, Ticket, Turn};
use super::writer::Writer;
use super::{Answer, Listed, Request, keep};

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
pub(super) struct Table {
    groups: BTreeMap<StrBytes, Entry>,
    alarms: BTreeSet<(u64, StrBytes)>,
    pub memory_bytes: usize,
    pub writer: Writer,
    /// The log's end after the last record of any group that is gone.
    deleted_end: i64,
    /// Those of the present step.
    given: Vec<(Ticket, Answer)>,
    /// Each may leave once the log is committed up to its offset.
    pub answers: Vec<(i64, Ticket, Answer)>,
}

impl Table {
    pub fn replay(&mut self, id: StrBytes, record: Record) {
        let entry = self.groups.entry(id.clone()).or_default();
        entry.group.apply(record);
        let before = std::mem::replace(&mut entry.bytes, entry.group.memory_bytes(&id));
        self.memory_bytes = self.memory_bytes - before + entry.bytes;
        if !entry.group.exists() {
            self.groups.remove(&id);
        }
    }

    /// Starts every member's session afresh, after a time in which none could be heard.
    pub fn renew(&mut self, now_ms: u64) {
        (self.groups.values_mut()).for_each(|entry| entry.group.renew(now_ms));
        self.prune(now_ms);
    }

    /// Wakes every group, to drop the offsets of topics that are gone.
    pub fn prune(&mut self, now_ms: u64) {
        for entry in self.groups.values_mut() {
            (entry.alarm_ms, entry.is_unpruned) = (Some(now_ms), true);
        }
        self.alarms = self.groups.keys().map(|id| (now_ms, id.clone())).collect();
    }

    pub fn handle(
        &mut self,
        id: &StrBytes,
        request: Request,
        ticket: Ticket,
        around: &mut Surroundings,
        now: Now,
    ) {
        self.step(id, around, now, |entry, turn| {
            entry.group.handle(request, ticket, turn)
        });
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        self.alarms.first().map(|(due_ms, _)| *due_ms)
    }

    /// Wakes the groups that are due, for as long as there is effort left.
    pub fn tick(&mut self, around: &mut Surroundings, now: Now) {
        while around.effort > 0
            && self
                .next_deadline_ms()
                .is_some_and(|due_ms| due_ms <= now.steady_ms)
        {
            let (_, id) = self.alarms.pop_first().expect("just seen");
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

    fn step(
        &mut self,
        id: &StrBytes,
        around: &mut Surroundings,
        now: Now,
        act: impl FnOnce(&mut Entry, &mut Turn),
    ) {
        let entry = match self.groups.get_mut(id) {
            Some(entry) => entry,
            None => self.groups.entry(keep(id)).or_insert(Entry {
                written_end: self.deleted_end,
                ..Entry::default()
            }),
        };
        let check_ms = now.steady_ms + around.settings.offsets_check_ms;
        let mut turn = Turn {
            group: id,
            now,
            around,
            writer: &mut self.writer,
            answers: &mut self.given,
            wake_ms: u64::MAX,
        };
        act(entry, &mut turn);
        let wake_ms = turn.wake_ms.min(*entry.expiry_ms.get_or_insert(check_ms));
        if self.writer.seal(now.wall_ms) {
            entry.written_end = self.writer.end;
        }
        let end = entry.written_end;
        (self.answers).extend(
            self.given
                .drain(..)
                .map(|(ticket, answer)| (end, ticket, answer)),
        );

        let before = std::mem::replace(&mut entry.bytes, entry.group.memory_bytes(id));
        self.memory_bytes = self.memory_bytes - before + entry.bytes;
        around.free_bytes += before as isize - entry.bytes as isize;
        let earliest_ms = entry.alarm_ms.map_or(wake_ms, |set_ms| set_ms.min(wake_ms));
        let alarm_ms = entry.group.exists().then_some(earliest_ms);
        let old_ms = std::mem::replace(&mut entry.alarm_ms, alarm_ms);
        if old_ms != alarm_ms {
            let (id, _) = self.groups.get_key_value(id).expect("just used");
            old_ms.map(|due_ms| self.alarms.remove(&(due_ms, id.clone())));
            self.alarms
                .extend(alarm_ms.map(|due_ms| (due_ms, id.clone())));
        }
        if alarm_ms.is_none() {
            self.deleted_end = self.deleted_end.max(end);
            self.groups.remove(id);
        }
    }

    pub fn list(&self) -> impl Iterator<Item = Listed> {
        self.groups.iter().map(|(id, entry)| entry.group.listed(id))
    }
}
