//! Fetch sessions (KIP-227), free of I/O. A session remembers a client's partitions and what it was
//! last told of each, so that requests and responses carry only what changed.
//!
//! A session lives on the shard that its id names. When there is no room for another, the client
//! gets none and sends full fetches, which is always allowed.

use std::collections::{HashMap, HashSet};

use dhara_replication::partitions::Position;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;

use super::{FIRST_WITH_TOPIC_IDS, Status, Topic, Wanted};

const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;
/// As in Kafka, a session unused for this long gives its place to a new one.
const EVICTABLE_MS: u64 = 120_000;

/// What a request says of its session.
pub(super) struct Update {
    pub id: i32,
    epoch: i32,
    uses_topic_ids: bool,
    wanted: Vec<Wanted>,
    forgotten: HashSet<(Topic, i32)>,
}

impl Update {
    pub fn of(request: &FetchRequest, version: i16) -> Self {
        let (mut wanted, mut forgotten) = (Vec::new(), HashSet::new());
        for named in &request.topics {
            let topic = Topic::named(&named.topic, named.topic_id, version);
            wanted.extend(named.partitions.iter().map(|partition| Wanted {
                topic: topic.clone(),
                partition: partition.partition,
                reader: Position {
                    offset: partition.fetch_offset,
                    leader_epoch: partition.last_fetched_epoch,
                },
                // In a fetch, Kafka takes any negative epoch for none.
                current_leader_epoch: partition.current_leader_epoch.max(-1),
                max_bytes: partition.partition_max_bytes.max(0) as usize,
            }));
        }
        for named in &request.forgotten_topics_data {
            let topic = Topic::named(&named.topic, named.topic_id, version);
            forgotten.extend(named.partitions.iter().map(|index| (topic.clone(), *index)));
        }
        Self {
            id: request.session_id,
            epoch: request.session_epoch,
            uses_topic_ids: version >= FIRST_WITH_TOPIC_IDS,
            wanted,
            forgotten,
        }
    }
}

/// Entitles one fetch to update its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ticket {
    pub id: i32,
    next_epoch: i32,
}

/// The partitions of a fetch, in the order in which to serve them.
#[derive(Debug)]
pub(super) struct Opened {
    pub wanted: Vec<Wanted>,
    pub ticket: Option<Ticket>,
}

struct Entry {
    wanted: Wanted,
    told: Option<Status>,
}

#[derive(Default)]
struct Session {
    next_epoch: i32,
    uses_topic_ids: bool,
    entries: Vec<Entry>,
    last_used_ms: u64,
}

impl Session {
    /// Adds and changes partitions. Of one that is named twice, the last mention counts.
    fn merge(&mut self, wanted: &[Wanted]) {
        let key = |wanted: &Wanted| (wanted.topic.clone(), wanted.partition);
        let mut latest: HashMap<_, _> = (wanted.iter())
            .map(|wanted| (key(wanted), wanted))
            .collect();
        for entry in &mut self.entries {
            if latest.is_empty() {
                break;
            }
            if let Some(wanted) = latest.remove(&key(&entry.wanted)) {
                entry.wanted.clone_from(wanted);
            }
        }
        self.entries.reserve_exact(latest.len());
        let added = wanted
            .iter()
            .filter_map(|wanted| latest.remove(&key(wanted)));
        self.entries.extend(added.map(|wanted| Entry {
            wanted: wanted.clone(),
            told: None,
        }));
    }

    fn wanted(&self) -> Vec<Wanted> {
        self.entries
            .iter()
            .map(|entry| entry.wanted.clone())
            .collect()
    }

    /// Counts a name once for each of its partitions, which errs on the safe side.
    fn bytes(&self) -> usize {
        let name_bytes = |entry: &Entry| match &entry.wanted.topic {
            Topic::Name(name) => name.len(),
            Topic::Id(_) => 0,
        };
        self.entries.capacity() * size_of::<Entry>()
            + self.entries.iter().map(name_bytes).sum::<usize>()
    }
}

/// The sessions of one shard.
pub struct Sessions {
    /// Each with the memory that it was counted at.
    open: HashMap<i32, (Session, usize)>,
    shard: usize,
    shards: usize,
    slots: usize,
    spare_bytes: usize,
    random: fastrand::Rng,
}

