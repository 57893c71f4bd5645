//! A shard's checkpoint file: what each of its logs held at some durable point, and where its
//! journal must be replayed from.
//!
//! The file is a run of [frames](crate::frame). The first holds a [`Preamble`]. Each later one holds
//! [`Record`]s for the logs that changed, so a checkpoint costs what changed and not what the shard
//! holds. When the file has grown it is written afresh as a draft, which then takes its place.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::block::{BLOCK, Blocks};
use crate::disk::{Disk, File, Flush, Mode, sync_folder};
use crate::error::{During, Error};
use crate::frame::{self, Header, Label};
use crate::journal::Lsn;
use crate::layout::{Layout, LogKey};
use crate::log::contents::{Contents, Sealed};
use crate::window::Window;

/// A frame takes no more entries once it is this large.
pub(crate) const FRAME_BYTES: usize = 1 << 20;
/// Reserved ahead, so that checkpoints go on for a while on a full disk.
const AHEAD_BYTES: u64 = 256 << 10;
/// The mark of a frame after which the file does not describe every log yet.
const INCOMPLETE: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Preamble {
    /// Counts the starts. A run's files count only if all of its shards' are there.
    pub run: u64,
    pub shard: u32,
    pub shards: u32,
    pub salt: u64,
    pub journal_bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record<S> {
    Log(Entry<S>),
    /// The log's folder is to be removed, and the journal's records of it are void.
    Deleted {
        key: LogKey,
        generation: u32,
    },
}

/// A log, up to an end that was durable before the entry was written.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Entry<S> {
    pub key: LogKey,
    pub generation: u32,
    /// The segments sealed since the last entry of this log and generation in this file.
    pub sealed: Vec<Sealed>,
    pub open: Vec<OpenEntry>,
    /// The files held exactly this, and will until the journal says otherwise.
    pub at_rest: bool,
    /// A truncation ends the log here, whatever follows in the files. The journal has the last block.
    pub is_cut: bool,
    pub state: S,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct OpenEntry {
    pub contents: Contents,
    /// Bytes from here on may be only in the journal.
    pub synced: u32,
}

pub(crate) fn encode(value: &impl Serialize, payload: &mut Vec<u8>) {
    *payload = postcard::to_extend(value, std::mem::take(payload)).expect("plain data");
}

struct Target<D: Disk> {
    file: File<D>,
    len: u64,
    allocated: u64,
}

/// Adds frames to a shard's checkpoint file.
pub(crate) struct Writer<D: Disk> {
    disk: D,
    layout: Layout,
    preamble: Preamble,
    /// None when the next frame starts a draft.
    target: Option<Target<D>>,
    drafting: bool,
}

impl<D: Disk> Writer<D> {
    /// A writer whose first frame starts a draft.
    pub fn new(disk: D, layout: Layout, preamble: Preamble) -> Self {
        Self {
            disk,
            layout,
            preamble,
            target: None,
            drafting: false,
        }
    }

    /// Goes on with a file whose frames end at `len`.
    pub async fn resume(&mut self, len: u64) -> Result<(), Error> {
        let path = (self.layout).checkpoint(self.preamble.run, self.preamble.shard);
        let file = File::open(&self.disk, path, Mode::DIRECT).await?;
        let allocated = file.len().await?;
        self.target = Some(Target {
            file,
            len,
            allocated,
        });
        Ok(())
    }

    pub fn len(&self) -> u64 {
        self.target.as_ref().map_or(0, |target| target.len)
    }

    /// Has the next frame start a draft, which must describe every log before it is complete.
    pub fn start_afresh(&mut self) {
        self.target = None;
    }

    /// Takes the space for a frame. After a shortage it may be called again.
    pub async fn reserve(&mut self, payload_bytes: usize) -> Result<(), Error> {
        let target = match &mut self.target {
            Some(target) => target,
            none => {
                let path = self.layout.draft(self.preamble.shard);
                self.drafting = true;
                none.insert(Target {
                    file: File::open(&self.disk, path, Mode::DIRECT.or_create()).await?,
                    len: 0,
                    allocated: 0,
                })
            }
        };
        let needed = target.len + (BLOCK + frame::size(payload_bytes)) as u64;
        let reserved = (target.file).allocate_ahead(target.allocated, needed, needed + AHEAD_BYTES);
        target.allocated = reserved.await?;
        Ok(())
    }

    /// Durably adds a frame for which space is reserved. A draft's frames have no `replay_from`,
    /// but for the last, which puts the draft in the file's place.
    pub async fn append(&mut self, payload: &[u8], replay_from: Option<Lsn>) -> Result<(), Error> {
        if self.len() == 0 {
            let mut preamble = Vec::new();
            encode(&self.preamble, &mut preamble);
            self.write(&preamble, INCOMPLETE).await?;
        }
        (self.write(payload, replay_from.map_or(INCOMPLETE, |lsn| lsn.0))).await?;
        if self.drafting && replay_from.is_some() {
            let Preamble { run, shard, .. } = self.preamble;
            let (draft, path) = (self.layout.draft(shard), self.layout.checkpoint(run, shard));
            (self.disk.rename(&draft, &path).await).during("rename", &draft)?;
            sync_folder(&self.disk, &self.layout.journals()).await?;
            self.target.as_mut().expect("reserved").file.path = path.into();
            self.drafting = false;
        }
        Ok(())
    }

    async fn write(&mut self, payload: &[u8], mark: u64) -> Result<(), Error> {
        let target = self.target.as_mut().expect("reserved");
        let mut buffer = Blocks::holding(frame::size(payload.len()));
        buffer[frame::HEADER_BYTES..][..payload.len()].copy_from_slice(payload);
        let label = Label {
            salt: self.preamble.salt,
            place: target.len,
            mark,
        };
        frame::seal(&mut buffer, payload.len(), label);
        let written = target.file.write(target.len, buffer, Flush::Now).await?;
        target.len += written.len() as u64;
        Ok(())
    }
}

/// Reads a checkpoint file's first frame.
pub(crate) async fn read_preamble<D: Disk>(window: &mut Window<D>) -> Result<Preamble, Error> {
    let path = window.file.path.clone();
    let block = window.get(0, BLOCK).await?.unwrap_or_default();
    if let Some(found) = frame::claimed_version(block).filter(|found| *found > frame::VERSION) {
        return Err(Error::NewerFormat {
            path: path.to_path_buf(),
            found,
            supported: frame::VERSION,
        });
    }
    let payload = Header::parse(block).and_then(|header| header.payload(block));
    let preamble = payload.and_then(|payload| postcard::from_bytes(payload).ok());
    preamble.ok_or_else(|| Error::damaged(&path, 0, "the checkpoint's preamble is broken"))
}

/// Gives every record of a checkpoint file to `visit`, and says where to replay its journal from.
pub(crate) async fn read_records<D: Disk, S: DeserializeOwned>(
    window: &mut Window<D>,
    salt: u64,
    mut visit: impl FnMut(Record<S>),
) -> Result<Lsn, Error> {
    let path = window.file.path.clone();
    let damaged = |position| Error::damaged(&path, position, "a checkpoint frame is broken");
    // Frames are written one after another, so only the last can be torn.
    let (mut position, mut mark, mut broken) = (BLOCK as u64, INCOMPLETE, None);
    while let Some(front) = window.get(position, frame::HEADER_BYTES).await? {
        let is_here =
            |header: &Header| (header.label().salt, header.label().place) == (salt, position);
        let Some(header) = Header::parse(front).filter(is_here) else {
            broken.get_or_insert(position);
            position += BLOCK as u64;
            continue;
        };
        if let Some(broken) = broken {
            return Err(damaged(broken));
        }
        let bytes = window.get(position, header.frame_bytes()).await?;
        if let Some(mut payload) = bytes.and_then(|bytes| header.payload(bytes)) {
            while !payload.is_empty() {
                let record;
                (record, payload) =
                    postcard::take_from_bytes(payload).map_err(|_| damaged(position))?;
                visit(record);
            }
            mark = header.label().mark;
        } else {
            broken = Some(position);
        }
        position += header.frame_bytes() as u64;
    }
    match mark {
        INCOMPLETE => Err(damaged(broken.unwrap_or(position))),
        lsn => Ok(Lsn(lsn)),
    }
}
