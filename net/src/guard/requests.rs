//! The layout of each request that the broker decodes.
//!
//! A table lists the fields in the order of the library's `decode`, with every tagged field that
//! the library knows. Listing a request here also enrols it in the fuzz targets, and in the tests,
//! which hold the table against the library at each of its versions.

use kafka_protocol::messages;

use super::Guarded;
use super::layout::{
    BOOL, BYTES, FLOAT64, INT8, INT16, INT32, INT64, Layout, STRING, UUID, array, nullable_struct,
    one_struct, structs,
};

macro_rules! layouts {
    ($($request:ident, flexible since $version:literal: $fields:expr;)*) => {
        $(impl Guarded for messages::$request {
            const LAYOUT: Layout = Layout { flexible_since: $version, fields: &$fields };
        })*

        pub fn visit_each(visitor: &mut impl super::sample::Visitor) {
            $(visitor.visit::<messages::$request>();)*
        }
    };
}

layouts! {
    ProduceRequest, flexible since 9: [
        STRING, // transactional_id
        INT16,  // acks
        INT32,  // timeout_ms
        structs(&[
            STRING.until(12),         // name
            UUID.since(13),           // topic_id
            structs(&[INT32, BYTES]), // index, records
        ]),
    ];

    FetchRequest, flexible since 12: [
        INT32.until(14), // replica_id
        INT32,           // max_wait_ms
        INT32,           // min_bytes
        INT32,           // max_bytes
        INT8,            // isolation_level
        INT32.since(7),  // session_id
        INT32.since(7),  // session_epoch
        structs(&[
            STRING.until(12), // topic
            UUID.since(13),   // topic_id
            structs(&[
                INT32,                     // partition
                INT32.since(9),            // current_leader_epoch
                INT64,                     // fetch_offset
                INT32.since(12),           // last_fetched_epoch
                INT64.since(5),            // log_start_offset
                INT32,                     // partition_max_bytes
                UUID.tagged(0).since(17),  // replica_directory_id
                INT64.tagged(1).since(18), // high_watermark
            ]),
        ]),
        structs(&[STRING.until(12), UUID.since(13), array(&INT32)]).since(7), // forgotten_topics_data
        STRING.since(11),                                // rack_id
        STRING.tagged(0),                                // cluster_id
        one_struct(&[INT32, INT64]).tagged(1).since(15), // replica_state
    ];

    ListOffsetsRequest, flexible since 6: [
        INT32,         // replica_id
        INT8.since(2), // isolation_level
        structs(&[
            STRING,                                   // name
            structs(&[INT32, INT32.since(4), INT64]), // index, current_leader_epoch, timestamp
        ]),
        INT32.since(10), // timeout_ms
    ];

    DeleteRecordsRequest, flexible since 2: [
        structs(&[
            STRING,                   // name
            structs(&[INT32, INT64]), // partition_index, offset
        ]),
        INT32, // timeout_ms
    ];

    AddPartitionsToTxnRequest, flexible since 3: [
        structs(&[
            STRING, // transactional_id
            INT64,  // producer_id
            INT16,  // producer_epoch
            BOOL,   // verify_only
            structs(&[STRING, array(&INT32)]),
        ]).since(4),
        STRING.until(3), // transactional_id
        INT64.until(3),  // producer_id
        INT16.until(3),  // producer_epoch
        structs(&[STRING, array(&INT32)]).until(3),
    ];

    // transactional_id, producer_id, producer_epoch, group_id
    AddOffsetsToTxnRequest, flexible since 3: [STRING, INT64, INT16, STRING];

    // transactional_id, producer_id, producer_epoch, committed
    EndTxnRequest, flexible since 3: [STRING, INT64, INT16, BOOL];

    WriteTxnMarkersRequest, flexible since 1: [
        structs(&[
            INT64, // producer_id
            INT16, // producer_epoch
            BOOL,  // transaction_result
            structs(&[STRING, array(&INT32)]),
            INT32, // coordinator_epoch
        ]),
    ];

    TxnOffsetCommitRequest, flexible since 3: [
        STRING,          // transactional_id
        STRING,          // group_id
        INT64,           // producer_id
        INT16,           // producer_epoch
        INT32.since(3),  // generation_id
        STRING.since(3), // member_id
        STRING.since(3), // group_instance_id
        structs(&[
            STRING,                                           // name
            structs(&[INT32, INT64, INT32.since(2), STRING]), // index, offset, leader_epoch, metadata
        ]),
    ];

    DescribeProducersRequest, flexible since 0: [structs(&[STRING, array(&INT32)])];

    DescribeTransactionsRequest, flexible since 0: [array(&STRING)];

    ListTransactionsRequest, flexible since 0: [
        array(&STRING),  // state_filters
        array(&INT64),   // producer_id_filters
        INT64.since(1),  // duration_filter
        STRING.since(2), // transactional_id_pattern
    ];

    OffsetForLeaderEpochRequest, flexible since 4: [
        INT32.since(3), // replica_id
        structs(&[
            STRING,                          // topic
            structs(&[INT32, INT32, INT32]), // partition, current_leader_epoch, leader_epoch
        ]),
    ];

    ApiVersionsRequest, flexible since 3: [
        STRING.since(3), // client_software_name
        STRING.since(3), // client_software_version
    ];

    MetadataRequest, flexible since 9: [
        structs(&[UUID.since(10), STRING]), // topic_id, name
        BOOL.since(4),                      // allow_auto_topic_creation
        BOOL.since(8).until(10),            // include_cluster_authorized_operations
        BOOL.since(8),                      // include_topic_authorized_operations
    ];

    DescribeClusterRequest, flexible since 0: [
        BOOL,          // include_cluster_authorized_operations
        INT8.since(1), // endpoint_type
        BOOL.since(2), // include_fenced_brokers
    ];

    DescribeTopicPartitionsRequest, flexible since 0: [
        structs(&[STRING]),                // name
        INT32,                             // response_partition_limit
        nullable_struct(&[STRING, INT32]), // cursor
    ];

    CreateTopicsRequest, flexible since 5: [
        structs(&[
            STRING,                           // name
            INT32,                            // num_partitions
            INT16,                            // replication_factor
            structs(&[INT32, array(&INT32)]), // assignments
            structs(&[STRING, STRING]),       // configs
        ]),
        INT32, // timeout_ms
        BOOL,  // validate_only
    ];

    DeleteTopicsRequest, flexible since 4: [
        structs(&[STRING, UUID]).since(6), // name, topic_id
        array(&STRING).until(5),           // topic_names
        INT32,                             // timeout_ms
    ];

    DescribeConfigsRequest, flexible since 4: [
        structs(&[INT8, STRING, array(&STRING)]), // resource_type, resource_name, keys
        BOOL,                                     // include_synonyms
        BOOL.since(3),                            // include_documentation
    ];

    ListPartitionReassignmentsRequest, flexible since 0: [
        INT32,                             // timeout_ms
        structs(&[STRING, array(&INT32)]), // name, partition_indexes
    ];

    AlterPartitionReassignmentsRequest, flexible since 0: [
        INT32,         // timeout_ms
        BOOL.since(1), // allow_replication_factor_change
        structs(&[
            STRING,                           // name
            structs(&[INT32, array(&INT32)]), // partition_index, replicas
        ]),
    ];

    ElectLeadersRequest, flexible since 2: [
        INT8.since(1),                     // election_type
        structs(&[STRING, array(&INT32)]), // topic, partitions
        INT32,                             // timeout_ms
    ];

    CreatePartitionsRequest, flexible since 2: [
        structs(&[STRING, INT32, structs(&[array(&INT32)])]), // name, count, assignments
        INT32,                                                // timeout_ms
        BOOL,                                                 // validate_only
    ];

    AlterConfigsRequest, flexible since 2: [
        structs(&[
            INT8,                       // resource_type
            STRING,                     // resource_name
            structs(&[STRING, STRING]), // name, value
        ]),
        BOOL, // validate_only
    ];

    ListConfigResourcesRequest, flexible since 0: [
        array(&INT8).since(1), // resource_types
    ];

    IncrementalAlterConfigsRequest, flexible since 1: [
        structs(&[
            INT8,                             // resource_type
            STRING,                           // resource_name
            structs(&[STRING, INT8, STRING]), // name, config_operation, value
        ]),
        BOOL, // validate_only
    ];

    AlterReplicaLogDirsRequest, flexible since 2: [
        structs(&[
            STRING,                            // path
            structs(&[STRING, array(&INT32)]), // name, partitions
        ]),
    ];

    DescribeLogDirsRequest, flexible since 2: [
        structs(&[STRING, array(&INT32)]), // topic, partitions
    ];

    DescribeQuorumRequest, flexible since 0: [
        structs(&[STRING, structs(&[INT32])]), // topic_name, partitions
    ];

    UnregisterBrokerRequest, flexible since 0: [
        INT32, // broker_id
    ];

    AddRaftVoterRequest, flexible since 0: [
        STRING,                            // cluster_id
        INT32,                             // timeout_ms
        INT32,                             // voter_id
        UUID,                              // voter_directory_id
        structs(&[STRING, STRING, INT16]), // listeners
    ];

    RemoveRaftVoterRequest, flexible since 0: [
        STRING, // cluster_id
        INT32,  // voter_id
        UUID,   // voter_directory_id
    ];

    FindCoordinatorRequest, flexible since 3: [
        STRING.until(3),         // key
        INT8.since(1),           // key_type
        array(&STRING).since(4), // coordinator_keys
    ];

    JoinGroupRequest, flexible since 6: [
        STRING,                    // group_id
        INT32,                     // session_timeout_ms
        INT32.since(1),            // rebalance_timeout_ms
        STRING,                    // member_id
        STRING.since(5),           // group_instance_id
        STRING,                    // protocol_type
        structs(&[STRING, BYTES]), // name, metadata
        STRING.since(8),           // reason
    ];

    SyncGroupRequest, flexible since 4: [
        STRING,                    // group_id
        INT32,                     // generation_id
        STRING,                    // member_id
        STRING.since(3),           // group_instance_id
        STRING.since(5),           // protocol_type
        STRING.since(5),           // protocol_name
        structs(&[STRING, BYTES]), // member_id, assignment
    ];

    HeartbeatRequest, flexible since 4: [
        STRING,          // group_id
        INT32,           // generation_id
        STRING,          // member_id
        STRING.since(3), // group_instance_id
    ];

    LeaveGroupRequest, flexible since 4: [
        STRING,                                               // group_id
        STRING.until(2),                                      // member_id
        structs(&[STRING, STRING, STRING.since(5)]).since(3), // member_id, group_instance_id, reason
    ];

    ConsumerGroupHeartbeatRequest, flexible since 0: [
        STRING,                          // group_id
        STRING,                          // member_id
        INT32,                           // member_epoch
        STRING,                          // instance_id
        STRING,                          // rack_id
        INT32,                           // rebalance_timeout_ms
        array(&STRING),                  // subscribed_topic_names
        STRING.since(1),                 // subscribed_topic_regex
        STRING,                          // server_assignor
        structs(&[UUID, array(&INT32)]), // topic_id, partitions
    ];

    OffsetCommitRequest, flexible since 8: [
        STRING,          // group_id
        INT32,           // generation_id_or_member_epoch
        STRING,          // member_id
        STRING.since(7), // group_instance_id
        INT64.until(4),  // retention_time_ms
        structs(&[
            STRING,                                           // name
            structs(&[INT32, INT64, INT32.since(6), STRING]), // index, offset, leader_epoch, metadata
        ]),
    ];

    OffsetFetchRequest, flexible since 6: [
        STRING.until(7),                            // group_id
        structs(&[STRING, array(&INT32)]).until(7), // name, partition_indexes
        structs(&[
            STRING,                            // group_id
            STRING.since(9),                   // member_id
            INT32.since(9),                    // member_epoch
            structs(&[STRING, array(&INT32)]), // name, partition_indexes
        ]).since(8),
        BOOL.since(7), // require_stable
    ];

    OffsetDeleteRequest, flexible since 1: [
        STRING,                                // group_id
        structs(&[STRING, structs(&[INT32])]), // name, partitions
    ];

    ListGroupsRequest, flexible since 3: [
        array(&STRING).since(4), // states_filter
        array(&STRING).since(5), // types_filter
    ];

    DescribeGroupsRequest, flexible since 5: [
        array(&STRING), // groups
        BOOL.since(3),  // include_authorized_operations
    ];

    ConsumerGroupDescribeRequest, flexible since 0: [
        array(&STRING), // group_ids
        BOOL,           // include_authorized_operations
    ];

    DeleteGroupsRequest, flexible since 2: [
        array(&STRING), // groups_names
    ];

    // mechanism. No version is flexible.
    SaslHandshakeRequest, flexible since 2: [STRING];

    // auth_bytes
    SaslAuthenticateRequest, flexible since 2: [BYTES];

    // resource_type, resource_name, pattern_type, principal, host, operation, permission_type
    DescribeAclsRequest, flexible since 2: [INT8, STRING, INT8, STRING, STRING, INT8, INT8];
    CreateAclsRequest, flexible since 2: [structs(&[INT8, STRING, INT8, STRING, STRING, INT8, INT8])];
    DeleteAclsRequest, flexible since 2: [structs(&[INT8, STRING, INT8, STRING, STRING, INT8, INT8])];

    DescribeUserScramCredentialsRequest, flexible since 0: [structs(&[STRING])];

    AlterUserScramCredentialsRequest, flexible since 0: [
        structs(&[STRING, INT8]),                      // name, mechanism
        structs(&[STRING, INT8, INT32, BYTES, BYTES]), // and iterations, salt, salted_password
    ];

    DescribeClientQuotasRequest, flexible since 1: [
        structs(&[STRING, INT8, STRING]), // entity_type, match_type, match
        BOOL,                             // strict
    ];

    AlterClientQuotasRequest, flexible since 1: [
        structs(&[
            structs(&[STRING, STRING]),        // entity_type, entity_name
            structs(&[STRING, FLOAT64, BOOL]), // key, value, remove
        ]),
        BOOL, // validate_only
    ];

    InitProducerIdRequest, flexible since 2: [
        STRING,         // transactional_id
        INT32,          // transaction_timeout_ms
        INT64.since(3), // producer_id
        INT16.since(3), // producer_epoch
    ];
}
