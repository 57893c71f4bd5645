//! Which APIs are served, at which versions, and what becomes of the others.

use std::io::Write;

use bytes::{Bytes, BytesMut};
use dhara_net::client::{Connection, topic_name, wire};
use dhara_replication::metadata::{Operation, ResourceType};
use kafka_protocol::ResponseError::{
    BrokerIdNotRegistered, DuplicateVoter, ElectionNotNeeded, GroupIdNotFound, IllegalSaslState,
    InvalidRequest, LogDirNotFound, SecurityDisabled, UnknownMemberId, UnknownTopicOrPartition,
    UnsupportedVersion, VoterNotFound,
};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::access_requests::{add_user, allow};
use crate::group_requests::{Group, find_coordinator, offsets};
use crate::requests::*;
use crate::transaction_requests::{Transactor, added, describe_producers};

/// What Kafka 4.1 advertises of the APIs that are served.
pub const ADVERTISED: [(ApiKey, i16, i16); 56] = [
    (ApiKey::Produce, 0, 13),
    (ApiKey::Fetch, 4, 18),
    (ApiKey::ListOffsets, 1, 10),
    (ApiKey::Metadata, 0, 13),
    (ApiKey::OffsetCommit, 2, 9),
    (ApiKey::OffsetFetch, 1, 9),
    (ApiKey::FindCoordinator, 0, 6),
    (ApiKey::JoinGroup, 0, 9),
    (ApiKey::Heartbeat, 0, 4),
    (ApiKey::LeaveGroup, 0, 5),
    (ApiKey::SyncGroup, 0, 5),
    (ApiKey::DescribeGroups, 0, 6),
    (ApiKey::ListGroups, 0, 5),
    (ApiKey::SaslHandshake, 0, 1),
    (ApiKey::ApiVersions, 0, 4),
    (ApiKey::CreateTopics, 2, 7),
    (ApiKey::DeleteTopics, 1, 6),
    (ApiKey::DeleteRecords, 0, 2),
    (ApiKey::InitProducerId, 0, 5),
    (ApiKey::OffsetForLeaderEpoch, 2, 4),
    (ApiKey::AddPartitionsToTxn, 0, 5),
    (ApiKey::AddOffsetsToTxn, 0, 4),
    (ApiKey::EndTxn, 0, 5),
    (ApiKey::WriteTxnMarkers, 1, 1),
    (ApiKey::TxnOffsetCommit, 0, 5),
    (ApiKey::DescribeAcls, 1, 3),
    (ApiKey::CreateAcls, 1, 3),
    (ApiKey::DeleteAcls, 1, 3),
    (ApiKey::DescribeConfigs, 1, 4),
    (ApiKey::AlterConfigs, 0, 2),
    (ApiKey::AlterReplicaLogDirs, 1, 2),
    (ApiKey::DescribeLogDirs, 1, 4),
    (ApiKey::SaslAuthenticate, 0, 2),
    (ApiKey::CreatePartitions, 0, 3),
    (ApiKey::DeleteGroups, 0, 2),
    (ApiKey::ElectLeaders, 0, 2),
    (ApiKey::IncrementalAlterConfigs, 0, 1),
    (ApiKey::AlterPartitionReassignments, 0, 1),
    (ApiKey::ListPartitionReassignments, 0, 0),
    (ApiKey::OffsetDelete, 0, 0),
    (ApiKey::DescribeClientQuotas, 0, 1),
    (ApiKey::AlterClientQuotas, 0, 1),
    (ApiKey::DescribeUserScramCredentials, 0, 0),
    (ApiKey::AlterUserScramCredentials, 0, 0),
    (ApiKey::DescribeQuorum, 0, 2),
    (ApiKey::DescribeCluster, 0, 2),
    (ApiKey::DescribeProducers, 0, 0),
    (ApiKey::UnregisterBroker, 0, 0),
    (ApiKey::DescribeTransactions, 0, 0),
    (ApiKey::ListTransactions, 0, 2),
    (ApiKey::ConsumerGroupHeartbeat, 0, 1),
    (ApiKey::ConsumerGroupDescribe, 0, 1),
    (ApiKey::ListConfigResources, 0, 1),
    (ApiKey::DescribeTopicPartitions, 0, 0),
    (ApiKey::AddRaftVoter, 0, 0),
    (ApiKey::RemoveRaftVoter, 0, 0),
];

