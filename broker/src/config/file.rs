//! Reads the TOML file into names and values.
//!
//! Kafka's dotted names are nested tables to TOML unless they are quoted. Flattening the tables
//! makes both spellings the same.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use toml::{Table, Value};

/// Far above any real file, and it stops a path such as `/dev/zero`.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The file's keys, with their values as they would be typed after a flag.
pub(super) fn read(path: &Path) -> Result<Vec<(String, String)>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "it is larger than 1 MiB"
    );
    parse(&bytes)
}

fn parse(bytes: &[u8]) -> Result<Vec<(String, String)>> {
    let text = decode(bytes).context("it is not Unicode text; save it as UTF-8")?;
    // Lines end in CR LF, in LF, or after some editors in CR alone.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let table: Table = text
        .parse()
        .context("it is not valid TOML (text values need quotes)")?;
    let mut pairs = Vec::new();
    flatten("", table, &mut pairs)?;
    Ok(pairs)
}

/// Windows tools write UTF-16, or UTF-8 after a byte order mark.
fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else {
            return None;
        };
        char::decode_utf16(pairs.iter().copied().map(unit))
            .map(Result::ok)
            .collect()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    }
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
    fn files_read_the_same_however_they_were_saved() {
        let plain = "memory = \"1 gb\"\nnum.partitions = 3\n";
        let utf16 = |to_bytes: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{plain}")
                .encode_utf16()
                .flat_map(to_bytes)
                .collect::<Vec<u8>>()
        };
        for (name, bytes) in [
            ("plain", plain.into()),
            ("byte order mark", format!("\u{feff}{plain}").into()),
            ("CR LF", plain.replace('\n', "\r\n").into()),
            ("CR", plain.replace('\n', "\r").into()),
            ("UTF-16 LE", utf16(u16::to_le_bytes)),
            ("UTF-16 BE", utf16(u16::to_be_bytes)),
            (
                "quoted",
                "memory = '1 gb'\n\"num.partitions\" = \"3\"".into(),
            ),
            (
                "heading",
                "memory = '1 gb'\n[settings]\nnum.partitions = 3.0".into(),
            ),
            ("nested", "memory = '1 gb'\n[num]\npartitions = 3".into()),
        ] {
            let expected =
                [("memory", "1 gb"), ("num.partitions", "3")].map(|(k, v)| (k.into(), v.into()));
            assert_eq!(parse(&bytes).expect(name), expected, "{name}");
        }
    }

    #[test]
    fn unreadable_files_name_the_cause() {
        for (bytes, expected) in [
            (&b"\n\nmemory = 256MiB"[..], "line 3"),
            (b"listen = 1979-05-27", "not a TOML datetime"),
            (b"data-dir = '\xe9'", "save it as UTF-8"),
        ] {
            let message = format!("{:#}", parse(bytes).unwrap_err());
            assert!(message.contains(expected), "{message}");
        }
        assert!(
            read(Path::new("/dev/zero"))
                .unwrap_err()
                .to_string()
                .contains("1 MiB")
        );
    }
}
