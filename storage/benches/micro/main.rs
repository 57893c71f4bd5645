//! Micro-benchmarks of the storage's hot paths: `cargo bench -p dhara-storage`.
//!
//! The journal's and the index's run on the disk that holds `target/`.

mod index;
mod journal;
mod shard;
mod validation;

fn main() {
    divan::main();
}
