//! The logs of a stopped node, as its next start would find them. Nothing in its folder is changed.
//!
//! After a crash, acknowledged records may be only in the journals. So this runs the real recovery,
//! on a disk that only pretends to write. Its calls block.

use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};

use uuid::Uuid;

use crate::batch::Header;
use crate::damage::outline::{ANY_OFFSET, EpochStarts, Outline};
use crate::damage::walk::{self, Cause, Piece, Walk};
use crate::disk::{File, Mode, PretendDisk};
use crate::error::Error;
use crate::index::file::Point;
use crate::layout::{LogKey, Name, Part};
use crate::log::LogState;
use crate::recovery::{Plan, Report, Rested, Topic, recover, salvage};
use crate::window::Window;

pub struct Snapshot {
    disk: PretendDisk,
    /// In order of key.
    pub logs: Vec<StoredLog>,
    pub report: Report,
}

pub struct StoredLog {
    pub key: LogKey,
    /// Those that may be read. The first segment may begin before them.
    pub offsets: Range<i64>,
    segments: Vec<Segment>,
}

struct Segment {
    path: PathBuf,
    /// It ends at [`ANY_OFFSET`] if nothing says where.
    offsets: Range<i64>,
    /// By its checkpoint, if it has one.
    bytes: Option<u32>,
    /// Compaction may have written it.
    may_have_gaps: bool,
    epochs: EpochStarts,
}

/// What a walk over a log comes to.
pub enum Finding<'a> {
    /// One that is whole, in its place, and true to its checksum.
    Batch(&'a Header, &'a [u8]),
    Fault(Fault<'a>),
}

/// A stretch of a segment that is not as it was written.
#[derive(Debug)]
pub struct Fault<'a> {
    pub path: &'a Path,
    pub position: u64,
    /// Those that the stretch may have held.
    pub offsets: Range<i64>,
    pub what: String,
}

impl Snapshot {
    /// Fails as a start would. The caller keeps brokers out of the folder.
    pub async fn take<S: LogState>(
        root: &Path,
        topic: &dyn Fn(Uuid) -> Topic,
        now_ms: i64,
    ) -> Result<Self, Error> {
        let (disk, plan) = (
            PretendDisk::default(),
            Plan::offline(root, topic, 0, now_ms),
        );
        let (handovers, report) = recover::<_, S>(&disk, &plan).await?;
        let rested = handovers.into_iter().flat_map(|handover| handover.logs);
        let mut logs = Vec::from_iter(rested.map(StoredLog::of));
        logs.sort_by_key(|log| log.key);
        Ok(Self { disk, logs, report })
    }

    /// Reads every segment of `log` that reaches `from`, and goes on after a fault.
    pub async fn walk<T>(
        &self,
        log: &StoredLog,
        from: i64,
        mut visit: impl FnMut(Finding<'_>) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        for segment in log.segments.iter().filter(|it| it.offsets.end > from) {
            segment.walk(&self.disk, &mut visit).await?;
        }
        ControlFlow::Continue(())
    }
}

/// The damage that a [`salvage`] would pass over, or the error that it would end in.
pub async fn rehearse_salvage<S: LogState>(plan: &Plan<'_>) -> Result<Vec<String>, Error> {
    let (_, report) = salvage::<_, S>(&PretendDisk::default(), plan).await?;
    Ok(report.salvaged)
}

/// Reads one `.log` file by itself, up to its end or to the zeroes that are reserved there.
pub async fn walk_segment<T>(
    path: &Path,
    mut visit: impl FnMut(Finding<'_>) -> ControlFlow<T>,
) -> ControlFlow<T> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let base_offset = name
        .split('.')
        .next()
        .filter(|it| it.len() == 20)
        .and_then(|it| it.parse().ok());
    let segment = Segment {
        path: path.to_owned(),
        offsets: base_offset.unwrap_or(0).max(0)..ANY_OFFSET,
        bytes: None,
        may_have_gaps: base_offset.is_none() || Part::parse(&name).is_none(),
        epochs: Vec::new(),
    };
    segment.walk(&PretendDisk::default(), &mut visit).await
}

