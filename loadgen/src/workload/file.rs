//! Workload files. Each key is a flag's name, and its value goes through that flag's parser.

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use clap::error::{ContextKind, ContextValue};
use clap::{Arg, Args, Command, FromArgMatches, ValueEnum};
use dhara_tuning::settings_file::{Entry, did_you_mean, entries, read_text};
use toml::Value;

use super::{Changes, Name, Workload};

/// The workload that a file starts from, and what reports call the result.
const BASE: &str = "base";
const NAME: &str = "name";

const TOPIC_CONFIG: &str = "topic-config";

/// The built-in workload of that name, or else the file at that path, as `flags` change it.
pub fn resolve(name_or_path: &str, flags: &Changes) -> Result<Workload> {
    if let Ok(name) = Name::from_str(name_or_path, true) {
        let workload = flags.apply(Workload::named(name));
        return workload.check().map(|()| workload);
    }
    let text = read_text(Path::new(name_or_path)).map_err(|cause| {
        let cure = one_of_the_names(name_or_path);
        anyhow!("cannot load the workload {name_or_path:?}: {cause}; for a built-in one, {cure}")
    })?;
    parse(name_or_path, &text, flags)
}

fn parse(path: &str, text: &str, flags: &Changes) -> Result<Workload> {
    let at = |line: usize, fault: &str| anyhow!("workload {path}, line {line}: {fault}");
    let entries = entries(text).map_err(|syntax| {
        let cure = "write each key once, in TOML, with quotes round text such as \"1 KiB\"";
        at(syntax.line, &format!("{}; {cure}", syntax.fault))
    })?;
    ensure!(
        !entries.is_empty(),
        "workload {path} sets nothing; begin with a line such as base = \"steady\""
    );
    let stem = Path::new(path).file_stem().unwrap_or_default();
    let mut file = File {
        base: Name::Bulk,
        name: stem.to_string_lossy().into_owned(),
        arguments: Vec::new(),
        lines: Vec::new(),
    };
    for entry in &entries {
        (file.add(entry)).map_err(|fault| at(entry.line, &fault.to_string()))?;
    }
    let mut base = Workload::named(file.base);
    base.name = file.name;
    let workload = flags.apply(changes(&file.arguments)?.apply(base));
    let Err(misfit) = workload.check() else {
        return Ok(workload);
    };
    let misfit = misfit.to_string();
    let mut named = misfit.split([' ', ',', ':']).filter_map(|word| {
        let flag = word.strip_prefix("--")?;
        file.lines.iter().find(|(key, _)| key == flag)
    });
    match named.next() {
        Some(&(_, line)) => Err(at(line, &misfit)),
        None => bail!("workload {path}: {misfit}"),
    }
}

struct File {
    base: Name,
    name: String,
    /// The other keys, as flags.
    arguments: Vec<String>,
    /// The line that sets each flag.
    lines: Vec<(String, usize)>,
}

impl File {
    fn add(&mut self, entry: &Entry) -> Result<()> {
        let key = entry.key.to_lowercase().replace('_', "-");
        if key == NAME {
            self.name = text(&key, &entry.value)?;
            return Ok(());
        }
        if key == BASE {
            let base = text(&key, &entry.value)?;
            let cure = one_of_the_names(&base);
            self.base = Name::from_str(&base, true)
                .map_err(|_| anyhow!("there is no workload {base:?}; {cure}"))?;
            return Ok(());
        }
        let flag = flag_of(&key)?;
        if let Some((_, line)) = self.lines.iter().find(|(known, _)| *known == flag) {
            bail!("`{flag}` is set on line {line} too; keep one of them");
        }
        let values = match &entry.value {
            Value::Table(_) if flag == TOPIC_CONFIG => settings("", &entry.value)?,
            Value::Array(items) if flag == TOPIC_CONFIG => {
                (items.iter().map(|item| text(&key, item))).collect::<Result<_>>()?
            }
            value => vec![text(&key, value)?],
        };
        for value in values {
            let argument = format!("--{flag}={value}");
            if let Err(error) = changes([&argument]) {
                bail!("`{key}` cannot be {value:?}; {}", cure_of(&error));
            }
            self.arguments.push(argument);
        }
        self.lines.push((flag, entry.line));
        Ok(())
    }
}

fn command() -> Command {
    Changes::augment_args(Command::new("workload").no_binary_name(true))
}

fn changes<'a>(arguments: impl IntoIterator<Item = &'a String>) -> Result<Changes, clap::Error> {
    Changes::from_arg_matches(&command().try_get_matches_from(arguments)?)
}

/// The flag that has `key` as its name or an alias.
fn flag_of(key: &str) -> Result<String> {
    let command = command();
    let names = Arg::get_long_and_visible_aliases;
    let mut known = vec![BASE, NAME];
    for names in command.get_arguments().filter_map(names) {
        if names.contains(&key) {
            return Ok(names[0].to_owned());
        }
        known.extend(names);
    }
    let cure = did_you_mean(key, &known);
    let cure = cure.unwrap_or_else(|| format!("the keys are {}", known.join(", ")));
    bail!("there is no key {key:?}; {cure}")
}

