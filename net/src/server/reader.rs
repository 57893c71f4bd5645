//! Reads length-prefixed frames, each straight into memory of its own that a budget has granted.
//!
//! Between frames a connection holds four bytes. Everything else waits in the kernel, so when the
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
    /// What has arrived of the next frame's length.
    length: [u8; LENGTH_BYTES],
    length_filled: usize,
}

impl<'a> FrameReader<'a> {
    pub fn new(socket: &'a Socket, budget: &'a Budget, max_frame_bytes: usize) -> Self {
        Self {
            socket,
            budget,
            max_frame_bytes,
            length: [0; LENGTH_BYTES],
            length_filled: 0,
        }
    }

    /// The next frame, or none once the client has closed its end.
    pub async fn next(&mut self) -> Result<Option<Frame>, FrameError> {
        while self.length_filled < LENGTH_BYTES {
            // The last read came up short, so there is nothing to find before this.
            self.socket.readable().await;
            let missing = &mut self.length[self.length_filled..];
            match recv(self.socket, missing, RecvFlags::empty()) {
                Ok((0, _)) => return Ok(None),
                Ok((count, _)) => self.length_filled += count,
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(error) => return Err(io::Error::from(error).into()),
            }
        }
        let (claimed, limit) = (i32::from_be_bytes(self.length), self.max_frame_bytes);
        let len = usize::try_from(claimed).ok().filter(|len| *len <= limit);
        let len = len.ok_or(FrameError::Length { claimed, limit })?;
        if len >= GATHERED_FROM_BYTES {
            self.socket.gathered(len).await?;
        }
        let permit = self.budget.acquire(len).await;

        // The same call brings the next length, if it is there.
        let mut buffer = Vec::with_capacity(len + LENGTH_BYTES);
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
        self.length_filled = buffer.len() - len;
        self.length[..self.length_filled].copy_from_slice(&buffer[len..]);
        buffer.truncate(len);
        let bytes = buffer.into();
        Ok(Some(Frame { bytes, permit }))
    }
}
