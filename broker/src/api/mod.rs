//! The Kafka APIs, one file each. One table here drives both dispatch and ApiVersions.

mod access;
mod add_raft_voter;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
mod alterations;
mod api_versions;
mod auto_creation;
pub mod cluster;
mod config_resources;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_log_dirs;
mod describe_quorum;
mod describe_topic_partitions;
mod elect_leaders;
mod error_codes;
#[cfg(test)]
mod fake;
pub mod fetch;
mod find_coordinator;
mod groups;
mod incremental_alter_configs;
mod init_producer_id;
mod large_replies;
mod leader_hints;
mod list_config_resources;
pub mod list_offsets;
mod list_partition_reassignments;
mod listing;
mod metadata;
mod offset_for_leader_epoch;
mod patience;
pub mod produce;
mod quorum;
mod refusal;
mod remove_raft_voter;
mod request;
mod scatter;
#[cfg(test)]
mod scene;
mod transactions;
mod unregister_broker;
mod verdicts;

use dhara_net::budget::Permit;
use dhara_net::server::{Reply, Socket};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::VersionRange;

use self::access::{
    alter_client_quotas, alter_user_scram_credentials, create_acls, delete_acls, describe_acls,
    describe_client_quotas, describe_user_scram_credentials, sasl_authenticate, sasl_handshake,
};
use self::error_codes::ErrorCodes;
pub use self::request::{Fault, Request};
use self::transactions::{
    add_offsets_to_txn, add_partitions_to_txn, describe_producers, describe_transactions, end_txn,
    list_transactions, write_txn_markers,
};
use crate::shard::{Backoff, Visit};

/// Most replies fit in this, and need not grow to it.
const SMALL_REPLY_BYTES: usize = 128;

macro_rules! apis {
    (own: [$($own_key:ident => $own:ident),*], plain: [$($key:ident => $module:ident),*], groups: [$($group_key:ident => $group:ident),*]) => {
        /// Every API that is served, with its versions.
        const SERVED: &[(ApiKey, VersionRange)] =
            &[
                $((ApiKey::$own_key, $own::VERSIONS),)*
                $((ApiKey::$key, $module::VERSIONS),)*
                $((ApiKey::$group_key, groups::$group::VERSIONS),)*
            ];

        /// Answers a request whose handler takes it decoded and gives a response to encode.
        async fn answer_plainly(visit: &Visit, request: Request, socket: &Socket) -> Result<(Reply, Permit), Fault> {
            let mut reply = Reply::default();
            reply.fields.reserve(SMALL_REPLY_BYTES);
            let mut permit = match request.envelope.api {
                $(ApiKey::$key => {
                    let (body, permit) = request.decode(visit).await?;
                    // Boxed, so that the frequent small requests do not carry its state.
                    let response = Box::pin($module::handle(visit, body, request.envelope.version)).await;
                    visit.count_errors(ApiKey::$key, response.error_codes());
                    request.envelope.encode(&response, &mut reply)?;
                    permit
                })*
                $(ApiKey::$group_key => {
                    let ((body, permit), envelope) = (request.decode(visit).await?, request.envelope.clone());
                    let asker = groups::Asker { visit, socket, request, permit, backoff: Backoff::start() };
                    let response = groups::$group::handle(asker, body).await;
                    visit.count_errors(ApiKey::$group_key, response.error_codes());
                    envelope.encode(&response, &mut reply)?;
                    visit.budgets.work.take(0)
                })*
                other => unreachable!("{other:?} has a handler of its own"),
            };
            permit.overdraw(reply.fields.capacity());
            Ok((reply, permit))
        }
    };
}

apis! {
    own: [Produce => produce, Fetch => fetch, ApiVersions => api_versions],
    plain: [
        ListOffsets => list_offsets,
        Metadata => metadata,
        FindCoordinator => find_coordinator,
        CreateTopics => create_topics,
        DeleteTopics => delete_topics,
        DeleteRecords => delete_records,
        InitProducerId => init_producer_id,
        OffsetForLeaderEpoch => offset_for_leader_epoch,
        AddPartitionsToTxn => add_partitions_to_txn,
        AddOffsetsToTxn => add_offsets_to_txn,
        EndTxn => end_txn,
        WriteTxnMarkers => write_txn_markers,
        DescribeConfigs => describe_configs,
        AlterConfigs => alter_configs,
        AlterReplicaLogDirs => alter_replica_log_dirs,
        DescribeLogDirs => describe_log_dirs,
        CreatePartitions => create_partitions,
        ElectLeaders => elect_leaders,
        IncrementalAlterConfigs => incremental_alter_configs,
        AlterPartitionReassignments => alter_partition_reassignments,
        ListPartitionReassignments => list_partition_reassignments,
        DescribeQuorum => describe_quorum,
        DescribeCluster => describe_cluster,
        DescribeProducers => describe_producers,
        UnregisterBroker => unregister_broker,
        DescribeTransactions => describe_transactions,
        ListTransactions => list_transactions,
        ListConfigResources => list_config_resources,
        DescribeTopicPartitions => describe_topic_partitions,
        AddRaftVoter => add_raft_voter,
        RemoveRaftVoter => remove_raft_voter,
        SaslHandshake => sasl_handshake,
        SaslAuthenticate => sasl_authenticate,
        DescribeAcls => describe_acls,
        CreateAcls => create_acls,
        DeleteAcls => delete_acls,
        DescribeClientQuotas => describe_client_quotas,
        AlterClientQuotas => alter_client_quotas,
        DescribeUserScramCredentials => describe_user_scram_credentials,
        AlterUserScramCredentials => alter_user_scram_credentials
    ],
    groups: [
        OffsetCommit => offset_commit,
        OffsetFetch => offset_fetch,
        JoinGroup => join_group,
        Heartbeat => heartbeat,
        LeaveGroup => leave_group,
        SyncGroup => sync_group,
        DescribeGroups => describe_groups,
        ListGroups => list_groups,
        TxnOffsetCommit => txn_offset_commit,
        DeleteGroups => delete_groups,
        OffsetDelete => offset_delete,
        ConsumerGroupHeartbeat => consumer_group_heartbeat,
        ConsumerGroupDescribe => consumer_group_describe
    ]
}

/// Answers any request but Produce. The permits are for the reply's memory, until it is sent.
pub async fn answer(
    visit: &Visit,
    request: Request,
    socket: &Socket,
) -> Result<(Reply, Vec<Permit>), Fault> {
    match request.envelope.api {
        ApiKey::Fetch => Box::pin(fetch::answer(visit, request, socket)).await,
        ApiKey::ApiVersions => Ok((api_versions::answer(visit, request).await?, Vec::new())),
        _ => {
            let _turn = large_replies::take_turn(visit, &request).await?;
            let (reply, permit) = answer_plainly(visit, request, socket).await?;
            Ok((reply, vec![permit]))
        }
    }
}
