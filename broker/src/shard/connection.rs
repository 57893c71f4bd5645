//! One client connection, whose replies leave in the order of its requests.
//!
//! Produce requests are pipelined: the next is appended while the last waits for the disk, and the
//! replies that one commit earns leave in one write. Any other request runs alone, after all before
//! it are answered, so it sees their effects as it would on Kafka.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use dhara_net::budget::Budget;
use dhara_net::server::{FrameError, FrameReader, Reply, Socket, SpliceRing};
use futures_lite::FutureExt;
use kafka_protocol::messages::ApiKey;

use super::Shard;
use super::signal::Signal;
use crate::api::produce::Pending;
use crate::api::{self, Fault, Request};
use crate::{clock, executor};

/// Produce requests that may wait for their replies on one connection.
const MAX_PIPELINED: usize = 128;
/// How long a node that may be cut off goes on serving a producer or consumer on one connection.
/// Such a client asks this node for metadata too, and only a closed connection makes it ask another.
const CUT_OFF_PATIENCE_MS: u64 = 2_000;

#[derive(Debug, thiserror::Error)]
enum Ending {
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

struct Connection<'a> {
    shard: &'a Rc<Shard>,
    socket: Socket,
    pipeline: RefCell<VecDeque<Pending>>,
    /// Requests that have been read and whose replies are not yet sent.
    unanswered: Cell<usize>,
    answered: Signal,
    last_active_ms: Cell<u64>,
}

pub(super) async fn serve(shard: &Rc<Shard>, fd: OwnedFd) {
    // This fails only if the client has gone already.
    let Ok(socket) = Socket::new(fd) else {
        return;
    };
    let connection = Connection {
        shard,
        socket,
        pipeline: RefCell::default(),
        unanswered: Cell::new(0),
        answered: Signal::default(),
        last_active_ms: Cell::new(clock::steady_ms()),
    };
    // The reader comes first, so the writer sees what it has queued without being woken.
    let ending = (connection
        .read()
        .or(connection.write())
        .or(connection.idle()))
    .await;
    match ending {
        Ok(()) => {}
        Err(Ending::Frame(FrameError::Io(error))) if is_departure(&error) => {}
        Err(ending) => {
            let peer = connection.socket.peer();
            shard.complain(format_args!("closed the connection from {peer}: {ending}"));
        }
    }
}

fn is_departure(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset};
    matches!(error.kind(), BrokenPipe | ConnectionReset)
}

impl Connection<'_> {
    async fn read(&self) -> Result<(), Ending> {
        let ending = self.read_requests().await;
        // What was appended before a bad request, or before the client's last byte, is answered.
        self.answered.until(|| self.unanswered.get() == 0).await;
        ending
    }

    async fn read_requests(&self) -> Result<(), Ending> {
        let (shard, budgets) = (self.shard, &self.shard.budgets);
        let max_bytes =
            (shard.node.settings.socket_request_max_bytes).min(budgets.frames.capacity());
        let mut frames = FrameReader::new(&self.socket, &budgets.frames, max_bytes);
        let mut cut_off_since_ms = None;
        while let Some(frame) = frames.next().await? {
            if shard.is_stopping.get() {
                break;
            }
            let request = Request::parse(frame)?;
            if !shard.may_be_cut_off() {
                cut_off_since_ms = None;
            } else if matches!(request.envelope.api, ApiKey::Produce | ApiKey::Fetch) {
                let now_ms = clock::steady_ms();
                if now_ms - *cut_off_since_ms.get_or_insert(now_ms) >= CUT_OFF_PATIENCE_MS {
                    break;
                }
            }
            let is_produce = request.envelope.api == ApiKey::Produce;
            if is_produce {
                let pending = api::produce::begin(shard, request).await?;
                self.pipeline.borrow_mut().push_back(pending);
                self.unanswered.update(|count| count + 1);
                (self
                    .answered
                    .until(|| self.unanswered.get() < MAX_PIPELINED))
                .await;
            } else {
                self.answered.until(|| self.unanswered.get() == 0).await;
                // Boxed, so that a connection does not always carry the largest handler's state.
                Box::pin(self.answer_alone(request)).await?;
            }
            // Writes that came together share a commit, and then their replies leave together.
            if !(is_produce && frames.has_next()) {
                executor::yield_if_needed().await;
            }
        }
        Ok(())
    }

    async fn answer_alone(&self, request: Request) -> Result<(), Ending> {
        self.unanswered.set(1);
        let sent = async {
            let budgets = &self.shard.budgets;
            let held: &[_] = match request.envelope.api {
                ApiKey::Fetch => &[request.budget(self.shard), &budgets.fetched],
                _ => &[&budgets.work],
            };
            let (reply, _permits) = api::answer(self.shard, request, &self.socket).await?;
            Ok(self.send(reply, held).await?)
        };
        let sent = sent.await;
        self.unanswered.set(0);
        sent
    }

    async fn write(&self) -> Result<(), Ending> {
        loop {
            let (mut reply, mut permits, mut fault) = (Reply::default(), Vec::new(), None);
            poll_fn(|cx| {
                let mut pipeline = self.pipeline.borrow_mut();
                while fault.is_none()
                    && let Some(done) =
                        pipeline.pop_front_if(|pending| pending.poll(self.shard, cx).is_ready())
                {
                    let (permit, outcome) = done.finish(self.shard, &mut reply);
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
            let budgets = &self.shard.budgets;
            self.send(reply, &[&budgets.frames, &budgets.work]).await?;
            if let Some(fault) = fault {
                return Err(fault.into());
            }
            self.unanswered.update(|count| count - permits.len());
            self.answered.raise();
        }
    }

    /// `held` are the budgets that a client which does not read would hold up.
    async fn send(&self, reply: Reply, held: &[&Budget]) -> io::Result<()> {
        let shard = self.shard;
        let spliced = reply.send(&self.socket, &**shard, held).await?;
        (shard.counters.spliced_bytes).update(|bytes| bytes + spliced as u64);
        self.last_active_ms.set(clock::steady_ms());
        Ok(())
    }

    /// Resolves when nothing has been asked for too long. A pending request is not idleness.
    async fn idle(&self) -> Result<(), Ending> {
        let Ok(limit_ms) = u64::try_from(self.shard.node.settings.connections_max_idle_ms) else {
            return std::future::pending().await;
        };
        loop {
            let idle_ms = match self.unanswered.get() {
                0 => clock::steady_ms() - self.last_active_ms.get(),
                _ => 0,
            };
            if idle_ms > limit_ms {
                return Ok(());
            }
            let wait_ms = (limit_ms - idle_ms).min(u32::MAX.into()) + 1;
            executor::sleep(Duration::from_millis(wait_ms)).await;
        }
    }
}

impl SpliceRing for Shard {
    async fn fill(
        &self,
        pipe: &Arc<OwnedFd>,
        file: &Arc<OwnedFd>,
        range: Range<u64>,
    ) -> io::Result<usize> {
        let len = (range.end - range.start) as u32;
        let _reading = self.admit_read().await;
        self.ring.splice(file, Some(range.start), pipe, len).await
    }
}
