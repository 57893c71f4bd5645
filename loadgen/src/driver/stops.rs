//! The two ways in which a run is ended from outside.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, thread};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

pub struct Stops {
    interrupted: Arc<AtomicBool>,
    /// `None` unless the run lasts until standard input closes.
    input_closed: Option<Arc<AtomicBool>>,
}

impl Stops {
    /// The first signal fails the run, but lets it remove its topic. A second ends the process.
    pub fn watch(until_eof: bool) -> io::Result<Self> {
        let interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, interrupted.clone())?;
            signal_hook::flag::register(signal, interrupted.clone())?;
        }
        // A terminal that closes may send two of these, so none counts as a second signal.
        if !dhara_tuning::ignores_hang_ups() {
            signal_hook::flag::register(SIGHUP, interrupted.clone())?;
        }
        let input_closed = until_eof.then(watch_input).transpose()?;
        Ok(Self {
            interrupted,
            input_closed,
        })
    }

    /// The same, for a stage that the end of the input ends, or does not.
    pub fn heeding_input(&self, heeds: bool) -> Self {
        Self {
            interrupted: self.interrupted.clone(),
            input_closed: self.input_closed.clone().filter(|_| heeds),
        }
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    pub fn check(&self) -> Result<()> {
        ensure!(!self.is_interrupted(), "interrupted");
        Ok(())
    }

    pub fn watches_input(&self) -> bool {
        self.input_closed.is_some()
    }

    pub fn is_input_closed(&self) -> bool {
        (self.input_closed.as_ref()).is_some_and(|closed| closed.load(Ordering::Relaxed))
    }
}

/// A flag that is raised once standard input closes.
pub fn watch_input() -> io::Result<Arc<AtomicBool>> {
    let closed = Arc::<AtomicBool>::default();
    let flag = closed.clone();
    thread::Builder::new().spawn(move || {
        // Input that cannot be read is as good as closed.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        flag.store(true, Ordering::Relaxed);
    })?;
    Ok(closed)
}
