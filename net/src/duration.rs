//! Lengths of time as people write them, for our tools' flags.

use std::time::Duration;

/// Any clock can be moved this far.
const LONGEST: Duration = Duration::from_secs(200 * 365 * 24 * 3600);
/// The library panics when a sum reaches the very end of its range, and within these none can.
const MAX_DIGITS: usize = 10;
const MAX_BYTES: usize = 64;

pub fn parse(text: &str) -> Result<Duration, &'static str> {
    let mut numbers = text.split(|it: char| !it.is_ascii_digit() && !it.is_whitespace());
    let is_modest = text.len() <= MAX_BYTES && numbers.all(|it| it.trim().len() <= MAX_DIGITS);
    match is_modest.then(|| humantime::parse_duration(text)) {
        Some(Ok(time)) if time <= LONGEST => Ok(time),
        Some(Err(_)) => Err("write a time with its unit, such as 10s or 250ms"),
        _ => Err("it is too long"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_length_overflows() {
        assert_eq!(parse("1m 500ms"), Ok(Duration::from_millis(60_500)));
        for text in [
            "18446744073709551615s 1000ms",
            "1844674407 3709551615s 1000ms",
            "201years",
        ] {
            assert_eq!(parse(text), Err("it is too long"));
        }
    }
}
