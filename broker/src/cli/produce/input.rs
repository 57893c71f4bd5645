//! Cuts a stream into records.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum};

use crate::cli::record::{Data, JsonRecord, Separator, pair};
use crate::clock;

/// Kafka's default limit on a request.
const MAX_RECORD_BYTES: usize = 100 << 20;
/// Half of the default limit on a batch.
const PARCEL_BYTES: usize = 512 << 10;
/// More than a record's lengths, offset and time take in a batch.
const OVERHEAD_BYTES: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Format {
    /// Each line is a value. Its LF or CRLF is dropped
    Lines,
    /// All of the input is one value, byte for byte
    Whole,
    /// Each line is an object as `consume --json` prints it. Its key, value, headers and timestamp count
    Json,
}

#[derive(Debug, Args)]
pub(super) struct Shape {
    /// How the input is cut into records
    #[arg(short, long, default_value = "lines")]
    format: Format,
    /// End each value at this byte, such as '\0', and drop nothing else
    #[arg(short, long, value_name = "BYTE", conflicts_with = "format", value_parser = one_byte)]
    delimiter: Option<u8>,
    /// The key of every record that has none
    #[arg(short, long)]
    key: Option<String>,
    /// Take what comes before the first of these in a line, such as : or '\t', for its key
    #[arg(short = 'K', long, value_name = "TEXT", conflicts_with_all = ["key", "format"], value_parser = some_bytes)]
    key_separator: Option<Separator>,
    /// A header for every record; may be repeated
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = pair)]
    header: Vec<(String, String)>,
    /// Write an empty value as null, which deletes its key from a compacted topic
    #[arg(long)]
    tombstones: bool,
}

#[derive(Debug, Default)]
pub(super) struct Entry {
    pub timestamp_ms: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

fn some_bytes(text: &str) -> Result<Separator> {
    ensure!(!text.is_empty(), "it is empty");
    text.parse()
}

fn one_byte(text: &str) -> Result<u8> {
    match text.parse::<Separator>()?.0[..] {
        [byte] => Ok(byte),
        _ => Err(anyhow!("expected one byte")),
    }
}

impl Entry {
    /// At least what it takes in a batch.
    pub fn bytes(&self) -> usize {
        let size = |data: &Option<Vec<u8>>| data.as_ref().map_or(0, Vec::len);
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| 10 + name.len() + size(value));
        OVERHEAD_BYTES + size(&self.key) + size(&self.value) + headers.sum::<usize>()
    }
}

impl Shape {
    /// Delivers records in parcels, and keeps none back while it waits for more. An error comes last,
    /// after every record before it. `deliver` says whether to go on.
    pub fn read(&self, input: impl Read, mut deliver: impl FnMut(Result<Vec<Entry>>) -> bool) {
        let mut input = BufReader::with_capacity(PARCEL_BYTES, input);
        let (mut parcel, mut bytes) = (Vec::new(), 0);
        for number in 1_u64.. {
            let entry = match self.next_piece(&mut input, number) {
                Ok(None) => break,
                Ok(Some(piece)) => self.entry(piece),
                Err(error) => Err(error),
            };
            match entry.with_context(|| format!("in record {number} of the input")) {
                Ok(entry) => {
                    bytes += entry.as_ref().map_or(0, Entry::bytes);
                    parcel.extend(entry);
                }
                Err(error) => {
                    deliver(Ok(parcel));
                    deliver(Err(error));
                    return;
                }
            }
            let has_next = input.buffer().contains(&self.delimiter.unwrap_or(b'\n'));
            if bytes >= PARCEL_BYTES || !has_next {
                bytes = 0;
                if !deliver(Ok(std::mem::take(&mut parcel))) {
                    return;
                }
            }
        }
    }

