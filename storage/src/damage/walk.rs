//! Goes through a segment's batches in order, and past whatever is not a sound batch in its place.
//!
//! A fault is as short as can be shown, and ends where sound batches go on. So the offsets between
//! its two ends are exactly those that cannot be read.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use super::outline::Outline;
use crate::batch::{HEADER_BYTES, Header};
use crate::disk::{Disk, File, Mode};
use crate::error::Error;
use crate::files::SegmentFiles;
use crate::index::file::Point;
use crate::layout::Part;
use crate::window::Window;

/// Why a stretch of a segment has no records to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Broken,
    Zeroes,
    Short,
    Missing,
    Unreadable,
    /// A batch and its index entry differ on its offset. Only another replica can say which is right.
    Disputed,
    /// It is a sound batch that [stands for](crate::batch::lost) lost ones.
    Lost,
}

impl Cause {
    /// Whether the bytes may be whole, and only out of reach for now.
    pub(crate) fn may_pass(self) -> bool {
        self == Self::Unreadable
    }

    fn words(self) -> &'static str {
        match self {
            Self::Broken => "a batch is broken",
            Self::Zeroes => "there are only zeroes",
            Self::Short => "the file ends early",
            Self::Missing => "the file is missing",
            Self::Unreadable => "the disk cannot read it",
            Self::Disputed => "a batch is not at the offset that the index has for it",
            Self::Lost => "they were damaged earlier, and no replica had them",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub start: Point,
    pub end: Point,
    pub cause: Cause,
}

impl Fault {
    pub fn offsets(&self) -> Range<i64> {
        self.start.key..self.end.key
    }

    pub fn positions(&self) -> Range<u32> {
        self.start.position..self.end.position
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.start.position <= other.start.position && other.end.position <= self.end.position
    }

    pub fn error(&self, path: &Path) -> Error {
        Error::unsound(path, self.start.position, self.cause.words())
    }
}

pub(crate) enum Piece {
    /// With where the last piece ended, which is its position.
    Batch(Point, Header),
    Fault(Fault),
}

impl Piece {
    /// A batch that stands for lost ones counts too. Like any fault it takes in the gap before it, since
    /// the sound batches there are read up to its start.
    pub fn fault(&self) -> Option<Fault> {
        match *self {
            Self::Fault(fault) => Some(fault),
            Self::Batch(start, header) => header.is_lost().then(|| Fault {
                start,
                end: start.after(&header),
                cause: Cause::Lost,
            }),
        }
    }
}

pub(crate) struct Walk<D: Disk> {
    /// Or why there is no file to read.
    window: Result<Window<D>, Cause>,
    pub outline: Outline,
    /// Where the last piece ended.
    pub at: Point,
}

impl<D: Disk> Walk<D> {
    /// One that ends with an error if the disk gives one.
    pub fn over(mut window: Window<D>, at: Point, outline: Outline) -> Self {
        window.file_bytes = window.file_bytes.min(outline.end.position.into());
        Self {
            window: Ok(window),
            outline,
            at,
        }
    }

    /// One that takes the disk's errors for faults. Its descriptor is its own, so that a scrub
    /// neither pushes others out of the cache nor leaves any open.
    pub async fn of(segment: &SegmentFiles<D>, at: Point, outline: Outline) -> Result<Self, Error> {
        let (disk, path) = (segment.files.disk(), segment.path(Part::Log));
        let opened =
            async { Window::over(File::open(disk, path, Mode::DIRECT.read_only()).await?).await };
        let cause = match opened.await {
            Ok(window) => return Ok(Self::over(window.in_pieces().tolerant(), at, outline)),
            Err(error) if error.is_shortage() => return Err(error),
            Err(error) if error.is_not_found() => Cause::Missing,
            Err(_) => Cause::Unreadable,
        };
        Ok(Self {
            window: Err(cause),
            outline,
            at,
        })
    }

    /// Bytes of the file, if it has them.
    pub async fn bytes(&mut self, range: Range<u32>) -> Result<Option<&[u8]>, Error> {
        match &mut self.window {
            Ok(window) => window.get(range.start.into(), range.len()).await,
            Err(_) => Ok(None),
        }
    }

    pub async fn next(&mut self) -> Result<Option<Piece>, Error> {
        let (start, outline) = (self.at, &self.outline);
        if start.position >= outline.end.position {
            return Ok(None);
        }
        let (end, cause) = match &mut self.window {
            Err(cause) => (outline.end, *cause),
            Ok(window) => {
                let mut search = Search { window, outline };
                match search.judge(start).await? {
                    Ok(header) => {
                        self.at = start.after(&header);
                        return Ok(Some(Piece::Batch(start, header)));
                    }
                    Err(doubt) => search.end_of_fault(start, doubt).await?,
                }
            }
        };
        self.at = end;
        Ok(Some(Piece::Fault(Fault { start, end, cause })))
    }
}

/// What is wrong where a batch should start.
#[derive(Clone, Copy)]
enum Doubt {
    NoHeader,
    /// It has this header, which may be the damaged part.
    Batch(Header),
    /// Its offsets overlap those of the batch at this position, and either may be the wrong one.
    Pair(u64),
}

struct Search<'a, D: Disk> {
    window: &'a mut Window<D>,
    outline: &'a Outline,
}

