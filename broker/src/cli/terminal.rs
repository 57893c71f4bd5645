//! Dealings with the person at the terminal: notes, questions, progress and Ctrl-C.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::text::plain_lines;

const INTERRUPTED: u8 = 130;

/// With standard error gone there is nowhere to complain.
pub(super) fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

#[derive(Debug, Args)]
pub(super) struct Consent {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// Fails unless the user agrees to what `warning` says will happen.
    pub fn ask(&self, warning: impl Display) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        let warning = plain_lines(&warning.to_string());
        if !io::stdin().is_terminal() {
            bail!(
                "nothing was changed, since there is no terminal to ask at. To go on, give --yes.\n{warning}"
            );
        }
        let answer = prompt(format_args!("{warning}\nGo on? [y/N] "))?;
        let is_yes = ["y", "yes"].contains(&&*answer.trim().to_ascii_lowercase());
        ensure!(is_yes, "nothing was changed");
        Ok(())
    }
}

fn prompt(question: impl Display) -> Result<String> {
    let mut line = String::new();
    write!(io::stderr(), "{question}")?;
    io::stdin().read_line(&mut line)?;
    Ok(line.trim_end_matches(['\r', '\n']).to_owned())
}

/// Reads a line at the terminal without showing it.
pub(super) fn prompt_secretly(question: &str) -> Result<String> {
    let shown = tcgetattr(io::stdin())?;
    let mut hidden = shown.clone();
    hidden.local_modes = (hidden.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
    tcsetattr(io::stdin(), OptionalActions::Now, &hidden)?;
    let answer = prompt(question);
    tcsetattr(io::stdin(), OptionalActions::Now, &shown)?;
    answer
}

/// Drawn only on a terminal.
pub(super) fn progress(template: &str, length: Option<u64>) -> ProgressBar {
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(ProgressStyle::with_template(template).expect("one of ours"))
}

/// Tells of a wait whenever its news changes.
#[derive(Default)]
pub(super) struct Bulletin(String);

impl Bulletin {
    pub fn show(&mut self, line: String) {
        if line != self.0 {
            note(plain_lines(&line));
            self.0 = line;
        }
    }
}

/// Lets a command tidy up after SIGINT, SIGTERM or a hang-up. A second signal ends the process at once.
pub(super) struct Interruption(Arc<AtomicBool>);

impl Interruption {
    pub fn catch() -> Result<Self> {
        let flag = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_shutdown(
                signal,
                INTERRUPTED.into(),
                flag.clone(),
            )?;
            signal_hook::flag::register(signal, flag.clone())?;
        }
        // A terminal that closes may send two of these, so none counts as a second signal.
        if !dhara_tuning::ignores_hang_ups() {
            signal_hook::flag::register(SIGHUP, flag.clone())?;
        }
        Ok(Self(flag))
    }

    pub fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn status(&self) -> ExitCode {
        ExitCode::from(if self.has_come() { INTERRUPTED } else { 0 })
    }
}
