//! Puts records on standard output.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use clap::Args;
use dhara_storage::batch::Record;

use crate::cli::output;
use crate::cli::record::{JsonRecord, Separator, put_details, put_json};
use crate::text::plain;

const MAX_HELD_BYTES: usize = 256 << 10;

#[derive(Debug, Args)]
#[group(conflicts_with = "json")]
pub(super) struct Look {
    /// Print each key, and then this, such as : or '\t', before its value
    #[arg(short = 'K', long, value_name = "TEXT")]
    key_separator: Option<Separator>,
    /// Print this after each value [default: '\n']
    #[arg(short, long, value_name = "TEXT")]
    delimiter: Option<Separator>,
    /// Print the partition, offset, time, key, value and headers, escaped and with tabs between them
    #[arg(long, conflicts_with_all = ["key_separator", "delimiter"])]
    details: bool,
}

pub(super) struct Printer {
    look: Look,
    is_json: bool,
    is_terminal: bool,
    topic: String,
    left: Option<u64>,
    held: Vec<u8>,
}

impl Printer {
    pub fn new(look: Look, is_json: bool, topic: &str, count: Option<u64>) -> Self {
        Self {
            look,
            is_json,
            is_terminal: io::stdout().is_terminal(),
            topic: topic.to_owned(),
            left: count,
            held: Vec::new(),
        }
    }

    pub fn is_done(&self) -> bool {
        self.left == Some(0)
    }

    pub fn print(&mut self, partition: i32, record: Record<'_>) -> Result<()> {
        self.left = self.left.map(|left| left - 1);
        if self.is_json {
            put_json(
                &JsonRecord::of((Some(&self.topic), Some(partition)), record),
                &mut self.held,
            );
        } else if self.look.details {
            write!(self.held, "{partition}\t")?;
            put_details(record, &mut self.held);
        } else {
            let Look {
                key_separator,
                delimiter,
                ..
            } = &self.look;
            let key = key_separator.as_ref().map(|it| (record.key, &it.0[..]));
            let value = (
                record.value,
                delimiter.as_ref().map_or(&b"\n"[..], |it| &it.0),
            );
            for (data, end) in key.into_iter().chain([value]) {
                match self.is_terminal {
                    true => write!(self.held, "{}", plain(data.unwrap_or_default()))?,
                    false => self.held.extend(data.unwrap_or_default()),
                }
                self.held.extend(end);
            }
        }
        if self.held.len() >= MAX_HELD_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        output::write(&self.held)?;
        self.held.clear();
        Ok(())
    }
}
