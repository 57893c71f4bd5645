//! What people write: configuration, settings, profiles, workloads, saved reports and times.

use std::sync::LazyLock;

use dhara::config::{Config, Edit, Flags, Settings, Wish};
use dhara::fuzzing::{parse_moment, show_moment};
use dhara_loadgen::fuzzing::{Changes, read_report, resolve_workload};
use dhara_replication::controller::Resource;
use dhara_replication::metadata::{Image, Overrides};
use dhara_tuning::{Host, Profile};

use crate::rigs::Scratch;
use crate::{Probe, Target, texts};

pub const TARGET: Target = Target {
    name: "text",
    memory_bytes: 32 << 20,
    probes: &[
        Probe {
            name: "configuration",
            run: configuration,
            seeds: configuration_seeds,
        },
        Probe {
            name: "setting",
            run: |input| setting(input).is_some(),
            seeds: setting_seeds,
        },
        Probe {
            name: "profile",
            run: profile,
            seeds: || {
                texts(&[
                    include_str!("../../../tuning/profiles/latency.toml"),
                    include_str!("../../../tuning/profiles/shared.toml"),
                    "cpus = '0-3,8'\ninterrupt_cores = 1\nnuma_memory = 'bind'\nspin_us = 5",
                    "cpus = [0, 1]\nconsensus_core = true\nio_workers = 'node'\nhuge_pages = 'auto'",
                ])
            },
        },
        Probe {
            name: "workload",
            run: workload,
            seeds: || {
                texts(&[
                    "base = 'steady'\npartitions = 48\nproducers = 8\nkeys = 'zipf'\ngroups = 3\n\
                     record-size = '2 KiB'\ncodec = 'lz4'\ncompressibility = '60%'\n\
                     [topic-config]\nretention.ms = 600000",
                    "name = 'n'\nbytes = '3GB'\nwarm-up = '2s'\nverify = true",
                    "base = 'single'\nduration = '1m 30s'\nrate = 1000",
                ])
            },
        },
        Probe {
            name: "report",
            run: report,
            seeds: || texts(&[include_str!("report.json")]),
        },
        Probe {
            name: "moment",
            run: |input| moment(input).is_some(),
            seeds: || {
                texts(&[
                    "2026-03-01T17:30:00.250+05:30",
                    "2026-03-01",
                    "1h 15m ago",
                    "1772366400000",
                ])
            },
        },
    ],
};

static DEFAULTS: LazyLock<Config> =
    LazyLock::new(|| Config::resolve(Flags::default(), []).unwrap());

/// Reading a setting that has been let in must not fail.
fn describe(settings: &Settings, overrides: &Overrides) {
    let image = Image::default();
    let in_force = settings.live(&image, 1);
    assert!(in_force.topic(overrides).segment_bytes <= i32::MAX as u32);
    assert!(in_force.describe_topic(overrides, 1).count() > 0);
}

/// The file of `dhara serve --config`. Flags and variables go through the same parsers.
fn configuration(input: &[u8]) -> bool {
    let file = Scratch::holding(input);
    let flags = Flags {
        config: Some(file.path()),
        ..Flags::default()
    };
    let Ok(config) = Config::resolve(flags, []) else {
        return false;
    };
    assert!(!config.listeners.is_empty() && config.node_id >= 0 && config.shards != Some(0));
    describe(&config.settings, &Overrides::new());
    true
}

