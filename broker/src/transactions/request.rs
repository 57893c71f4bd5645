//! What the coordinator is asked about one transactional id, and what it answers.

use std::collections::{BTreeMap, BTreeSet};

use dhara_replication::link::{Envelope, Letter};
use dhara_replication::metadata::Image;
use dhara_storage::LogKey;
use dhara_storage::batch::{Producer, Stamp};
use kafka_protocol::protocol::StrBytes;

use super::{State, Status};
use crate::coordinator::Denial;

pub const MAX_ID_BYTES: usize = 2048;

/// By topic. The names hold nothing of a frame.
pub type Partitions = BTreeMap<StrBytes, BTreeSet<i32>>;

#[derive(Clone, Debug)]
pub enum Request {
    Init {
        timeout_ms: i32,
        /// What the client had, if it is not a new instance (KIP-360).
        former: Option<Producer>,
        /// A producer id that nobody has.
        spare_id: i64,
    },
    Add {
        producer: Producer,
        partitions: Partitions,
        /// They are only checked to be there.
        is_check: bool,
    },
    End {
        producer: Producer,
        commits: bool,
        /// The client takes a new epoch with each transaction (KIP-890).
        bumps: bool,
        /// There if it may be needed, by `State::may_run_out`.
        spare_id: Option<i64>,
    },
    /// A partition has the marker for the decision at this offset.
    Marked(LogKey, i64),
    Describe,
}

#[derive(Debug)]
pub enum Reply {
    /// With the producer that the client goes on as, and the record that says so.
    Granted(Producer, Stamp),
    Described(Box<State>),
    Noted,
}

pub type Answer = Result<Reply, Denial>;

/// A line of ListTransactions.
pub struct Listed {
    pub id: StrBytes,
    pub producer_id: i64,
    pub status: Status,
    pub started_ms: i64,
}

pub fn one_partition(topic: &str, partition: i32) -> Partitions {
    [(topic.to_owned().into(), [partition].into())].into()
}

impl Request {
    /// What a letter asks, and of which id. None if this node has yet to hear of its topics.
    pub fn of_letter(envelope: &Envelope, image: &Image) -> Option<(StrBytes, Self)> {
        image
            .topic_by_id(envelope.to.topic)
            .filter(|topic| &*topic.name == super::TRANSACTIONS_TOPIC)?;
        let (id, request) = match &envelope.letter {
            Letter::Enrol {
                id,
                producer,
                may_add,
                ..
            } => {
                let LogKey { topic, partition } = envelope.from;
                let topic = image
                    .topic_by_id(topic)
                    .filter(|it| it.partition(partition).is_some())?;
                let partitions = one_partition(&topic.name, partition);
                (
                    id,
                    Self::Add {
                        producer: *producer,
                        partitions,
                        is_check: !may_add,
                    },
                )
            }
            Letter::Marked { id, serial } => (id, Self::Marked(envelope.from, *serial)),
            Letter::Enrolled { .. } | Letter::Mark { .. } => return None,
        };
        Some((id.to_string().into(), request))
    }
}
