//! A partition of `__consumer_offsets` in memory.

use std::task::{Context, Poll};

use bytes::Bytes;
use dhara_replication::partitions::{Lead, Now, OwnLogs};
use dhara_storage::batch::{Builder, Codec, Header, Marker, visit_records};
use dhara_storage::{Error, LogKey};

use super::LOG;

#[derive(Default)]
pub struct Log {
    pub epoch: i32,
    /// Each with its first offset.
    pub batches: Vec<(i64, Vec<u8>)>,
    pub end: i64,
    pub high_watermark: i64,
    pub lacks_replicas: bool,
    pub lacks_room: bool,
    pub marker: Option<Marker>,
}

impl OwnLogs for Log {
    fn lead(&self, _: LogKey) -> Option<Lead> {
        let Self {
            epoch,
            end,
            high_watermark,
            ..
        } = *self;
        Some(Lead {
            epoch,
            start: 0,
            purged: 0,
            end,
            high_watermark,
            can_commit: !self.lacks_replicas,
        })
    }

    fn append(&mut self, _: LogKey, batch: &[u8], _: Now) -> bool {
        if !self.lacks_room {
            let mut batch = batch.to_vec();
            batch[..8].copy_from_slice(&self.end.to_be_bytes());
            let next = Header::peek(&batch).unwrap().next_offset();
            self.batches
                .push((std::mem::replace(&mut self.end, next), batch));
        }
        !self.lacks_room
    }

    fn append_marker(&mut self, key: LogKey, now: Now) -> Option<Marker> {
        let marker = self.marker.take()?;
        self.append(key, &marker.encode(0, &[]), now)
            .then_some(marker)
    }

    fn poll_read(
        &mut self,
        _: LogKey,
        offset: i64,
        _: &mut Context<'_>,
    ) -> Poll<Result<Bytes, Error>> {
        let at = self.batches.partition_point(|(first, _)| *first <= offset) - 1;
        let committed = self.batches[at.saturating_sub(1)..]
            .iter()
            .take_while(|it| it.0 < self.high_watermark);
        Poll::Ready(Ok(committed.take(50).flat_map(|it| it.1.clone()).collect()))
    }
}

impl Log {
    /// Keeps the last record of each key, and no tombstone.
    pub fn compact(&mut self) {
        let mut records = Vec::new();
        for (_, batch) in std::mem::take(&mut self.batches) {
            let visited = visit_records(&batch, 0, |it| {
                let (key, mut alone) = (it.key.unwrap().to_vec(), Builder::new(Codec::None));
                alone.push_with_headers(0, it.key, it.value, &Vec::from_iter(it.headers));
                records.retain(|(other, _)| *other != key);
                records.extend(it.value.map(|_| (key, alone.finish())));
                std::ops::ControlFlow::<()>::Continue(())
            });
            visited.unwrap();
        }
        (self.end, self.lacks_room) = (0, false);
        records
            .iter()
            .for_each(|(_, batch)| assert!(self.append(LOG, batch, Now::default())));
        self.high_watermark = self.end;
    }
}
