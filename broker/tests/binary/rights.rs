//! Every API at every version, asked with no login, with no rights, with all but one of those that it
//! needs, and with just those.

use std::io::Write;
use std::net::TcpStream;

use dhara_replication::metadata::Operation::{self, *};
use dhara_replication::metadata::ResourceType;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::ApiKey;

use crate::access_requests::{DENY, Guarded, allow};
use crate::requests::{read_payload, read_until_closed, send_raw_to};
use crate::versions::{Sample, answered, prepare};

/// An operation on a resource, and what shows that it is lacking.
struct Right(Operation, ResourceType, String, Lack);

#[derive(Clone, Copy, Debug)]
enum Lack {
    Code(ResponseError),
    /// There is no error, and the reply does not have this in it.
    Hides(&'static str),
}

impl Right {
    fn or_hides(self, text: &'static str) -> Self {
        Self(self.0, self.1, self.2, Lack::Hides(text))
    }
}

/// What Kafka asks of the client that sends a [`Sample`], in the order in which it checks.
fn needs(api: ApiKey, version: i16, topic_name: &str) -> Vec<Right> {
    let right = |kind, denial| {
        move |operation, name: &str| Right(operation, kind, name.into(), Lack::Code(denial))
    };
    let (named_topic, named_group) = (
        right(ResourceType::Topic, TopicAuthorizationFailed),
        right(ResourceType::Group, GroupAuthorizationFailed),
    );
    let transaction = right(
        ResourceType::TransactionalId,
        TransactionalIdAuthorizationFailed,
    );
    let cluster = |operation| {
        right(ResourceType::Cluster, ClusterAuthorizationFailed)(operation, "kafka-cluster")
    };
    let (topic, group) = (
        |it| named_topic(it, topic_name),
        |it| named_group(it, "group"),
    );
    let own_group = |operation| named_group(operation, &format!("{api:?}-{version}"));
    use ApiKey as Api;
    match api {
        Api::ApiVersions | Api::SaslHandshake | Api::SaslAuthenticate | Api::DescribeCluster => {
            vec![]
        }
        Api::Produce => vec![topic(Write)],
        Api::Fetch | Api::DescribeProducers => vec![topic(Read)],
        Api::ListOffsets
        | Api::Metadata
        | Api::OffsetForLeaderEpoch
        | Api::DescribeTopicPartitions => vec![topic(Describe)],
        Api::CreateTopics => vec![named_topic(Create, &format!("made-at-{version}"))],
        Api::DeleteTopics => vec![named_topic(Delete, &format!("made-at-{}", version + 1))],
        Api::DeleteRecords => vec![topic(Delete)],
        Api::CreatePartitions => vec![topic(Alter)],
        Api::DescribeConfigs => vec![topic(DescribeConfigs)],
        Api::AlterConfigs | Api::IncrementalAlterConfigs => vec![topic(AlterConfigs)],

        Api::FindCoordinator | Api::DescribeGroups => vec![group(Describe)],
        Api::ListGroups => vec![group(Describe).or_hides("\"group\"")],
        Api::JoinGroup => vec![own_group(Read)],
        Api::Heartbeat | Api::LeaveGroup | Api::SyncGroup => vec![group(Read)],
        Api::ConsumerGroupHeartbeat => vec![group(Read), topic(Describe)],
        Api::ConsumerGroupDescribe | Api::OffsetFetch => vec![group(Describe), topic(Describe)],
        Api::OffsetCommit => vec![group(Read), topic(Read)],
        Api::OffsetDelete => vec![group(Delete), topic(Read)],
        Api::DeleteGroups => vec![own_group(Delete)],

        Api::InitProducerId => vec![cluster(IdempotentWrite)],
        Api::AddPartitionsToTxn if version >= 4 => vec![cluster(ClusterAction)],
        Api::AddPartitionsToTxn => vec![transaction(Write, "unknown"), topic(Write)],
        Api::AddOffsetsToTxn => vec![transaction(Write, "unknown"), group(Read)],
        Api::TxnOffsetCommit => vec![transaction(Write, "unknown"), group(Read), topic(Read)],
        Api::EndTxn => vec![transaction(Write, "unknown")],
        Api::DescribeTransactions => vec![transaction(Describe, "unknown")],
        Api::ListTransactions => vec![transaction(Describe, "known").or_hides("known\"")],

        Api::DescribeLogDirs if version < 3 => vec![cluster(Describe).or_hides("log_dir")],
        Api::DescribeLogDirs
        | Api::DescribeAcls
        | Api::DescribeUserScramCredentials
        | Api::DescribeQuorum
        | Api::ListPartitionReassignments => vec![cluster(Describe)],
        Api::ListConfigResources if version > 0 => {
            vec![cluster(DescribeConfigs), topic(Describe).or_hides("topic-")]
        }
        Api::DescribeClientQuotas | Api::ListConfigResources => vec![cluster(DescribeConfigs)],
        Api::AlterClientQuotas => vec![cluster(AlterConfigs)],
        Api::CreateAcls
        | Api::DeleteAcls
        | Api::AlterUserScramCredentials
        | Api::AlterReplicaLogDirs
        | Api::AlterPartitionReassignments
        | Api::ElectLeaders
        | Api::WriteTxnMarkers
        | Api::UnregisterBroker
        | Api::AddRaftVoter
        | Api::RemoveRaftVoter => vec![cluster(Alter)],
        other => panic!("{other:?} is served, and has no row here"),
    }
}

fn has_code(reply: &str, error: ResponseError) -> bool {
    [',', ' ']
        .iter()
        .any(|end| reply.contains(&format!("error_code: {}{end}", error.code())))
}

fn is_denial(reply: &str) -> bool {
    let denials = [
        TopicAuthorizationFailed,
        GroupAuthorizationFailed,
        ClusterAuthorizationFailed,
        TransactionalIdAuthorizationFailed,
    ];
    // CreateTopics has a second code, for the settings that it leaves out.
    let reply = reply.replace("topic_config_error_code", "");
    denials.into_iter().any(|error| has_code(&reply, error))
}

fn ask(stream: &mut TcpStream, sample: &Sample) -> bytes::Bytes {
    stream.write_all(&sample.frame).unwrap();
    read_payload(stream)
}

#[test]
fn every_api_needs_a_login_and_just_the_rights_that_kafka_asks_for() {
    let mut guarded = Guarded::start(&[]);
    let (topic, advertised) = prepare(&mut guarded.admin);
    let mut user = guarded.user("ann").into_stream();
    let mut anonymous = guarded.broker.connect().into_stream();
    for (api, min, max) in advertised {
        for version in answered(api, min, max) {
            let (sample, rights) = (
                Sample::of(api, version, &topic),
                needs(api, version, &topic.name),
            );
            if !matches!(api, ApiKey::ApiVersions | ApiKey::SaslHandshake) {
                let stranger = send_raw_to(&guarded.address, &sample.frame);
                assert_eq!(read_until_closed(stranger), b"", "{api:?}");
            }

            let assert_lacks = |stream: &mut TcpStream, right: &Right| {
                let reply = (sample.describe)(ask(stream, &sample));
                let is_shown = match right.3 {
                    Lack::Code(error) => has_code(&reply, error),
                    Lack::Hides(text) => !reply.contains(text) && !is_denial(&reply),
                };
                assert!(
                    is_shown,
                    "{api:?} without {:?} on {}: {reply}",
                    right.0, right.2
                );
            };
            if let Some(first) = rights.first() {
                assert_lacks(&mut anonymous, first);
                assert_lacks(&mut user, first);
            }
            // Whatever else is allowed on a resource makes up for nothing.
            let acls = Vec::from_iter(rights.iter().map(|it| allow("ann", it.0, it.1, &it.2)));
            let all = Vec::from_iter(rights.iter().map(|it| allow("ann", All, it.1, &it.2)));
            guarded.admin.create_acls(&all).unwrap();
            for (right, acl) in rights.iter().zip(&acls) {
                let second_ways = second_ways(api, right)
                    .iter()
                    .map(|it| acl.clone().with_operation(*it as i8));
                let denials = Vec::from_iter(
                    second_ways
                        .chain([acl.clone()])
                        .map(|it| it.with_permission_type(DENY)),
                );
                guarded.admin.create_acls(&denials).unwrap();
                assert_lacks(&mut user, right);
                guarded.admin.delete_acls(&denials).unwrap();
            }
            guarded.admin.delete_acls(&all).unwrap();

            // The samples count their writes, so this also shows that no denied request had an effect.
            guarded.admin.create_acls(&acls).unwrap();
            let reply = ask(&mut user, &sample);
            let text = (sample.describe)(reply.clone());
            assert!(
                (sample.is_right)(reply) && !is_denial(&text),
                "{api:?} {text}"
            );
            guarded.admin.delete_acls(&acls).unwrap();
        }
    }
}

/// Other operations on the same resource that would do as well.
fn second_ways(api: ApiKey, right: &Right) -> &'static [Operation] {
    match (api, right.1) {
        (ApiKey::WriteTxnMarkers, _) => &[ClusterAction],
        (ApiKey::ListConfigResources, ResourceType::Topic) => &[DescribeConfigs],
        _ => &[],
    }
}
