//! The controller's refusals as Kafka's error codes, in one place.

use dhara_replication::controller::Refusal;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

/// An error code with its message. A clone shares the text.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub error: ResponseError,
    pub message: StrBytes,
}

impl Failure {
    pub fn new(error: ResponseError, message: impl Into<StrBytes>) -> Self {
        Self {
            error,
            message: message.into(),
        }
    }

    pub fn invalid_request(message: impl Into<StrBytes>) -> Self {
        Self::new(ResponseError::InvalidRequest, message)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let error = match refusal {
            Refusal::InvalidName(_) | Refusal::NameCollision(_) => {
                ResponseError::InvalidTopicException
            }
            Refusal::TopicExists(_) => ResponseError::TopicAlreadyExists,
            Refusal::UnknownTopicName => ResponseError::UnknownTopicOrPartition,
            Refusal::UnknownTopicId => ResponseError::UnknownTopicId,
            Refusal::InvalidPartitions(_) => ResponseError::InvalidPartitions,
            Refusal::InvalidReplicationFactor { .. } => ResponseError::InvalidReplicationFactor,
            Refusal::InvalidAssignment { .. } => ResponseError::InvalidReplicaAssignment,
            Refusal::TooManyPartitions | Refusal::NodeFull { .. } | Refusal::OverridesTooLarge => {
                ResponseError::PolicyViolation
            }
            Refusal::DiskFull => ResponseError::KafkaStorageError,
            Refusal::Busy => ResponseError::RequestTimedOut,
        };
        Self::new(error, refusal.to_string())
    }
}
