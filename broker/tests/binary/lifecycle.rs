//! Starting and stopping, and the starts that are refused.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use dhara_net::client::{Connection, NewTopic};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::broker::{Broker, PATIENCE, scratch};
use crate::traffic::{assert_holds, filler, write};

/// Keeps the journal small, since tests read it whole.
const SMALL: [&str; 4] = ["--shards", "1", "--memory", "40MiB"];

/// A folder whose broker was killed with a record in its journal, which any recovery would move.
struct Crashed {
    folder: TempDir,
    batch: bytes::Bytes,
}

impl Crashed {
    fn new() -> Self {
        let (folder, batch) = (scratch(), filler(100));
        let broker = Broker::start(folder.path(), &SMALL);
        let mut connection = broker.connect();
        connection.create_topic(&NewTopic::new("t", 1)).unwrap();
        write(&mut connection, ("t", 0), &batch);
        drop(broker);
        // The kernel may finish a killed broker's writes later. Its lock lasts until then.
        let identity = fs::File::open(folder.path().join("identity")).unwrap();
        identity.lock().unwrap();
        identity.unlock().unwrap();
        Self { folder, batch }
    }

    /// A checksum of each file. The reserve is only space, and holds nothing.
    fn files(&self) -> BTreeMap<PathBuf, u32> {
        let (mut files, mut paths) = (BTreeMap::new(), vec![self.folder.path().to_owned()]);
        while let Some(path) = paths.pop() {
            if path.is_dir() {
                paths.extend(
                    fs::read_dir(path)
                        .unwrap()
                        .map(|entry| entry.unwrap().path()),
                );
            } else if !path.ends_with("reserve") {
                files.insert(path.clone(), crc32c::crc32c(&fs::read(path).unwrap()));
            }
        }
        files
    }

    fn assert_refuses_unchanged(&self, flags: &[&str], cause: &str, cure: &str) {
        let before = self.files();
        assert_refused(self.folder.path(), flags, cause, cure);
        assert_eq!(self.files(), before, "after {cause:?}");
    }

    fn assert_recovers(self) {
        let broker = Broker::start(self.folder.path(), &SMALL);
        assert_holds(&mut broker.connect(), ("t", 0), 0, &[self.batch]);
    }
}

fn assert_refused(folder: &Path, flags: &[&str], cause: &str, cure: &str) {
    let (status, log) = Broker::spawn(folder, flags).ending();
    assert!(matches!(status.code(), Some(1 | 2)), "{flags:?}: {status}");
    assert!(
        log.contains(cause) && log.contains(cure),
        "{flags:?}: {log}"
    );
}

#[test]
fn sigterm_and_sigint_stop_the_broker_cleanly() {
    let folder = scratch();
    for signal in [Signal::TERM, Signal::INT] {
        let broker = Broker::start(folder.path(), &[]);
        let _open = broker.connect();
        broker.signal(signal);
        let (status, log) = broker.ending();
        assert!(
            status.success() && log.contains("stopped"),
            "{status}: {log}"
        );
    }
}

#[test]
fn a_second_broker_is_refused_and_the_first_serves_on() {
    let (folder, batches) = (scratch(), [filler(100), filler(200)]);
    let first = Broker::start(folder.path(), &SMALL);
    let mut connection = first.connect();
    connection.create_topic(&NewTopic::new("t", 1)).unwrap();
    write(&mut connection, ("t", 0), &batches[0]);

    assert_refused(
        folder.path(),
        &[],
        "in use by another broker",
        "another --data-dir",
    );

    write(&mut connection, ("t", 0), &batches[1]);
    drop(first);
    let next = Broker::start(folder.path(), &SMALL);
    assert_holds(&mut next.connect(), ("t", 0), 0, &batches);
}

#[test]
fn a_wrong_command_line_is_refused_and_changes_nothing() {
    let crashed = Crashed::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    for (flags, cause, cure) in [
        (
            ["--listen", &taken],
            "already in use",
            "another with --listen",
        ),
        (["--shard", "2"], "'--shard'", "--shards"),
        (["--shards", "0"], "--shards", "1 to 256"),
        (
            ["--set", "num.partition=2"],
            "num.partition",
            "num.partitions",
        ),
        (["--set", "num.partitions=10001"], "10001", "1 to 10000"),
        (["--memory", "10MiB"], "too little", "at least 56MiB"),
        (["--node-id", "2"], "belongs to node 1", "--node-id 1"),
    ] {
        crashed.assert_refuses_unchanged(&flags, cause, cure);
    }
    crashed.assert_recovers();
}

#[test]
fn defaults_that_a_lone_node_cannot_meet_are_named_at_the_start() {
    let folder = scratch();
    let settings = [
        "--set=default.replication.factor=3",
        "--set=num.partitions=10000",
    ];
    let broker = Broker::spawn(folder.path(), &[&SMALL[..], &settings].concat());
    broker.await_line("default.replication.factor is 3 on a node without --voters");
    broker.await_line("num.partitions is 10000, more than --memory allows");
    broker.await_line("listening on");
}

#[test]
fn a_newer_format_is_refused_and_changes_nothing() {
    let crashed = Crashed::new();
    let raft_header = [&b"DHARAMET"[..], &9u32.to_le_bytes()].concat();
    let raft_checksum = crc32c::crc32c(&raft_header).to_le_bytes();
    for (suffix, opening) in [
        ("identity", b"version=9".to_vec()),
        (".checkpoint", [&b"DHFR"[..], &9u32.to_le_bytes()].concat()),
        (".raft", [&raft_header[..], &raft_checksum].concat()),
    ] {
        let mut paths = crashed.files().into_keys();
        let path = paths.rfind(|path| path.to_str().unwrap().ends_with(suffix));
        let path = path.expect(suffix);
        let original = fs::read(&path).unwrap();
        fs::write(&path, [&opening, &original[opening.len()..]].concat()).unwrap();
        crashed.assert_refuses_unchanged(&[], suffix, "the newer release");
        fs::write(&path, original).unwrap();
    }
    crashed.assert_recovers();
}

#[test]
fn there_may_be_more_shards_than_cpus() {
    let shards = (std::thread::available_parallelism().unwrap().get() + 3).min(256);
    let (folder, memory) = (scratch(), format!("{}MiB", 20 + 18 * shards));
    let flags = ["--shards", &shards.to_string(), "--memory", &memory];
    let broker = Broker::start(folder.path(), &flags);
    let (mut connection, partitions) = (broker.connect(), 4 * shards as i32);
    (connection.create_topic(&NewTopic::new("t", partitions))).unwrap();
    for partition in 0..partitions {
        let batch = filler(100);
        write(&mut connection, ("t", partition), &batch);
        assert_holds(&mut broker.connect(), ("t", partition), 0, &[batch]);
    }
    assert!(broker.stop().success());
}

#[test]
fn a_wildcard_is_never_advertised() {
    let folder = scratch();
    let broker = Broker::start(folder.path(), &["--listen", "0.0.0.0:0"]);
    let (_, port) = broker.address.rsplit_once(':').unwrap();
    let mut connection = Connection::connect(&format!("127.0.0.1:{port}"), PATIENCE).unwrap();
    connection.create_topic(&NewTopic::new("t", 1)).unwrap();
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let leaders = connection.topic_metadata("t").unwrap().leaders;
    assert_eq!(leaders[0].address, format!("{}:{port}", host.trim()));
}
