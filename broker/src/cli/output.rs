//! Results as text for people or as JSON for scripts.

use std::fmt::{self, Display, Formatter};
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use tabwriter::TabWriter;

use crate::text::plain;

const PROBLEMS: u8 = 3;

#[derive(Debug, thiserror::Error)]
#[error("cannot write the result")]
pub(super) struct Unwritten(#[from] io::Error);

/// Whether the reader has had enough, as `head` does.
pub(super) fn is_reader_gone(error: &anyhow::Error) -> bool {
    (error.downcast_ref::<Unwritten>()).is_some_and(|it| it.0.kind() == ErrorKind::BrokenPipe)
}

pub(super) fn write(bytes: &[u8]) -> Result<(), Unwritten> {
    let mut stdout = io::stdout().lock();
    Ok(stdout.write_all(bytes).and_then(|()| stdout.flush())?)
}

/// The status of a check that ran to its end.
pub(super) fn verdict(is_well: bool) -> ExitCode {
    ExitCode::from(if is_well { 0 } else { PROBLEMS })
}

#[derive(Clone, Copy)]
pub(super) struct Output {
    pub is_json: bool,
}

impl Output {
    pub fn print(self, result: &(impl Display + Serialize)) -> Result<()> {
        self.say(result, result)
    }

    /// Prints one of the two. In the text, cells that end with tabs are aligned. A reader that has
    /// left changes no verdict.
    pub fn say(self, text: impl Display, json: &impl Serialize) -> Result<()> {
        let text = match self.is_json {
            true => serde_json::to_string_pretty(json)?,
            false => text.to_string(),
        };
        let mut aligned = TabWriter::new(Vec::new());
        writeln!(aligned, "{}", text.trim_end())?;
        match write(&aligned.into_inner()?).map_err(Into::into) {
            Err(error) if is_reader_gone(&error) => Ok(()),
            written => written,
        }
    }
}

/// Rows for [`Output::say`], whose cells stay cells whatever they hold.
pub(super) struct Table(String);

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Self(headings.join("\t") + "\n")
    }

    pub fn row(&mut self, cells: &[&dyn Display]) {
        let cells = cells
            .iter()
            .map(|cell| plain(&cell.to_string()).to_string());
        self.0 += Vec::from_iter(cells).join("\t").trim_end();
        self.0.push('\n');
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
