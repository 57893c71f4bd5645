//! `dhara-loadgen`: an ordinary Kafka client that measures any broker.
//!
//! Flags and files make a `workload`. `run` prepares the `topic` and opens a `session` for
//! each producer and consumer. Sessions decide what to send and what replies mean, free of I/O, and
//! those of a thread share `routes` and a `ledger`; the `driver` moves their bytes. Readers may
//! `verify` what they get. A `report` ends the run. The measurements of consumer `groups`, of
//! `transactions`, of a log's later `life` and of `access` control have commands of their own.

mod access;
mod cli;
mod clock;
mod cpu;
mod describe;
mod driver;
mod exchange;
mod first_ack;
mod groups;
mod ledger;
mod life;
mod report;
mod routes;
mod run;
mod session;
mod topic;
mod transactions;
mod venue;
mod verify;
mod workload;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Parser;
use dhara_net::client::Resource;
use serde::Serialize;

use cli::{Cli, Command};
use report::{Page, Report};

/// What the targets in `fuzz/` enter by. It is no promise to anybody else.
#[doc(hidden)]
pub mod fuzzing {
    pub use crate::report::read_saved as read_report;
    pub use crate::session::produce_reply::parse as parse_produce_reply;
    pub use crate::workload::{Changes, resolve as resolve_workload};
}

/// Does what the command line says.
pub fn run() -> ExitCode {
    match execute(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            cli::notices::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Run(args) => {
            let page = args.output.reserve_page()?;
            conclude(run::run(&args)?, args.output.json, page)?;
        }
        Command::Merge(args) => {
            let merged = args.merge()?;
            conclude(merged, args.output.json, args.output.reserve_page()?)?;
        }
        Command::Report(args) => write!(io::stdout(), "{}", args.compare()?)?,
        Command::FirstAck(args) => {
            let at = first_ack::first_ack(
                &args.bootstrap,
                &args.security.load()?,
                &args.topic,
                args.timeout,
            )?;
            writeln!(io::stdout(), "{:.6}", at.unix_seconds())?;
        }
        Command::Describe(args) => {
            let mut connection = args.cluster.connect(args.timeout)?;
            print_json(&describe::describe(&mut connection, args.controller)?)?;
        }
        Command::FirstRecord(args) => {
            publish(
                &groups::first_record::run(&args)?,
                &[],
                args.group.venue.json,
            )?;
        }
        Command::Settle(args) => publish(&groups::settle::run(&args)?, &[], args.group.venue.json)?,
        Command::Commits(args) => {
            let report = groups::commits::run(&args)?;
            publish(&report, &report.warnings, args.group.venue.json)?;
        }
        Command::Transactions(args) => {
            let report = transactions::run(&args)?;
            publish(&report, &report.warnings, args.venue.json)?;
        }
        Command::Fill(args) => print_json(&life::fill::run(&args)?)?,
        Command::Configure(args) => {
            let (target, (name, value)) = (args.topic.target()?, &args.topic_config);
            let topic = Resource::Topic(&target.topic);
            (target.connect_to_any()?).alter_setting(topic, name, Some(value))?;
        }
        Command::Compact(args) => print_json(&life::compact::run(&args)?)?,
        Command::Seek(args) => print_json(&life::seek::run(&args)?)?,
        Command::Acls(args) => args.run()?,
        Command::Quota(args) => args.run()?,
        Command::Crowd(args) => print_json(&args.run()?)?,
    }
    Ok(())
}

fn conclude(report: Report, as_json: bool, page: Option<Page>) -> Result<()> {
    publish(&report, &report.warnings, as_json)?;
    if let Some(page) = page {
        page.write(std::slice::from_ref(&report))?;
    }
    report
        .failure
        .map_or(Ok(()), |failure| bail!(report::printable(&failure)))
}

fn print_json(report: &impl Serialize) -> Result<()> {
    Ok(writeln!(
        io::stdout(),
        "{}",
        serde_json::to_string(report)?
    )?)
}

fn publish(report: &(impl Display + Serialize), warnings: &[String], as_json: bool) -> Result<()> {
    if as_json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(report)?)?;
    } else {
        write!(io::stdout(), "{report}")?;
    }
    for warning in warnings {
        cli::notices::warn(warning);
    }
    Ok(())
}
