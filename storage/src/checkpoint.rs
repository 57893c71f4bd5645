//! A shard's checkpoint file: what each of its logs held at some durable point, and where its
//! journal must be replayed from.
//!
//! The file is a run of [frames](crate::frame). The first holds a [`Preamble`]. Each later one holds
//! [`Record`]s for the logs that changed, so a checkpoint costs what changed and not what the shard
//! holds. When the file has grown it is written afresh as a draft, which then takes its place.
//!
//! A file of the first version has only [`Record::FirstLog`] entries, and a later one none.

use serde::{Deserialize, Serialize};

use crate::block::{BLOCK, Blocks};
use crate::disk::{Disk, File, Flush, Mode, sync_folder};
use crate::error::{During, Error};
use crate::frame::{self, Header, Label};
use crate::journal::Lsn;
use crate::layout::{Layout, LogKey};
use crate::log::LogState;
use crate::log::contents::Contents;
use crate::log::sealed::Sealed;
use crate::log::upkeep::Upkeep;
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
    /// That of the file's frames.
    #[serde(skip)]
    pub version: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record<S> {
    FirstLog(Entry<S, FirstSealed>),
    /// The log's folder is to be removed, and the journal's records of it are void.
    Deleted {
        key: LogKey,
        generation: u32,
    },
    /// With its state's [annex](LogState::annex).
    Log(Entry<S>, Upkeep, Vec<u8>),
}

impl<'a, S: LogState> Record<&'a S> {
    pub fn of_log(entry: Entry<&'a S>, upkeep: &Upkeep, version: u32) -> Self {
        let annex = entry.state.annex();
        if version > frame::FIRST_VERSION {
            return Self::Log(entry, upkeep.clone(), annex);
        }
        assert!(
            *upkeep == Upkeep::default() && annex.is_empty(),
            "the first format has no place for it"
        );
        Self::FirstLog(entry.map_sealed(|sealed| FirstSealed {
            base_offset: sealed.base_offset,
            max_timestamp: sealed.max_timestamp,
            bytes: sealed.bytes,
            index_entries: sealed.index_entries,
        }))
    }
}

/// A sealed segment in the first version.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct FirstSealed {
    base_offset: i64,
    max_timestamp: i64,
    bytes: u32,
    index_entries: u32,
}

impl<S> Entry<S, FirstSealed> {
    /// The times that it lacks are taken to be the latest that they can have been.
    pub fn upgrade(self, now_ms: i64) -> Entry<S> {
        self.map_sealed(|first| Sealed {
            base_offset: first.base_offset,
            edition: 0,
            bytes: first.bytes,
            index_entries: first.index_entries,
            max_timestamp: first.max_timestamp,
            first_ms: if first.max_timestamp < 0 {
                now_ms
            } else {
                first.max_timestamp
            },
            sealed_ms: now_ms,
        })
    }
}

/// A log, up to an end that was durable before the entry was written.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Entry<S, G = Sealed> {
    pub key: LogKey,
    pub generation: u32,
    /// The sealed segments from some offset on. Those before it are in the file's last entry of this
    /// log and generation.
    pub sealed: Vec<G>,
    pub open: Vec<OpenEntry>,
    /// The files held exactly this, and will until the journal says otherwise.
    pub at_rest: bool,
    /// A truncation ends the log here, whatever follows in the files. The journal has the last block.
    pub is_cut: bool,
    pub state: S,
}

impl<S, G> Entry<S, G> {
    fn map_sealed<H>(self, change: impl FnMut(G) -> H) -> Entry<S, H> {
        Entry {
            key: self.key,
            generation: self.generation,
            sealed: self.sealed.into_iter().map(change).collect(),
            open: self.open,
            at_rest: self.at_rest,
            is_cut: self.is_cut,
            state: self.state,
        }
    }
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

    pub fn version(&self) -> u32 {
        self.preamble.version
    }

    /// Has the next frame start a draft, which must describe every log before it is complete. It may
    /// take the place of an unfinished one only under another version.
    pub fn start_afresh(&mut self, version: u32) {
        (self.target, self.preamble.version) = (None, version);
    }

    /// Takes effect with the next draft.
    pub fn set_journal_bytes(&mut self, bytes: u64) {
        self.preamble.journal_bytes = bytes;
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
            version: self.preamble.version,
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
    let preamble = Header::parse(block).and_then(|header| {
        Some(Preamble {
            version: header.label().version,
            ..postcard::from_bytes(header.payload(block)?).ok()?
        })
    });
    preamble.ok_or_else(|| Error::damaged(&path, 0, "the checkpoint's preamble is broken"))
}

/// Gives every record of a checkpoint file to `visit`, and says where to replay its journal from.
pub(crate) async fn read_records<D: Disk, S: LogState>(
    window: &mut Window<D>,
    preamble: Preamble,
    mut visit: impl FnMut(Record<S>),
) -> Result<Lsn, Error> {
    let path = window.file.path.clone();
    let damaged = |position| Error::damaged(&path, position, "a checkpoint frame is broken");
    // Frames are written one after another, so only the last can be torn.
    let (mut position, mut mark, mut broken) = (BLOCK as u64, INCOMPLETE, None);
    while let Some(front) = window.get(position, frame::HEADER_BYTES).await? {
        let is_here = |header: &Header| {
            let Label {
                version,
                salt,
                place,
                ..
            } = header.label();
            (version, salt, place) == (preamble.version, preamble.salt, position)
        };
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
                let mut record: Record<S>;
                (record, payload) =
                    postcard::take_from_bytes(payload).map_err(|_| damaged(position))?;
                if let Record::Log(entry, _, annex) = &mut record
                    && !(annex.is_empty() || entry.state.restore(annex))
                {
                    return Err(damaged(position));
                }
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
