//! Finding lost, repeated, reordered and damaged records, free of I/O.
//!
//! A producer numbers the records that it writes to each partition, and [`mod@seal`]s each value. A
//! reader gives a partition's records to a [`Check`], which follows each producer's numbers. A key
//! has one partition, so every key's records are in order if those are. In the end, what was read is
//! held against the [`Promises`] that each producer was given.

mod check;
mod promises;
mod seal;

use serde::{Deserialize, Serialize};

pub use check::Check;
pub use promises::Promises;
pub use seal::{Author, SEAL_BYTES, seal};

const MAX_EXAMPLES: usize = 10;

/// What a reader found wrong, in records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Findings {
    /// Over all readers.
    pub checked: u64,
    /// These four are each that of the reader who found most.
    pub lost: u64,
    pub repeated: u64,
    pub reordered: u64,
    pub damaged: u64,
    pub examples: Vec<String>,
    /// Not everything could be read back, so more may be lost.
    pub is_partial: bool,
}

impl Findings {
    /// Adds what was found in other records.
    pub fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    /// Takes in what another reader found in the same records.
    pub fn confirm(&mut self, other: &Self) {
        self.combine(other, u64::max);
    }

    fn combine(&mut self, other: &Self, with: fn(u64, u64) -> u64) {
        self.checked = self.checked.saturating_add(other.checked);
        self.is_partial |= other.is_partial;
        self.lost = with(self.lost, other.lost);
        self.repeated = with(self.repeated, other.repeated);
        self.reordered = with(self.reordered, other.reordered);
        self.damaged = with(self.damaged, other.damaged);
        for example in &other.examples {
            self.note(|| example.clone());
        }
    }

    fn note(&mut self, example: impl FnOnce() -> String) {
        if self.examples.len() < MAX_EXAMPLES {
            let example = example();
            if !self.examples.contains(&example) {
                self.examples.push(example);
            }
        }
    }

    pub fn is_clean(&self) -> bool {
        [self.lost, self.repeated, self.reordered, self.damaged] == [0; 4]
    }

    pub fn summary(&self) -> String {
        let caveat = match self.is_partial {
            true => " so far (INCOMPLETE)",
            false => "",
        };
        format!(
            "{} lost, {} repeated, {} reordered, {} damaged{caveat}",
            self.lost, self.repeated, self.reordered, self.damaged
        )
    }
}
