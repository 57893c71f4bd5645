//! The one place that reads a TOML file as people save it, with the line of each setting.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use toml::{Spanned, Value};

/// Far above any real file, and it stops a path such as `/dev/zero`.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// No known name is half this long, and comparing costs the product of the lengths.
const MAX_COMPARED_CHARS: usize = 100;

/// A top-level key of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// As it was written, without quotes.
    pub key: String,
    /// Counted from 1.
    pub line: usize,
    /// A table, if the key is a heading or is dotted.
    pub value: Value,
}

/// Why a text is not TOML.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {fault}")]
pub struct Syntax {
    /// Counted from 1.
    pub line: usize,
    /// The parser's words.
    pub fault: String,
}

/// The text of a file of up to 1 MiB, without a byte order mark and with lines that end in LF.
pub fn read_text(path: &Path) -> io::Result<String> {
    let invalid = |fault| io::Error::new(io::ErrorKind::InvalidData, fault);
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(invalid("it is larger than 1 MiB"));
    }
    let text = decode(&bytes).ok_or_else(|| invalid("it is not Unicode text; save it as UTF-8"))?;
    // Lines end in CR LF, in LF, or after some editors in CR alone.
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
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

/// The top-level keys of a TOML text, in the order in which they were written.
pub fn entries(text: &str) -> Result<Vec<Entry>, Syntax> {
    let line_ends: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
    let line_at = |at| 1 + line_ends.partition_point(|&end| end < at);
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| Syntax {
        line: line_at(error.span().map_or(0, |span| span.start)),
        fault: error.message().to_owned(),
    })?;
    let entry = |(key, value): (Spanned<String>, Value)| Entry {
        line: line_at(key.span().start),
        key: key.into_inner(),
        value,
    };
    let mut entries: Vec<Entry> = table.into_iter().map(entry).collect();
    entries.sort_by_key(|entry| entry.line);
    Ok(entries)
}

/// The question "did you mean `name`?", if `given` is near enough to a known name to be a slip.
pub fn did_you_mean(given: &str, known: &[&str]) -> Option<String> {
    let given: String = given.chars().take(MAX_COMPARED_CHARS).collect();
    let given = given.to_lowercase();
    // A name without its unit is the likelier slip: `spin` is for `spin_us`, not for `pin`.
    let likeness = |name: &str| match name.rsplit_once(['_', '-']) {
        _ if name == given => 2.0,
        Some((stem, _)) if stem == given => 1.0,
        _ => strsim::jaro_winkler(&given, name),
    };
    let scored = known.iter().map(|name| (likeness(name), name));
    let (likeness, nearest) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (likeness > 0.8).then(|| format!("did you mean `{nearest}`?"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> io::Result<String> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        read_text(file.path())
    }

    #[test]
    fn files_read_the_same_however_they_were_saved() {
        let plain = "# é\nb = 1\n";
        let marked = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
        let utf16 = |to_bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
            marked.encode_utf16().flat_map(to_bytes).collect()
        };
        for (name, bytes) in [
            ("plain", plain.into()),
            ("byte order mark and CR LF", marked.clone().into()),
            ("CR", plain.replace('\n', "\r").into()),
            ("UTF-16 LE", utf16(u16::to_le_bytes)),
            ("UTF-16 BE", utf16(u16::to_be_bytes)),
        ] {
            assert_eq!(read(&bytes).expect(name), plain, "{name}");
        }
    }

    #[test]
    fn unreadable_files_name_the_cause() {
        for (result, words) in [
            (read(b"a = '\xe9'"), "save it as UTF-8"),
            (read(b"\xff\xfea"), "save it as UTF-8"),
            (read_text(Path::new("/dev/zero")), "larger than 1 MiB"),
        ] {
            let error = result.unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn keys_and_faults_come_with_their_lines() {
        let found = entries("z = 1\n\n# é\na.b = 2\n[m]\nx = 3").unwrap();
        let found: Vec<_> = found.iter().map(|it| (&it.key[..], it.line)).collect();
        assert_eq!(found, [("z", 1), ("a", 4), ("m", 5)]);
        for (text, line) in [
            ("a = 1\nb = 1GiB\n", 2),
            ("a = 1\n\na = 2", 3),
            ("a =\n", 1),
        ] {
            assert_eq!(entries(text).unwrap_err().line, line, "{text:?}");
        }
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        for (given, expected) in [
            ("spin", Some("did you mean `spin_us`?")),
            ("PIN", Some("did you mean `pin`?")),
            ("network", None),
        ] {
            let found = did_you_mean(given, &["pin", "spin_us"]);
            assert_eq!(found.as_deref(), expected);
        }
    }
}
