//! Streams of bytes that are written once and then read from the front. A short one stays in memory,
//! and a long one goes to a scratch file as a chain of chunks, so its length costs no memory.

use std::cell::{Cell, OnceCell};
use std::path::PathBuf;
use std::rc::Rc;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Desk;
use crate::block::Blocks;
use crate::disk::{Disk, File, Flush, Mode};
use crate::error::{During, Error};

const AHEAD_BYTES: u64 = 16 << 20;
const LABEL_BYTES: usize = size_of::<Label>();

/// Starts a chunk. Records are dropped on the word of these bytes, so they have a checksum.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Label {
    checksum: U32,
    bytes: U32,
    next_position: U64,
}

fn checksum(position: u64, chunk: &[u8]) -> u32 {
    crc32c::crc32c_append(position as u32, &chunk[size_of::<U32>()..])
}

/// The file that one compaction's tapes share. It is made when the first needs it, and never synced.
pub(super) struct Scratch<D: Disk> {
    disk: D,
    path: PathBuf,
    desk: Rc<Desk>,
    file: OnceCell<File<D>>,
    chunk_bytes: usize,
    used: Cell<u64>,
    allocated: Cell<u64>,
    buffer: Cell<Blocks>,
}

impl<D: Disk> Scratch<D> {
    /// `chunk_bytes` is whole blocks.
    pub fn new(disk: D, path: PathBuf, desk: &Rc<Desk>, chunk_bytes: usize) -> Self {
        Self {
            disk,
            path,
            desk: Rc::clone(desk),
            file: OnceCell::new(),
            chunk_bytes,
            used: Cell::new(0),
            allocated: Cell::new(0),
            buffer: Cell::default(),
        }
    }

    fn take_position(&self) -> u64 {
        self.used.replace(self.used.get() + self.chunk_bytes as u64)
    }

    fn take_buffer(&self) -> Blocks {
        let kept = Some(self.buffer.take()).filter(|buffer| !buffer.is_empty());
        kept.unwrap_or_else(|| Blocks::holding(self.chunk_bytes))
    }

    async fn file(&self) -> Result<&File<D>, Error> {
        if let Some(file) = self.file.get() {
            return Ok(file);
        }
        let file = File::open(&self.disk, self.path.clone(), Mode::DIRECT.or_create()).await?;
        Ok(self.file.get_or_init(|| file))
    }

    /// Writes a chunk, and gives the position that it names for the next.
    async fn write(&self, position: u64, bytes: &[u8]) -> Result<u64, Error> {
        let (file, next_position) = (self.file().await?, self.take_position());
        let needed = self.used.get();
        let wanted = needed + AHEAD_BYTES.min(needed);
        self.desk.check_space(&self.path, wanted)?;
        (self.allocated).set(
            file.allocate_ahead(self.allocated.get(), needed, wanted)
                .await?,
        );
        let mut chunk = self.take_buffer();
        let label = Label {
            checksum: 0.into(),
            bytes: (bytes.len() as u32).into(),
            next_position: next_position.into(),
        };
        chunk[..LABEL_BYTES].copy_from_slice(label.as_bytes());
        chunk[LABEL_BYTES..][..bytes.len()].copy_from_slice(bytes);
        let checksum = checksum(position, &chunk).to_le_bytes();
        chunk[..checksum.len()].copy_from_slice(&checksum);
        self.buffer
            .set(file.write(position, chunk, Flush::Later).await?);
        Ok(next_position)
    }

    /// Adds a chunk's bytes to `out`, and gives the position of the next.
    async fn read(&self, position: u64, out: &mut Vec<u8>) -> Result<u64, Error> {
        let (file, whole) = (self.file().await?, 0..self.chunk_bytes);
        let (chunk, filled) = file.read_into(position, self.take_buffer(), whole).await?;
        let (label, rest) = Label::ref_from_prefix(&chunk).expect("a chunk has room");
        if filled < chunk.len() || label.checksum != checksum(position, &chunk) {
            return Err(Error::damaged(&self.path, position, "a chunk is broken"));
        }
        (self.desk.read_bytes).update(|it| it + filled as u64);
        out.reserve_exact(label.bytes.get() as usize);
        out.extend_from_slice(&rest[..label.bytes.get() as usize]);
        let next_position = label.next_position.get();
        self.buffer.set(chunk);
        Ok(next_position)
    }

