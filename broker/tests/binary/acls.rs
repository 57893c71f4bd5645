//! Keeping ACLs, and what they hide. What each API needs is in `rights`.

use std::os::unix::fs::MetadataExt;

use dhara_net::client::{Connection, NewTopic};
use dhara_replication::metadata::Operation::*;
use dhara_replication::metadata::ResourceType as On;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;

use crate::access_requests::*;
use crate::group_requests::{Group, find_coordinator};
use crate::requests::*;
use crate::transaction_requests::Transactor;

fn everything() -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(1)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(1)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(1)
        .with_permission_type(1)
}

fn names(client: &mut Connection, request: &DescribeAclsRequest) -> Outcome<Vec<String>> {
    let reply = client.call(request).unwrap();
    outcome(
        reply.error_code,
        reply
            .resources
            .iter()
            .map(|it| it.resource_name.to_string())
            .collect(),
    )
}

fn code<T>(result: Result<T, dhara_net::client::Error>) -> Option<ResponseError> {
    result.err().map(|error| error.code().unwrap())
}

#[test]
fn without_authorize_acls_are_refused_and_bind_nobody() {
    let (_folder, _broker, mut client) = start(&[]);
    let acl = [allow("ann", Read, On::Topic, "t")];
    assert_eq!(code(client.create_acls(&acl)), Some(SecurityDisabled));
    assert_eq!(code(client.delete_acls(&acl)), Some(SecurityDisabled));
    assert_eq!(names(&mut client, &everything()), Err(SecurityDisabled));
}

#[test]
fn entries_are_checked_and_found_and_outlast_a_crash_in_private_files() {
    let mut guarded = Guarded::start(&[]);
    let good = allow("ann", Read, On::Topic, "orders");
    for bad in [
        good.clone().with_principal("ann".into()),
        good.clone().with_resource_name("".into()),
        good.clone().with_resource_name("x".repeat(3000).into()),
        good.clone().with_resource_type(On::Cluster as i8),
        good.clone().with_resource_pattern_type(2),
        good.clone().with_operation(1),
        good.clone().with_host("10.0.0.0/33".into()),
    ] {
        assert_eq!(
            code(guarded.admin.create_acls(&[bad])),
            Some(InvalidRequest)
        );
    }
    let others = ["ord", "pay"]
        .map(|it| allow("bob", Read, On::Topic, it).with_resource_pattern_type(PREFIXED));
    let all = [
        &others[..],
        &[good.clone(), good, allow("*", All, On::Topic, "*")],
    ]
    .concat();
    guarded.admin.create_acls(&all).unwrap();
    guarded.user("ann");
    guarded
        .admin
        .set_quota(("user", "ann"), Some(5000))
        .unwrap();

    drop(guarded.broker);
    let mut guarded = Guarded::start_in(guarded.folder, &[]);
    let admin = &mut guarded.admin;
    let orders = everything().with_resource_name_filter(Some("orders".into()));
    assert_eq!(
        names(admin, &everything()).unwrap(),
        ["*", "ord", "orders", "pay"]
    );
    assert_eq!(names(admin, &orders).unwrap(), ["orders"]);
    assert_eq!(
        names(admin, &orders.with_pattern_type_filter(2)).unwrap(),
        ["*", "ord", "orders"]
    );
    admin.delete_acls(&others).unwrap();
    assert_eq!(names(admin, &everything()).unwrap(), ["*", "orders"]);
    assert_eq!(
        admin
            .call(&DescribeClientQuotasRequest::default())
            .unwrap()
            .entries
            .unwrap()
            .len(),
        1
    );
    connect(&guarded.address, scram("ann", PASSWORD)).unwrap();

    let metadata = guarded.broker.folder.join("metadata");
    let files = metadata.read_dir().unwrap().map(|it| it.unwrap().path());
    for path in files.chain([metadata.clone()]) {
        assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "{path:?}");
        let bytes = std::fs::read(path).unwrap_or_default();
        assert!(
            !bytes
                .windows(PASSWORD.len())
                .any(|it| it == PASSWORD.as_bytes())
        );
    }
}

