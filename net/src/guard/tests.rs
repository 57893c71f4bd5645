//! Holds every table against the library.
//!
//! Bodies are generated from the tables, so a new API needs no test of its own. That is not
//! circular: the library must decode each body, to its last byte, and encode it back the same.

use std::any::type_name;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ReplicaState};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, FetchRequest, MetadataRequest};
use kafka_protocol::protocol::{Decodable, Encodable, Request};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::sample::{Sample, Visitor, visit_each};
use super::{DecodeError, Guarded, decode, replies, walk};

/// A test to run on each version of each guarded request.
trait Check {
    fn version<T: Guarded + Encodable>(&mut self, version: i16, name: &str);
}

fn check_each(check: &mut impl Check) {
    struct Versions<'a, C>(&'a mut C);
    impl<C: Check> Visitor for Versions<'_, C> {
        fn visit<T: Guarded + Request>(&mut self) {
            for version in T::VERSIONS.min..=T::VERSIONS.max {
                (self.0).version::<T>(version, &format!("{} v{version}", type_name::<T>()));
            }
        }
    }
    visit_each(&mut Versions(check));
}

fn ones(size: usize) -> Vec<u8> {
    vec![1; size]
}

fn encoded(request: &impl Encodable, version: i16) -> Bytes {
    let mut bytes = BytesMut::new();
    request.encode(&mut bytes, version).unwrap();
    bytes.freeze()
}

/// Asserts what makes the guard safe: having passed `body`, it has seen all that the library reads.
fn assert_library_stays_within_the_walk<T: Guarded>(body: &[u8], version: i16, name: &str) {
    let Ok(walked) = walk::walk(&T::LAYOUT, body, version, 1000) else {
        return;
    };
    assert!(walked.elements <= body.len(), "{name}: {body:02x?}");
    let mut rest = Bytes::copy_from_slice(body);
    match T::decode(&mut rest, version) {
        Ok(_) => assert_eq!(body.len() - rest.len(), walked.bytes, "{name}: {body:02x?}"),
        Err(cause) => {
            let cause = cause.to_string();
            let about_a_value = ["(-1)", "utf-8", "is not valid for version"];
            let expected = about_a_value.iter().any(|words| cause.contains(words));
            assert!(expected, "{name}: {cause}: {body:02x?}");
        }
    }
}

#[test]
fn populated_requests_come_back_the_same_at_every_version() {
    struct RoundTrip;
    impl Check for RoundTrip {
        fn version<T: Guarded + Encodable>(&mut self, version: i16, name: &str) {
            let Sample {
                bytes, elements, ..
            } = Sample::request::<T>(version, ones);
            let body = Bytes::from(bytes);
            let (request, counted) = decode::<T>(body.clone(), version, elements).expect(name);
            assert_eq!(
                (encoded(&request, version), counted),
                (body.clone(), elements),
                "{name}"
            );

            if let Some(limit) = elements.checked_sub(1) {
                let refused = decode::<T>(body, version, limit).err();
                assert_eq!(
                    refused,
                    Some(DecodeError::TooManyElements { limit }),
                    "{name}"
                );
            }
        }
    }
    check_each(&mut RoundTrip);
}

#[test]
fn every_table_of_a_reply_matches_the_library_at_every_version() {
    struct Replies(Vec<i16>);
    impl Visitor for Replies {
        fn visit<R: Guarded + Request>(&mut self) {
            for version in R::VERSIONS.min..=R::VERSIONS.max {
                let Some(Sample { bytes, .. }) = Sample::reply::<R>(version, ones) else {
                    return;
                };
                let name = format!("{} v{version}", type_name::<R>());
                assert_eq!(replies::check(R::KEY, version, &bytes), Ok(()), "{name}");
                let cut = &bytes[..bytes.len() - 1];
                assert!(replies::check(R::KEY, version, cut).is_err(), "{name}");
                let reply = R::Response::decode(&mut Bytes::from(bytes.clone()), version);
                assert_eq!(encoded(&reply.expect(&name), version), bytes, "{name}");
            }
            self.0.push(R::KEY);
        }
    }
    let mut checked = Replies(Vec::new());
    visit_each(&mut checked);
    for api in ApiKey::iter().filter(|api| replies::layout_of(*api as i16).is_some()) {
        assert!(checked.0.contains(&(api as i16)), "{api:?}");
    }
}

#[test]
fn a_request_cut_anywhere_is_truncated() {
    struct Cut;
    impl Check for Cut {
        fn version<T: Guarded + Encodable>(&mut self, version: i16, name: &str) {
            let body = Bytes::from(Sample::request::<T>(version, ones).bytes);
            for length in 0..body.len() {
                let error = decode::<T>(body.slice(..length), version, usize::MAX).err();
                assert!(
                    matches!(error, Some(DecodeError::Truncated { .. })),
                    "{name} at {length}"
                );
            }
        }
    }
    check_each(&mut Cut);
}

