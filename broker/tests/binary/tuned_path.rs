//! The fast ways are the ways in use, by the broker's counters and by what the kernel shows.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use dhara_net::client::NewTopic;

use crate::broker::{Broker, eventually, proc_field, scratch};
use crate::traffic::{assert_holds, filler, write};

const SHARDS: usize = 2;

/// Each open file below `folder` of the data folder, and whether it has `O_DIRECT`.
fn open_files(broker: &Broker, folder: &str) -> Vec<(PathBuf, bool)> {
    let folder = broker.folder.canonicalize().unwrap().join(folder);
    let process = PathBuf::from(format!("/proc/{}", broker.pid()));
    // A descriptor may be closed, and its number used again, while it is looked at.
    let describe = |fd: fs::DirEntry| {
        let path = fs::read_link(fd.path()).ok()?;
        let flags = proc_field(process.join("fdinfo").join(fd.file_name()), "flags")?;
        let is_direct = i32::from_str_radix(&flags, 8).unwrap() & libc::O_DIRECT != 0;
        (path.starts_with(&folder) && fs::read_link(fd.path()).ok()? == path)
            .then_some((path, is_direct))
    };
    let descriptors = fs::read_dir(process.join("fd")).unwrap();
    descriptors.flatten().filter_map(describe).collect()
}

#[test]
fn each_kind_of_traffic_takes_its_own_path() {
    let folder = scratch();
    let broker = Broker::start(folder.path(), &[]);
    let mut connection = broker.connect();
    let topic = NewTopic::new("t", 9).with_config("segment.bytes", "1048576");
    connection.create_topic(&topic).unwrap();

    let small = [filler(1_000)];
    for partition in 0..8 {
        write(&mut connection, ("t", partition), &small[0]);
        assert_holds(&mut connection, ("t", partition), 0, &small);
    }
    let before = broker.counters(SHARDS);
    assert!(before["journal_bytes"] >= 8_000, "{before:?}");
    assert!(before["cached_read_bytes"] >= 8_000, "{before:?}");
    assert!(before["bus_messages"] >= 8, "{before:?}");
    for unused in ["direct_bytes", "disk_read_bytes", "spliced_bytes"] {
        assert_eq!(before[unused], 0, "{unused}");
    }

    let large: Vec<_> = (0..16).map(|_| filler(500_000)).collect();
    for batch in &large {
        write(&mut connection, ("t", 8), batch);
    }
    let after = broker.counters(SHARDS);
    assert!(after["direct_bytes"] > 7_000_000, "{after:?}");
    assert!(after["journal_bytes"] < 1_000_000, "{after:?}");
    assert!(broker.stop().success());

    let broker = Broker::start(folder.path(), &[]);
    assert_holds(&mut broker.connect(), ("t", 8), 0, &large);
    let cold = broker.counters(SHARDS);
    assert!(cold["spliced_bytes"] >= 7_000_000, "{cold:?}");
    assert!(
        (1_000_000..2_000_000).contains(&cold["disk_read_bytes"]),
        "{cold:?}"
    );
}

#[test]
fn files_are_direct_while_in_use_and_closed_when_idle() {
    let folder = scratch();
    let broker = Broker::start(folder.path(), &[]);
    let mut connection = broker.connect();
    connection.create_topic(&NewTopic::new("t", 100)).unwrap();
    assert_eq!(open_files(&broker, "partitions"), []);

    for partition in 0..4 {
        write(&mut connection, ("t", partition), &filler(300_000));
    }
    for (folder, suffix, count) in [("journals", "journal", SHARDS), ("partitions", "log", 4)] {
        let mut files = open_files(&broker, folder);
        files.retain(|(path, _)| path.extension().is_some_and(|found| found == suffix));
        assert_eq!(files.len(), count, "{files:?}");
        assert!(files.iter().all(|(_, is_direct)| *is_direct), "{files:?}");
    }
    eventually("idle partitions hold no file", || {
        open_files(&broker, "partitions").is_empty()
    });
}

#[test]
fn each_shard_is_pinned_to_a_cpu_of_its_own() {
    let (folder, cpus) = (scratch(), std::thread::available_parallelism().unwrap());
    let shards = cpus.get().min(4);
    let broker = Broker::start(folder.path(), &["--shards", &shards.to_string()]);
    let mut pinned = BTreeSet::new();
    for thread in fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap() {
        let status = thread.unwrap().path().join("status");
        if let Some(name) = proc_field(&status, "Name").filter(|name| name.starts_with("shard-")) {
            let allowed = proc_field(&status, "Cpus_allowed_list").unwrap();
            let cpu = allowed.parse::<usize>();
            pinned.insert(cpu.unwrap_or_else(|_| panic!("{name} may run on {allowed}")));
        }
    }
    assert_eq!(pinned.len(), shards, "{pinned:?}");
}
