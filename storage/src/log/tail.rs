//! The last bytes of a segment, in pages that mirror its blocks. They are both the source of its
//! writes and its read cache.
//!
//! Only full pages are shared with a write, so nothing changes under the kernel.

use std::collections::VecDeque;
use std::ops::Range;

use super::page::{Page, Pool};
use crate::block::{BLOCK, floor};

pub(crate) struct Tail {
    /// The first byte held. It is inside the first page until that page's head is restored.
    start: u32,
    end: u32,
    full: VecDeque<Page>,
    filling: Option<Page>,
}

impl Tail {
    /// An empty tail for a segment of `end` bytes. It takes no memory.
    pub fn at(end: u32) -> Self {
        Self {
            start: end,
            end,
            full: VecDeque::new(),
            filling: None,
        }
    }

    pub fn start(&self) -> u32 {
        self.start
    }

    pub fn end(&self) -> u32 {
        self.end
    }

    pub fn append(&mut self, mut bytes: &[u8], pool: &Pool) {
        while !bytes.is_empty() {
            let at = self.end as usize % BLOCK;
            let (piece, rest) = bytes.split_at(bytes.len().min(BLOCK - at));
            let page = self.filling.get_or_insert_with(|| pool.take());
            page[at..at + piece.len()].copy_from_slice(piece);
            if at + piece.len() == BLOCK {
                self.full.extend(self.filling.take());
            }
            self.end += piece.len() as u32;
            bytes = rest;
        }
    }

    /// The part of the first block that is only on disk, and that a write of it needs.
    pub fn missing_head(&self) -> Range<u32> {
        floor(self.start)..self.start
    }

    pub fn restore_head(&mut self, block: &[u8], pool: &Pool) {
        let len = self.missing_head().len();
        let page = match self.full.front_mut() {
            Some(page) => page,
            None => self.filling.get_or_insert_with(|| pool.take()),
        };
        page[..len].copy_from_slice(&block[..len]);
        self.start = floor(self.start);
    }

    fn page_number(&self, position: u32) -> usize {
        (position - floor(self.start)) as usize / BLOCK
    }

    /// The bytes of a range, a page's worth at a time.
    pub fn slices(&self, mut range: Range<u32>) -> impl Iterator<Item = &[u8]> {
        assert!(self.start <= range.start && range.end <= self.end);
        std::iter::from_fn(move || {
            if range.is_empty() {
                return None;
            }
            let page = self.full.get(self.page_number(range.start));
            let page = page.or(self.filling.as_ref())?;
            let at = range.start as usize % BLOCK;
            let len = range.len().min(BLOCK - at);
            range.start += len as u32;
            Some(&page[at..at + len])
        })
    }

    pub fn copy_to(&self, from: u32, mut target: &mut [u8]) {
        for slice in self.slices(from..from + target.len() as u32) {
            let (front, rest) = target.split_at_mut(slice.len());
            front.copy_from_slice(slice);
            target = rest;
        }
    }

    /// The pages to write for a range that starts on a block boundary. A part-filled last block is
    /// a copy, padded with zeroes.
    pub fn pages(&self, range: Range<u32>, pool: &Pool) -> Vec<Page> {
        let whole = self.page_number(range.start)..self.page_number(range.end);
        let mut pages: Vec<_> = self.full.range(whole).cloned().collect();
        let rest = floor(range.end)..range.end;
        if !rest.is_empty() {
            let mut page = pool.take();
            let (used, padding) = page.split_at_mut(rest.len());
            self.copy_to(rest.start, used);
            padding.fill(0);
            pages.push(page);
        }
        pages
    }

    /// Frees the pages that lie wholly before a position.
    pub fn evict_before(&mut self, position: u32) {
        if floor(position) > self.start {
            self.full.drain(..self.page_number(position));
            self.start = floor(position);
            if self.full.capacity() > 4 * self.full.len() + 16 {
                self.full.shrink_to(2 * self.full.len());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_tail_mirrors_its_segment(
            on_disk in 0..10_000u32,
            appends in prop::collection::vec(1..9_000usize, 1..6),
            evicted in 0.0..1.0f64,
        ) {
            let pool = Pool::new(0);
            let total = on_disk as usize + appends.iter().sum::<usize>();
            let segment: Vec<u8> = (0..total).map(|i| (i % 251) as u8).collect();
            let mut tail = Tail::at(on_disk);
            for len in appends {
                tail.append(&segment[tail.end() as usize..][..len], &pool);
            }
            tail.restore_head(&segment[floor(on_disk) as usize..], &pool);
            tail.evict_before((total as f64 * evicted) as u32);

            let mut expected = segment[tail.start() as usize..].to_vec();
            let held = tail.start()..tail.end();
            prop_assert_eq!(&tail.slices(held.clone()).collect::<Vec<_>>().concat(), &expected);
            expected.resize(expected.len().next_multiple_of(BLOCK), 0);
            prop_assert_eq!(pool.bytes_in_use(), expected.len());
            let pages = tail.pages(held, &pool);
            prop_assert!(pages.iter().all(|page| page.as_ptr().addr().is_multiple_of(BLOCK)));
            let written: Vec<u8> = pages.iter().flat_map(|page| page.to_vec()).collect();
            prop_assert_eq!(written, expected);
            drop((tail, pages));
            prop_assert_eq!(pool.bytes_in_use(), 0);
        }
    }
}
