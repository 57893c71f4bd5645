//! A disk in memory that keeps only what it has promised to.
//!
//! Operations complete in a seeded order. At a power cut each unsynced block independently keeps
//! its old bytes, its new bytes, a mix of their sectors, or noise, and each unsynced change to a
//! folder is kept or lost.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use super::{Disk, Flush, MAX_SLICES, Mode, Payload};
use crate::block::{BLOCK, Blocks};

const SECTOR: usize = 512;

#[derive(Default)]
struct Inode {
    bytes: Vec<u8>,
    durable: Vec<u8>,
    unsynced: BTreeSet<usize>,
    unreadable: Range<u64>,
}

/// Adds zeros up to `len`. In a test build, `resize` does that a byte at a time.
fn grow(bytes: &mut Vec<u8>, len: usize) {
    bytes.extend_from_slice(&vec![0; len.saturating_sub(bytes.len())]);
}

impl Inode {
    fn touch(&mut self, range: Range<usize>) {
        (self.unsynced).extend(range.start / BLOCK..range.end.div_ceil(BLOCK));
    }

    fn write(&mut self, position: usize, bytes: &[u8]) {
        let end = position + bytes.len();
        grow(&mut self.bytes, end);
        self.bytes[position..end].copy_from_slice(bytes);
        self.touch(position..end);
    }

    /// Makes the blocks in a range durable, and the file's length as far as they need it.
    fn flush(&mut self, range: Range<usize>) {
        grow(&mut self.durable, range.end);
        let blocks = range.start / BLOCK..range.end.div_ceil(BLOCK);
        for block in self.unsynced.extract_if(blocks, |_| true) {
            let range = block * BLOCK..((block + 1) * BLOCK).min(range.end);
            self.durable[range.clone()].copy_from_slice(&self.bytes[range]);
        }
    }

    fn sync(&mut self) {
        self.flush(0..self.bytes.len());
        self.durable.truncate(self.bytes.len());
        self.unsynced.clear();
    }

    fn lose_power(&mut self, random: &mut fastrand::Rng) {
        if random.bool() {
            self.durable.resize(self.bytes.len(), 0);
        }
        let len = self.durable.len().min(self.bytes.len());
        for block in std::mem::take(&mut self.unsynced) {
            let fate = random.u8(..8);
            for start in (block * BLOCK..((block + 1) * BLOCK).min(len)).step_by(SECTOR) {
                let sector = start..(start + SECTOR).min(len);
                let target = &mut self.durable[sector.clone()];
                match fate {
                    0 => random.fill(target),
                    1 => {}
                    2 if random.bool() => {}
                    _ => target.copy_from_slice(&self.bytes[sector]),
                }
            }
        }
        self.bytes.clone_from(&self.durable);
    }
}

#[derive(Clone)]
enum Node {
    Folder,
    File(Rc<RefCell<Inode>>),
}

type Tree = BTreeMap<PathBuf, Node>;
/// Entries of one folder that appear or go together.
type Change = Vec<(PathBuf, Option<Node>)>;

fn apply(tree: &mut Tree, change: &Change) {
    for (path, node) in change {
        match node {
            Some(node) => drop(tree.insert(path.clone(), node.clone())),
            None => tree.retain(|other, _| !other.starts_with(path)),
        }
    }
}

/// An operation in flight.
struct Turn {
    /// It goes on once it has been picked this many more times.
    picks_left: u32,
    waker: Waker,
}

struct State {
    random: fastrand::Rng,
    tree: Tree,
    durable: Tree,
    unsynced: Vec<Change>,
    waiting: Vec<Rc<RefCell<Turn>>>,
    erratic: bool,
    full: bool,
    failing: bool,
    max_file_bytes: usize,
}

impl State {
    fn change(&mut self, change: Change) {
        apply(&mut self.tree, &change);
        self.unsynced.push(change);
    }

    fn create(&mut self, path: &Path, node: Node) -> io::Result<()> {
        if !path.parent().is_some_and(|up| self.tree.contains_key(up)) {
            return Err(io::ErrorKind::NotFound.into());
        }
        self.check_space()?;
        self.change(vec![(path.to_owned(), Some(node))]);
        Ok(())
    }

    fn check_space(&self) -> io::Result<()> {
        match self.full {
            true => Err(io::Error::from_raw_os_error(libc::ENOSPC)),
            false => Ok(()),
        }
    }

    fn check_length(&self, file_bytes: usize) -> io::Result<()> {
        match file_bytes > self.max_file_bytes {
            true => Err(io::Error::from_raw_os_error(libc::EFBIG)),
            false => Ok(()),
        }
    }

    fn check_health(&mut self) -> io::Result<()> {
        match std::mem::take(&mut self.failing) {
            true => Err(io::Error::from_raw_os_error(libc::EIO)),
            false => Ok(()),
        }
    }
}

/// A simulated disk with one folder, `/`. Clones share it.
#[derive(Clone)]
pub struct SimDisk(Rc<RefCell<State>>);

/// An open file on a [`SimDisk`].
#[derive(Clone)]
pub struct SimFile {
    inode: Rc<RefCell<Inode>>,
    direct: bool,
}

