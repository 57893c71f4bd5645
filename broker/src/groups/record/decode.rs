//! Reads what `encode` writes. Any other kind or version is refused, since passing over it would
//! lose what a newer release had stored.

use dhara_storage::batch;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{
    Assignment, ClassicProfile, Client, Committed, Current, Enrolment, Generation, Holdings,
    Profile, Progress, Protocol, Record, TOPIC_ID_HEADER, kind,
};
use crate::coordinator::wire::Take;
use crate::groups::Assignor;

impl Record {
    /// A stored record, with its group's id.
    pub fn decode(stored: &batch::Record) -> Option<(StrBytes, Self)> {
        let key = &mut Take::new(stored.key?);
        let (kind, group) = (key.i16()?, key.text()?);
        let value = stored.value.map(Take::new);
        let record = match kind {
            kind::OFFSET => {
                let mut headers = stored.headers.clone();
                let header = headers.find(|(name, _)| *name == TOPIC_ID_HEADER);
                let topic_id = header.and_then(|(_, id)| Uuid::from_slice(id?).ok());
                let committed = unless_tombstone(value, |take| offset(take, topic_id?))?;
                Self::Offset(key.text()?, key.i32()?, committed)
            }
            kind::GENERATION => Self::Generation(unless_tombstone(value, generation)?),
            kind::EPOCH => Self::Epoch(compact(value, |it| Some((it.i32()?, it.tags()??.i64()?)))?),
            kind::PROFILE => Self::Profile(key.text()?, compact(value, profile)?),
            kind::TARGET_EPOCH => Self::TargetEpoch(compact(value, Take::i32)?),
            kind::TARGET => Self::Target(key.text()?, compact(value, target)?),
            kind::CURRENT => Self::Current(key.text()?, compact(value, current)?),
            _ => return None,
        };
        Some((group, record))
    }
}

fn unless_tombstone<'a, T>(
    value: Option<Take<'a>>,
    take: impl FnOnce(&mut Take<'a>) -> Option<T>,
) -> Option<Option<T>> {
    value.map_or(Some(None), |mut value| take(&mut value).map(Some))
}

/// A value of version zero, in the compact encoding.
fn compact<'a, T>(
    value: Option<Take<'a>>,
    take: impl FnOnce(&mut Take<'a>) -> Option<T>,
) -> Option<Option<T>> {
    unless_tombstone(value, |value| {
        value.is_compact = true;
        (value.i16()? == 0).then(|| take(value))?
    })
}

fn offset(take: &mut Take, topic_id: Uuid) -> Option<Committed> {
    let version = take.i16().filter(|version| [1, 3].contains(version))?;
    Some(Committed {
        offset: take.i64()?,
        leader_epoch: if version == 3 { take.i32()? } else { -1 },
        metadata: take.text()?,
        commit_ms: take.i64()?,
        expire_ms: if version == 1 {
            Some(take.i64()?)
        } else {
            None
        },
        topic_id,
    })
}

fn client(take: &mut Take) -> Option<Client> {
    Some(Client {
        id: take.text()?,
        host: take.text()?,
    })
}

fn generation(take: &mut Take) -> Option<Generation> {
    take.i16().filter(|version| *version == 3)?;
    Some(Generation {
        protocol_type: take.text()?,
        number: take.i32()?,
        protocol: take.maybe_text()?,
        leader: take.maybe_text()?,
        since_ms: take.i64()?,
        members: take.array(|take| {
            Some(Enrolment {
                id: take.text()?,
                instance: take.maybe_text()?,
                client: client(take)?,
                rebalance_ms: take.i32()?,
                session_ms: take.i32()?,
                subscription: take.bytes()?,
                assignment: take.bytes()?,
            })
        })?,
    })
}

fn profile(take: &mut Take) -> Option<Profile> {
    Some(Profile {
        instance: take.maybe_text()?,
        rack: take.maybe_text()?,
        client: client(take)?,
        topics: take.array(Take::text)?,
        pattern: take.maybe_text()?,
        rebalance_ms: take.i32()?,
        assignor: take.maybe_text()?.and_then(|name| Assignor::named(&name)),
        classic: unless_tombstone(take.tags()?, classic_profile)?,
    })
}

fn classic_profile(take: &mut Take) -> Option<ClassicProfile> {
    take.varint().filter(|presence| *presence == 1)?;
    let session_ms = take.i32()?;
    let protocols: Vec<_> = take.array(|take| {
        let (name, metadata, _) = (take.text()?, take.bytes()?, take.tags()?);
        Some(Protocol { name, metadata })
    })?;
    (!protocols.is_empty()).then_some(ClassicProfile {
        session_ms,
        protocols,
    })
}

fn target(take: &mut Take) -> Option<Assignment> {
    let topics: Vec<Vec<_>> = take.array(|take| {
        let id = take.uuid()?;
        let partitions = take.array(|take| Some((id, take.i32()?)))?;
        take.tags().map(|_| partitions)
    })?;
    Some(topics.into_iter().flatten().collect())
}

fn current(take: &mut Take) -> Option<Current> {
    Some(Current {
        epoch: take.i32()?,
        previous_epoch: take.i32()?,
        progress: match take.i8()? {
            0 => Progress::Stable,
            1 => Progress::Revoking,
            2 => Progress::Waiting,
            _ => return None,
        },
        assigned: holdings(take)?,
        revoking: holdings(take)?,
    })
}

fn holdings(take: &mut Take) -> Option<Holdings> {
    let topics: Vec<_> = take.array(|take| {
        let id = take.uuid()?;
        let partitions: Vec<_> = take.array(|take| Some((id, take.i32()?)))?;
        let epochs: Vec<_> = take.tags()??.array(Take::i32)?;
        (epochs.len() == partitions.len()).then(|| partitions.into_iter().zip(epochs))
    })?;
    Some(topics.into_iter().flatten().collect())
}
