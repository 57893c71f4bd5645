//! Reads the TOML file into names and values.
//!
//! Kafka's dotted names are nested tables to TOML unless they are quoted. Flattening the tables
//! makes both spellings the same.

use std::path::Path;

use anyhow::{Context, Result, bail};
use dhara_tuning::settings_file;
use toml::{Table, Value};

/// The file's keys, with their values as they would be typed after a flag.
pub(super) fn read(path: &Path) -> Result<Vec<(String, String)>> {
    parse(&settings_file::read_text(path)?)
}

fn parse(text: &str) -> Result<Vec<(String, String)>> {
    let entries =
        settings_file::entries(text).context("it is not valid TOML (text values need quotes)")?;
    let table = entries.into_iter().map(|entry| (entry.key, entry.value));
    let mut pairs = Vec::new();
    flatten("", table.collect(), &mut pairs)?;
    Ok(pairs)
}

fn flatten(prefix: &str, table: Table, pairs: &mut Vec<(String, String)>) -> Result<()> {
    for (key, value) in table {
        let name = format!("{prefix}{key}");
        match value {
            // Settings may stand under a heading, or among the options.
            Value::Table(table) if name == "set" || name == "settings" => {
                flatten("", table, pairs)?
            }
            Value::Table(table) => flatten(&format!("{name}."), table, pairs)?,
            Value::Array(items) => {
                let items: Result<Vec<_>> =
                    items.into_iter().map(|item| text(&name, item)).collect();
                pairs.push((name, items?.join(",")));
            }
            value => pairs.push((name.clone(), text(&name, value)?)),
        }
    }
    Ok(())
}

fn text(name: &str, value: Value) -> Result<String> {
    Ok(match value {
        Value::String(text) => text,
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Boolean(switch) => switch.to_string(),
        other => bail!(
            "{name:?} takes text, a number or a boolean, not a TOML {}",
            other.type_str()
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_dotted_name_is_the_same() {
        for text in [
            "memory = \"1 gb\"\nnum.partitions = 3\n",
            "memory = '1 gb'\n\"num.partitions\" = \"3\"",
            "memory = '1 gb'\n[settings]\nnum.partitions = 3.0",
            "memory = '1 gb'\n[num]\npartitions = 3",
        ] {
            let expected =
                [("memory", "1 gb"), ("num.partitions", "3")].map(|(k, v)| (k.into(), v.into()));
            assert_eq!(parse(text).expect(text), expected, "{text}");
        }
    }

    #[test]
    fn unreadable_files_name_the_cause() {
        for (text, expected) in [
            ("\n\nmemory = 256MiB", "line 3"),
            ("listen = 1979-05-27", "not a TOML datetime"),
        ] {
            let message = format!("{:#}", parse(text).unwrap_err());
            assert!(message.contains(expected), "{message}");
        }
    }
}
