//! Carries questions and answers between nodes, one at a time on a socket, each behind its length.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use dhara_net::server::{Inflow, Part, Reply, Socket};
use dhara_net::stream::Stream;
use dhara_replication::hello::Purpose;
use dhara_replication::metadata::ACCESS_LEVEL;
use futures_lite::FutureExt;

use super::Question;
use super::answer::{answer, encode};
use crate::executor;
use crate::shard::Shard;

/// After this, a node is shown as one that does not answer.
const PATIENCE: Duration = Duration::from_secs(2);
const IDLE: Duration = Duration::from_secs(120);
const MAX_QUESTION_BYTES: usize = 8 << 10;
const LENGTH_BYTES: usize = 4;
const READ_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Sockets {
    /// The last that was used to ask each node.
    spare: RefCell<BTreeMap<i32, Socket>>,
    adopted: Cell<usize>,
}

/// Puts a question to any node, this one included. Gives none if that does not answer in time.
pub async fn ask(host: &Rc<Shard>, node: i32, question: Question) -> Option<Bytes> {
    if node == host.node.id {
        return Some(answer(host, question).await.into());
    }
    within(PATIENCE, ask_peer(host, node, encode(&question).into())).await
}

async fn ask_peer(host: &Rc<Shard>, node: i32, question: Bytes) -> Option<Bytes> {
    // Below that level, some node would not understand the greeting.
    let image = Some(host.image()).filter(|it| it.format_level() >= ACCESS_LEVEL)?;
    let address = image.broker(node)?.profile.peer_address.clone()?;
    let exchange = async |socket: Socket| {
        send(host, &socket, question.clone()).await?;
        let answer = receive(&socket, host.node.sizing.scratch_bytes).await?;
        host.inspection.spare.borrow_mut().insert(node, socket);
        Some(answer)
    };
    let spare = host.inspection.spare.borrow_mut().remove(&node);
    // Its other end may have closed it since.
    if let Some(socket) = spare
        && let Some(answer) = exchange(socket).await
    {
        return Some(answer);
    }
    let stream = host.connect(address, Purpose::Inspection(node)).await?;
    exchange(Socket::new(stream).ok()?).await
}

/// Answers another node's questions, until it has no more.
pub fn adopt(host: &Rc<Shard>, stream: Stream) {
    let has_room = host.inspection.adopted.get() < host.node.sizing.peer_sockets / 4;
    let Some(socket) = Socket::new(stream).ok().filter(|_| has_room) else {
        return;
    };
    host.inspection.adopted.update(|count| count + 1);
    let host = Rc::clone(host);
    host.background.spawn(async move {
        let turn = async || {
            let question = postcard::from_bytes(&receive(&socket, MAX_QUESTION_BYTES).await?);
            send(&host, &socket, answer(&host, question.ok()?).await.into()).await
        };
        while within(IDLE, turn()).await.is_some() {}
        host.inspection.adopted.update(|count| count - 1);
    });
}

async fn within<T>(limit: Duration, work: impl Future<Output = Option<T>>) -> Option<T> {
    let late = async {
        executor::sleep(limit).await;
        None
    };
    work.or(late).await
}

async fn send(host: &Shard, socket: &Socket, message: Bytes) -> Option<()> {
    let mut reply = Reply::default();
    reply.frame(|reply| reply.attach(Part::Memory(message)));
    reply.send(socket, host, &[]).await.ok().map(drop)
}

async fn receive(socket: &Socket, max_bytes: usize) -> Option<Bytes> {
    let mut inflow = Inflow::new(socket, READ_BYTES);
    inflow.fill(LENGTH_BYTES).await.ok()?;
    let length = inflow.offer(|input| input.first_chunk().copied().map(u32::from_be_bytes))?;
    let end = LENGTH_BYTES + Some(length as usize).filter(|bytes| *bytes <= max_bytes)?;
    inflow.fill(end).await.ok()?;
    inflow.offer(|input| input.get(LENGTH_BYTES..end).map(Bytes::copy_from_slice))
}
