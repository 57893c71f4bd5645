//! Adds frames to a shard's checkpoint file and to its mirror.

use futures_util::future::try_join_all;

use super::{INCOMPLETE, Preamble, encode};
use crate::block::{BLOCK, Blocks};
use crate::disk::{Disk, File, Flush, Mode, sync_folder};
use crate::error::{During, Error};
use crate::frame::{self, Label};
use crate::journal::Lsn;
use crate::layout::Layout;

/// Reserved ahead, so that checkpoints go on for a while on a full disk.
const AHEAD_BYTES: u64 = 256 << 10;

struct Target<D: Disk> {
    file: File<D>,
    allocated: u64,
}

pub(crate) struct Writer<D: Disk> {
    disk: D,
    layout: Layout,
    preamble: Preamble,
    /// Both files, or none when the next frame starts a draft.
    targets: Vec<Target<D>>,
    len: u64,
    /// How many times it has started afresh in this run.
    drafts: u64,
    drafting: bool,
}

impl<D: Disk> Writer<D> {
    /// A writer whose first frame starts a draft.
    pub fn new(disk: D, layout: Layout, preamble: Preamble) -> Self {
        Self {
            disk,
            layout,
            preamble,
            targets: Vec::new(),
            len: 0,
            drafts: 0,
            drafting: true,
        }
    }

    /// Goes on with the run's first files, whose frames end at `len`.
    pub async fn resume(&mut self, len: u64) -> Result<(), Error> {
        for path in (self.layout).checkpoints(self.preamble.run, self.preamble.shard) {
            let file = File::open(&self.disk, path, Mode::DIRECT).await?;
            let allocated = file.len().await?;
            self.targets.push(Target { file, allocated });
        }
        (self.len, self.drafting) = (len, false);
        Ok(())
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn version(&self) -> u32 {
        self.preamble.version
    }

    /// Has the next frame start a draft, which must describe every log before it is complete. It may
    /// take the place of an unfinished one only under another version.
    pub fn start_afresh(&mut self, version: u32) {
        self.targets.clear();
        (self.len, self.drafting, self.preamble.version) = (0, true, version);
        self.drafts += 1;
    }

    /// Takes effect with the next draft.
    pub fn set_journal_bytes(&mut self, bytes: u64) {
        self.preamble.journal_bytes = bytes;
    }

    /// Takes the space for a frame. After a shortage it may be called again.
    pub async fn reserve(&mut self, payload_bytes: usize) -> Result<(), Error> {
        if self.drafting {
            let drafts = self.layout.drafts(self.preamble.shard);
            for path in drafts.into_iter().skip(self.targets.len()) {
                let file = File::open(&self.disk, path, Mode::DIRECT.or_create()).await?;
                self.targets.push(Target { file, allocated: 0 });
            }
        }
        let needed = self.len + (BLOCK + frame::size(payload_bytes)) as u64;
        for Target { file, allocated } in &mut self.targets {
            *allocated = (file.allocate_ahead(*allocated, needed, needed + AHEAD_BYTES)).await?;
        }
        Ok(())
    }

    /// Durably adds a frame for which space is reserved. A draft's frames have no `replay_from`,
    /// but for the last, which puts the draft in the file's place.
    pub async fn append(&mut self, payload: &[u8], replay_from: Option<Lsn>) -> Result<(), Error> {
        if self.len == 0 {
            let mut preamble = Vec::new();
            encode(&self.preamble, &mut preamble);
            self.write(&preamble, self.drafts).await?;
        }
        (self.write(payload, replay_from.map_or(INCOMPLETE, |lsn| lsn.0))).await?;
        if self.drafting && replay_from.is_some() {
            let paths = (self.layout).checkpoints(self.preamble.run, self.preamble.shard);
            for (Target { file, .. }, path) in self.targets.iter_mut().zip(paths) {
                (self.disk.rename(&file.path, &path).await).during("rename", &file.path)?;
                file.path = path.into();
            }
            sync_folder(&self.disk, &self.layout.journals()).await?;
            self.drafting = false;
        }
        Ok(())
    }

    async fn write(&mut self, payload: &[u8], mark: u64) -> Result<(), Error> {
        let (position, bytes) = (self.len, frame::size(payload.len()));
        let label = Label {
            version: self.preamble.version,
            salt: self.preamble.salt,
            place: position,
            mark,
        };
        let writes = self.targets.iter().map(|target| {
            let mut buffer = Blocks::holding(bytes);
            buffer[frame::HEADER_BYTES..][..payload.len()].copy_from_slice(payload);
            frame::seal(&mut buffer, payload.len(), label);
            target.file.write(position, buffer, Flush::Now)
        });
        try_join_all(writes).await?;
        self.len += bytes as u64;
        Ok(())
    }
}
