//! Metadata, v0-13.
//!
//! A topic is listed once however often it is asked for, so a reply is at most the cluster's
//! metadata and an error for each name in the request.
//!
//! Kafka answers UNKNOWN_TOPIC_OR_PARTITION while it auto-creates a topic. We wait and list it,
//! which spares the client a backoff. If the controller is slow or has no quorum, the topic gets
//! LEADER_NOT_AVAILABLE, and the client asks again.

use std::collections::BTreeSet;
use std::sync::Arc;

use dhara_replication::controller::{Layout, MAX_PARTITIONS_PER_COMMAND, NewTopic, Refusal};
use dhara_replication::metadata::{Image, NO_LEADER, Operation, Topic, check_topic_name};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use kafka_protocol::protocol::VersionRange;
use uuid::Uuid;

use super::cluster::Cluster;
use super::create_topics::{METADATA_TOPIC, may_create};
use super::{auto_creation, listing};
use crate::access::On;

pub const VERSIONS: VersionRange = VersionRange { min: 0, max: 13 };

/// The most topics that one request auto-creates. The client's retry creates the next ones.
const MAX_AUTO_CREATED: usize = 1000;

/// The topics that a request asks for, without repeats.
enum Wanted {
    All,
    Names(BTreeSet<TopicName>),
    Ids(BTreeSet<Uuid>),
}

pub async fn handle(
    cluster: &impl Cluster,
    request: MetadataRequest,
    version: i16,
) -> MetadataResponse {
    let asked = request.topics.as_deref();
    let Some(wanted) = wanted(asked, version) else {
        return invalid(asked.unwrap_or_default());
    };
    let (mut denied, mut unsettled) = (BTreeSet::new(), BTreeSet::new());
    if let Wanted::Names(names) = &wanted {
        let creates = request.allow_auto_topic_creation && cluster.settings().auto_create_topics;
        denied = names
            .iter()
            .filter(|name| !is_allowed(cluster, name, creates))
            .cloned()
            .collect();
        if creates {
            unsettled = auto_create(cluster, names.difference(&denied)).await;
        }
    }

    let (image, entrance) = (&cluster.image(), cluster.entrance());
    let (mut brokers, mut unreachable) = (Vec::new(), Vec::new());
    for node in image.brokers().map(|broker| &broker.profile) {
        match entrance.address_of(image, node.id) {
            _ if !listing::is_listed(image, node.id) => {}
            Some((host, port)) => brokers.push(
                MetadataResponseBroker::default()
                    .with_node_id(node.id.into())
                    .with_host(host.to_owned().into())
                    .with_port(port.into())
                    .with_rack(node.rack.clone().map(Into::into)),
            ),
            None => unreachable.push(node.id),
        }
    }
    let listed = |topic: &Arc<Topic>| listed(image, topic, &unreachable, version);
    let mut topics: Vec<_> = match wanted {
        Wanted::All => {
            let is_shown =
                |topic: &&Arc<Topic>| cluster.may(Operation::Describe, On::Topic(&topic.name));
            image.topics().filter(is_shown).map(listed).collect()
        }
        Wanted::Names(names) => {
            let by_name = |name: TopicName| match image.topic_by_name(&name) {
                _ if denied.contains(&name) => {
                    missing(ResponseError::TopicAuthorizationFailed, name).with_is_internal(false)
                }
                Some(topic) => listed(topic),
                None if unsettled.contains(&name) => {
                    missing(ResponseError::LeaderNotAvailable, name)
                }
                None => missing(listing::missing_topic_error(&name), name),
            };
            names.into_iter().map(by_name).collect()
        }
        Wanted::Ids(ids) => {
            let find = |id| {
                let topic = image.topic_by_id(id).ok_or(ResponseError::UnknownTopicId)?;
                cluster
                    .check(Operation::Describe, On::Topic(&topic.name))
                    .map(|()| listed(topic))
            };
            ids.into_iter()
                .map(|id| find(id).unwrap_or_else(|error| missing_id(error, id)))
                .collect()
        }
    };
    if request.include_topic_authorized_operations {
        let is_told = |topic: &&mut MetadataResponseTopic| {
            topic.error_code != ResponseError::TopicAuthorizationFailed.code()
        };
        for topic in topics.iter_mut().filter(is_told) {
            if let Some(name) = &topic.name {
                topic.topic_authorized_operations = cluster.operations(On::Topic(name));
            }
        }
    }
    let mut response = MetadataResponse::default()
        .with_brokers(brokers)
        .with_cluster_id(Some(listing::cluster_id(image)))
        .with_controller_id(listing::controller_id(image, cluster.node_id()))
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = listing::cluster_operations(cluster);
    }
    response
}

