//! The unbroken prefix of a segment that finished writes cover, whatever order they finish in.

use std::ops::Range;

pub(crate) struct Cover {
    end: u32,
    /// Covered ranges past the first gap. Each write in flight leaves at most one gap.
    beyond: Vec<Range<u32>>,
}

impl Cover {
    pub fn up_to(end: u32) -> Self {
        Self {
            end,
            beyond: Vec::new(),
        }
    }

    pub fn end(&self) -> u32 {
        self.end
    }

    pub fn add(&mut self, range: Range<u32>) {
        if range.start > self.end {
            match self.beyond.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => self.beyond.push(range),
            }
            return;
        }
        self.end = self.end.max(range.end);
        while let Some(joined) = self.beyond.iter().position(|next| next.start <= self.end) {
            self.end = self.end.max(self.beyond.swap_remove(joined).end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_stops_at_the_first_gap() {
        let mut cover = Cover::up_to(10);
        for (range, end) in [
            (40..50, 10),
            (20..30, 10),
            (0..20, 30),
            (25..40, 50),
            (0..5, 50),
        ] {
            cover.add(range.clone());
            assert_eq!(cover.end(), end, "after {range:?}");
        }
    }
}
