//! The layout of each reply that our tools decode.
//!
//! The library believes a broker's array lengths as readily as a client's. A tool that calls a
//! further API whose reply has arrays must list it here.

use kafka_protocol::messages::ApiKey;

use super::layout::{
    BOOL, BYTES, FLOAT64, Field, INT8, INT16, INT32, INT64, Layout, STRING, UUID, array,
    nullable_struct, one_struct, structs,
};
use super::{DecodeError, walk};

/// Enough for a million partitions of three replicas each.
const MAX_ELEMENTS: usize = 8_000_000;

/// Checks that every length in the body of a reply is backed by bytes, if its layout is known.
pub(crate) fn check(api_key: i16, version: i16, body: &[u8]) -> Result<(), String> {
    let Some(layout) = layout_of(api_key) else {
        return Ok(());
    };
    match walk::walk(layout, body, version, MAX_ELEMENTS) {
        Ok(_) => Ok(()),
        // These two call the body a request.
        Err(DecodeError::Truncated { at, .. }) => Err(format!("it is cut short at byte {at}")),
        Err(DecodeError::TooManyElements { limit }) => {
            Err(format!("it claims more than {limit} elements"))
        }
        Err(other) => Err(other.to_string()),
    }
}

pub(super) fn layout_of(api_key: i16) -> Option<&'static Layout> {
    Some(match ApiKey::try_from(api_key).ok()? {
        ApiKey::Produce => &PRODUCE,
        ApiKey::Fetch => &FETCH,
        ApiKey::ListOffsets => &LIST_OFFSETS,
        ApiKey::Metadata => &METADATA,
        ApiKey::ApiVersions => &API_VERSIONS,
        ApiKey::CreateTopics => &CREATE_TOPICS,
        ApiKey::DeleteTopics => &DELETE_TOPICS,
        ApiKey::DescribeCluster => &DESCRIBE_CLUSTER,
        ApiKey::DescribeConfigs => &DESCRIBE_CONFIGS,
        ApiKey::DescribeLogDirs => &DESCRIBE_LOG_DIRS,
        ApiKey::IncrementalAlterConfigs => &INCREMENTAL_ALTER_CONFIGS,
        ApiKey::ListPartitionReassignments => &LIST_PARTITION_REASSIGNMENTS,
        ApiKey::DescribeQuorum => &DESCRIBE_QUORUM,
        ApiKey::FindCoordinator => &FIND_COORDINATOR,
        ApiKey::JoinGroup => &JOIN_GROUP,
        ApiKey::LeaveGroup => &LEAVE_GROUP,
        ApiKey::ConsumerGroupHeartbeat => &CONSUMER_GROUP_HEARTBEAT,
        ApiKey::OffsetCommit => &OFFSET_COMMIT,
        ApiKey::OffsetFetch => &OFFSET_FETCH,
        ApiKey::AddPartitionsToTxn => &ADD_PARTITIONS_TO_TXN,
        ApiKey::SaslHandshake => &SASL_HANDSHAKE,
        ApiKey::CreateAcls => &CREATE_ACLS,
        ApiKey::DeleteAcls => &DELETE_ACLS,
        ApiKey::AlterClientQuotas => &ALTER_CLIENT_QUOTAS,
        ApiKey::CreatePartitions => &CREATE_PARTITIONS,
        ApiKey::DeleteRecords => &DELETE_RECORDS,
        ApiKey::ElectLeaders => &ELECT_LEADERS,
        ApiKey::ListGroups => &LIST_GROUPS,
        ApiKey::DeleteGroups => &DELETE_GROUPS,
        ApiKey::DescribeGroups => &DESCRIBE_GROUPS,
        ApiKey::ConsumerGroupDescribe => &CONSUMER_GROUP_DESCRIBE,
        ApiKey::DescribeAcls => &DESCRIBE_ACLS,
        ApiKey::DescribeClientQuotas => &DESCRIBE_CLIENT_QUOTAS,
        ApiKey::DescribeUserScramCredentials => &DESCRIBE_USER_SCRAM_CREDENTIALS,
        ApiKey::AlterUserScramCredentials => &ALTER_USER_SCRAM_CREDENTIALS,
        _ => return None,
    })
}

