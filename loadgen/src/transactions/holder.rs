//! The holder of a transactional id, and what it asks of its coordinator.

use anyhow::{Result, ensure};
use dhara_net::client::{Connection, Error, ProducerIdentity};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, EndTxnResponse, TopicName, TransactionalId,
};

use super::Protocol;

/// The Java producer's `transaction.timeout.ms`.
const TRANSACTION_TIMEOUT_MS: i32 = 60_000;

pub struct Holder {
    pub id: TransactionalId,
    pub identity: ProducerIdentity,
}

impl Holder {
    /// Takes `id` from any earlier holder.
    pub fn claim(coordinator: &mut Connection, id: &str) -> Result<Self, Error> {
        Ok(Self {
            identity: coordinator.init_transactions(id, TRANSACTION_TIMEOUT_MS)?,
            id: TransactionalId(id.to_owned().into()),
        })
    }

    pub fn add(&self, topic: &TopicName, partitions: Vec<i32>) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(topic.clone())
            .with_partitions(partitions);
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(self.identity.id.into())
            .with_v3_and_below_producer_epoch(self.identity.epoch)
            .with_v3_and_below_topics(vec![topic])
    }

    pub fn commit(&self) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.identity.id.into())
            .with_producer_epoch(self.identity.epoch)
            .with_committed(true)
    }

    /// True if a new epoch has begun, in which sequence numbers start again.
    pub fn handle_committed(&mut self, protocol: Protocol, reply: &EndTxnResponse) -> Result<bool> {
        Error::check(reply.error_code, None, || "commit a transaction".to_owned())?;
        if protocol == Protocol::Old {
            return Ok(false);
        }
        // The id changes too, once its epochs are spent.
        let (id, epoch) = (reply.producer_id.0, reply.producer_epoch);
        let next = ProducerIdentity { id, epoch };
        ensure!(
            id >= 0 && next != self.identity,
            "the broker has transaction.version 2, but gave no new epoch with a commit"
        );
        self.identity = next;
        Ok(true)
    }
}
