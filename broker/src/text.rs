//! Users' bytes and numbers, as text for people.

use std::fmt::{self, Display, Formatter, Write};

/// Bytes on one line that cannot steer a terminal or reorder its neighbours. Whatever could, and
/// whatever is not UTF-8, is spelled as an escape.
pub fn plain(bytes: &(impl AsRef<[u8]> + ?Sized)) -> impl Display {
    let bytes = bytes.as_ref();
    fmt::from_fn(move |f| {
        for chunk in bytes.utf8_chunks() {
            chunk.valid().chars().try_for_each(|it| put(it, f))?;
            (chunk.invalid().iter()).try_for_each(|byte| write!(f, "\\x{byte:02x}"))?;
        }
        Ok(())
    })
}

/// The same for a message whose line breaks are meant.
pub fn plain_lines(text: &str) -> String {
    Vec::from_iter(text.split('\n').map(|line| plain(line).to_string())).join("\n")
}

fn put(letter: char, f: &mut Formatter<'_>) -> fmt::Result {
    let is_layout = matches!(
        letter,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    match letter {
        '\n' | '\r' | '\t' => letter.escape_default().fmt(f),
        _ if letter.is_ascii_control() => write!(f, "\\x{:02x}", u32::from(letter)),
        _ if letter.is_control() || is_layout => letter.escape_unicode().fmt(f),
        _ => f.write_char(letter),
    }
}

/// A count with its noun, such as "1 replica" or "2 replicas".
pub fn counted(count: usize, noun: &str) -> impl Display {
    fmt::from_fn(move |f| write!(f, "{count} {noun}{}", if count == 1 { "" } else { "s" }))
}

/// A cell that may have no value.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|it| it.to_string())).join(",")
}

/// Ascending numbers with their runs shortened, such as `0-3,7`.
pub fn ranges(numbers: &[i32]) -> String {
    let runs = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b));
    listed(runs.map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_mislead_is_escaped() {
        for (bytes, expected) in [
            ("ধারা <b> \"é\"".as_bytes(), "ধারা <b> \"é\""),
            (b"a\tb\r\n", r"a\tb\r\n"),
            (b"\x1b[2J\x00\x7f", r"\x1b[2J\x00\x7f"),
            (b"\xff\xc3", r"\xff\xc3"),
            ("\u{9b}\u{202e}".as_bytes(), r"\u{9b}\u{202e}"),
        ] {
            assert_eq!(plain(bytes).to_string(), expected);
        }
    }

    #[test]
    fn runs_become_ranges() {
        assert_eq!(ranges(&[0, 1, 2, 5, 7, 8]), "0-2,5,7-8");
    }
}
