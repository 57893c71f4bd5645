//! Keeping quotas, and the throttle times that they earn. The rates are measured by the benchmark.

use std::time::Instant;

use dhara_net::client::Connection;
use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::*;

use crate::requests::*;

type Entity<'a> = &'a [(&'static str, Option<&'static str>)];

const PRODUCE: &str = "producer_byte_rate";

pub fn alter(entity: Entity<'_>, key: &'static str, value: f64) -> AlterClientQuotasRequest {
    let parts = entity.iter().map(|(kind, name)| {
        EntityData::default()
            .with_entity_type((*kind).into())
            .with_entity_name(name.map(Into::into))
    });
    let op = OpData::default().with_key(key.into()).with_value(value);
    AlterClientQuotasRequest::default().with_entries(vec![
        EntryData::default()
            .with_entity(parts.collect())
            .with_ops(vec![op]),
    ])
}

fn altered(client: &mut Connection, request: &AlterClientQuotasRequest) -> Outcome<()> {
    outcome(only(client.call(request).unwrap().entries).error_code, ())
}

#[test]
fn quotas_are_checked_and_found_by_kafkas_filters() {
    let (_folder, _broker, mut client) = start(&[]);
    let (ann, any_user, app) = (
        ("user", Some("ann")),
        ("user", None),
        ("client-id", Some("app")),
    );
    let bad: [(Entity, _, _); 7] = [
        (&[], PRODUCE, 1.0),
        (&[ann, any_user], PRODUCE, 1.0),
        (&[("ip", None)], "connection_creation_rate", 1.0),
        (&[ann], "request_percentage", 1.0),
        (&[ann], PRODUCE, 0.0),
        (&[ann], PRODUCE, 1.5),
        (&[ann], PRODUCE, f64::NAN),
    ];
    for (entity, key, value) in bad {
        assert_eq!(
            altered(&mut client, &alter(entity, key, value)),
            Err(InvalidRequest),
            "{entity:?} {key} {value}"
        );
    }
    let entities: [Entity; 4] = [&[app], &[any_user], &[ann], &[app, ann]];
    for (entity, value) in entities.into_iter().zip([1.0, 2.0, 3.0, 4.0]) {
        altered(&mut client, &alter(entity, PRODUCE, value)).unwrap();
        altered(
            &mut client,
            &alter(entity, PRODUCE, 9.0).with_validate_only(true),
        )
        .unwrap();
    }
    for (match_type, name, strict, expected) in [
        (0, Some("ann"), true, &[3.0][..]),
        (0, Some("ann"), false, &[3.0, 4.0]),
        (1, None, false, &[2.0]),
        (2, None, true, &[2.0, 3.0]),
    ] {
        let user = ComponentData::default()
            .with_entity_type("user".into())
            .with_match_type(match_type)
            .with_match(name.map(Into::into));
        let request = DescribeClientQuotasRequest::default()
            .with_components(vec![user])
            .with_strict(strict);
        let entries = client.call(&request).unwrap().entries.unwrap();
        assert_eq!(
            Vec::from_iter(entries.iter().map(|it| it.values[0].value)),
            expected
        );
    }
}

#[test]
fn connections_on_any_shard_share_a_quota_that_mutes_them_until_it_is_removed() {
    let (_folder, broker, mut admin) = start(&["--http", "off"]);
    let topic = Topic::create(&mut admin, 1, &[]);
    let write = |client: &mut Connection, bytes| {
        let reply = client.call(&topic.produce(&[(0, &sized(bytes))])).unwrap();
        written(&produced(reply.clone()))
            .map(|_| reply.throttle_time_ms)
            .unwrap()
    };
    let [mut first, mut second, mut third, mut fourth] = [(); 4].map(|()| broker.connect());
    assert_eq!(write(&mut first, 500_000), 0);

    admin.set_quota(("user", "ANONYMOUS"), Some(100)).unwrap();
    // These are hours, so the test's own time does not matter.
    assert!((4_900_000..5_100_000).contains(&write(&mut first, 500_000)));
    assert!((13_900_000..14_100_000).contains(&write(&mut second, 900_000)));
    let reply = third.call(&topic.fetch(&[(0, 0)])).unwrap();
    assert!(
        (4_900_000..5_100_000).contains(&reply.throttle_time_ms),
        "{}",
        reply.throttle_time_ms
    );
    assert_eq!(bases(&fetched(reply)), Ok(vec![0]));
    let again = broker.connect().call(&topic.fetch(&[(0, 0)])).unwrap();
    assert!(again.responses.is_empty() && again.throttle_time_ms > 4_000_000);

    // Those that leave do not sit their time out.
    let sockets = || {
        std::fs::read_dir(format!("/proc/{}/fd", broker.pid()))
            .unwrap()
            .flatten()
            .filter(|it| {
                it.path()
                    .read_link()
                    .is_ok_and(|to| to.to_string_lossy().starts_with("socket"))
            })
            .count()
    };
    drop((second, third));
    until("only the listener and three clients are left", || {
        sockets() == 4
    });

    admin
        .set_quota(("user", "ANONYMOUS"), Some(100_000))
        .unwrap();
    let began = Instant::now();
    assert!((400..=502).contains(&write(&mut fourth, 100_000)));
    fourth.nodes().unwrap();
    assert!(
        began.elapsed().as_millis() >= 400,
        "the connection was read while it was throttled"
    );
    admin.set_quota(("user", "ANONYMOUS"), None).unwrap();
    assert_eq!(write(&mut first, 900_000), 0);
}
