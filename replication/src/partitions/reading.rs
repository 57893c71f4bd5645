//! A read of batches that is driven by polling, for the shard's own use.

use std::ops::Range;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use dhara_storage::disk::Disk;
use dhara_storage::{Error, LogId, Span, Step, Store};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::replica::ReplicaState;

enum Stage {
    Located(Span),
    Copied(Bytes),
}

pub(super) struct Reading {
    id: LogId,
    io: LocalBoxFuture<'static, Result<Stage, Error>>,
}

fn start<V: 'static>(
    step: Step<V>,
    stage: fn(V) -> Stage,
) -> LocalBoxFuture<'static, Result<Stage, Error>> {
    match step {
        Step::Ready(value) => Box::pin(std::future::ready(Ok(stage(value)))),
        Step::Later(io) => Box::pin(io.map(move |result| result.map(stage))),
    }
}

impl Reading {
    /// From about the batch that holds `offset`, which is stored and committed.
    pub fn new<D: Disk>(
        store: &Store<D, ReplicaState>,
        id: LogId,
        offset: i64,
        max_bytes: usize,
    ) -> Self {
        Self::up_to(store, id, offset..store.state(id).high_watermark, max_bytes)
    }

    /// The same with another bound.
    pub fn up_to<D: Disk>(
        store: &Store<D, ReplicaState>,
        id: LogId,
        offsets: Range<i64>,
        max_bytes: usize,
    ) -> Self {
        let step = store.locate(id, offsets.start, offsets.end, max_bytes);
        Self {
            id,
            io: start(step, Stage::Located),
        }
    }

    /// The log must still be there.
    pub fn poll<D: Disk>(
        &mut self,
        store: &mut Store<D, ReplicaState>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Bytes, Error>> {
        loop {
            match ready!(self.io.poll_unpin(cx))? {
                Stage::Located(span) => self.io = start(store.read(self.id, &span), Stage::Copied),
                Stage::Copied(bytes) => return Poll::Ready(Ok(bytes)),
            }
        }
    }
}
