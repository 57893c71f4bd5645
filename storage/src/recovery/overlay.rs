//! Lays journal records over their segments.
//!
//! Only blocks that differ from the journal are written. Such a block never reached the disk whole,
//! so nothing else in it was acknowledged, and tearing it again harms nothing. A block that agrees
//! may hold acknowledged bytes that bypassed the journal, and is left alone.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::Tolerance;
use crate::block::{BLOCK, Blocks, floor};
use crate::disk::{Disk, File, Flush};
use crate::error::Error;
use crate::files::{Files, Home, SegmentFiles};
use crate::journal::Record;
use crate::layout::LogKey;
use crate::log::write;

/// A stretch takes no more records once it is this long.
const STRETCH_BYTES: usize = 256 << 10;

/// Bytes that lie side by side in a segment.
struct Stretch {
    position: u32,
    bytes: Vec<u8>,
}

#[derive(Default)]
struct Layer {
    /// How much of the segment its checkpoint says is in the file.
    synced: u32,
    stretches: Vec<Stretch>,
}

#[derive(Default)]
pub(super) struct Overlay {
    segments: BTreeMap<(LogKey, i64), Layer>,
    bytes: usize,
}

impl Overlay {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes a record, but for the blocks before `synced`, which the segment is known to have.
    pub fn add(&mut self, record: &Record<'_>, synced: u32) {
        let layer = (self.segments.entry((record.key, record.segment))).or_default();
        layer.synced = synced;
        let stretches = &mut layer.stretches;
        let mut start = record.position.max(floor(synced));
        let last =
            (stretches.last()).map_or(0..0, |s| s.position..s.position + s.bytes.len() as u32);
        if last.contains(&start) {
            // A tail that was carried forward repeats bytes that are here already.
            start = last.end;
        }
        let is_adjacent = last.end == start;
        let skipped = (start - record.position) as usize;
        let Some(bytes) = record.bytes.get(skipped..).filter(|rest| !rest.is_empty()) else {
            return;
        };
        match stretches.last_mut() {
            Some(last) if is_adjacent && last.bytes.len() < STRETCH_BYTES => {
                self.bytes -= last.bytes.capacity();
                last.bytes.extend_from_slice(bytes);
                self.bytes += last.bytes.capacity();
            }
            _ => {
                self.bytes += bytes.len() + size_of::<Stretch>();
                stretches.push(Stretch {
                    position: start,
                    bytes: bytes.to_vec(),
                });
            }
        }
    }

    /// Writes all that was taken, without syncing it.
    pub async fn apply<D: Disk>(
        self,
        files: &Files<D>,
        concurrency: usize,
        home: impl Fn(LogKey) -> Home,
        damage: &Tolerance,
    ) -> Result<(), Error> {
        let segments = (self.segments.into_iter()).filter(|(_, layer)| !layer.stretches.is_empty());
        stream::iter(segments)
            .map(|((key, base_offset), layer)| {
                let segment = SegmentFiles::new(files, &home(key), base_offset);
                async move {
                    let file = write::create(&segment).await?;
                    // Writing past a file that has lost its end would hide the loss behind zeroes.
                    damage
                        .pass(file.check_length(file.len().await?, floor(layer.synced).into()))?;
                    for stretch in layer.stretches {
                        stretch.lay_over(&file).await?;
                    }
                    Ok(())
                }
            })
            .buffer_unordered(concurrency)
            .try_collect()
            .await
    }
}

impl Stretch {
    async fn lay_over<D: Disk>(&self, file: &File<D>) -> Result<(), Error> {
        let first = floor(self.position);
        let start = (self.position - first) as usize;
        let end = start + self.bytes.len();
        let (mut blocks, filled) = file.read(first.into(), end).await?;
        blocks[filled..].fill(0);

        let mut differs = Vec::new();
        for block in (0..end).step_by(BLOCK) {
            let ours = block.max(start)..end.min(block + BLOCK);
            let journalled = &self.bytes[ours.start - start..ours.end - start];
            differs.push(ours.end > filled || blocks[ours.clone()] != *journalled);
            blocks[ours].copy_from_slice(journalled);
        }
        // Whatever follows in the last block is either later in the journal or stale.
        blocks[end..].fill(0);

        let mut at = 0;
        for run in differs.chunk_by(|a, b| a == b) {
            let len = run.len() * BLOCK;
            if run[0] {
                let mut part = Blocks::holding(len);
                part.copy_from_slice(&blocks[at..at + len]);
                (file.write(u64::from(first) + at as u64, part, Flush::Later)).await?;
            }
            at += len;
        }
        Ok(())
    }
}
