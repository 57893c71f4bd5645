//! A shard's pool of block-sized, block-aligned pages, which tails grow by.
//!
//! Memory is taken in slabs as it is first needed and then recycled, so the pool neither fragments
//! the heap nor goes back to the kernel on the write path.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use bytes::{Buf, BytesMut};

use crate::block::BLOCK;
use crate::disk::Payload;

/// With the page that alignment costs, a slab is 1 MiB.
const SLAB_PAGES: usize = 255;

#[derive(Default)]
struct Shared {
    /// First in, first out: pages freed side by side are taken side by side again, and then need
    /// one I/O vector between them.
    free: RefCell<VecDeque<BytesMut>>,
    in_use: Cell<usize>,
}

/// Never refuses a page. The store admits appends by [`Pool::bytes_in_use`].
#[derive(Clone, Default)]
pub(crate) struct Pool(Rc<Shared>);

impl Pool {
    /// A page that holds whatever it last held.
    pub fn take(&self) -> Page {
        let mut free = self.0.free.borrow_mut();
        if free.is_empty() {
            let mut slab = BytesMut::zeroed((SLAB_PAGES + 1) * BLOCK);
            slab.advance(slab.as_ptr().align_offset(BLOCK));
            free.extend((0..SLAB_PAGES).map(|_| slab.split_to(BLOCK)));
        }
        self.0.in_use.update(|pages| pages + 1);
        Page {
            memory: free.pop_front().expect("just filled"),
            pool: self.clone(),
        }
    }

    pub fn bytes_in_use(&self) -> usize {
        self.0.in_use.get() * BLOCK
    }
}

/// One block of memory, which returns to its pool when dropped.
pub(crate) struct Page {
    memory: BytesMut,
    pool: Pool,
}

impl Drop for Page {
    fn drop(&mut self) {
        let pool = &self.pool.0;
        pool.in_use.update(|pages| pages - 1);
        (pool.free.borrow_mut()).push_back(std::mem::take(&mut self.memory));
    }
}

impl Deref for Page {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory
    }
}

impl DerefMut for Page {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory
    }
}

impl Payload for Vec<Rc<Page>> {
    fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.iter().map(|page| &page[..])
    }
}
