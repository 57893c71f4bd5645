//! Reading a pinning profile, built in or from a file. `docs/tuning.md` describes the settings.
//!
//! A profile that loads has only settings that take effect. Each remembers its line, so that a
//! fault that shows only on a certain host can still be pointed at.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use toml::Value;

use crate::settings_file::{self, did_you_mean};
use crate::{Error, MemoryPolicy, cpu_list};

const BUILT_IN: [(&str, &str); 3] = [
    ("throughput", include_str!("../profiles/throughput.toml")),
    ("latency", include_str!("../profiles/latency.toml")),
    ("shared", include_str!("../profiles/shared.toml")),
];

const KEYS: [&str; 8] = [
    "cpus",
    "pin",
    "interrupt_cores",
    "consensus_core",
    "spin_us",
    "numa_memory",
    "io_workers",
    "huge_pages",
];
const MAX_SPIN_US: u64 = 1_000_000;

/// The CPUs that a profile may use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cpus {
    Allowed,
    Isolated,
    Listed(BTreeSet<usize>),
}

/// Where a shard's io_uring workers run: on its CPU, or on the others that shards may have on its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Workers {
    Cpu,
    Node,
}

/// How an operator wants the host used. [`plan`](Self::plan) applies it to a host.
#[derive(Clone, Debug)]
pub struct Profile {
    name: String,
    /// The line of each setting that was given.
    lines: BTreeMap<String, usize>,
    pub(crate) cpus: Cpus,
    pub(crate) pin: bool,
    pub(crate) interrupt_cores: usize,
    pub(crate) consensus_core: bool,
    pub(crate) spin: Duration,
    pub(crate) numa_memory: Option<MemoryPolicy>,
    pub(crate) io_workers: Workers,
    /// `None` takes them where they can be had.
    pub(crate) huge_pages: Option<bool>,
}

impl Profile {
    /// The name of the profile to use when the operator names none.
    pub const DEFAULT: &str = BUILT_IN[0].0;

    /// Loads the built-in profile of that name, or else the file at that path.
    pub fn load(name_or_path: &str) -> Result<Profile, Error> {
        if let Some((name, text)) = BUILT_IN.iter().find(|(name, _)| *name == name_or_path) {
            return Profile::parse(name, text);
        }
        let text = settings_file::read_text(Path::new(name_or_path)).map_err(|cause| {
            let names = BUILT_IN.map(|(name, _)| name);
            let cure = did_you_mean(name_or_path, &names)
                .unwrap_or_else(|| format!("give a TOML file, or one of {}", names.join(", ")));
            Error::NoProfile {
                name: name_or_path.to_owned(),
                cause,
                cure,
            }
        })?;
        Profile::parse(name_or_path, &text)
    }

    pub(crate) fn parse(name: &str, text: &str) -> Result<Profile, Error> {
        let entries = settings_file::entries(text).map_err(|syntax| Error::Profile {
            name: name.to_owned(),
            line: syntax.line,
            fault: syntax.fault,
            cure: "write each setting once, in TOML, such as `cpus = \"0-3\"`".to_owned(),
        })?;

        let mut profile = Profile {
            name: name.to_owned(),
            lines: BTreeMap::new(),
            cpus: Cpus::Allowed,
            pin: true,
            interrupt_cores: 0,
            consensus_core: false,
            spin: Duration::ZERO,
            numa_memory: Some(MemoryPolicy::Prefer),
            io_workers: Workers::Cpu,
            huge_pages: None,
        };
        for entry in entries {
            profile.lines.insert(entry.key.clone(), entry.line);
            profile.set(&entry.key, &entry.value)?;
        }
        profile.check_takes_effect()?;
        Ok(profile)
    }

