//! What a producer writes: each write's partitions, its sequence numbers, and its batches' bytes.

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use dhara_net::client::ProducerIdentity;
use dhara_net::client::partition_of_key;
use dhara_storage::batch::{Builder, Codec};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand_distr::{Distribution, Zipf};

use crate::clock::Time;
use crate::ledger::Volume;
use crate::session::template::fill_value;
use crate::session::window::{Batch, State};
use crate::session::{BatchTemplate, Outbox};
use crate::verify::{Author, seal};
use crate::workload::{DUE_BYTES, Keys, Workload};

/// That of a producer without idempotence.
pub const ANONYMOUS: ProducerIdentity = ProducerIdentity { id: -1, epoch: -1 };

type Key = [u8; 14];

pub struct Source {
    pub identity: ProducerIdentity,
    /// With keys, there is one for every partition, in their order.
    streams: Vec<Stream>,
    /// Without keys, the stream of the next batch.
    next: usize,
    keys: Option<KeySource>,
    content: Content,
    batches_per_write: usize,
    records_per_batch: usize,
    volume: Volume,
}

/// The writes to one partition.
struct Stream {
    partition: i32,
    sequence: i32,
    /// The records so far.
    serial: u64,
}

enum Content {
    Copied(Arc<BatchTemplate>),
    Built(Recipe),
}

struct Recipe {
    codec: Codec,
    compressibility: f64,
    is_transactional: bool,
    /// Who seals the values, if they are sealed.
    author: Option<Author>,
    value: Vec<u8>,
    random: fastrand::Rng,
}

struct KeySource {
    /// An exponent of zero makes it uniform.
    ranks: Zipf<f64>,
    random: SmallRng,
}

impl Source {
    /// With keys, `partitions` must be all of them. Without, the first batch is for
    /// `partitions[first]`. Every batch is a copy of `template`, if there is one.
    pub fn new(
        workload: &Workload,
        identity: ProducerIdentity,
        author: Author,
        template: Option<Arc<BatchTemplate>>,
        (partitions, first): (&[i32], usize),
    ) -> Self {
        let mut random =
            fastrand::Rng::with_seed(u64::from(author.run) << 32 | u64::from(author.producer));
        let exponent = match workload.keys {
            Keys::None => None,
            Keys::Uniform => Some(0.0),
            Keys::Zipf => Some(workload.zipf_exponent),
        };
        let keys = exponent.map(|exponent| KeySource {
            ranks: Zipf::new(workload.key_count.into(), exponent).expect("the flags are in range"),
            random: SmallRng::seed_from_u64(random.u64(..)),
        });
        let recipe = || Recipe {
            codec: workload.codec.into(),
            compressibility: workload.compressibility,
            is_transactional: workload.requests_per_transaction > 0,
            author: workload.verify.then_some(author),
            value: vec![0; workload.record_bytes as usize],
            random,
        };
        let streams = partitions.iter().map(|&partition| Stream {
            partition,
            sequence: 0,
            serial: 0,
        });
        let records = workload.records_per_request();
        Self {
            identity,
            streams: streams.collect(),
            next: first,
            keys,
            content: template.map_or_else(|| Content::Built(recipe()), Content::Copied),
            batches_per_write: workload.batches_per_request as usize,
            records_per_batch: workload.records_per_batch as usize,
            volume: Volume {
                records,
                bytes: records * workload.record_bytes,
            },
        }
    }

    /// Of one write.
    pub fn volume(&self) -> Volume {
        self.volume
    }

    /// Who seals its records, if they are sealed.
    pub fn author(&self) -> Option<Author> {
        match &self.content {
            Content::Copied(_) => None,
            Content::Built(recipe) => recipe.author,
        }
    }

    /// Goes on in a new epoch. No batch of the last may be unsettled.
    pub fn renew(&mut self, identity: ProducerIdentity) {
        self.identity = identity;
        self.streams.iter_mut().for_each(|it| it.sequence = 0);
    }

    /// Appends the batches of the next write, each for another partition.
    pub fn make(&mut self, due: Time, out: &mut Vec<Batch>) {
        let Some(keys) = &mut self.keys else {
            for _ in 0..self.batches_per_write {
                let keys = (0..self.records_per_batch).map(|_| None);
                out.push(self.batch(self.next, keys, due));
                self.next += 1;
                if self.next == self.streams.len() {
                    self.next = 0;
                }
            }
            return;
        };
        let placed = |key: Key| (partition_of_key(&key, self.streams.len()), key);
        let mut records = Vec::from_iter((0..self.volume.records).map(|_| placed(keys.draw())));
        records.sort_by_key(|&(partition, _)| partition);
        for batch in records.chunk_by(|a, b| a.0 == b.0) {
            let keys = batch.iter().map(|(_, key)| Some(&key[..]));
            out.push(self.batch(batch[0].0, keys, due));
        }
    }

