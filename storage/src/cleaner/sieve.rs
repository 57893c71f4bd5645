//! Says of each of any number of keys whether it comes again later, in fixed memory.
//!
//! The keys are dealt to tapes by their hash, so that equal keys share a tape. Each tape is then
//! judged in a [`Table`], or dealt again under another hash if it has too many keys for one. The
//! verdicts are put back in order by retracing the deal.

use std::hash::{DefaultHasher, Hasher};

use super::desk::{self, Desk};
use super::table::Table;
use super::tape::{Reader, Scratch, Tape};
use crate::block::BLOCK;
use crate::disk::Disk;
use crate::error::Error;

/// The verdict on a key that does not come again.
pub(super) const LAST: u8 = 1;

const HANDS: usize = 128;
const MAX_CHUNK_BYTES: usize = 128 << 10;
/// Verdicts are made this many chunks at a time.
const WINDOW_CHUNKS: usize = 8;
/// In place of a key's length, it says that four bytes with the length follow.
const LONG: u8 = u8::MAX;

/// The size of chunk with which a deal takes about half of the memory.
pub(super) fn chunk_bytes(memory_bytes: usize) -> usize {
    (1 << (memory_bytes / (2 * HANDS)).max(BLOCK).ilog2()).min(MAX_CHUNK_BYTES)
}

#[derive(Default)]
struct Hand {
    keys: Tape,
    count: u64,
}

pub(super) struct Sieve<'a, D: Disk> {
    scratch: &'a Scratch<D>,
    desk: &'a Desk,
    memory_bytes: usize,
    secret: u64,
    hands: Vec<Hand>,
    /// The hand that each key went to.
    deal: Tape,
}

fn hash(secret: u64, key: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write_u64(secret);
    hasher.write(key);
    hasher.finish()
}

async fn take_key<'a, D: Disk>(keys: &'a mut Reader<'_, D>) -> Result<&'a [u8], Error> {
    let len = match keys.byte().await? {
        LONG => u32::from_le_bytes(keys.take(4).await?.try_into().expect("four")) as usize,
        short => short.into(),
    };
    keys.take(len).await
}

impl<'a, D: Disk> Sieve<'a, D> {
    pub fn new(scratch: &'a Scratch<D>, desk: &'a Desk, memory_bytes: usize, secret: u64) -> Self {
        Self {
            scratch,
            desk,
            memory_bytes,
            secret,
            hands: (0..HANDS).map(|_| Hand::default()).collect(),
            deal: Tape::default(),
        }
    }

    pub async fn add(&mut self, key: &[u8]) -> Result<(), Error> {
        self.desk.spend(desk::RECORD + key.len()).await?;
        let number = hash(self.secret, key) as usize % HANDS;
        self.deal.write(self.scratch, &[number as u8]).await?;
        let hand = &mut self.hands[number];
        hand.count += 1;
        let short = u8::try_from(key.len()).unwrap_or(LONG);
        hand.keys.write(self.scratch, &[short]).await?;
        if short == LONG {
            (hand
                .keys
                .write(self.scratch, &(key.len() as u32).to_le_bytes()))
            .await?;
        }
        hand.keys.write(self.scratch, key).await
    }

    /// A byte for each key, in order, which is [`LAST`] or not.
    pub async fn finish(mut self) -> Result<Tape, Error> {
        let scratch = self.scratch;
        for hand in &mut self.hands {
            hand.keys.finish(scratch).await?;
        }
        let mut judged = Vec::with_capacity(HANDS);
        for hand in std::mem::take(&mut self.hands) {
            let mut verdicts = match self.judge(&hand).await? {
                Some(verdicts) => verdicts,
                None => Box::pin(self.deal_again(&hand)).await?,
            };
            verdicts.finish(scratch).await?;
            judged.push(verdicts);
        }
        let mut judged = Vec::from_iter(judged.iter().map(|tape| tape.read(scratch)));
        let (mut deal, mut verdicts) = (self.deal.read(scratch), Tape::default());
        for _ in 0..self.deal.bytes {
            self.desk.spend(3 * desk::STEP).await?;
            let verdict = judged[usize::from(deal.byte().await?)].byte().await?;
            verdicts.write(scratch, &[verdict]).await?;
        }
        Ok(verdicts)
    }