    fn set(&mut self, key: &str, value: &Value) -> Result<(), Error> {
        let wants = |form: &str| {
            self.error(
                key,
                format!("`{key}` cannot be {value}"),
                format!("give {form}"),
            )
        };
        let switch = || value.as_bool().ok_or_else(|| wants("true or false"));
        let number = |most: u64| {
            let number = value
                .as_integer()
                .and_then(|number| u64::try_from(number).ok());
            let number = number.filter(|&number| number <= most);
            number.ok_or_else(|| wants(&format!("a whole number from 0 to {most}")))
        };
        let word = value.as_str().map(|word| word.trim().to_ascii_lowercase());
        match key {
            "cpus" if word.as_deref() == Some("isolated") => self.cpus = Cpus::Isolated,
            "cpus" => {
                let form = r#"CPU numbers, such as "0-3,8" or [0, 1], or "isolated""#;
                self.cpus = Cpus::Listed(listed_cpus(value).ok_or_else(|| wants(form))?);
            }
            "pin" => self.pin = switch()?,
            "interrupt_cores" => {
                self.interrupt_cores = number(crate::affinity::CPU_LIMIT as u64)? as usize
            }
            "consensus_core" => self.consensus_core = switch()?,
            "spin_us" => self.spin = Duration::from_micros(number(MAX_SPIN_US)?),
            "numa_memory" => {
                self.numa_memory = match word.as_deref() {
                    Some("prefer") => Some(MemoryPolicy::Prefer),
                    Some("bind") => Some(MemoryPolicy::Bind),
                    Some("off") => None,
                    _ => return Err(wants(r#""prefer", "bind" or "off""#)),
                }
            }
            "io_workers" => {
                self.io_workers = match word.as_deref() {
                    Some("cpu") => Workers::Cpu,
                    Some("node") => Workers::Node,
                    _ => return Err(wants(r#""cpu" or "node""#)),
                }
            }
            "huge_pages" => {
                self.huge_pages = match (value.as_bool(), word.as_deref()) {
                    (None, Some("auto")) => None,
                    (None, _) => return Err(wants(r#""auto", true or false"#)),
                    (switch, _) => switch,
                }
            }
            _ => {
                let cure = did_you_mean(key, &KEYS)
                    .unwrap_or_else(|| format!("the settings are {}", KEYS.join(", ")));
                return Err(self.error(key, format!("there is no setting `{key}`"), cure));
            }
        }
        Ok(())
    }

    /// Unpinned threads run anywhere, so no CPU or node can be chosen for them or kept from them.
    fn check_takes_effect(&self) -> Result<(), Error> {
        let given = |key| self.lines.contains_key(key);
        let placements = [
            ("cpus", given("cpus")),
            ("interrupt_cores", self.interrupt_cores > 0),
            ("consensus_core", self.consensus_core),
            (
                "numa_memory",
                given("numa_memory") && self.numa_memory.is_some(),
            ),
            ("io_workers", given("io_workers")),
        ];
        match placements
            .into_iter()
            .find(|&(_, given)| given && !self.pin)
        {
            Some((key, _)) => Err(self.error(
                key,
                format!("`{key}` has no effect with `pin = false`"),
                "remove one of the two".to_owned(),
            )),
            None => Ok(()),
        }
    }

    /// An error at the line that sets `key`.
    pub(crate) fn error(&self, key: &str, fault: String, cure: String) -> Error {
        Error::Profile {
            name: self.name.clone(),
            line: self.lines[key],
            fault,
            cure,
        }
    }
}

/// The CPUs in a number, in the kernel's notation, or in an array of either.
fn listed_cpus(value: &Value) -> Option<BTreeSet<usize>> {
    let text = |item: &Value| match item {
        Value::Integer(cpu) => Some(cpu.to_string()),
        _ => item.as_str().map(str::to_owned),
    };
    let items = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    let items: Option<Vec<String>> = items.iter().map(text).collect();
    cpu_list::parse(&items?.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_profiles_differ_in_pinning_and_spinning() {
        for (name, pin, spin_us) in [
            (Profile::DEFAULT, true, 0),
            ("latency", true, 50),
            ("shared", false, 0),
        ] {
            let profile = Profile::load(name).unwrap();
            assert_eq!(
                (profile.pin, profile.spin.as_micros()),
                (pin, spin_us),
                "{name}"
            );
        }
    }

    #[test]
    fn a_file_from_windows_loads() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(
            &file,
            "\u{feff}# Ours.\r\ncpus = \"1-2\"\r\nspin_us = 7\r\n",
        )
        .unwrap();
        let profile = Profile::load(file.path().to_str().unwrap()).unwrap();
        assert_eq!(profile.cpus, Cpus::Listed([1, 2].into()));
        assert_eq!((profile.spin.as_micros(), profile.lines["spin_us"]), (7, 3));
    }

    #[test]
    fn cpus_are_a_list_a_number_or_an_array() {
        for (value, cpus) in [
            ("'0-1, 3'", &[0, 1, 3][..]),
            ("3", &[3]),
            ("[1, 0]", &[0, 1]),
            ("['0-1', 3]", &[0, 1, 3]),
        ] {
            let profile = Profile::parse("p", &format!("cpus = {value}")).unwrap();
            assert_eq!(profile.cpus, Cpus::Listed(cpus.iter().copied().collect()));
        }
    }

    #[test]
    fn a_fault_is_told_with_its_line_and_cure() {
        for (text, line, words) in [
            (
                "pin = true\nspin = 5",
                2,
                "no setting `spin`; did you mean `spin_us`?",
            ),
            (
                "\n\n[network]\nmtu = 9000",
                3,
                "no setting `network`; the settings are cpus, pin,",
            ),
            ("a.b = 1", 1, "no setting `a`"),
            (
                "pin = \"yes\"",
                1,
                "`pin` cannot be \"yes\"; give true or false",
            ),
            ("spin_us = -1", 1, "give a whole number from 0 to 1000000"),
            (
                "spin_us = 1000001",
                1,
                "give a whole number from 0 to 1000000",
            ),
            ("cpus = []", 1, "give CPU numbers"),
            ("cpus = [0, -1]", 1, "give CPU numbers"),
            ("cpus = 1.5", 1, "give CPU numbers"),
            ("cpus = \"3-1\"", 1, "give CPU numbers"),
            (
                "numa_memory = true",
                1,
                "give \"prefer\", \"bind\" or \"off\"",
            ),
            ("io_workers = 4", 1, "give \"cpu\" or \"node\""),
            ("huge_pages = '1GiB'", 1, "give \"auto\", true or false"),
            ("hugepages = true", 1, "did you mean `huge_pages`?"),
            ("pin = false\nnuma_memory = 'bind'", 2, "has no effect"),
            ("pin = false\nio_workers = 'cpu'", 2, "has no effect"),
            ("# é\r\ncpus = 0-3", 2, "write each setting once, in TOML"),
            ("pin = true\npin = false", 2, "duplicate key"),
            (
                "pin = false\ncpus = \"0\"",
                2,
                "`cpus` has no effect with `pin = false`",
            ),
            (
                "consensus_core = true\npin = false",
                1,
                "`consensus_core` has no effect",
            ),
        ] {
            let error = Profile::parse("p.toml", text).unwrap_err().to_string();
            let placed = error.starts_with(&format!("profile p.toml, line {line}: "));
            assert!(placed && error.contains(words), "{text:?}: {error}");
        }
    }

    #[test]
    fn what_is_no_profile_is_told_with_the_choices() {
        for (name, words) in [
            ("latnecy", "did you mean `latency`?"),
            ("/no/such.toml", "or one of throughput, latency, shared"),
            ("/", "directory"),
            ("/dev/zero", "larger than 1 MiB"),
        ] {
            let error = Profile::load(name).unwrap_err().to_string();
            assert!(error.contains(name) && error.contains(words), "{error}");
        }
    }
}
