//! `dhara produce`: records from standard input, each acknowledged by every in-sync replica and stored once.

mod input;
mod sender;

use std::io::{self, IsTerminal};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use dhara_storage::batch::Codec;
use serde_json::json;

use self::input::{Entry, Shape};
use self::sender::Sender;
use super::remote::Options;
use super::terminal::{note, progress};
use crate::text::counted;

pub(super) const NOTES: &str = "\
A record with a key goes where Kafka's Java client would put it. A missing topic is created if the
cluster allows that. The exit status is 0 only if every record was acknowledged.

Examples:
  echo hello | dhara produce greetings
  printf 'ann:paid\\nbob:sent\\n' | dhara produce orders --key-separator :
  dhara produce images --format whole --key logo --header type=png <logo.png
  find . -print0 | dhara produce paths --delimiter '\\0'
  dhara consume orders --exit --json | dhara produce orders-copy --format json";

#[derive(Debug, Args)]
pub(super) struct Produce {
    /// The topic to write to
    topic: String,
    #[command(flatten)]
    shape: Shape,
    /// Write every record to this partition
    #[arg(short, long, value_name = "N")]
    partition: Option<i32>,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(short = 'z', long, value_name = "CODEC", default_value = "none", value_parser = codec)]
    compression: Codec,
    /// How long to go on trying a write, as through a failover
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = dhara_net::duration::parse)]
    timeout: Duration,
    #[command(flatten)]
    options: Options,
}

fn codec(text: &str) -> Result<Codec, &'static str> {
    let named = Codec::ALL.into_iter().find(|it| it.name() == text);
    (named.or((text == "none").then_some(Codec::None)))
        .ok_or("expected none, gzip, snappy, lz4 or zstd")
}

impl Produce {
    pub fn run(self) -> Result<()> {
        let mut remote = self.options.remote()?;
        let mut sender = Sender::start(&mut remote, &self.topic, self.partition, self.compression)?;
        remote.patience = self.timeout;
        if io::stdin().is_terminal() {
            note("Reading records from the terminal. Ctrl-D ends them.");
        }
        // One parcel waits while another is read and a third is sent, which bounds the memory.
        let (parcels, received) = mpsc::sync_channel::<Result<Vec<Entry>>>(1);
        let shape = self.shape;
        std::thread::spawn(move || {
            shape.read(io::stdin().lock(), |parcel| parcels.send(parcel).is_ok())
        });
        let bar = (!io::stdin().is_terminal())
            .then(|| progress("{spinner} {human_pos} records in {elapsed}", None));
        let sent = received.iter().try_for_each(|parcel| {
            sender.send(&mut remote, &parcel?)?;
            bar.iter()
                .for_each(|it| it.set_position(sender.acknowledged as u64));
            anyhow::Ok(())
        });
        bar.iter().for_each(|it| it.finish_and_clear());
        let records = counted(sender.acknowledged, "record");
        sent.with_context(|| format!("stopped with {records} acknowledged"))?;
        if remote.output.is_json {
            return remote.output.say(
                "",
                &json!({ "topic": self.topic, "records": sender.acknowledged }),
            );
        }
        if io::stderr().is_terminal() {
            note(format_args!("Wrote {records} to {}.", self.topic));
        }
        Ok(())
    }
}