/// Among others, this turns each unknown tag into each low one, and so finds a tag that the
/// library knows and a table lacks.
#[test]
fn no_single_changed_byte_parts_the_walk_from_the_library() {
    struct EachByte;
    impl Check for EachByte {
        fn version<T: Guarded + Encodable>(&mut self, version: i16, name: &str) {
            let sample = Sample::request::<T>(version, ones).bytes;
            for at in 0..sample.len() {
                for byte in (0..8).chain([0x7f, 0x80, 0xff]) {
                    let mut body = sample.clone();
                    body[at] = byte;
                    assert_library_stays_within_the_walk::<T>(&body, version, name);
                }
            }
        }
    }
    check_each(&mut EachByte);
}

#[test]
fn errors_name_their_cause() {
    let cut_short = "the request is cut short: at byte";
    for (version, body, expected) in [
        (
            1,
            &b"\x7f\xff\xff\xff"[..],
            &*format!("{cut_short} 4 it needs 2147483647 more, and has 0"),
        ),
        (
            9,
            b"\xff\xff\xff\xff\x0f",
            &format!("{cut_short} 5 it needs 4294967294 more, and has 0"),
        ),
        (
            1,
            b"\0\0\0\x01\0\x09ab",
            &format!("{cut_short} 6 it needs 9 more, and has 2"),
        ),
        (
            1,
            b"\xff\xff\xff\xfe",
            "the length that ends at byte 4 is -2",
        ),
        (
            9,
            b"\x81\x80\x80\x80\x80\0",
            "the varint before byte 5 is longer than five bytes",
        ),
        (
            1,
            b"\0\0\0\x03\0\0\0\0\0\0",
            "the request holds more than 2 array elements and tagged",
        ),
        (
            9,
            b"\x01\0\0\0\x03\x01\0\x02\0\x03\0",
            "the request holds more than 2 array elements",
        ),
        (
            1,
            b"\0\0\0\x01\0\x01\xff",
            "the request is malformed: invalid utf-8",
        ),
        (99, b"", "version 99 of this request is not supported"),
        (-1, b"", "version -1 of this request is not supported"),
    ] {
        let error = decode::<MetadataRequest>(Bytes::from_static(body), version, 2).unwrap_err();
        assert!(
            error.to_string().starts_with(expected),
            "{body:02x?}: {error}"
        );
    }
}

#[test]
fn bytes_after_the_last_field_are_ignored() {
    let decoded = decode::<ApiVersionsRequest>(Bytes::from_static(b"spare"), 0, 0);
    assert_eq!(decoded, Ok((ApiVersionsRequest::default(), 0)));
}

#[test]
fn a_known_tag_cannot_hide_elements_behind_its_size() {
    let topic = FetchTopic::default().with_partitions(vec![FetchPartition::default()]);
    let request = FetchRequest::default()
        .with_topics(vec![topic])
        .with_replica_state(ReplicaState::default().with_replica_epoch(7));
    let mut body = encoded(&request, 15).to_vec();
    assert_eq!(decode(body.clone().into(), 15, 3), Ok((request, 3)));

    // The replica state is last, and 13 bytes long. Give it two tagged fields of its own, and
    // state that it is empty.
    let size_at = body.len() - 14;
    assert_eq!(std::mem::take(&mut body[size_at]), 13);
    body.pop();
    body.extend([2, 5, 0, 6, 0]);
    let counted = decode::<FetchRequest>(body.into(), 15, 100).map(|(_, elements)| elements);
    assert_eq!(counted, Ok(5));
}

/// Small numbers and the edges of each encoding reach deeper than uniform bytes do.
fn telling_bytes(most: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(
        prop_oneof![4 => 0..4_u8, 1 => Just(0xff), 1 => Just(0x80), 1 => any::<u8>()],
        0..most,
    )
}

proptest! {
    #[test]
    fn neither_noise_nor_splices_part_the_walk_from_the_library(
        noise in telling_bytes(120),
        splices in vec((any::<Index>(), 0..4_usize, telling_bytes(6)), 1..4),
    ) {
        struct Mutate(Vec<u8>, Vec<(Index, usize, Vec<u8>)>);
        impl Check for Mutate {
            fn version<T: Guarded + Encodable>(&mut self, version: i16, name: &str) {
                assert_library_stays_within_the_walk::<T>(&self.0, version, name);
                let mut body = Sample::request::<T>(version, ones).bytes;
                for (at, removed, inserted) in &self.1 {
                    let start = at.index(body.len() + 1);
                    body.splice(start..body.len().min(start + removed), inserted.iter().copied());
                }
                assert_library_stays_within_the_walk::<T>(&body, version, name);
            }
        }
        check_each(&mut Mutate(noise, splices));
    }
}