/// Whether the client may hear of a topic, and have it made if that is due.
fn is_allowed(cluster: &impl Cluster, name: &str, creates: bool) -> bool {
    cluster.check(Operation::Describe, On::Topic(name)).is_ok()
        && (!creates
            || cluster.image().topic_by_name(name).is_some()
            || may_create(cluster, name).is_ok())
}

/// `None` if the request names a topic in a way that its version does not allow.
fn wanted(asked: Option<&[MetadataRequestTopic]>, version: i16) -> Option<Wanted> {
    // v0 has no null, and an empty list stands for it.
    let Some(asked) = asked.filter(|asked| version > 0 || !asked.is_empty()) else {
        return Some(Wanted::All);
    };
    let ids: BTreeSet<_> = asked
        .iter()
        .map(|topic| topic.topic_id)
        .filter(|id| !id.is_nil())
        .collect();
    if ids.is_empty() {
        asked
            .iter()
            .map(|topic| topic.name.clone())
            .collect::<Option<_>>()
            .map(Wanted::Names)
    } else {
        // v10 and v11 have the field but not the feature. One id makes Kafka ignore every name.
        (version >= 12).then_some(Wanted::Ids(ids))
    }
}

fn invalid(asked: &[MetadataRequestTopic]) -> MetadataResponse {
    let code = ResponseError::InvalidRequest.code();
    let topics = asked.iter().map(|topic| {
        MetadataResponseTopic::default()
            .with_error_code(code)
            .with_name(Some(topic.name.clone().unwrap_or_default()))
            .with_topic_id(topic.topic_id)
    });
    MetadataResponse::default()
        .with_error_code(code)
        .with_topics(topics.collect())
}

/// Returns the names on which the controller gave no ruling.
async fn auto_create(
    cluster: &impl Cluster,
    names: impl Iterator<Item = &TopicName>,
) -> BTreeSet<TopicName> {
    let (image, settings) = (cluster.image(), cluster.settings());
    let layout = Layout::Counts {
        partitions: settings.num_partitions,
        replication_factor: settings.default_replication_factor,
    };
    let most =
        (MAX_PARTITIONS_PER_COMMAND / settings.num_partitions as usize).clamp(1, MAX_AUTO_CREATED);
    let missing: BTreeSet<_> = names
        .filter(|name| image.topic_by_name(name).is_none() && check_topic_name(name).is_ok())
        // The coordinators' topics need settings of their own.
        .filter(|name| !Topic::is_internal_name(name) && name.as_str() != METADATA_TOPIC)
        .take(most)
        .cloned()
        .collect();
    drop(image);
    if missing.is_empty() {
        return missing;
    }
    let topics = missing.iter().map(|name| NewTopic {
        name: name.to_string(),
        layout: layout.clone(),
        overrides: Default::default(),
    });
    match auto_creation::create(cluster, topics.collect()).await {
        Err(Refusal::NoQuorum | Refusal::Unknown | Refusal::Busy) => missing,
        _ => BTreeSet::new(),
    }
}

fn missing(error: ResponseError, name: TopicName) -> MetadataResponseTopic {
    MetadataResponseTopic::default()
        .with_error_code(error.code())
        .with_is_internal(Topic::is_internal_name(&name))
        .with_name(Some(name))
}

