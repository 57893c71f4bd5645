//! Removes files a piece at a time. It blocks, so it runs off the shards.
//!
//! A disk that is told of freed blocks (`discard`) can hold up all other writes while it takes a whole
//! segment's. That was 60 ms for 100 MB on a virtual one, against 3 ms in pieces.

#![expect(unsafe_code, reason = "leases have no safe wrapper")]

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// Linux's, which `libc` lacks.
const F_SETSIG: libc::c_int = 10;
const MAX_PAUSE: Duration = Duration::from_millis(2);

/// A file, or a folder and all in it.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    let metadata = path.symlink_metadata()?;
    if metadata.is_dir() {
        for entry in fs::read_dir(path)? {
            match remove(&entry?.path()) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        return fs::remove_dir_all(path);
    }
    let is_large = metadata.is_file() && metadata.len() > piece_bytes();
    let file = is_large.then(|| File::options().write(true).open(path));
    fs::remove_file(path)?;
    if let Some(Ok(file)) = file
        && is_only_holder(&file)
    {
        // If this fails, closing it frees the rest.
        let _ = (1..metadata.len().div_ceil(piece_bytes()))
            .rev()
            .try_for_each(|pieces| {
                let began = Instant::now();
                let cut = file.set_len(pieces * piece_bytes());
                // Others get half of the disk's time.
                std::thread::sleep(began.elapsed().min(MAX_PAUSE));
                cut
            });
    }
    Ok(())
}

/// A huge page, the page cache's largest unit. A cut inside a unit would zero bytes that a splice has
/// left in a socket.
fn piece_bytes() -> u64 {
    let page = rustix::param::page_size() as u64;
    page * (page / 8)
}

/// Whether a file has no name and no other descriptor, such as a fetch's or a backup's.
fn is_only_holder(file: &File) -> bool {
    // SAFETY: the descriptor is open, and these commands take an integer.
    let set =
        |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) == 0 };
    // Only then is a write lease granted. An open that races it raises a signal, so that must be harmless.
    file.metadata().is_ok_and(|it| it.nlink() == 0)
        && set(F_SETSIG, libc::SIGURG)
        && set(libc::F_SETLEASE, libc::F_WRLCK)
        && set(libc::F_SETLEASE, libc::F_UNLCK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_open_or_has_another_name_stays_whole() {
        let root = tempfile::tempdir().unwrap();
        let (folder, bytes) = (root.path().join("log"), 3 * piece_bytes());
        fs::create_dir(&folder).unwrap();
        for name in ["alone", "open", "linked"] {
            let file = File::create(folder.join(name)).unwrap();
            file.set_len(bytes).unwrap();
        }
        let (reader, link) = (
            File::open(folder.join("open")).unwrap(),
            root.path().join("link"),
        );
        fs::hard_link(folder.join("linked"), &link).unwrap();
        std::os::unix::fs::symlink(root.path(), folder.join("pointer")).unwrap();

        remove(&folder).unwrap();
        assert!(!folder.exists());
        assert_eq!(reader.metadata().unwrap().len(), bytes);
        assert_eq!(link.metadata().unwrap().len(), bytes);
    }
}
