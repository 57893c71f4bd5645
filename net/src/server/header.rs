//! The header of a Kafka request. It is read here because the library's decoder keeps every tagged
//! field, of which a frame can hold millions.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::ApiKey;

use crate::varint;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    pub api_key: i16,
    pub version: i16,
    pub correlation_id: i32,
    /// As sent, so not always text.
    pub client_id: Bytes,
}

impl RequestHeader {
    /// Takes the fields that every header has off the front of a frame.
    pub fn take(frame: &mut Bytes) -> Option<Self> {
        let (api_key, version) = (frame.try_get_i16().ok()?, frame.try_get_i16().ok()?);
        let correlation_id = frame.try_get_i32().ok()?;
        let len = frame.try_get_i16().ok()?.max(0) as usize;
        Some(Self {
            api_key,
            version,
            correlation_id,
            client_id: (len <= frame.len()).then(|| frame.split_to(len))?,
        })
    }

    /// Takes the rest of the header of a version that is served, which leaves the body.
    pub fn skip_tags(&self, api: ApiKey, frame: &mut Bytes) -> Option<()> {
        if api.request_header_version(self.version) >= 2 {
            for _ in 0..varint::take(frame).ok()? {
                let _tag = varint::take(frame).ok()?;
                let len = varint::take(frame).ok()? as usize;
                (len <= frame.len()).then(|| frame.advance(len))?;
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_whole_or_refused() {
        let whole = Bytes::from_static(b"\0\x03\0\x0c\0\0\0\x07\0\x02id\x01\x09\x02xybody");
        let body = |mut frame: Bytes| {
            let header = RequestHeader::take(&mut frame)?;
            header.skip_tags(ApiKey::Metadata, &mut frame)?;
            assert_eq!(
                (header.api_key, header.version, header.correlation_id),
                (3, 12, 7)
            );
            assert_eq!(header.client_id, "id");
            Some(frame)
        };
        assert_eq!(body(whole.clone()).unwrap(), "body");
        for len in 0..whole.len() - "body".len() {
            assert_eq!(body(whole.slice(..len)), None, "{len} bytes");
        }
    }
}