/// The advertised versions that are answered, which leaves out Produce v0-2.
pub fn answered(api: ApiKey, min: i16, max: i16) -> std::ops::RangeInclusive<i16> {
    (if api == ApiKey::Produce { 3 } else { min })..=max
}

/// A valid request, and a check of its reply.
pub struct Sample {
    pub frame: BytesMut,
    pub is_right: Box<dyn Fn(Bytes) -> bool>,
    pub describe: Box<dyn Fn(Bytes) -> String>,
}

impl Sample {
    fn new<R>(request: R, version: i16, is_right: impl Fn(&R::Response) -> bool + 'static) -> Self
    where
        R: Request<Response: std::fmt::Debug>,
    {
        let mut frame = BytesMut::new();
        wire::encode_request(&request, version, 1, &mut frame).unwrap();
        let decode = move |payload| wire::decode_reply::<R>(payload, version, 1).unwrap();
        Self {
            frame,
            is_right: Box::new(move |payload| is_right(&decode(payload))),
            describe: Box::new(move |payload| format!("v{version}: {:?}", decode(payload))),
        }
    }

    /// Later samples rely on earlier ones, in the order of API keys and versions.
    pub fn of(api: ApiKey, v: i16, topic: &Topic) -> Self {
        const WRITES: i64 = 11;
        let (name, stranger) = (topic.name.clone(), &"stranger".into());
        let (group, own) = (Group::named("group"), Group::named(format!("{api:?}-{v}")));
        match api {
            ApiKey::Produce => Self::new(topic.produce(&[(0, &records(1))]), v, move |reply| {
                written(&produced(reply.clone())) == Ok(i64::from(v) - 3)
            }),
            ApiKey::Fetch => Self::new(topic.fetch(&[(0, 0)]), v, |reply| {
                rows(reply) == [(0, Ok((0..WRITES).collect()))]
            }),
            ApiKey::ListOffsets => Self::new(topic.list_offsets(0, LATEST), v, |reply| {
                reply.topics[0].partitions[0].offset == WRITES
            }),
            ApiKey::Metadata => Self::new(topic.metadata(), v, |reply| {
                reply.topics[0].partitions[0].leader_id == reply.brokers[0].node_id
            }),
            ApiKey::OffsetCommit => {
                Self::new(group.commit(topic, v.into(), &[(0, "")]), v, |reply| {
                    reply.topics[0].partitions[0].error_code == 0
                })
            }
            ApiKey::OffsetFetch => {
                Self::new(group.fetch(topic, v), v, |reply| offsets(reply) == [9, -1])
            }
            ApiKey::FindCoordinator => Self::new(group.find(v), v, |reply| {
                reply
                    .coordinators
                    .first()
                    .map_or(reply.node_id, |it| it.node_id)
                    == 1
            }),
            // A member's own requests are in `groups`.
            ApiKey::JoinGroup => {
                Self::new(own.join(&"".into()), v, |reply| !reply.member_id.is_empty())
            }
            ApiKey::Heartbeat => Self::new(group.heartbeat(stranger), v, |reply| {
                reply.error_code == UnknownMemberId.code()
            }),
            ApiKey::LeaveGroup => Self::new(group.leave(stranger, v), v, |reply| {
                reply
                    .members
                    .first()
                    .map_or(reply.error_code, |it| it.error_code)
                    == UnknownMemberId.code()
            }),
            ApiKey::SyncGroup => Self::new(group.sync(stranger, v), v, |reply| {
                reply.error_code == UnknownMemberId.code()
            }),
            ApiKey::DescribeGroups => Self::new(group.describe(), v, |reply| {
                reply.groups[0].group_state == *"Empty"
            }),
            ApiKey::ListGroups => Self::new(ListGroupsRequest::default(), v, move |reply| {
                reply.groups.iter().any(|it| it.group_id == group.0)
            }),
            ApiKey::DeleteGroups => Self::new(own.delete(), v, |reply| {
                reply.results[0].error_code == GroupIdNotFound.code()
            }),
            ApiKey::OffsetDelete => Self::new(group.delete_offset(topic), v, |reply| {
                reply.topics[0].partitions[0].error_code == 0
            }),
            ApiKey::ConsumerGroupHeartbeat => Self::new(group.subscribe(topic), v, |reply| {
                reply
                    .assignment
                    .as_ref()
                    .is_some_and(|it| it.topic_partitions.len() == 1)
            }),
            ApiKey::ConsumerGroupDescribe => {
                let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group.0]);
                Self::new(request, v, move |reply| {
                    reply.groups[0].members[0].assignment.topic_partitions[0].topic_name == name
                })
            }
            ApiKey::ApiVersions => Self::new(named_software("test"), v, |reply| {
                reply.api_keys.len() == ADVERTISED.len()
            }),
            ApiKey::CreateTopics => {
                let topic = CreatableTopic::default()
                    .with_name(topic_name(&format!("made-at-{v}")))
                    .with_num_partitions(1)
                    .with_replication_factor(1);
                let request = CreateTopicsRequest::default().with_topics(vec![topic]);
                Self::new(request, v, |reply| reply.topics[0].error_code == 0)
            }
            ApiKey::DeleteTopics => {
                let name = topic_name(&format!("made-at-{}", v + 1));
                let request = DeleteTopicsRequest::default().with_timeout_ms(60_000);
                let request = match v {
                    ..6 => request.with_topic_names(vec![name]),
                    _ => {
                        request.with_topics(vec![DeleteTopicState::default().with_name(Some(name))])
                    }
                };
                Self::new(request, v, |reply| reply.responses[0].error_code == 0)
            }
            ApiKey::InitProducerId => {
                let request = InitProducerIdRequest::default().with_transactional_id(None);
                Self::new(request, v, |reply| {
                    reply.error_code == 0 && reply.producer_id.0 >= 0
                })
            }
            ApiKey::DeleteRecords => Self::new(topic.delete_records(0, 0), v, |reply| {
                reply.topics[0].partitions[0].low_watermark == 0
            }),
            ApiKey::OffsetForLeaderEpoch => Self::new(topic.end_of_epoch(0), v, |reply| {
                reply.topics[0].partitions[0].end_offset == WRITES
            }),
            ApiKey::DescribeConfigs => {
                let resource = DescribeConfigsResource::default()
                    .with_resource_type(2)
                    .with_resource_name(name.0)
                    .with_configuration_keys(Some(vec!["cleanup.policy".into()]));
                let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
                Self::new(request, v, |reply| {
                    reply.results[0].configs[0].value.as_deref() == Some("delete")
                })
            }
            ApiKey::ListPartitionReassignments => {
                Self::new(ListPartitionReassignmentsRequest::default(), v, |reply| {
                    reply.error_code == 0 && reply.topics.is_empty()
                })
            }
            ApiKey::DescribeCluster => Self::new(DescribeClusterRequest::default(), v, |reply| {
                reply.brokers.len() == 1 && !reply.cluster_id.is_empty()
            }),
            ApiKey::DescribeTopicPartitions => {
                let topics = vec![TopicRequest::default().with_name(name)];
                let request = DescribeTopicPartitionsRequest::default().with_topics(topics);
                Self::new(request, v, |reply| reply.topics[0].partitions.len() == 1)
            }
            other => Self::of_transactions(other, v, topic, &group),
        }
    }

    /// What a stranger is told. A producer's own requests are in `transactions`.
    fn of_transactions(api: ApiKey, v: i16, topic: &Topic, group: &Group) -> Self {
        let nobody = Transactor::unknown();
        match api {
            ApiKey::AddPartitionsToTxn => Self::new(nobody.add(topic, &[7], v), v, |reply| {
                added(reply) == [UnknownTopicOrPartition.code()]
            }),
            ApiKey::AddOffsetsToTxn => {
                Self::new(nobody.add_offsets(group), v, |reply| reply.error_code != 0)
            }
            ApiKey::EndTxn => Self::new(nobody.end(true), v, |reply| reply.error_code != 0),
            ApiKey::WriteTxnMarkers => Self::new(nobody.abort_by_force(topic, 0), v, |reply| {
                reply.markers[0].topics[0].partitions[0].error_code == 0
            }),
            ApiKey::TxnOffsetCommit => {
                Self::new(nobody.commit_offset(group, topic, 1), v, |reply| {
                    reply.topics[0].partitions[0].error_code != 0
                })
            }
            ApiKey::DescribeProducers => Self::new(describe_producers(topic), v, |reply| {
                reply.topics[0].partitions[0].active_producers.len() == 1
            }),
            ApiKey::DescribeTransactions => Self::new(nobody.describe(), v, |reply| {
                reply.transaction_states[0].error_code != 0
            }),
            ApiKey::ListTransactions => Self::new(ListTransactionsRequest::default(), v, |reply| {
                reply
                    .transaction_states
                    .iter()
                    .any(|it| it.transactional_id.0 == *"known")
            }),
            other => Self::of_cluster(other, v, topic.name.clone()),
        }
    }

    /// What a lone node, which is node 1, answers about its cluster.
    fn of_cluster(api: ApiKey, v: i16, name: TopicName) -> Self {
        match api {
            ApiKey::AlterReplicaLogDirs => {
                let topic = AlterReplicaLogDirTopic::default()
                    .with_name(name)
                    .with_partitions(vec![0]);
                let dir = AlterReplicaLogDir::default().with_topics(vec![topic]);
                let request = AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]);
                Self::new(request, v, |reply| {
                    reply.results[0].partitions[0].error_code == LogDirNotFound.code()
                })
            }
            ApiKey::DescribeLogDirs => {
                let request = DescribeLogDirsRequest::default().with_topics(None);
                Self::new(request, v, move |reply| {
                    let topics = &reply.results[0].topics;
                    let topic = topics.iter().find(|topic| topic.name == name);
                    topic.is_some_and(|topic| topic.partitions[0].partition_size > 0)
                })
            }
            ApiKey::CreatePartitions => {
                let topic = CreatePartitionsTopic::default()
                    .with_name(name)
                    .with_count(2)
                    .with_assignments(None);
                let request = CreatePartitionsRequest::default()
                    .with_topics(vec![topic])
                    .with_validate_only(true);
                Self::new(request, v, |reply| reply.results[0].error_code == 0)
            }
            ApiKey::ElectLeaders => {
                let topic = TopicPartitions::default()
                    .with_topic(name)
                    .with_partitions(vec![0]);
                let request =
                    ElectLeadersRequest::default().with_topic_partitions(Some(vec![topic]));
                Self::new(request, v, |reply| {
                    reply.replica_election_results[0].partition_result[0].error_code
                        == ElectionNotNeeded.code()
                })
            }
            ApiKey::IncrementalAlterConfigs => {
                let config = AlterableConfig::default()
                    .with_name("retention.ms".into())
                    .with_value(Some("-1".into()));
                let resource = AlterConfigsResource::default()
                    .with_resource_type(2)
                    .with_resource_name(name.0)
                    .with_configs(vec![config]);
                let request =
                    IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
                Self::new(request, v, |reply| reply.responses[0].error_code == 0)
            }
            ApiKey::AlterConfigs => {
                let config = alter_configs_request::AlterableConfig::default()
                    .with_name("retention.ms".into())
                    .with_value(Some("-1".into()));
                let resource = alter_configs_request::AlterConfigsResource::default()
                    .with_resource_type(2)
                    .with_resource_name(name.0)
                    .with_configs(vec![config]);
                let request = AlterConfigsRequest::default().with_resources(vec![resource]);
                Self::new(request, v, |reply| reply.responses[0].error_code == 0)
            }
            ApiKey::ListConfigResources => {
                let types = if v == 0 { Vec::new() } else { vec![2] };
                let request = ListConfigResourcesRequest::default().with_resource_types(types);
                Self::new(request, v, move |reply| {
                    let mut listed = reply.config_resources.iter();
                    reply.error_code == 0 && listed.any(|it| it.resource_name == name.0) == (v > 0)
                })
            }
            ApiKey::AlterPartitionReassignments => {
                let partition =
                    ReassignablePartition::default().with_replicas(Some(vec![BrokerId(1)]));
                let topic = ReassignableTopic::default()
                    .with_name(name)
                    .with_partitions(vec![partition]);
                let request =
                    AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
                Self::new(request, v, |reply| {
                    reply.responses[0].partitions[0].error_code == 0
                })
            }
            ApiKey::DescribeQuorum => {
                let topic = describe_quorum_request::TopicData::default()
                    .with_topic_name(topic_name("__cluster_metadata"))
                    .with_partitions(vec![Default::default()]);
                let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
                Self::new(request, v, |reply| {
                    reply.topics[0].partitions[0].leader_id == 1
                })
            }
            ApiKey::UnregisterBroker => {
                let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(2));
                Self::new(request, v, |reply| {
                    reply.error_code == BrokerIdNotRegistered.code()
                })
            }
            ApiKey::AddRaftVoter => {
                let request = AddRaftVoterRequest::default()
                    .with_cluster_id(None)
                    .with_voter_id(1);
                Self::new(request, v, |reply| {
                    reply.error_code == DuplicateVoter.code()
                })
            }
            ApiKey::RemoveRaftVoter => {
                let request = RemoveRaftVoterRequest::default()
                    .with_cluster_id(None)
                    .with_voter_id(2);
                Self::new(request, v, |reply| reply.error_code == VoterNotFound.code())
            }
            other => Self::of_access(other, v),
        }
    }

    /// With `--authorize` or without. What they do is tested in `acls`, `logins` and `quotas`.
    fn of_access(api: ApiKey, v: i16) -> Self {
        let is_fine = |code| [0, SecurityDisabled.code()].contains(&code);
        let acl = allow("sample", Operation::Read, ResourceType::Group, "sample");
        match api {
            ApiKey::SaslHandshake => Self::new(SaslHandshakeRequest::default(), v, |reply| {
                reply.error_code == IllegalSaslState.code()
            }),
            ApiKey::SaslAuthenticate => Self::new(SaslAuthenticateRequest::default(), v, |reply| {
                reply.error_code == IllegalSaslState.code()
            }),
            ApiKey::DescribeAcls => {
                let request = DescribeAclsRequest::default()
                    .with_resource_type_filter(1)
                    .with_operation(1)
                    .with_permission_type(1);
                Self::new(request, v, move |reply| is_fine(reply.error_code))
            }
            ApiKey::CreateAcls => Self::new(
                CreateAclsRequest::default().with_creations(vec![acl]),
                v,
                move |reply| is_fine(reply.results[0].error_code),
            ),
            ApiKey::DeleteAcls => {
                let filter = delete_acls_request::DeleteAclsFilter::default()
                    .with_resource_type_filter(1)
                    .with_operation(1)
                    .with_permission_type(1)
                    .with_principal_filter(Some(acl.principal));
                Self::new(
                    DeleteAclsRequest::default().with_filters(vec![filter]),
                    v,
                    move |reply| is_fine(reply.filter_results[0].error_code),
                )
            }
            ApiKey::DescribeClientQuotas => {
                Self::new(DescribeClientQuotasRequest::default(), v, |reply| {
                    reply.entries == Some(Vec::new())
                })
            }
            ApiKey::AlterClientQuotas => {
                let request =
                    crate::quotas::alter(&[("user", Some("sample"))], "producer_byte_rate", 1.0);
                Self::new(request, v, |reply| reply.entries[0].error_code == 0)
            }
            ApiKey::DescribeUserScramCredentials => {
                Self::new(DescribeUserScramCredentialsRequest::default(), v, |reply| {
                    reply.error_code == 0
                })
            }
            ApiKey::AlterUserScramCredentials => Self::new(add_user("sample"), v, |reply| {
                reply.results[0].error_code == 0
            }),
            other => panic!("{other:?} has no sample request"),
        }
    }
}

