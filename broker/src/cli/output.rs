//! Results as text for people or as JSON for scripts.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use serde::Serialize;
use tabwriter::TabWriter;

#[derive(Clone, Copy)]
pub(super) struct Output {
    pub is_json: bool,
}

impl Output {
    pub fn print(self, result: &(impl Display + Serialize)) -> Result<()> {
        self.say(result, result)
    }

    /// Prints one of the two. In the text, cells that end with tabs are aligned.
    pub fn say(self, text: impl Display, json: &impl Serialize) -> Result<()> {
        let text = match self.is_json {
            true => serde_json::to_string_pretty(json)?,
            false => text.to_string(),
        };
        let mut stdout = TabWriter::new(io::stdout().lock());
        match writeln!(stdout, "{}", text.trim_end()).and_then(|()| stdout.flush()) {
            // The reader has had enough, as `head` does.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write the result"),
        }
    }
}

/// A cell that may have no value.
pub(super) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// A count with its noun, such as "1 replica" or "2 replicas".
pub(super) fn counted(count: usize, noun: &str) -> impl Display {
    fmt::from_fn(move |f| write!(f, "{count} {noun}{}", if count == 1 { "" } else { "s" }))
}
