//! The unit of direct I/O, and memory that is aligned to it.

use std::ops::{Deref, DerefMut};

/// Every direct read and write starts and ends on a multiple of this. It is also the most that a
/// torn write is taken to harm around any byte that it touches.
pub const BLOCK: usize = 4096;

/// The start of the block that holds a position in a segment.
pub(crate) fn floor(position: u32) -> u32 {
    position & !(BLOCK as u32 - 1)
}

/// The first block boundary at or after a position in a segment.
pub(crate) fn ceil(position: u32) -> u32 {
    position.next_multiple_of(BLOCK as u32)
}

/// Whole blocks of memory on a block boundary, zeroed at first.
#[derive(Debug, Default)]
pub struct Blocks {
    memory: Vec<u8>,
    start: usize,
    len: usize,
}

impl Blocks {
    /// The fewest blocks that hold `bytes`.
    pub fn holding(bytes: usize) -> Self {
        let len = bytes.next_multiple_of(BLOCK);
        let memory = vec![0; len + BLOCK];
        let start = memory.as_ptr().align_offset(BLOCK);
        Self { memory, start, len }
    }

    /// Blocks that hold `bytes`, in this memory if that is about the right size. They may not be zeroed.
    pub(crate) fn recycled_for(mut self, bytes: usize) -> Self {
        let needed = self.start + bytes.next_multiple_of(BLOCK);
        if !(needed..=4 * needed).contains(&self.memory.len()) {
            drop(self);
            // The next may start a little further into its first block.
            self = Self::holding(bytes + BLOCK);
        }
        self.resize(bytes);
        self
    }

    /// Shows only the blocks that hold the first `bytes`, out of those allocated.
    pub(crate) fn resize(&mut self, bytes: usize) {
        self.len = bytes.next_multiple_of(BLOCK);
        assert!(self.start + self.len <= self.memory.len());
    }
}

impl Deref for Blocks {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.start..self.start + self.len]
    }
}

impl DerefMut for Blocks {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..self.start + self.len]
    }
}

impl AsRef<[u8]> for Blocks {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
