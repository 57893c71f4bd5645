//! What travels on the bus. The shards have its first places, then come the consensus shard, the
//! main thread, the thread that writes the controller's log, the login thread and the HTTP thread.

use std::any::Any;
use std::rc::Rc;

use dhara_net::stream::Stream;
use dhara_replication::controller::{Command, Outcome, Stored};
use dhara_replication::hello::Purpose;
use uuid::Uuid;

use super::Shard;
use super::calls::{CallKey, Responder};

type Work = Box<dyn FnOnce(&Rc<Shard>) + Send>;

pub enum Message {
    /// To a shard.
    Run(Work),
    /// To the shard that made a call.
    Answer(CallKey, Box<dyn Any + Send>),
    /// To the consensus shard.
    Consensus(Box<ToConsensus>),
    /// To the main thread.
    Main(Box<ToMain>),
    /// To the login thread: work that would hold a shard up. It gives its answer, and where that goes.
    Login(Box<dyn FnOnce() -> (usize, Message) + Send>),
}

pub enum ToConsensus {
    Command(Command, Responder<Outcome>),
    /// A command whose answer nobody wants.
    Tell(Command),
    /// Asks for a non-blocking socket that is connected and greeted. Within two seconds the answer
    /// is one, or `None`.
    Dial {
        address: String,
        purpose: Purpose,
        responder: Responder<Option<Stream>>,
    },
    /// A shard has done the step that it was last sent.
    Stepped,
    /// A shard has removed its files of a deleted topic.
    Removed(Uuid),
    /// The controller's disk work is done.
    Stored(Stored),
    /// The node is stopping. Answered by [`ToMain::HandedOver`].
    HandOver,
}

pub enum ToMain {
    /// Every shard shows this start's registration, which has this broker epoch.
    Registered(i64),
    /// Every shard knows that the node leads nothing that another could lead.
    HandedOver,
    /// A shard has put its logs to rest.
    Stopped,
    /// A shard has logged its counters.
    Counted,
    /// A write or a sync failed, so its thread acknowledges nothing more.
    Failed(anyhow::Error),
    /// The controller cannot go on, and a restart would not help.
    Refused(anyhow::Error),
}

impl Message {
    pub fn run(work: impl FnOnce(&Rc<Shard>) + Send + 'static) -> Self {
        Self::Run(Box::new(work))
    }
}

/// Who has which place on the bus.
#[derive(Clone, Copy, Debug)]
pub struct Places {
    pub shards: usize,
}

impl Places {
    pub fn count(self) -> usize {
        self.shards + 5
    }

    pub fn of_login(self) -> usize {
        self.shards + 3
    }

    pub fn to_consensus(self, message: ToConsensus) -> (usize, Message) {
        (self.shards, Message::Consensus(Box::new(message)))
    }

    pub fn to_main(self, message: ToMain) -> (usize, Message) {
        (self.shards + 1, Message::Main(Box::new(message)))
    }
}
