//! What a release can speak and read, so that neighbouring releases work in one cluster.

use std::ops::RangeInclusive;

use crate::metadata::FORMAT_LEVEL;

/// The format level from which replicas lend each other batches. It adds messages, and no record.
pub(crate) const REPAIR_LEVEL: u32 = 4;

/// The versions of one release. Tests make up others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    /// The versions of the peer protocol. Two peers agree on the highest that they share. Versions 2
    /// to 4 only add messages, which are sent only at the format level of the same number, when every
    /// node speaks them. So no encoder is told which version was agreed on.
    pub protocols: RangeInclusive<u32>,
    /// The newest metadata records that it reads. It writes the cluster's level, which rises only
    /// when every node reads the next.
    pub format_level: u32,
}

impl Release {
    pub const THIS: Self = Self {
        protocols: 1..=4,
        format_level: FORMAT_LEVEL,
    };
}
