//! The command line. It declares the flags and their help; `config` gives them meaning.

mod cluster;
mod output;
mod tune;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser};

pub use self::cluster::Cluster;
pub use self::tune::Tune;
use crate::config::{Config, Flags};

/// What the user asked for.
#[derive(Debug)]
pub enum Invocation {
    Serve(Box<Config>),
    Cluster(Cluster),
    Tune(Box<Tune>),
}

/// Reads the process's arguments and environment, and the file that they name.
///
/// For `--help`, `--version` and a malformed command line, this prints and exits.
pub fn parse() -> Result<Invocation> {
    Command::parse().resolve(std::env::vars_os())
}

/// A Kafka-compatible broker whose every acknowledgement is on disk.
#[derive(Debug, Parser)]
#[command(name = "dhara", version)]
enum Command {
    /// Run a broker
    #[command(after_help = SERVE_NOTES, args_override_self = true, allow_negative_numbers = true)]
    Serve(Box<Serve>),
    /// Inspect and change a running cluster
    #[command(after_help = cluster::NOTES)]
    Cluster(Cluster),
    /// Show where the shards would run, and test the host
    #[command(subcommand, after_help = tune::NOTES)]
    Tune(tune::Action),
}

const SERVE_NOTES: &str = "\
Each flag and setting is also a variable (DHARA_DATA_DIR, DHARA_NUM_PARTITIONS) and a key of the
TOML file (data-dir, num.partitions). Flags beat variables, which beat the file.";

// Values stay text here, so that one parser serves flags, variables and the file.
#[derive(Debug, Args)]
struct Serve {
    /// A TOML file of options and settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the data is kept; created if missing [default: ./dhara-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Where to accept Kafka clients [default: port 9092 of 127.0.0.1, or of --peer-listen]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The address that clients are told to use [default: from --listen]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// This broker's id [default: 1]
    #[arg(long, value_name = "N")]
    node_id: Option<String>,
    /// The controller's voters and their peer addresses, the same on every node [default: alone]
    #[arg(long, value_name = "ID@HOST:PORT,...")]
    voters: Option<String>,
    /// Where other nodes connect [default: this node's entry in --voters]
    #[arg(long, value_name = "HOST:PORT")]
    peer_listen: Option<String>,
    /// Threads that serve partitions, 1 to 256 [default: one for each allowed CPU]
    #[arg(long, value_name = "N")]
    shards: Option<String>,
    /// The bound on resident memory, such as 256MiB [default: a quarter of what is allowed]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// How threads are placed: throughput, latency, shared or a TOML file [default: throughput]
    #[arg(long, value_name = "NAME|FILE")]
    profile: Option<String>,
    /// Only "off": this version has no HTTP server
    #[arg(long, value_name = "off")]
    http: Option<String>,
    /// A broker setting under Kafka's name, such as num.partitions=8; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
}