    /// The keys of a hand have some bits of their hashes in common, so it needs another secret.
    fn next_secret(&self) -> u64 {
        self.secret.wrapping_add(1)
    }

    /// The verdicts on a hand, unless it has too many keys.
    async fn judge(&self, hand: &Hand) -> Result<Option<Tape>, Error> {
        let mut table = Table::new(self.memory_bytes / 4 * 3, hand.count, hand.keys.bytes);
        let mut keys = hand.keys.read(self.scratch);
        for record in 0..hand.count {
            let key = take_key(&mut keys).await?;
            self.desk.spend(desk::RECORD + key.len()).await?;
            if !table.insert(key, hash(self.next_secret(), key), record) {
                return Ok(None);
            }
        }
        let mut verdicts = Tape::default();
        while verdicts.bytes < hand.count {
            let (first, most) = (
                verdicts.bytes,
                WINDOW_CHUNKS * chunk_bytes(self.memory_bytes),
            );
            let mut window = vec![0; (hand.count - first).min(most as u64) as usize];
            for record in table.records() {
                self.desk.spend(desk::STEP).await?;
                if let Some(verdict) = window.get_mut(record.wrapping_sub(first) as usize) {
                    *verdict = LAST;
                }
            }
            verdicts.write(self.scratch, &window).await?;
        }
        Ok(Some(verdicts))
    }

    async fn deal_again(&self, hand: &Hand) -> Result<Tape, Error> {
        let mut sieve = Self::new(
            self.scratch,
            self.desk,
            self.memory_bytes,
            self.next_secret(),
        );
        let mut keys = hand.keys.read(self.scratch);
        for _ in 0..hand.count {
            sieve.add(take_key(&mut keys).await?).await?;
        }
        sieve.finish().await
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::disk::SimDisk;
    use crate::files::Permits;

    #[test]
    fn exactly_the_last_of_each_key_passes_whatever_the_memory() {
        for (name, records, keys, longest, memory_bytes) in [
            ("none", 0, 1, 8, 1 << 20),
            ("few", 300, 50, 8, 1 << 20),
            ("many more than fit", 30_000, 20_000, 20, 4 << 10),
            ("one that comes often", 100_000, 1, 8, 4 << 10),
            ("each larger than the memory", 1_500, 400, 9_000, 1 << 10),
            ("about the longest short length", 3_000, 600, 300, 64 << 10),
        ] {
            let (disk, mut random) = (SimDisk::new(1), fastrand::Rng::with_seed(1));
            // They differ only at their ends, or in length.
            let key = |number: usize| format!("{number:>0$}", number * 7 % longest).into_bytes();
            let stream = Vec::from_iter((0..records).map(|_| key(random.usize(..keys))));
            let last: HashMap<_, _> = stream.iter().zip(0..).collect();
            let expected = (stream.iter().zip(0..)).map(|(key, at)| u8::from(last[key] == at));

            let desk = Desk::new(Permits::default().grant(None));
            let scratch = Scratch::new(
                disk.clone(),
                "/keys".into(),
                &desk,
                chunk_bytes(memory_bytes),
            );
            let verdicts = disk.run(async {
                let mut sieve = Sieve::new(&scratch, &desk, memory_bytes, 1);
                for key in &stream {
                    sieve.add(key).await.unwrap();
                }
                let tape = sieve.finish().await.unwrap();
                assert_eq!(tape.bytes, records as u64, "{name}");
                tape.read(&scratch).take(records).await.unwrap().to_vec()
            });
            assert!(verdicts.into_iter().eq(expected), "{name}");
            disk.run(scratch.remove());
            assert!(disk.files().is_empty(), "{name}");
        }
    }
}
