//! Fetch sessions (KIP-227).

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::fetch_request::ForgottenTopic;

use crate::requests::*;

#[test]
fn a_session_tells_only_news_on_whichever_connection_asks() {
    let (_folder, broker, mut client) = start(&["--shards", "3"]);
    for version in [7, BY_NAME, BY_ID] {
        let topic = Topic::create(&mut client, 3, &[]);
        let opened = client
            .call_at(
                &topic.fetch(&[(0, 0), (1, 0)]).with_session_epoch(0),
                version,
            )
            .unwrap();
        assert_eq!(rows(&opened), [(0, Ok(vec![])), (1, Ok(vec![]))]);
        let steps = [
            ("nothing new", None, None, None, vec![]),
            ("a write", Some(1), None, None, vec![(1, Ok(vec![0]))]),
            ("not yet consumed", None, None, None, vec![(1, Ok(vec![0]))]),
            ("consumed", None, Some((1, 1)), None, vec![]),
            ("added", None, Some((2, 0)), None, vec![(2, Ok(vec![]))]),
            ("forgotten", Some(0), None, Some(0), vec![]),
            (
                "an error",
                None,
                Some((2, 9)),
                None,
                vec![(2, Err(OffsetOutOfRange))],
            ),
            (
                "the same error",
                None,
                None,
                None,
                vec![(2, Err(OffsetOutOfRange))],
            ),
            (
                "the error mended",
                None,
                Some((2, 0)),
                None,
                vec![(2, Ok(vec![]))],
            ),
        ];
        for (epoch, (name, write, moved, forget, expected)) in (1..).zip(steps) {
            if let Some(index) = write {
                topic.write(&mut client, index, &records(1)).unwrap();
            }
            let forgotten = forget.map(|index| {
                ForgottenTopic::default()
                    .with_topic(topic.name.clone())
                    .with_topic_id(topic.id)
                    .with_partitions(vec![index])
            });
            let request = topic
                .fetch(moved.as_slice())
                .with_session_id(opened.session_id)
                .with_session_epoch(epoch)
                .with_forgotten_topics_data(Vec::from_iter(forgotten));
            let reply = broker.connect().call_at(&request, version).unwrap();
            assert_eq!(
                (reply.session_id, rows(&reply)),
                (opened.session_id, expected),
                "{name}, v{version}"
            );
        }
    }
}

#[test]
fn a_session_is_held_to_its_id_its_epoch_and_its_way_of_naming_topics() {
    let (_folder, _broker, mut client) = start(&[]);
    let topic = Topic::create(&mut client, 1, &[]);
    let id = client
        .call(&topic.fetch(&[(0, 0)]).with_session_epoch(0))
        .unwrap()
        .session_id;
    for (name, asked, epoch, version, expected) in [
        ("another id", id ^ 1, 1, BY_ID, Err(FetchSessionIdNotFound)),
        ("no id", 0, 1, BY_ID, Err(FetchSessionIdNotFound)),
        ("a negative id", -5, 1, BY_ID, Err(FetchSessionIdNotFound)),
        ("a later epoch", id, 2, BY_ID, Err(InvalidFetchSessionEpoch)),
        ("by name", id, 1, BY_NAME, Err(FetchSessionTopicIdError)),
        ("the next epoch", id, 1, BY_ID, Ok(id)),
        (
            "that epoch again",
            id,
            1,
            BY_ID,
            Err(InvalidFetchSessionEpoch),
        ),
        ("closing", id, -1, BY_ID, Ok(0)),
        ("closed", id, 2, BY_ID, Err(FetchSessionIdNotFound)),
    ] {
        let request = topic
            .fetch(&[(0, 0)])
            .with_session_id(asked)
            .with_session_epoch(epoch);
        let reply = client.call_at(&request, version).unwrap();
        assert_eq!(
            outcome(reply.error_code, reply.session_id),
            expected,
            "{name}"
        );
        if expected.is_err() {
            assert_eq!((reply.session_id, rows(&reply)), (0, vec![]), "{name}");
        }
    }
}

#[test]
fn a_full_fetch_is_served_although_it_gets_no_session() {
    let (_folder, _broker, mut client) =
        start(&["--set", "max.incremental.fetch.session.cache.slots=0"]);
    let topic = Topic::create(&mut client, 1, &[]);
    topic.write(&mut client, 0, &records(1)).unwrap();
    let reply = client
        .call(&topic.fetch(&[(0, 0)]).with_session_epoch(0))
        .unwrap();
    assert_eq!(
        (reply.session_id, rows(&reply)),
        (0, vec![(0, Ok(vec![0]))])
    );
}

#[test]
fn partitions_take_turns_when_a_reply_holds_only_one_batch() {
    let (_folder, _broker, mut client) = start(&["--shards", "3"]);
    let topic = Topic::create(&mut client, 5, &[]);
    for index in 0..5 {
        topic
            .write(&mut client, index, &sized(100 << (2 * index)))
            .unwrap();
    }
    let mut request = topic
        .fetch(&[0, 1, 2, 3, 4].map(|index| (index, 0)))
        .with_session_epoch(0);
    let mut served = Vec::new();
    for epoch in 1..=11 {
        let reply = client.call(&request.with_max_bytes(1)).unwrap();
        let filled = rows(&reply).into_iter().filter(|row| row.1 == Ok(vec![0]));
        served.push(only(filled.collect()).0);
        request = topic
            .fetch(&[])
            .with_session_id(reply.session_id)
            .with_session_epoch(epoch);
    }
    assert_eq!(served, [0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 0]);
}
