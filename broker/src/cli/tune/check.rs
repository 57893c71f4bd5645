//! `dhara tune check`: a line for each finding, and then the cures.

use std::fmt;
use std::process::ExitCode;

use anyhow::Result;
use dhara_tuning::{Finding, Status};
use serde::Serialize;

use crate::cli::output::{Output, verdict};
use crate::config::Config;
use crate::serve::Fit;
use crate::text::counted;

#[derive(Serialize)]
struct Report {
    ok: usize,
    problems: usize,
    unknown: usize,
    findings: Vec<Finding>,
}

pub(super) fn run(config: &Config, fit: &Fit, output: Output) -> Result<ExitCode> {
    let findings = dhara_tuning::check_host(&fit.host, &fit.plan, fit.huge_pages, &config.data_dir);
    let count = |status| findings.iter().filter(|it| it.status == status).count();
    let report = Report {
        ok: count(Status::Ok),
        problems: count(Status::Problem),
        unknown: count(Status::Unknown),
        findings,
    };
    output.print(&report)?;
    // After the findings, because one of them may hold the cure.
    fit.sizing()?;
    Ok(verdict(report.problems == 0))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "CHECK\tSTATUS\tFOUND")?;
        for finding in &self.findings {
            let status = match finding.status {
                Status::Ok => "ok",
                Status::Problem => "PROBLEM",
                Status::Unknown => "unknown",
            };
            writeln!(f, "{}\t{status}\t{}", finding.check, finding.detail)?;
        }
        let problems = counted(self.problems, "problem");
        writeln!(f, "\n{problems}, {} unknown, {} ok.", self.unknown, self.ok)?;
        if self.findings.iter().any(|it| it.cure.is_some()) {
            writeln!(f, "\nCures, for a root shell. Most last until a reboot.")?;
        }
        for Finding { check, cure, .. } in &self.findings {
            if let Some(cure) = cure {
                writeln!(f, "\n# {check}\n{cure}")?;
            }
        }
        Ok(())
    }
}
