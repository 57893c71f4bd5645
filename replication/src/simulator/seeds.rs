//! Runs a test over many seeds, on every core.

use std::ops::Range;
use std::panic::{RefUnwindSafe, catch_unwind};

/// Whether a single seed has been asked for, whose story is then worth printing.
pub fn is_one_seed() -> bool {
    seeds(0..2).count() == 1
}

fn seeds(default: Range<u64>) -> Range<u64> {
    std::env::var("SIMULATION_SEEDS").map_or(default, |text| {
        let range =
            (text.split_once("..")).and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
        range
            .filter(|range| !range.is_empty())
            .expect("SIMULATION_SEEDS is a range, such as 0..100")
    })
}

/// Gives each seed's outcome, or panics with those that fail. `SIMULATION_SEEDS=0..10000` chooses
/// other seeds than the default.
pub fn for_each_seed<T: Send>(
    default: Range<u64>,
    run: impl Fn(u64) -> T + Sync + RefUnwindSafe,
) -> Vec<T> {
    let seeds = seeds(default);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let run_share = |first| {
        let share = seeds.clone().skip(first).step_by(threads);
        Vec::from_iter(share.map(|seed| catch_unwind(|| run(seed)).or(Err(seed))))
    };
    let outcomes = std::thread::scope(|scope| {
        let running =
            Vec::from_iter((0..threads).map(|first| scope.spawn(move || run_share(first))));
        Vec::from_iter(
            running
                .into_iter()
                .flat_map(|thread| thread.join().expect("caught")),
        )
    });
    let failed = Vec::from_iter(outcomes.iter().filter_map(|it| it.as_ref().err()));
    assert!(failed.is_empty(), "{} seeds fail: {failed:?}", failed.len());
    outcomes.into_iter().flatten().collect()
}
