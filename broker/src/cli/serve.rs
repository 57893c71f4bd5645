//! The flags of `dhara serve` and their help. `config` gives them meaning.

use std::path::PathBuf;

use clap::Args;

use crate::config::Flags;

pub(super) const NOTES: &str = "\
Examples:
  dhara serve                                   # alone, on 127.0.0.1:9092
  dhara serve --config /etc/dhara/dhara.toml
  dhara serve --node-id 1 --voters 1@host1:9093,2@host2:9093,3@host3:9093

Each flag and setting is also a variable (DHARA_DATA_DIR, DHARA_NUM_PARTITIONS) and a key of the
TOML file (data-dir, num.partitions). Flags beat variables, which beat the file.";

// Values stay text here, so that one parser serves flags, variables and the file.
#[derive(Debug, Args)]
pub(super) struct Serve {
    /// A TOML file of options and settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the data is kept; created if missing [default: ./dhara-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Where to accept Kafka clients; may be repeated. A scheme is PLAINTEXT, SSL, SASL_PLAINTEXT or
    /// SASL_SSL [default: port 9092 of 127.0.0.1, or of --peer-listen]
    #[arg(long, value_name = "[SCHEME://]HOST:PORT")]
    listen: Vec<String>,
    /// The address that clients of that scheme are told to use; may be repeated [default: from --listen]
    #[arg(long, value_name = "[SCHEME://]HOST:PORT")]
    advertise: Vec<String>,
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
    /// Where the console, the metrics and the probes are served. Beyond loopback it needs --tls-cert,
    /// and its users log in [default: 127.0.0.1:9180]
    #[arg(long, value_name = "HOST:PORT|off")]
    http: Option<String>,
    /// text, or json for one object a line [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<String>,
    /// error, warn, info or debug [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
    /// A broker setting under Kafka's name, such as num.partitions=8; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    guard: Guard,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Security")]
struct Guard {
    /// The PEM certificate of the SSL listeners, followed by its issuers'; read again when it changes
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<String>,
    /// Its PEM key [default: in --tls-cert]
    #[arg(long, value_name = "FILE")]
    tls_key: Option<String>,
    /// Require clients of SSL listeners to show a certificate from an authority in this PEM file
    #[arg(long, value_name = "FILE")]
    tls_client_ca: Option<String>,
    /// Use mutual TLS between nodes. Any holder of a certificate from these authorities is a node
    #[arg(long, value_name = "FILE")]
    peer_tls_ca: Option<String>,
    /// The certificate that this node shows other nodes [default: --tls-cert]
    #[arg(long, value_name = "FILE")]
    peer_tls_cert: Option<String>,
    /// Its key [default: in --peer-tls-cert]
    #[arg(long, value_name = "FILE")]
    peer_tls_key: Option<String>,
    /// Deny whatever no ACL allows, except to those in --set super.users=User:NAME
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    authorize: Option<String>,
    /// Create this user if the cluster has none
    #[arg(long, value_name = "NAME")]
    first_user: Option<String>,
    /// A file whose one line is that user's password
    #[arg(long, value_name = "FILE")]
    first_password_file: Option<String>,
}

impl From<Serve> for Flags {
    fn from(serve: Serve) -> Self {
        let joined = |all: Vec<String>| (!all.is_empty()).then(|| all.join(","));
        let options = given([
            ("data-dir", serve.data_dir),
            ("listen", joined(serve.listen)),
            ("advertise", joined(serve.advertise)),
            ("node-id", serve.node_id),
            ("voters", serve.voters),
            ("peer-listen", serve.peer_listen),
            ("shards", serve.shards),
            ("memory", serve.memory),
            ("profile", serve.profile),
            ("http", serve.http),
            ("log-format", serve.log_format),
            ("log-level", serve.log_level),
            ("tls-cert", serve.guard.tls_cert),
            ("tls-key", serve.guard.tls_key),
            ("tls-client-ca", serve.guard.tls_client_ca),
            ("peer-tls-ca", serve.guard.peer_tls_ca),
            ("peer-tls-cert", serve.guard.peer_tls_cert),
            ("peer-tls-key", serve.guard.peer_tls_key),
            ("authorize", serve.guard.authorize),
            ("first-user", serve.guard.first_user),
            ("first-password-file", serve.guard.first_password_file),
        ]);
        Self {
            config: serve.config,
            options,
            set: serve.set,
        }
    }
}

/// The flags that have a value.
pub(super) fn given<const N: usize>(
    flags: [(&'static str, Option<String>); N],
) -> Vec<(&'static str, String)> {
    let flags = flags.into_iter();
    flags
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use anyhow::Result;
    use clap::Parser;
    use dhara_replication::metadata::Scheme;

    use crate::cli::Command;
    use crate::config::{Config, Http, Listener, LogOptions, Settings};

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
        match Command::try_parse_from(arguments)? {
            Command::Serve(serve) => Config::resolve((*serve).into(), environment),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn no_flags_give_a_local_node() {
        let expected = Config {
            data_dir: "dhara-data".into(),
            listeners: vec![Listener {
                scheme: Scheme::Plaintext,
                bind: "127.0.0.1:9092".into(),
                advertise: None,
            }],
            security: Default::default(),
            node_id: 1,
            peering: None,
            shards: None,
            memory_bytes: None,
            profile: "throughput".into(),
            http: Some(Http {
                bind: "127.0.0.1:9180".into(),
                is_default: true,
                is_public: false,
            }),
            log: LogOptions::default(),
            settings: Settings::default(),
        };
        let foreign = "HOME=/ DHARA_BOOTSTRAP=h:1 DHARA_SHARDS= \
            DHARA_PORT=tcp://10.0.0.1:9092 DHARA_SERVICE_HOST=10.0.0.1";
        assert_eq!(serve("", foreign, "").unwrap(), expected);
    }

    #[test]
    fn every_source_can_give_every_option() {
        let expected = Config {
            data_dir: "d".into(),
            listeners: vec![Listener {
                scheme: Scheme::Plaintext,
                bind: "[::]:0".into(),
                advertise: Some(("::1".into(), 9)),
            }],
            security: Default::default(),
            node_id: 0,
            peering: None,
            shards: Some(256),
            memory_bytes: Some(256 << 20),
            profile: "p".into(),
            http: None,
            log: LogOptions {
                is_json: true,
                level: tracing::Level::WARN,
            },
            settings: Settings::new([("log.cleanup.policy", "compact,delete")]).unwrap(),
        };
        let flags = "--data-dir d --listen [::]:0 --advertise [::1]:9 --node-id 0 --shards 256 \
            --memory 256MiB --profile p --http off --set log.cleanup.policy=compact,delete \
            --log-format json --log-level warn";
        let variables = "DHARA_DATA_DIR=d DHARA_LISTEN=[::]:0 DHARA_ADVERTISE=[::1]:9 \
            DHARA_NODE_ID=0 DHARA_SHARDS=256 DHARA_MEMORY=256mib DHARA_PROFILE=p DHARA_HTTP=off \
            DHARA_LOG_CLEANUP_POLICY=compact,delete DHARA_LOG_FORMAT=JSON DHARA_LOG_LEVEL=WARN";
        let file = "data_dir = 'd'\nlisten = '[::]:0'\nadvertise = '[::1]:9'\nnode.id = 0\n\
            shards = 256\nmemory = '256 MiB'\nprofile = 'p'\nhttp = 'off'\n\
            log.cleanup.policy = ['compact', 'delete']\nlog-format = 'json'\nlog.level = 'warn'";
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
    fn a_tilde_that_begins_a_path_is_the_home_folder() {
        for (given, expected) in [
            ("~/d", "/home/ann/d"),
            ("~", "/home/ann"),
            ("~d", "~d"),
            ("d/~/e", "d/~/e"),
            ("./~/d", "./~/d"),
        ] {
            let file = format!("data-dir = '{given}'");
            let config = serve("", "HOME=/home/ann", &file).unwrap();
            assert_eq!(config.data_dir, std::path::Path::new(expected));
        }
        let flags = "--first-user=~ --first-password-file=~/p";
        let config = serve(flags, "HOME=/home/ann DHARA_PROFILE=~/q", "").unwrap();
        assert_eq!(
            config.security.first_user,
            Some(("~".into(), "/home/ann/p".into()))
        );
        assert_eq!(config.profile, "/home/ann/q");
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
            (
                "--listen TLS://h:9092",
                "",
                "",
                "a scheme is one of PLAINTEXT, SSL",
            ),
            (
                "--listen h:1 --listen SSL://h:1",
                "",
                "",
                "two listeners have",
            ),
            ("--advertise SSL://h:1", "", "", "--listen gives none"),
            ("", "", "listen = ['h:1', 'SSL://h:2']", "needs --tls-cert"),
            ("--data-dir ~/d", "", "", "--data-dir: ~ stands for HOME"),
            ("--tls-key k", "", "", "--tls-key needs --tls-cert"),
            ("--tls-client-ca c", "", "", "needs a listener with SSL"),
            (
                "--set ssl.client.auth=required",
                "",
                "",
                "needs --tls-client-ca",
            ),
            ("--peer-tls-ca c --tls-cert c", "", "", "needs --voters"),
            ("--peer-tls-cert c", "", "", "needs --peer-tls-ca"),
            ("--first-user a", "", "", "go together"),
            ("", "DHARA_AUTHORIZE=yes", "", "expected true or false"),
            ("--set super.users=User:a,User:b", "", "", "semicolons"),
            (
                "--listen SASL_SSL://h:1 --tls-cert c --tls-client-ca c",
                "",
                "",
                "sasl_ssl.ssl.client.auth=required",
            ),
            ("--set super.users=admin", "", "", "such as User:admin"),
            (
                "--set sasl.enabled.mechanisms=OAUTHBEARER",
                "",
                "",
                "OAUTHBEARER needs",
            ),
            (
                "",
                "",
                "sasl.oauthbearer.jwks.endpoint.url = 'k'",
                "expected.issuer and",
            ),
            (
                "",
                "",
                "sasl.oauthbearer.jwks.endpoint.url = 'https://h/k'",
                "must name a file",
            ),
            ("--listen h:65536", "", "", "expected HOST:PORT"),
            ("--advertise 0.0.0.0:9092", "", "", "wildcard"),
            ("--advertise [::]:9092", "", "", "wildcard"),
            ("--advertise h:0", "", "", "port 0"),
            (
                "--http 0.0.0.0:9180",
                "",
                "",
                "beyond loopback needs --tls-cert",
            ),
            ("--http 9180", "", "", "--http: expected HOST:PORT"),
            ("--log-format xml", "", "", "expected text or json"),
            ("--log-level loud", "", "", "expected error, warn"),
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