fn missing_id(error: ResponseError, id: Uuid) -> MetadataResponseTopic {
    MetadataResponseTopic::default()
        .with_error_code(error.code())
        .with_name(None)
        .with_topic_id(id)
}

/// The `unreachable` nodes have no listener like the client's.
fn listed(
    image: &Image,
    topic: &Topic,
    unreachable: &[i32],
    version: i16,
) -> MetadataResponseTopic {
    let partitions = topic.partitions.iter().zip(0..).map(|(partition, index)| {
        let mut listed = MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(partition.leader.into())
            .with_leader_epoch(partition.leader_epoch)
            .with_replica_nodes(listing::broker_ids(&partition.replicas))
            .with_isr_nodes(listing::broker_ids(&partition.isr))
            .with_offline_replicas(listing::offline_replicas(image, partition));
        // Clients of v0 expect to find every replica among the brokers.
        if version == 0 && !listed.offline_replicas.is_empty() {
            listed
                .replica_nodes
                .retain(|node| !listed.offline_replicas.contains(node));
            listed.error_code = ResponseError::ReplicaNotAvailable.code();
        }
        if partition.leader == NO_LEADER {
            listed.error_code = ResponseError::LeaderNotAvailable.code();
        } else if unreachable.contains(&partition.leader) {
            listed.leader_id = NO_LEADER.into();
            listed.error_code = match version {
                ..6 => ResponseError::LeaderNotAvailable.code(),
                _ => ResponseError::ListenerNotFound.code(),
            };
        }
        listed
    });
    MetadataResponseTopic::default()
        .with_name(Some(listing::topic_name(&topic.name)))
        .with_topic_id(topic.id)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}

#[cfg(test)]
mod tests {
    use dhara_replication::metadata::Liveness;

    use super::*;
    use crate::api::fake::{FakeCluster, name, versions};
    use crate::api::listing::node_ids;
    use crate::api::scene::{Scripted, four_nodes};

    fn asking(names: &[&str]) -> MetadataRequest {
        let topics = names
            .iter()
            .map(|n| MetadataRequestTopic::default().with_name(Some(name(n))));
        MetadataRequest::default().with_topics(Some(topics.collect()))
    }

