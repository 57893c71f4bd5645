//! Kafka's requests and replies, through the guard.

use bytes::Bytes;
use dhara_loadgen::fuzzing::parse_produce_reply;
use dhara_net::server::RequestHeader;
use kafka_protocol::messages::{ApiKey, ProduceResponse};
use kafka_protocol::protocol::Decodable;

use crate::rigs::apis::{APIS, Api, FILLERS};
use crate::{Probe, Target};

pub const TARGET: Target = Target {
    name: "messages",
    // The broker charges 256 bytes for an element, and each byte of an input can be one.
    memory_bytes: 256 * (16 << 10),
    probes: &[
        Probe {
            name: "request",
            run: |input| request(input).is_some(),
            seeds: || each_version(|api, version| Some(api.sample_request(version, FILLERS[1]))),
        },
        Probe {
            name: "reply",
            run: |input| reply(input).is_some(),
            seeds: || {
                each_version(|api, version| {
                    let payload = api.sample_reply(version, FILLERS[1])?;
                    Some([&[api.key as u8, version as u8][..], &payload].concat())
                })
            },
        },
    ],
};

fn each_version(seed: fn(&Api, i16) -> Option<Vec<u8>>) -> Vec<Vec<u8>> {
    let of_api = |api: &'static Api| api.versions.clone().filter_map(move |it| seed(api, it));
    APIS.iter().flat_map(of_api).collect()
}

/// The library's encoder counts an unknown tag of 32 bits and then leaves it out. Dhara never passes
/// on a tag that it was sent.
fn may_have_huge_tag(input: &[u8]) -> bool {
    (input.windows(5)).any(|it| it[..4].iter().all(|byte| *byte >= 0x80) && it[4] & 0x88 == 8)
}

/// A frame's payload.
fn request(input: &[u8]) -> Option<()> {
    let mut frame = Bytes::copy_from_slice(input);
    let header = RequestHeader::take(&mut frame)?;
    let api = Api::numbered(header.api_key)?;
    header.skip_tags(api.key, &mut frame)?;
    let recoded = (api.recode_request)(frame, header.version)?;
    if may_have_huge_tag(input) {
        return Some(());
    }
    let again = (api.recode_request)(recoded.clone().into(), header.version);
    assert_eq!(again, Some(recoded), "the guard and the library disagree");
    Some(())
}

/// An API's key and version, and a frame's payload.
fn reply(input: &[u8]) -> Option<()> {
    let (&[key, version], payload) = input.split_first_chunk()?;
    let (api, version) = (Api::numbered(key.into())?, i16::from(version));
    (api.versions.contains(&version)).then(|| api.sample_reply(version, FILLERS[0]))??;
    let is_produce = api.key == ApiKey::Produce;
    if is_produce {
        parse_produce_reply(payload, version);
    }
    let body = (api.recode_reply)(Bytes::copy_from_slice(payload), version, 0).ok()?;
    if may_have_huge_tag(input) {
        return Some(());
    }
    let payload = api.reply(version, &body);
    let again = (api.recode_reply)(payload.clone().into(), version, 0);
    assert_eq!(again.as_ref(), Ok(&body));
    if is_produce {
        let whole = ProduceResponse::decode(&mut Bytes::from(body), version).unwrap();
        let all = (whole.responses.iter()).flat_map(|topic| &topic.partition_responses);
        let failed = all.clone().filter(|it| it.error_code != 0);
        let quick = parse_produce_reply(&payload, version).expect("the library reads it");
        assert_eq!(quick.partitions, all.count());
        assert!(failed.map(|it| (it.index, it.error_code)).eq(quick.errors));
    }
    Some(())
}
