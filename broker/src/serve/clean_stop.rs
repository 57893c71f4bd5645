//! The file that says in which broker epoch this node last stopped with every log at rest.
//!
//! It is made at the start and only overwritten after that, so a full disk does not spoil a clean
//! stop. Whatever cannot be read or written counts as an unclean stop, which is always safe. So does
//! an epoch that damage has changed, since the controller compares it with the last that it gave.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const FILE_NAME: &str = "clean-stop";
const OPENING: &str = "version=1\nepoch=";

pub struct CleanStop(PathBuf);

impl CleanStop {
    pub fn in_folder(folder: &Path) -> Self {
        Self(folder.join(FILE_NAME))
    }

    pub fn read(&self) -> Option<i64> {
        let text = fs::read_to_string(&self.0).ok()?;
        text.strip_prefix(OPENING)?.trim().parse().ok()
    }

    /// Takes the file's space, if it has none.
    pub fn reserve(&self) {
        if !fs::metadata(&self.0).is_ok_and(|metadata| metadata.len() > 0) {
            // The stop tries again, and complains.
            let _ = self.overwrite("none");
        }
    }

    /// For a run that has registered. The old epoch is stale by then, but one wrong bit could turn it
    /// into this run's, and a crash into a clean stop.
    pub fn clear(&self) {
        // If this fails, the stale epoch is still safe on a disk that keeps it as it is.
        let _ = self.overwrite("none").and_then(|file| file.sync_data());
    }

    pub fn write(&self, epoch: i64) {
        let written = self.overwrite(epoch).and_then(|file| {
            file.sync_all()?;
            File::open(self.0.parent().expect("in the data folder"))?.sync_all()
        });
        if let Err(error) = written {
            let path = &self.0;
            tracing::warn!("cannot write {path:?}, so this stop counts as a crash: {error}");
        }
    }

    /// The text has one length and lies in one sector, so it changes whole or not at all.
    fn overwrite(&self, epoch: impl std::fmt::Display) -> io::Result<File> {
        let file = (File::options().write(true).create(true).truncate(false)).open(&self.0)?;
        let text = format!("{OPENING}{epoch:<20}\n");
        file.write_all_at(text.as_bytes(), 0)?;
        file.set_len(text.len() as u64)?;
        Ok(file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_written_epoch_is_read_back() {
        let folder = tempfile::tempdir().unwrap();
        let marker = CleanStop::in_folder(folder.path());
        assert_eq!(marker.read(), None);
        marker.reserve();
        assert_eq!(marker.read(), None);
        fs::write(&marker.0, format!("version=2\nepoch=7\n{:99}x", "")).unwrap();
        assert_eq!(marker.read(), None);
        for epoch in [i64::MAX, 0] {
            marker.write(epoch);
            marker.reserve();
            assert_eq!(marker.read(), Some(epoch));
        }
    }

    #[test]
    fn no_flip_or_cut_makes_a_crash_look_clean() {
        let folder = tempfile::tempdir().unwrap();
        let marker = CleanStop::in_folder(folder.path());
        marker.write(6);
        marker.clear();
        let whole = fs::read(&marker.0).unwrap();
        for bit in 0..8 * whole.len() {
            let mut flipped = whole.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            for damaged in [&flipped, &whole[..bit / 8]] {
                fs::write(&marker.0, damaged).unwrap();
                assert_eq!(marker.read(), None, "{damaged:?}");
            }
        }
    }
}
