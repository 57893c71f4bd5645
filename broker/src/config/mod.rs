//! The broker's configuration: the options of `dhara serve`, and settings under Kafka's names.
//!
//! Flags beat `DHARA_*` variables, which beat the TOML file. A [`Config`] holds only valid values,
//! and an error says which value was wrong, where it was given and what would be right.

mod describe;
mod edit;
mod file;
mod groups;
mod home;
mod in_force;
mod kind;
mod listeners;
mod options;
mod peering;
mod security;
mod settings;
mod sources;
mod suggest;
mod table;
mod topic;
mod transactions;
mod watching;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use dhara_tuning::Profile;

pub use describe::{Described, describe_live};
pub use edit::{Edit, Wish};
pub use groups::GroupSettings;
pub use in_force::{InForce, Source};
pub use kind::Kind;
pub use listeners::Listener;
pub use peering::Peering;
pub use security::{
    ConnectionLimits, Demand, KeyFiles, PeerTlsMode, SecurityOptions, TokenSettings,
};
pub use settings::{SettingError, Settings};
pub use sources::{BOOTSTRAP_VARIABLE, Flags};
pub use suggest::likely_meant;
pub use table::DRAIN;
pub use topic::TopicSettings;
pub use watching::{Http, LogOptions, is_loopback};

use settings::Given;
use sources::{Entries, Entry};

/// The most shards that a node runs.
pub const MAX_SHARDS: usize = 256;

/// Everything that `dhara serve` was told.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub data_dir: PathBuf,
    /// At least one.
    pub listeners: Vec<Listener>,
    pub node_id: i32,
    /// `None` for a lone node.
    pub peering: Option<Peering>,
    /// From 1 to [`MAX_SHARDS`]. `None` leaves it to the host.
    pub shards: Option<usize>,
    /// `None` leaves it to the host.
    pub memory_bytes: Option<u64>,
    /// The name or the file of a pinning profile.
    pub profile: String,
    /// `None` with `--http off`.
    pub http: Option<Http>,
    pub log: LogOptions,
    pub security: SecurityOptions,
    pub settings: Settings,
}

impl Config {
    /// Resolves the flags, the environment and the file that either of them names.
    pub fn resolve(
        flags: Flags,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self> {
        let entries = &mut sources::merge(flags, environment)?;
        let node_id = |text: &str| options::integer(text, 0..=i32::MAX.into());
        let node_id = take(entries, "node-id", node_id)?.unwrap_or(1);
        let peering = Peering::resolve(
            node_id,
            take(entries, "voters", peering::voters)?,
            take(entries, "peer-listen", options::listen)?,
        )?;
        // Clients need every node, so they are served where the peers are.
        let host = peering.as_ref().map_or("127.0.0.1", Peering::listen_host);
        let shards = |text: &str| options::integer(text, 1..=MAX_SHARDS as i64);
        let mut listeners = take(entries, "listen", listeners::listen)?
            .unwrap_or_else(|| vec![Listener::plain(format!("{host}:9092"))]);
        take(entries, "advertise", |text| {
            listeners::advertise(text, &mut listeners)
        })?;
        let config = Self {
            data_dir: take(entries, "data-dir", options::not_empty)?
                .unwrap_or("dhara-data".into())
                .into(),
            listeners,
            node_id,
            peering,
            shards: take(entries, "shards", shards)?,
            memory_bytes: take(entries, "memory", options::memory)?,
            profile: take(entries, "profile", options::not_empty)?
                .unwrap_or(Profile::DEFAULT.into()),
            http: Http::take(entries)?,
            log: LogOptions::take(entries)?,
            security: SecurityOptions::take(entries)?,
            // With the options taken, only settings are left.
            settings: settings(entries)?,
        };
        config.check_security().map(|()| config)
    }
}

fn take<T>(
    entries: &mut Entries,
    name: &str,
    parse: impl FnOnce(&str) -> Result<T>,
) -> Result<Option<T>> {
    let parse = |Entry { value, origin }| parse(value.trim()).context(origin);
    entries.remove(name).map(parse).transpose()
}

fn settings(entries: &Entries) -> Result<Settings> {
    let mut given = Given::default();
    for (name, entry) in entries {
        given
            .set(name, entry.value.trim())
            .with_context(|| entry.origin.clone())?;
    }
    Ok(Settings::from_given(given)?)
}
