//! Reads length-prefixed frames, each straight into memory of its own that a budget has granted.
//!
//! Between frames a connection holds 192 bytes at most. Everything else waits in the kernel, so when the
//! budget is spent, clients are held back by TCP. A large frame is not granted memory until the
//! kernel has gathered it, so a length alone claims nothing.

use std::io;

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::socket::{Patience, Socket};
use crate::budget::{Budget, Permit};

const LENGTH_BYTES: usize = 4;
/// Enough for a heartbeat or a commit, which then takes one call.
const HEAD_BYTES: usize = 192;
/// Smaller frames are nearly always there with their length.
const GATHERED_FROM_BYTES: usize = 16 << 10;

/// A frame without its length.
pub struct Frame {
    pub bytes: Bytes,
    pub permit: Permit,
}

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error(
        "a request claims {claimed} bytes, and the limit is {limit}, by --memory and socket.request.max.bytes"
    )]
    Length { claimed: i32, limit: usize },
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct FrameReader<'a> {
    socket: &'a Socket,
    budget: &'a Budget,
    max_frame_bytes: usize,
    /// What has arrived of the next frames.
    head: [u8; HEAD_BYTES],
    head_filled: usize,
    /// The last read came up short, so there is nothing to find before the socket is readable.
    is_drained: bool,
}

impl<'a> FrameReader<'a> {
    pub fn new(socket: &'a Socket, budget: &'a Budget, max_frame_bytes: usize) -> Self {
        Self {
            socket,
            budget,
            max_frame_bytes,
            head: [0; HEAD_BYTES],
            head_filled: 0,
            is_drained: true,
        }
    }

    /// The next frame, or none once the client has closed its end.
    pub async fn next(&mut self) -> Result<Option<Frame>, FrameError> {
        while self.head_filled < LENGTH_BYTES {
            if std::mem::replace(&mut self.is_drained, true) {
                self.socket.readable().await;
            }
            match recv(
                self.socket,
                &mut self.head[self.head_filled..],
                RecvFlags::empty(),
            ) {
                Ok((0, _)) => return Ok(None),
                Ok((count, _)) => {
                    self.head_filled += count;
                    self.is_drained = self.head_filled < HEAD_BYTES;
                }
                Err(Errno::AGAIN) => {}
                Err(Errno::INTR) => self.is_drained = false,
                Err(error) => return Err(io::Error::from(error).into()),
            }
        }
        let claimed = i32::from_be_bytes(*self.head.first_chunk().expect("it is longer"));
        let limit = self.max_frame_bytes;
        let len = usize::try_from(claimed).ok().filter(|len| *len <= limit);
        let len = len.ok_or(FrameError::Length { claimed, limit })?;
        let had = len.min(self.head_filled - LENGTH_BYTES);
        if len >= GATHERED_FROM_BYTES {
            self.socket.gathered(len - had).await?;
        }
        let permit = self.budget.acquire(len).await;

        // The call that ends this frame brings the next length, if it is there.
        let mut buffer = Vec::with_capacity(len + LENGTH_BYTES);
        buffer.extend_from_slice(&self.head[LENGTH_BYTES..][..had]);
        self.head
            .copy_within(LENGTH_BYTES + had..self.head_filled, 0);
        self.head_filled -= LENGTH_BYTES + had;
        let budgets = [self.budget];
        let mut patience = Patience::holding(&budgets);
        while buffer.len() < len {
            match recv(self.socket, spare_capacity(&mut buffer), RecvFlags::empty()) {
                Ok((0, _)) => return Ok(None),
                Ok((count, _)) => patience.moved_bytes += count,
                Err(Errno::AGAIN | Errno::INTR) => patience.wait(self.socket.readable()).await?,
                Err(error) => return Err(io::Error::from(error).into()),
            }
        }
        if had < len {
            self.head_filled = buffer.len() - len;
            self.head[..self.head_filled].copy_from_slice(&buffer[len..]);
            self.is_drained = self.head_filled < LENGTH_BYTES;
        }
        buffer.truncate(len);
        let bytes = buffer.into();
        Ok(Some(Frame { bytes, permit }))
    }
}
