//! Reads length-prefixed frames, each straight into memory of its own that a budget has granted.
//!
//! A connection reads at most 2 KiB ahead of that, and takes no new buffer for it while the budget is
//! spent. Everything else waits in the kernel, so clients are held back by TCP. A frame is not
//! granted memory until the kernel has gathered it, so a length alone claims nothing.

use std::io;

use bytes::Bytes;

use super::socket::{Patience, Socket, must_wait};
use crate::budget::{Budget, Permit};

const LENGTH_BYTES: usize = 4;
/// Enough for a producer's five small requests, which then take one call.
const AHEAD_BYTES: usize = 2 << 10;

/// A frame without its length.
pub struct Frame {
    pub bytes: Bytes,
    pub permit: Permit,
}

/// The largest frame, and the words that tell what sets it.
#[derive(Clone, Copy, Debug)]
pub struct FrameLimit {
    pub bytes: usize,
    pub source: &'static str,
}

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a request claims {claimed} bytes, and the limit is {}, by {}", .limit.bytes, .limit.source)]
    Length { claimed: i32, limit: FrameLimit },
    #[error("it speaks TLS, and this listener does not")]
    Tls,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct FrameReader<'a> {
    socket: &'a Socket,
    budget: &'a Budget,
    limit: FrameLimit,
    /// What has arrived of the next frames, from `taken` on. When that is nothing, it has no memory.
    head: Vec<u8>,
    taken: usize,
    /// The last read came up short, so there is nothing to find before the socket is readable.
    is_drained: bool,
}

impl<'a> FrameReader<'a> {
    pub fn new(socket: &'a Socket, budget: &'a Budget, limit: FrameLimit) -> Self {
        Self {
            socket,
            budget,
            limit,
            head: Vec::new(),
            taken: 0,
            is_drained: true,
        }
    }

    /// For the frames from the next on.
    pub fn charge_to(&mut self, budget: &'a Budget, limit: FrameLimit) {
        (self.budget, self.limit) = (budget, limit);
    }

    fn held(&self) -> &[u8] {
        &self.head[self.taken..]
    }

    /// The next frame's size with its length, once that has arrived.
    fn next_bytes(&self) -> Option<usize> {
        let length = self.held().first_chunk()?;
        Some(LENGTH_BYTES + u32::from_be_bytes(*length) as usize)
    }

    /// Whether the next frame has been read ahead whole.
    pub fn has_next(&self) -> bool {
        (self.next_bytes()).is_some_and(|bytes| bytes <= self.held().len())
    }

    /// Whether enough has arrived to be a request. The last words of TLS are less.
    pub fn may_have_more(&self) -> bool {
        const MIN_BYTES: u64 = 32;
        !self.held().is_empty()
            || self.socket.has_input()
            || rustix::io::ioctl_fionread(self.socket).is_ok_and(|it| it >= MIN_BYTES)
    }

    /// Reads until the next length is there, and a small frame too if it has arrived. False once the
    /// client has closed its end.
    async fn read_ahead(&mut self) -> io::Result<bool> {
        loop {
            let is_worth_it = |bytes| {
                (self.held().len() + 1..=AHEAD_BYTES / 2).contains(&bytes)
                    && !self.is_drained
                    && !self.budget.is_contended()
            };
            if !self.next_bytes().is_none_or(is_worth_it) {
                return Ok(true);
            }
            self.head.drain(..std::mem::take(&mut self.taken));
            if self.is_drained {
                self.head.shrink_to_fit();
                self.socket.readable().await;
            }
            let room = match self.budget.is_contended() {
                true => LENGTH_BYTES,
                false => AHEAD_BYTES,
            };
            self.head.reserve_exact(room - self.head.len());
            match self.socket.receive(&mut self.head) {
                Ok(0) => return Ok(false),
                Err(error) if !must_wait(&error) => return Err(error),
                _ => self.is_drained = self.head.len() < self.head.capacity(),
            }
        }
    }

    /// The next frame, or none once the client has closed its end.
    pub async fn next(&mut self) -> Result<Option<Frame>, FrameError> {
        if !self.read_ahead().await? {
            return Ok(None);
        }
        let claimed = i32::from_be_bytes(*self.held().first_chunk().expect("it was read"));
        let limit = self.limit;
        let len = match (usize::try_from(claimed), claimed.to_be_bytes()) {
            (Ok(len), _) if len <= limit.bytes => len,
            (_, [0x16, 3, ..]) => return Err(FrameError::Tls),
            _ => return Err(FrameError::Length { claimed, limit }),
        };
        let had = len.min(self.held().len() - LENGTH_BYTES);
        if had < len {
            self.socket.gathered(len - had).await?;
        }
        let permit = self.budget.acquire(len).await;

        // The call that ends this frame brings the next length, if it is there.
        let mut buffer = Vec::with_capacity(len + LENGTH_BYTES);
        buffer.extend_from_slice(&self.held()[LENGTH_BYTES..][..had]);
        self.taken += LENGTH_BYTES + had;
        if self.held().is_empty() {
            (self.head, self.taken) = (Vec::new(), 0);
        }
        let budgets = [self.budget];
        let mut patience = Patience::holding(&budgets);
        while buffer.len() < len {
            match self.socket.receive(&mut buffer) {
                Ok(0) => return Ok(None),
                Ok(count) => patience.moved_bytes += count,
                Err(error) if must_wait(&error) => patience.wait(self.socket.readable()).await?,
                Err(error) => return Err(error.into()),
            }
        }
        if had < len {
            self.head = buffer[len..].to_vec();
            self.is_drained = self.head.len() < LENGTH_BYTES;
        }
        buffer.truncate(len);
        let bytes = buffer.into();
        Ok(Some(Frame { bytes, permit }))
    }
}
