//! A [`Cluster`] for handlers' tests: the real controller, with no shards and no sockets.

use std::cell::RefCell;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bytes::BytesMut;
use dhara_replication::controller::{
    Bootstrap, Command, Layout, LoneController, MemoryFolder, NewTopic, Outcome,
};
use dhara_replication::metadata::{Endpoint, FORMAT_LEVEL, Image, Profile, Scheme};
use futures_lite::future::block_on;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::{Decodable, Encodable, Message, StrBytes, VersionRange};
use uuid::Uuid;

use super::cluster::Cluster;
pub(super) use super::listing::topic_name as name;
use crate::access::{Caller, Entrance};
use crate::config::Settings;
use crate::transactions;

pub(super) const NODE_ID: i32 = 5;
pub(super) const MAX_PARTITIONS: usize = 9000;

pub(super) struct FakeCluster {
    /// The producer ids that are left.
    pub producer_ids: RefCell<Range<i64>>,
    controller: RefCell<LoneController>,
    settings: Settings,
    endpoints: [Endpoint; 1],
}

impl FakeCluster {
    pub fn new(settings: &[(&str, &str)]) -> Self {
        Self::at_level(FORMAT_LEVEL, settings)
    }

    /// As a release that reads metadata up to this level.
    pub fn at_level(format_level: u32, settings: &[(&str, &str)]) -> Self {
        let profile = Profile {
            id: NODE_ID,
            disk_id: Uuid::max(),
            host: "host".into(),
            port: 9092,
            rack: None,
            peer_address: None,
            shards: 1,
            max_partitions: MAX_PARTITIONS,
            defaults: Default::default(),
            format_level,
            incarnation: 0,
        };
        let endpoints = [Endpoint {
            scheme: Scheme::Plaintext,
            host: profile.host.clone(),
            port: profile.port,
        }];
        let folder = Box::new(MemoryFolder::default());
        let mut bootstrap = Bootstrap::alone(profile);
        bootstrap.release.format_level = format_level;
        let controller = LoneController::open_in(folder, bootstrap, 0).unwrap();
        Self {
            producer_ids: RefCell::default(),
            controller: controller.into(),
            endpoints,
            settings: Settings::new(settings.iter().copied()).unwrap(),
        }
    }

    pub fn with_topic(self, name: &str, partitions: i32) -> Self {
        let layout = Layout::Counts {
            partitions,
            replication_factor: 1,
        };
        let topics = vec![NewTopic {
            name: name.into(),
            layout,
            overrides: Default::default(),
        }];
        block_on(self.submit(Command::CreateTopics {
            topics,
            validate_only: false,
        }));
        self
    }

    pub fn topic_id(&self, name: &str) -> Uuid {
        self.image().topic_by_name(name).unwrap().id
    }

    /// Runs a handler, with the request and the response each crossing the wire at `version`.
    pub fn call<Q, R>(
        &self,
        handle: impl AsyncFn(&Self, Q, i16) -> R,
        request: Q,
        version: i16,
    ) -> R
    where
        Q: Encodable + Decodable,
        R: Encodable + Decodable,
    {
        recode(
            block_on(handle(self, recode(request, version), version)),
            version,
        )
    }
}

impl Cluster for FakeCluster {
    fn entrance(&self) -> Entrance<'_> {
        Entrance {
            node: NODE_ID,
            endpoints: &self.endpoints,
            place: 0,
        }
    }

    fn restricted(&self) -> Option<Arc<Caller>> {
        None
    }

    fn image(&self) -> Arc<Image> {
        self.controller.borrow().image()
    }

    fn reply_bytes(&self) -> usize {
        usize::MAX
    }

    fn settings(&self) -> &Settings {
        &self.settings
    }

    async fn submit(&self, command: Command) -> Outcome {
        self.controller.borrow_mut().run(command)
    }

    async fn sleep(&self, _: std::time::Duration) {}

    async fn coordinate(&self, _: &StrBytes, _: transactions::Request) -> transactions::Answer {
        Err(ResponseError::NotCoordinator.into())
    }

    async fn next_producer_id(&self) -> Option<i64> {
        self.producer_ids.borrow_mut().next()
    }
}

/// The served versions, which must be all that the library knows of request `Q`.
pub(super) fn versions<Q: Message>(served: VersionRange) -> RangeInclusive<i16> {
    assert_eq!(served, Q::VERSIONS);
    served.min..=served.max
}

fn recode<M: Encodable + Decodable>(message: M, version: i16) -> M {
    let mut bytes = BytesMut::new();
    message
        .encode(&mut bytes, version)
        .unwrap_or_else(|error| panic!("v{version}: {error}"));
    assert_eq!(message.compute_size(version).unwrap(), bytes.len());
    M::decode(&mut bytes.freeze(), version).unwrap()
}