impl Command {
    fn resolve(
        self,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Invocation> {
        match self {
            Self::Serve(serve) => {
                let config = Config::resolve((*serve).into(), environment)?;
                Ok(Invocation::Serve(config.into()))
            }
            Self::Cluster(cluster) => Ok(Invocation::Cluster(cluster)),
            Self::Tune(action) => Ok(Invocation::Tune(action.resolve(environment)?.into())),
        }
    }
}

impl From<Serve> for Flags {
    fn from(serve: Serve) -> Self {
        let options = given([
            ("data-dir", serve.data_dir),
            ("listen", serve.listen),
            ("advertise", serve.advertise),
            ("node-id", serve.node_id),
            ("voters", serve.voters),
            ("peer-listen", serve.peer_listen),
            ("shards", serve.shards),
            ("memory", serve.memory),
            ("profile", serve.profile),
            ("http", serve.http),
        ]);
        Self {
            config: serve.config,
            options,
            set: serve.set,
        }
    }
}

/// The flags that have a value.
fn given<const N: usize>(
    flags: [(&'static str, Option<String>); N],
) -> Vec<(&'static str, String)> {
    let flags = flags.into_iter();
    flags
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    /// Resolves `dhara serve` from flags, `NAME=VALUE` variables and the text of a file.
    fn serve(flags: &str, variables: &str, file: &str) -> Result<Config> {
        let path = tempfile::NamedTempFile::new()?.into_temp_path();
        std::fs::write(&path, file)?;
        let variables = variables
            .split_whitespace()
            .filter_map(|pair| pair.split_once('='));
        let variables = variables.map(|(name, value)| (name.into(), value.into()));
        let environment = variables.chain([("DHARA_CONFIG".into(), path.as_os_str().into())]);
        let arguments = ["dhara", "serve"]
            .into_iter()
            .chain(flags.split_whitespace());
        match Command::try_parse_from(arguments)?.resolve(environment)? {
            Invocation::Serve(config) => Ok(*config),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn no_flags_give_a_local_node() {
        let expected = Config {
            data_dir: "dhara-data".into(),
            listen: "127.0.0.1:9092".into(),
            advertise: None,
            node_id: 1,
            peering: None,
            shards: None,
            memory_bytes: None,
            profile: "throughput".into(),
            settings: Settings::default(),
        };
        let foreign =
            "HOME=/ DHARA_SHARDS= DHARA_PORT=tcp://10.0.0.1:9092 DHARA_SERVICE_HOST=10.0.0.1";
        assert_eq!(serve("", foreign, "").unwrap(), expected);
    }

    #[test]
    fn every_source_can_give_every_option() {
        let expected = Config {
            data_dir: "d".into(),
            listen: "[::]:0".into(),
            advertise: Some(("::1".into(), 9)),
            node_id: 0,
            peering: None,
            shards: Some(256),
            memory_bytes: Some(256 << 20),
            profile: "p".into(),
            settings: Settings::new([("log.cleanup.policy", "compact,delete")]).unwrap(),
        };
        let flags = "--data-dir d --listen [::]:0 --advertise [::1]:9 --node-id 0 --shards 256 \
            --memory 256MiB --profile p --http off --set log.cleanup.policy=compact,delete";
        let variables = "DHARA_DATA_DIR=d DHARA_LISTEN=[::]:0 DHARA_ADVERTISE=[::1]:9 \
            DHARA_NODE_ID=0 DHARA_SHARDS=256 DHARA_MEMORY=256mib DHARA_PROFILE=p DHARA_HTTP=off \
            DHARA_LOG_CLEANUP_POLICY=compact,delete";
        let file = "data_dir = 'd'\nlisten = '[::]:0'\nadvertise = '[::1]:9'\nnode.id = 0\n\
            shards = 256\nmemory = '256 MiB'\nprofile = 'p'\nhttp = 'off'\n\
            log.cleanup.policy = ['compact', 'delete']";
        for (flags, variables, file) in [(flags, "", ""), ("", variables, ""), ("", "", file)] {
            assert_eq!(serve(flags, variables, file).unwrap(), expected);
        }
    }

    #[test]
    fn flags_beat_variables_which_beat_the_file() {
        let file = "shards = 1\nnum.partitions = 1";
        let variables = "DHARA_SHARDS=2 DHARA_NUM_PARTITIONS=2";
        for (flags, variables, winner) in [
            ("", "", 1),
            ("", variables, 2),
            ("--shards 3 --set num.partitions=3", variables, 3),
            (
                "--shards 3 --shards 4 --set num.partitions=3 --set num.partitions=4",
                "",
                4,
            ),
        ] {
            let config = serve(flags, variables, file).unwrap();
            assert_eq!(
                (config.shards, config.settings.num_partitions),
                (Some(winner), winner as i32)
            );
        }
    }

    #[test]
    fn sizes_take_binary_and_decimal_units() {
        for (size, bytes) in [
            ("'1 gb'", 1_000_000_000),
            ("'1.5GiB'", 3 << 29),
            ("268_435_456", 1 << 28),
        ] {
            assert_eq!(
                serve("", "", &format!("memory = {size}"))
                    .unwrap()
                    .memory_bytes,
                Some(bytes)
            );
        }
    }

    #[test]
    fn mistakes_name_the_place_and_the_cure() {
        for (flags, variables, file, expected) in [
            ("--shard 2", "", "", "--shards"),
            (
                "--shards 0",
                "",
                "",
                "--shards: expected an integer from 1 to 256",
            ),
            (
                "--node-id -1",
                "",
                "",
                "--node-id: expected an integer from 0",
            ),
            (
                "--memory 256",
                "",
                "",
                "--memory: expected a size with its unit",
            ),
            ("--listen 9092", "", "", "--listen: expected HOST:PORT"),
            ("--listen PLAINTEXT://h:9092", "", "", "expected HOST:PORT"),
            ("--listen h:65536", "", "", "expected HOST:PORT"),
            ("--advertise 0.0.0.0:9092", "", "", "wildcard"),
            ("--advertise [::]:9092", "", "", "wildcard"),
            ("--advertise h:0", "", "", "port 0"),
            ("--http 127.0.0.1:9180", "", "", "no HTTP server"),
            ("--voters h:1", "", "", "--voters: expected ID@HOST:PORT"),
            ("--peer-listen h:1", "", "", "needs --voters"),
            ("--set num.partitions", "", "", "NAME=VALUE"),
            (
                "--set num.partitons=2",
                "",
                "",
                "did you mean num.partitions?",
            ),
            (
                "--set retention.ms=2",
                "",
                "",
                "did you mean log.retention.ms?",
            ),
            ("--set log.dirs=d", "", "", "--data-dir"),
            (
                "--set num.partitions=0",
                "",
                "",
                "num.partitions must be an integer from 1",
            ),
            (
                "--config /no/such/file",
                "",
                "",
                "\"/no/such/file\": No such file",
            ),
            ("", "DHARA_DATADIR=d", "", "did you mean DHARA_DATA_DIR?"),
            (
                "",
                "DHARA_SHARDS=many",
                "",
                "DHARA_SHARDS: expected an integer",
            ),
            ("", "", "lisen = 'h:1'", "did you mean listen?"),
            ("", "", "shards = 300", "shards in the file"),
            (
                "",
                "",
                "num.partitions = 1\n'num.partitions' = 2",
                "given twice",
            ),
        ] {
            let message = format!("{:#}", serve(flags, variables, file).unwrap_err());
            assert!(
                message.contains(expected),
                "{expected:?} is not in {message:?}"
            );
        }
    }
}
