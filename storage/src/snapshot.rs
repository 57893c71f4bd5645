//! The logs of a stopped node, as its next start would find them. Nothing in its folder is changed.
//!
//! After a crash, acknowledged records may be only in the journals. So this runs the real recovery,
//! on a disk that only pretends to write. Its calls block.

use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};

use uuid::Uuid;

use crate::batch::{HEADER_BYTES, Header};
use crate::block::BLOCK;
use crate::disk::{File, Mode, PretendDisk};
use crate::error::Error;
use crate::layout::{LogKey, Name, Part};
use crate::log::LogState;
use crate::recovery::{Plan, Report, Rested, Topic, recover};
use crate::window::Window;

const OVERLAY_BYTES: usize = 64 << 20;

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
    /// It ends at `i64::MAX` if nothing says where.
    offsets: Range<i64>,
    /// By its checkpoint, if it has one.
    bytes: Option<u64>,
    /// Compaction may have written it.
    may_have_gaps: bool,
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
        let plan = Plan {
            root: root.to_owned(),
            shards: 1,
            journal_bytes: 64 * BLOCK as u64,
            memory_bytes: OVERLAY_BYTES,
            concurrency: 1,
            owner: &|_| 0,
            topic,
            seed: 0,
            now_ms,
        };
        let disk = PretendDisk::default();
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
        offsets: base_offset.unwrap_or(0).max(0)..i64::MAX,
        bytes: None,
        may_have_gaps: base_offset.is_none() || Part::parse(&name).is_none(),
    };
    segment.walk(&PretendDisk::default(), &mut visit).await
}

impl StoredLog {
    fn of<S>(log: Rested<S>) -> Self {
        let (active, sealed) = (&log.active, log.sealed.iter());
        let last = (Name::appended(active.base_offset), active.bytes);
        let all = Vec::from_iter(sealed.map(|it| (it.name(), it.bytes)).chain([last]));
        let ends = (all.iter().skip(1).map(|it| it.0.base_offset)).chain([active.next_offset]);
        let segments = all.iter().zip(ends).filter(|((_, bytes), _)| *bytes > 0);
        let segments = segments.map(|(&(name, bytes), end)| Segment {
            path: Part::Log.path(&log.home.folder, name),
            offsets: name.base_offset..end,
            bytes: Some(bytes.into()),
            may_have_gaps: name.edition > 0,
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
        self.segments.iter().filter_map(|it| it.bytes).sum()
    }
}

/// How far a walk over a segment has got.
struct Cursor {
    position: u64,
    next_offset: i64,
}

impl Segment {
    fn fault(&self, at: &Cursor, until: i64, what: impl ToString) -> Finding<'_> {
        Finding::Fault(Fault {
            path: &self.path,
            position: at.position,
            offsets: at.next_offset..until,
            what: what.to_string(),
        })
    }

    async fn walk<T>(
        &self,
        disk: &PretendDisk,
        visit: &mut impl FnMut(Finding<'_>) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        let mut at = Cursor {
            position: 0,
            next_offset: self.offsets.start,
        };
        let walked = self.walk_from(disk, &mut at, visit).await;
        walked.unwrap_or_else(|error| visit(self.fault(&at, self.offsets.end, error)))
    }

    async fn walk_from<T>(
        &self,
        disk: &PretendDisk,
        at: &mut Cursor,
        visit: &mut impl FnMut(Finding<'_>) -> ControlFlow<T>,
    ) -> Result<ControlFlow<T>, Error> {
        let file = File::open(disk, self.path.clone(), Mode::BUFFERED).await?;
        let mut window = Window::over(file).await?;
        let end = self.bytes.unwrap_or(window.file_bytes);
        window.file_bytes = window.file_bytes.min(end).min(u32::MAX.into());
        while at.position < end {
            let (found, is_blank) = self.next_batch(&mut window, at).await?;
            let flow = match found {
                Some((position, header)) if position == at.position => {
                    let batch = window.get(position, header.total_bytes()).await?;
                    (at.position, at.next_offset) =
                        (position + header.total_bytes() as u64, header.next_offset());
                    visit(Finding::Batch(&header, batch.expect("just checked")))
                }
                Some((position, header)) => {
                    let flow = visit(self.fault(at, header.base_offset(), "a batch is broken"));
                    (at.position, at.next_offset) = (position, header.base_offset());
                    flow
                }
                None if is_blank && self.bytes.is_none() && at.position > 0 => break,
                None => {
                    let what = match window.file_bytes < end {
                        true => "the file ends early",
                        false if is_blank => "there are only zeroes",
                        false => "a batch is broken",
                    };
                    return Ok(visit(self.fault(at, self.offsets.end, what)));
                }
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The first sound batch from the cursor on, and whether only zeroes were passed over.
    async fn next_batch(
        &self,
        window: &mut Window<PretendDisk>,
        at: &Cursor,
    ) -> Result<(Option<(u64, Header)>, bool), Error> {
        let mut is_blank = true;
        for position in at.position..window.file_bytes {
            let Some(front) = window.get(position, HEADER_BYTES).await? else {
                break;
            };
            is_blank &= front[if position == at.position {
                0
            } else {
                HEADER_BYTES - 1
            }..]
                .iter()
                .all(|byte| *byte == 0);
            let Some(header) = window
                .batch(position as u32, at.next_offset..self.offsets.end)
                .await?
            else {
                continue;
            };
            let following = window
                .get(position + header.total_bytes() as u64, HEADER_BYTES)
                .await?;
            if self.is_in_place(&header, following.and_then(Header::peek), at, position) {
                return Ok((Some((position, header)), is_blank));
            }
        }
        Ok((None, is_blank))
    }

    /// A base offset lies outside the checksum, so its neighbours are all that vouch for it.
    fn is_in_place(
        &self,
        header: &Header,
        following: Option<&Header>,
        at: &Cursor,
        position: u64,
    ) -> bool {
        let (base, span) = (
            header.base_offset(),
            i64::from(header.last_offset_delta()) + 1,
        );
        let Some(end) = base
            .checked_add(span)
            .filter(|end| *end <= self.offsets.end)
        else {
            return false;
        };
        match (self.may_have_gaps, position == at.position) {
            (false, true) => base == at.next_offset,
            (false, false) => base > at.next_offset,
            // If the next would fit after this one but for the gap, it is the gap that is false.
            (true, _) => {
                following.is_none_or(|it| !(at.next_offset + span..end).contains(&it.base_offset()))
            }
        }
    }
}
