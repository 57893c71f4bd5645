//! Chooses between a checkpoint file and its mirror, and reads the records of one.

use std::path::PathBuf;

use super::{INCOMPLETE, Preamble, Record};
use crate::block::BLOCK;
use crate::disk::{Disk, File, Mode};
use crate::error::Error;
use crate::frame::{self, Header, Label};
use crate::journal::Lsn;
use crate::layout::Layout;
use crate::log::LogState;
use crate::window::Window;

/// A checkpoint file whose frames are whole, but for perhaps a torn last one.
pub(crate) struct Chosen {
    path: PathBuf,
    pub preamble: Preamble,
    /// Which of the run's drafts it was, and where its frames end.
    progress: (u64, u64),
}

/// The file to recover a shard from, with the damage that the other has.
pub(crate) async fn choose<D: Disk>(
    disk: &D,
    layout: &Layout,
    (run, shard): (u64, u32),
) -> Result<(Chosen, Option<Error>), Error> {
    let [first, mirror] = layout.checkpoints(run, shard);
    match (inspect(disk, first).await, inspect(disk, mirror).await) {
        (Err(error), _) | (_, Err(error))
            if error.is_shortage() || matches!(error, Error::NewerFormat { .. }) =>
        {
            Err(error)
        }
        // A release that keeps no mirror may have begun this run again, and left it behind.
        (Ok(first), Ok(mirror)) if first.preamble.salt != mirror.preamble.salt => Ok((first, None)),
        (Ok(first), Ok(mirror)) => {
            Ok((std::cmp::max_by_key(mirror, first, |it| it.progress), None))
        }
        (Ok(chosen), Err(error)) | (Err(error), Ok(chosen)) => {
            Ok((chosen, Some(error).filter(|it| !it.is_not_found())))
        }
        (Err(first), Err(mirror)) => Err(if first.is_not_found() { mirror } else { first }),
    }
}

async fn open<D: Disk>(disk: &D, path: PathBuf) -> Result<Window<D>, Error> {
    Window::over(File::open(disk, path, Mode::DIRECT).await?).await
}

async fn inspect<D: Disk>(disk: &D, path: PathBuf) -> Result<Chosen, Error> {
    let mut window = open(disk, path.clone()).await?;
    // What is seen now must be what a power cut would leave.
    window.file.sync().await?;
    let block = window.get(0, BLOCK).await?.unwrap_or_default();
    if let Some(found) = frame::claimed_version(block).filter(|found| *found > frame::VERSION) {
        return Err(Error::newer(&path, found, frame::VERSION));
    }
    let first = Header::parse(block).and_then(|header| {
        let preamble = Preamble {
            version: header.label().version,
            ..postcard::from_bytes(header.payload(block)?).ok()?
        };
        preamble.is_sound().then(|| (preamble, header.label().mark))
    });
    let Some((preamble, drafts)) = first else {
        let what = "the checkpoint's preamble is broken";
        return Err(Error::damaged(&path, 0, what));
    };
    let (_, end) = read_frames(&mut window, preamble, |_| true).await?;
    Ok(Chosen {
        path,
        preamble,
        progress: (drafts, end),
    })
}

impl Chosen {
    /// Gives every record to `visit`, and says where to replay the shard's journal from.
    pub async fn read<D: Disk, S: LogState>(
        &self,
        disk: &D,
        mut visit: impl FnMut(Record<S>),
    ) -> Result<Lsn, Error> {
        let take = |mut payload: &[u8]| {
            while let Ok((mut record, rest)) = postcard::take_from_bytes::<Record<S>>(payload) {
                if let Record::Log(entry, _, annex) = &mut record
                    && !(annex.is_empty() || entry.state.restore(annex))
                {
                    break;
                }
                visit(record);
                payload = rest;
            }
            payload.is_empty()
        };
        let mut window = open(disk, self.path.clone()).await?;
        Ok(read_frames(&mut window, self.preamble, take).await?.0)
    }
}

/// Gives each payload to `take`, which says whether it could be read. Gives the last frame's mark and end.
async fn read_frames<D: Disk>(
    window: &mut Window<D>,
    preamble: Preamble,
    mut take: impl FnMut(&[u8]) -> bool,
) -> Result<(Lsn, u64), Error> {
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
            if let Some(found) = frame::newer_version(front, preamble.salt, position) {
                return Err(Error::newer(&path, found, frame::VERSION));
            }
            if broken.is_none() && Header::but_for_one_bit(front).as_ref().is_some_and(is_here) {
                return Err(damaged(position));
            }
            broken.get_or_insert(position);
            position += BLOCK as u64;
            continue;
        };
        if let Some(broken) = broken {
            return Err(damaged(broken));
        }
        let bytes = window.get(position, header.frame_bytes()).await?;
        let bytes = bytes.unwrap_or_default();
        match header.payload(bytes) {
            Some(payload) if take(payload) => mark = header.label().mark,
            None if !header.has_flipped_bit(bytes) => broken = Some(position),
            _ => return Err(damaged(position)),
        }
        position += header.frame_bytes() as u64;
    }
    let end = broken.unwrap_or(position);
    match Lsn(mark) {
        lsn if mark != INCOMPLETE && lsn.is_sound() => Ok((lsn, end)),
        _ => Err(damaged(end)),
    }
}