impl<D: Disk> Search<'_, D> {
    async fn judge(&mut self, at: Point) -> Result<Result<Header, Doubt>, Error> {
        let position = at.position.into();
        let Some(header) = self.window.header(position).await? else {
            return Ok(Err(Doubt::NoHeader));
        };
        if !self.outline.admits(&header, at)
            || !self.window.checksum_holds(position, &header).await?
        {
            return Ok(Err(Doubt::Batch(header)));
        }
        // After a gap, only the following batches vouch for an offset.
        let gap = header.base_offset() - at.key;
        let overlapped = header.next_offset() - gap..header.next_offset();
        let second = position + header.total_bytes() as u64;
        let following = match gap {
            0 => None,
            _ => self.window.header(second).await?,
        };
        let Some(following) = following.filter(|it| overlapped.contains(&it.base_offset())) else {
            return Ok(Ok(header));
        };
        let third = second + following.total_bytes() as u64;
        Ok(Err(match self.window.header(third).await? {
            Some(third) if overlapped.contains(&third.base_offset()) => Doubt::Batch(header),
            _ => Doubt::Pair(second),
        }))
    }

    async fn end_of_fault(&mut self, start: Point, doubt: Doubt) -> Result<(Point, Cause), Error> {
        let position = u64::from(start.position);
        let (found, is_blank) = match doubt {
            Doubt::NoHeader => self.scan(start, position).await?,
            Doubt::Pair(second) => (self.scan(start, second + 1).await?.0, false),
            Doubt::Batch(header) => match self.hop(start, &header).await? {
                None => self.scan(start, position).await?,
                found => (found, false),
            },
        };
        let end = found.unwrap_or(self.outline.end);
        let cause = if self.window.has_failed_in(position..end.position.into()) {
            Cause::Unreadable
        } else if self.window.file_bytes < end.position.into() {
            Cause::Short
        } else if is_blank {
            Cause::Zeroes
        } else {
            Cause::Broken
        };
        Ok((end, cause))
    }

    /// Where a damaged batch says that it ends, if what stands there bears that out. A record may hold
    /// bytes that look like a batch, which this passes over.
    async fn hop(&mut self, start: Point, damaged: &Header) -> Result<Option<Point>, Error> {
        let position = u64::from(start.position) + damaged.total_bytes() as u64;
        let Some(header) = self.window.header(position).await? else {
            return Ok(None);
        };
        let (key, position) = (header.base_offset(), position as u32);
        let follows = self.outline.may_follow(damaged.base_offset(), start.key)
            && key == damaged.next_offset()
            && (start.key + 1..self.outline.end.key).contains(&key);
        let end = Point { key, position };
        Ok((follows || self.goes_on(start, end, &header).await?).then_some(end))
    }

    /// Looks at every position from one on. Also says whether it passed only zeroes.
    async fn scan(&mut self, start: Point, mut from: u64) -> Result<(Option<Point>, bool), Error> {
        let mut is_blank = true;
        while let Some(bytes) = self.window.at_least(from, HEADER_BYTES).await? {
            let is_later = |header: &&Header| header.base_offset() > start.key;
            let places = bytes.len() - HEADER_BYTES + 1;
            let found = (0..places).find_map(|at| {
                let header = Header::peek(&bytes[at..]).filter(is_later)?;
                Some((at, *header))
            });
            let passed = &bytes[..found.map_or(bytes.len(), |(at, _)| at)];
            is_blank &= passed.iter().all(|byte| *byte == 0);
            let Some((at, header)) = found else {
                from += places as u64;
                continue;
            };
            let end = Point {
                key: header.base_offset(),
                position: (from + at as u64) as u32,
            };
            if self.goes_on(start, end, &header).await? {
                return Ok((Some(end), is_blank));
            }
            (from, is_blank) = (u64::from(end.position) + 1, false);
        }
        Ok((None, is_blank))
    }

    /// Whether a fault may end where this header stands: its batch is sound, and the next does not
    /// gainsay it.
    async fn goes_on(&mut self, start: Point, end: Point, header: &Header) -> Result<bool, Error> {
        if end.key <= start.key
            || end.position <= start.position
            || !self.outline.admits(header, end)
            || !(self.window.checksum_holds(end.position.into(), header)).await?
        {
            return Ok(false);
        }
        let next = end.after(header);
        let following = self.window.header(next.position.into()).await?;
        Ok(following.is_none_or(|it| self.outline.may_follow(it.base_offset(), next.key)))
    }
}