    fn next_piece(&self, input: &mut impl BufRead, number: u64) -> Result<Option<Vec<u8>>> {
        let (mut input, mut piece) = (input.take(MAX_RECORD_BYTES as u64 + 1), Vec::new());
        let is_whole = self.format == Format::Whole;
        let delimiter = self.delimiter.unwrap_or(b'\n');
        let is_piece = match is_whole {
            true => number == 1 && input.read_to_end(&mut piece).map(|_| true)?,
            false => input.read_until(delimiter, &mut piece)? > 0,
        };
        ensure!(
            piece.len() <= MAX_RECORD_BYTES,
            "it is larger than {} MiB",
            MAX_RECORD_BYTES >> 20
        );
        if !is_whole
            && piece.pop_if(|last| *last == delimiter).is_some()
            && self.delimiter.is_none()
        {
            piece.pop_if(|last| *last == b'\r');
        }
        Ok(is_piece.then_some(piece))
    }

    /// None for a blank line among JSON.
    fn entry(&self, mut piece: Vec<u8>) -> Result<Option<Entry>> {
        let mut entry = Entry {
            timestamp_ms: clock::wall_ms(),
            ..Entry::default()
        };
        if self.format == Format::Json {
            let text = piece.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&piece);
            if text.trim_ascii().is_empty() {
                return Ok(None);
            }
            let record: JsonRecord = serde_json::from_slice(text)?;
            let bytes = |data: Option<Data>| data.map(Data::into_bytes).transpose();
            entry.timestamp_ms = record.timestamp.unwrap_or(entry.timestamp_ms);
            (entry.key, entry.value) = (bytes(record.key)?, bytes(record.value)?);
            for header in record.headers {
                entry
                    .headers
                    .push((header.key.into_bytes()?, bytes(header.value)?));
            }
        } else if let Some(Separator(separator)) = &self.key_separator {
            let at = piece
                .windows(separator.len())
                .position(|it| it == separator);
            let at = at.context("it has no --key-separator")?;
            entry.value = Some(piece.split_off(at + separator.len()));
            piece.truncate(at);
            entry.key = Some(piece);
        } else {
            entry.value = Some(piece);
        }
        entry.key = entry.key.or_else(|| self.key.clone().map(Into::into));
        entry.value = entry.value.filter(|it| !(self.tombstones && it.is_empty()));
        let given = self.header.iter().cloned();
        entry
            .headers
            .extend(given.map(|(name, value)| (name.into(), Some(value.into()))));
        Ok(Some(entry))
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::text::plain;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        shape: Shape,
    }

    /// Each record as `key=value`, with `~` for null, and then any error.
    fn read(flags: &str, input: &[u8]) -> Vec<String> {
        let shape = Flags::parse_from(format!("produce {flags}").split_whitespace()).shape;
        let mut all = Vec::new();
        let show = |data: Option<Vec<u8>>| data.map_or("~".into(), |it| plain(&it).to_string());
        shape.read(input, |parcel| {
            match parcel {
                Ok(parcel) => all.extend(
                    parcel
                        .into_iter()
                        .map(|it| format!("{}={}", show(it.key), show(it.value))),
                ),
                Err(error) => all.push(format!("{error:#}")),
            }
            true
        });
        all
    }

    #[test]
    fn input_is_cut_as_the_flags_say() {
        let cases: [(&str, &[u8], &[&str]); 9] = [
            ("", b"", &[]),
            ("", b"a\r\n\n\xff\0\r\r\nlast\r", &["~=a", "~=", r"~=\xff\x00\r", r"~=last\r"]),
            (r"-d \0 -k k", b"a\r\n\0b", &[r"k=a\r\n", "k=b"]),
            ("-f whole", b"a\r\nb\n", &[r"~=a\r\nb\n"]),
            ("-f whole", b"", &["~="]),
            ("-K :: --tombstones", b"a::b::c\nd::\n", &["a=b::c", "d=~"]),
            ("-K :", b"a:1\nb\nc:3", &["a=1", "in record 2 of the input: it has no --key-separator"]),
            (
                "-f json",
                b"\xef\xbb\xbf{\"value\":{\"base64\":\"/w==\"}}\r\n\n{\"key\":\"k\",\"value\":null}",
                &[r"~=\xff", "k=~"],
            ),
            ("-f json", b"{}", &["in record 1 of the input: missing field `value` at line 1 column 2"]),
        ];
        for (flags, input, expected) in cases {
            assert_eq!(read(flags, input), expected, "{flags}");
        }
    }
}
