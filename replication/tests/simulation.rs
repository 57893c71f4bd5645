//! Runs the cluster simulator. `SIMULATION_SEEDS=0..10000` chooses the seeds, and a single seed such
//! as `7..8` also prints what happens in it.

use std::ops::Range;
use std::panic::catch_unwind;

use dhara_replication::simulator::{Report, run};

const DEFAULT_SEEDS: Range<u64> = 0..300;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else {
        return DEFAULT_SEEDS;
    };
    let range = text
        .split_once("..")
        .and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    range
        .filter(|range| !range.is_empty())
        .expect("SIMULATION_SEEDS is a range, such as 0..100")
}

#[test]
fn promises_hold_through_every_fault() {
    let seeds = seeds();
    if seeds.end - seeds.start == 1 {
        let lines = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
        lines
            .without_time()
            .with_target(false)
            .with_test_writer()
            .init();
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let share = |first| seeds.clone().skip(first).step_by(threads);
    let outcomes: Vec<(u64, Option<Report>)> = std::thread::scope(|scope| {
        let run_all = |first| {
            share(first)
                .map(|seed| (seed, catch_unwind(|| run(seed)).ok()))
                .collect()
        };
        let running: Vec<_> = (0..threads)
            .map(|first| scope.spawn(move || run_all(first)))
            .collect();
        running
            .into_iter()
            .flat_map(|thread| -> Vec<_> { thread.join().unwrap() })
            .collect()
    });
    let failed: Vec<_> = outcomes
        .iter()
        .filter(|(_, report)| report.is_none())
        .map(|(seed, _)| seed)
        .collect();
    assert!(failed.is_empty(), "{} seeds fail: {failed:?}", failed.len());

    let total = |count: fn(&Report) -> u64| -> u64 {
        outcomes.iter().flat_map(|(_, it)| it).map(count).sum()
    };
    let totals = [
        total(|it| it.acknowledged_batches),
        total(|it| it.faults),
        total(|it| it.leader_epochs),
        total(|it| it.spliced_chunks),
        total(|it| it.dropped_tombstones),
    ];
    println!(
        "acknowledged batches, faults, leader epochs, spliced chunks, dropped tombstones: {totals:?}"
    );
    assert!(
        outcomes.len() < 100 || !totals.contains(&0),
        "the storm has become too mild"
    );
}

#[test]
fn a_seed_replays_exactly() {
    let reports = [1, 2, 3].map(|seed| (run(seed), run(seed)));
    assert!(
        reports.iter().all(|(first, second)| first == second),
        "{reports:?}"
    );
    assert_ne!(reports[0].0.digest, reports[1].0.digest);
}
