//! Kafka's v2 record batches, free of I/O.
//!
//! A batch is a fixed [`Header`] and a body of records, which may be compressed. The same bytes
//! travel in a Produce request, lie in a segment and leave in a Fetch response.
//!
//! Reading never panics, whatever the bytes. Checking an uncompressed batch allocates nothing,
//! and a compressed one is inflated no further than the limit that the caller gives.

mod builder;
mod codec;
mod header;
mod inflate;
mod lz4;
mod marker;
mod record;
mod refusal;
mod search;
mod snappy;
#[cfg(test)]
mod tests;
mod unpacked;
mod validate;
mod varint;

pub use builder::{Builder, filler, lost, restamp};
pub use codec::{Codec, Compression};
pub use header::{HEADER_BYTES, Header, NO_TIMESTAMP, batches, checksum_holds};
pub use marker::{Aborted, Marker, Producer, Stamp};
pub use record::{Record, RecordHeader, RecordHeaders};
pub use refusal::{Refusal, RefusalKind};
pub use search::{first_at_or_after, visit_records};
pub(crate) use unpacked::Unpacked;
pub use validate::{Batch, MAX_RECORD_ERRORS, Rules, validate};
