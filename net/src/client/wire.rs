//! Requests to bytes and bytes to replies, free of I/O.
//!
//! A *frame* is a four-byte length and then a *payload*: the header and the body.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use crate::guard::replies;

/// The size of the length that opens a frame.
pub const LENGTH_BYTES: usize = 4;

/// The longest reply accepted: above the 55 MiB at which Kafka caps a fetch.
const MAX_REPLY_BYTES: usize = 128 << 20;

/// How our tools name themselves to a broker.
pub const CLIENT_ID: &str = "dhara";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("a reply claims to be {0} bytes long; is this a plaintext Kafka port?")]
    Length(i32),
    #[error("expected the reply to request {expected}, but got the reply to {found}")]
    OutOfOrder { expected: i32, found: i32 },
    #[error("malformed reply: {0}")]
    Malformed(String),
    #[error("the request cannot be encoded: {0}")]
    Unencodable(String),
}

/// Appends `request` to `out` as one frame. On an error, `out` is as it was.
pub fn encode_request<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    out: &mut BytesMut,
) -> Result<(), WireError> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(StrBytes::from_static_str(CLIENT_ID)));
    let start = out.len();
    out.put_i32(0);
    let length = header
        .encode(out, R::header_version(version))
        .and_then(|()| request.encode(out, version))
        .and_then(|()| Ok(i32::try_from(out.len() - start - LENGTH_BYTES)?));
    match length {
        Ok(length) => {
            out[start..start + LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
            Ok(())
        }
        Err(error) => {
            out.truncate(start);
            Err(WireError::Unencodable(error.to_string()))
        }
    }
}

/// The size of the payload that follows `length`, if a reply may be that long.
pub fn payload_bytes(length: [u8; LENGTH_BYTES]) -> Result<usize, WireError> {
    let claimed = i32::from_be_bytes(length);
    usize::try_from(claimed)
        .ok()
        .filter(|bytes| (size_of::<i32>()..=MAX_REPLY_BYTES).contains(bytes))
        .ok_or(WireError::Length(claimed))
}

/// The size of the whole frame that `buffered` begins with, once its length has arrived.
pub fn frame_bytes(buffered: &[u8]) -> Result<Option<usize>, WireError> {
    match buffered.first_chunk() {
        Some(length) => Ok(Some(LENGTH_BYTES + payload_bytes(*length)?)),
        None => Ok(None),
    }
}

/// Decodes the payload of the reply to an `R`. Record data is not copied.
///
/// Array lengths are checked before they are believed, for the APIs that our tools call.
pub fn decode_reply<R: Request>(
    mut payload: Bytes,
    version: i16,
    correlation_id: i32,
) -> Result<R::Response, WireError> {
    let header = ResponseHeader::decode(&mut payload, R::Response::header_version(version))
        .map_err(|error| WireError::Malformed(error.to_string()))?;
    if header.correlation_id != correlation_id {
        return Err(WireError::OutOfOrder {
            expected: correlation_id,
            found: header.correlation_id,
        });
    }
    replies::check(R::KEY, version, &payload).map_err(WireError::Malformed)?;
    let reply = R::Response::decode(&mut payload, version)
        .map_err(|error| WireError::Malformed(error.to_string()))?;
    match payload.len() {
        0 => Ok(reply),
        extra => Err(WireError::Malformed(format!(
            "{extra} bytes follow its end"
        ))),
    }
}

pub(super) fn api_name(key: i16) -> String {
    ApiKey::try_from(key).map_or_else(|_| format!("API {key}"), |api| format!("{api:?}"))
}
