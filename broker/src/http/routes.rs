//! Gives each request its response.

use std::rc::Rc;
use std::time::Duration;

use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};

use super::console::Console;
use super::guard::{Client, Guard};
use super::metrics;
use super::nodes::Nodes;
use crate::access::sasl::Failure;

const TEXT: &str = "text/plain; charset=utf-8";
const EXPOSITION: &str = "text/plain; version=0.0.4; charset=utf-8";
const HTML: &str = "text/html; charset=utf-8";
/// Even markup that got through could run nothing, and load nothing from elsewhere.
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HUNG: &str = "a shard does not answer";

type Response = hyper::Response<String>;

pub struct Site {
    pub guard: Guard,
    nodes: Rc<Nodes>,
    console: Rc<Console>,
}

impl Site {
    pub fn start(guard: Guard, nodes: Nodes) -> Rc<Self> {
        let nodes = Rc::new(nodes);
        let console = Console::start(Rc::clone(&nodes));
        Rc::new(Self {
            guard,
            nodes,
            console,
        })
    }

    pub async fn respond(&self, request: &Parts, client: &Client) -> Response {
        if !self.guard.knows_host(request) {
            let why = "The Host header is not a name of this node. Add it to http.allowed.hosts.";
            return text(StatusCode::FORBIDDEN, why);
        }
        if ![Method::GET, Method::HEAD].contains(&request.method) {
            let response = text(
                StatusCode::METHOD_NOT_ALLOWED,
                "Nothing can be changed here.",
            );
            return with(response, header::ALLOW, "GET, HEAD");
        }
        let node = self.nodes.own();
        let trouble = match request.uri.path() {
            "/healthz" if node.is_none() => None,
            "/healthz" => (!self.nodes.are_shards_alive().await).then_some(HUNG),
            "/readyz" => node.map_or(Some("recovering"), |node| node.unreadiness()),
            _ => return (self.guarded(request, client).await).unwrap_or_else(unavailable),
        };
        trouble.map_or_else(|| text(StatusCode::OK, "ok"), unavailable)
    }

    async fn guarded(&self, request: &Parts, client: &Client) -> Result<Response, &'static str> {
        let node = self.nodes.own().ok_or("recovering")?;
        let image = self.nodes.image().await.ok_or(HUNG)?;
        let viewer = match self.guard.viewer(request, client, (node, &image)) {
            Ok(viewer) => viewer,
            Err(failure) => {
                let delay_ms = node.settings.security.failed_login_delay_ms;
                self.note_refusal(client, &failure).await;
                tokio::time::sleep(Duration::from_millis(delay_ms)).await;
                return Ok(challenge(&failure.for_client()));
            }
        };
        let path = request.uri.path();
        if viewer.user.is_none() && (self.guard.is_public || path == "/login") {
            return Ok(challenge("Log in as a user of this cluster."));
        }
        Ok(match path {
            "/login" => with(text(StatusCode::SEE_OTHER, "ok"), header::LOCATION, "./"),
            "/metrics" if !viewer.sees_nodes() => text(
                StatusCode::FORBIDDEN,
                "The metrics need Describe on the cluster.",
            ),
            "/metrics" => {
                let metrics = metrics::scrape(&self.nodes, node, &image, &viewer).await;
                response(StatusCode::OK, EXPOSITION, metrics.ok_or(HUNG)?)
            }
            _ if let Some((kind, body)) = Console::asset(path) => {
                response(StatusCode::OK, kind, body.to_owned())
            }
            _ => {
                let (status, page) = self.console.page(&request.uri, &viewer).await.ok_or(HUNG)?;
                response(status, HTML, page)
            }
        })
    }

    async fn note_refusal(&self, client: &Client, failure: &Failure) {
        let (from, why) = (client.address, failure.for_log());
        let note = self.nodes.call(async move |host| {
            host.note_refusal(format_args!("refused an HTTP login from {from}: {why}"));
        });
        note.await;
    }
}

fn response(status: StatusCode, kind: &'static str, body: String) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers.into_iter()).fold(response, |it, (name, value)| with(it, name, value))
}

fn with(mut response: Response, name: header::HeaderName, value: &'static str) -> Response {
    (response.headers_mut()).insert(name, HeaderValue::from_static(value));
    response
}

fn text(status: StatusCode, line: &str) -> Response {
    response(status, TEXT, format!("{line}\n"))
}

fn unavailable(why: &str) -> Response {
    text(StatusCode::SERVICE_UNAVAILABLE, why)
}

fn challenge(why: &str) -> Response {
    let scheme = "Basic realm=\"Dhara\", charset=\"UTF-8\"";
    with(
        text(StatusCode::UNAUTHORIZED, why),
        header::WWW_AUTHENTICATE,
        scheme,
    )
}
