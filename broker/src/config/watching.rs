//! The options by which an operator watches a node: its HTTP port and its log.

use std::net::IpAddr;

use anyhow::{Result, bail};
use tracing::Level;

use super::options;
use super::sources::Entries;
use super::suggest::clip;
use super::take;

const DEFAULT_HTTP: &str = "127.0.0.1:9180";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Http {
    /// `HOST:PORT`.
    pub bind: String,
    /// Nobody asked for this port, so the node can do without it.
    pub is_default: bool,
    /// It is not on loopback, and so has TLS and needs a login.
    pub is_public: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogOptions {
    pub is_json: bool,
    pub level: Level,
}

impl Default for LogOptions {
    fn default() -> Self {
        Self {
            is_json: false,
            level: Level::INFO,
        }
    }
}

/// Whether a name or an address means this host wherever it is used.
pub fn is_loopback(host: &str) -> bool {
    let address = host.parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|it| it.to_canonical().is_loopback())
}

impl Http {
    pub(super) fn take(entries: &mut Entries) -> Result<Option<Self>> {
        let at = |text: &str, is_default| {
            let is_public = !is_loopback(options::split_address(text)?.0);
            Ok(Some(Self {
                bind: text.to_owned(),
                is_default,
                is_public,
            }))
        };
        let given = take(entries, "http", |text| {
            match text.eq_ignore_ascii_case("off") {
                true => Ok(None),
                false => at(text, false),
            }
        });
        given?.map_or_else(|| at(DEFAULT_HTTP, true), Ok)
    }
}

impl LogOptions {
    pub(super) fn take(entries: &mut Entries) -> Result<Self> {
        let is_json = |text: &str| match &*text.to_ascii_lowercase() {
            "text" => Ok(false),
            "json" => Ok(true),
            _ => bail!("expected text or json, not {:?}", clip(text)),
        };
        let level = |text: &str| match text.parse() {
            Ok(level) if level <= Level::DEBUG => Ok(level),
            _ => bail!("expected error, warn, info or debug, not {:?}", clip(text)),
        };
        let default = Self::default();
        Ok(Self {
            is_json: take(entries, "log-format", is_json)?.unwrap_or(default.is_json),
            level: take(entries, "log-level", level)?.unwrap_or(default.level),
        })
    }
}
