//! The kinds of value that a setting takes.
//!
//! Values are kept as text, as on the wire. [`Kind::normalize`] is the only way in, so whatever is
//! stored is valid and spelled as Kafka would report it.

use std::fmt;

use super::options::address_and_count;

/// The longest value: what the protocol's older, 16-bit string length can carry.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;
const MAX_NAME_BYTES: usize = 255;

/// A setting's type together with its allowed values. It displays as the latter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Bool,
    /// A switch for a feature that is missing, where ignoring `true` would mislead.
    AlwaysFalse,
    Int {
        min: i32,
        max: i32,
    },
    Long {
        min: i64,
    },
    /// A number from 0 to 1.
    Ratio,
    /// Any that is above 0.
    Number,
    /// -1 for the codec's own default, or 1 to 9.
    GzipLevel,
    OneOf(&'static [&'static str]),
    /// A comma-separated list, which may be empty.
    ListOf(&'static [&'static str]),
    /// `*`, or a comma-separated list of `PARTITION:BROKER`.
    Replicas,
    /// A name on one line. Empty means unset.
    Name,
    /// The same, but it may be long.
    Text,
    /// A comma-separated list of `ADDRESS:COUNT`.
    Counts,
}

impl Kind {
    /// The canonical spelling of `text`, or `None` if it is not allowed.
    pub fn normalize(self, text: &str) -> Option<String> {
        if text.len() > MAX_VALUE_BYTES {
            return None;
        }
        let text = text.trim();
        let integer = |allowed: &dyn Fn(i64) -> bool| {
            text.parse()
                .ok()
                .filter(|&n| allowed(n))
                .map(|n: i64| n.to_string())
        };
        match self {
            Self::Bool => Self::OneOf(&["true", "false"]).normalize(&text.to_ascii_lowercase()),
            Self::AlwaysFalse => Self::Bool.normalize(text).filter(|value| value == "false"),
            Self::Int { min, max } => integer(&|n| (min.into()..=max.into()).contains(&n)),
            Self::Long { min } => integer(&|n| n >= min),
            Self::GzipLevel => integer(&|n| matches!(n, -1 | 1..=9)),
            Self::Ratio => {
                let ratio = text
                    .parse::<f64>()
                    .ok()
                    .filter(|ratio| (0.0..=1.0).contains(ratio))?;
                Some(format!("{ratio:?}"))
            }
            Self::Number => {
                let number = text.parse::<f64>().ok();
                (number.is_some_and(|it| it.is_finite() && it > 0.0)).then(|| text.to_owned())
            }
            Self::OneOf(choices) => choices.contains(&text).then(|| text.to_owned()),
            Self::ListOf(choices) => list(text, |item| choices.contains(&item)),
            Self::Name => (text.len() <= MAX_NAME_BYTES && !text.contains(char::is_control))
                .then(|| text.to_owned()),
            Self::Text => (!text.contains(char::is_control)).then(|| text.to_owned()),
            Self::Counts => list(text, |item| address_and_count(item).is_some()),
            Self::Replicas if text == "*" => Some(text.to_owned()),
            Self::Replicas => list(text, |item| {
                let is_id = |id: &str| id.parse::<u32>().is_ok();
                item.split_once(':')
                    .is_some_and(|(left, right)| is_id(left) && is_id(right))
            }),
        }
    }

    /// The kind of a name that counts this time in units of `unit_ms`. Kafka gives minutes and
    /// hours 32 bits, so their product with the unit cannot overflow.
    pub fn in_unit(self, unit_ms: i64) -> Self {
        match self {
            Self::Long { min } if unit_ms > 1 => Self::Int {
                min: min.try_into().unwrap_or(i32::MIN),
                max: i32::MAX,
            },
            _ => self,
        }
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::ListOf(_) | Self::Replicas)
    }

    /// The `ConfigType` of DescribeConfigs.
    pub fn wire_type(self) -> i8 {
        match self {
            Self::Bool | Self::AlwaysFalse => 1,
            Self::OneOf(_) | Self::Name | Self::Text | Self::Counts => 2,
            Self::Int { .. } | Self::GzipLevel => 3,
            Self::Long { .. } => 5,
            Self::Ratio | Self::Number => 6,
            Self::ListOf(_) | Self::Replicas => 7,
        }
    }
}

fn list(text: &str, allowed: impl Fn(&str) -> bool) -> Option<String> {
    let items: Vec<&str> = text.split(',').map(str::trim).collect();
    (text.is_empty() || items.iter().all(|item| allowed(item))).then(|| items.join(","))
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool => f.write_str("true or false"),
            Self::AlwaysFalse => f.write_str("false"),
            Self::Int { min, max } => write!(f, "an integer from {min} to {max}"),
            Self::Long { min: i64::MIN } => f.write_str("a 64-bit integer"),
            Self::Long { min } => write!(f, "a 64-bit integer, {min} or more"),
            Self::Ratio => f.write_str("a number from 0 to 1"),
            Self::Number => f.write_str("a number above 0"),
            Self::GzipLevel => f.write_str("-1, or an integer from 1 to 9"),
            Self::OneOf([only, ""]) => write!(f, "{only}, or empty"),
            Self::OneOf(choices) => write!(f, "one of {}", choices.join(", ")),
            Self::ListOf(choices) => write!(f, "a list of any of {}", choices.join(", ")),
            Self::Replicas => f.write_str("a list of PARTITION:BROKER, or *"),
            Self::Text => f.write_str("one line"),
            Self::Counts => f.write_str("a list of IP-ADDRESS:COUNT"),
            Self::Name => write!(f, "one line of up to {MAX_NAME_BYTES} bytes"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_spelled_as_kafka_reports_them() {
        let policy = Kind::ListOf(&["compact", "delete"]);
        let small = Kind::Int { min: 1, max: 9 };
        for (kind, text, expected) in [
            (Kind::Bool, " TRUE ", Some("true")),
            (Kind::Bool, "yes", None),
            (Kind::AlwaysFalse, "False", Some("false")),
            (Kind::AlwaysFalse, "true", None),
            (small, "+09", Some("9")),
            (small, "10", None),
            (small, "1.0", None),
            (small, "", None),
            (Kind::Long { min: -1 }, "-1", Some("-1")),
            (Kind::Long { min: -1 }, "9223372036854775808", None),
            (Kind::GzipLevel, "0", None),
            (Kind::Ratio, "1", Some("1.0")),
            (Kind::Ratio, "NaN", None),
            (Kind::Number, "1e6", Some("1e6")),
            (Kind::Number, "inf", None),
            (Kind::OneOf(&["sync"]), "Sync", None),
            (policy, "compact, delete", Some("compact,delete")),
            (policy, "", Some("")),
            (policy, "compact,", None),
            (Kind::Replicas, "0:1, 1:2", Some("0:1,1:2")),
            (Kind::Name, " eu west ", Some("eu west")),
            (Kind::Name, "a\nb", None),
            (Kind::Name, &"r".repeat(256), None),
            (Kind::Replicas, "*", Some("*")),
            (Kind::Replicas, "0:1,*", None),
            (Kind::Replicas, &["0:1"; 10_000].join(","), None),
        ] {
            assert_eq!(
                kind.normalize(text).as_deref(),
                expected,
                "{kind:?} {text:?}"
            );
        }
    }
}
