//! The production coordinators on the simulator's shards, and a network between them and the clients
//! that loses, delays and repeats requests.

mod landing;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;

use dhara_replication::controller::{Layout, NewTopic};
use dhara_replication::metadata::Image;
use dhara_replication::partitions::{AppendResult, Now};
use dhara_replication::simulator::{FIRST_TICKET, Guest, Logs, Place, Stage};
use dhara_storage::LogKey;
use dhara_storage::batch::Producer;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::client::{Act, Client, PARTITIONS, Told};
use super::ledger::Ledger;
use crate::config::Settings;
use crate::coordinator::{Coordinators, Setup, log_of};
use crate::groups::{self, OFFSETS_TOPIC};
use crate::transactions::{Reply, TRANSACTIONS_TOPIC};

const TOPIC: &str = "data";
const OWNERS: usize = 3;
const REQUEST_TIMEOUT_MS: u64 = 800;

/// One copy of a request.
#[derive(Clone, Debug)]
struct Flight {
    due_ms: u64,
    node: usize,
    client: usize,
    turn: u64,
    producer: Producer,
    act: Act,
}

pub struct World {
    is_compacted: bool,
    settings: Settings,
    /// By node and shard, with the run that they belong to.
    coordinators: BTreeMap<(usize, usize), (u64, Coordinators<u64>)>,
    clients: Vec<Client>,
    flights: Vec<Flight>,
    /// Those that a node has taken. The offset that one must find is checked only on a true leader.
    taken: BTreeMap<u64, Flight>,
    answers: Vec<(u64, Result<Told, ResponseError>)>,
    last_ticket: u64,
    ledger: Ledger,
    /// The first client that was started after the storm.
    first_calm: Option<usize>,
    /// Each group's offset, once all is over.
    offsets: BTreeMap<usize, Option<usize>>,
    tally: Rc<Cell<[u64; 4]>>,
}

fn name(owner: usize) -> StrBytes {
    format!("owner-{owner}").into()
}

fn data_log(image: &Image, partition: i32) -> LogKey {
    let topic = image.topic_by_name(TOPIC).unwrap().id;
    LogKey { topic, partition }
}

fn log_for(image: &Image, owner: usize, act: &Act) -> LogKey {
    let topic = match act {
        Act::Produce(partition, _) => return data_log(image, *partition),
        Act::FetchOffset(_) | Act::CommitOffset(_) => OFFSETS_TOPIC,
        Act::Init(_) | Act::Add | Act::End(_) => TRANSACTIONS_TOPIC,
    };
    log_of(image, topic, &name(owner)).unwrap()
}

impl World {
    pub fn new(seed: u64) -> (Self, Rc<Cell<[u64; 4]>>) {
        let tally = Rc::default();
        let world = Self {
            is_compacted: seed % 2 == 1,
            settings: Settings::default(),
            coordinators: BTreeMap::new(),
            clients: Vec::new(),
            flights: Vec::new(),
            taken: BTreeMap::new(),
            answers: Vec::new(),
            last_ticket: FIRST_TICKET,
            ledger: Ledger::default(),
            first_calm: None,
            offsets: BTreeMap::new(),
            tally: Rc::clone(&tally),
        };
        (world, tally)
    }

    /// Starts instances where there is none, and now and then beside one that is at work.
    fn start_clients(&mut self, stage: &mut Stage<'_>) {
        if stage.is_calm() && self.first_calm.is_none() {
            // They vanish in mid-transaction. One id gets no successor, so only its timeout can end that.
            self.clients
                .iter_mut()
                .for_each(|client| client.is_fenced = true);
            self.first_calm = Some(self.clients.len());
        }
        for owner in usize::from(stage.is_calm())..OWNERS {
            let is_vacant = !self
                .clients
                .iter()
                .any(|it| it.owner == owner && !it.is_fenced);
            if is_vacant || (!stage.is_calm() && stage.random().u16(..800) == 0) {
                self.clients.push(Client::new(owner, stage.random().bool()));
            }
        }
    }

