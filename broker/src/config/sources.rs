//! Merges the file, the `DHARA_*` variables and the flags, in rising order of priority.
//!
//! Each source has its own spelling of a name. This module maps them to one, refuses names that it
//! does not know, and remembers where each value came from. Of a value, it looks only for the
//! `~` that may begin a path.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::security::JWKS;
use super::settings::all_broker_names;
use super::suggest::{clip, nearest};
use super::table::topic_setting;
use super::{file, home};

const VARIABLE_PREFIX: &str = "DHARA_";
const CONFIG_VARIABLE: &str = "DHARA_CONFIG";
/// For the commands that are clients. A broker passes it over.
pub const BOOTSTRAP_VARIABLE: &str = "DHARA_BOOTSTRAP";

/// The flags of `dhara serve` that also have a variable and a key in the file.
const OPTIONS: [&str; 21] = [
    "data-dir",
    "listen",
    "advertise",
    "node-id",
    "voters",
    "peer-listen",
    "shards",
    "memory",
    "profile",
    "http",
    "log-format",
    "log-level",
    "tls-cert",
    "tls-key",
    "tls-client-ca",
    "peer-tls-ca",
    "peer-tls-cert",
    "peer-tls-key",
    "authorize",
    "first-user",
    "first-password-file",
];

/// The options and settings that may name a file or a folder.
const PATHS: [&str; 10] = [
    "data-dir",
    "profile",
    "tls-cert",
    "tls-key",
    "tls-client-ca",
    "peer-tls-ca",
    "peer-tls-cert",
    "peer-tls-key",
    "first-password-file",
    JWKS,
];

/// Kafka's broker settings whose job an option does here.
const REPLACED: [(&str, &str); 9] = [
    ("advertised.listeners", "advertise"),
    ("authorizer.class.name", "authorize"),
    ("broker.id", "node-id"),
    ("controller.quorum.voters", "voters"),
    ("listeners", "listen"),
    ("log.dir", "data-dir"),
    ("log.dirs", "data-dir"),
    ("ssl.keystore.location", "tls-cert"),
    ("ssl.truststore.location", "tls-client-ca"),
];

/// The command line of `dhara serve`, as typed.
#[derive(Debug, Default)]
pub struct Flags {
    pub config: Option<PathBuf>,
    /// Flag names without their dashes, and values.
    pub options: Vec<(&'static str, String)>,
    /// The `NAME=VALUE` of each `--set`.
    pub set: Vec<String>,
}

/// A value, and the words that tell a user where it was given.
#[derive(Debug)]
pub(super) struct Entry {
    pub value: String,
    pub origin: String,
}

/// The winning entry of each option and broker setting that was given.
pub(super) type Entries = BTreeMap<&'static str, Entry>;

pub(super) fn merge(
    flags: Flags,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<Entries> {
    let environment = BTreeMap::from_iter(environment);
    let home = environment.get(OsStr::new("HOME")).cloned();
    let mut variables = our_variables(environment)?;
    let path = flags
        .config
        .or(variables.remove(CONFIG_VARIABLE).map(PathBuf::from));
    let mut entries = match path {
        Some(path) => (home::expand(&path, home.as_deref()).and_then(|it| from_file(&it)))
            .with_context(|| format!("in the file {path:?}"))?,
        None => Entries::new(),
    };
    for (variable, value) in variables {
        let name = known_names()
            .find(|name| variable_for(name) == variable)
            .ok_or_else(|| {
                let known = known_names()
                    .map(variable_for)
                    .chain([CONFIG_VARIABLE.to_owned()]);
                let nearest = nearest(&variable, known);
                anyhow!(
                    "unknown variable {:?}; did you mean {nearest}?",
                    clip(&variable)
                )
            })?;
        entries.insert(
            name,
            Entry {
                value,
                origin: variable,
            },
        );
    }
    for pair in flags.set {
        let Some((name, value)) = pair.split_once('=') else {
            bail!("--set takes NAME=VALUE, not {:?}", clip(&pair));
        };
        let name = known_name(name.trim()).context("in --set")?;
        entries.insert(
            name,
            Entry {
                value: value.to_owned(),
                origin: format!("--set {name}"),
            },
        );
    }
    for (name, value) in flags.options {
        assert!(
            OPTIONS.contains(&name),
            "--{name} is not listed as an option"
        );
        entries.insert(
            name,
            Entry {
                value,
                origin: format!("--{name}"),
            },
        );
    }
    for (_, entry) in entries.iter_mut().filter(|(name, _)| PATHS.contains(name)) {
        let path = home::expand(entry.value.trim().as_ref(), home.as_deref());
        let text = path.and_then(|it| Ok(it.to_str().context("HOME is not UTF-8")?.to_owned()));
        entry.value = text.with_context(|| entry.origin.clone())?;
    }
    Ok(entries)
}

fn from_file(path: &Path) -> Result<Entries> {
    let mut entries = Entries::new();
    for (key, value) in file::read(path)? {
        let name = known_name(&key)?;
        let entry = Entry {
            value,
            origin: format!("{key} in the file {path:?}"),
        };
        ensure!(
            entries.insert(name, entry).is_none(),
            "{name} is given twice"
        );
    }
    Ok(entries)
}

/// The `DHARA_*` variables. An empty one counts as unset, as templates leave them so.
fn our_variables(
    environment: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    for (name, value) in environment {
        let name = name.to_string_lossy();
        if name.starts_with(VARIABLE_PREFIX) && !value.is_empty() {
            let value = value
                .into_string()
                .map_err(|_| anyhow!("{name:?} is not UTF-8"))?;
            if name != BOOTSTRAP_VARIABLE && !is_service_link(&name, &value) {
                variables.insert(name.into_owned(), value);
            }
        }
    }
    Ok(variables)
}

/// Kubernetes gives every pod such variables for a service whose name starts with "dhara".
fn is_service_link(name: &str, value: &str) -> bool {
    ["_SERVICE_HOST", "_SERVICE_PORT", "_PORT_"]
        .iter()
        .any(|part| name.contains(part))
        || (name.ends_with("_PORT") && value.contains("://"))
}

fn known_names() -> impl Iterator<Item = &'static str> {
    OPTIONS.into_iter().chain(all_broker_names())
}

/// Finds a name whichever of '.', '-' and '_' joins its words, so `node.id` is `node-id`.
fn known_name(given: &str) -> Result<&'static str> {
    let variable = variable_for(given);
    if let Some(name) = known_names().find(|name| variable_for(name) == variable) {
        return Ok(name);
    }
    if let Some((name, option)) = REPLACED.iter().find(|(name, _)| *name == given) {
        bail!("Kafka's {name} is the option {option} here (--{option})");
    }
    let on_broker = topic_setting(given).and_then(|setting| setting.broker_name);
    let nearest = on_broker.unwrap_or_else(|| nearest(given, known_names()));
    bail!("unknown name {:?}; did you mean {nearest}?", clip(given))
}

fn variable_for(name: &str) -> String {
    format!(
        "{VARIABLE_PREFIX}{}",
        name.replace(['.', '-'], "_").to_ascii_uppercase()
    )
}
