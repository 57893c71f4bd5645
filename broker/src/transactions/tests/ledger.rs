//! What producers have asked for and been told, against what readers of committed records see.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use dhara_replication::partitions::{Found, Position, Reach};
use dhara_replication::simulator::Stage;
use dhara_storage::LogKey;
use dhara_storage::batch::{HEADER_BYTES, Marker, batches, visit_records};

/// The key that every batch's second record has. Its first has one of its own.
pub const SHARED_KEY: &[u8] = b"latest";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fate {
    /// Its producer has not asked for it to commit.
    #[default]
    Unasked,
    InDoubt,
    /// Its producer has been told so, or somebody has seen a part of it.
    Committed,
}

#[derive(Debug, Default)]
pub struct Transaction {
    pub owner: usize,
    pub fate: Fate,
    /// The partition of each of its batches.
    pub batches: Vec<i32>,
}

/// A transaction's number is its place here, and the offset that it commits.
#[derive(Default)]
pub struct Ledger {
    pub transactions: Vec<Transaction>,
    pub pages_read: u64,
}

/// What one fetch gave.
pub struct Fetched {
    /// Each record's transaction, and whether it has the shared key.
    pub records: Vec<(usize, bool)>,
    pub next_offset: i64,
}

impl Ledger {
    pub fn note_seen(&mut self, number: usize) {
        let transaction = &mut self.transactions[number];
        assert_ne!(
            transaction.fate,
            Fate::Unasked,
            "an aborted read of {number}: {transaction:?}"
        );
        transaction.fate = Fate::Committed;
    }

    /// The offset that a transactional id's group has at least.
    pub fn last_committed(&self, owner: usize) -> Option<usize> {
        (self.transactions.iter()).rposition(|it| it.owner == owner && it.fate == Fate::Committed)
    }

    /// Fetches committed records as a client does.
    pub fn fetch(
        &mut self,
        stage: &mut Stage<'_>,
        node: usize,
        key: LogKey,
        offset: i64,
    ) -> Option<Fetched> {
        let read = |stage: &mut Stage<'_>, offset, is_stable| {
            let (reader, reach) = (
                Position {
                    offset,
                    leader_epoch: -1,
                },
                Reach {
                    may_follow: true,
                    is_stable,
                },
            );
            let (_, Found::Records(step)) = stage
                .shard(node, key)?
                .1
                .locate(key.into(), reader, Some(2_000), reach)
                .ok()?
            else {
                return None;
            };
            let span = stage.finish(node, step);
            let step = stage.shard(node, key)?.1.copy(key, &span).ok()?;
            Some((stage.finish(node, step), span.next_offset))
        };
        let (bytes, next_offset) = read(stage, offset, true)?;
        let mut lookup = stage
            .shard(node, key)?
            .1
            .aborted(key, offset..next_offset)
            .ok()?;
        while let Some(page) = lookup.wanted() {
            assert!(lookup.take(&read(stage, page, false).expect("a page").0));
            self.pages_read += 1;
        }
        let (mut listed, mut aborted, mut records) = (
            lookup.finish().into_iter().peekable(),
            BTreeSet::new(),
            Vec::new(),
        );
        for (header, batch) in batches(&bytes).filter(|it| it.0.last_offset() >= offset) {
            while let Some(next) = listed.next_if(|it| it.first_offset <= header.last_offset()) {
                assert!(
                    aborted.insert(next.producer_id),
                    "two aborted transactions of one producer overlap"
                );
            }
            if let Some((marker, _)) = Marker::decode(header, &batch[HEADER_BYTES..]) {
                assert!(!aborted.remove(&marker.producer.id) || !marker.commits);
            } else if !aborted.contains(&header.producer_id()) {
                let visited = visit_records(batch, 0, |it| {
                    let number = usize::from_be_bytes(it.value.unwrap().try_into().unwrap());
                    records.push((number, it.key == Some(SHARED_KEY)));
                    ControlFlow::<()>::Continue(())
                });
                visited.unwrap();
            }
        }
        records
            .iter()
            .for_each(|(number, _)| self.note_seen(*number));
        Some(Fetched {
            records,
            next_offset,
        })
    }

    /// Reads a whole replica, whose transactions must all have ended. Gives how many batches it has
    /// of each.
    pub fn read_whole(
        &mut self,
        stage: &mut Stage<'_>,
        node: usize,
        key: LogKey,
    ) -> Result<BTreeMap<usize, usize>, String> {
        let replica = stage
            .shard(node, key)
            .and_then(|it| it.1.describe(key))
            .ok_or("no replica")?;
        let (mut offset, mut records) = (0, Vec::new());
        while offset < replica.offsets.end {
            let stuck = || {
                format!(
                    "the last stable offset of {key:?} on node {node} is stuck at {offset}: {replica:?}"
                )
            };
            let fetched = self.fetch(stage, node, key, offset).ok_or_else(stuck)?;
            offset = fetched.next_offset;
            records.extend(fetched.records);
        }
        assert!(
            records.last().is_none_or(|last| last.1),
            "an aborted record has replaced a committed one"
        );
        let mut counts = BTreeMap::new();
        (records.iter().filter(|it| !it.1))
            .for_each(|(number, _)| *counts.entry(*number).or_default() += 1);
        Ok(counts)
    }

    /// The same, as it should be.
    pub fn expected(&self, partition: i32) -> BTreeMap<usize, usize> {
        let committed =
            (self.transactions.iter().enumerate()).filter(|(_, it)| it.fate == Fate::Committed);
        let counts = committed.map(|(number, it)| {
            (
                number,
                it.batches.iter().filter(|it| **it == partition).count(),
            )
        });
        counts.filter(|(_, count)| *count > 0).collect()
    }
}
