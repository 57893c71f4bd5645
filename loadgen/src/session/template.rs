//! One record batch, built once and sent any number of times.
//!
//! A batch is a short *head*, which differs each time, and a *tail* that never does. The head is
//! the header and the first record, as far as the first eight bytes of its value, which tell a
//! consumer when the batch was due. Stamping a batch costs the same whatever its size: the
//! checksum is combined from the head's and the tail's, and the tail is never read again. A
//! compressed batch's head is only its header, so it tells no due time.

use bytes::Bytes;
use dhara_net::client::ProducerIdentity;
use dhara_storage::batch::{Builder, Codec, HEADER_BYTES};

use super::Outbox;
use crate::clock::Time;
use crate::ledger::Volume;
use crate::workload::{DUE_BYTES, Workload};

/// Where the fields that vary lie in a v2 batch.
const CRC_AT: usize = 17;
const CHECKSUMMED_FROM: usize = 21;
const TIMESTAMPS_AT: usize = 27;
const PRODUCER_AT: usize = 43;

/// The low byte of the attributes, and its bit that marks a batch as part of a transaction.
const ATTRIBUTES_LOW_AT: usize = 22;
const TRANSACTIONAL: u8 = 1 << 4;

/// Stands in for the due time while the template is built. No run of varints looks like it.
const PLACEHOLDER: [u8; DUE_BYTES] = *b"\xff\xfedue\xfd\xfc\xfb";

pub struct BatchTemplate {
    head: Vec<u8>,
    tail: Bytes,
    tail_crc: TailCrc,
    volume: Volume,
}

impl BatchTemplate {
    /// A batch of incompressible values, each of at least eight bytes.
    pub fn new(records: u32, record_bytes: usize, random: &mut fastrand::Rng) -> Self {
        Self::build(records, record_bytes, (Codec::None, 0.0), random)
    }

    pub fn of(workload: &Workload, random: &mut fastrand::Rng) -> Self {
        let template = Self::build(
            workload.records_per_batch,
            workload.record_bytes as usize,
            (workload.codec.into(), workload.compressibility),
            random,
        );
        match workload.requests_per_transaction {
            0 => template,
            _ => template.transactional(),
        }
    }

    fn build(
        records: u32,
        record_bytes: usize,
        (codec, compressibility): (Codec, f64),
        random: &mut fastrand::Rng,
    ) -> Self {
        let mut builder = Builder::new(codec);
        let mut value = vec![0; record_bytes];
        for index in 0..records {
            fill_value(&mut value, compressibility, random);
            if index == 0 {
                value[..PLACEHOLDER.len()].copy_from_slice(&PLACEHOLDER);
            }
            builder.push(0, None, Some(&value));
        }
        let mut tail = Bytes::from(builder.finish());
        let mut plain = tail[HEADER_BYTES..].windows(DUE_BYTES);
        let due_at = (codec == Codec::None).then(|| {
            (plain.position(|window| window == PLACEHOLDER))
                .expect("an uncompressed batch holds its first value")
        });
        let head = tail.split_to(HEADER_BYTES + due_at.map_or(0, |at| at + DUE_BYTES));
        Self {
            head: head.to_vec(),
            tail_crc: TailCrc::new(&tail),
            tail,
            volume: Volume {
                records: records.into(),
                bytes: u64::from(records) * record_bytes as u64,
            },
        }
    }

    pub fn transactional(mut self) -> Self {
        self.head[ATTRIBUTES_LOW_AT] |= TRANSACTIONAL;
        self
    }

