//! Inputs as changes to what the product itself writes.
//!
//! A script runs the same way each time, and passes every message or part of a file through a
//! [`Tamperer`], which numbers them. Each piece of an input is such a number and the bytes that take
//! that one's place. So a parser is reached in a state in which its input means something.

use std::collections::BTreeMap;

use crate::pieces;

/// Set in a number if its bytes are plain damage, whose checksums are left broken.
const DAMAGE: u16 = 1 << 15;
/// Parts of one length are mostly of one kind.
const SEEDS_OF_A_LENGTH: usize = 2;

/// Says whether all that was changed was accepted.
pub type Script = fn(&mut Tamperer<'_>) -> bool;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The caller makes the checksums hold.
    Forgery,
    Damage,
}

#[derive(Default)]
pub struct Tamperer<'a> {
    changes: BTreeMap<u16, (Change, &'a [u8])>,
    next: u16,
    /// Kept only for seeds.
    originals: Option<Vec<Vec<u8>>>,
}

pub fn run(script: Script, input: &[u8]) -> bool {
    let mut tamperer = Tamperer::default();
    for (number, bytes) in pieces(input).iter().flat_map(|it| it.split_first_chunk()) {
        let number = u16::from_le_bytes(*number);
        let change = match number & DAMAGE {
            0 => Change::Forgery,
            _ => Change::Damage,
        };
        tamperer.changes.insert(number & !DAMAGE, (change, bytes));
    }
    script(&mut tamperer) && tamperer.changes.is_empty()
}

/// Inputs that each put one part in its own place.
pub fn seeds(script: Script) -> Vec<Vec<u8>> {
    let mut tamperer = Tamperer {
        originals: Some(Vec::new()),
        ..Tamperer::default()
    };
    assert!(script(&mut tamperer), "the script fails by itself");
    let (mut seeds, mut counts) = (Vec::new(), BTreeMap::new());
    for (number, bytes) in (0u16..).zip(tamperer.originals.unwrap_or_default()) {
        let count = counts.entry(bytes.len()).or_insert(0);
        *count += 1;
        if *count <= SEEDS_OF_A_LENGTH {
            seeds.push([&number.to_le_bytes()[..], &bytes].concat());
        }
    }
    seeds
}

impl Tamperer<'_> {
    /// Replaces the next part, if the input says so.
    pub fn pass(&mut self, part: &mut Vec<u8>) -> Option<Change> {
        if let Some(originals) = &mut self.originals {
            originals.push(part.clone());
        }
        let found = self.changes.remove(&self.next);
        self.next = self.next.saturating_add(1);
        found.map(|(change, bytes)| {
            *part = bytes.to_vec();
            change
        })
    }

    /// Whether any later part matters, so that a long script may end early.
    pub fn has_more(&self) -> bool {
        self.originals.is_some() || !self.changes.is_empty()
    }
}

/// A [`Probe`](crate::Probe) that runs a [`Script`].
macro_rules! scripted {
    ($script:ident) => {
        $crate::Probe {
            name: stringify!($script),
            run: |input| $crate::tamper::run($script, input),
            seeds: || $crate::tamper::seeds($script),
        }
    };
}
pub(crate) use scripted;