impl SimFile {
    /// What a splice of a range would send now, which is less if the file ends before it does.
    pub fn bytes(&self, range: Range<u64>) -> Vec<u8> {
        let bytes = &self.inode.borrow().bytes;
        let within = |position: u64| bytes.len().min(position as usize);
        bytes[within(range.start)..within(range.end)].to_vec()
    }

    fn check_alignment(&self, position: u64, len: usize) {
        let aligned = (position as usize).is_multiple_of(BLOCK) && len.is_multiple_of(BLOCK);
        assert!(aligned || !self.direct, "unaligned direct I/O");
    }
}

impl SimDisk {
    pub fn new(seed: u64) -> Self {
        let tree = Tree::from([(PathBuf::from("/"), Node::Folder)]);
        Self(Rc::new(RefCell::new(State {
            random: fastrand::Rng::with_seed(seed),
            durable: tree.clone(),
            tree,
            unsynced: Vec::new(),
            waiting: Vec::new(),
            erratic: false,
            full: false,
            failing: false,
            max_file_bytes: usize::MAX,
        })))
    }

    /// Whether no operation is in flight.
    pub fn is_idle(&self) -> bool {
        self.0.borrow().waiting.is_empty()
    }

    /// Picks an operation in flight, and says whether one went on.
    pub fn step(&self) -> bool {
        let state = &mut *self.0.borrow_mut();
        state.waiting.retain(|turn| Rc::strong_count(turn) > 1);
        if state.waiting.is_empty() {
            return false;
        }
        let chosen = state.random.usize(..state.waiting.len());
        state.waiting[chosen].borrow_mut().picks_left -= 1;
        let is_due = state.waiting[chosen].borrow().picks_left == 0;
        if is_due {
            state
                .waiting
                .swap_remove(chosen)
                .borrow()
                .waker
                .wake_by_ref();
        }
        is_due
    }

    /// Runs a future for at most `steps` steps, and drops it if it has not finished by then.
    pub fn run_for<T>(&self, steps: usize, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        for _ in 0..steps {
            let polled = (future.as_mut()).poll(&mut Context::from_waker(Waker::noop()));
            if let Poll::Ready(output) = polled {
                return Some(output);
            }
            self.step();
        }
        None
    }

