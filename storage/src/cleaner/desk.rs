//! What a compaction or a repair shares with the store that polls it: its requests, and its pace.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;

use crate::damage::walk::Fault;
use crate::error::{During, Error};
use crate::files::Permit;
use crate::layout::Name;
use crate::log::sealed::Sealed;

/// Work is counted in rough nanoseconds, since this has no clock. So much is done without a break.
const SLICE: usize = 150_000;
/// The cost of one turn of a short loop.
pub(super) const STEP: usize = 8;
/// The cost of hashing or moving a short record.
pub(super) const RECORD: usize = 80;

pub(crate) enum Request {
    /// For a name for a new segment, which is given once a checkpoint has it.
    Draft { base_offset: i64 },
    /// The new segment is durable, and stands for those up to `end`. It lacks tombstones before
    /// `purged`.
    Replace {
        segment: Sealed,
        end: i64,
        purged: i64,
    },
    /// It has met damage in a segment.
    Repair(Name, Fault),
    /// For another replica's batches. The answer is left in [`Desk::supply`].
    Copy { offsets: Range<i64>, cleaned: i64 },
}

/// Records that a repair needs from another replica.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Want {
    /// Names it among those of its store.
    pub serial: u64,
    pub offsets: Range<i64>,
    /// The replica must have been compacted this far.
    pub cleaned: i64,
}

/// What the other replicas have for a [`Want`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Supply {
    /// Sound batches from the first offset on, of a log that lacks tombstones before `purged`.
    Batches { bytes: Bytes, purged: i64 },
    /// Every one has answered, and none has a record from the first offset up to this one.
    Nothing { until: i64 },
    /// One that may have them has not answered.
    Unknown,
}

pub(crate) struct Desk {
    pub permit: Rc<Permit>,
    pub requests: RefCell<Vec<Request>>,
    pub draft: Cell<Option<Name>>,
    pub supply: RefCell<Option<Supply>>,
    pub read_bytes: Cell<u64>,
    pub written_bytes: Cell<u64>,
    /// The disk space that appends may still take.
    pub spare_bytes: Cell<u64>,
    spent: Cell<usize>,
}

impl Desk {
    pub fn new(permit: Rc<Permit>) -> Rc<Self> {
        Rc::new(Self {
            permit,
            requests: RefCell::default(),
            draft: Cell::new(None),
            supply: RefCell::default(),
            read_bytes: Cell::new(0),
            written_bytes: Cell::new(0),
            spare_bytes: Cell::new(u64::MAX),
            spent: Cell::new(0),
        })
    }

    /// Counts some work, and gives way if that ends a slice.
    #[inline]
    pub(super) async fn spend(&self, cost: usize) -> Result<(), Error> {
        self.spent.update(|spent| spent + cost);
        if self.spent.get() < SLICE {
            return Ok(());
        }
        self.spent.set(0);
        futures_lite::future::yield_now().await;
        self.permit.check()
    }

    /// A file may grow only while as much again is spare, so that it never stops appends.
    pub(super) fn check_space(&self, path: &Path, bytes: u64) -> Result<(), Error> {
        match bytes <= self.spare_bytes.get() {
            true => Ok(()),
            false => Err(io::Error::from_raw_os_error(libc::ENOSPC)).during("extend", path),
        }
    }

    pub(super) fn ask(&self, request: Request) -> Result<(), Error> {
        self.permit.check()?;
        self.requests.borrow_mut().push(request);
        Ok(())
    }

    /// The store polls again after each checkpoint.
    pub(super) async fn draft(&self, base_offset: i64) -> Result<Name, Error> {
        self.ask(Request::Draft { base_offset })?;
        self.draft.set(None);
        self.wait_for(|| self.draft.get()).await
    }

    pub(super) async fn copy(&self, offsets: Range<i64>, cleaned: i64) -> Result<Supply, Error> {
        self.ask(Request::Copy { offsets, cleaned })?;
        self.wait_for(|| self.supply.take()).await
    }

    async fn wait_for<T>(&self, answer: impl Fn() -> Option<T>) -> Result<T, Error> {
        poll_fn(|_| {
            self.permit.check()?;
            answer().map_or(Poll::Pending, |answer| Poll::Ready(Ok(answer)))
        })
        .await
    }
}
