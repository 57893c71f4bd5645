//! The mutations that libFuzzer's own lack: seeds, and numbers at the edges of their range.
//!
//! Seeds come in here and not as files, because libFuzzer drops a file that covers nothing new, and
//! all the seeds of one [script](crate::tamper) cover the same.

use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;

use crate::{SEPARATOR, Target};

const EDGES: [i64; 9] = [
    -1,
    i64::MAX,
    i64::MIN,
    i64::MAX - 1,
    (1 << 62) - 1,
    u32::MAX as i64,
    i32::MAX as i64,
    i32::MIN as i64,
    i16::MAX as i64,
];

pub struct Mutator {
    /// Each probe's.
    seeds: Vec<Vec<Vec<u8>>>,
    /// Every seed is given out unchanged first, and this counts those.
    given: AtomicUsize,
}

impl Mutator {
    pub fn of(target: &Target) -> Self {
        Self {
            seeds: target.probes.iter().map(|it| (it.seeds)()).collect(),
            given: AtomicUsize::new(0),
        }
    }

    /// Changes the first `len` bytes of `room` into at most `most`, and says how many. With `None`
    /// it is libFuzzer's turn.
    pub fn mutate(&self, room: &mut [u8], len: usize, most: usize, seed: u32) -> Option<usize> {
        let rng = &mut Rng::with_seed(seed.into());
        let input = (self.next_seed()).or_else(|| self.change(&room[..len], rng))?;
        let len = input.len().min(most);
        room[..len].copy_from_slice(&input[..len]);
        Some(len)
    }

    fn next_seed(&self) -> Option<Vec<u8>> {
        let mut number = self.given.fetch_add(1, Ordering::Relaxed);
        for (probe, seeds) in (0..).zip(&self.seeds) {
            match seeds.get(number) {
                Some(seed) => return Some([&[probe][..], seed].concat()),
                None => number -= seeds.len(),
            }
        }
        None
    }

    fn change(&self, input: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
        let seed = |probe: u8, rng: &mut Rng| {
            let seeds = &self.seeds[usize::from(probe) % self.seeds.len()];
            &seeds[rng.usize(..seeds.len())][..]
        };
        Some(match rng.u8(..16) {
            0..3 => {
                let probe = rng.u8(..self.seeds.len() as u8);
                with_other_number([&[probe], seed(probe, rng)].concat(), rng)
            }
            3 => [input, SEPARATOR, seed(*input.first()?, rng)].concat(),
            4..7 => with_other_number(input.to_vec(), rng),
            _ => return None,
        })
    }
}

/// Takes some place for that of a number, in any of the encodings in use, and writes another there.
fn with_other_number(mut input: Vec<u8>, rng: &mut Rng) -> Vec<u8> {
    if input.len() < 2 {
        return input;
    }
    let (at, edge) = (rng.usize(1..input.len()), EDGES[rng.usize(..EDGES.len())]);
    let width = 2 << rng.u8(..3);
    let (old_bytes, new) = match rng.u8(..8) {
        0..3 => (1, vec![input[at].wrapping_add_signed(rng.i8(-4..=4))]),
        3 => (1, postcard::to_stdvec(&edge).expect("a number")),
        4 => (1, postcard::to_stdvec(&(edge as u64)).expect("a number")),
        5 => (width, edge.to_be_bytes()[8 - width..].to_vec()),
        6 => (width, edge.to_le_bytes()[..width].to_vec()),
        _ if input[at].is_ascii_digit() => (1, edge.to_string().into_bytes()),
        _ => (1, vec![0]),
    };
    input.splice(at..input.len().min(at + old_bytes), new);
    input
}
