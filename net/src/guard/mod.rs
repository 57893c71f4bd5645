//! Decoding a request's body without trusting its lengths.
//!
//! `kafka-protocol` allocates an array by the length on the wire, so four bytes can ask it for
//! more memory than the host has. [`decode`] therefore walks the body first, by a table of the
//! request's fields, and hands the library only a body in which every length is backed by bytes
//! and the elements are within the caller's limit.
//!
//! What the library then allocates is proportional to the elements counted: strings and records
//! are slices of the body. To guard another API, add its fields to `requests.rs`.

mod layout;
pub(crate) mod replies;
mod requests;
#[doc(hidden)]
pub mod sample;
#[cfg(test)]
mod tests;
mod walk;

use bytes::Bytes;
use kafka_protocol::protocol::{Decodable, Message};

use layout::Layout;

/// A request whose layout is known, so that it can be [decoded](decode) safely.
pub trait Guarded: Decodable + Message {
    /// The request's fields, in the order in which the library reads them.
    const LAYOUT: Layout;
}

/// Why a body is not a request. Positions count from the start of the body.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// The library has no schema for the version.
    #[error("version {0} of this request is not supported")]
    UnsupportedVersion(i16),
    /// A field, or the length that one states, runs past the end.
    #[error("the request is cut short: at byte {at} it needs {needed} more, and has {left}")]
    Truncated {
        /// Where the missing bytes would start.
        at: usize,
        /// The least that would have to follow.
        needed: usize,
        /// What does follow.
        left: usize,
    },
    /// A length is below -1, which means null.
    #[error("the length that ends at byte {at} is {length}")]
    NegativeLength {
        /// The byte after the length.
        at: usize,
        /// As stated.
        length: i32,
    },
    /// A varint has no end within five bytes.
    #[error("the varint before byte {at} is longer than five bytes")]
    LongVarint {
        /// The byte after its fifth.
        at: usize,
    },
    /// The arrays and tagged fields together are more than the caller allows.
    #[error("the request holds more than {limit} array elements and tagged fields")]
    TooManyElements {
        /// The caller's `max_elements`.
        limit: usize,
    },
    /// The lengths are sound but a value is not, such as a null name or a string that is not UTF-8.
    #[error("the request is malformed: {0}")]
    Malformed(String),
}

/// Decodes `body`, and returns with it the number of array elements and tagged fields that it
/// holds, which is at most `max_elements`. Like Kafka, it ignores bytes after the last field.
pub fn decode<T: Guarded>(
    mut body: Bytes,
    version: i16,
    max_elements: usize,
) -> Result<(T, usize), DecodeError> {
    if !(T::VERSIONS.min..=T::VERSIONS.max).contains(&version) {
        return Err(DecodeError::UnsupportedVersion(version));
    }
    let walked = walk::walk(&T::LAYOUT, &body, version, max_elements)?;
    // Should a table ever stop short of the library, the library finds no unchecked bytes to read.
    body.truncate(walked.bytes);
    match T::decode(&mut body, version) {
        Ok(request) => Ok((request, walked.elements)),
        Err(cause) => Err(DecodeError::Malformed(cause.to_string())),
    }
}
