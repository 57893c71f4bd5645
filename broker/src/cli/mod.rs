//! The command line. All but `serve`, `tune`, `log` and `recover` are ordinary Kafka clients.
//!
//! Results go to standard output, as text or as JSON. Progress, questions and errors go to standard error.

mod acl;
mod cluster;
mod consume;
mod group;
mod log;
mod output;
mod produce;
mod quota;
mod record;
mod recover;
mod remote;
mod serve;
mod terminal;
mod topic;
mod tune;
mod user;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use clap_complete::Shell;

use self::remote::Client;
use crate::config::Config;
use crate::text::plain_lines;

const NOTES: &str = "\
Examples:
  dhara serve
  dhara topic create orders --partitions 6
  echo hello | dhara produce orders
  dhara consume orders --exit

Exit status: 0 done, 1 failed, 2 bad command line, 3 a check found problems, 130 interrupted.";

const COMPLETIONS_NOTES: &str = "\
Examples:
  source <(dhara completions bash)
  dhara completions fish >~/.config/fish/completions/dhara.fish";

/// A Kafka-compatible broker whose every acknowledgement is on disk.
#[derive(Debug, Parser)]
#[command(name = "dhara", version, after_help = NOTES)]
enum Command {
    /// Run a broker
    #[command(after_help = serve::NOTES, args_override_self = true, allow_negative_numbers = true)]
    Serve(Box<serve::Serve>),
    /// Create, inspect, change and delete topics
    #[command(after_help = topic::NOTES)]
    Topic(Box<Client<topic::Action>>),
    /// Inspect consumer groups and their lag, move their offsets, and delete them
    #[command(after_help = group::NOTES)]
    Group(Box<Client<group::Action>>),
    /// Write records from standard input
    #[command(after_help = produce::NOTES)]
    Produce(Box<produce::Produce>),
    /// Print records
    #[command(after_help = consume::NOTES)]
    Consume(Box<consume::Consume>),
    /// Inspect and change a running cluster
    #[command(after_help = cluster::NOTES)]
    Cluster(Box<Client<cluster::Action>>),
    /// Manage the users who log in with a password
    #[command(after_help = user::NOTES)]
    User(Box<Client<user::Action>>),
    /// Manage who may do what
    #[command(after_help = acl::NOTES)]
    Acl(Box<Client<acl::Action>>),
    /// Manage the limits on clients' rates
    #[command(after_help = quota::NOTES)]
    Quota(Box<Client<quota::Action>>),
    /// Read and check the files of a stopped node
    #[command(subcommand, after_help = log::NOTES)]
    Log(log::Action),
    /// Refound a cluster that has lost its quorum, or restore a node from a copy
    #[command(subcommand, after_help = recover::NOTES)]
    Recover(recover::Action),
    /// Show where the shards would run, and test the host
    #[command(subcommand, after_help = tune::NOTES)]
    Tune(tune::Action),
    /// Print a shell's completions for this command
    #[command(after_help = COMPLETIONS_NOTES)]
    Completions { shell: Shell },
}

/// Does what the process's arguments and environment say.
pub fn run() -> ExitCode {
    Command::parse().run().unwrap_or_else(|error| {
        if output::is_reader_gone(&error) {
            return ExitCode::SUCCESS;
        }
        terminal::note(format_args!(
            "dhara: {}",
            plain_lines(&format!("{error:#}"))
        ));
        ExitCode::FAILURE
    })
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Serve(flags) => {
                return crate::serve::run(Config::resolve((*flags).into(), std::env::vars_os())?);
            }
            Self::Tune(action) => return action.resolve(std::env::vars_os())?.run(),
            Self::Cluster(client) => return client.run(cluster::Action::run),
            Self::Log(action) => return action.run(),
            Self::Recover(action) => action.run()?,
            Self::Topic(client) => client.run(topic::Action::run)?,
            Self::Group(client) => client.run(group::Action::run)?,
            Self::User(client) => client.run(user::Action::run)?,
            Self::Acl(client) => client.run(acl::Action::run)?,
            Self::Quota(client) => client.run(quota::Action::run)?,
            Self::Produce(produce) => produce.run()?,
            Self::Consume(consume) => return consume.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "dhara", &mut script);
                output::write(&script)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_of_every_command_fit_together() {
        Command::command().debug_assert();
    }
}