    fn step_client(&mut self, index: usize, stage: &mut Stage<'_>) {
        let (client, now_ms, is_calm) = (&mut self.clients[index], stage.now_ms(), stage.is_calm());
        match stage.random().u16(..1_500) {
            _ if client.is_fenced => return,
            0 if !is_calm => return client.send_ms = now_ms + stage.random().u64(..5_000),
            1..12 if !is_calm => client.give_up(),
            _ => {}
        }
        if client.acts.is_empty() && (!is_calm || client.commits == 0) {
            client.begin(&mut self.ledger, stage.random());
        }
        if client.acts.is_empty() || now_ms < client.send_ms {
            return;
        }
        let act = client.next_act(&mut self.ledger);
        let Some(node) = stage.believed_leader(log_for(stage.image(), client.owner, &act)) else {
            return;
        };
        client.send_ms = now_ms + REQUEST_TIMEOUT_MS;
        let delays_ms: &[u64] = match stage.random().u8(..40) {
            _ if is_calm => &[3],
            0 => &[],
            1 => &[3_000],
            2..6 => &[3, 200],
            6..9 => &[3, 4_000],
            _ => &[3],
        };
        for most_ms in delays_ms {
            let (due_ms, turn, producer) = (
                now_ms + stage.random().u64(..*most_ms),
                client.turn,
                client.producer,
            );
            self.flights.push(Flight {
                due_ms,
                node,
                client: index,
                turn,
                producer,
                act: act.clone(),
            });
        }
    }

    fn take_answers(&mut self, stage: &mut Stage<'_>) {
        for (ticket, answer) in std::mem::take(&mut self.answers) {
            let flight = self.taken.remove(&ticket).expect("answered once");
            let client = &mut self.clients[flight.client];
            if let (Act::FetchOffset(least), Ok(Told::Offset(found))) = (&flight.act, &answer) {
                assert!(
                    found >= least,
                    "a lost commit: the offset of {} is {found:?}, after {least:?}",
                    client.owner
                );
                self.offsets.insert(client.owner, *found);
            }
            let is_lost = !stage.is_calm() && stage.random().u8(..40) == 0;
            if flight.turn == client.turn && !client.is_fenced && !is_lost {
                tracing::debug!(
                    "{}: {flight:?}: {:?}",
                    stage.now_ms(),
                    answer.as_ref().err()
                );
                client.handle(answer, &mut self.ledger, stage.now_ms());
            }
        }
    }

    /// Checks every replica, and that each transaction is whole in all of them or in none.
    fn check_logs(&mut self, stage: &mut Stage<'_>) -> Result<(), String> {
        let (image, mut found) = (Arc::clone(stage.image()), Vec::new());
        for (partition, described) in (0..).zip(&image.topic_by_name(TOPIC).unwrap().partitions) {
            for &node in &described.replicas {
                found.push((
                    node,
                    partition,
                    self.ledger
                        .read_whole(stage, node as usize, data_log(&image, partition))?,
                ));
            }
        }
        for (node, partition, found) in found {
            let expected = self.ledger.expected(partition);
            if let Some(number) =
                (expected.keys().chain(found.keys())).find(|it| expected.get(it) != found.get(it))
            {
                let (transaction, count) = (&self.ledger.transactions[*number], found.get(number));
                return Err(format!(
                    "a torn or lost transaction: partition {partition} on node {node} has {count:?} of {number}: {transaction:?}"
                ));
            }
        }
        Ok(())
    }
}

impl Guest for World {
    fn topics(&self) -> Vec<NewTopic> {
        let policy = self
            .is_compacted
            .then(|| ("cleanup.policy".to_owned(), "compact".to_owned()));
        let topic = |(name, partitions): (&str, i32)| NewTopic {
            name: name.into(),
            layout: Layout::Counts {
                partitions,
                replication_factor: 3,
            },
            overrides: policy.clone().into_iter().collect(),
        };
        [
            (TOPIC, PARTITIONS),
            (OFFSETS_TOPIC, 1),
            (TRANSACTIONS_TOPIC, 2),
        ]
        .map(topic)
        .into()
    }

    fn follow_image(&mut self, place: Place, image: &Arc<Image>, changed: &[Uuid], now: Now) {
        let Place {
            node,
            incarnation,
            shard,
            shards,
        } = place;
        if self
            .coordinators
            .get(&(node, shard))
            .is_none_or(|it| it.0 != incarnation)
        {
            let setup = |()| Setup {
                node: node as i32,
                shard,
                shards,
                commit_timeout_ms: 2_000,
                memory_bytes: 1 << 20,
                max_batch_bytes: Box::new(|_, _| 20_000),
            };
            let coordinators = Coordinators::new([(); 2].map(setup), &self.settings, incarnation);
            self.coordinators
                .insert((node, shard), (incarnation, coordinators));
        }
        self.coordinators
            .get_mut(&(node, shard))
            .unwrap()
            .1
            .follow_image(image, changed, now);
    }

