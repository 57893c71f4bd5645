//! Which broker leads each partition, as far as the generator knows, and when to ask again.
//!
//! Brokers learn of a change at different times, so an answer may be older than the last one.
//! A partition's leader epoch never goes back here.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use dhara_net::client::{TopicMetadata, host_and_port};
use kafka_protocol::messages::MetadataResponse;
use uuid::Uuid;

use crate::clock::Time;

/// The most addresses that are kept. A partition led from a further one counts as leaderless.
const MAX_BROKERS: usize = 1000;

/// The least time between two questions. A broker's cost of answering grows with the topic.
const PAUSE: Duration = Duration::from_millis(20);
const PAUSE_PER_PARTITION: Duration = Duration::from_micros(10);

/// How long a broker that could not be asked is passed over.
const REST: Duration = Duration::from_millis(250);

/// A broker's place among the addresses that [`Routes`] has seen. It never changes.
pub type Broker = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub leader: Option<Broker>,
    /// -1 if the broker did not say.
    pub epoch: i32,
}

const NO_ROUTE: Route = Route {
    leader: None,
    epoch: -1,
};

#[derive(Clone)]
pub struct Routes {
    topic_id: Uuid,
    brokers: Vec<Source>,
    partitions: Vec<Route>,
    /// When each change of leader was learnt, until the new leader acknowledges a write.
    moved_at: BTreeMap<i32, Time>,
    version: u64,
    is_doubted: bool,
    last_asked: Broker,
    next_question: Time,
}

#[derive(Clone)]
struct Source {
    address: String,
    /// `None` while it owes an answer, which a frozen broker does for long.
    free_at: Option<Time>,
}

impl Routes {
    /// Starts from `topic`'s leaders. `bootstrap` are further brokers that may be asked.
    pub fn new(topic: &TopicMetadata, bootstrap: &[String]) -> Self {
        let mut routes = Self {
            topic_id: topic.id,
            brokers: Vec::new(),
            partitions: vec![NO_ROUTE; topic.partition_count()],
            moved_at: BTreeMap::new(),
            version: 0,
            is_doubted: false,
            last_asked: 0,
            next_question: Time(0),
        };
        for leader in &topic.leaders {
            let broker = routes.broker_at(&leader.address);
            for &partition in &leader.partitions {
                if let Some(route) = routes.partitions.get_mut(partition as usize) {
                    route.leader = broker;
                }
            }
        }
        for address in bootstrap {
            routes.broker_at(address);
        }
        routes
    }

    pub fn route(&self, partition: i32) -> Route {
        *self.partitions.get(partition as usize).unwrap_or(&NO_ROUTE)
    }

    pub fn address(&self, broker: Broker) -> &str {
        &self.brokers[broker].address
    }

    pub fn broker_count(&self) -> usize {
        self.brokers.len()
    }

    /// Rises whenever a route changes.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// `None` if there are too many already.
    pub fn broker_at(&mut self, address: &str) -> Option<Broker> {
        let known = self.brokers.iter().position(|b| b.address == address);
        known.or_else(|| {
            (self.brokers.len() < MAX_BROKERS).then(|| {
                self.brokers.push(Source {
                    address: address.to_owned(),
                    free_at: Some(Time(0)),
                });
                self.brokers.len() - 1
            })
        })
    }

    /// Asks for one refresh. A session calls this for as long as it is in trouble.
    pub fn doubt(&mut self) {
        self.is_doubted = true;
    }

    /// The broker to ask for metadata now, if it is time. They take turns.
    pub fn next_question(&mut self, now: Time) -> Option<Broker> {
        if !self.is_doubted || now < self.next_question {
            return None;
        }
        let count = self.brokers.len();
        let broker = (1..=count)
            .map(|step| (self.last_asked + step) % count)
            .find(|&broker| self.brokers[broker].free_at.is_some_and(|at| at <= now))?;
        self.brokers[broker].free_at = None;
        self.last_asked = broker;
        self.is_doubted = false;
        self.next_question = now + PAUSE + PAUSE_PER_PARTITION * self.partitions.len() as u32;
        Some(broker)
    }

    /// Takes `broker`'s answer, or the news that there is none.
    pub fn handle_answer(&mut self, now: Time, broker: Broker, answer: Option<&MetadataResponse>) {
        match answer {
            Some(answer) => {
                self.brokers[broker].free_at = Some(now);
                self.learn(now, answer);
            }
            None => {
                self.brokers[broker].free_at = Some(now + REST);
                self.is_doubted = true;
                self.next_question = now;
            }
        }
    }

