//! The identity under which an idempotent producer numbers its batches.

use kafka_protocol::messages::{InitProducerIdRequest, TransactionalId};

use super::{Connection, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerIdentity {
    pub id: i64,
    pub epoch: i16,
}

impl Connection {
    /// Asks for a new producer id. A broker that has just started may refuse, retriably.
    pub fn init_producer_id(&mut self) -> Result<ProducerIdentity, Error> {
        self.identify(None, i32::MAX)
    }

    /// The same for a transactional id, whose earlier holders are fenced. This broker must be its
    /// coordinator.
    pub fn init_transactions(
        &mut self,
        id: &str,
        timeout_ms: i32,
    ) -> Result<ProducerIdentity, Error> {
        self.identify(Some(TransactionalId(id.to_owned().into())), timeout_ms)
    }

    fn identify(
        &mut self,
        id: Option<TransactionalId>,
        timeout_ms: i32,
    ) -> Result<ProducerIdentity, Error> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(id)
            .with_transaction_timeout_ms(timeout_ms);
        let reply = self.call(&request)?;
        Error::check(reply.error_code, None, || "get a producer id".to_owned())?;
        Ok(ProducerIdentity {
            id: reply.producer_id.0,
            epoch: reply.producer_epoch,
        })
    }
}