const CREATE_ACLS: Layout = Layout {
    flexible_since: 2,
    fields: &[INT32, structs(&[INT16, STRING])], // throttle_time_ms, results
};

const DELETE_ACLS: Layout = Layout {
    flexible_since: 2,
    fields: &[
        INT32, // throttle_time_ms
        structs(&[
            INT16,  // error_code
            STRING, // error_message
            structs(&[
                INT16, STRING, INT8, STRING, INT8, STRING, STRING, INT8, INT8,
            ]),
        ]),
    ],
};

const ALTER_CLIENT_QUOTAS: Layout = Layout {
    flexible_since: 1,
    fields: &[INT32, structs(&[INT16, STRING, structs(&[STRING, STRING])])], // throttle_time_ms, entries
};

const SASL_HANDSHAKE: Layout = Layout {
    flexible_since: i16::MAX,
    fields: &[INT16, array(&STRING)], // error_code, mechanisms
};

/// node_id, host, port, rack
const ENDPOINTS: Field = structs(&[INT32, STRING, INT32, STRING]);
/// leader_id, leader_epoch
const LEADER: Field = one_struct(&[INT32, INT32]);
/// name, and two versions
const FEATURES: Field = structs(&[STRING, INT16, INT16]);

const PRODUCE: Layout = Layout {
    flexible_since: 9,
    fields: &[
        structs(&[
            STRING.until(12), // name
            UUID.since(13),   // topic_id
            structs(&[
                INT32,                              // index
                INT16,                              // error_code
                INT64,                              // base_offset
                INT64,                              // log_append_time_ms
                INT64.since(5),                     // log_start_offset
                structs(&[INT32, STRING]).since(8), // record_errors
                STRING.since(8),                    // error_message
                LEADER.tagged(0).since(10),
            ]),
        ]),
        INT32, // throttle_time_ms
        ENDPOINTS.tagged(0).since(10),
    ],
};

const FETCH: Layout = Layout {
    flexible_since: 12,
    fields: &[
        INT32,          // throttle_time_ms
        INT16.since(7), // error_code
        INT32.since(7), // session_id
        structs(&[
            STRING.until(12), // topic
            UUID.since(13),   // topic_id
            structs(&[
                INT32,                                 // partition_index
                INT16,                                 // error_code
                INT64,                                 // high_watermark
                INT64,                                 // last_stable_offset
                INT64.since(5),                        // log_start_offset
                structs(&[INT64, INT64]),              // aborted_transactions
                INT32.since(11),                       // preferred_read_replica
                BYTES,                                 // records
                one_struct(&[INT32, INT64]).tagged(0), // diverging_epoch
                LEADER.tagged(1),                      // current_leader
                one_struct(&[INT64, INT32]).tagged(2), // snapshot_id
            ]),
        ]),
        ENDPOINTS.tagged(0).since(16),
    ],
};

const LIST_OFFSETS: Layout = Layout {
    flexible_since: 6,
    fields: &[
        INT32.since(2), // throttle_time_ms
        structs(&[
            STRING, // name
            // partition_index, error_code, timestamp, offset, leader_epoch
            structs(&[INT32, INT16, INT64, INT64, INT32.since(4)]),
        ]),
    ],
};

