//! Leader epochs, which must agree wherever a client sees them.

use dhara_net::client::Connection;
use dhara_storage::batch::Header;
use kafka_protocol::ResponseError::*;

use crate::requests::*;

fn current_epoch(client: &mut Connection, topic: &Topic) -> i32 {
    client.call(&topic.metadata()).unwrap().topics[0].partitions[0].leader_epoch
}

/// What Fetch, ListOffsets and OffsetForLeaderEpoch say to a client that believes in an epoch.
fn fencing(client: &mut Connection, topic: &Topic, believed: i32) -> [Outcome<()>; 3] {
    let (mut fetch, mut list, mut end) = (
        topic.fetch(&[(0, 0)]),
        topic.list_offsets(0, LATEST),
        topic.end_of_epoch(0),
    );
    fetch.topics[0].partitions[0].current_leader_epoch = believed;
    list.topics[0].partitions[0].current_leader_epoch = believed;
    end.topics[0].partitions[0].current_leader_epoch = believed;
    let listed = only(only(client.call(&list).unwrap().topics).partitions);
    let ended = only(only(client.call(&end).unwrap().topics).partitions);
    assert_eq!(
        (listed.offset == -1, ended.end_offset == -1),
        (listed.error_code != 0, ended.error_code != 0)
    );
    [
        bases(&fetched(client.call(&fetch).unwrap())).map(drop),
        outcome(listed.error_code, ()),
        outcome(ended.error_code, ()),
    ]
}

fn end_of(client: &mut Connection, topic: &Topic, epoch: i32) -> Outcome<(i32, i64)> {
    let end = only(only(client.call(&topic.end_of_epoch(epoch)).unwrap().topics).partitions);
    outcome(end.error_code, (end.leader_epoch, end.end_offset))
}

/// Where a reader's log leaves the broker's, or (-1, -1), and how many batches it gets.
fn divergence(
    client: &mut Connection,
    topic: &Topic,
    last_epoch: i32,
    offset: i64,
) -> Outcome<(i32, i64, usize)> {
    let mut request = topic.fetch(&[(0, offset)]);
    request.topics[0].partitions[0].last_fetched_epoch = last_epoch;
    let found = fetched(client.call(&request).unwrap());
    Ok((
        found.diverging_epoch.epoch,
        found.diverging_epoch.end_offset,
        bases(&found)?.len(),
    ))
}

#[test]
fn a_new_partition_is_in_epoch_zero() {
    let (_folder, _broker, mut client) = start(&[]);
    let (topic, client) = (Topic::create(&mut client, 1, &[]), &mut client);
    assert_eq!(
        (current_epoch(client, &topic), end_of(client, &topic, 0)),
        (0, Ok((0, 0)))
    );
    topic.write(client, 0, &records(3)).unwrap();
    for (asked, expected) in [(-1, (-1, -1)), (0, (0, 3)), (1, (-1, -1))] {
        assert_eq!(end_of(client, &topic, asked), Ok(expected), "epoch {asked}");
    }
    assert_eq!(
        end_of(client, &Topic::missing(), 0),
        Err(UnknownTopicOrPartition)
    );
    for (believed, expected) in [(-1, Ok(())), (0, Ok(())), (1, Err(UnknownLeaderEpoch))] {
        assert_eq!(
            fencing(client, &topic, believed),
            [expected; 3],
            "epoch {believed}"
        );
    }
    let fenced = Err(FencedLeaderEpoch);
    assert_eq!(fencing(client, &topic, -2), [Ok(()), fenced, fenced]);
    for (epoch, offset, expected) in [
        (0, 3, Ok((-1, -1, 0))),
        (0, 4, Ok((0, 3, 0))),
        (1, 3, Err(OffsetOutOfRange)),
    ] {
        assert_eq!(
            divergence(client, &topic, epoch, offset),
            expected,
            "{epoch} at {offset}"
        );
    }
}

#[test]
fn epochs_agree_across_restarts() {
    let (_folder, mut broker, mut client) = start(&[]);
    let (topic, mut epochs) = (Topic::create(&mut client, 1, &[]), Vec::new());
    for (count, shards) in [(3, "3"), (0, "1"), (2, "2")] {
        epochs.push(current_epoch(&mut client, &topic));
        if count > 0 {
            topic.write(&mut client, 0, &records(count)).unwrap();
        }
        (broker, client) = crash(broker, &["--shards", shards]);
    }
    let client = &mut client;
    let (first, quiet, third, current) = (
        epochs[0],
        epochs[1],
        epochs[2],
        current_epoch(client, &topic),
    );
    assert!(
        first < quiet && quiet < third && third < current,
        "{epochs:?}, {current}"
    );

    let stored = headers(&topic.read(client, 0, 0));
    assert_eq!(
        Vec::from_iter(stored.iter().map(Header::leader_epoch)),
        [first, third]
    );
    let listed = [-2, 0, LATEST].map(|timestamp| topic.look_up(client, 0, timestamp).leader_epoch);
    assert_eq!(listed, [first, first, current]);
    for (asked, expected) in [
        (first, (first, 3)),
        (quiet, (first, 3)),
        (third, (third, 5)),
        (current, (current, 5)),
    ] {
        assert_eq!(end_of(client, &topic, asked), Ok(expected), "epoch {asked}");
    }
    assert_eq!(fencing(client, &topic, third), [Err(FencedLeaderEpoch); 3]);
    assert_eq!(fencing(client, &topic, current), [Ok(()); 3]);
    for (epoch, offset, expected) in [
        (first, 3, (-1, -1, 1)),
        (first, 4, (first, 3, 0)),
        (quiet, 3, (first, 3, 0)),
        (third, 5, (-1, -1, 0)),
        (third, 9, (third, 5, 0)),
    ] {
        assert_eq!(
            divergence(client, &topic, epoch, offset),
            Ok(expected),
            "{epoch} at {offset}"
        );
    }
}
