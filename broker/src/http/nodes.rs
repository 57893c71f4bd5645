//! The HTTP thread's way to this node's shards, and through them to the other nodes.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use dhara_net::bus::Endpoint;
use dhara_replication::metadata::Image;
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, oneshot};

use crate::inspect::{self, Question};
use crate::shard::{HOST_SHARD, Message, Node, Shard, Soundness};

/// Few enough for the smallest ring of the bus, so none ever waits with its sender.
const MAX_CALLS: usize = 8;
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Nodes {
    bus: RefCell<Endpoint<Message>>,
    own: Arc<OnceLock<Arc<Node>>>,
    calls: Arc<Semaphore>,
}

impl Nodes {
    pub fn new(bus: Endpoint<Message>, own: Arc<OnceLock<Arc<Node>>>) -> Self {
        Self {
            bus: bus.into(),
            own,
            calls: Semaphore::new(MAX_CALLS).into(),
        }
    }

    /// None until its data folder is recovered.
    pub fn own(&self) -> Option<&Node> {
        self.own.get().map(Arc::as_ref)
    }

    /// Runs `work` in a shard's background queue. Gives none if that takes too long.
    pub async fn call<T: Send + 'static, F: Future<Output = T> + 'static>(
        &self,
        work: impl FnOnce(Rc<Shard>) -> F + Send + 'static,
    ) -> Option<T> {
        let called = async {
            let turn = Arc::clone(&self.calls).acquire_owned().await.ok()?;
            let (sender, answer) = oneshot::channel();
            let message = Message::run(move |host| {
                let work = work(Rc::clone(host));
                // Nobody listens if the client has left.
                (host.background).spawn(async move { drop((sender.send(work.await), turn)) });
            });
            self.bus.borrow_mut().send(HOST_SHARD, message);
            self.bus.borrow_mut().flush();
            answer.await.ok()
        };
        tokio::time::timeout(PATIENCE, called).await.ok()?
    }

    pub async fn image(&self) -> Option<Arc<Image>> {
        self.call(async |host| host.image()).await
    }

    /// Whether every shard takes its turns.
    pub async fn are_shards_alive(&self) -> bool {
        let called = self.call(async |host| {
            join_all((0..host.node.places.shards).map(|to| host.query(to, |_| ()))).await
        });
        called.await.is_some()
    }

    /// One for each of this node's shards.
    pub async fn soundness(&self) -> Option<Vec<Soundness>> {
        let called = self.call(async |host| {
            let ask = |to| host.query(to, |shard| shard.soundness());
            join_all((0..host.node.places.shards).map(ask)).await
        });
        called.await
    }

    /// Asks all at once, and leaves out those that do not answer.
    pub async fn ask_each<A: DeserializeOwned>(
        &self,
        nodes: Vec<i32>,
        question: Question,
    ) -> Vec<(i32, A)> {
        let answers = self.call(async move |host| {
            let ask = async |node| Some((node, inspect::ask(&host, node, question.clone()).await?));
            join_all(nodes.into_iter().map(ask)).await
        });
        let answers = answers.await.into_iter().flatten().flatten();
        (answers.filter_map(|(node, bytes)| Some((node, postcard::from_bytes(&bytes).ok()?))))
            .collect()
    }

    pub async fn ask<A: DeserializeOwned>(&self, node: i32, question: Question) -> Option<A> {
        Some(self.ask_each(vec![node], question).await.pop()?.1)
    }
}
