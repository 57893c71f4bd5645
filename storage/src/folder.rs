//! Opens a data folder at start, with blocking calls: makes it if need be, keeps other brokers out,
//! checks its format and its owner, and probes for direct I/O.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use uuid::Uuid;

use crate::block::{BLOCK, Blocks};
use crate::error::{During, Error};
use crate::frame;
use crate::layout::Layout;

/// Covers the folder's layout, and the files that have no version of their own: segments.
const VERSION: u32 = 1;
const LOCK_PAUSE: Duration = Duration::from_millis(2);
/// A process that was killed a moment ago may not have let go yet.
const PROCESS_LOCK_TRIES: u32 = 500;
/// Its last writes take as long as the disk does.
const WRITES_LOCK_TRIES: u32 = 15_000;

/// A data folder that this process alone may use, until it ends.
#[derive(Debug)]
pub struct DataFolder {
    pub(crate) layout: Layout,
    /// Drawn when the folder was made, so a wiped disk never passes for the old one.
    pub disk_id: Uuid,
    /// Whether the file system takes `O_DIRECT` in units of [`BLOCK`].
    pub direct: bool,
    _process_lock: File,
    writes_lock: File,
}

impl DataFolder {
    pub fn open(root: &Path, node_id: i32) -> Result<Self, Error> {
        create_durably(root).during("create the data folder", root)?;
        let layout = Layout { root: root.into() };
        let process_lock = lock(root, root, PROCESS_LOCK_TRIES)?;
        let path = layout.identity();
        if !path.try_exists().during("look for", &path)? {
            let identity = format!(
                "version={VERSION}\nnode={node_id}\ndisk={}\n",
                Uuid::new_v4()
            );
            write_atomically(&path, &identity).during("write", &path)?;
        }
        let identity = fs::read(&path).during("read", &path)?;
        let (owner, disk_id) = parse_identity(&path, &String::from_utf8_lossy(&identity))?;
        if owner != node_id {
            let path = root.into();
            return Err(Error::OtherNode { path, owner });
        }
        let writes_lock = lock(root, &path, WRITES_LOCK_TRIES)?;
        refuse_newer_checkpoints(&layout)?;
        Ok(Self {
            writes_lock,
            direct: takes_direct_io(&path),
            layout,
            disk_id,
            _process_lock: process_lock,
        })
    }

    /// Keeps brokers out of an existing folder, and changes nothing in it.
    pub fn open_stopped(root: &Path) -> Result<Self, Error> {
        let layout = Layout { root: root.into() };
        let path = layout.identity();
        let identity = fs::read(&path).during("read", &path)?;
        let (_, disk_id) = parse_identity(&path, &String::from_utf8_lossy(&identity))?;
        Ok(Self {
            _process_lock: lock(root, root, PROCESS_LOCK_TRIES)?,
            writes_lock: lock(root, &path, WRITES_LOCK_TRIES)?,
            direct: false,
            layout,
            disk_id,
        })
    }

    pub fn path(&self) -> &Path {
        &self.layout.root
    }

    /// For [`Ring::start`](crate::disk::Ring::start): the next process to open the folder waits
    /// until every ring that holds this has gone.
    pub fn ring_guard(&self) -> BorrowedFd<'_> {
        self.writes_lock.as_fd()
    }
}

fn create_durably(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let missing = folder.ancestors().take_while(|up| !up.exists()).count();
    fs::create_dir_all(&folder)?;
    (folder.ancestors().skip(1).take(missing)).try_for_each(|up| File::open(up)?.sync_all())
}

fn write_atomically(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_extension("draft");
    let mut file = File::create(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(path.parent().expect("in the data folder"))?.sync_all()
}

fn lock(root: &Path, path: &Path, tries: u32) -> Result<File, Error> {
    let file = File::open(path).during("open", path)?;
    for _ in 0..tries {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
            Err(TryLockError::Error(cause)) => return Err(cause).during("lock", path),
        }
    }
    Err(Error::InUse { path: root.into() })
}

fn parse_identity(path: &Path, text: &str) -> Result<(i32, Uuid), Error> {
    fn field<T: std::str::FromStr>(text: &str, name: &str) -> Option<T> {
        let value = text.lines().find_map(|line| line.strip_prefix(name))?;
        value.strip_prefix('=')?.trim().parse().ok()
    }
    match (
        field(text, "version"),
        field(text, "node"),
        field(text, "disk"),
    ) {
        (Some(found), ..) if found > VERSION => Err(Error::NewerFormat {
            path: path.into(),
            found,
            supported: VERSION,
        }),
        (Some(_), Some(node), Some(disk)) => Ok((node, disk)),
        _ => Err(Error::damaged(
            path,
            0,
            "it lacks the version, the node or the disk",
        )),
    }
}

/// Recovery would refuse them too, but only after the start had written to the folder's other files.
fn refuse_newer_checkpoints(layout: &Layout) -> Result<(), Error> {
    // Recovery reports whatever cannot be read.
    let entries = fs::read_dir(layout.journals()).into_iter().flatten();
    let checkpoints =
        entries.filter_map(|entry| Layout::parse_checkpoint(entry.ok()?.file_name().to_str()?));
    for path in checkpoints.map(|(run, shard)| layout.checkpoint(run, shard)) {
        let mut header = [0; frame::HEADER_BYTES];
        let read = File::open(&path).and_then(|file| file.read_exact_at(&mut header, 0));
        let found = read.ok().and_then(|()| frame::claimed_version(&header));
        if let Some(found) = found.filter(|found| *found > frame::VERSION) {
            let supported = frame::VERSION;
            return Err(Error::NewerFormat {
                path,
                found,
                supported,
            });
        }
    }
    Ok(())
}

/// Opening shows whether the file system has `O_DIRECT`, and reading a block that the disk's
/// alignment divides ours.
fn takes_direct_io(path: &Path) -> bool {
    let file = (File::options().read(true).custom_flags(libc::O_DIRECT)).open(path);
    (file.and_then(|file| file.read_at(&mut Blocks::holding(BLOCK), 0))).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_keeps_its_id_and_has_one_user_and_one_owner() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().join("a/b");
        let first = DataFolder::open(&root, 1).unwrap();
        assert!(matches!(
            DataFolder::open(&root, 1),
            Err(Error::InUse { .. })
        ));
        let disk_id = first.disk_id;
        drop(first);
        assert!(matches!(
            DataFolder::open(&root, 2),
            Err(Error::OtherNode { owner: 1, .. })
        ));
        assert_eq!(DataFolder::open(&root, 1).unwrap().disk_id, disk_id);
    }

    #[test]
    fn a_newer_or_broken_identity_is_refused() {
        let refusal = |text| parse_identity(Path::new("identity"), text).unwrap_err();
        assert!(matches!(
            refusal("version=2\n"),
            Error::NewerFormat { found: 2, .. }
        ));
        assert!(matches!(
            refusal("version=1\nnode=1\n"),
            Error::Damaged { .. }
        ));
    }
}
