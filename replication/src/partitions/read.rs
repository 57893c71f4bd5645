//! What fetches and offset queries ask of a partition. No reader sees past the high watermark, so
//! none sees a record that a crash or a failover could take back.

use std::ops::Range;

use bytes::Bytes;
use dhara_storage::disk::Disk;
use dhara_storage::{FileRange, LogId, LogKey, Span, Step};
use kafka_protocol::ResponseError;

use super::{Partitions, Role, Target, Ticket};
use crate::replica::{Lookup, Party, Sequence};

/// A place in a log, with the leader epoch that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub offset: i64,
    pub leader_epoch: i32,
}

/// The part of a log that consumers may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub start: i64,
    pub high_watermark: i64,
    /// Every transaction with a record before this has ended.
    pub last_stable: i64,
}

/// What a reader may be given.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reach {
    /// A follower may answer.
    pub may_follow: bool,
    /// Nothing from the last stable offset on.
    pub is_stable: bool,
}

impl Bounds {
    pub fn end(self, is_stable: bool) -> i64 {
        if is_stable {
            self.last_stable
        } else {
            self.high_watermark
        }
    }
}

/// What a fetch finds at its offset.
pub enum Found<S> {
    Records(S),
    Nothing,
    /// The reader's log has records that this one lacks. This is where the two last agree.
    Divergence(Position),
}

impl<D: Disk, T: Ticket> Partitions<D, T> {
    /// Looks for up to about `max_bytes` of records, or with none to spare, only checks the offset.
    /// The reader says in which epoch its last record was written, or -1.
    ///
    /// An in-sync follower answers if `may_follow`, but only the leader can say that a reader is wrong.
    pub fn locate(
        &self,
        target: Target,
        reader: Position,
        max_bytes: Option<usize>,
        Reach {
            may_follow,
            is_stable,
        }: Reach,
    ) -> Result<(Bounds, Found<Step<Span>>), ResponseError> {
        let (id, partition) = self.find_replica(target)?;
        let out_of_range = match &partition.role {
            Role::Leader(_) => ResponseError::OffsetOutOfRange,
            Role::Follower(following) if may_follow && following.is_in_sync => {
                ResponseError::NotLeaderOrFollower
            }
            Role::Follower(_) => return Err(ResponseError::NotLeaderOrFollower),
        };
        let (offsets, state, offset) =
            (self.store.offsets(id), self.store.state(id), reader.offset);
        let bounds = self.bounds(id);
        if reader.leader_epoch >= 0 {
            let end =
                (state.epochs).end_of(reader.leader_epoch, partition.leader_epoch, offsets.end);
            let (leader_epoch, end) = end
                .filter(|_| offset >= offsets.start)
                .ok_or(out_of_range)?;
            if leader_epoch < reader.leader_epoch || end < offset {
                self.find_leader(target)?;
                let end = Position {
                    offset: end,
                    leader_epoch,
                };
                return Ok((bounds, Found::Divergence(end)));
            }
        }
        if !(offsets.start..=offsets.end).contains(&offset) {
            return Err(out_of_range);
        }
        let found = match max_bytes.filter(|_| offset < bounds.end(is_stable)) {
            Some(max_bytes) => {
                Found::Records((self.store).locate(id, offset, bounds.end(is_stable), max_bytes))
            }
            None => Found::Nothing,
        };
        Ok((bounds, found))
    }

    fn bounds(&self, id: LogId) -> Bounds {
        let (start, state) = (self.store.offsets(id).start, self.store.state(id));
        Bounds {
            start,
            high_watermark: state.high_watermark,
            last_stable: state.last_stable().max(start),
        }
    }

    /// Begins to find the aborted transactions among some stable offsets. Ask after finding their span
    /// and before reading it: if compaction makes the answer wrong for that span, the read fails.
    pub fn aborted(&self, key: LogKey, offsets: Range<i64>) -> Result<Lookup, ResponseError> {
        Ok(self.look_up_aborted(self.find_replica(key.into())?.0, offsets))
    }