    fn batch<'a>(
        &mut self,
        stream: usize,
        keys: impl ExactSizeIterator<Item = Option<&'a [u8]>>,
        due: Time,
    ) -> Batch {
        let (stream, records) = (&mut self.streams[stream], keys.len());
        let sequence = if self.identity == ANONYMOUS {
            -1
        } else {
            stream.sequence
        };
        let bytes = match &mut self.content {
            Content::Copied(_) => Bytes::new(),
            Content::Built(recipe) => recipe.build((self.identity, sequence), stream, keys, due),
        };
        // Sequence numbers go from `i32::MAX` back to zero.
        stream.sequence = stream.sequence.wrapping_add(records as i32) & i32::MAX;
        let serials = stream.serial..stream.serial + records as u64;
        stream.serial = serials.end;
        Batch {
            partition: stream.partition,
            sequence,
            serials,
            state: State::Unsent,
            bytes,
        }
    }

    pub fn batch_bytes(&self, batch: &Batch) -> usize {
        match &self.content {
            Content::Copied(template) => template.batch_bytes(),
            Content::Built(_) => batch.bytes.len(),
        }
    }

    /// Queues a batch that [`make`](Self::make) gave for `due`, the same each time.
    pub fn put(&self, batch: &Batch, due: Time, out: &mut Outbox) {
        match &self.content {
            Content::Copied(template) => template.stamp(self.identity, batch.sequence, due, out),
            Content::Built(_) => out.push_shared(&batch.bytes),
        }
    }
}

impl Recipe {
    fn build<'a>(
        &mut self,
        (identity, sequence): (ProducerIdentity, i32),
        stream: &Stream,
        keys: impl Iterator<Item = Option<&'a [u8]>>,
        due: Time,
    ) -> Bytes {
        let mut builder = Builder::new(self.codec);
        builder.producer(identity.id, identity.epoch, sequence);
        if self.is_transactional {
            builder.transactional();
        }
        for (serial, key) in (stream.serial..).zip(keys) {
            fill_value(&mut self.value, self.compressibility, &mut self.random);
            self.value[..DUE_BYTES].copy_from_slice(&due.0.to_be_bytes());
            if let Some(author) = self.author {
                seal(author, serial, stream.partition, key, &mut self.value);
            }
            builder.push(due.timestamp_ms(), key, Some(&self.value));
        }
        builder.finish().into()
    }
}

impl KeySource {
    fn draw(&mut self) -> Key {
        let rank = self.ranks.sample(&mut self.random) as u32;
        let mut key = Key::default();
        write!(&mut key[..], "key-{rank:010}").expect("a key has room for any rank");
        key
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;
    use crate::workload::{self, Name};

    fn source(workload: &Workload) -> Source {
        let partitions = Vec::from_iter(0..workload.partitions as i32);
        let author = Author {
            run: 1,
            producer: 2,
        };
        let identity = ProducerIdentity { id: 1, epoch: 0 };
        Source::new(workload, identity, author, None, (&partitions, 0))
    }

    fn write(source: &mut Source) -> Vec<Batch> {
        let mut batches = Vec::new();
        source.make(Time(0), &mut batches);
        batches
    }

    /// The hashes are those in the tests of Kafka's `Utils.murmur2`.
    #[test]
    fn keys_go_where_the_java_producer_puts_them() {
        for (key, hash) in [
            ("21", -973932308),
            ("foobar", -790332482),
            ("abc", 479470107),
        ] {
            let expected = (hash & i32::MAX) as usize % 1000;
            assert_eq!(partition_of_key(key.as_bytes(), 1000), expected, "{key}");
        }
    }

    #[test]
    fn keys_are_as_common_as_their_kind_says_and_stay_in_one_partition() {
        // Under Zipf's law the first of ten keys has 1 / (1 + 1/2 + ... + 1/10) of the records.
        for (keys, first_share) in [(Keys::Uniform, 0.1), (Keys::Zipf, 0.341)] {
            let mut source = source(&Workload {
                keys,
                key_count: 10,
                record_bytes: 8,
                ..Workload::named(Name::Bulk)
            });
            let mut counts = BTreeMap::<Bytes, f64>::new();
            let mut sequences = [0; 16];
            for batch in (0..40).flat_map(|_| write(&mut source)) {
                let decoded = RecordBatchDecoder::decode(&mut batch.bytes.clone()).unwrap();
                for record in decoded.records {
                    let (key, partition) = (record.key.unwrap(), batch.partition as usize);
                    assert_eq!(partition_of_key(&key, 16), partition);
                    assert_eq!(record.sequence, sequences[partition]);
                    sequences[partition] += 1;
                    *counts.entry(key).or_default() += 1.0 / (40.0 * 256.0);
                }
            }
            assert_eq!(counts.len(), 10);
            let share = counts[&b"key-0000000001"[..]];
            assert!((share - first_share).abs() < 0.02, "{keys:?}: {share}");
        }
    }

    #[test]
    fn a_batch_shrinks_by_about_its_compressibility() {
        for compressibility in [0.0, 0.5, 0.9] {
            let mut source = source(&Workload {
                codec: workload::Codec::Lz4,
                compressibility,
                ..Workload::named(Name::Bulk)
            });
            let left = write(&mut source)[0].bytes.len() as f64 / source.volume().bytes as f64;
            assert!((1.0 - left - compressibility).abs() < 0.03, "{left}");
        }
    }

    #[test]
    fn sequence_numbers_wrap_to_zero() {
        let mut source = source(&Workload {
            partitions: 1,
            ..Workload::named(Name::Bulk)
        });
        source.streams[0].sequence = i32::MAX - 254;
        write(&mut source);
        assert_eq!(write(&mut source)[0].sequence, 1);
    }
}
