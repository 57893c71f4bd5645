//! The controller's refusals as Kafka's error codes, in one place.

use dhara_replication::controller::Refusal;
use dhara_replication::metadata::Operation;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::cluster::Cluster;
use crate::access::On;
use crate::config::SettingError;

/// The most bad settings that one reply explains. Finding the nearest name can take a millisecond.
pub(super) const MAX_EXPLAINED_SETTINGS: usize = 16;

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

/// As [`Cluster::check`], for a reply that has a message.
pub(super) fn permit(
    cluster: &impl Cluster,
    operation: Operation,
    on: On<'_>,
) -> Result<(), Failure> {
    let denial = |error| {
        Failure::new(
            error,
            format!("Authorization failed: this needs {operation:?}."),
        )
    };
    cluster.check(operation, on).map_err(denial)
}

/// A result as the error code and the message of a reply.
pub(super) fn on_wire(result: Result<(), Failure>) -> (i16, Option<StrBytes>) {
    match result {
        Ok(()) => (0, None),
        Err(failure) => (failure.error.code(), Some(failure.message)),
    }
}

/// Counts the bad settings of one request.
#[derive(Default)]
pub(super) struct BadSettings(usize);

impl BadSettings {
    pub fn explain(&mut self, error: &SettingError) -> Failure {
        let code = match error {
            SettingError::OnlyAtStart(_)
            | SettingError::OnlyFinest(..)
            | SettingError::OnlyForOneNode(_)
            | SettingError::OnlyForCluster(_) => ResponseError::InvalidRequest,
            _ => ResponseError::InvalidConfig,
        };
        self.0 += 1;
        match self.0 {
            ..=MAX_EXPLAINED_SETTINGS => Failure::new(code, error.to_string()),
            _ => Failure::new(
                code,
                "A setting is not valid. Send this alone to see which.",
            ),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let error = match refusal {
            Refusal::InvalidName(_) | Refusal::NameCollision(_) => {
                ResponseError::InvalidTopicException
            }
            Refusal::TopicExists(_) => ResponseError::TopicAlreadyExists,
            Refusal::UnknownTopicName | Refusal::UnknownPartition(_) => {
                ResponseError::UnknownTopicOrPartition
            }
            Refusal::UnknownTopicId => ResponseError::UnknownTopicId,
            Refusal::InvalidPartitions(_) | Refusal::NotMorePartitions { .. } => {
                ResponseError::InvalidPartitions
            }
            Refusal::InvalidReplicationFactor { .. }
            | Refusal::NoActiveBroker
            | Refusal::FactorChange { .. } => ResponseError::InvalidReplicationFactor,
            Refusal::InvalidAssignment { .. }
            | Refusal::AssignmentCount { .. }
            | Refusal::UncleanCancel => ResponseError::InvalidReplicaAssignment,
            Refusal::TooManyPartitions
            | Refusal::NodeFull { .. }
            | Refusal::OverridesTooLarge
            | Refusal::AccessTooLarge
            | Refusal::TooManyChanges
            | Refusal::TooManyTombstones { .. }
            | Refusal::TooManyBrokers => ResponseError::PolicyViolation,
            Refusal::NoSuchCredential => ResponseError::ResourceNotFound,
            Refusal::DiskFull => ResponseError::KafkaStorageError,
            Refusal::Busy | Refusal::NoQuorum | Refusal::Unknown | Refusal::StillDeleting => {
                ResponseError::RequestTimedOut
            }
            Refusal::SettingsChanged => ResponseError::InvalidUpdateVersion,
            Refusal::NoReassignment => ResponseError::NoReassignmentInProgress,
            Refusal::ElectionNotNeeded => ResponseError::ElectionNotNeeded,
            Refusal::PreferredLeaderNotAvailable(_) => ResponseError::PreferredLeaderNotAvailable,
            Refusal::NoReplicaAvailable => ResponseError::EligibleLeadersNotAvailable,
            Refusal::UnknownNode(_) => ResponseError::BrokerIdNotRegistered,
            Refusal::StaleRegistration(_) => ResponseError::StaleBrokerEpoch,
            Refusal::FormatTooOld { .. } => ResponseError::UnsupportedVersion,
            Refusal::NodeNotFenced(_) | Refusal::DiskOfOtherNode(_) | Refusal::Invalid(_) => {
                ResponseError::InvalidRequest
            }
        };
        Self::new(error, refusal.to_string())
    }
}
