//! Reads a stream of small messages in large reads, into one buffer that they are taken from in
//! place. It suits a trusted peer: what the reader waits for is all that bounds it.

use std::io;

use super::socket::{Socket, must_wait};

pub struct Inflow<'a> {
    socket: &'a Socket,
    buffer: Vec<u8>,
    /// How much of the buffer has been taken.
    taken: usize,
    read_bytes: usize,
    /// The last read came up short, so there is nothing to find before the next edge.
    is_drained: bool,
}

impl<'a> Inflow<'a> {
    /// Keeps a buffer of `read_bytes`, and a larger one only while a message needs it.
    pub fn new(socket: &'a Socket, read_bytes: usize) -> Self {
        Self {
            socket,
            buffer: Vec::new(),
            taken: 0,
            read_bytes,
            is_drained: false,
        }
    }

    /// Lets `take` take bytes off the front of what has arrived.
    pub fn offer<T>(&mut self, take: impl FnOnce(&mut &[u8]) -> T) -> T {
        let mut rest = &self.buffer[self.taken..];
        let result = take(&mut rest);
        self.taken = self.buffer.len() - rest.len();
        result
    }

    /// Reads until there are at least `bytes` to offer. The stream's end is an error.
    pub async fn fill(&mut self, bytes: usize) -> io::Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.taken));
        let capacity = bytes.max(self.read_bytes);
        if self.is_drained {
            self.buffer.shrink_to(capacity);
        }
        (self.buffer).reserve_exact(capacity.saturating_sub(self.buffer.len()));
        while self.buffer.len() < bytes {
            if self.is_drained {
                self.socket.readable().await;
            }
            match self.socket.receive(&mut self.buffer) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Err(error) if !must_wait(&error) => return Err(error),
                _ => self.is_drained = self.buffer.len() < self.buffer.capacity(),
            }
        }
        Ok(())
    }
}
