//! Where each response keeps its error codes, so that they can be counted.

use kafka_protocol::messages::*;

pub trait ErrorCodes {
    /// With the zeroes that mean no error.
    fn error_codes(&self) -> impl Iterator<Item = i16>;
}

/// Follows a path of arrays to a field of their elements.
macro_rules! at {
    ($value:ident, $field:ident) => { std::iter::once($value.$field) };
    ($value:ident, $array:ident $($rest:ident)+) => {
        $value.$array.iter().flat_map(|element| at!(element, $($rest)+))
    };
}

macro_rules! error_codes {
    ($($response:ident: $($($field:ident).+),+;)*) => {$(
        impl ErrorCodes for $response {
            fn error_codes(&self) -> impl Iterator<Item = i16> {
                std::iter::empty()$(.chain(at!(self, $($field)+)))+
            }
        }
    )*};
}

error_codes! {
    ListOffsetsResponse: topics.partitions.error_code;
    MetadataResponse: error_code, topics.error_code, topics.partitions.error_code;
    FindCoordinatorResponse: error_code, coordinators.error_code;
    CreateTopicsResponse: topics.error_code;
    DeleteTopicsResponse: responses.error_code;
    DeleteRecordsResponse: topics.partitions.error_code;
    InitProducerIdResponse: error_code;
    OffsetForLeaderEpochResponse: topics.partitions.error_code;
    AddPartitionsToTxnResponse: error_code,
        results_by_topic_v3_and_below.results_by_partition.partition_error_code,
        results_by_transaction.topic_results.results_by_partition.partition_error_code;
    AddOffsetsToTxnResponse: error_code;
    EndTxnResponse: error_code;
    WriteTxnMarkersResponse: markers.topics.partitions.error_code;
    DescribeConfigsResponse: results.error_code;
    AlterConfigsResponse: responses.error_code;
    AlterReplicaLogDirsResponse: results.partitions.error_code;
    DescribeLogDirsResponse: error_code, results.error_code;
    CreatePartitionsResponse: results.error_code;
    ElectLeadersResponse: error_code, replica_election_results.partition_result.error_code;
    IncrementalAlterConfigsResponse: responses.error_code;
    AlterPartitionReassignmentsResponse: error_code, responses.partitions.error_code;
    ListPartitionReassignmentsResponse: error_code;
    DescribeQuorumResponse: error_code, topics.partitions.error_code;
    DescribeClusterResponse: error_code;
    DescribeProducersResponse: topics.partitions.error_code;
    UnregisterBrokerResponse: error_code;
    DescribeTransactionsResponse: transaction_states.error_code;
    ListTransactionsResponse: error_code;
    ListConfigResourcesResponse: error_code;
    DescribeTopicPartitionsResponse: topics.error_code, topics.partitions.error_code;
    AddRaftVoterResponse: error_code;
    RemoveRaftVoterResponse: error_code;
    SaslHandshakeResponse: error_code;
    SaslAuthenticateResponse: error_code;
    DescribeAclsResponse: error_code;
    CreateAclsResponse: results.error_code;
    DeleteAclsResponse: filter_results.error_code;
    DescribeClientQuotasResponse: error_code;
    AlterClientQuotasResponse: entries.error_code;
    DescribeUserScramCredentialsResponse: error_code, results.error_code;
    AlterUserScramCredentialsResponse: results.error_code;
    OffsetCommitResponse: topics.partitions.error_code;
    OffsetFetchResponse: error_code,
        topics.partitions.error_code,
        groups.error_code,
        groups.topics.partitions.error_code;
    JoinGroupResponse: error_code;
    HeartbeatResponse: error_code;
    LeaveGroupResponse: error_code, members.error_code;
    SyncGroupResponse: error_code;
    DescribeGroupsResponse: groups.error_code;
    ListGroupsResponse: error_code;
    TxnOffsetCommitResponse: topics.partitions.error_code;
    DeleteGroupsResponse: results.error_code;
    OffsetDeleteResponse: error_code, topics.partitions.error_code;
    ConsumerGroupHeartbeatResponse: error_code;
    ConsumerGroupDescribeResponse: groups.error_code;
}
