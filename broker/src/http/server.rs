//! Accepts HTTP connections, and keeps them within their limits.

use std::cell::Cell;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use dhara_net::bus::Endpoint;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::guard::{Client, Guard};
use super::nodes::Nodes;
use super::routes::Site;
use crate::config::Config;
use crate::executor;
use crate::serve::Keyring;
use crate::shard::{Message, Node};

/// For a TLS handshake, and for each request's head, which includes the wait for it.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// After a failed accept, which a lack of descriptors would repeat at once.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Server {
    listener: std::net::TcpListener,
    address: SocketAddr,
    guard: Guard,
    max_connections: usize,
}

/// How much a connection would be missed. The least is closed to make room.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    /// It has asked for nothing since it came.
    Silent(Instant),
    Answered(Instant),
    Waiting(Instant),
}

impl Server {
    pub fn new(
        config: &Config,
        listener: std::net::TcpListener,
        keyring: Keyring,
        max_connections: usize,
    ) -> Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self {
            address: listener.local_addr()?,
            listener,
            guard: Guard::new(config, keyring),
            max_connections,
        })
    }

    pub fn url(&self) -> String {
        let scheme = if self.guard.is_public {
            "https"
        } else {
            "http"
        };
        format!("{scheme}://{}", self.address)
    }

    /// Serves on this thread until the process ends. `node` is set once recovery is over.
    pub fn run(self, bus: Endpoint<Message>, node: Arc<OnceLock<Arc<Node>>>) -> Result<()> {
        executor::defer_to_shards();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let runtime = runtime.context("cannot start the HTTP server")?;
        tokio::task::LocalSet::new().block_on(&runtime, async {
            let listener = TcpListener::from_std(self.listener)?;
            let site = Site::start(self.guard, Nodes::new(bus, node));
            let mut open: Vec<(JoinHandle<()>, Rc<Cell<Worth>>)> = Vec::new();
            loop {
                let Ok((stream, from)) = listener.accept().await else {
                    sleep(PAUSE).await;
                    continue;
                };
                open.retain(|(task, _)| !task.is_finished());
                if open.len() >= self.max_connections {
                    open.sort_by_key(|(_, worth)| worth.get());
                    open.remove(0).0.abort();
                }
                let worth = Rc::new(Cell::new(Worth::Silent(Instant::now())));
                let from = from.ip().to_canonical();
                let task = spawn_local(greet(Rc::clone(&site), stream, from, Rc::clone(&worth)));
                open.push((task, worth));
                // The newcomer is heard before the next can displace it.
                tokio::task::yield_now().await;
            }
        })
    }
}

async fn greet(site: Rc<Site>, stream: TcpStream, address: IpAddr, worth: Rc<Cell<Worth>>) {
    // This fails only if the client has gone already.
    let _ = stream.set_nodelay(true);
    let client = |subject| Client { address, subject };
    let Some(acceptor) = site.guard.acceptor() else {
        return serve(&site, stream, &client(None), &worth).await;
    };
    let handshake = TlsAcceptor::from(acceptor.config()).accept(stream);
    if let Ok(Ok(stream)) = timeout(PATIENCE, handshake).await {
        let subject = dhara_net::tls::peer_subject(stream.get_ref().1);
        serve(&site, stream, &client(subject), &worth).await;
    }
}

async fn serve(
    site: &Site,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    client: &Client,
    worth: &Cell<Worth>,
) {
    let service = service_fn(|request: hyper::Request<_>| async move {
        worth.set(Worth::Waiting(Instant::now()));
        let response = site.respond(&request.into_parts().0, client).await;
        worth.set(Worth::Answered(Instant::now()));
        Ok::<_, Infallible>(response)
    });
    let mut http = http1::Builder::new();
    (http.timer(TokioTimer::new()).header_read_timeout(PATIENCE))
        .max_buf_size(MAX_HEAD_BYTES)
        .half_close(true);
    if let Err(error) = http.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!("closed an HTTP connection from {}: {error}", client.address);
    }
}
