//! One client connection, whose replies leave in the order of its requests.
//!
//! Produce requests are pipelined: the next is appended while the last waits for the disk, and the
//! replies that one commit earns leave in one write. Any other request runs alone, after all before
//! it are answered, so it sees their effects as it would on Kafka.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::TcpStream;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use dhara_net::budget::Budget;
use dhara_net::server::{FrameError, FrameLimit, FrameReader, Reply, Socket};
use dhara_replication::metadata::Scheme;
use futures_lite::FutureExt;
use kafka_protocol::messages::ApiKey;

use super::accept::HOST_SHARD;
use super::login::{Lease, Usher};
use super::signal::{Latch, Signal};
use super::{Shard, Visit};
use crate::access::door::{Door, Presence, Ticket};
use crate::api::cluster::Cluster;
use crate::api::produce::Pending;
use crate::api::{self, Fault, Request};
use crate::{clock, executor};

/// Produce requests that may wait for their replies on one connection.
const MAX_PIPELINED: usize = 128;
/// How long a node that may be cut off goes on serving a producer or consumer on one connection.
/// Such a client asks this node for metadata too, and only a closed connection makes it ask another.
const CUT_OFF_PATIENCE_MS: u64 = 2_000;
/// How soon a throttled connection notices that its quota has changed.
const THROTTLE_CHECK: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(super) enum Ending {
    #[error("the client has left")]
    Left,
    #[error("{0}")]
    Refused(String),
    #[error("it was silent, and the node has as many connections as it may")]
    Evicted,
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl From<io::Error> for Ending {
    fn from(error: io::Error) -> Self {
        Self::Frame(error.into())
    }
}

/// A connection that the door has let in.
pub(super) struct Arrival {
    pub stream: TcpStream,
    /// Of its listener, among the node's.
    pub place: usize,
    pub ticket: Ticket,
    pub presence: Arc<Presence>,
}

struct Connection {
    visit: Visit,
    socket: Socket,
    /// While the door takes it for a stranger.
    stranger: Cell<Option<Ticket>>,
    presence: Arc<Presence>,
    /// Each with when it was read.
    pipeline: RefCell<VecDeque<(Pending, Instant)>>,
    /// Requests that have been read and whose replies are not yet sent.
    unanswered: Cell<usize>,
    answered: Signal,
}

pub(super) async fn serve(shard: &Rc<Shard>, arrival: Arrival, eviction: &Latch) {
    // This fails only if the client has gone already.
    let Ok(socket) = Socket::new(arrival.stream.into()) else {
        return;
    };
    let connection = Connection {
        visit: Visit::new(shard, arrival.place, socket.peer().ip().to_canonical()),
        socket,
        stranger: Cell::new(Some(arrival.ticket)),
        presence: arrival.presence,
        pipeline: RefCell::default(),
        unanswered: Cell::new(0),
        answered: Signal::default(),
    };
    let evicted = async {
        eviction.raised().await;
        Err(Ending::Evicted)
    };
    // The reader comes first, so the writer sees what it has queued without being woken.
    let ending = (connection
        .read()
        .or(connection.write())
        .or(connection.idle())
        .or(evicted))
    .await;
    let peer = connection.socket.peer();
    match ending {
        Ok(()) | Err(Ending::Left) => {}
        Err(Ending::Frame(FrameError::Io(error))) if is_departure(&error) => {}
        Err(Ending::Refused(why)) => {
            shard.note_refusal(format_args!("refused a login from {peer}: {why}"))
        }
        Err(ending) => shard.complain(format_args!("closed the connection from {peer}: {ending}")),
    }
}

fn is_departure(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

impl Connection {
    async fn read(&self) -> Result<(), Ending> {
        let ending = self.read_requests().await;
        // What was appended before a bad request, or before the client's last byte, is answered.
        self.all_answered().await;
        ending
    }

    async fn all_answered(&self) {
        self.answered.until(|| self.unanswered.get() == 0).await;
    }

    fn set_unanswered(&self, count: usize) {
        self.unanswered.set(count);
        match count {
            0 => self.presence.note_answer(clock::steady_ms()),
            _ => self.presence.set(None),
        }
    }

    fn usher(&self) -> Usher<'_> {
        Usher {
            visit: &self.visit,
            socket: &self.socket,
            presence: &self.presence,
        }
    }

    fn tell_door(&self, news: impl FnOnce(&mut Door) + Send + 'static) {
        (self.visit).tell(HOST_SHARD, |host| news(&mut host.lobby.door.borrow_mut()));
    }

    async fn read_requests(&self) -> Result<(), Ending> {
        let (visit, settings) = (&self.visit, &self.visit.node.settings);
        // The door has counted this memory, so strangers take none that a client needs.
        let login_limit = FrameLimit {
            bytes: settings.security.max_login_bytes,
            source: "sasl.server.max.receive.size",
        };
        let login_budget = Budget::new(login_limit.bytes);
        let mut frames = FrameReader::new(&self.socket, &login_budget, login_limit);
        let (scheme, mut lease) = (visit.entrance().scheme(), None);
        if scheme != Scheme::Plaintext {
            lease = Box::pin(async { self.usher().admit(&mut frames).await }).await?;
        }
        if let Some(ticket) = self.stranger.get().filter(|_| scheme.has_sasl()) {
            let bytes = visit.node.sizing.bytes_of_connection(scheme);
            self.tell_door(move |door| door.reweigh(ticket, bytes));
        }
        let limit = FrameLimit {
            bytes: (settings.socket_request_max_bytes).min(visit.budgets.frames.capacity()),
            source: "--memory and socket.request.max.bytes",
        };
        frames.charge_to(&visit.budgets.frames, limit);
        self.serve_requests(&mut frames, lease).await
    }

    async fn serve_requests(
        &self,
        frames: &mut FrameReader<'_>,
        mut lease: Option<Box<Lease>>,
    ) -> Result<(), Ending> {
        let (visit, mut cut_off_since_ms) = (&self.visit, None);
        while let Some(frame) = frames.next().await? {
            if visit.is_stopping.get() {
                break;
            }
            let request = Request::parse(frame)?;
            let api = request.envelope.api;
            if api != ApiKey::ApiVersions
                && let Some(ticket) = self.stranger.take()
            {
                self.tell_door(move |door| door.settle(ticket));
            }
            if !visit.may_be_cut_off() {
                cut_off_since_ms = None;
            } else if matches!(api, ApiKey::Produce | ApiKey::Fetch) {
                let now_ms = clock::steady_ms();
                if now_ms - *cut_off_since_ms.get_or_insert(now_ms) >= CUT_OFF_PATIENCE_MS {
                    break;
                }
            }
            match (api, &lease) {
                (ApiKey::SaslHandshake, Some(old)) => {
                    self.all_answered().await;
                    lease =
                        Box::pin(async { self.usher().renew(request, frames, old).await }).await?;
                }
                (_, Some(lease)) if lease.ends_ms <= clock::steady_ms() => {
                    return Err(Ending::Refused(
                        "it has run out, and was not repeated".into(),
                    ));
                }
                (ApiKey::Produce, _) => {
                    let began = Instant::now();
                    let pending = api::produce::begin(visit, request).await?;
                    self.pipeline.borrow_mut().push_back((pending, began));
                    self.set_unanswered(self.unanswered.get() + 1);
                    (self
                        .answered
                        .until(|| self.unanswered.get() < MAX_PIPELINED))
                    .await;
                }
                _ => {
                    self.all_answered().await;
                    // Boxed, so that a connection does not always carry the largest handler's state.
                    Box::pin(self.answer_alone(request)).await?;
                }
            }
            if visit.throttle_left().is_some() {
                Box::pin(self.sit_out_throttle(api, frames)).await?;
            }
            // Writes that came together share a commit, and then their replies leave together.
            if !(api == ApiKey::Produce && frames.has_next()) {
                executor::yield_if_needed().await;
            }
        }
        Ok(())
    }

    /// Ends early if the client leaves, unless it has sent writes that are still unread.
    async fn sit_out_throttle(&self, api: ApiKey, frames: &FrameReader<'_>) -> Result<(), Ending> {
        let waited = async {
            while let Some(left) = self.visit.throttle_left() {
                executor::sleep(left.min(THROTTLE_CHECK)).await;
            }
            self.set_unanswered(self.unanswered.get());
            Ok(())
        };
        let left = async {
            self.socket.hung_up().await;
            if api == ApiKey::Produce && frames.may_have_more() {
                std::future::pending().await
            }
            Err(Ending::Left)
        };
        waited.or(left).await
    }

    async fn answer_alone(&self, request: Request) -> Result<(), Ending> {
        self.set_unanswered(1);
        let sent = async {
            let budgets = &self.visit.budgets;
            let held: &[_] = match request.envelope.api {
                ApiKey::Fetch => &[request.budget(&self.visit), &budgets.fetched],
                _ => &[&budgets.work],
            };
            let (api, began) = (request.envelope.api, Instant::now());
            let (reply, _permits) = api::answer(&self.visit, request, &self.socket).await?;
            self.visit.count_request(api, began.elapsed());
            Ok(self.send(reply, held).await?)
        };
        let sent = sent.await;
        self.set_unanswered(0);
        sent
    }

    async fn write(&self) -> Result<(), Ending> {
        loop {
            let (mut reply, mut permits, mut fault) = (Reply::default(), Vec::new(), None);
            poll_fn(|cx| {
                let mut pipeline = self.pipeline.borrow_mut();
                while fault.is_none()
                    && let Some((done, began)) =
                        pipeline.pop_front_if(|(it, _)| it.poll(&self.visit, cx).is_ready())
                {
                    self.visit.count_request(ApiKey::Produce, began.elapsed());
                    let (permit, outcome) = done.finish(&self.visit, &mut reply);
                    permits.push(permit);
                    fault = outcome.err();
                }
                if permits.is_empty() {
                    Poll::Pending
                } else {
                    Poll::Ready(())
                }
            })
            .await;
            let budgets = &self.visit.budgets;
            self.send(reply, &[&budgets.frames, &budgets.work]).await?;
            if let Some(fault) = fault {
                return Err(fault.into());
            }
            self.set_unanswered(self.unanswered.get() - permits.len());
            self.answered.raise();
        }
    }

    /// `held` are the budgets that a client which does not read would hold up.
    async fn send(&self, reply: Reply, held: &[&Budget]) -> io::Result<()> {
        let shard: &Shard = &self.visit;
        let spliced = reply.send(&self.socket, shard, held).await?;
        (shard.counters.spliced_bytes).update(|bytes| bytes + spliced as u64);
        Ok(())
    }

    /// Resolves when nothing has been asked for too long. A pending request is not idleness, nor is a
    /// throttle time.
    async fn idle(&self) -> Result<(), Ending> {
        let Ok(limit_ms) = u64::try_from(self.visit.node.settings.connections_max_idle_ms) else {
            return std::future::pending().await;
        };
        loop {
            let silent_since_ms = self
                .presence
                .silent_since_ms()
                .filter(|_| !self.visit.is_muted());
            let idle_ms = silent_since_ms.map_or(0, |ms| clock::steady_ms() - ms);
            if idle_ms > limit_ms {
                return Ok(());
            }
            let wait_ms = (limit_ms - idle_ms).min(u32::MAX.into()) + 1;
            executor::sleep(Duration::from_millis(wait_ms)).await;
        }
    }
}
