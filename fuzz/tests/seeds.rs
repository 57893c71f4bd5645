//! Runs every seed of every target, so that none falls behind the formats that it is to reach.

use dhara_fuzz::{Target, targets};

fn run_seeds(target: &Target) {
    for probe in target.probes {
        let (name, seeds) = (probe.name, (probe.seeds)());
        assert!(!seeds.is_empty(), "{name} has no seed");
        for seed in &seeds {
            assert!((probe.run)(seed), "{name} refuses {}", seed.escape_ascii());
        }
        // So that accepting means something.
        let spoil =
            |seed: &Vec<u8>| [&seed[..seed.len().min(2)], b"(\xfe".repeat(35).as_slice()].concat();
        let refuses = seeds.iter().any(|seed| !(probe.run)(&spoil(seed)));
        assert!(refuses || target.name == "node", "{name} accepts anything");
    }
}

macro_rules! seeds {
    ($($module:ident),*) => {
        $(#[test]
        fn $module() {
            run_seeds(&targets::$module::TARGET);
        })*

        #[test]
        fn each_program_is_tested_here() {
            let programs = std::fs::read_dir("fuzz_targets").unwrap();
            let mut names = Vec::from_iter(programs.map(|it| it.unwrap().file_name()));
            names.sort();
            assert_eq!(names, [$(concat!(stringify!($module), ".rs")),*]);
        }
    };
}

seeds!(
    batches,
    controller,
    coordinators,
    data_folder,
    links,
    logins,
    messages,
    node,
    text
);