fn named_software(name: &'static str) -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(name.into())
        .with_client_software_version("1.0".into())
}

fn ranges(reply: &ApiVersionsResponse) -> Vec<(ApiKey, i16, i16)> {
    let apis = reply.api_keys.iter();
    apis.map(|api| {
        (
            api.api_key.try_into().unwrap(),
            api.min_version,
            api.max_version,
        )
    })
    .collect()
}

/// Makes what the samples rely on, and gives their topic and the APIs that the broker advertises.
pub fn prepare(client: &mut Connection) -> (Topic, Vec<(ApiKey, i16, i16)>) {
    find_coordinator(client, "group");
    Transactor::start(client, "known", 1_000);
    Transactor::start(client, "other", 60_000);
    let advertised = ranges(&client.call(&named_software("test")).unwrap());
    (Topic::create(client, 1, &[]), advertised)
}

#[test]
fn every_api_answers_at_every_version_that_kafka_advertises() {
    let (_folder, broker, mut client) = start(&[]);
    let (topic, advertised) = prepare(&mut client);
    assert_eq!(advertised, ADVERTISED);
    let mut stream = send_raw(&broker, &[]);
    for (api, min, max) in advertised {
        for version in answered(api, min, max) {
            let sample = Sample::of(api, version, &topic);
            stream.write_all(&sample.frame).unwrap();
            let reply = read_payload(&mut stream);
            assert!(
                (sample.is_right)(reply.clone()),
                "{}",
                (sample.describe)(reply)
            );
        }
    }
}

