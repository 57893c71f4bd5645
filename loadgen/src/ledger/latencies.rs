//! A histogram of latencies, and its form in JSON: HdrHistogram's V2 encoding, in Base64.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{self, Serializer as _, V2Serializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::clock::Time;

const LONGEST: Duration = Duration::from_secs(3600);

/// Where the encoding gives the length of its counts, and where they begin.
const LENGTH_AT: usize = 4;
const COUNTS_AT: usize = 40;

/// In nanoseconds, to three digits.
#[derive(Clone, Debug)]
pub struct Latencies(pub Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        let histogram = Histogram::new_with_max(LONGEST.as_nanos() as u64, 3);
        Self(histogram.expect("the bounds are valid"))
    }
}

impl Latencies {
    pub fn record(&mut self, from: Time, to: Time) {
        self.0.saturating_record(to.0.saturating_sub(from.0));
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.add(&other.0).expect("all have the same bounds");
    }

    fn decode(text: &str) -> Option<Self> {
        let bytes = BASE64_STANDARD.decode(text).ok()?;
        // The decoder would allocate whatever length it is told.
        let length = u32::from_be_bytes(*bytes.get(LENGTH_AT..)?.first_chunk()?) as usize;
        let encoded = Some(&bytes[..]).filter(|bytes| bytes.len() == COUNTS_AT + length);
        let mut decoder = serialization::Deserializer::new();
        let found: Histogram<u64> = decoder.deserialize(&mut encoded?).ok()?;
        let mut latencies = Self::default();
        latencies.0.add(found).ok()?;
        Some(latencies)
    }
}

impl Serialize for Latencies {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        (V2Serializer::new().serialize(&self.0, &mut bytes)).map_err(ser::Error::custom)?;
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Latencies {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(&String::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom("a histogram is damaged"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_histogram_comes_back_whole_or_not_at_all() {
        let mut latencies = Latencies::default();
        for nanos in [0, 900, 1_234_567, u64::MAX] {
            latencies.record(Time(0), Time(nanos));
        }
        let json = serde_json::to_value(&latencies).unwrap();
        let text = json.as_str().unwrap();
        assert_eq!(Latencies::decode(text).unwrap().0, latencies.0);
        assert!((0..text.len()).all(|cut| Latencies::decode(&text[..cut]).is_none()));
    }
}
