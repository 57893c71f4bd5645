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
use crate::layout::{Layout, LogKey};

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
    pub node: i32,
    /// Drawn when the folder was made or restored, so a wiped disk never passes for the old one.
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
            let identity = identity_of(node_id, Uuid::new_v4());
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
            node: owner,
            disk_id,
            _process_lock: process_lock,
        })
    }

    /// Keeps brokers out of an existing folder, and changes nothing in it.
    pub fn open_stopped(root: &Path) -> Result<Self, Error> {
        let layout = Layout { root: root.into() };
        let path = layout.identity();
        let identity = fs::read(&path).during("read", &path)?;
        let (node, disk_id) = parse_identity(&path, &String::from_utf8_lossy(&identity))?;
        Ok(Self {
            _process_lock: lock(root, root, PROCESS_LOCK_TRIES)?,
            writes_lock: lock(root, &path, WRITES_LOCK_TRIES)?,
            direct: false,
            layout,
            node,
            disk_id,
        })
    }

    /// Writes the identity again if it is a damaged form of this one, and says whether it did.
    ///
    /// One that is missing, or plainly another's, stays so: the folder may lack what that disk had.
    pub fn mend_identity(root: &Path, node: i32, disk_id: Uuid) -> Result<bool, Error> {
        let path = Layout { root: root.into() }.identity();
        let right = identity_of(node, disk_id);
        if !fs::read(&path).is_ok_and(|found| is_damaged_form(&found, &right)) {
            return Ok(false);
        }
        let _process_lock = lock(root, root, PROCESS_LOCK_TRIES)?;
        let _writes_lock = lock(root, &path, WRITES_LOCK_TRIES)?;
        write_atomically(&path, &right).during("write", &path)?;
        Ok(true)
    }

    /// Makes the folder a stranger to its cluster. No shard may be using it.
    pub fn take_new_disk_id(&mut self) -> Result<(), Error> {
        let (path, disk_id) = (self.layout.identity(), Uuid::new_v4());
        write_atomically(&path, &identity_of(self.node, disk_id)).during("write", &path)?;
        self.disk_id = disk_id;
        Ok(())
    }

    /// The logs that have a folder, each with its topic's name if that was known when it was made.
    pub fn partitions(&self) -> Result<Vec<(LogKey, Option<String>)>, Error> {
        let path = self.layout.partitions();
        let entries = match fs::read_dir(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(|all| all.collect::<io::Result<Vec<_>>>()),
        };
        let parse = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let topic = name.rsplit_once('-').map(|(topic, _)| topic.to_owned());
            Some((
                Layout::parse_folder(&name)?,
                topic.filter(|it| it != "unknown"),
            ))
        };
        Ok(entries
            .during("list", &path)?
            .into_iter()
            .filter_map(parse)
            .collect())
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

fn identity_of(node: i32, disk_id: Uuid) -> String {
    format!("version={VERSION}\nnode={node}\ndisk={disk_id}\n")
}

/// Two random disk ids differ in many places, and damage that leaves the text readable in few.
fn is_damaged_form(found: &[u8], right: &str) -> bool {
    const MAX_WRONG_BYTES: usize = 4;
    let wrong_bytes = found.iter().zip(right.bytes()).filter(|(a, b)| *a != b);
    match parse_identity(Path::new(""), &String::from_utf8_lossy(found)) {
        Err(Error::NewerFormat { .. }) => false,
        Err(_) => true,
        Ok(_) => (1..=MAX_WRONG_BYTES).contains(&wrong_bytes.count()),
    }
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
    fn any_flip_or_cut_of_the_identity_is_harmless_mended_or_refused() {
        let owner = (
            12,
            Uuid::from_u128(0x0123_4567_89ab_cdef_0123_4567_89ab_cdef),
        );
        let right = identity_of(owner.0, owner.1);
        let flips = (0..8 * right.len()).map(|bit| {
            let mut bytes = right.clone().into_bytes();
            bytes[bit / 8] ^= 1 << (bit % 8);
            bytes
        });
        let cuts = (0..right.len()).map(|length| right.as_bytes()[..length].to_vec());
        for found in flips.chain(cuts).filter(|it| !is_damaged_form(it, &right)) {
            let text = String::from_utf8_lossy(&found);
            match parse_identity(Path::new("identity"), &text) {
                Ok(read) => assert_eq!(read, owner, "{text}"),
                Err(error) => assert!(matches!(error, Error::NewerFormat { .. }), "{text}"),
            }
        }
        let other = identity_of(owner.0, Uuid::max());
        assert!(!is_damaged_form(other.as_bytes(), &right));
        assert!(!is_damaged_form(right.as_bytes(), &right));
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