    pub fn learn(&mut self, now: Time, answer: &MetadataResponse) {
        let brokers: BTreeMap<_, _> = (answer.brokers.iter())
            .map(|b| (b.node_id, self.broker_at(&host_and_port(&b.host, b.port))))
            .collect();
        let topic_id = self.topic_id;
        let topics = answer.topics.iter().filter(|t| t.topic_id == topic_id);
        for partition in topics.flat_map(|topic| &topic.partitions) {
            let Some(known) = self.partitions.get_mut(partition.partition_index as usize) else {
                continue;
            };
            let heard = Route {
                leader: brokers.get(&partition.leader_id).copied().flatten(),
                epoch: partition.leader_epoch,
            };
            // Within one epoch, "no leader" only says that this broker has not heard of it.
            let is_news =
                heard.epoch > known.epoch || (heard.epoch == known.epoch && heard.leader.is_some());
            if is_news && heard != *known {
                self.version += 1;
                if mem::replace(known, heard).leader != heard.leader {
                    self.moved_at.insert(partition.partition_index, now);
                }
            }
        }
    }

    /// Notes an acknowledgement. True if it is the new leader's first, and the record had been
    /// due before that leader was known.
    pub fn ends_wait_for_leader(&mut self, partition: i32, due: Time) -> bool {
        !self.moved_at.is_empty() && self.moved_at.remove(&partition).is_some_and(|at| due <= at)
    }
}

#[cfg(test)]
pub mod tests {
    use dhara_net::client::Leader;
    use kafka_protocol::messages::BrokerId;
    use kafka_protocol::messages::metadata_response::{
        MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
    };

    use super::*;

    const MS: u64 = 1_000_000;

    /// A topic whose partitions are all led by broker 0.
    pub fn topic(partitions: i32) -> TopicMetadata {
        TopicMetadata {
            name: "t".to_owned(),
            id: Uuid::from_u128(1),
            leaders: vec![Leader {
                node_id: 0,
                address: "node:0".to_owned(),
                partitions: (0..partitions).collect(),
            }],
        }
    }

    /// Brokers 0 to 2, and a leader for each partition.
    pub fn answer(leaders: &[i32], epoch: i32) -> MetadataResponse {
        let brokers = (0..3).map(|id| {
            MetadataResponseBroker::default()
                .with_node_id(BrokerId(id))
                .with_host("node".into())
                .with_port(id)
        });
        let partitions = (0..).zip(leaders).map(|(index, &leader)| {
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(BrokerId(leader))
                .with_leader_epoch(epoch)
        });
        let topic = MetadataResponseTopic::default()
            .with_topic_id(Uuid::from_u128(1))
            .with_partitions(partitions.collect());
        MetadataResponse::default()
            .with_brokers(brokers.collect())
            .with_topics(vec![topic])
    }

    fn routes() -> Routes {
        let mut routes = Routes::new(&topic(1), &[]);
        routes.learn(Time(0), &answer(&[0], 5));
        routes
    }

    #[test]
    fn only_news_changes_a_leader() {
        let mut recreated = answer(&[1], 9);
        recreated.topics[0].topic_id = Uuid::from_u128(2);
        for (name, heard, leader) in [
            ("a later epoch", answer(&[1], 6), Some(1)),
            ("an earlier epoch", answer(&[1], 4), Some(0)),
            ("leaderless in a later epoch", answer(&[-1], 6), None),
            ("leaderless in the same epoch", answer(&[-1], 5), Some(0)),
            ("an unlisted broker", answer(&[7], 6), None),
            ("a partition too many", answer(&[0, 1], 5), Some(0)),
            ("another topic of that name", recreated, Some(0)),
        ] {
            let mut routes = routes();
            let version = routes.version();
            routes.learn(Time(0), &heard);
            assert_eq!(routes.route(0).leader, leader, "{name}");
            assert_eq!(routes.version() > version, leader != Some(0), "{name}");
        }
    }

    #[test]
    fn brokers_are_asked_in_turn_and_a_silent_one_holds_nobody_up() {
        let mut routes = routes();
        assert_eq!(routes.next_question(Time(0)), None);
        let mut asked = Vec::new();
        for now in (0..160).map(|ms| Time(ms * MS)) {
            routes.doubt();
            if let Some(broker) = routes.next_question(now) {
                asked.push(broker);
                if broker != 1 {
                    routes.handle_answer(now, broker, Some(&answer(&[0], 5)));
                }
            }
        }
        assert_eq!(asked, [1, 2, 0, 2, 0, 2, 0, 2]);
    }

    #[test]
    fn a_failed_question_goes_to_the_next_broker_at_once() {
        let mut routes = routes();
        routes.doubt();
        let asked = std::iter::from_fn(|| {
            let broker = routes.next_question(Time(0))?;
            routes.handle_answer(Time(0), broker, None);
            Some(broker)
        });
        assert_eq!(asked.collect::<Vec<_>>(), [1, 2, 0]);
        assert_eq!(routes.next_question(Time(0) + REST), Some(1));
    }

    #[test]
    fn only_a_record_that_was_due_before_the_move_waited_for_it() {
        for (due, waited) in [(9, true), (11, false)] {
            let mut routes = routes();
            routes.learn(Time(10), &answer(&[1], 6));
            assert_eq!(routes.ends_wait_for_leader(0, Time(due)), waited);
            assert!(!routes.ends_wait_for_leader(0, Time(due)));
        }
    }
}
