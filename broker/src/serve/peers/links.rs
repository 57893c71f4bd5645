//! Dials sockets for the shards.

use std::collections::HashMap;
use std::sync::Arc;

use dhara_net::stream::Stream;
use dhara_replication::hello::Purpose;

use super::dial::{Dial, Failure, Progress};
use super::{Context, Event};
use crate::shard::calls::Responder;

const PATIENCE_MS: u64 = 1_900;
/// A peer admits only so many strangers at once, and a frozen one must not take every turn.
const MAX_DIALS_A_PEER: usize = 4;

struct Request {
    address: Arc<str>,
    purpose: Purpose,
    responder: Responder<Option<Stream>>,
    deadline_ms: u64,
    /// `None` while it waits for its turn.
    dial: Option<Dial>,
}

/// A shard has at most one request for each route and a few to inspect each node, which bounds them.
pub struct Links {
    requests: Vec<Request>,
    most_dials: usize,
    /// Whether a request may be able to start.
    has_news: bool,
}

impl Links {
    pub fn new(most_dials: usize) -> Self {
        Self {
            requests: Vec::new(),
            most_dials,
            has_news: false,
        }
    }

    pub fn add(
        &mut self,
        address: Arc<str>,
        purpose: Purpose,
        responder: Responder<Option<Stream>>,
        now_ms: u64,
    ) {
        self.has_news = true;
        self.requests.push(Request {
            address,
            purpose,
            responder,
            deadline_ms: now_ms + PATIENCE_MS,
            dial: None,
        });
    }

    pub fn poll(&mut self, context: &mut Context) {
        self.has_news = false;
        let (mut dials, mut by_peer) = (0, HashMap::<Arc<str>, usize>::new());
        for request in self.requests.iter().filter(|r| r.dial.is_some()) {
            *by_peer.entry(Arc::clone(&request.address)).or_default() += 1;
            dials += 1;
        }
        for mut request in std::mem::take(&mut self.requests) {
            let to_peer = by_peer.entry(Arc::clone(&request.address)).or_default();
            let is_late = request.deadline_ms <= context.now_ms;
            let progress = match request.dial.take() {
                Some(dial) => Some(dial.poll(context)),
                None if is_late || dials >= self.most_dials || *to_peer >= MAX_DIALS_A_PEER => None,
                None => {
                    (dials, *to_peer) = (dials + 1, *to_peer + 1);
                    Some(Dial::start(&request.address, request.purpose, context))
                }
            };
            let mut welcomed = None;
            match progress {
                Some(Progress::Welcomed(stream)) => {
                    context.poller.forget(&stream);
                    welcomed = Some(stream);
                }
                // A node that has just started refuses until it has seen its own registration.
                Some(Progress::Failed(Failure::Refused { is_final, .. })) if !is_final => {}
                Some(Progress::Failed(failure)) => failure.report(&request.address, context),
                _ if is_late => {}
                waiting => {
                    if let Some(Progress::Waiting(dial)) = waiting {
                        request.dial = Some(dial);
                    }
                    self.requests.push(request);
                    continue;
                }
            }
            self.has_news = true;
            context
                .events
                .push(Event::Dialled(request.responder, welcomed));
        }
    }

    pub fn deadlines_ms(&self) -> impl Iterator<Item = u64> {
        let dials = self.requests.iter().filter_map(|r| r.dial.as_ref());
        (self.requests.iter().map(|request| request.deadline_ms))
            .chain(dials.map(|dial| dial.deadline_ms))
            .chain(self.has_news.then_some(0))
    }
}
