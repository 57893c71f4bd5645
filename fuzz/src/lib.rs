//! The bodies of the fuzz targets, as a library that the tests can run without libFuzzer.
//!
//! An input's first byte picks one of its target's [`Probe`]s, which gets the rest. `README.md` lists
//! what each reaches and asserts.

mod mutate;
mod rigs;
mod seal;
mod tamper;
pub mod targets;

pub use mutate::Mutator;

/// Parts the pieces of an input. Unlike a length, it stays true when a piece grows.
const SEPARATOR: &[u8] = b"|~~|";

/// One program of `cargo fuzz`.
pub struct Target {
    pub name: &'static str,
    /// The most that one input may have allocated at once.
    pub memory_bytes: usize,
    pub probes: &'static [Probe],
}

/// One way into the product.
pub struct Probe {
    pub name: &'static str,
    /// Says whether the input was accepted, and panics if a property fails.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that are accepted.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    pub fn run(&self, input: &[u8]) {
        if let Some((choice, rest)) = input.split_first() {
            (self.probes[usize::from(*choice) % self.probes.len()].run)(rest);
        }
    }
}

/// Makes a program of the target in that module.
#[macro_export]
macro_rules! fuzz {
    ($module:ident) => {
        use $crate::targets::$module::TARGET;

        // Without a sanitizer, libFuzzer's own limit sees no allocation.
        #[global_allocator]
        static ALLOCATOR: cap::Cap<std::alloc::System> =
            cap::Cap::new(std::alloc::System, usize::MAX);
        static MUTATOR: std::sync::LazyLock<$crate::Mutator> =
            std::sync::LazyLock::new(|| $crate::Mutator::of(&TARGET));

        libfuzzer_sys::fuzz_target!(|input: &[u8]| {
            let limit = ALLOCATOR.allocated() + TARGET.memory_bytes;
            ALLOCATOR
                .set_limit(limit)
                .expect("it is above what is used");
            TARGET.run(input);
            ALLOCATOR.set_limit(usize::MAX).expect("it is higher");
        });

        libfuzzer_sys::fuzz_mutator!(|room: &mut [u8], len: usize, most: usize, seed: u32| {
            let changed = MUTATOR.mutate(&mut room[..most.max(len)], len, most, seed);
            changed.unwrap_or_else(|| libfuzzer_sys::fuzzer_mutate(room, len, most))
        });
    };
}

fn pieces(mut input: &[u8]) -> Vec<&[u8]> {
    let mut pieces = Vec::new();
    while let Some(at) = find(input, SEPARATOR) {
        pieces.push(&input[..at]);
        input = &input[at + SEPARATOR.len()..];
    }
    pieces.push(input);
    pieces
}

fn find(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    (0..bytes.len()).find(|&at| bytes[at] == wanted[0] && bytes[at..].starts_with(wanted))
}

/// Puts `value` for the first `mark`, which stands for something that no input could know.
fn substitute(bytes: &[u8], mark: &[u8], value: impl FnOnce(&[u8]) -> Vec<u8>) -> Vec<u8> {
    match find(bytes, mark) {
        Some(at) => [
            &bytes[..at],
            &value(&bytes[..at]),
            &bytes[at + mark.len()..],
        ]
        .concat(),
        None => bytes.to_vec(),
    }
}

fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}
