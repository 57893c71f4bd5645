//! Records as Kafka writes them, in the oldest versions that have their fields.

use super::{
    Committed, Current, Generation, Holdings, Profile, Record, TOPIC_ID_HEADER, by_topic, kind,
};
use crate::coordinator::wire::Put;
use crate::coordinator::writer::Storable;

impl Storable for Record {
    fn encode_key(&self, group: &str, out: &mut Vec<u8>) {
        let put = &mut Put {
            out,
            is_compact: false,
        };
        match self {
            Self::Offset(topic, partition, _) => put
                .i16(kind::OFFSET)
                .text(group)
                .text(topic)
                .i32(*partition),
            Self::Generation(_) => put.i16(kind::GENERATION).text(group),
            Self::Epoch(_) => put.i16(kind::EPOCH).text(group),
            Self::Profile(member, _) => put.i16(kind::PROFILE).text(group).text(member),
            Self::TargetEpoch(_) => put.i16(kind::TARGET_EPOCH).text(group),
            Self::Target(member, _) => put.i16(kind::TARGET).text(group).text(member),
            Self::Current(member, _) => put.i16(kind::CURRENT).text(group).text(member),
        };
    }

    /// Adds nothing for a tombstone.
    fn encode_value(&self, out: &mut Vec<u8>) {
        let is_compact = !matches!(self, Self::Offset(..) | Self::Generation(_));
        let put = &mut Put { out, is_compact };
        match self {
            Self::Offset(_, _, Some(committed)) => offset(put, committed),
            Self::Generation(Some(it)) => generation(put.i16(3), it),
            Self::Epoch(Some((epoch, hash))) => {
                put.i16(0).i32(*epoch).only_tag(0, |put| _ = put.i64(*hash));
            }
            Self::Profile(_, Some(it)) => profile(put.i16(0), it),
            Self::TargetEpoch(Some(epoch)) => _ = put.i16(0).i32(*epoch).no_tags(),
            Self::Target(_, Some(target)) => {
                let topics = by_topic(target.iter().copied());
                put.i16(0)
                    .array(topics, |put, (id, all)| {
                        put.uuid(id).array(all, Put::i32).no_tags()
                    })
                    .no_tags();
            }
            Self::Current(_, Some(it)) => current(put.i16(0), it),
            _ => {}
        }
    }

    fn header(&self) -> Option<(&'static [u8], [u8; 16])> {
        match self {
            Self::Offset(_, _, Some(committed)) => {
                Some((TOPIC_ID_HEADER, committed.topic_id.into_bytes()))
            }
            _ => None,
        }
    }
}

fn offset(put: &mut Put, it: &Committed) {
    match it.expire_ms {
        Some(expire_ms) => put
            .i16(1)
            .i64(it.offset)
            .text(&it.metadata)
            .i64(it.commit_ms)
            .i64(expire_ms),
        None => put
            .i16(3)
            .i64(it.offset)
            .i32(it.leader_epoch)
            .text(&it.metadata)
            .i64(it.commit_ms),
    };
}

fn generation(put: &mut Put, it: &Generation) {
    put.text(&it.protocol_type)
        .i32(it.number)
        .maybe_text(it.protocol.as_deref())
        .maybe_text(it.leader.as_deref())
        .i64(it.since_ms)
        .array(&it.members, |put, member| {
            put.text(&member.id)
                .maybe_text(member.instance.as_deref())
                .text(&member.client.id)
                .text(&member.client.host)
                .i32(member.rebalance_ms)
                .i32(member.session_ms)
                .bytes(&member.subscription)
                .bytes(&member.assignment)
        });
}

fn profile(put: &mut Put, it: &Profile) {
    put.maybe_text(it.instance.as_deref())
        .maybe_text(it.rack.as_deref())
        .text(&it.client.id)
        .text(&it.client.host)
        .array(&it.topics, |put, topic| put.text(topic))
        .maybe_text(it.pattern.as_deref())
        .i32(it.rebalance_ms)
        .maybe_text(it.assignor.map(|assignor| assignor.name()));
    match &it.classic {
        None => put.no_tags(),
        // A tagged struct that may be null starts by saying that it is not.
        Some(classic) => put.only_tag(0, |put| {
            put.varint(1)
                .i32(classic.session_ms)
                .array(&classic.protocols, |put, it| {
                    put.text(&it.name).bytes(&it.metadata).no_tags()
                })
                .no_tags();
        }),
    };
}

fn current(put: &mut Put, it: &Current) {
    put.i32(it.epoch)
        .i32(it.previous_epoch)
        .i8(it.progress as i8);
    holdings(put, &it.assigned);
    holdings(put, &it.revoking);
    put.no_tags();
}

fn holdings(put: &mut Put, held: &Holdings) {
    let topics = by_topic(
        held.iter()
            .map(|(&(id, partition), &epoch)| (id, (partition, epoch))),
    );
    put.array(topics, |put, (id, all)| {
        put.uuid(id)
            .array(&all, |put, (partition, _)| put.i32(*partition))
            .only_tag(0, |put| {
                _ = put.array(&all, |put, (_, epoch)| put.i32(*epoch))
            })
    });
}
