//! What fetches and offset queries ask of a partition. On one node the high watermark is the log's
//! acknowledged end, so no reader sees a record that a crash could take back.

use bytes::Bytes;
use dhara_storage::disk::Disk;
use dhara_storage::{FileRange, LogKey, Offsets, Span, Step};
use kafka_protocol::ResponseError;

use super::{Partitions, Target};

/// A place in a log, with the leader epoch that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub offset: i64,
    pub leader_epoch: i32,
}

/// What a fetch finds at its offset.
pub enum Found<S> {
    Records(S),
    Nothing,
    /// The reader's log has records that this one lacks. This is where the two last agree.
    Divergence(Position),
}

impl<D: Disk> Partitions<D> {
    /// Looks for up to about `max_bytes` of records, or with none to spare, only checks the offset.
    /// The reader says in which epoch its last record was written, or -1.
    pub fn locate(
        &self,
        target: Target,
        reader: Position,
        max_bytes: Option<usize>,
    ) -> Result<(Offsets, Found<Step<Span>>), ResponseError> {
        let id = self.find(target)?;
        let (offsets, offset) = (self.store.offsets(id), reader.offset);
        if reader.leader_epoch >= 0 {
            let end = self.end_of_epoch(target, reader.leader_epoch)?;
            let end = end.filter(|_| offset >= offsets.start);
            let end = end.ok_or(ResponseError::OffsetOutOfRange)?;
            if end.leader_epoch < reader.leader_epoch || end.offset < offset {
                return Ok((offsets, Found::Divergence(end)));
            }
        }
        if !(offsets.start..=offsets.end).contains(&offset) {
            return Err(ResponseError::OffsetOutOfRange);
        }
        let found = match max_bytes.filter(|_| offset < offsets.acknowledged) {
            Some(max_bytes) => {
                Found::Records(
                    self.store
                        .locate(id, offset, offsets.acknowledged, max_bytes),
                )
            }
            None => Found::Nothing,
        };
        Ok((offsets, found))
    }

    /// A copy of a span's batches.
    pub fn copy(&mut self, key: LogKey, span: &Span) -> Result<Step<Bytes>, ResponseError> {
        let id = self.find(key.into())?;
        Ok(self.store.read(id, span))
    }

    /// A sealed span's batches from the one that holds `offset`, where they lie.
    pub fn open_sealed(
        &self,
        key: LogKey,
        span: &Span,
        offset: i64,
    ) -> Result<Step<FileRange<D::Handle>>, ResponseError> {
        let id = self.find(key.into())?;
        Ok(self.store.open_sealed(id, span, offset))
    }

    pub fn start(&self, target: Target) -> Result<Position, ResponseError> {
        let id = self.find(target)?;
        let offset = self.store.offsets(id).start;
        let written_in = self.store.state(id).epochs.epoch_at(offset);
        let leader_epoch = written_in.unwrap_or(self.served[id].leader_epoch);
        Ok(Position {
            offset,
            leader_epoch,
        })
    }

    pub fn high_watermark(&self, target: Target) -> Result<Position, ResponseError> {
        let id = self.find(target)?;
        Ok(Position {
            offset: self.store.offsets(id).acknowledged,
            leader_epoch: self.served[id].leader_epoch,
        })
    }

    /// The time to look for, which is the greatest there is unless one is given, and where the first
    /// record at or after it lies.
    pub fn locate_time(
        &self,
        target: Target,
        timestamp_ms: Option<i64>,
    ) -> Result<Option<(i64, Step<Span>)>, ResponseError> {
        let id = self.find(target)?;
        let timestamp_ms = timestamp_ms.or_else(|| self.store.max_timestamp(id));
        Ok(timestamp_ms.and_then(|time| Some((time, self.store.locate_time(id, time)?))))
    }

    /// The latest epoch at or before the given one, and where it ends.
    pub fn end_of_epoch(
        &self,
        target: Target,
        epoch: i32,
    ) -> Result<Option<Position>, ResponseError> {
        let id = self.find(target)?;
        let (current, log_end) = (self.served[id].leader_epoch, self.store.offsets(id).end);
        let end = self.store.state(id).epochs.end_of(epoch, current, log_end);
        Ok(end.map(|(leader_epoch, offset)| Position {
            offset,
            leader_epoch,
        }))
    }
}