#[test]
fn a_refused_api_versions_request_leaves_the_connection_open() {
    let (_folder, broker, mut client) = start(&[]);
    let too_new = raw_request(18, 99, b"client", b"\0unknown");
    let mut stream = send_raw(
        &broker,
        &[too_new, raw_request(18, 0, b"client", b"")].concat(),
    );
    let mut next =
        || wire::decode_reply::<ApiVersionsRequest>(read_payload(&mut stream), 0, 1).unwrap();
    let refusal = next();
    assert_eq!(refusal.error_code, UnsupportedVersion.code());
    assert_eq!(ranges(&refusal), [(ApiKey::ApiVersions, 0, 4)]);
    assert_eq!(next().error_code, 0);

    for (software, expected) in [("no spaces", Err(InvalidRequest)), ("no-spaces", Ok(()))] {
        let reply = client.call(&named_software(software)).unwrap();
        assert_eq!(outcome(reply.error_code, ()), expected);
    }
}

#[test]
fn an_unserved_api_or_version_closes_the_connection_and_is_logged() {
    // A shard logs ten such lines in a second.
    let (_folder, broker, _client) = start(&[]);
    let old_produce = b"\0\x01\0\0\0\0\0\0\0\0";
    for (key, version, logged) in [
        (0, 0, "Produce v0"),
        (0, 1, "Produce v1"),
        (0, 2, "Produce v2"),
        (1, 3, "Fetch v3"),
        (3, 99, "Metadata v99"),
        (3, -1, "Metadata v-1"),
        (52, 0, "Vote v0"),
        (999, 0, "API 999 v0"),
    ] {
        let stream = send_raw(&broker, &raw_request(key, version, b"old", old_produce));
        assert_eq!(read_until_closed(stream), b"", "{logged}");
        broker.await_line(&format!("{logged} from client \"old\""));
    }
}
