//! The last record of each key, for as many keys as fit in a fixed amount of memory. It holds the
//! keys themselves, so two are never taken for one.

use hashbrown::HashTable;
use zerocopy::native_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

const LABEL_BYTES: usize = size_of::<Label>();
/// For a slot of the hash table that may be half empty, this is less than a quarter.
const BYTES_PER_KEY: usize = 48;

/// Stands before each key.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Label {
    record: U64,
    key_bytes: U32,
}

pub(super) struct Table {
    /// Positions in `keys`. It never grows, which would take too long.
    slots: HashTable<u32>,
    most_keys: usize,
    keys: Vec<u8>,
    most_bytes: usize,
}

fn entry_at(keys: &[u8], position: usize) -> (&Label, &[u8]) {
    let (label, rest) = Label::ref_from_prefix(&keys[position..]).expect("an entry");
    (label, &rest[..label.key_bytes.get() as usize])
}

impl Table {
    /// For up to `records` records, whose keys have up to `key_bytes` together.
    pub fn new(memory_bytes: usize, records: u64, key_bytes: u64) -> Self {
        let most_keys = records.min((memory_bytes / BYTES_PER_KEY) as u64).max(1) as usize;
        let most_bytes = memory_bytes / 4 * 3;
        let needed = key_bytes + records * LABEL_BYTES as u64;
        Self {
            slots: HashTable::with_capacity(most_keys),
            most_keys,
            keys: Vec::with_capacity(needed.min(most_bytes as u64) as usize),
            most_bytes,
        }
    }

    /// Makes `record` the last of its key, unless there is no room. There always is for the first key.
    #[inline]
    pub fn insert(&mut self, key: &[u8], hash: u64, record: u64) -> bool {
        let is_it = |position: &u32| entry_at(&self.keys, *position as usize).1 == key;
        if let Some(&position) = self.slots.find(hash, is_it) {
            let entry = Label::mut_from_prefix(&mut self.keys[position as usize..]);
            entry.expect("an entry").0.record.set(record);
            return true;
        }
        let is_full = self.slots.len() == self.most_keys
            || self.keys.len() + LABEL_BYTES + key.len() > self.most_bytes;
        if is_full && !self.slots.is_empty() {
            return false;
        }
        (self.slots).insert_unique(hash, self.keys.len() as u32, |_| {
            unreachable!("it has room")
        });
        let label = Label {
            record: record.into(),
            key_bytes: (key.len() as u32).into(),
        };
        self.keys.extend_from_slice(label.as_bytes());
        self.keys.extend_from_slice(key);
        true
    }

    /// The last record of each key.
    pub fn records(&self) -> impl Iterator<Item = u64> {
        let mut position = 0;
        std::iter::from_fn(move || {
            let (label, key) =
                (position < self.keys.len()).then(|| entry_at(&self.keys, position))?;
            position += LABEL_BYTES + key.len();
            Some(label.record.get())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_with_one_hash_stay_apart() {
        let mut table = Table::new(1 << 20, 5, 100);
        for (record, key) in (0..).zip(["a", "", "ab", "a", "b"]) {
            assert!(table.insert(key.as_bytes(), 7, record));
        }
        assert_eq!(Vec::from_iter(table.records()), [3, 1, 2, 4]);
    }
}