fn configuration_seeds() -> Vec<Vec<u8>> {
    let mut seeds = texts(&[
        include_str!("../../../packaging/debian/dhara.toml"),
        "node-id = 2\nvoters = '1@a:1,2@[::1]:2'\npeer-listen = '0.0.0.0:2'\nshards = 2\n\
         memory = '4GiB'\nhttp = 'localhost:80'\nlog-format = 'json'\nlog-level = 'debug'",
        "listen = ['SASL_SSL://0.0.0.0:1', '127.0.0.1:2']\nadvertise = 'SASL_SSL://a:1,b:2'\n\
         tls-cert = 'c'\ntls-key = 'k'\nauthorize = true\n[settings]\nsuper.users = 'User:a;User:b'\n\
         max.connections.per.ip.overrides = '10.0.0.1:5'",
    ]);
    let marked = "\u{feff}shards = 1\r\n".encode_utf16();
    seeds.push(marked.flat_map(u16::to_le_bytes).collect());
    let image = Image::default();
    let described = DEFAULTS.settings.live(&image, 1).describe_broker();
    let lines = described.filter_map(|it| Some(format!("{:?} = {:?}", it.name, it.value?)));
    // Some defaults cannot be given by themselves.
    let lines = lines.map(String::into_bytes);
    seeds.extend(lines.filter(|line| configuration(line)));
    seeds
}

/// A byte that chooses a resource and an edit, and `NAME=VALUE`.
fn setting(input: &[u8]) -> Option<()> {
    let (choice, text) = input.split_first()?;
    let (name, value) = str::from_utf8(text).ok()?.split_once('=')?;
    let changes = |value| {
        let resource = match choice & 3 {
            0 => Resource::Topic("t".into()),
            1 => Resource::Node(Some(1)),
            2 => Resource::Node(None),
            _ => Resource::Group("g".into()),
        };
        let wish = Wish {
            resource,
            edits: vec![(name, value)],
            replaces: false,
        };
        wish.changes(&DEFAULTS.settings, &Image::default(), 1).ok()
    };
    let edit = [Edit::Set, Edit::Append, Edit::Subtract][usize::from(choice >> 2) % 3];
    let stored = changes(edit(value))?;
    let [(name, Some(value))] = &stored[..] else {
        panic!("one edit came to {stored:?}");
    };
    let again = changes(Edit::Set(value));
    assert_eq!(again.as_ref(), Some(&stored), "a value has one spelling");
    if choice & 3 == 0 {
        describe(&DEFAULTS.settings, &[(name.clone(), value.clone())].into());
    }
    Some(())
}

fn setting_seeds() -> Vec<Vec<u8>> {
    let (image, none) = (Image::default(), Overrides::new());
    let in_force = DEFAULTS.settings.live(&image, 1);
    let all = (in_force.describe_topic(&none, 1).map(|it| (0, it)))
        .chain(in_force.describe_broker().map(|it| (1, it)))
        .chain(in_force.describe_group(&none).map(|it| (3, it)));
    let seeds = all.map(|(choice, it)| {
        let text = format!("{}={}", it.name, it.value.unwrap_or_default());
        [&[choice], text.as_bytes()].concat()
    });
    // Some can be set only at a start.
    seeds.filter(|seed| setting(seed).is_some()).collect()
}

fn profile(input: &[u8]) -> bool {
    static HOST: LazyLock<Host> = LazyLock::new(|| Host::read().unwrap());
    let file = Scratch::holding(input);
    let Ok(profile) = Profile::load(file.path().to_str().unwrap()) else {
        return false;
    };
    if let Ok(plan) = profile.plan(&HOST, None) {
        assert!(!plan.shards.is_empty(), "{plan}");
    }
    true
}

fn workload(input: &[u8]) -> bool {
    let file = Scratch::holding(input);
    let workload = resolve_workload(file.path().to_str().unwrap(), &Changes::default());
    (workload.inspect(|it| assert!(it.records_per_request() > 0))).is_ok()
}

fn report(input: &[u8]) -> bool {
    let report = read_report(&Scratch::holding(input).path());
    (report.inspect(|it| assert!(!it.to_string().is_empty()))).is_ok()
}

fn moment(input: &[u8]) -> Option<()> {
    const NOW_MS: i64 = 1_800_000_000_000;
    let at_ms = parse_moment(str::from_utf8(input).ok()?, NOW_MS).ok()?;
    assert!(at_ms >= 0);
    assert_eq!(parse_moment(&show_moment(at_ms), NOW_MS), Ok(at_ms));
    Some(())
}
