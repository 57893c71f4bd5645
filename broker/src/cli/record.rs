//! Records as the command line prints and reads them.

use std::io::Write;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use dhara_storage::batch::Record;
use serde::{Deserialize, Serialize};

use crate::moment;
use crate::text::plain;

/// Bytes in JSON: a string if they are UTF-8.
#[derive(Debug, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = r#"expected a string, null or {"base64": "..."}"#
)]
pub(super) enum Data {
    Text(String),
    Binary { base64: String },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct JsonHeader {
    pub key: Data,
    pub value: Option<Data>,
}

/// What `consume --json` prints, and `produce --format json` reads.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct JsonRecord {
    pub topic: Option<String>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub timestamp: Option<i64>,
    pub key: Option<Data>,
    /// It must be there, so that no slip makes a tombstone.
    #[serde(deserialize_with = "Option::deserialize")]
    pub value: Option<Data>,
    #[serde(default)]
    pub headers: Vec<JsonHeader>,
}

impl Data {
    fn of(bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self::Text(text.into()),
            Err(_) => Self::Binary {
                base64: STANDARD.encode(bytes),
            },
        }
    }

    pub fn into_bytes(self) -> Result<Vec<u8>> {
        match self {
            Self::Text(text) => Ok(text.into()),
            Self::Binary { base64 } => STANDARD.decode(base64).context("it has bad base64"),
        }
    }
}

impl JsonRecord {
    pub fn of((topic, partition): (Option<&str>, Option<i32>), record: Record<'_>) -> Self {
        let headers = record.headers.map(|(key, value)| JsonHeader {
            key: Data::of(key),
            value: value.map(Data::of),
        });
        Self {
            topic: topic.map(Into::into),
            partition,
            offset: Some(record.offset),
            timestamp: Some(record.timestamp),
            key: record.key.map(Data::of),
            value: record.value.map(Data::of),
            headers: headers.collect(),
        }
    }
}

/// Adds a line of JSON.
pub(super) fn put_json(value: &impl Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(&mut *out, value).expect("plain data");
    out.push(b'\n');
}

/// Adds a line with a record's offset, time, key, value and any headers, each after a tab but the first.
pub(super) fn put_details(record: Record<'_>, out: &mut Vec<u8>) {
    let field = |data: Option<&[u8]>| data.map_or("(null)".into(), |it| plain(it).to_string());
    let time = moment::show(record.timestamp);
    let key = field(record.key);
    let value = field(record.value);
    write!(out, "{}\t{time}\t{key}\t{value}", record.offset).expect("a vector");
    for (name, value) in record.headers {
        write!(out, "\t{}={}", plain(name), field(value)).expect("a vector");
    }
    out.push(b'\n');
}

/// Bytes that are awkward to type, with `\n`, `\r`, `\t`, `\0` and `\\` spelled so.
#[derive(Clone, Debug)]
pub(super) struct Separator(pub Vec<u8>);

impl std::str::FromStr for Separator {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (mut rest, mut bytes) = (text.bytes(), Vec::new());
        while let Some(byte) = rest.next() {
            bytes.push(match (byte == b'\\').then(|| rest.next()) {
                None => byte,
                Some(Some(b'n')) => b'\n',
                Some(Some(b'r')) => b'\r',
                Some(Some(b't')) => b'\t',
                Some(Some(b'0')) => 0,
                Some(Some(b'\\')) => b'\\',
                Some(_) => bail!(r"the escapes are \n, \r, \t, \0 and \\"),
            });
        }
        Ok(Self(bytes))
    }
}

/// Parses `NAME=VALUE`.
pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}
