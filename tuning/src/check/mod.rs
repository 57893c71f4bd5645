//! Judging whether a host is set up well for a plan, and wording the command that cures what is not.
//!
//! [`readings`] and [`probe`] do the I/O, and change nothing. The other modules only judge.

mod cpus;
mod disk;
mod network;
mod probe;
mod process;
mod readings;
#[cfg(test)]
mod tests;

use std::path::Path;

use serde::Serialize;

use self::readings::{Readings, Trials};
use crate::tree::Tree;
use crate::{Host, HugePages, Plan};

/// The outcome of one check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// The check's name. One that looks at drives has a finding for each.
    pub check: &'static str,
    /// The verdict.
    pub status: Status,
    /// What was seen, and why it matters.
    pub detail: String,
    /// A line for a root shell, if there is a problem and a command can cure it.
    pub cure: Option<String>,
}

/// The verdict of a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It was seen to be fine.
    Ok,
    /// It costs speed or safety, or stops the broker.
    Problem,
    /// This host does not show it.
    Unknown,
}

/// Checks the running host. This writes up to 64 MiB, for a few seconds, to a file without a name.
pub fn check_host(
    host: &Host,
    plan: &Plan,
    huge_pages: HugePages,
    data_dir: &Path,
) -> Vec<Finding> {
    let readings = Readings::take(Tree(Path::new("/")), host, plan);
    judge(host, plan, huge_pages, &readings, &Trials::run(data_dir))
}

fn judge(
    host: &Host,
    plan: &Plan,
    huge_pages: HugePages,
    readings: &Readings,
    trials: &Trials,
) -> Vec<Finding> {
    let shards = plan.shards.len() as u64;
    let mut findings = vec![
        cpus::governor(&readings.governors),
        cpus::interrupts(host.card.as_ref(), plan, &readings.interrupts),
        cpus::irqbalance(plan, readings.runs_irqbalance),
        process::huge_pages(huge_pages, readings.huge_pages.as_deref()),
        process::io_uring(&trials.io_uring),
        process::open_files(trials.limits),
        process::locked_memory(trials.limits, shards),
        network::pipes(&readings.sysctls, shards),
        network::socket_buffers(&readings.sysctls),
        network::backlog(&readings.sysctls),
        disk::file_system(host.disk.as_ref()),
    ];
    findings.extend(disk::drives(&readings.drives));
    findings.extend(disk::speeds(&trials.disk));
    findings
}

/// A check's name, from which its findings are made.
#[derive(Clone, Copy)]
struct Check(&'static str);

impl Check {
    fn finding(self, status: Status, detail: impl Into<String>, cure: Option<String>) -> Finding {
        Finding {
            check: self.0,
            status,
            detail: detail.into(),
            cure,
        }
    }

    fn ok(self, detail: impl Into<String>) -> Finding {
        self.finding(Status::Ok, detail, None)
    }

    fn unknown(self, detail: impl Into<String>) -> Finding {
        self.finding(Status::Unknown, detail, None)
    }

    fn problem(self, detail: impl Into<String>, cure: impl Into<String>) -> Finding {
        self.finding(Status::Problem, detail, Some(cure.into()))
    }
}

/// `word` as one word of a shell command.
fn quoted(word: &str) -> String {
    let quoted = shlex::Quoter::new().allow_nul(true).quote(word);
    quoted.expect("only NUL is ever refused").into_owned()
}

/// The command that writes `value` to a file of the kernel's.
fn write_command(value: &str, path: &str) -> String {
    format!("echo {} > {}", quoted(value), quoted(path))
}
