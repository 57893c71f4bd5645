//! The records of `__transaction_state`: Kafka's key of version 0 and value of version 1, with one
//! tagged field of our own. The last record of an id is all that counts.

use dhara_storage::batch::{self, Producer};
use kafka_protocol::protocol::StrBytes;

use super::{State, Status};
use crate::coordinator::wire::{Put, Take};
use crate::coordinator::writer::Storable;

/// Far above Kafka's own, which it passes over.
const FORMER_TAG: usize = 10_000;

/// `None` is a tombstone.
impl Storable for Option<State> {
    fn encode_key(&self, id: &str, out: &mut Vec<u8>) {
        Put {
            out,
            is_compact: false,
        }
        .i16(0)
        .text(id);
    }

    fn encode_value(&self, out: &mut Vec<u8>) {
        let Some(state) = self else {
            return;
        };
        let put = &mut Put {
            out,
            is_compact: true,
        };
        put.i16(1)
            .i64(state.producer.id)
            .i16(state.producer.epoch)
            .i32(state.timeout_ms)
            .i8(state.status as i8);
        put.array(&state.partitions, |put, (topic, partitions)| {
            put.text(topic)
                .array(partitions, |put, it| put.i32(*it))
                .no_tags()
        });
        put.i64(state.updated_ms).i64(state.started_ms);
        match state.former {
            Some(former) => {
                put.only_tag(FORMER_TAG, |put| _ = put.i64(former.id).i16(former.epoch))
            }
            None => put.no_tags(),
        };
    }
}

/// A stored record, with its id. Any other version is refused.
pub(super) fn decode(stored: &batch::Record) -> Option<(StrBytes, Option<State>)> {
    let key = &mut Take::new(stored.key?);
    let id = (key.i16()? == 0).then(|| key.text())??;
    let Some(rest) = stored.value else {
        return Some((id, None));
    };
    let take = &mut Take {
        rest,
        is_compact: true,
    };
    let producer = |take: &mut Take| {
        Some(Producer {
            id: take.i64()?,
            epoch: take.i16()?,
        })
    };
    take.i16().filter(|version| *version == 1)?;
    let state = State {
        producer: producer(take)?,
        timeout_ms: take.i32()?,
        status: *Status::ALL.get(usize::try_from(take.i8()?).ok()?)?,
        partitions: take.array(|take| {
            let topic = (take.text()?, take.array(Take::i32)?);
            take.tags().map(|_| topic)
        })?,
        updated_ms: take.i64()?,
        started_ms: take.i64()?,
        former: match take.tagged(FORMER_TAG)? {
            Some(mut field) => Some(producer(&mut field)?),
            None => None,
        },
    };
    Some((id, Some(state)))
}
