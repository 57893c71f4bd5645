//! One replication socket: moves bytes between it and the shard's partitions, which decide
//! everything. The consensus shard has connected and greeted it.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;

use dhara_net::server::{Inflow, Part, Reply, Socket};
use dhara_net::stream::Stream;
use dhara_replication::hello::Purpose;
use dhara_replication::link::{Lane, LinkError, Output};
use dhara_replication::partitions::{Dial, LinkId};
use dhara_storage::Blocks;
use dhara_storage::FileRange;
use dhara_storage::disk::Disk;
use futures_lite::FutureExt;

use super::calls::Answer;
use super::{Shard, ToConsensus};
use crate::{clock, executor};

const MIN_READ_BYTES: usize = 16 << 10;
const MAX_READ_BYTES: usize = 256 << 10;
/// The share of a shard's memory for links that one follower's link reads at once.
const READS_PER_SHARD: usize = 32;

#[derive(Debug, thiserror::Error)]
enum Ending {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Shard {
    /// Takes a socket on which another node's shard leads.
    pub fn adopt_link(self: &Rc<Self>, stream: Stream, from_node: i32, lane: Lane) {
        let link = self.partitions().accept(from_node, lane);
        self.spawn_link(link, from_node, lane, async { Some(stream) });
    }

    pub(super) fn dial(
        self: &Rc<Self>,
        Dial {
            link,
            address,
            route,
        }: Dial,
    ) {
        let answer = self.connect(address, Purpose::Replication(route));
        self.spawn_link(link, route.node, route.lane, answer);
    }

    /// See [`ToConsensus::Dial`].
    pub fn connect(self: &Rc<Self>, address: String, purpose: Purpose) -> Answer<Option<Stream>> {
        let (responder, answer) = self.open_call();
        self.tell_consensus(ToConsensus::Dial {
            address,
            purpose,
            responder,
        });
        answer
    }

    fn spawn_link(
        self: &Rc<Self>,
        link: LinkId,
        node: i32,
        lane: Lane,
        stream: impl Future<Output = Option<Stream>> + 'static,
    ) {
        let shard = Rc::clone(self);
        let task = async move {
            if let Some(socket) = stream.await.and_then(|it| Socket::new(it).ok()) {
                let Err(ending) =
                    (read(&shard, link, &socket).or(write(&shard, link, &socket))).await;
                match ending {
                    Ending::Link(LinkError::Garbage(_)) => {
                        shard.complain(format_args!("closed a link with node {node}: {ending}"));
                    }
                    _ => tracing::debug!("a link with node {node} has ended: {ending}"),
                }
            }
            shard.partitions().handle_broken(link, clock::now());
        };
        match lane {
            Lane::Live => executor::spawn(task),
            Lane::CatchUp | Lane::Paced => self.background.spawn(task),
        }
    }
}

async fn read(shard: &Shard, link: LinkId, socket: &Socket) -> Result<Infallible, Ending> {
    let read_bytes = match link {
        LinkId::Outbound(_) => MIN_READ_BYTES,
        LinkId::Inbound(_) => shard.node.sizing.link_bytes / READS_PER_SHARD,
    };
    let mut inflow = Inflow::new(socket, read_bytes.clamp(MIN_READ_BYTES, MAX_READ_BYTES));
    let mut wanted = 1;
    loop {
        inflow.fill(wanted).await?;
        let take = poll_fn(|cx| {
            inflow.offer(|input| shard.partitions().poll_input(link, cx, input, clock::now()))
        });
        wanted = take.await?;
        executor::yield_if_needed().await;
    }
}

async fn write(shard: &Shard, link: LinkId, socket: &Socket) -> Result<Infallible, Ending> {
    loop {
        let output = poll_fn(|cx| shard.partitions.borrow_mut().poll_output(link, cx)).await;
        let output = output.ok_or(LinkError::Closed)?;
        // The link has room again.
        shard.partitions_signal.raise();
        let spliced = assemble(shard, output, socket)
            .await?
            .send(socket, shard, &[])
            .await?;
        (shard.counters.spliced_to_followers).update(|bytes| bytes + spliced as u64);
        executor::yield_if_needed().await;
    }
}

/// File ranges are spliced if a pipe is free and there is no TLS, and copied if not.
async fn assemble(
    shard: &Shard,
    output: Output<Arc<OwnedFd>>,
    socket: &Socket,
) -> io::Result<Reply> {
    let mut reply = Reply::default();
    if output.files.is_empty() {
        reply.fields = output.bytes;
        return Ok(reply);
    }
    if !socket.is_encrypted() {
        reply.pipe = shard.pipes.take();
    }
    for (at, FileRange { file, range }) in output.files {
        (reply.fields).extend_from_slice(&output.bytes[reply.fields.len()..at]);
        if reply.pipe.is_some() {
            reply.attach(Part::File { file, range });
            continue;
        }
        let len = (range.end - range.start) as usize;
        let read = (shard.disk).read(&file, range.start, Blocks::holding(len), 0..len);
        match read.await? {
            (blocks, filled) if filled == len => {
                reply.attach(Part::Memory(bytes::Bytes::from_owner(blocks).slice(..len)));
            }
            _ => return Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
    (reply.fields).extend_from_slice(&output.bytes[reply.fields.len()..]);
    Ok(reply)
}
