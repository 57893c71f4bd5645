//! A fixed scrambling of the numbers below a bound, which runs both ways and takes no memory.
//!
//! It is a Feistel network over the next even number of bits. A result that is out of range is
//! scrambled again, which on average takes at most four tries.

const ROUNDS: [u64; 4] = [1, 2, 3, 4];
const ROUNDS_BACK: [u64; 4] = [4, 3, 2, 1];

#[derive(Clone, Copy, Debug)]
pub struct Shuffle {
    bound: u64,
    half_bits: u32,
}

impl Shuffle {
    pub fn new(bound: u32) -> Self {
        Self {
            bound: bound.into(),
            half_bits: (u32::BITS - bound.leading_zeros()).div_ceil(2),
        }
    }

    pub fn forward(self, number: u32) -> u32 {
        self.walk(number, ROUNDS)
    }

    pub fn back(self, number: u32) -> u32 {
        self.walk(number, ROUNDS_BACK)
    }

    fn walk(self, number: u32, rounds: [u64; 4]) -> u32 {
        let mut number = u64::from(number);
        assert!(number < self.bound, "{number} is not among those shuffled");
        let mask = (1 << self.half_bits) - 1;
        loop {
            let (mut left, mut right) = (number >> self.half_bits, number & mask);
            for round in rounds {
                (left, right) = (right, left ^ (mix(right << 3 | round) & mask));
            }
            number = right << self.half_bits | left;
            if number < self.bound {
                return number as u32;
            }
        }
    }
}

fn mix(number: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let spread = number.wrapping_mul(ODD);
    (spread ^ spread >> 32).wrapping_mul(ODD) >> 32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_has_a_place_of_its_own_and_comes_back() {
        for bound in [1, 2, 3, 4, 5, 255, 256, 257, 1000] {
            let shuffle = Shuffle::new(bound);
            let mut places = Vec::from_iter((0..bound).map(|number| shuffle.forward(number)));
            assert!(places.iter().map(|&it| shuffle.back(it)).eq(0..bound));
            places.sort_unstable();
            assert!(places.into_iter().eq(0..bound), "{bound}");
        }
        let widest = Shuffle::new(u32::MAX);
        assert_eq!(widest.back(widest.forward(u32::MAX - 1)), u32::MAX - 1);
    }
}
