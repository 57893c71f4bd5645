//! The part of a run in which stored bits flip, each in a batch that other replicas have whole.

use dhara_storage::LogKey;
use dhara_storage::batch::{Header, batches};

use super::World;
use super::upkeep::Cleanup;

const OFFSET_BYTES: usize = 8;
/// The offset, the length, the leader epoch and the magic, which no checksum covers.
const UNCHECKED_BYTES: usize = 17;

impl World {
    /// Flips a bit of a committed batch in one of a node's sealed segments, if it finds one.
    pub(super) fn rot(&mut self, node: usize) {
        let topic = self.ledger.topic().expect("created").id;
        let partition = self.random.i32(0..self.scenario.partitions);
        let key = LogKey { topic, partition };
        let offset = self.random.i64(0..=self.ledger.end(key));
        if !self
            .locate(node, key, offset, 1)
            .is_some_and(|it| it.is_sealed)
        {
            return;
        }
        let (disk, folder) = (
            &self.hosts[node].disk,
            format!("-{partition}.{}", topic.simple()),
        );
        for (path, bytes) in disk.files() {
            let name = path.to_string_lossy();
            if !name.contains(&folder) || !name.ends_with(".log") {
                continue;
            }
            let holds = |it: &Header| (it.base_offset()..it.next_offset()).contains(&offset);
            let Some((header, batch)) = batches(&bytes).find(|it| holds(it.0)) else {
                continue;
            };
            let earlier = (self.rotten).insert((key, header.base_offset()), header.next_offset());
            if earlier.is_some() {
                return;
            }
            // Beside the gaps that compaction leaves, a wrong offset may look right.
            let first = match self.scenario.cleanup {
                Cleanup::Compaction => OFFSET_BYTES,
                _ => 0,
            };
            let end = if self.random.bool() {
                UNCHECKED_BYTES
            } else {
                batch.len()
            };
            let start = batch.as_ptr().addr() - bytes.as_ptr().addr();
            let (byte, bit) = (self.random.usize(first..end), self.random.u8(..8));
            tracing::debug!(
                "{}: node {node}: byte {byte} of {header:?} flips",
                self.now_ms
            );
            self.report.flipped_bits += 1;
            return disk.damage(&path, |file| file[start + byte] ^= 1 << bit);
        }
    }

    /// Whether a bit has flipped in some replica's copy of a record.
    pub(super) fn has_rotted(&self, key: LogKey, offset: i64) -> bool {
        let batch = self.rotten.range((key, 0)..=(key, offset)).next_back();
        batch.is_some_and(|(_, end)| offset < *end)
    }

    /// Whether every replica of a log can be read from end to end.
    pub(super) fn check_repaired(&mut self, key: LogKey) -> Result<(), String> {
        for node in self.replicas(key) {
            if self.read_whole(node, key).is_none() {
                let process = self.hosts[node].process.as_mut();
                let damage = process.map(|it| Vec::from_iter(it.owner(key).quietly().damage()));
                return Err(format!(
                    "node {node} cannot give all of {key:?}: {damage:?}"
                ));
            }
        }
        Ok(())
    }
}
