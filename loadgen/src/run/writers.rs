//! Making a run's producers: their connections, identities and partitions.

use std::sync::Arc;

use anyhow::{Result, ensure};
use dhara_net::client::{Connection, Leader, ProducerIdentity, topic_name};
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::protocol::Request;

use super::Run;
use crate::cli::fresh_name;
use crate::driver::Client;
use crate::exchange::Versions;
use crate::session::{
    ANONYMOUS, BatchTemplate, Coordinator, MAX_PRODUCE_VERSION, Producer, RequestTemplate, Role,
    Schedule, Source, Transactor,
};
use crate::topic::retry;
use crate::transactions::{Holder, Protocol};
use crate::verify::Author;
use crate::workload::{Keys, Workload};

/// One connection's place: it is number `index` of the `of` that go to `leader`.
pub(super) struct Seat<'a> {
    pub leader: &'a Leader,
    pub index: usize,
    pub of: usize,
}

/// Deals `connections`, which must be at least as many, among `leaders`.
pub(super) fn seats(leaders: &[Leader], connections: usize) -> impl Iterator<Item = Seat<'_>> {
    (0..connections).map(move |number| {
        let turn = number % leaders.len();
        Seat {
            leader: &leaders[turn],
            index: number / leaders.len(),
            of: (connections - turn).div_ceil(leaders.len()),
        }
    })
}

/// Who a producer is to the cluster.
struct Papers {
    identity: ProducerIdentity,
    template: RequestTemplate,
    transactor: Option<Transactor>,
}

impl Run<'_> {
    pub(super) fn check_connections(&self, workload: &Workload) -> Result<()> {
        let leaders = self.topic.leaders.len();
        ensure!(
            workload.connections as usize >= leaders,
            "the topic has {leaders} leaders, and each needs a connection: raise --connections"
        );
        Ok(())
    }

    /// They are numbered from `first_number`. With keys each writes to every partition, and
    /// without to those of one leader.
    pub(super) fn producers(&self, workload: &Workload, first_number: u32) -> Result<Vec<Client>> {
        let (leaders, count) = (&self.topic.leaders, workload.connections as usize);
        let has_keys = workload.keys != Keys::None;
        if !has_keys {
            self.check_connections(workload)?;
        }
        let template = (workload.repeats_one_batch())
            .then(|| Arc::new(BatchTemplate::of(workload, &mut fastrand::Rng::new())));
        let all = Vec::from_iter(0..workload.partitions as i32);
        let producer = |(number, seat): (usize, Seat)| {
            self.stops.check()?;
            let own = &seat.leader.partitions;
            ensure!(
                has_keys || workload.batches_per_request as usize <= own.len(),
                "{} leads fewer partitions than a request has batches: raise --partitions",
                seat.leader.address
            );
            let (leaders, partitions) = match has_keys {
                true => (&leaders[..], (&all[..], 0)),
                // Producers start far apart, or they would all crowd the same partitions.
                false => (
                    std::slice::from_ref(seat.leader),
                    (&own[..], seat.index * own.len() / seat.of),
                ),
            };
            let connect = |leader: &Leader| self.target.connect(&leader.address);
            let mut connections = leaders.iter().map(connect).collect::<Result<Vec<_>, _>>()?;
            let papers = self.papers(workload, &mut connections[0])?;
            let author = Author {
                run: self.id,
                producer: first_number + number as u32,
            };
            let source = Source::new(
                workload,
                papers.identity,
                author,
                template.clone(),
                partitions,
            );
            let schedule =
                (workload.requests_per_second).map(|rate| Schedule::new(rate, number, count));
            let producer = Producer::new(papers.template, source, schedule, papers.transactor);
            Ok(Client::new(connections, producer))
        };
        seats(leaders, count).enumerate().map(producer).collect()
    }

    fn papers(&self, workload: &Workload, broker: &mut Connection) -> Result<Papers> {
        if workload.requests_per_transaction > 0 {
            return self.transactional_papers(workload, broker);
        }
        let version = broker.version_up_to::<ProduceRequest>(MAX_PRODUCE_VERSION)?;
        Ok(Papers {
            identity: match workload.idempotence {
                true => retry(self.target.timeout, || broker.init_producer_id())?,
                false => ANONYMOUS,
            },
            template: RequestTemplate::new(&self.topic, version, workload.acks, None),
            transactor: None,
        })
    }

    fn transactional_papers(&self, workload: &Workload, broker: &mut Connection) -> Result<Papers> {
        let id = fresh_name();
        let holder = retry(self.target.timeout, || {
            let address = broker.find_transaction_coordinator(&id)?;
            Holder::claim(&mut self.target.connect(&address)?, &id)
        })?;
        let protocol = Protocol::choose(broker, false)?;
        let (mut versions, mut latest_produce) = (Versions::of(broker), MAX_PRODUCE_VERSION);
        for (key, latest) in protocol.latest_versions() {
            versions.limit(key, latest);
            if key == ProduceRequest::KEY {
                latest_produce = latest;
            }
        }
        let version = broker.version_up_to::<ProduceRequest>(latest_produce)?;
        Ok(Papers {
            identity: holder.identity,
            template: RequestTemplate::new(&self.topic, version, workload.acks, Some(&id)),
            transactor: Some(Transactor::new(
                Coordinator::new(Role::Transactions, &id, Arc::new(versions)),
                holder,
                protocol,
                topic_name(&self.topic.name),
                workload.requests_per_transaction,
            )),
        })
    }
}
