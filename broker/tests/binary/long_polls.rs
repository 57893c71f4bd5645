//! Fetches that wait, and what ends the wait.

use std::time::{Duration, Instant};

use dhara_net::client::Connection;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use crate::broker::{Broker, PATIENCE};
use crate::requests::*;

/// A fetch whose wait outlasts its client's patience, so that only an event can end it.
struct Poll(Connection, i32);

impl Poll {
    fn send(broker: &Broker, request: FetchRequest) -> Self {
        let mut client = broker.connect();
        client.set_timeout(PATIENCE / 2);
        let id = client
            .send(&request.with_max_wait_ms(i32::MAX), BY_ID)
            .unwrap();
        Self(client, id)
    }

    fn reply(mut self) -> FetchResponse {
        self.0.receive::<FetchRequest>(BY_ID, self.1).unwrap()
    }
}

/// The reply to a fetch that must wait until its deadline.
#[track_caller]
fn wait_out(client: &mut Connection, request: FetchRequest, wait_ms: i32) -> FetchResponse {
    let began = Instant::now();
    let reply = client.call(&request.with_max_wait_ms(wait_ms)).unwrap();
    // Timers count in whole milliseconds.
    let least = Duration::from_millis(wait_ms as u64 - 2);
    assert!(began.elapsed() >= least, "it did not wait: {reply:?}");
    reply
}

#[test]
fn a_poll_wakes_once_commits_on_any_shard_reach_min_bytes() {
    let (_folder, broker, mut client) = start(&["--shards", "3"]);
    let (topic, batch) = (Topic::create(&mut client, 3, &[]), records(1));
    let request = topic
        .fetch(&[(0, 0), (1, 0), (2, 0)])
        .with_min_bytes(3 * batch.len() as i32);
    let polls = [(); 3].map(|()| Poll::send(&broker, request.clone()));
    for index in 0..3 {
        let short = wait_out(&mut client, request.clone(), 100);
        let filled = rows(&short).into_iter().filter(|row| row.1 == Ok(vec![0]));
        assert_eq!(filled.count(), index as usize);
        topic.write(&mut client, index, &batch).unwrap();
    }
    for poll in polls {
        assert_eq!(
            rows(&poll.reply()),
            [0, 1, 2].map(|index| (index, Ok(vec![0])))
        );
    }
}

#[test]
fn batches_before_the_offset_do_not_count_towards_min_bytes() {
    let (_folder, _broker, mut client) = start(&[]);
    let (topic, batch) = (Topic::create(&mut client, 1, &[]), records(1));
    for _ in 0..5 {
        topic.write(&mut client, 0, &batch).unwrap();
    }
    let request = topic
        .fetch(&[(0, 4)])
        .with_min_bytes(batch.len() as i32 + 1);
    assert_eq!(
        rows(&wait_out(&mut client, request, 100)),
        [(0, Ok(vec![4]))]
    );
}

#[test]
fn an_incremental_poll_that_names_no_partition_waits_for_those_of_its_session() {
    let (_folder, broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 2, &[]);
    let opened = client
        .call(&topic.fetch(&[(0, 0), (1, 0)]).with_session_epoch(0))
        .unwrap();
    let next = |epoch| {
        topic
            .fetch(&[])
            .with_session_id(opened.session_id)
            .with_session_epoch(epoch)
    };
    let quiet = wait_out(&mut client, next(1), 100);
    assert_eq!((quiet.error_code, rows(&quiet)), (0, vec![]));
    let poll = Poll::send(&broker, next(2));
    wait_out(&mut client, topic.fetch(&[(1, 0)]), 100);
    topic.write(&mut client, 1, &records(1)).unwrap();
    assert_eq!(rows(&poll.reply()), [(1, Ok(vec![0]))]);
}

#[test]
fn a_poll_ends_when_one_of_its_topics_is_deleted() {
    let (_folder, broker, mut client) = start(&["--shards", "1"]);
    let [doomed, kept] = [(); 2].map(|()| Topic::create(&mut client, 1, &[]));
    let mut request = doomed.fetch(&[(0, 0)]);
    request.topics.extend(kept.fetch(&[(0, 0)]).topics);
    let session = client
        .call(&request.with_session_epoch(0))
        .unwrap()
        .session_id;
    let next = |epoch| {
        kept.fetch(&[])
            .with_session_id(session)
            .with_session_epoch(epoch)
    };
    let poll = Poll::send(&broker, next(1));
    // This request is always refused, but for its version only once its epoch is the next.
    until("the poll is waiting", || {
        client.call_at(&next(2), BY_NAME).unwrap().error_code == FetchSessionTopicIdError.code()
    });
    client.delete_topic(&doomed.name).unwrap();
    let found = bases(&fetched(poll.reply()));
    assert!(
        matches!(found, Err(NotLeaderOrFollower | UnknownTopicId)),
        "{found:?}"
    );
}

#[test]
fn a_poll_with_nothing_to_wait_for_is_answered_at_once() {
    let (_folder, broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 2, &[]);
    let beside_an_error = vec![(0, Ok(vec![])), (1, Err(OffsetOutOfRange))];
    for (request, expected) in [
        (
            topic.fetch(&[(0, 0)]).with_min_bytes(0),
            vec![(0, Ok(vec![]))],
        ),
        (topic.fetch(&[(0, 0), (1, 5)]), beside_an_error),
        (
            Topic::missing().fetch(&[(0, 0)]),
            vec![(0, Err(UnknownTopicId))],
        ),
        (topic.fetch(&[]), vec![]),
    ] {
        assert_eq!(rows(&Poll::send(&broker, request).reply()), expected);
    }
}

/// Otherwise a consumer that still lists a deleted topic would ask again without a pause.
#[test]
fn a_missing_topic_does_not_end_the_wait_for_the_others() {
    let (_folder, _broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 1, &[]);
    let mut full = topic.fetch(&[(0, 0), (1, 0)]).with_session_epoch(0);
    full.topics.extend(Topic::missing().fetch(&[(2, 0)]).topics);
    let errors = [(1, Err(UnknownTopicOrPartition)), (2, Err(UnknownTopicId))];
    let opened = wait_out(&mut client, full, 200);
    assert_eq!(rows(&opened)[1..], errors);
    let next = topic
        .fetch(&[])
        .with_session_id(opened.session_id)
        .with_session_epoch(1);
    assert_eq!(rows(&wait_out(&mut client, next, 200)), errors);
}

#[test]
fn an_idle_connection_is_closed_and_a_pending_poll_is_not_idleness() {
    let (_folder, broker, mut client) = start(&["--set", "connections.max.idle.ms=2000"]);
    let topic = Topic::create(&mut client, 1, &[]);
    let silent = [&[][..], &[0, 0, 0, 9, 0]].map(|sent| send_raw(&broker, sent));
    let reply = wait_out(&mut client, topic.fetch(&[(0, 0)]), 3_000);
    assert_eq!(rows(&reply), [(0, Ok(vec![]))]);
    assert_eq!(topic.end(&mut client, 0), 0);
    for stream in silent.into_iter().chain([client.into_stream()]) {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(read_until_closed(stream), b"");
    }
}