const METADATA: Layout = Layout {
    flexible_since: 9,
    fields: &[
        INT32.since(3),                                    // throttle_time_ms
        structs(&[INT32, STRING, INT32, STRING.since(1)]), // brokers
        STRING.since(2),                                   // cluster_id
        INT32.since(1),                                    // controller_id
        structs(&[
            INT16,          // error_code
            STRING,         // name
            UUID.since(10), // topic_id
            BOOL.since(1),  // is_internal
            structs(&[
                INT16,                  // error_code
                INT32,                  // partition_index
                INT32,                  // leader_id
                INT32.since(7),         // leader_epoch
                array(&INT32),          // replica_nodes
                array(&INT32),          // isr_nodes
                array(&INT32).since(5), // offline_replicas
            ]),
            INT32.since(8), // topic_authorized_operations
        ]),
        INT32.since(8).until(10), // cluster_authorized_operations
        INT16.since(13),          // error_code
    ],
};

const API_VERSIONS: Layout = Layout {
    flexible_since: 3,
    fields: &[
        INT16,                           // error_code
        structs(&[INT16, INT16, INT16]), // api_keys
        INT32.since(1),                  // throttle_time_ms
        FEATURES.tagged(0),              // supported_features
        INT64.tagged(1),                 // finalized_features_epoch
        FEATURES.tagged(2),              // finalized_features
        BOOL.tagged(3),                  // zk_migration_ready
    ],
};

const CREATE_TOPICS: Layout = Layout {
    flexible_since: 5,
    fields: &[
        INT32, // throttle_time_ms
        structs(&[
            STRING,                                                // name
            UUID.since(7),                                         // topic_id
            INT16,                                                 // error_code
            STRING,                                                // error_message
            INT32.since(5),                                        // num_partitions
            INT16.since(5),                                        // replication_factor
            structs(&[STRING, STRING, BOOL, INT8, BOOL]).since(5), // configs
            INT16.tagged(0),                                       // topic_config_error_code
        ]),
    ],
};

const DELETE_TOPICS: Layout = Layout {
    flexible_since: 4,
    fields: &[
        INT32, // throttle_time_ms
        // name, topic_id, error_code, error_message
        structs(&[STRING, UUID.since(6), INT16, STRING.since(5)]),
    ],
};

const DESCRIBE_CLUSTER: Layout = Layout {
    flexible_since: 0,
    fields: &[
        INT32,         // throttle_time_ms
        INT16,         // error_code
        STRING,        // error_message
        INT8.since(1), // endpoint_type
        STRING,        // cluster_id
        INT32,         // controller_id
        // broker_id, host, port, rack, is_fenced
        structs(&[INT32, STRING, INT32, STRING, BOOL.since(2)]),
        INT32, // cluster_authorized_operations
    ],
};

const DESCRIBE_CONFIGS: Layout = Layout {
    flexible_since: 4,
    fields: &[
        INT32, // throttle_time_ms
        structs(&[
            INT16,  // error_code
            STRING, // error_message
            INT8,   // resource_type
            STRING, // resource_name
            structs(&[
                STRING,                           // name
                STRING,                           // value
                BOOL,                             // read_only
                INT8,                             // config_source
                BOOL,                             // is_sensitive
                structs(&[STRING, STRING, INT8]), // synonyms
                INT8.since(3),                    // config_type
                STRING.since(3),                  // documentation
            ]),
        ]),
    ],
};

const DESCRIBE_LOG_DIRS: Layout = Layout {
    flexible_since: 2,
    fields: &[
        INT32,          // throttle_time_ms
        INT16.since(3), // error_code
        structs(&[
            INT16,  // error_code
            STRING, // log_dir
            // name, and each partition_index, partition_size, offset_lag and is_future_key
            structs(&[STRING, structs(&[INT32, INT64, INT64, BOOL])]),
            INT64.since(4), // total_bytes
            INT64.since(4), // usable_bytes
        ]),
    ],
};

const INCREMENTAL_ALTER_CONFIGS: Layout = Layout {
    flexible_since: 1,
    fields: &[
        INT32, // throttle_time_ms
        // error_code, error_message, resource_type, resource_name
        structs(&[INT16, STRING, INT8, STRING]),
    ],
};

