//! Runs the binary on a scratch folder and a free port, and reads its log.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use dhara_net::client::Connection;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Reached only by a hang. No test asserts how fast anything is.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A data folder on the build's file system, which is likelier than `/tmp` to have `O_DIRECT`.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Waits for something that the broker does not announce.
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "never true: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A field of a `/proc` file whose lines are `name: value`.
pub fn proc_field(file: impl AsRef<Path>, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    let value = (text.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    Some(value?.trim().to_owned())
}

/// `dhara serve` on a folder. Flags that `flags` lacks get values that suit a test.
pub fn command(folder: &Path, flags: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dhara"));
    command
        .arg("serve")
        .arg("--data-dir")
        .arg(folder)
        .args(flags);
    let defaults = [
        ("--listen", "127.0.0.1:0"),
        ("--http", "127.0.0.1:0"),
        ("--shards", "2"),
        ("--memory", "256MiB"),
    ];
    for (flag, value) in defaults.iter().filter(|(flag, _)| !flags.contains(flag)) {
        command.args([flag, value]);
    }
    command.stdin(Stdio::null()).stderr(Stdio::piped());
    command
}

/// A running broker, which is killed when this is dropped.
pub struct Broker {
    child: Child,
    lines: Receiver<String>,
    pub address: String,
    pub folder: PathBuf,
}

impl Broker {
    /// Returns once the broker serves.
    pub fn start(folder: &Path, flags: &[&str]) -> Self {
        let mut broker = Self::spawn(folder, flags);
        broker.address = broker.await_address("listening on ");
        broker
    }

    /// Returns at once, with no address.
    pub fn spawn(folder: &Path, flags: &[&str]) -> Self {
        let mut child = command(folder, flags).spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            for line in log.lines().map_while(Result::ok) {
                eprintln!("{line}");
                let _ = sender.send(line);
            }
        });
        Self {
            child,
            lines,
            address: String::new(),
            folder: folder.to_owned(),
        }
    }

    /// The next line of the log that holds `text`.
    pub fn await_line(&self, text: &str) -> String {
        let mut lines = std::iter::from_fn(|| self.lines.recv_timeout(PATIENCE).ok());
        let line = lines.find(|line| line.contains(text));
        line.unwrap_or_else(|| panic!("the broker never logged {text:?}"))
    }

    /// The word that follows `text` in the next line that holds it.
    pub fn await_address(&self, text: &str) -> String {
        let line = self.await_line(text);
        let (_, rest) = line.split_once(text).unwrap();
        rest.split(' ').next().unwrap().to_owned()
    }

    pub fn connect(&self) -> Connection {
        Connection::connect(&self.address, PATIENCE).unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// The counters of a broker with this many shards, summed.
    pub fn counters(&self, shards: usize) -> BTreeMap<String, u64> {
        self.signal(Signal::USR1);
        let mut sums = BTreeMap::new();
        for _ in 0..shards {
            let line = self.await_line("counters");
            for (name, value) in line.split(' ').filter_map(|pair| pair.split_once('=')) {
                *sums.entry(name.to_owned()).or_default() += value.parse::<u64>().unwrap();
            }
        }
        sums
    }

    /// The sizes of a topic's segments that are not empty.
    pub fn segment_sizes(&self, topic: &str) -> Vec<u64> {
        let list = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten();
        let folders = list(self.folder.join("partitions")).filter(|it| {
            it.file_name()
                .to_string_lossy()
                .starts_with(&format!("{topic}-"))
        });
        let segments = (folders.flat_map(|it| list(it.path())))
            .filter(|it| it.path().extension().is_some_and(|suffix| suffix == "log"));
        (segments
            .filter_map(|it| Some(it.metadata().ok()?.len()))
            .filter(|bytes| *bytes > 0))
        .collect()
    }

    /// Waits for the broker to end. Gives its status, and the part of its log that is still unread.
    pub fn ending(mut self) -> (ExitStatus, String) {
        let mut log = String::new();
        loop {
            match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => log += &(line + "\n"),
                Err(RecvTimeoutError::Disconnected) => return (self.child.wait().unwrap(), log),
                Err(RecvTimeoutError::Timeout) => panic!("the broker did not end"),
            }
        }
    }

    /// Stops the broker with SIGTERM.
    pub fn stop(mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.await_line("stopped");
        self.child.wait().unwrap()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