    fn poll(
        &mut self,
        place: Place,
        logs: &mut Logs,
        cx: &mut Context<'_>,
        now: Now,
    ) -> Option<u64> {
        let (_, coordinators) = (self.coordinators.get_mut(&(place.node, place.shard)))
            .filter(|it| it.0 == place.incarnation)?;
        coordinators.poll(logs, cx, now);
        assert_eq!(
            coordinators
                .take_warning()
                .filter(|it| !it.starts_with("cannot load")),
            None
        );
        for (ticket, answer) in coordinators.answers.drain(..) {
            let told = answer.map(|reply| match reply {
                Reply::Granted(producer, _) => Told::Producer(producer),
                other => panic!("{other:?}"),
            });
            self.answers
                .push((ticket, told.map_err(|denial| denial.error)));
        }
        for (ticket, answer) in coordinators.groups.answers.drain(..) {
            let told = answer
                .map_err(|denial| denial.error)
                .and_then(|reply| match reply {
                    groups::Reply::Offsets(found) => Ok(Told::Offset(
                        found[0].1[0].1.clone()?.map(|it| it.offset as usize),
                    )),
                    _ => Ok(Told::Done),
                });
            self.answers.push((ticket, told));
        }
        coordinators.next_deadline_ms()
    }

    fn handle_produced(&mut self, ticket: u64, result: AppendResult) {
        self.answers.push((ticket, result.map(|_| Told::Done)));
    }

    fn step(&mut self, stage: &mut Stage<'_>) {
        let Some(topic) = stage.image().topic_by_name(TOPIC).cloned() else {
            return;
        };
        self.take_answers(stage);
        self.start_clients(stage);
        (0..self.clients.len()).for_each(|index| self.step_client(index, stage));
        let mut flights = std::mem::take(&mut self.flights);
        flights.retain(|it| it.due_ms > stage.now_ms() || !self.land(it.clone(), stage));
        self.flights = flights;
        if stage.random().u8(..12) == 0 {
            let partition = stage.random().i32(0..PARTITIONS);
            let node = *stage
                .random()
                .choice(topic.partitions[partition as usize].replicas.iter())
                .unwrap() as usize;
            let key = LogKey {
                topic: topic.id,
                partition,
            };
            let end = stage
                .shard(node, key)
                .and_then(|it| it.1.describe(key))
                .map_or(0, |it| it.high_watermark);
            let back = if stage.random().bool() {
                end
            } else {
                end.min(15)
            };
            let offset = end - stage.random().i64(0..=back);
            self.ledger.fetch(stage, node, key, offset);
        }
    }

    fn check_settled(&mut self, stage: &mut Stage<'_>) -> Result<(), String> {
        let first_calm = self.first_calm.ok_or("the storm goes on")?;
        if let Some(client) = self.clients[first_calm..]
            .iter()
            .find(|it| !it.is_fenced && (it.commits == 0 || !it.acts.is_empty()))
        {
            return Err(format!(
                "a new instance of {} is at {:?}",
                client.owner,
                client.acts.front()
            ));
        }
        self.check_logs(stage)?;
        for owner in 0..OWNERS {
            let expected = self.ledger.last_committed(owner);
            if self.offsets.get(&owner) != Some(&expected) {
                let act = Act::FetchOffset(expected);
                let node = stage
                    .believed_leader(log_for(stage.image(), owner, &act))
                    .ok_or("no leader")?;
                let client = self
                    .clients
                    .iter()
                    .position(|it| it.owner == owner)
                    .unwrap();
                let producer = self.clients[client].producer;
                self.flights.push(Flight {
                    due_ms: 0,
                    node,
                    client,
                    turn: u64::MAX,
                    producer,
                    act,
                });
                return Err(format!(
                    "the offset of {owner} is {:?}, and not {expected:?}",
                    self.offsets.get(&owner)
                ));
            }
        }
        let total = |count: fn(&Client) -> u64| self.clients[..first_calm].iter().map(count).sum();
        let fenced = first_calm.saturating_sub(OWNERS) as u64;
        self.tally.set([
            total(|it| it.commits),
            total(|it| it.aborts),
            fenced,
            self.ledger.pages_read,
        ]);
        Ok(())
    }
}