const LIST_PARTITION_REASSIGNMENTS: Layout = Layout {
    flexible_since: 0,
    fields: &[
        INT32,  // throttle_time_ms
        INT16,  // error_code
        STRING, // error_message
        structs(&[
            STRING, // name
            // partition_index, replicas, adding_replicas, removing_replicas
            structs(&[INT32, array(&INT32), array(&INT32), array(&INT32)]),
        ]),
    ],
};

/// replica_id, replica_directory_id, log_end_offset, and two timestamps
const REPLICA_STATES: Field =
    structs(&[INT32, UUID.since(2), INT64, INT64.since(1), INT64.since(1)]);

const DESCRIBE_QUORUM: Layout = Layout {
    flexible_since: 0,
    fields: &[
        INT16,           // error_code
        STRING.since(2), // error_message
        structs(&[
            STRING, // topic_name
            structs(&[
                INT32,           // partition_index
                INT16,           // error_code
                STRING.since(2), // error_message
                INT32,           // leader_id
                INT32,           // leader_epoch
                INT64,           // high_watermark
                REPLICA_STATES,  // current_voters
                REPLICA_STATES,  // observers
            ]),
        ]),
        structs(&[INT32, structs(&[STRING, STRING, INT16])]).since(2), // nodes
    ],
};

const FIND_COORDINATOR: Layout = Layout {
    flexible_since: 3,
    fields: &[
        INT32.since(1),           // throttle_time_ms
        INT16.until(3),           // error_code
        STRING.since(1).until(3), // error_message
        INT32.until(3),           // node_id
        STRING.until(3),          // host
        INT32.until(3),           // port
        // key, node_id, host, port, error_code, error_message
        structs(&[STRING, INT32, STRING, INT32, INT16, STRING]).since(4),
    ],
};

const JOIN_GROUP: Layout = Layout {
    flexible_since: 6,
    fields: &[
        INT32.since(2),  // throttle_time_ms
        INT16,           // error_code
        INT32,           // generation_id
        STRING.since(7), // protocol_type
        STRING,          // protocol_name
        STRING,          // leader
        BOOL.since(9),   // skip_assignment
        STRING,          // member_id
        // member_id, group_instance_id, metadata
        structs(&[STRING, STRING.since(5), BYTES]),
    ],
};

const LEAVE_GROUP: Layout = Layout {
    flexible_since: 4,
    fields: &[
        INT32.since(1), // throttle_time_ms
        INT16,          // error_code
        // member_id, group_instance_id, error_code
        structs(&[STRING, STRING, INT16]).since(3),
    ],
};

const CONSUMER_GROUP_HEARTBEAT: Layout = Layout {
    flexible_since: 0,
    fields: &[
        INT32,  // throttle_time_ms
        INT16,  // error_code
        STRING, // error_message
        STRING, // member_id
        INT32,  // member_epoch
        INT32,  // heartbeat_interval_ms
        // topic_id, partitions
        nullable_struct(&[structs(&[UUID, array(&INT32)])]),
    ],
};

const OFFSET_COMMIT: Layout = Layout {
    flexible_since: 8,
    fields: &[
        INT32.since(3), // throttle_time_ms
        // name, topic_id, and each partition_index and error_code
        structs(&[STRING.until(9), UUID.since(10), structs(&[INT32, INT16])]),
    ],
};

const COMMITTED_TOPICS: Field = structs(&[
    STRING.until(9), // name
    UUID.since(10),  // topic_id
    // partition_index, committed_offset, committed_leader_epoch, metadata, error_code
    structs(&[INT32, INT64, INT32.since(5), STRING, INT16]),
]);

const OFFSET_FETCH: Layout = Layout {
    flexible_since: 6,
    fields: &[
        INT32.since(3), // throttle_time_ms
        COMMITTED_TOPICS.until(7),
        INT16.since(2).until(7), // error_code
        // group_id, topics, error_code
        structs(&[STRING, COMMITTED_TOPICS, INT16]).since(8),
    ],
};

/// name, and each partition_index and partition_error_code
const ADDED_TOPICS: Field = structs(&[STRING, structs(&[INT32, INT16])]);

