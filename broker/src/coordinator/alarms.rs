//! When each id of a table is next woken. An id has at most one alarm, and its entry has the time.

use std::collections::BTreeSet;

use kafka_protocol::protocol::StrBytes;

#[derive(Default)]
pub struct Alarms {
    by_time: BTreeSet<(u64, StrBytes)>,
}

impl Alarms {
    /// Moves or clears the alarm whose time the entry has in `set_ms`. The id must hold nothing of a frame.
    pub fn set(&mut self, id: &StrBytes, set_ms: &mut Option<u64>, new_ms: Option<u64>) {
        let old_ms = std::mem::replace(set_ms, new_ms);
        if old_ms == new_ms {
            return;
        }
        if let Some(due_ms) = old_ms {
            self.by_time.remove(&(due_ms, id.clone()));
        }
        self.by_time
            .extend(new_ms.map(|due_ms| (due_ms, id.clone())));
    }

    /// Takes the earliest that is due. The caller clears its entry's time.
    pub fn pop_due(&mut self, now_ms: u64) -> Option<StrBytes> {
        self.next_ms().filter(|due_ms| *due_ms <= now_ms)?;
        self.by_time.pop_first().map(|(_, id)| id)
    }

    pub fn next_ms(&self) -> Option<u64> {
        self.by_time.first().map(|(due_ms, _)| *due_ms)
    }
}
