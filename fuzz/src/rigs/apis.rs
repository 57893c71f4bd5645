//! Every guarded API, with its types erased.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use bytes::{BufMut, Bytes};
use dhara_net::client::wire::{WireError, decode_reply};
use dhara_net::guard::sample::{Filler, Sample, Visitor, visit_each};
use dhara_net::guard::{self, Guarded};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Encodable, Request};

/// What samples have for any id.
pub const ID: &[u8; 16] = b"the-topic-s-uuid";
/// Numbers that are all 0, all 1, and all -1.
pub const FILLERS: [Filler; 3] = [
    |size| number(0, size),
    |size| number(1, size),
    |size| number(-1, size),
];

pub static APIS: LazyLock<Vec<Api>> = LazyLock::new(|| {
    let mut apis = Collector(Vec::new());
    visit_each(&mut apis);
    apis.0
});

pub struct Api {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    sample_request: fn(i16, Filler) -> Sample,
    sample_reply: fn(i16, Filler) -> Option<Sample>,
    /// Decodes a body through the guard, and encodes it again.
    pub recode_request: fn(Bytes, i16) -> Option<Vec<u8>>,
    /// Decodes a payload that has this correlation id, and encodes its body again.
    pub recode_reply: fn(Bytes, i16, i32) -> Result<Vec<u8>, WireError>,
}

struct Collector(Vec<Api>);

impl Visitor for Collector {
    fn visit<R: Guarded + Request>(&mut self) {
        self.0.push(Api {
            key: R::KEY.try_into().unwrap(),
            versions: R::VERSIONS.min..=R::VERSIONS.max,
            sample_request: Sample::request::<R>,
            sample_reply: Sample::reply::<R>,
            recode_request: |body, version| {
                let bytes = body.len();
                let (request, elements) = guard::decode::<R>(body, version, usize::MAX).ok()?;
                assert!(elements <= bytes, "an element takes a byte at least");
                Some(encoded(&request, version))
            },
            recode_reply: |payload, version, id| {
                decode_reply::<R>(payload, version, id).map(|reply| encoded(&reply, version))
            },
        });
    }
}

impl Api {
    pub fn numbered(key: i16) -> Option<&'static Self> {
        APIS.iter().find(|api| api.key as i16 == key)
    }

    /// A request's payload.
    pub fn request(&self, version: i16, body: &[u8]) -> Vec<u8> {
        let mut payload = Vec::new();
        payload.put_i16(self.key as i16);
        payload.put_i16(version);
        payload.put_i32(0);
        payload.extend(b"\0\x02id");
        if self.key.request_header_version(version) >= 2 {
            payload.extend([1, 9, 1, 0]);
        }
        [&payload, body].concat()
    }

    pub fn sample_request(&self, version: i16, filler: Filler) -> Vec<u8> {
        self.request(version, &(self.sample_request)(version, filler).bytes)
    }

    /// A reply's payload, with the correlation id 0.
    pub fn reply(&self, version: i16, body: &[u8]) -> Vec<u8> {
        let has_tags = self.key.response_header_version(version) >= 1;
        [&[0; 5][..4 + usize::from(has_tags)], body].concat()
    }

    /// `None` if our tools never ask, so that the reply has no guard.
    pub fn sample_reply(&self, version: i16, filler: Filler) -> Option<Vec<u8>> {
        Some(self.reply(version, &(self.sample_reply)(version, filler)?.bytes))
    }
}

pub fn encoded(message: &impl Encodable, version: i16) -> Vec<u8> {
    let mut bytes = Vec::new();
    (message.encode(&mut bytes, version)).expect("what was decoded can be encoded");
    bytes
}

fn number(value: i64, size: usize) -> Vec<u8> {
    match size {
        16 => ID.to_vec(),
        _ => value.to_be_bytes()[8 - size..].to_vec(),
    }
}
