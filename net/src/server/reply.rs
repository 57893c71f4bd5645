//! What goes out on a connection: encoded fields, with records between them that are sent from
//! where they lie, in memory or in a file.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytes::Bytes;
use rustix::net::SendFlags;

use super::pipes::{Pipe, SpliceRing};
use super::socket::{Patience, Socket, must_wait};
use crate::budget::Budget;
use crate::turns::take_turn;

/// The kernel's `IOV_MAX`.
const MAX_SLICES: usize = 1024;

/// Records that are not copied into the reply.
#[derive(Clone, Debug)]
pub enum Part {
    Memory(Bytes),
    File {
        file: Arc<OwnedFd>,
        range: Range<u64>,
    },
}

impl Part {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File { range, .. } => (range.end - range.start) as usize,
        }
    }
}

/// One or more frames, ready to send.
#[derive(Default)]
pub struct Reply {
    /// The encoded fields.
    pub fields: Vec<u8>,
    /// Each part, with how many bytes of `fields` precede it.
    parts: Vec<(usize, Part)>,
    part_bytes: usize,
    /// Needed if any part is in a file.
    pub pipe: Option<Pipe>,
}

impl Reply {
    /// Adds a frame, whose content `fill` adds.
    pub fn frame<T>(&mut self, fill: impl FnOnce(&mut Self) -> T) -> T {
        let (length_at, parts_before) = (self.fields.len(), self.part_bytes);
        self.fields.extend([0; 4]);
        let result = fill(self);
        let length = self.fields.len() - length_at - 4 + self.part_bytes - parts_before;
        let length = i32::try_from(length).expect("replies are capped");
        self.fields[length_at..][..4].copy_from_slice(&length.to_be_bytes());
        result
    }

    pub fn attach(&mut self, part: Part) {
        self.part_bytes += part.bytes();
        self.parts.push((self.fields.len(), part));
    }

    /// Sends it all, and says how many bytes were spliced. If the client dawdles while others wait
    /// for one of `budgets`, that is an error.
    pub async fn send(
        mut self,
        socket: &Socket,
        ring: &impl SpliceRing,
        budgets: &[&Budget],
    ) -> io::Result<usize> {
        let mut patience = Patience::holding(budgets);
        let (mut slices, mut sent_fields, mut spliced_bytes) = (Vec::new(), 0, 0);
        for (at, part) in &self.parts {
            slices.push(IoSlice::new(&self.fields[sent_fields..*at]));
            sent_fields = *at;
            match part {
                Part::Memory(bytes) => slices.push(IoSlice::new(bytes)),
                Part::File { file, range } => {
                    assert!(!socket.is_encrypted(), "a splice would bypass TLS");
                    send_slices(socket, &mut slices, SendFlags::MORE, &mut patience).await?;
                    slices.clear();
                    let pipe = self.pipe.as_mut().expect("file parts come with a pipe");
                    (pipe.send(ring, file, range.clone(), socket, &mut patience)).await?;
                    spliced_bytes += part.bytes();
                }
            }
        }
        slices.push(IoSlice::new(&self.fields[sent_fields..]));
        send_slices(socket, &mut slices, SendFlags::empty(), &mut patience).await?;
        Ok(spliced_bytes)
    }
}

async fn send_slices(
    socket: &Socket,
    mut slices: &mut [IoSlice<'_>],
    flags: SendFlags,
    patience: &mut Patience<'_>,
) -> io::Result<()> {
    IoSlice::advance_slices(&mut slices, 0);
    while !slices.is_empty() {
        let some = &slices[..slices.len().min(MAX_SLICES)];
        take_turn(some.iter().map(|slice| slice.len()).sum()).await;
        match socket.send(some, flags) {
            Ok(count) => {
                IoSlice::advance_slices(&mut slices, count);
                patience.moved_bytes += count;
            }
            Err(error) if must_wait(&error) => patience.wait(socket.writable()).await?,
            Err(error) => return Err(error),
        }
    }
    loop {
        match socket.flush() {
            Err(error) if must_wait(&error) => patience.wait(socket.writable()).await?,
            flushed => return flushed,
        }
    }
}
