//! The `range` assignor for one topic, and the bytes that classic members pass each other.

use anyhow::{Context, Result};
use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::protocol::StrBytes;

pub const NAME: &str = "range";

pub fn subscription(topic: &str) -> Bytes {
    let mut bytes = opening(topic);
    bytes.put_i32(-1); // user_data
    bytes.into()
}

/// Deals `partitions` in runs, to `members` in the order of their ids.
pub fn assign(
    topic: &str,
    partitions: usize,
    mut members: Vec<StrBytes>,
) -> Vec<SyncGroupRequestAssignment> {
    members.sort_unstable();
    let count = members.len();
    let start = |rank: usize| rank * (partitions / count) + rank.min(partitions % count);
    let shares = members.into_iter().enumerate().map(|(rank, member)| {
        let share = start(rank)..start(rank + 1);
        let mut bytes = opening(topic);
        bytes.put_i32(share.len() as i32);
        share.for_each(|partition| bytes.put_i32(partition as i32));
        bytes.put_i32(-1); // user_data
        SyncGroupRequestAssignment::default()
            .with_member_id(member)
            .with_assignment(bytes.into())
    });
    shares.collect()
}

/// The partitions in a share that [`assign`] made.
pub fn assigned(topic: &str, share: &[u8]) -> Result<Vec<i32>> {
    let read = || {
        let mut rest = share.strip_prefix(&opening(topic)[..])?;
        let count = rest.try_get_i32().ok()?;
        let partitions = (0..count).map(|_| rest.try_get_i32().ok());
        partitions.collect::<Option<Vec<_>>>()
    };
    read().context("SyncGroup returned an assignment that the leader did not make")
}

/// Version 0, and a list of one topic.
fn opening(topic: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.put_i16(0);
    bytes.put_i32(1);
    bytes.put_i16(topic.len() as i16);
    bytes.put_slice(topic.as_bytes());
    bytes
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
    use kafka_protocol::protocol::Decodable;

    use super::*;

    #[test]
    fn the_first_members_get_the_spare_partitions() {
        let shares = assign("t", 8, vec!["c".into(), "a".into(), "b".into()]);
        let dealt = shares.iter().map(|share| {
            let partitions = assigned("t", &share.assignment).unwrap();
            format!("{} {partitions:?}", share.member_id)
        });
        assert_eq!(
            Vec::from_iter(dealt),
            ["a [0, 1, 2]", "b [3, 4, 5]", "c [6, 7]"]
        );
    }

    #[test]
    fn the_bytes_are_those_of_kafkas_consumers() {
        let subscribed = ConsumerProtocolSubscription::decode(&mut subscription("t").slice(2..), 0);
        assert_eq!(subscribed.unwrap().topics, [StrBytes::from("t")]);
        let mut share = assign("t", 2, vec!["a".into()])[0].assignment.slice(2..);
        let share = ConsumerProtocolAssignment::decode(&mut share, 0).unwrap();
        assert_eq!(share.assigned_partitions[0].partitions, [0, 1]);
    }

    #[test]
    fn a_share_that_is_cut_short_or_for_another_topic_is_refused() {
        let share = &assign("t", 2, vec!["a".into()])[0].assignment;
        assert!(assigned("u", share).is_err());
        assert!(assigned("t", &share[..share.len() - 5]).is_err());
    }
}
