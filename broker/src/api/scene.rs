//! Clusters for handlers' tests: several brokers in the fake's metadata, and a controller whose
//! answers are scripted.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use dhara_replication::controller::{
    Command, Layout, Member, NewTopic, Outcome, PartitionRef, Quorum, Refusal,
};
use dhara_replication::metadata::{Defaults, Image, Liveness, Partition, Profile};
use futures_lite::future::{self, block_on};
use kafka_protocol::protocol::{Decodable, Encodable, Message, StrBytes};
use uuid::Uuid;

use super::cluster::Cluster;
use super::fake::{FakeCluster, NODE_ID};
use crate::access::{Caller, Entrance};
use crate::config::Settings;
use crate::transactions;

/// This node, which is 5 and has no rack, and nodes 6 to 8 in the racks `r6` to `r8`.
pub(super) fn four_nodes() -> FakeCluster {
    (6..=8).fold(FakeCluster::new(&[]), |cluster, id| {
        cluster.with_node(id, Defaults::default())
    })
}

impl FakeCluster {
    pub fn with_node(self, id: i32, defaults: Defaults) -> Self {
        let profile = Profile {
            id,
            disk_id: Uuid::from_u128(id as u128),
            rack: Some(format!("r{id}")),
            defaults,
            ..self.image().broker(NODE_ID).unwrap().profile.clone()
        };
        self.must(Command::Register {
            profile,
            clean_epoch: None,
        });
        self
    }

    pub fn with_replicas(self, name: &str, replicas: &[&[i32]]) -> Self {
        let topics = vec![NewTopic {
            name: name.into(),
            layout: Layout::Assigned(replicas.iter().map(|ids| ids.to_vec()).collect()),
            overrides: Default::default(),
        }];
        self.must(Command::CreateTopics {
            topics,
            validate_only: false,
        });
        self
    }

    pub fn reassign(&self, topic: &str, partition: i32, replicas: &[i32]) {
        let topic = topic.into();
        let moves = vec![(PartitionRef { topic, partition }, Some(replicas.to_vec()))];
        self.must(Command::Reassign {
            moves,
            may_change_factor: true,
        });
    }

    pub fn fence(&self, node: i32) {
        self.set_liveness(node, Liveness::Fenced);
    }

    pub fn set_liveness(&self, node: i32, liveness: Liveness) {
        let node_epoch = self.image().broker(node).unwrap().epoch;
        self.must(Command::SetLiveness {
            node,
            node_epoch,
            liveness,
        });
    }

    pub fn partition(&self, topic: &str, index: usize) -> Partition {
        self.image().topic_by_name(topic).unwrap().partitions[index].clone()
    }

    /// Runs a command that must change the metadata.
    pub fn must(&self, command: Command) {
        let before = self.image();
        let outcome = block_on(self.submit(command));
        assert!(self.image() != before, "{outcome:?}");
    }
}

/// What a scripted controller answers. With `None`, it never does.
type Script = Box<dyn Fn(&Command) -> Option<Outcome>>;

/// A node with one topic, `t`, whose controller follows a script. Time passes at once.
pub(super) struct Scripted {
    node: FakeCluster,
    script: Script,
    asked: RefCell<Vec<Command>>,
}

impl Scripted {
    fn new(script: impl Fn(&Command) -> Option<Outcome> + 'static) -> Self {
        Self {
            node: FakeCluster::new(&[]).with_topic("t", 1),
            script: Box::new(script),
            asked: RefCell::default(),
        }
    }

    pub fn refusing(refusal: Refusal) -> Self {
        Self::new(move |_| Some(Outcome::Refused(refusal.clone())))
    }

    pub fn silent() -> Self {
        Self::new(|_| None)
    }

    /// Each has its id as its disk's.
    pub fn with_voter_1_and_learner_2() -> Self {
        let member = |node| Member {
            node,
            disk_id: Uuid::from_u128(node as u128),
            address: format!("host:900{node}"),
            is_voter: node == 1,
            matched: 1,
            silent_ms: Some(0),
        };
        Self::new(move |command| match command {
            Command::DescribeQuorum => Some(Outcome::Quorum(Quorum {
                leader: 1,
                term: 1,
                committed: 1,
                members: vec![member(1), member(2)],
            })),
            _ => Some(Outcome::Done),
        })
    }

    pub fn was_asked(&self, command: &Command) -> bool {
        self.asked.borrow().contains(command)
    }

    /// Runs a handler at the newest version.
    pub fn call<Q, R>(&self, handle: impl AsyncFn(&Self, Q, i16) -> R, request: Q) -> R
    where
        Q: Message + Encodable + Decodable,
        R: Encodable + Decodable,
    {
        self.call_at(handle, request, Q::VERSIONS.max)
    }

    pub fn call_at<Q, R>(
        &self,
        handle: impl AsyncFn(&Self, Q, i16) -> R,
        request: Q,
        version: i16,
    ) -> R
    where
        Q: Encodable + Decodable,
        R: Encodable + Decodable,
    {
        let here = async |_: &FakeCluster, request, version| handle(self, request, version).await;
        self.node.call(here, request, version)
    }
}

impl Cluster for Scripted {
    fn entrance(&self) -> Entrance<'_> {
        self.node.entrance()
    }

    fn restricted(&self) -> Option<Arc<Caller>> {
        None
    }

    fn image(&self) -> Arc<Image> {
        self.node.image()
    }

    fn settings(&self) -> &Settings {
        self.node.settings()
    }

    fn reply_bytes(&self) -> usize {
        self.node.reply_bytes()
    }

    async fn submit(&self, command: Command) -> Outcome {
        let outcome = (self.script)(&command);
        self.asked.borrow_mut().push(command);
        match outcome {
            Some(outcome) => outcome,
            None => future::pending().await,
        }
    }

    async fn sleep(&self, _: Duration) {}

    async fn coordinate(
        &self,
        id: &StrBytes,
        request: transactions::Request,
    ) -> transactions::Answer {
        self.node.coordinate(id, request).await
    }

    async fn next_producer_id(&self) -> Option<i64> {
        None
    }
}