const ADD_PARTITIONS_TO_TXN: Layout = Layout {
    flexible_since: 3,
    fields: &[
        INT32,                                     // throttle_time_ms
        INT16.since(4),                            // error_code
        structs(&[STRING, ADDED_TOPICS]).since(4), // results_by_transaction
        ADDED_TOPICS.until(3),
    ],
};

const NAMED_ASSIGNMENT: Field = one_struct(&[structs(&[UUID, STRING, array(&INT32)])]);

const CREATE_PARTITIONS: Layout = Layout {
    flexible_since: 2,
    fields: &[INT32, structs(&[STRING, INT16, STRING])],
};

const DELETE_RECORDS: Layout = Layout {
    flexible_since: 2,
    fields: &[INT32, structs(&[STRING, structs(&[INT32, INT64, INT16])])],
};

const ELECT_LEADERS: Layout = Layout {
    flexible_since: 2,
    fields: &[
        INT32,
        INT16.since(1),
        structs(&[STRING, structs(&[INT32, INT16, STRING])]),
    ],
};

const LIST_GROUPS: Layout = Layout {
    flexible_since: 3,
    fields: &[
        INT32.since(1),
        INT16,
        structs(&[STRING, STRING, STRING.since(4), STRING.since(5)]),
    ],
};

const DELETE_GROUPS: Layout = Layout {
    flexible_since: 2,
    fields: &[INT32, structs(&[STRING, INT16])],
};

const DESCRIBE_GROUPS: Layout = Layout {
    flexible_since: 5,
    fields: &[
        INT32.since(1), // throttle_time_ms
        structs(&[
            INT16,                                                             // error_code
            STRING.since(6),                                                   // error_message
            STRING,                                                            // group_id
            STRING,                                                            // group_state
            STRING,                                                            // protocol_type
            STRING,                                                            // protocol_data
            structs(&[STRING, STRING.since(4), STRING, STRING, BYTES, BYTES]), // members
            INT32.since(3), // authorized_operations
        ]),
    ],
};

const CONSUMER_GROUP_DESCRIBE: Layout = Layout {
    flexible_since: 0,
    fields: &[
        INT32, // throttle_time_ms
        structs(&[
            INT16,  // error_code
            STRING, // error_message
            STRING, // group_id
            STRING, // group_state
            INT32,  // group_epoch
            INT32,  // assignment_epoch
            STRING, // assignor_name
            structs(&[
                STRING,         // member_id
                STRING,         // instance_id
                STRING,         // rack_id
                INT32,          // member_epoch
                STRING,         // client_id
                STRING,         // client_host
                array(&STRING), // subscribed_topic_names
                STRING,         // subscribed_topic_regex
                NAMED_ASSIGNMENT,
                NAMED_ASSIGNMENT,
                INT8.since(1), // member_type
            ]),
            INT32, // authorized_operations
        ]),
    ],
};

const DESCRIBE_ACLS: Layout = Layout {
    flexible_since: 2,
    fields: &[
        INT32,
        INT16,
        STRING,
        structs(&[INT8, STRING, INT8, structs(&[STRING, STRING, INT8, INT8])]),
    ],
};

const DESCRIBE_CLIENT_QUOTAS: Layout = Layout {
    flexible_since: 1,
    fields: &[
        INT32,
        INT16,
        STRING,
        structs(&[structs(&[STRING, STRING]), structs(&[STRING, FLOAT64])]),
    ],
};

const DESCRIBE_USER_SCRAM_CREDENTIALS: Layout = Layout {
    flexible_since: 0,
    fields: &[
        INT32,
        INT16,
        STRING,
        structs(&[STRING, INT16, STRING, structs(&[INT8, INT32])]),
    ],
};

const ALTER_USER_SCRAM_CREDENTIALS: Layout = Layout {
    flexible_since: 0,
    fields: &[INT32, structs(&[STRING, INT16, STRING])],
};