    /// Runs a future to its end.
    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        self.run_for(10_000_000, future).expect("the future hangs")
    }

    /// Cuts the power. Drop whatever used the disk first. Dropping alone is a process's death.
    pub fn lose_power(&self) {
        let state = &mut *self.0.borrow_mut();
        for change in std::mem::take(&mut state.unsynced) {
            if state.random.bool() {
                apply(&mut state.durable, &change);
            }
        }
        state.tree.clear();
        for (path, node) in &state.durable {
            if path.parent().is_none_or(|up| state.tree.contains_key(up)) {
                if let Node::File(inode) = node {
                    inode.borrow_mut().lose_power(&mut state.random);
                }
                state.tree.insert(path.clone(), node.clone());
            }
        }
        state.durable = state.tree.clone();
    }

    /// While erratic, one operation in eight is slow enough for many others to overtake it.
    pub fn set_erratic(&self, erratic: bool) {
        self.0.borrow_mut().erratic = erratic;
    }

    /// While full, the disk creates nothing and reserves no more space.
    pub fn set_full(&self, full: bool) {
        self.0.borrow_mut().full = full;
    }

    /// Refuses to make any file longer. One that would be sparse on a real disk takes memory here.
    pub fn limit_files_to(&self, bytes: usize) {
        self.0.borrow_mut().max_file_bytes = bytes;
    }

    /// Has the next write or sync fail, or calls that off.
    pub fn set_failing(&self, failing: bool) {
        self.0.borrow_mut().failing = failing;
    }

    /// Every file, by path.
    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let file = |(path, node): (&PathBuf, &Node)| match node {
            Node::File(inode) => Some((path.clone(), inode.borrow().bytes.clone())),
            Node::Folder => None,
        };
        self.0.borrow().tree.iter().filter_map(file).collect()
    }

    /// Changes a file for good, as a failing disk or a careless operator would.
    pub fn damage(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let inode = self.inode(path);
        let inode = &mut *inode.borrow_mut();
        change(&mut inode.bytes);
        inode.durable.clone_from(&inode.bytes);
    }

    /// Has every read that overlaps a range of a file fail. An empty range calls that off.
    pub fn set_unreadable(&self, path: &Path, range: Range<u64>) {
        self.inode(path).borrow_mut().unreadable = range;
    }

    fn inode(&self, path: &Path) -> Rc<RefCell<Inode>> {
        match self.0.borrow().tree.get(path) {
            Some(Node::File(inode)) => Rc::clone(inode),
            _ => panic!("{path:?} is not a file"),
        }
    }

    async fn turn(&self) {
        let turn = {
            let state = &mut *self.0.borrow_mut();
            let is_slow = state.erratic && state.random.u8(..8) == 0;
            let turn = Rc::new(RefCell::new(Turn {
                picks_left: if is_slow { state.random.u32(1..40) } else { 1 },
                waker: Waker::noop().clone(),
            }));
            state.waiting.push(Rc::clone(&turn));
            turn
        };
        poll_fn(|cx| {
            let turn = &mut *turn.borrow_mut();
            turn.waker.clone_from(cx.waker());
            if turn.picks_left == 0 {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }
}

impl Disk for SimDisk {
    type Handle = SimFile;

    async fn open(&self, path: &Path, mode: Mode) -> io::Result<SimFile> {
        self.turn().await;
        let mut state = self.0.borrow_mut();
        if mode.create && !state.tree.contains_key(path) {
            state.create(path, Node::File(Rc::default()))?;
        }
        match state.tree.get(path) {
            Some(Node::File(inode)) => Ok(SimFile {
                inode: Rc::clone(inode),
                direct: mode.direct,
            }),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }

    async fn read(
        &self,
        file: &SimFile,
        position: u64,
        mut buffer: Blocks,
        range: Range<usize>,
    ) -> io::Result<(Blocks, usize)> {
        file.check_alignment(position, range.len());
        self.turn().await;
        let inode = file.inode.borrow();
        let end = position + range.len() as u64;
        if position.max(inode.unreadable.start) < end.min(inode.unreadable.end) {
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        let rest = inode.bytes.get(position as usize..).unwrap_or_default();
        let count = rest.len().min(range.len());
        buffer[range][..count].copy_from_slice(&rest[..count]);
        Ok((buffer, count))
    }

    async fn write<P: Payload>(
        &self,
        file: &SimFile,
        position: u64,
        payload: P,
        flush: Flush,
    ) -> io::Result<P> {
        let slices: Vec<&[u8]> = payload.slices().collect();
        assert!(slices.len() <= MAX_SLICES);
        let bytes = slices.concat();
        file.check_alignment(position, bytes.len());
        let range = position as usize..position as usize + bytes.len();
        self.turn().await;
        self.0.borrow().check_length(range.end)?;
        if range.end > file.inode.borrow().bytes.len() {
            self.0.borrow().check_space()?;
        }
        file.inode.borrow_mut().write(range.start, &bytes);
        self.turn().await;
        self.0.borrow_mut().check_health()?;
        if flush == Flush::Now {
            file.inode.borrow_mut().flush(range);
        }
        Ok(payload)
    }

    async fn sync(&self, file: &SimFile) -> io::Result<()> {
        self.turn().await;
        self.0.borrow_mut().check_health()?;
        file.inode.borrow_mut().sync();
        Ok(())
    }

    async fn allocate(&self, file: &SimFile, range: Range<u64>) -> io::Result<()> {
        self.turn().await;
        self.0.borrow().check_length(range.end as usize)?;
        let mut inode = file.inode.borrow_mut();
        if range.end as usize > inode.bytes.len() {
            self.0.borrow().check_space()?;
            grow(&mut inode.bytes, range.end as usize);
        }
        Ok(())
    }

    async fn truncate(&self, file: &SimFile, len: u64) -> io::Result<()> {
        self.turn().await;
        self.0.borrow().check_length(len as usize)?;
        let mut inode = file.inode.borrow_mut();
        let cut = len as usize..inode.bytes.len();
        if !cut.is_empty() {
            inode.touch(cut);
        }
        inode.bytes.truncate(len as usize);
        grow(&mut inode.bytes, len as usize);
        Ok(())
    }

    async fn len(&self, file: &SimFile) -> io::Result<u64> {
        Ok(file.inode.borrow().bytes.len() as u64)
    }

    async fn written_len(&self, _: &SimFile) -> io::Result<u64> {
        Ok(0)
    }

    async fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.turn().await;
        let mut state = self.0.borrow_mut();
        match state.tree.contains_key(path) {
            true => Ok(()),
            false => state.create(path, Node::Folder),
        }
    }

    async fn sync_folder(&self, path: &Path) -> io::Result<()> {
        self.turn().await;
        let state = &mut *self.0.borrow_mut();
        let in_folder = |change: &mut Change| change[0].0.parent() == Some(path);
        for change in state.unsynced.extract_if(.., in_folder) {
            apply(&mut state.durable, &change);
        }
        Ok(())
    }

    async fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.turn().await;
        let state = self.0.borrow();
        let inside = (state.tree.keys()).filter(|entry| entry.parent() == Some(path));
        let names = inside.filter_map(|entry| Some(entry.file_name()?.to_str()?.to_owned()));
        Ok(names.collect())
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.turn().await;
        let mut state = self.0.borrow_mut();
        let node = state.tree.get(from).ok_or(io::ErrorKind::NotFound)?.clone();
        state.change(vec![(from.to_owned(), None), (to.to_owned(), Some(node))]);
        Ok(())
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        for name in self.list(path).await? {
            self.turn().await;
            self.0.borrow_mut().change(vec![(path.join(name), None)]);
        }
        self.turn().await;
        let mut state = self.0.borrow_mut();
        (state.unsynced).retain(|change| change[0].0.parent() != Some(path));
        state.change(vec![(path.to_owned(), None)]);
        Ok(())
    }
}
