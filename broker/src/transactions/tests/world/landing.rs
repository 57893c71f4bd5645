//! Turns a client's act into the request that a node gets.
//!
//! The old protocol cannot tell a late AddPartitionsToTxn, TxnOffsetCommit or EndTxn from the next
//! transaction's, so copies of those arrive only until one is answered. Any other may come at any time.

use std::sync::Arc;

use dhara_replication::partitions::{Acks, Append, Claim};
use dhara_replication::simulator::{Logs, Stage};
use dhara_storage::batch::{Batch, HEADER_BYTES, Header};

use super::{Flight, TOPIC, World, data_log, log_for, name};
use crate::coordinator::{Asker, log_of};
use crate::groups::{self, OFFSETS_TOPIC};
use crate::transactions::tests::client::{Act, PARTITIONS};
use crate::transactions::{Request, TRANSACTIONS_TOPIC, one_partition};

const TRANSACTION_TIMEOUT_MS: i32 = 2_500;

impl World {
    /// Gives a request to its node, and says whether it has stopped waiting.
    pub(super) fn land(&mut self, mut flight: Flight, stage: &mut Stage<'_>) -> bool {
        let (client, image) = (&self.clients[flight.client], Arc::clone(stage.image()));
        let is_over = flight.turn < client.turn && !client.bumps;
        if !stage.is_up(flight.node)
            || (is_over && matches!(flight.act, Act::Add | Act::CommitOffset(_) | Act::End(_)))
        {
            return true;
        }
        let (key, id, producer) = (
            log_for(&image, client.owner, &flight.act),
            name(client.owner),
            flight.producer,
        );
        let Some((place, logs, now)) = stage.shard(flight.node, key) else {
            return false;
        };
        let Some((_, coordinators)) = (self.coordinators.get_mut(&(place.node, place.shard)))
            .filter(|it| it.0 == place.incarnation)
        else {
            return true;
        };
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        let claim = Arc::new(Claim {
            id: id.as_str().into(),
            coordinator: log_of(&image, TRANSACTIONS_TOPIC, &id).unwrap(),
            may_add: client.bumps,
        });
        let nobody = groups::Claim {
            epoch: -1,
            ..Default::default()
        };
        let leader_epoch =
            image.topic_by_id(key.topic).unwrap().partitions[key.partition as usize].leader_epoch;
        let is_true_leader = logs.describe(key).and_then(|it| it.leads_in) == Some(leader_epoch);
        let mut to_coordinator = |logs: &mut Logs, request| {
            let taken = (coordinators.transactions).submit(
                (key, &id),
                request,
                Asker::Client(ticket),
                logs,
                now,
            );
            taken.map_err(|(denial, _)| denial.error)
        };
        let taken = match &mut flight.act {
            &mut Act::Init(former) => {
                let init = Request::Init {
                    timeout_ms: TRANSACTION_TIMEOUT_MS,
                    former,
                    spare_id: ticket as i64,
                };
                to_coordinator(logs, init)
            }
            Act::Add => {
                let mut partitions = one_partition(
                    OFFSETS_TOPIC,
                    log_of(&image, OFFSETS_TOPIC, &id).unwrap().partition,
                );
                partitions.insert(TOPIC.into(), (0..PARTITIONS).collect());
                to_coordinator(
                    logs,
                    Request::Add {
                        producer,
                        partitions,
                        is_check: false,
                    },
                )
            }
            &mut Act::End(commits) => to_coordinator(
                logs,
                Request::End {
                    producer,
                    commits,
                    bumps: client.bumps,
                    spare_id: None,
                },
            ),
            Act::Produce(_, bytes) => {
                let batch = Batch {
                    header: *Header::peek(bytes).unwrap(),
                    body: bytes.slice(HEADER_BYTES..),
                };
                logs.produce(
                    vec![Append {
                        key,
                        batch,
                        claim: Some(claim),
                    }],
                    Acks::All,
                    0,
                    ticket,
                    now,
                );
                Ok(())
            }
            act => {
                let request = match act {
                    Act::CommitOffset(number) => {
                        let committed = groups::Committed {
                            offset: *number as i64,
                            leader_epoch: -1,
                            metadata: "".into(),
                            commit_ms: now.wall_ms,
                            expire_ms: None,
                            topic_id: data_log(&image, 0).topic,
                        };
                        groups::Request::Commit(groups::Commit {
                            claim: nobody,
                            knows_epochs: true,
                            offsets: vec![(TOPIC.into(), 0, committed)],
                            transaction: Some((claim, producer)),
                        })
                    }
                    _ => groups::Request::Fetch(nobody, Some(one_partition(TOPIC, 0)), true),
                };
                if let (Act::FetchOffset(least), false) = (act, is_true_leader) {
                    *least = None;
                }
                let taken = coordinators.submit_to_group((key, &id), request, ticket, logs, now);
                taken.map_err(|(denial, _)| denial.error)
            }
        };
        self.answers
            .extend(taken.err().map(|error| (ticket, Err(error))));
        self.taken.insert(ticket, flight);
        true
    }
}