    /// One whose marker is gone must not be listed, or it would never end for the reader.
    pub(super) fn look_up_aborted(&self, id: LogId, offsets: Range<i64>) -> Lookup {
        let (state, first) = (
            self.store.state(id),
            offsets.start.max(self.store.purged(id)),
        );
        state
            .transactions
            .look_up(first..offsets.end, state.high_watermark)
    }

    /// The producers that a replica knows, with their parts in transactions.
    pub fn producers(
        &self,
        key: LogKey,
    ) -> Result<impl Iterator<Item = (Sequence, Party)>, ResponseError> {
        let state = self.store.state(self.find_replica(key.into())?.0);
        Ok((state.producers.sequences()).map(|it| (it, state.transactions.party(it.producer.id))))
    }

    /// A copy of a span's batches.
    pub fn copy(&mut self, key: LogKey, span: &Span) -> Result<Step<Bytes>, ResponseError> {
        let (id, _) = self.find_replica(key.into())?;
        Ok(self.store.read(id, span))
    }

    /// A sealed span's batches from the one that holds `offset`, where they lie.
    pub fn open_sealed(
        &self,
        key: LogKey,
        span: &Span,
        offset: i64,
    ) -> Result<Step<FileRange<D::Handle>>, ResponseError> {
        let (id, _) = self.find_replica(key.into())?;
        Ok(self.store.open_sealed(id, span, offset))
    }

    pub fn start(&self, target: Target) -> Result<Position, ResponseError> {
        let (id, _) = self.find_leader(target)?;
        let offset = self.store.offsets(id).start;
        let written_in = self.store.state(id).epochs.epoch_at(offset);
        let leader_epoch = written_in.unwrap_or(self.served[id].leader_epoch);
        Ok(Position {
            offset,
            leader_epoch,
        })
    }

    /// The end for consumers. A new leader gives none while the last may have given a higher one
    /// (KIP-207).
    pub fn end(&self, target: Target, is_stable: bool) -> Result<Position, ResponseError> {
        let (id, leading) = self.find_leader(target)?;
        let bounds = self.bounds(id);
        if bounds.high_watermark < leading.replicas.epoch_start {
            return Err(ResponseError::OffsetNotAvailable);
        }
        Ok(Position {
            offset: bounds.end(is_stable),
            leader_epoch: self.served[id].leader_epoch,
        })
    }

    /// Whether consumers may know of the record at an offset.
    pub fn is_committed(
        &self,
        target: Target,
        offset: i64,
        is_stable: bool,
    ) -> Result<bool, ResponseError> {
        let (id, _) = self.find_leader(target)?;
        Ok(offset < self.bounds(id).end(is_stable))
    }

    /// The greatest timestamp that the log stores, which may be that of a record before its start.
    pub fn max_timestamp(&self, target: Target) -> Result<Option<i64>, ResponseError> {
        Ok(self.store.max_timestamp(self.find_leader(target)?.0))
    }

    /// Where to look next for the first record from an offset on that is at or after a time. That
    /// record may not be [committed](Self::is_committed).
    pub fn locate_time(
        &self,
        target: Target,
        timestamp_ms: i64,
        from: i64,
    ) -> Result<Option<Step<Span>>, ResponseError> {
        let (id, _) = self.find_leader(target)?;
        Ok(self.store.locate_time(id, timestamp_ms, from))
    }

    /// The latest epoch at or before the given one, and where it ends.
    pub fn end_of_epoch(
        &self,
        target: Target,
        epoch: i32,
    ) -> Result<Option<Position>, ResponseError> {
        let (id, _) = self.find_leader(target)?;
        let (current, log_end) = (self.served[id].leader_epoch, self.store.offsets(id).end);
        let end = self.store.state(id).epochs.end_of(epoch, current, log_end);
        Ok(end.map(|(leader_epoch, offset)| Position {
            offset,
            leader_epoch,
        }))
    }
}
