//! The index of a log's aborted transactions, which readers of committed records need.
//!
//! The newest are listed here. When there are enough of them, the leader's next marker takes them into
//! the log as a *page*, and only that page's place stays here. So the index is as durable as the log,
//! is replicated and rebuilt with it, and grows with the square root of what it holds.

use std::ops::Range;

use dhara_storage::batch::{self, Aborted, HEADER_BYTES, Marker};
use serde::{Deserialize, Serialize};

/// About 100 kB.
const MAX_PAGE_ENTRIES: usize = 4_096;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Page {
    /// Of the marker that holds it.
    offset: i64,
    /// The least among its entries.
    first_offset: i64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Aborts {
    pages: Vec<Page>,
    /// In the order of their markers. Each stays until its page, if it has one, is committed.
    recent: Vec<(Aborted, Option<i64>)>,
}

/// A search for the aborted transactions that overlap some offsets.
#[derive(Debug, Default)]
pub struct Lookup {
    offsets: Range<i64>,
    unread: Vec<i64>,
    found: Vec<Aborted>,
}

impl Aborts {
    pub fn is_empty(&self) -> bool {
        self.pages.is_empty() && self.recent.is_empty()
    }

    pub fn push(&mut self, aborted: Aborted) {
        self.recent.push((aborted, None));
    }

    /// What the next marker is to hold.
    pub fn next_page(&self, min_entries: usize) -> Vec<Aborted> {
        let wanted = self.pages.len().clamp(min_entries, MAX_PAGE_ENTRIES);
        let unpaged = || {
            self.recent
                .iter()
                .filter(|it| it.1.is_none())
                .map(|it| it.0)
        };
        match self.recent.len() >= wanted && unpaged().count() >= wanted {
            true => unpaged().take(wanted).collect(),
            false => Vec::new(),
        }
    }

    /// A leader that was copied late knows nothing of aborted records that it never had. If this
    /// replica has them, they stay listed.
    pub fn handle_page(&mut self, offset: i64, entries: &[Aborted]) {
        let Some(first_offset) = entries.iter().map(|it| it.first_offset).min() else {
            return;
        };
        self.pages.push(Page {
            offset,
            first_offset,
        });
        for (own, page) in self.recent.iter_mut().filter(|it| it.1.is_none()) {
            let at = entries.binary_search_by_key(&own.marker_offset, |it| it.marker_offset);
            *page = at
                .is_ok_and(|at| entries[at].first_offset <= own.first_offset)
                .then_some(offset);
        }
    }

    pub fn handle_committed(&mut self, high_watermark: i64) {
        self.recent
            .retain(|(_, page)| page.is_none_or(|offset| offset >= high_watermark));
    }

    pub fn truncate(&mut self, offset: i64) {
        self.pages.retain(|page| page.offset < offset);
        self.recent.retain(|it| it.0.marker_offset < offset);
        for (_, page) in &mut self.recent {
            page.take_if(|page| *page >= offset);
        }
    }

    /// Forgets those whose markers are before an offset.
    pub fn expire(&mut self, offset: i64) {
        self.pages.retain(|page| page.offset >= offset);
        self.recent.retain(|it| it.0.marker_offset >= offset);
    }

    pub fn look_up(&self, offsets: Range<i64>, high_watermark: i64) -> Lookup {
        let later = &self.pages[self
            .pages
            .partition_point(|page| page.offset < offsets.start)..];
        let unread = later
            .iter()
            .filter(|page| page.first_offset < offsets.end && page.offset < high_watermark);
        let mut lookup = Lookup {
            unread: unread.map(|page| page.offset).collect(),
            found: Vec::new(),
            offsets,
        };
        lookup.add(self.recent.iter().map(|it| it.0));
        lookup
    }
}

impl Lookup {
    fn add(&mut self, entries: impl IntoIterator<Item = Aborted>) {
        let Range { start, end } = self.offsets;
        (self.found).extend(
            entries
                .into_iter()
                .filter(|it| it.marker_offset >= start && it.first_offset < end),
        );
    }

    /// The offset of a committed batch that it needs.
    pub fn wanted(&self) -> Option<i64> {
        self.unread.last().copied()
    }

    /// Takes batches among which is the wanted one, and says whether that was there and sound.
    #[must_use]
    pub fn take(&mut self, bytes: &[u8]) -> bool {
        let wanted =
            batch::batches(bytes).find(|(header, _)| Some(header.base_offset()) == self.wanted());
        let sound = wanted.filter(|(_, batch)| batch::checksum_holds(batch));
        let Some((_, page)) =
            sound.and_then(|(header, batch)| Marker::decode(header, &batch[HEADER_BYTES..]))
        else {
            return false;
        };
        self.add(page);
        self.unread.pop();
        true
    }

    /// Each once, in the order of their first offsets. Some clients rely on both.
    pub fn finish(mut self) -> Vec<Aborted> {
        assert!(self.unread.is_empty());
        self.found.sort_unstable();
        self.found.dedup_by_key(|it| it.marker_offset);
        self.found.sort_unstable_by_key(|it| it.first_offset);
        self.found
    }
}
