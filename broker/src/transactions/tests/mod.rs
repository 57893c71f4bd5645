//! The coordinator's rules one by one, and all of it in the cluster simulator.
//!
//! `SIMULATION_SEEDS=0..10000` chooses the seeds, and a single seed also prints what happens in it.

mod client;
mod ledger;
mod rules;
mod world;

use dhara_replication::simulator;

use self::world::World;

#[test]
fn transactions_are_whole_through_every_fault() {
    if simulator::is_one_seed() {
        let lines = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
        lines
            .without_time()
            .with_target(false)
            .with_test_writer()
            .init();
    }
    let tallies = simulator::for_each_seed(0..40, |seed| {
        let (world, tally) = World::new(seed);
        simulator::run_with(seed, Some(Box::new(world)));
        tally.get()
    });
    let total = |place: usize| tallies.iter().map(|tally| tally[place]).sum::<u64>();
    let totals = [0, 1, 2, 3].map(total);
    println!("commits, aborts, fenced producers and pages read: {totals:?}");
    assert!(
        tallies.len() < 30 || !totals.contains(&0),
        "the storm has become too mild"
    );
}
