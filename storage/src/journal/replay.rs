//! Reads a journal's frames back in order, and tells a torn end from damage.
//!
//! A broken frame is damage if a later frame or a voucher says that it was durable, or if one flipped
//! bit explains it.

use super::{Lsn, MAX_FRAME_BYTES, records};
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
    pub fn new(window: Window<D>, salt: u64, ring_bytes: u64, from: Lsn) -> Self {
        Self {
            window,
            salt,
            ring_bytes,
            next: from,
        }
    }

    /// Fails if the file lacks a part of the ring, or a part that was read was unreadable. What is
    /// lacking may have been the journal's end, so nothing else shows the loss.
    pub fn check_whole(&self) -> Result<(), Error> {
        let (path, end) = (&self.window.file.path, self.window.file_bytes);
        if end < self.ring_bytes {
            return Err(Error::damaged(path, end, "the journal ends early"));
        }
        match self.window.first_failure() {
            Some(position) => Err(Error::damaged(path, position, "the disk cannot read it")),
            None => Ok(()),
        }
    }

    /// Gives the next frame's payload to `visit`, or says that the journal has ended.
    pub async fn next(&mut self, visit: impl FnOnce(&[u8])) -> Result<bool, Error> {
        let (lsn, position) = (self.next, self.next.0 % self.ring_bytes);
        let has_flipped_bit = match self.header(lsn.0).await? {
            Some(header) if header.label().place == lsn.0 => {
                let bytes = self.window.get(position, header.frame_bytes()).await?;
                let bytes = bytes.unwrap_or_default();
                if let Some(payload) = header.payload(bytes) {
                    if !records(payload).all(|record| record.is_sound()) {
                        let what = "a journal frame makes no sense";
                        return Err(Error::damaged(&self.window.file.path, position, what));
                    }
                    visit(payload);
                    self.next = Lsn(lsn.0 + bytes.len() as u64).next_frame(self.ring_bytes);
                    return Ok(true);
                }
                header.has_flipped_bit(bytes)
            }
            _ => self.has_flipped_header().await?,
        };
        let is_vouched = |header: &Header| header.label().mark > lsn.0;
        if !has_flipped_bit && self.look_ahead(is_vouched).await?.is_none() {
            return Ok(false);
        }
        let what = "a journal frame that was durable is broken";
        Err(Error::damaged(&self.window.file.path, position, what))
    }

    /// Goes on from the first frame after the one that [`Replay::next`] has found damaged, and says
    /// whether there is one.
    pub async fn skip(&mut self) -> Result<bool, Error> {
        let lsn = self.next.0;
        let is_later = |it: &Header| (lsn + 1..u64::MAX).contains(&it.label().place);
        let later = self.look_ahead(is_later).await?;
        self.next = later.map_or(self.next, |header| Lsn(header.label().place));
        Ok(later.is_some())
    }

    async fn look_ahead(
        &mut self,
        is_it: impl Fn(&Header) -> bool,
    ) -> Result<Option<Header>, Error> {
        for ahead in (0..LOOK_AHEAD_BYTES.min(self.ring_bytes)).step_by(BLOCK) {
            if let Some(header) = self.header(self.next.0 + ahead).await?.filter(&is_it) {
                return Ok(Some(header));
            }
        }
        Ok(None)
    }

    /// Whether the next frame's header is there but for one bit. That of a later release is an error.
    async fn has_flipped_header(&mut self) -> Result<bool, Error> {
        let (salt, place, path) = (self.salt, self.next.0, self.window.file.path.clone());
        let front = (self.window).get(place % self.ring_bytes, frame::HEADER_BYTES);
        let front = front.await?.unwrap_or_default();
        if let Some(found) = frame::newer_version(front, salt, place) {
            return Err(Error::newer(&path, found, frame::VERSION));
        }
        let label = Header::but_for_one_bit(front).map(|header| header.label());
        Ok(label.is_some_and(|label| (label.salt, label.place) == (salt, place)))
    }

    /// The header of this run that stands where `place` falls in the ring, from any lap.
    async fn header(&mut self, place: u64) -> Result<Option<Header>, Error> {
        let bytes = (self.window).get(place % self.ring_bytes, frame::HEADER_BYTES);
        let header = bytes.await?.and_then(Header::parse);
        Ok(header.filter(|header| header.label().salt == self.salt))
    }
}
