//! A place in a partition as the command line names it, and the offset that it comes to.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{END, Remote, START, Topic};
use crate::{clock, moment};

/// Where to begin in each of some partitions.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Start,
    End,
    Offset(i64),
    /// So many offsets before the end.
    Last(i64),
    Time(i64),
}

impl Place {
    pub fn parse_offset(text: &str) -> Result<Self, &'static str> {
        match (text, text.parse::<i64>()) {
            ("start" | "earliest" | "beginning", _) => Ok(Self::Start),
            ("end" | "latest", _) => Ok(Self::End),
            (_, Ok(offset @ 0..)) => Ok(Self::Offset(offset)),
            (_, Ok(back)) => Ok(Self::Last(back.saturating_neg())),
            _ => Err("expected start, end, an offset, or -N for N before the end"),
        }
    }

    pub fn parse_time(text: &str) -> Result<Self, &'static str> {
        moment::parse(text, clock::wall_ms()).map(Self::Time)
    }

    /// An offset that a partition lacks gives the nearest that it has.
    pub fn find(
        self,
        remote: &mut Remote,
        topic: &Topic,
        partitions: &[i32],
    ) -> Result<BTreeMap<i32, i64>> {
        let mut at = |time_ms| remote.offsets(topic, partitions, time_ms);
        let (wanted, is_from_end) = match self {
            Self::Start => return at(START),
            Self::End => return at(END),
            Self::Time(ms) => return at(ms),
            Self::Offset(offset) => (offset, false),
            Self::Last(count) => (count, true),
        };
        let (starts, mut ends) = (at(START)?, at(END)?);
        for (partition, end) in &mut ends {
            let offset = if is_from_end { *end - wanted } else { wanted };
            *end = offset.min(*end).max(starts[partition]);
        }
        Ok(ends)
    }
}