impl StoredLog {
    fn of<S: LogState>(log: Rested<S>) -> Self {
        let (active, sealed) = (&log.active, log.sealed.iter());
        let last = (Name::appended(active.base_offset), active.bytes);
        let all = Vec::from_iter(sealed.map(|it| (it.name(), it.bytes)).chain([last]));
        let ends = (all.iter().skip(1).map(|it| it.0.base_offset)).chain([active.next_offset]);
        let segments = all.iter().zip(ends).filter(|((_, bytes), _)| *bytes > 0);
        let segments = segments.map(|(&(name, bytes), end)| Segment {
            path: Part::Log.path(&log.home.folder, name),
            offsets: name.base_offset..end,
            bytes: Some(bytes),
            may_have_gaps: name.may_have_gaps(),
            epochs: log.state.epoch_starts(name.base_offset..end),
        });
        Self {
            key: log.home.key,
            offsets: log.upkeep.start..active.next_offset,
            segments: segments.collect(),
        }
    }

    pub fn segment_count(&self) -> usize {
        self.segments.len()
    }

    pub fn bytes(&self) -> u64 {
        (self
            .segments
            .iter()
            .filter_map(|it| it.bytes)
            .map(u64::from))
        .sum()
    }
}

impl Segment {
    async fn walk<T>(
        &self,
        disk: &PretendDisk,
        visit: &mut impl FnMut(Finding<'_>) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        let mut at = Point {
            key: self.offsets.start,
            position: 0,
        };
        let walked = self.walk_from(disk, &mut at, visit).await;
        walked.unwrap_or_else(|error| visit(self.fault(at, self.offsets.end, error)))
    }

    async fn walk_from<T>(
        &self,
        disk: &PretendDisk,
        at: &mut Point,
        visit: &mut impl FnMut(Finding<'_>) -> ControlFlow<T>,
    ) -> Result<ControlFlow<T>, Error> {
        let file = File::open(disk, self.path.clone(), Mode::BUFFERED).await?;
        let window = Window::over(file).await?.tolerant();
        let file_bytes = u32::try_from(window.file_bytes).unwrap_or(u32::MAX);
        let end = Point {
            key: self.offsets.end,
            position: self.bytes.unwrap_or(file_bytes),
        };
        let outline = Outline {
            end,
            may_have_gaps: self.may_have_gaps,
            epochs: self.epochs.clone(),
        };
        let mut walk = Walk::over(window, *at, outline);
        while let Some(piece) = walk.next().await? {
            // A file by itself may end in reserved zeroes, or in the start of a header.
            let is_reserved = |fault: &walk::Fault| {
                let is_rest = fault.end == end && fault.start.position > 0 && self.bytes.is_none();
                is_rest && fault.cause == Cause::Zeroes
            };
            let flow = match (piece.fault(), piece) {
                (Some(fault), _) if is_reserved(&fault) => break,
                (Some(fault), _) => visit(self.fault(fault.start, fault.end.key, fault.cause)),
                (None, Piece::Batch(Point { position, .. }, header)) => {
                    let batch = walk.bytes(position..walk.at.position).await?;
                    visit(Finding::Batch(&header, batch.expect("just checked")))
                }
                (None, Piece::Fault(_)) => unreachable!("it is a fault"),
            };
            if flow.is_break() {
                return Ok(flow);
            }
            *at = walk.at;
        }
        Ok(ControlFlow::Continue(()))
    }

    fn fault(&self, at: Point, until: i64, what: impl ToString) -> Finding<'_> {
        Finding::Fault(Fault {
            path: &self.path,
            position: at.position.into(),
            offsets: at.key..until,
            what: what.to_string(),
        })
    }
}
