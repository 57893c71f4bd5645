//! `dhara tune`: what `dhara serve` would do on this host, and whether the host is set up for it.
//!
//! Both commands resolve their options as `serve` does, and change nothing.

mod check;
mod plan;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};

use super::output::Output;
use crate::config::{Config, Flags};
use crate::serve::Fit;

pub(super) const NOTES: &str = "\
Give the options, variables and file that `dhara serve` gets. Neither command changes the host.

Examples:
  dhara tune plan --profile latency --shards 4
  dhara tune check --config /etc/dhara.toml";

const CHECK_NOTES: &str = "\
Run it as the broker's user, with the broker's limits. For about two seconds it writes to a file
without a name, of up to 64 MiB, on the data disk.

Exit status: 0 no problem was seen, 1 failed, 2 bad command line, 3 there are problems.";

#[derive(Debug, Subcommand)]
pub(super) enum Action {
    /// Show where the shards, their memory and their io_uring workers would go
    #[command(args_override_self = true, allow_negative_numbers = true)]
    Plan(Options),
    /// Test the host, and print the command that cures each problem
    #[command(after_help = CHECK_NOTES, args_override_self = true, allow_negative_numbers = true)]
    Check(Options),
}

#[derive(Debug, Args)]
pub(super) struct Options {
    /// The broker's TOML file of options and settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// throughput, latency, shared or a TOML file [default: throughput]
    #[arg(long, value_name = "NAME|FILE")]
    profile: Option<String>,
    /// Threads that serve partitions, 1 to 256 [default: one for each allowed CPU]
    #[arg(long, value_name = "N")]
    shards: Option<String>,
    /// The bound on resident memory, such as 256MiB [default: a quarter of what is allowed]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// Where the data is or will be kept, which tells the disk [default: ./dhara-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Where clients connect, which tells the network card [default: that of the default route]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// One of the two commands, with its options resolved.
#[derive(Debug)]
pub struct Tune {
    config: Config,
    is_check: bool,
    is_json: bool,
}

impl Action {
    pub(super) fn resolve(
        self,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Tune> {
        let is_check = matches!(self, Self::Check(_));
        let (Self::Plan(options) | Self::Check(options)) = self;
        let flags = Flags {
            config: options.config,
            options: super::serve::given([
                ("profile", options.profile),
                ("shards", options.shards),
                ("memory", options.memory),
                ("data-dir", options.data_dir),
                ("listen", options.listen),
            ]),
            set: Vec::new(),
        };
        Ok(Tune {
            config: Config::resolve(flags, environment)?,
            is_check,
            is_json: options.json,
        })
    }
}

impl Tune {
    pub fn run(self) -> Result<ExitCode> {
        let (config, is_json) = (&self.config, self.is_json);
        let (fit, output) = (Fit::find(config)?, Output { is_json });
        if self.is_check {
            return check::run(config, &fit, output);
        }
        // A plan that `serve` would refuse is no plan.
        fit.sizing()?;
        output.print(&plan::View::new(config, &fit))?;
        Ok(ExitCode::SUCCESS)
    }
}
