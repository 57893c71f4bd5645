//! A shard as one connection's handlers see it: with who the client is, where it came in, and its quotas.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use dhara_replication::controller::{Command, Outcome};
use dhara_replication::metadata::{Image, Operation, Quotas, Traffic};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use twox_hash::XxHash64;

use super::accept::HOST_SHARD;
use super::{Backoff, Served, Shard, TopicId};
use crate::access::quota::{Bucket, Share};
use crate::access::{Caller, Entrance, On};
use crate::api::cluster::Cluster;
use crate::config::Settings;
use crate::{clock, transactions};

/// The bucket that a connection draws on, for as long as the quotas and its client id stay the same.
struct Meter {
    quotas: Quotas,
    client_hash: u64,
    bucket: Option<Arc<Bucket>>,
    has_drawn: bool,
}

pub struct Visit {
    shard: Rc<Shard>,
    place: usize,
    caller: RefCell<Arc<Caller>>,
    is_restricted: Cell<bool>,
    meters: RefCell<[Option<Box<Meter>>; 2]>,
    /// For which traffic, and until when, the connection is not read.
    mute: Cell<Option<(Traffic, u64)>>,
}

impl Deref for Visit {
    type Target = Rc<Shard>;

    fn deref(&self) -> &Rc<Shard> {
        &self.shard
    }
}

impl Visit {
    pub(super) fn new(shard: &Rc<Shard>, place: usize, address: IpAddr) -> Self {
        let visit = Self {
            shard: Rc::clone(shard),
            place,
            caller: Arc::new(Caller::new(None, address)).into(),
            is_restricted: Cell::new(true),
            meters: RefCell::default(),
            mute: Cell::new(None),
        };
        visit.recognize(None);
        visit
    }

    /// Says who the client is, before its first request.
    pub(super) fn recognize(&self, user: Option<&str>) {
        let caller = Caller::new(user, self.caller.borrow().address);
        let mut super_users = self.node.settings.security.super_users.iter();
        let is_super = super_users.any(|it| it == caller.principal());
        self.is_restricted.set(self.node.authorizes && !is_super);
        self.caller.replace(caller.into());
    }

    /// A topic, if the client may do this to it. One that it names is denied whether or not it exists.
    pub fn topic_for(
        &self,
        operation: Operation,
        named: TopicId<'_>,
    ) -> Result<Rc<Served>, ResponseError> {
        if let TopicId::Name(name) = named {
            self.check(operation, On::Topic(name))?;
        }
        let served = self.topic(named)?;
        if let TopicId::Id(_) = named {
            self.check(operation, On::Topic(served.name()))?;
        }
        Ok(served)
    }

    /// Finds the quota that applies to the client, for [`Visit::charge`].
    pub async fn bucket(&self, traffic: Traffic, client_id: &[u8]) -> Option<Arc<Bucket>> {
        let (quotas, client_hash) = {
            let topics = self.topics.borrow();
            let quotas = &topics.image.access().quotas;
            if quotas.is_empty() {
                self.meters.borrow_mut()[traffic as usize] = None;
                return None;
            }
            let client_hash = XxHash64::oneshot(0, client_id);
            match &self.meters.borrow()[traffic as usize] {
                Some(it) if it.client_hash == client_hash && it.quotas.ptr_eq(quotas) => {
                    return it.bucket.clone();
                }
                _ => (quotas.clone(), client_hash),
            }
        };
        let share = Share::of(
            &quotas,
            self.caller.borrow().user(),
            &String::from_utf8_lossy(client_id),
            traffic,
        );
        let mut bucket = None;
        if let Some(share) = share {
            let find = move |host: &Shard| {
                host.lobby
                    .buckets
                    .borrow_mut()
                    .of(&share, clock::steady_ms())
            };
            bucket = Some(self.query(HOST_SHARD, find).await);
        }
        let meter = Meter {
            quotas,
            client_hash,
            bucket: bucket.clone(),
            has_drawn: false,
        };
        self.meters.borrow_mut()[traffic as usize] = Some(meter.into());
        bucket
    }

    /// Gives the throttle time, for which the connection's next request is not read.
    pub fn charge(&self, traffic: Traffic, bytes: usize) -> i32 {
        let meters = &mut self.meters.borrow_mut();
        let Some(Meter {
            bucket: Some(bucket),
            has_drawn,
            ..
        }) = meters[traffic as usize].as_deref_mut()
        else {
            return 0;
        };
        let now_ms = clock::steady_ms();
        let throttle_ms = bucket.charge(bytes, now_ms).min(i32::MAX as u64);
        *has_drawn = true;
        (self.mute).set((throttle_ms > 0).then_some((traffic, now_ms + throttle_ms)));
        throttle_ms as i32
    }

    /// The same for what its bucket owed before this connection drew on it. Were that not waited out,
    /// a client could connect anew for every request.
    pub fn inherit_debt(&self, traffic: Traffic) -> i32 {
        let is_new =
            (self.meters.borrow()[traffic as usize].as_ref()).is_some_and(|it| !it.has_drawn);
        if is_new { self.charge(traffic, 0) } else { 0 }
    }

    pub(super) fn is_muted(&self) -> bool {
        self.mute.get().is_some()
    }

    /// What is left of the last throttle time. A change to the quotas ends it.
    pub(super) fn throttle_left(&self) -> Option<Duration> {
        let (traffic, until_ms) = self.mute.get()?;
        let meter = &self.meters.borrow()[traffic as usize];
        let is_current = (meter.as_ref()).is_some_and(|it| {
            it.quotas
                .ptr_eq(&self.topics.borrow().image.access().quotas)
        });
        let left_ms =
            Some(until_ms.saturating_sub(clock::steady_ms())).filter(|ms| *ms > 0 && is_current);
        if left_ms.is_none() {
            self.mute.set(None);
        }
        left_ms.map(Duration::from_millis)
    }
}

impl Cluster for Visit {
    fn image(&self) -> Arc<Image> {
        self.shard.image()
    }

    fn settings(&self) -> &Settings {
        &self.node.settings
    }

    fn reply_bytes(&self) -> usize {
        self.node.sizing.scratch_bytes
    }

    fn entrance(&self) -> Entrance<'_> {
        Entrance {
            node: self.node.id,
            endpoints: &self.node.endpoints,
            place: self.place,
        }
    }

    fn restricted(&self) -> Option<Arc<Caller>> {
        (self.is_restricted.get()).then(|| Arc::clone(&self.caller.borrow()))
    }

    fn may(&self, operation: Operation, on: On<'_>) -> bool {
        !self.is_restricted.get()
            || (self.caller.borrow()).may(&self.topics.borrow().image.access().acls, operation, on)
    }

    fn log_denial(&self, operation: Operation, on: On<'_>) {
        let caller = self.caller.borrow();
        self.note_refusal(format_args!("denied {operation:?} on {on} to {caller}"));
    }

    fn submit(&self, command: Command) -> impl Future<Output = Outcome> {
        self.shard.submit(command)
    }

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> {
        dhara_net::timer::sleep(duration)
    }

    fn coordinate(
        &self,
        id: &StrBytes,
        request: transactions::Request,
    ) -> impl Future<Output = transactions::Answer> {
        self.ask_of_transaction(id, request, Backoff::start())
    }

    async fn next_producer_id(&self) -> Option<i64> {
        if self.producer_ids.borrow().is_empty()
            && let Outcome::ProducerIds(block) = self.submit(Command::AllocateProducerIds).await
        {
            self.producer_ids.replace(block);
        }
        self.producer_ids.borrow_mut().next()
    }
}