#[test]
fn a_topic_that_one_may_not_describe_is_neither_listed_nor_revealed() {
    let mut guarded = Guarded::start(&[]);
    let (mut ann, admin) = (guarded.user("ann"), &mut guarded.admin);
    let [open, secret] = ["open", "top.secret"].map(|name| Topic::create_as(admin, name, 1, &[]));
    let group = find_coordinator(admin, "group");
    for topic in [&open, &secret] {
        admin.call(&group.commit(topic, 5, &[(0, "")])).unwrap();
    }
    let producer = Transactor::start(admin, "till", 60_000);
    admin.call_at(&producer.add(&secret, &[0], 3), 3).unwrap();
    let rights = [
        allow("ann", Read, On::Topic, "open"),
        allow("ann", Create, On::Cluster, "kafka-cluster"),
        allow("ann", All, On::Group, "*"),
        allow("ann", Describe, On::TransactionalId, "till"),
    ];
    admin.create_acls(&rights).unwrap();

    let by_id = MetadataRequestTopic::default()
        .with_name(None)
        .with_topic_id(secret.id);
    let deletion = delete_topics_request::DeleteTopicState::default().with_topic_id(secret.id);
    let all_offsets = OffsetFetchRequest::default()
        .with_group_id(group.0.clone())
        .with_topics(None);
    let listings = [
        format!(
            "{:?}",
            ann.call(&MetadataRequest::default().with_topics(None))
        ),
        format!("{:?}", ann.call(&DescribeTopicPartitionsRequest::default())),
        format!("{:?}", ann.call_at(&all_offsets, 7)),
        format!(
            "{:?}",
            ann.call_at(
                &ElectLeadersRequest::default().with_topic_partitions(None),
                0
            )
        ),
    ];
    let others = [
        format!(
            "{:?}",
            ann.call(&MetadataRequest::default().with_topics(Some(vec![by_id])))
                .unwrap()
        ),
        format!(
            "{:?}",
            ann.call(&DeleteTopicsRequest::default().with_topics(vec![deletion]))
                .unwrap()
        ),
        format!("{:?}", ann.call(&producer.describe()).unwrap()),
        ann.create_topic(&NewTopic::new("top_secret", 1))
            .unwrap_err()
            .to_string()
            .replace("top_secret", ""),
    ];
    assert!(
        listings.iter().all(|reply| reply.contains("\"open\"")),
        "{listings:#?}"
    );
    for reply in listings.iter().chain(&others) {
        assert!(!reply.contains("secret"), "{reply}");
    }
    for topic in [&secret, &Topic::missing()] {
        assert_eq!(
            ann.call(&topic.metadata()).unwrap().topics[0].error_code,
            TopicAuthorizationFailed.code()
        );
        let reply = ann
            .call_at(&topic.produce(&[(9, &records(1))]), BY_NAME)
            .unwrap();
        assert_eq!(produced(reply).error_code, TopicAuthorizationFailed.code());
    }
    guarded
        .broker
        .await_line("denied Describe on Topic \"top.secret\" to \"User:ann\" at 127.0.0.1");
    let told = ann
        .call(
            &open
                .metadata()
                .with_include_topic_authorized_operations(true),
        )
        .unwrap();
    assert_eq!(
        told.topics[0].topic_authorized_operations,
        1 << Read as i32 | 1 << Describe as i32
    );
}

#[test]
fn a_missing_topic_is_made_only_for_one_that_may_create_it() {
    let mut guarded = Guarded::start(&[]);
    let (mut anonymous, missing) = (guarded.broker.connect(), Topic::missing());
    for (operation, expected) in [(Write, TopicAuthorizationFailed.code()), (Create, 0)] {
        guarded
            .admin
            .create_acls(&[allow("ANONYMOUS", operation, On::Topic, "missing")])
            .unwrap();
        until("an answer", || {
            anonymous.call(&missing.metadata()).unwrap().topics[0].error_code == expected
        });
        assert_eq!(
            guarded.admin.topic_metadata("missing").is_ok(),
            expected == 0
        );
    }
    anonymous
        .init_producer_id()
        .expect("it may write to some topic");
}

#[test]
fn a_transactional_write_and_a_followers_fetch_need_rights_of_their_own() {
    let mut guarded = Guarded::start(&[]);
    let (mut ann, admin) = (guarded.user("ann"), &mut guarded.admin);
    let (topic, producer) = (
        Topic::create(admin, 1, &[]),
        Transactor::start(admin, "till", 60_000),
    );
    admin
        .create_acls(&[allow("ann", All, On::Topic, "*")])
        .unwrap();
    let init = InitProducerIdRequest::default().with_transactional_id(Some(producer.name.clone()));
    let find = Group::named("till").find(0).with_key_type(1);
    let codes = [
        produced(ann.call(&producer.produce(&topic, 0, b"")).unwrap()).error_code,
        ann.call(&init).unwrap().error_code,
        ann.call_at(&find, 3).unwrap().error_code,
    ];
    assert_eq!(codes, [TransactionalIdAuthorizationFailed.code(); 3]);
    let reply = ann
        .call_at(&topic.fetch(&[(0, 0)]).with_replica_id(2.into()), BY_NAME)
        .unwrap();
    assert_eq!(fetched(reply).error_code, TopicAuthorizationFailed.code());
}

#[test]
fn a_pattern_matches_what_its_member_may_describe_as_that_changes() {
    let mut guarded = Guarded::start(&[]);
    let (mut ann, admin) = (guarded.user("ann"), &mut guarded.admin);
    let topics = ["t1", "t2"].map(|name| Topic::create_as(admin, name, 1, &[]));
    let mut beat = find_coordinator(admin, "group")
        .subscribe(&topics[0])
        .with_subscribed_topic_names(None)
        .with_subscribed_topic_regex(Some("t.".into()));
    admin
        .create_acls(&[allow("ann", Read, On::Group, "group")])
        .unwrap();
    for count in 1..=2 {
        admin
            .create_acls(&[allow("ann", Read, On::Topic, &topics[count - 1].name)])
            .unwrap();
        until("an assignment", || {
            let reply = ann.call(&beat).unwrap();
            beat.member_epoch = reply.member_epoch;
            let assigned = reply.assignment.unwrap().topic_partitions;
            assert!(
                assigned
                    .iter()
                    .all(|it| topics[..count].iter().any(|topic| topic.id == it.topic_id))
            );
            assigned.len() == count
        });
    }
}