    pub fn batch_bytes(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    pub fn volume(&self) -> Volume {
        self.volume
    }

    /// Queues a copy of the batch that is `producer`'s and was due at `due`.
    pub fn stamp(&self, producer: ProducerIdentity, sequence: i32, due: Time, out: &mut Outbox) {
        let buffer = out.buffer();
        let start = buffer.len();
        buffer.extend_from_slice(&self.head);
        let head = &mut buffer[start..];

        let timestamp = due.timestamp_ms().to_be_bytes();
        put(head, TIMESTAMPS_AT, timestamp);
        put(head, TIMESTAMPS_AT + 8, timestamp);
        put(head, PRODUCER_AT, producer.id.to_be_bytes());
        put(head, PRODUCER_AT + 8, producer.epoch.to_be_bytes());
        put(head, PRODUCER_AT + 10, sequence.to_be_bytes());
        if self.head.len() > HEADER_BYTES {
            put(head, self.head.len() - DUE_BYTES, due.0.to_be_bytes());
        }
        let crc = self
            .tail_crc
            .after(crc32c::crc32c(&head[CHECKSUMMED_FROM..]));
        put(head, CRC_AT, crc.to_be_bytes());

        out.push_shared(&self.tail);
    }

    /// The same copy, in one piece.
    pub fn stamped(&self, producer: ProducerIdentity, sequence: i32, due: Time) -> Bytes {
        let mut out = Outbox::default();
        self.stamp(producer, sequence, due, &mut out);
        Vec::from_iter(out.pieces()).concat().into()
    }
}

/// Makes a value random, but for a share at its end that is left as it is: zeroes.
pub fn fill_value(value: &mut [u8], compressibility: f64, random: &mut fastrand::Rng) {
    let zeroes = (value.len() as f64 * compressibility) as usize;
    let random_bytes = value.len() - zeroes;
    random.fill(&mut value[..random_bytes]);
}

/// When the batch that opens with `first_value` was due.
pub fn due_time(first_value: &[u8]) -> Option<Time> {
    first_value
        .first_chunk()
        .map(|due| Time(u64::from_be_bytes(*due)))
}

fn put<const N: usize>(head: &mut [u8], at: usize, field: [u8; N]) {
    head[at..at + N].copy_from_slice(&field);
}

/// Extends the checksum of any head over one fixed tail.
///
/// `crc32c_combine` does that, but squares matrices on every call. For a fixed length it is
/// linear in the head's checksum, so its answers for each bit give a table for each byte.
struct TailCrc {
    of_tail: u32,
    shifted: Box<[[u32; 256]; 4]>,
}

impl TailCrc {
    fn new(tail: &[u8]) -> Self {
        let mut shifted = Box::new([[0; 256]; 4]);
        for (byte, table) in shifted.iter_mut().enumerate() {
            for bit in 0..8 {
                let image = crc32c::crc32c_combine(1 << (8 * byte + bit), 0, tail.len());
                for lower in 0..1 << bit {
                    table[1 << bit | lower] = table[lower] ^ image;
                }
            }
        }
        Self {
            of_tail: crc32c::crc32c(tail),
            shifted,
        }
    }

    fn after(&self, head_crc: u32) -> u32 {
        let bytes = head_crc.to_le_bytes().into_iter().zip(self.shifted.iter());
        bytes.fold(self.of_tail, |crc, (byte, table)| {
            crc ^ table[usize::from(byte)]
        })
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;

    #[test]
    fn a_stamped_batch_passes_an_independent_decoder() {
        let mut random = fastrand::Rng::with_seed(1);
        for (records, record_bytes) in [(1, 8), (1, 100), (10, 1024), (256, 1024), (1, 70_000)] {
            let template = BatchTemplate::new(records, record_bytes, &mut random);
            for _ in 0..20 {
                let producer = ProducerIdentity {
                    id: random.i64(0..),
                    epoch: random.i16(0..),
                };
                let (sequence, due) = (random.i32(0..1 << 30), Time(random.u64(..)));
                let mut batch = template.stamped(producer, sequence, due);
                assert_eq!(batch.len(), template.batch_bytes());

                // The decoder checks the checksum.
                let decoded = RecordBatchDecoder::decode(&mut batch).unwrap().records;
                assert_eq!(decoded.len(), records as usize);
                let first = &decoded[0];
                assert_eq!(
                    (first.producer_id, first.producer_epoch),
                    (producer.id, producer.epoch)
                );
                assert_eq!(
                    (first.sequence, first.timestamp),
                    (sequence, due.timestamp_ms())
                );
                let value = first.value.as_ref().unwrap();
                assert_eq!((value.len(), due_time(value)), (record_bytes, Some(due)));
            }
        }
    }
}
