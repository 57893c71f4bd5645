//! Reads the small files that hold certificates, keys, passwords and tokens.
//!
//! An error names the file, and never shows what is in it.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// A system's bundle of authorities is a quarter of this.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {path:?}: {problem}")]
pub struct FileError {
    path: PathBuf,
    problem: String,
}

impl FileError {
    pub fn new(path: &Path, problem: impl fmt::Display) -> Self {
        Self {
            path: path.to_owned(),
            problem: problem.to_string(),
        }
    }
}

/// The file's bytes, without a byte-order mark.
pub fn read(path: &Path) -> Result<Vec<u8>, FileError> {
    let read = || {
        // Opening a named pipe would otherwise wait for a writer.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(
            path,
            flags | OFlags::NONBLOCK,
            Mode::empty(),
        )?);
        rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
        let mut bytes = Vec::new();
        file.take(MAX_BYTES + 1)
            .read_to_end(&mut bytes)
            .map(|_| bytes)
    };
    let bytes = read().map_err(|error| FileError::new(path, error))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(FileError::new(path, "it is larger than 1 MiB"));
    }
    Ok((bytes.strip_prefix("\u{feff}".as_bytes()).map(Vec::from)).unwrap_or(bytes))
}

/// A password or a token. It prints as neither.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// Takes the file's one line, with or without its ending. Spaces count.
    pub fn read(path: &Path) -> Result<Self, FileError> {
        let text = String::from_utf8(read(path)?);
        let text = text.map_err(|_| FileError::new(path, "it is not UTF-8 text"))?;
        match text.trim_end_matches(['\r', '\n']) {
            "" => Err(FileError::new(path, "it is empty")),
            line if line.contains(['\r', '\n', '\0']) => {
                Err(FileError::new(path, "it must hold one line of UTF-8 text"))
            }
            line => Ok(Self(line.to_owned())),
        }
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_one_line_as_any_editor_saves_it() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        for (bytes, expected) in [
            (&b" pass word "[..], Ok(" pass word ")),
            (b"\xef\xbb\xbfpass\r\n\r\n", Ok("pass")),
            (b"\n", Err("it is empty")),
            (b"pass\nword\n", Err("one line")),
            (b"\xff\xfep\0", Err("not UTF-8")),
            (&vec![b'p'; 2 << 20], Err("larger than")),
        ] {
            std::fs::write(&path, bytes).unwrap();
            match (Secret::read(&path), expected) {
                (Ok(secret), Ok(text)) => assert_eq!(secret.reveal(), text),
                (Err(error), Err(text)) => assert!(error.to_string().contains(text), "{error}"),
                other => panic!("{other:?}"),
            }
        }
    }
}
