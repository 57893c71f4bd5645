//! The two protocols of transactions. A broker tells them apart by the versions of the requests.

use std::fmt::{self, Display, Formatter};

use anyhow::Result;
use dhara_net::client::Connection;
use kafka_protocol::messages::{AddPartitionsToTxnRequest, EndTxnRequest, ProduceRequest};
use kafka_protocol::protocol::Request;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// The producer adds its partitions, and keeps its epoch.
    Old,
    /// KIP-890: a write adds its partition, and each transaction has an epoch of its own.
    New,
}

impl Protocol {
    /// The Java producer's choice, unless the old one is forced.
    pub fn choose(broker: &mut Connection, force_old: bool) -> Result<Self> {
        let is_old = force_old || broker.feature_level("transaction.version")? < 2;
        Ok(if is_old { Self::Old } else { Self::New })
    }

    /// By the API's key. Later versions of AddPartitionsToTxn are for brokers only.
    pub fn latest_versions(self) -> [(i16, i16); 3] {
        let (produce, end) = match self {
            Self::Old => (11, 4),
            Self::New => (12, 5),
        };
        [
            (AddPartitionsToTxnRequest::KEY, 3),
            (ProduceRequest::KEY, produce),
            (EndTxnRequest::KEY, end),
        ]
    }
}

impl Display for Protocol {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Old => "old",
            Self::New => "new",
        })
    }
}