impl Sessions {
    /// Takes this shard's share of the node's `slots`.
    pub fn new(shard: usize, shards: usize, slots: usize, memory_bytes: usize, seed: u64) -> Self {
        Self {
            open: HashMap::new(),
            shard,
            shards,
            slots: slots.div_ceil(shards),
            spare_bytes: memory_bytes,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// The shard that has a session, if the id can be one.
    pub(super) fn home(id: i32, shards: usize) -> Option<usize> {
        (id > 0).then(|| id as usize % shards)
    }

    pub(super) fn open(&mut self, update: Update, now_ms: u64) -> Result<Opened, ResponseError> {
        let is_full = matches!(update.epoch, OPENING_EPOCH | CLOSING_EPOCH);
        if !is_full {
            let (session, _) =
                (self.open.get(&update.id)).ok_or(ResponseError::FetchSessionIdNotFound)?;
            if session.next_epoch != update.epoch {
                return Err(ResponseError::InvalidFetchSessionEpoch);
            }
            if session.uses_topic_ids != update.uses_topic_ids {
                return Err(ResponseError::FetchSessionTopicIdError);
            }
        }
        let mut session = self
            .remove(update.id)
            .filter(|_| !is_full)
            .unwrap_or_default();
        session.merge(&update.wanted);
        if !is_full && !update.forgotten.is_empty() {
            let is_kept = |w: &Wanted| !update.forgotten.contains(&(w.topic.clone(), w.partition));
            session.entries.retain(|entry| is_kept(&entry.wanted));
        }
        session.next_epoch = update.epoch.checked_add(1).unwrap_or(1);
        (session.uses_topic_ids, session.last_used_ms) = (update.uses_topic_ids, now_ms);
        // As in Kafka, a session ends with its last partition.
        let is_spent = !is_full && session.entries.is_empty();
        let wanted = match is_spent {
            true => update.wanted,
            false => session.wanted(),
        };
        if is_spent || update.epoch == CLOSING_EPOCH {
            return Ok(Opened {
                wanted,
                ticket: None,
            });
        }
        let ticket = Ticket {
            id: if is_full { self.unused_id() } else { update.id },
            next_epoch: session.next_epoch,
        };
        let ticket = self.insert(ticket.id, session, now_ms).then_some(ticket);
        match ticket.is_some() || is_full {
            true => Ok(Opened { wanted, ticket }),
            false => Err(ResponseError::FetchSessionIdNotFound),
        }
    }

    /// Takes each partition's status and whether it has records, and says which of them are news.
    /// Those with records go to the back, so that none starves behind its neighbours.
    pub(super) fn close(
        &mut self,
        ticket: Ticket,
        found: &[(Status, bool)],
    ) -> Result<Vec<bool>, ResponseError> {
        let (session, _) =
            (self.open.get_mut(&ticket.id)).ok_or(ResponseError::FetchSessionIdNotFound)?;
        if session.next_epoch != ticket.next_epoch {
            return Err(ResponseError::InvalidFetchSessionEpoch);
        }
        let tell = |(entry, &(status, has_records)): (&mut Entry, &(Status, bool))| {
            let is_unusual = status.error.is_some()
                || status.divergence.is_some()
                || status.nearer_replica.is_some();
            entry.told.replace(status) != Some(status) || has_records || is_unusual
        };
        let is_news = session.entries.iter_mut().zip(found).map(tell).collect();
        let mut has_records = found.iter().map(|(_, has_records)| *has_records);
        let served =
            (session.entries).extract_if(.., |_| has_records.next().expect("one for each"));
        let mut served: Vec<_> = served.collect();
        session.entries.append(&mut served);
        Ok(is_news)
    }

    fn unused_id(&mut self) -> i32 {
        loop {
            let id =
                self.random.usize(1..i32::MAX as usize / self.shards) * self.shards + self.shard;
            if !self.open.contains_key(&(id as i32)) {
                return id as i32;
            }
        }
    }

    fn remove(&mut self, id: i32) -> Option<Session> {
        let (session, bytes) = self.open.remove(&id)?;
        self.spare_bytes += bytes;
        Some(session)
    }

    fn insert(&mut self, id: i32, session: Session, now_ms: u64) -> bool {
        let bytes = size_of::<Session>() + session.bytes();
        while self.open.len() >= self.slots || bytes > self.spare_bytes {
            let used = self
                .open
                .iter()
                .map(|(id, (session, _))| (session.last_used_ms, *id));
            match used
                .min()
                .filter(|(used_ms, _)| used_ms + EVICTABLE_MS <= now_ms)
            {
                Some((_, oldest)) => self.remove(oldest),
                None => return false,
            };
        }
        self.spare_bytes -= bytes;
        self.open.insert(id, (session, bytes));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update(id: i32, epoch: i32, wanted: &[i32], forgotten: &[i32]) -> Update {
        let topic = Topic::Name("t".into());
        let want = |&partition: &i32| Wanted {
            topic: topic.clone(),
            partition,
            reader: Position {
                offset: 0,
                leader_epoch: -1,
            },
            current_leader_epoch: -1,
            max_bytes: 1,
        };
        Update {
            id,
            epoch,
            uses_topic_ids: false,
            wanted: wanted.iter().map(want).collect(),
            forgotten: forgotten
                .iter()
                .map(|index| (topic.clone(), *index))
                .collect(),
        }
    }

    fn order(opened: &Opened) -> Vec<i32> {
        opened
            .wanted
            .iter()
            .map(|wanted| wanted.partition)
            .collect()
    }

    fn at(high_watermark: i64, has_records: bool) -> (Status, bool) {
        let status = Status {
            error: None,
            high_watermark,
            last_stable_offset: high_watermark,
            log_start_offset: 0,
            divergence: None,
            nearer_replica: None,
        };
        (status, has_records)
    }

    #[test]
    fn a_session_tells_only_news_and_rotates_the_partitions_that_it_served() {
        let mut sessions = Sessions::new(2, 3, 3, 1 << 20, 0);
        let full = sessions.open(update(0, 0, &[0, 1, 2, 0], &[]), 0).unwrap();
        let ticket = full.ticket.unwrap();
        assert_eq!(
            (order(&full), Sessions::home(ticket.id, 3)),
            (vec![0, 1, 2], Some(2))
        );
        let news = sessions.close(ticket, &[at(5, true), at(0, false), at(0, false)]);
        assert_eq!(news.unwrap(), [true; 3]);

        let next = sessions.open(update(ticket.id, 1, &[3], &[2]), 0).unwrap();
        assert_eq!(order(&next), [1, 0, 3]);
        assert_eq!(
            sessions.close(ticket, &[]),
            Err(ResponseError::InvalidFetchSessionEpoch)
        );
        let news = sessions.close(
            next.ticket.unwrap(),
            &[at(0, false), at(6, false), at(0, false)],
        );
        assert_eq!(news.unwrap(), [false, true, true]);
    }

    #[test]
    fn a_wrong_epoch_or_a_closed_session_is_refused() {
        let mut sessions = Sessions::new(0, 1, 1, 1 << 20, 0);
        let id = sessions
            .open(update(0, 0, &[0], &[]), 0)
            .unwrap()
            .ticket
            .unwrap()
            .id;
        let mut open = |epoch| {
            sessions
                .open(update(id, epoch, &[], &[]), 0)
                .map(|opened| opened.ticket)
        };
        assert_eq!(open(2), Err(ResponseError::InvalidFetchSessionEpoch));
        assert_eq!(open(-1), Ok(None));
        assert_eq!(open(1), Err(ResponseError::FetchSessionIdNotFound));
    }

    #[test]
    fn a_session_ends_with_its_last_partition() {
        let mut sessions = Sessions::new(0, 1, 1, 1 << 20, 0);
        let opened = sessions.open(update(0, 0, &[0], &[]), 0).unwrap();
        let id = opened.ticket.unwrap().id;
        let mut forget = |epoch| sessions.open(update(id, epoch, &[], &[0]), 0);
        assert_eq!(forget(1).unwrap().ticket, None);
        assert_eq!(forget(2).err(), Some(ResponseError::FetchSessionIdNotFound));
    }

    #[test]
    fn without_a_slot_or_the_memory_a_session_waits_for_an_unused_one() {
        for (slots, memory_bytes) in [(1, 1 << 20), (9, 3 * size_of::<Entry>())] {
            let mut sessions = Sessions::new(0, 1, slots, memory_bytes, 0);
            let mut opens = |now_ms| {
                sessions
                    .open(update(0, 0, &[0, 1], &[]), now_ms)
                    .unwrap()
                    .ticket
                    .is_some()
            };
            assert_eq!(
                [opens(0), opens(EVICTABLE_MS - 1), opens(EVICTABLE_MS)],
                [true, false, true]
            );
        }
    }
}
