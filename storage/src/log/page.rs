//! A shard's pool of block-sized, block-aligned pages, which tails grow by.
//!
//! Memory is taken in slabs as it is first needed and then recycled, so the pool neither fragments
//! the heap nor goes back to the kernel on the write path. Pages are handed out in the order of
//! their memory, round and round, so a large write is a few stretches and not one for each page.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use bytes::{Buf, BytesMut};

use crate::block::BLOCK;
use crate::disk::Payload;

/// With the page that alignment costs, a slab is 1 MiB.
const SLAB_PAGES: usize = 255;

/// A page's bytes and its number. Its count of references is recycled with it.
struct Memory {
    bytes: BytesMut,
    number: usize,
}

#[derive(Default)]
struct Shared {
    /// Every page, in the order of its memory. Those in use are away.
    pages: Vec<Option<Rc<Memory>>>,
    /// A bit for each page, set while it is free.
    free: Vec<u64>,
    /// The word of `free` that the last page came from.
    cursor: usize,
    in_use: usize,
    roomy_pages: usize,
}

impl Shared {
    fn grow(&mut self) {
        let mut slab = BytesMut::zeroed((SLAB_PAGES + 1) * BLOCK);
        slab.advance(slab.as_ptr().align_offset(BLOCK));
        for _ in 0..SLAB_PAGES {
            let number = self.pages.len();
            let bytes = slab.split_to(BLOCK);
            self.pages.push(Some(Rc::new(Memory { bytes, number })));
            self.free.resize(number / 64 + 1, 0);
            self.free[number / 64] |= 1 << (number % 64);
        }
    }
}

/// Never refuses a page. The store admits appends by [`Pool::bytes_in_use`].
#[derive(Clone)]
pub(crate) struct Pool(Rc<RefCell<Shared>>);

impl Pool {
    /// A pool that keeps an eighth of its pages free, while it has less than `roomy_bytes`.
    pub fn new(roomy_bytes: usize) -> Self {
        Self(Rc::new(RefCell::new(Shared {
            roomy_pages: roomy_bytes / BLOCK,
            ..Shared::default()
        })))
    }

    /// A page that holds whatever it last held.
    pub fn take(&self) -> Page {
        let pool = &mut *self.0.borrow_mut();
        let total = pool.pages.len();
        let spare = if total < pool.roomy_pages {
            total / 8
        } else {
            0
        };
        if pool.in_use + spare >= total {
            pool.grow();
        }
        while pool.free[pool.cursor] == 0 {
            pool.cursor = (pool.cursor + 1) % pool.free.len();
        }
        let word = &mut pool.free[pool.cursor];
        let number = pool.cursor * 64 + word.trailing_zeros() as usize;
        *word &= *word - 1;
        pool.in_use += 1;
        Page {
            memory: pool.pages[number].take(),
            pool: self.clone(),
        }
    }

    pub fn bytes_in_use(&self) -> usize {
        self.0.borrow().in_use * BLOCK
    }
}

/// One block of memory, which returns to its pool when its last clone is dropped. It can be changed
/// only while it has no clone.
#[derive(Clone)]
pub(crate) struct Page {
    /// Away only while it is dropped.
    memory: Option<Rc<Memory>>,
    pool: Pool,
}

impl Drop for Page {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.take_if(|memory| Rc::strong_count(memory) == 1) {
            let (pool, number) = (&mut *self.pool.0.borrow_mut(), memory.number);
            pool.pages[number] = Some(memory);
            pool.free[number / 64] |= 1 << (number % 64);
            pool.in_use -= 1;
        }
    }
}

impl Deref for Page {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory.as_ref().expect("it is not dropped").bytes
    }
}

impl DerefMut for Page {
    fn deref_mut(&mut self) -> &mut [u8] {
        let memory = self.memory.as_mut().and_then(Rc::get_mut);
        &mut memory.expect("no write shares it").bytes
    }
}

impl Payload for Vec<Page> {
    fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.iter().map(|page| &page[..])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn a_large_append_still_gets_neighbouring_pages_after_long_use() {
        let (pool, mut random) = (Pool::new(usize::MAX), fastrand::Rng::with_seed(1));
        let mut held = VecDeque::new();
        for _ in 0..2_000 {
            held.push_back((0..65).map(|_| pool.take()).collect::<Vec<_>>());
            if held.len() > 64 {
                let mut freed = held.remove(random.usize(..4)).unwrap();
                random.shuffle(&mut freed);
            }
        }
        let is_apart = |pair: &[Page]| pair[0].as_ptr_range().end != pair[1].as_ptr();
        let gaps = held
            .iter()
            .flat_map(|pages| pages.windows(2))
            .filter(|pair| is_apart(pair));
        assert!(gaps.count() < 2 * held.len());
    }
}
