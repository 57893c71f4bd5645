//! The log, on standard error. A thread of its own does the writing, so a reader that stalls never
//! stalls a shard: lines are dropped instead.

use std::io::{self, Write};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use crate::config::LogOptions;

const MAX_WAITING_LINES: usize = 1024;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

enum Entry {
    Line(Vec<u8>),
    Flush(SyncSender<()>),
}

/// Waits for the lines so far when it is dropped.
pub struct Log(SyncSender<Entry>);

struct Writer(SyncSender<Entry>);

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.try_send(Entry::Line(line.to_vec()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Log {
    pub fn start(options: LogOptions) -> io::Result<Self> {
        let (sender, entries) = mpsc::sync_channel(MAX_WAITING_LINES);
        std::thread::Builder::new().name("log".into()).spawn(|| {
            for entry in entries {
                // With standard error gone there is nowhere to complain.
                match entry {
                    Entry::Line(line) => drop(io::stderr().write_all(&line)),
                    Entry::Flush(done) => drop(done.send(())),
                }
            }
        })?;
        let lines = sender.clone();
        let log = (tracing_subscriber::fmt().with_target(false))
            .with_max_level(options.level)
            .with_writer(move || Writer(lines.clone()));
        match options.is_json {
            true => (log.json().flatten_event(true).with_current_span(false))
                .with_span_list(false)
                .init(),
            false => log.init(),
        }
        Ok(Self(sender))
    }

    pub fn flush(&self) {
        let (done, flushed) = mpsc::sync_channel(1);
        if self.0.try_send(Entry::Flush(done)).is_ok() {
            let _ = flushed.recv_timeout(FLUSH_PATIENCE);
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.flush();
    }
}