fn cure_of(error: &clap::Error) -> String {
    match (
        error.get(ContextKind::ValidValue),
        std::error::Error::source(error),
    ) {
        (Some(ContextValue::Strings(values)), _) => format!("give one of {}", values.join(", ")),
        (_, Some(cause)) if cause.is::<std::num::ParseIntError>() => {
            "give a whole number".to_owned()
        }
        (_, Some(cause)) if cause.to_string().contains("boolean") => {
            "give true or false".to_owned()
        }
        (_, Some(cause)) => cause.to_string(),
        (_, None) => error.kind().to_string(),
    }
}

/// Kafka's dotted names are nested tables to TOML, unless they are quoted.
fn settings(prefix: &str, value: &Value) -> Result<Vec<String>> {
    let Value::Table(table) = value else {
        return Ok(vec![format!("{prefix}={}", text(prefix, value)?)]);
    };
    let dot = if prefix.is_empty() { "" } else { "." };
    let nested =
        (table.iter()).map(|(name, value)| settings(&format!("{prefix}{dot}{name}"), value));
    Ok(nested.collect::<Result<Vec<_>>>()?.concat())
}

/// A value as it would be typed after a flag.
fn text(key: &str, value: &Value) -> Result<String> {
    Ok(match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Boolean(switch) => switch.to_string(),
        other => bail!(
            "{key:?} cannot be a TOML {}; give text, a number, true or false",
            other.type_str()
        ),
    })
}

fn one_of_the_names(given: &str) -> String {
    let names = Vec::from_iter(Name::value_variants().iter().map(|name| name.text()));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    did_you_mean(given, &names).unwrap_or_else(|| format!("give one of {}", names.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::{Acks, Keys, Traffic};

    fn load(bytes: &[u8], flags: &[&str]) -> Result<Workload> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("orders.toml");
        std::fs::write(&path, bytes).unwrap();
        let flags = Vec::from_iter(flags.iter().map(|flag| flag.to_string()));
        resolve(path.to_str().unwrap(), &changes(&flags).unwrap())
    }

    #[test]
    fn a_file_changes_its_base_and_flags_change_the_file() {
        let plain = "producers = 3\nbase = \"keyed\"\nrecord_size = \"2 kib\"\nacks = 1\n\
                     keys = \"Zipf\"\nbacklog = \"1 gb\"\ncompressibility = \"75%\"\n\
                     partitions = 5\n[topic-config]\nretention.ms = 7\n";
        let expected = Workload {
            name: "orders".to_owned(),
            traffic: Traffic::ProduceAndConsume,
            connections: 3,
            record_bytes: 2048,
            acks: Acks::Leader,
            idempotence: false,
            keys: Keys::Zipf,
            consumers: 1,
            backlog_bytes: 1_000_000_000,
            compressibility: 0.75,
            partitions: 9,
            topic_configs: vec![("retention.ms".to_owned(), "7".to_owned())],
            ..Workload::named(Name::Keyed)
        };
        let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
        for saved in [plain, &windows] {
            assert_eq!(
                load(saved.as_bytes(), &["--partitions=9"]).unwrap(),
                expected
            );
        }
    }

    #[test]
    fn a_fault_is_told_with_its_line_and_cure() {
        for (text, line, words) in [
            ("\npartitons = 3", 2, "did you mean `partitions`?"),
            ("[producer.x]\ny = 1", 1, "did you mean `producers`?"),
            ("zzz = 1", 1, "the keys are base, name, duration"),
            ("base = 'kyed'", 1, "did you mean `keyed`?"),
            ("codec = 'brotli'", 1, "give one of none, gzip"),
            ("partitions = 0", 1, "1..=1000000"),
            ("rate = 'fast'", 1, "give a whole number"),
            ("verify = 'maybe'", 1, "give true or false"),
            ("partitions = [1]", 1, "give text, a number"),
            ("compressibility = nan", 1, "from 0 to 1"),
            ("duration = 10", 1, "such as 10s"),
            ("\n\nrecord-size = 1KiB", 3, "with quotes round text"),
            ("connections = 1\nproducers = 2", 2, "on line 1 too"),
            ("acks = 0\nidempotence = true", 2, "needs --acks all"),
            ("base = 'keyed'\npartitions = 8", 2, "raise --partitions"),
        ] {
            let error = load(text.as_bytes(), &[]).unwrap_err().to_string();
            let is_placed = error.contains(&format!("orders.toml, line {line}: "));
            assert!(is_placed && error.contains(words), "{text:?}: {error}");
        }
    }

    #[test]
    fn what_is_no_workload_is_told_with_the_choices() {
        for (name, words) in [("stedy", "did you mean `steady`?"), ("/", "bulk, keyed")] {
            let error = resolve(name, &Changes::default()).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
