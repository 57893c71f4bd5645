//! Times as people write them, and as records have them: in milliseconds since 1970.

use std::time::{Duration, SystemTime};

/// The end of the year 9999.
const LAST_SHOWN_MS: i64 = 253_402_300_799_999;
/// In 1973. A smaller number is likelier to count seconds.
const LEAST_NUMBER: i64 = 100_000_000_000;
const FORMS: &str = "expected a time such as 2026-03-01T09:30:00Z or 2026-03-01 15:00+05:30 \
    (UTC unless it says), an age such as 15m or \"2h ago\", or milliseconds since 1970";

pub fn parse(text: &str, now_ms: i64) -> Result<i64, &'static str> {
    let text = text.trim();
    let found = match text.parse::<i64>() {
        Ok(ms) => Some(ms).filter(|ms| *ms == 0 || *ms >= LEAST_NUMBER),
        Err(_) => age_ms(text).map_or_else(|| date(text), |age| Some((now_ms - age).max(0))),
    };
    found.ok_or(FORMS)
}

fn age_ms(text: &str) -> Option<i64> {
    let age = dhara_net::duration::parse(text.trim_end_matches("ago").trim_start_matches('-'));
    age.ok()?.as_millis().try_into().ok()
}

fn date(text: &str) -> Option<i64> {
    let (day, rest) = text.split_at_checked(10)?;
    let rest = (rest.strip_prefix(['T', 't', ' '])).or(rest.is_empty().then_some("00:00"))?;
    let (clock, zone) = rest.split_at(rest.find(['Z', 'z', '+', '-']).unwrap_or(rest.len()));
    let seconds = if clock.trim().len() == 5 { ":00" } else { "" };
    let local = humantime::parse_rfc3339_weak(&format!("{day}T{}{seconds}", clock.trim())).ok()?;
    let local_ms = local
        .duration_since(SystemTime::UNIX_EPOCH)
        .ok()?
        .as_millis() as i64;
    let east_minutes = match (zone.replace(':', "").parse::<i32>(), zone.len()) {
        _ if matches!(zone, "" | "Z" | "z") => 0,
        (Ok(hours @ -23..=23), 3) => hours * 60,
        (Ok(both @ -2359..=2359), 5 | 6) if both.abs() % 100 < 60 => both / 100 * 60 + both % 100,
        _ => return None,
    };
    Some((local_ms - i64::from(east_minutes) * 60_000).max(0))
}

/// In UTC. A number that is no date stays a number.
pub fn show(ms: i64) -> String {
    if !(0..=LAST_SHOWN_MS).contains(&ms) {
        return ms.to_string();
    }
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(ms as u64);
    humantime::format_rfc3339_millis(time).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_gives_its_moment() {
        let noon = 1_772_366_400_000;
        assert_eq!(show(noon), "2026-03-01T12:00:00.000Z");
        assert_eq!([show(-1), show(i64::MAX)], ["-1", "9223372036854775807"]);
        for (text, expected) in [
            ("2026-03-01T12:00:00Z", Some(noon)),
            ("2026-03-01 12:00", Some(noon)),
            ("2026-03-01T17:30:00.250+05:30", Some(noon + 250)),
            ("2026-03-01 04:00 -0800", Some(noon)),
            ("2026-03-01", Some(noon - 12 * 3_600_000)),
            ("1772366400000", Some(noon)),
            ("15m", Some(noon - 900_000)),
            (" 2h ago", Some(noon - 7_200_000)),
            ("-100years", Some(0)),
            ("1772366400", None),
            ("2026-02-30", None),
            ("2026-03-01T12:00+9999", None),
            ("2026-03-01 12:00-32768", None),
            ("2026-03-01 12:00+99", None),
            ("18446744073709551615s 1000ms", None),
            ("yesterday é", None),
            ("", None),
        ] {
            assert_eq!(parse(text, noon).ok(), expected, "{text:?}");
        }
    }
}
