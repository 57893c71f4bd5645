//! Reads a journal's frames back in order, and tells a torn end from damage.

use super::{Lsn, MAX_FRAME_BYTES};
use crate::block::BLOCK;
use crate::disk::Disk;
use crate::error::Error;
use crate::frame::{self, Header};
use crate::window::Window;

/// How far past a broken frame to look for proof that it had been durable.
const LOOK_AHEAD_BYTES: u64 = 2 * MAX_FRAME_BYTES as u64;

pub(crate) struct Replay<D: Disk> {
    window: Window<D>,
    salt: u64,
    ring_bytes: u64,
    next: Lsn,
}

impl<D: Disk> Replay<D> {
    pub fn new(window: Window<D>, salt: u64, ring_bytes: u64, from: Lsn) -> Result<Self, Error> {
        if window.file_bytes < ring_bytes {
            let (path, end) = (&window.file.path, window.file_bytes);
            return Err(Error::damaged(path, end, "the journal ends early"));
        }
        Ok(Self {
            window,
            salt,
            ring_bytes,
            next: from,
        })
    }

    /// Gives the next frame's payload to `visit`, or says that the journal has ended.
    pub async fn next(&mut self, visit: impl FnOnce(&[u8])) -> Result<bool, Error> {
        let (lsn, position) = (self.next, self.next.0 % self.ring_bytes);
        if let Some(header) = self.header(lsn.0).await?
            && header.label().place == lsn.0
            && let Some(bytes) = self.window.get(position, header.frame_bytes()).await?
            && let Some(payload) = header.payload(bytes)
        {
            visit(payload);
            self.next = Lsn(lsn.0 + header.frame_bytes() as u64).next_frame(self.ring_bytes);
            return Ok(true);
        }
        for ahead in (0..LOOK_AHEAD_BYTES.min(self.ring_bytes)).step_by(BLOCK) {
            if (self.header(lsn.0 + ahead).await?).is_some_and(|later| later.label().mark > lsn.0) {
                let what = "a journal frame that was durable is broken";
                return Err(Error::damaged(&self.window.file.path, position, what));
            }
        }
        Ok(false)
    }

    /// The header of this run that stands where `place` falls in the ring, from any lap.
    async fn header(&mut self, place: u64) -> Result<Option<Header>, Error> {
        let bytes = (self.window).get(place % self.ring_bytes, frame::HEADER_BYTES);
        let header = bytes.await?.and_then(Header::parse);
        Ok(header.filter(|header| header.label().salt == self.salt))
    }
}