    /// A file that stays is removed by the next compaction or start.
    pub async fn remove(mut self) {
        // Closed first, so that freeing its space is not left to the shard's thread.
        if self.file.take().map(drop).is_some()
            && let Err(error) = (self.disk.remove(&self.path).await).during("remove", &self.path)
        {
            tracing::warn!("{error}");
        }
    }
}

#[derive(Default)]
pub(super) struct Tape {
    /// The positions of its first chunk and of the next that it will write.
    chain: Option<(u64, u64)>,
    /// What follows the chunks.
    tail: Vec<u8>,
    pub bytes: u64,
}

impl Tape {
    #[inline]
    pub async fn write<D: Disk>(
        &mut self,
        scratch: &Scratch<D>,
        mut bytes: &[u8],
    ) -> Result<(), Error> {
        let most = scratch.chunk_bytes - LABEL_BYTES;
        self.bytes += bytes.len() as u64;
        loop {
            let part = bytes
                .split_off(..bytes.len().min(most - self.tail.len()))
                .expect("within");
            let len = self.tail.len() + part.len();
            if len > self.tail.capacity() {
                self.tail
                    .reserve_exact(len.next_power_of_two() - self.tail.len());
            }
            self.tail.extend_from_slice(part);
            if bytes.is_empty() {
                return Ok(());
            }
            Box::pin(self.spill(scratch)).await?;
        }
    }

    async fn spill<D: Disk>(&mut self, scratch: &Scratch<D>) -> Result<(), Error> {
        let new_chain = || [scratch.take_position(); 2].into();
        let (_, next) = self.chain.get_or_insert_with(new_chain);
        *next = scratch.write(*next, &self.tail).await?;
        self.tail.clear();
        Ok(())
    }

    /// Ends the writing. The tape then holds a sixteenth of a chunk of memory at most.
    pub async fn finish<D: Disk>(&mut self, scratch: &Scratch<D>) -> Result<(), Error> {
        if self.tail.len() > scratch.chunk_bytes / 16 {
            self.spill(scratch).await?;
        }
        self.tail.shrink_to_fit();
        Ok(())
    }

    pub fn read<'a, D: Disk>(&'a self, scratch: &'a Scratch<D>) -> Reader<'a, D> {
        let (first, end) = self.chain.unwrap_or_default();
        Reader {
            scratch,
            position: first,
            end,
            tail: Some(&self.tail),
            buffer: Vec::new(),
            taken: 0,
        }
    }
}

/// Its user knows how much the tape has.
pub(super) struct Reader<'a, D: Disk> {
    scratch: &'a Scratch<D>,
    /// Of the next chunk, and of the one that was never written.
    position: u64,
    end: u64,
    tail: Option<&'a [u8]>,
    buffer: Vec<u8>,
    taken: usize,
}

impl<D: Disk> Reader<'_, D> {
    #[inline]
    pub async fn take(&mut self, len: usize) -> Result<&[u8], Error> {
        if self.buffer.len() - self.taken < len {
            Box::pin(self.fill(len)).await?;
        }
        self.taken += len;
        Ok(&self.buffer[self.taken - len..self.taken])
    }

    #[inline]
    pub async fn byte(&mut self) -> Result<u8, Error> {
        Ok(self.take(1).await?[0])
    }

    async fn fill(&mut self, len: usize) -> Result<(), Error> {
        self.buffer.drain(..std::mem::take(&mut self.taken));
        while self.buffer.len() < len {
            if self.position == self.end {
                (self.buffer).extend_from_slice(self.tail.take().expect("the tape has ended"));
            } else {
                self.position = self.scratch.read(self.position, &mut self.buffer).await?;
            }
        }
        Ok(())
    }
}
