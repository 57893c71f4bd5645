//! `dhara topic`: its flags, and which function each command is.

mod change;
mod show;

use anyhow::Result;
use clap::{ArgGroup, Subcommand, value_parser};
use dhara_net::client::NewTopic;

use super::record::pair;
use super::remote::{Place, Remote};
use super::terminal::Consent;

pub(super) const NOTES: &str = "\
Examples:
  dhara topic create orders --partitions 6 --set retention.ms=86400000
  dhara topic list
  dhara topic describe orders
  dhara topic alter orders --set cleanup.policy=compact --unset retention.ms
  dhara topic add-partitions orders --total 12
  dhara topic trim orders --time '7 days ago'
  dhara topic delete orders";

const TRIM_NOTES: &str = "\
Examples:
  dhara topic trim orders --offset end                    # empties it
  dhara topic trim orders --offset 5000 --partition 2
  dhara topic trim orders --time 2026-03-01T00:00:00Z";

#[derive(Debug, Subcommand)]
pub(super) enum Action {
    /// Create a topic
    #[command(
        after_help = "Example:\n  dhara topic create orders -p 6 -r 3 --set retention.ms=86400000"
    )]
    Create {
        topic: String,
        /// [default: the cluster's num.partitions]
        #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// Copies of each partition [default: the cluster's default.replication.factor]
        #[arg(short, long, visible_alias = "replication-factor", value_name = "N", value_parser = value_parser!(i16).range(1..))]
        replicas: Option<i16>,
        /// A topic setting under Kafka's name; may be repeated
        #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
        set: Vec<(String, String)>,
        /// Succeed, and change nothing, if the topic exists
        #[arg(long)]
        if_not_exists: bool,
    },
    /// List the topics
    #[command(after_help = "Example:\n  dhara topic list --json | jq -r '.topics[].name'")]
    List {
        /// Also those that the cluster keeps for itself
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's partitions, their offsets and its settings
    #[command(after_help = "Example:\n  dhara topic describe orders --all-settings")]
    Describe {
        topic: String,
        /// Also the settings that are at their defaults
        #[arg(long)]
        all_settings: bool,
    },
    /// Change a topic's settings
    #[command(group = ArgGroup::new("change").required(true).multiple(true))]
    #[command(
        after_help = "Example:\n  dhara topic alter orders --set retention.ms=3600000 --unset segment.ms"
    )]
    Alter {
        topic: String,
        /// May be repeated
        #[arg(long, group = "change", value_name = "NAME=VALUE", value_parser = pair)]
        set: Vec<(String, String)>,
        /// Return a setting to its default; may be repeated
        #[arg(long, group = "change", value_name = "NAME")]
        unset: Vec<String>,
    },
    /// Give a topic more partitions, which moves keys
    #[command(after_help = "Example:\n  dhara topic add-partitions orders --total 12")]
    AddPartitions {
        topic: String,
        /// How many it is to have in all
        #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
        total: i32,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete the records before an offset or a time
    #[command(after_help = TRIM_NOTES, group = ArgGroup::new("place").required(true))]
    Trim {
        topic: String,
        /// The first offset to keep: a number, -N to keep the last N, or end
        #[arg(short, long, group = "place", allow_negative_numbers = true, value_parser = Place::parse_offset)]
        offset: Option<Place>,
        /// Keep from the first record of this time or later, such as 2026-03-01T09:30:00Z or '2h ago'
        #[arg(short, long, group = "place", value_parser = Place::parse_time)]
        time: Option<Place>,
        /// [default: all]
        #[arg(short, long, value_name = "N,...", value_delimiter = ',')]
        partition: Vec<i32>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete topics and all of their records
    #[command(after_help = "Example:\n  dhara topic delete scratch-1 scratch-2 --yes")]
    Delete {
        #[arg(required = true)]
        topics: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Action {
    pub fn run(self, remote: &mut Remote) -> Result<()> {
        match self {
            Self::Create {
                topic,
                partitions,
                replicas,
                set,
                if_not_exists,
            } => {
                let new = NewTopic {
                    name: topic,
                    partitions: partitions.unwrap_or(-1),
                    replication_factor: replicas.unwrap_or(-1),
                    configs: set,
                };
                change::create(remote, &new, if_not_exists)
            }
            Self::List { internal } => show::list(remote, internal),
            Self::Describe {
                topic,
                all_settings,
            } => show::describe(remote, &topic, all_settings),
            Self::Alter { topic, set, unset } => {
                let set = set.iter().map(|(name, value)| (&**name, Some(&**value)));
                let unset = unset.iter().map(|name| (&**name, None));
                change::alter(remote, &topic, &Vec::from_iter(set.chain(unset)))
            }
            Self::AddPartitions {
                topic,
                total,
                consent,
            } => change::add_partitions(remote, &topic, total, &consent),
            Self::Trim {
                topic,
                offset,
                time,
                partition,
                consent,
            } => {
                let place = offset.or(time).expect("one is required");
                change::trim(remote, &topic, &partition, place, &consent)
            }
            Self::Delete { topics, consent } => change::delete(remote, topics, &consent),
        }
    }
}
