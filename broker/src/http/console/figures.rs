//! Numbers as the console writes them.

/// With a comma between thousands.
pub fn count(number: impl ToString) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev();
    Vec::from_iter(groups.map(String::from_utf8_lossy)).join(",")
}

/// To three digits, in the largest unit that leaves a whole part.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995 && unit > 0);
    let digits = format!("{value:.decimals$}");
    let digits = match digits.contains('.') {
        true => digits.trim_end_matches('0').trim_end_matches('.'),
        false => &digits,
    };
    format!("{digits}{}", units[unit])
}

pub fn short(value: f64) -> String {
    scaled(value, &["", "k", "M", "G", "T"])
}

pub fn bytes(value: f64) -> String {
    scaled(value.round(), &[" B", " kB", " MB", " GB", " TB", " PB"])
}

pub fn byte_rate(value: f64) -> String {
    bytes(value) + "/s"
}

pub fn micros(value: f64) -> String {
    scaled(value.round(), &[" µs", " ms", " s"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!(
            [count(0), count(999), count(1_234_567)],
            ["0", "999", "1,234,567"]
        );
        assert_eq!(
            [0.0, 0.25, 100.0, 999.7, 12_345.0].map(short),
            ["0", "0.2", "100", "1k", "12.3k"]
        );
        assert_eq!([bytes(1_234_567.0), micros(2e9)], ["1.23 MB", "2000 s"]);
    }
}
