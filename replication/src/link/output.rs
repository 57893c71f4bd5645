//! What is to be sent on a link.

use dhara_storage::FileRange;

/// Encoded messages, with ranges of sealed segments between them.
pub struct Output<H> {
    pub bytes: Vec<u8>,
    /// Each range, with how many of `bytes` precede it.
    pub files: Vec<(usize, FileRange<H>)>,
    file_bytes: usize,
}

impl<H> Default for Output<H> {
    fn default() -> Self {
        Self {
            bytes: Vec::new(),
            files: Vec::new(),
            file_bytes: 0,
        }
    }
}

impl<H> Output<H> {
    pub(crate) fn total_bytes(&self) -> usize {
        self.bytes.len() + self.file_bytes
    }

    pub(crate) fn attach(&mut self, found: FileRange<H>) {
        self.file_bytes += (found.range.end - found.range.start) as usize;
        self.files.push((self.bytes.len(), found));
    }

    /// Takes it all, and leaves room for as much again, which a busy link will soon need.
    pub(crate) fn take(&mut self) -> Self {
        let taken = std::mem::take(self);
        self.bytes.reserve(taken.bytes.len());
        taken
    }
}
