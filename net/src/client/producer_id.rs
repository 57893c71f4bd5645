//! The identity under which an idempotent producer numbers its batches.

use kafka_protocol::messages::InitProducerIdRequest;

use super::{Connection, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerIdentity {
    pub id: i64,
    pub epoch: i16,
}

impl Connection {
    /// Asks for a new producer id. A broker that has just started may refuse, retriably.
    pub fn init_producer_id(&mut self) -> Result<ProducerIdentity, Error> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(None)
            .with_transaction_timeout_ms(i32::MAX);
        let reply = self.call(&request)?;
        Error::check(reply.error_code, None, || "get a producer id".to_owned())?;
        Ok(ProducerIdentity {
            id: reply.producer_id.0,
            epoch: reply.producer_epoch,
        })
    }
}
