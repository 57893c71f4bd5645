//! One line on a terminal that shows how a stage is going. Elsewhere it shows nothing.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Stage;
use crate::clock::Time;
use crate::ledger::{Board, Pulse};

pub(super) struct Progress {
    bar: ProgressBar,
    stage: Stage,
    shown_at: Time,
    bytes: u64,
    errors: u64,
}

const STEPS: u64 = 1000;

impl Progress {
    pub fn new(stage: Stage, now: Time) -> Self {
        let style = ProgressStyle::with_template("{prefix} [{bar:12}] {wide_msg}");
        let style = style.expect("the template is valid").progress_chars("=> ");
        Self {
            bar: (ProgressBar::new(STEPS).with_style(style)).with_finish(ProgressFinish::AndClear),
            stage,
            shown_at: now,
            bytes: 0,
            errors: 0,
        }
    }

    pub fn show(&mut self, board: &Board, now: Time) {
        let pulse = board.take_pulse();
        let seconds = now.since(self.shown_at).as_secs_f64();
        self.shown_at = now;
        self.bytes += pulse.produced.bytes;
        self.errors += pulse.errors;
        let Some(start) = board.start().filter(|&start| start <= now) else {
            return self.bar.set_prefix("waiting to start");
        };
        let (extent, elapsed) = (board.extent, now.since(start));
        let by_time = (extent.duration).map(|it| elapsed.div_duration_f64(extent.warm_up + it));
        let by_bytes = extent.bytes.map(|limit| self.bytes as f64 / limit as f64);
        let done = by_time.unwrap_or(0.0).max(by_bytes.unwrap_or(0.0));
        let doing = match self.stage {
            Stage::Aside(doing) => doing,
            Stage::Measured if elapsed < extent.warm_up => "warming up",
            Stage::Measured => "measuring",
        };
        self.bar.set_position((done * STEPS as f64) as u64);
        self.bar
            .set_prefix(format!("{doing} {:>3}s", elapsed.as_secs()));
        (self.bar).set_message(describe(&pulse, seconds, board.is_producing(), self.errors));
    }
}

fn describe(pulse: &Pulse, seconds: f64, is_producing: bool, errors: u64) -> String {
    let mut parts = Vec::new();
    if is_producing {
        parts.push(format!(
            "{:.0}/s, {:.1} MB/s, worst {:.1} ms",
            pulse.produced.records as f64 / seconds,
            pulse.produced.bytes as f64 / 1e6 / seconds,
            pulse.longest_wait.as_secs_f64() * 1e3
        ));
    }
    if pulse.fetched.records > 0 || !is_producing {
        let rate = pulse.fetched.records as f64 / seconds;
        parts.push(format!("read {rate:.0}/s"));
    }
    if errors > 0 {
        parts.insert(0, format!("{errors} errors"));
    }
    parts.join("; ")
}
