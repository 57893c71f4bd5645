//! Runs the cluster simulator. `SIMULATION_SEEDS=0..10000` chooses the seeds, and a single seed such
//! as `7..8` also prints what happens in it.

use dhara_replication::simulator::{self, Report, run};

#[test]
fn promises_hold_through_every_fault() {
    if simulator::is_one_seed() {
        let lines = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
        lines
            .without_time()
            .with_target(false)
            .with_test_writer()
            .init();
    }
    let reports = simulator::for_each_seed(0..50, run);
    let total = |count: fn(&Report) -> u64| -> u64 { reports.iter().map(count).sum() };
    let totals = [
        total(|it| it.acknowledged_batches),
        total(|it| it.faults),
        total(|it| it.leader_epochs),
        total(|it| it.spliced_chunks),
        total(|it| it.dropped_tombstones),
        total(|it| it.flipped_bits),
    ];
    println!(
        "acknowledged batches, faults, leader epochs, spliced chunks, dropped tombstones, flipped bits: {totals:?}"
    );
    assert!(
        reports.len() < 50 || !totals.contains(&0),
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
