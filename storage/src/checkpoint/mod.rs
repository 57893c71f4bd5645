//! A shard's checkpoint file: what each of its logs held at some durable point, and where its
//! journal must be replayed from.
//!
//! The file is a run of [frames](crate::frame). The first holds a [`Preamble`]. Each later one holds
//! [`Record`]s for the logs that changed, so a checkpoint costs what changed and not what the shard
//! holds. When the file has grown it is written afresh as a draft, which then takes its place.
//!
//! A *mirror* gets the same frames, and nothing rests on one until both files have it. So either will do
//! for recovery, which takes the one that has got further. The first frame's mark counts the drafts.
//!
//! A file of the first version has only [`Record::FirstLog`] entries, and a later one none.

mod reader;
mod writer;

use serde::{Deserialize, Serialize};

pub(crate) use self::reader::{Chosen, choose};
pub(crate) use self::writer::Writer;
use crate::frame;
use crate::layout::LogKey;
use crate::log::LogState;
use crate::log::contents::Contents;
use crate::log::sealed::Sealed;
use crate::log::upkeep::Upkeep;

/// A frame takes no more entries once it is this large.
pub(crate) const FRAME_BYTES: usize = 1 << 20;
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