    /// Each topic as `name:error:partitions`.
    fn summary(response: &MetadataResponse) -> String {
        let topics = response.topics.iter().map(|topic| {
            let name = topic.name.as_ref().map_or("null", |name| name.as_str());
            format!("{name}:{}:{}", topic.error_code, topic.partitions.len())
        });
        topics.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn every_version_lists_creates_and_refuses() {
        for version in versions::<MetadataRequest>(VERSIONS) {
            let cluster = FakeCluster::new(&[("num.partitions", "3")]).with_topic("a.b", 2);
            let request = asking(&["a.b", "new", "a.b", "a_b", "x y", "__consumer_offsets"])
                .with_include_topic_authorized_operations(version >= 8)
                .with_include_cluster_authorized_operations((8..=10).contains(&version));
            let response = cluster.call(handle, request, version);
            assert_eq!(
                summary(&response),
                "__consumer_offsets:3:0 a.b:0:2 a_b:3:0 new:0:3 x y:17:0"
            );
            assert_eq!(
                (response.brokers[0].host.as_str(), response.brokers[0].port),
                ("host", 9092)
            );

            let topic = &response.topics[1];
            assert_eq!(topic.partitions[1].isr_nodes, [cluster.node_id()]);
            assert_eq!(
                topic.partitions[1].leader_epoch,
                if version >= 7 { 0 } else { -1 }
            );
            assert_eq!(topic.topic_id == cluster.topic_id("a.b"), version >= 10);
            assert_eq!(topic.topic_authorized_operations == 3576, version >= 8);
            assert_eq!(
                response.cluster_authorized_operations == 8096,
                (8..=10).contains(&version)
            );
        }
    }

    #[test]
    fn null_empty_and_ids_mean_what_they_do_in_kafka() {
        let cluster = FakeCluster::new(&[]).with_topic("a", 1).with_topic("b", 1);
        let with_id = |id| {
            let mut request = asking(&["a"]);
            let topic = MetadataRequestTopic::default()
                .with_name(None)
                .with_topic_id(id);
            request
                .topics
                .as_mut()
                .unwrap()
                .extend([topic.clone(), topic]);
            request
        };
        for (request, version, expected) in [
            (asking(&[]), 0, "a:0:1 b:0:1"),
            (asking(&[]), 1, ""),
            (asking(&[]).with_topics(None), 1, "a:0:1 b:0:1"),
            (
                asking(&["c"]).with_allow_auto_topic_creation(false),
                4,
                "c:3:0",
            ),
            (with_id(cluster.topic_id("b")), 12, "b:0:1"),
            (with_id(Uuid::max()), 12, "null:100:0"),
            (with_id(Uuid::max()), 11, "a:42:0 :42:0 :42:0"),
            (with_id(Uuid::nil()), 13, "a:42:0 :42:0 :42:0"),
        ] {
            assert_eq!(summary(&cluster.call(handle, request, version)), expected);
        }
    }

    #[test]
    fn auto_creation_keeps_to_its_limits() {
        let names: Vec<_> = (0..=MAX_AUTO_CREATED).map(|n| n.to_string()).collect();
        let request = asking(&names.iter().map(String::as_str).collect::<Vec<_>>());
        for (setting, created) in [
            (("num.partitions", "1"), MAX_AUTO_CREATED),
            (("num.partitions", "4000"), 2),
            (("num.partitions", "10000"), 0),
            (("default.replication.factor", "3"), 0),
            (("auto.create.topics.enable", "false"), 0),
        ] {
            let response = FakeCluster::new(&[setting]).call(handle, request.clone(), 12);
            let unknown = response
                .topics
                .iter()
                .filter(|topic| topic.error_code == 3)
                .count();
            assert_eq!(names.len() - unknown, created, "{setting:?}");
        }
    }

    #[test]
    fn auto_creation_does_not_wait_for_a_quorum() {
        for cluster in [Scripted::silent(), Scripted::refusing(Refusal::NoQuorum)] {
            let response = cluster.call(handle, asking(&["t", "new", "__consumer_offsets"]));
            assert_eq!(summary(&response), "__consumer_offsets:3:0 new:5:0 t:0:1");
        }
    }

    #[test]
    fn every_version_leaves_out_fenced_brokers() {
        let cluster = four_nodes()
            .with_replicas("t", &[&[7]])
            .with_replicas("u", &[&[7, 8]]);
        cluster.fence(7);
        for version in versions::<MetadataRequest>(VERSIONS) {
            let response = cluster.call(handle, asking(&["t", "u"]), version);
            assert_eq!(
                Vec::from_iter(response.brokers.iter().map(|b| b.node_id)),
                [5, 6, 8]
            );
            assert_eq!(
                response.brokers[1].rack.as_deref(),
                (version > 0).then_some("r6")
            );
            let [leaderless, short] = [0, 1].map(|n| &response.topics[n].partitions[0]);
            assert_eq!((leaderless.error_code, leaderless.leader_id.0), (5, -1));
            let expected = if version == 0 {
                (9, vec![8])
            } else {
                (0, vec![7, 8])
            };
            assert_eq!((short.error_code, node_ids(&short.replica_nodes)), expected);
            assert_eq!(short.offline_replicas == [7], version >= 5);
        }
    }

    #[test]
    fn the_controller_is_a_broker_that_is_staying() {
        let cluster = four_nodes();
        let controller = || cluster.call(handle, asking(&[]), 12).controller_id.0;
        assert_eq!(controller(), 5);
        assert_eq!(listing::controller_id(&cluster.image(), 7), 7);
        cluster.set_liveness(7, Liveness::Stopping);
        cluster.fence(8);
        let image = cluster.image();
        assert_eq!(
            [7, 8, 9].map(|node| listing::controller_id(&image, node)),
            [5; 3]
        );
    }
}
