//! The commands that nodes have forwarded to the leader of one term, each taken at most once.
//!
//! It outlives the leadership, so that a deposed leader can still say which ones had no effect.

use std::collections::{BTreeMap, VecDeque};

use crate::controller::requests::{MAX_SENT_BYTES, WINDOW};
use crate::controller::roster::RaftId;
use crate::controller::wire::{Blob, Body, Outbox, RequestId, Sender, To};
use crate::metadata::Image;

/// A command that is not decided yet.
#[derive(Clone)]
pub(super) struct Waiting {
    node: i32,
    pub request: RequestId,
    pub command: Blob,
    /// It is decided only after a quorum has answered this round, which began after it came.
    pub round: u64,
}

/// An outcome that stands once the log is committed up to `index`.
struct Decided {
    node: i32,
    request: RequestId,
    index: u64,
    outcome: Blob,
    /// Whether the entry at `index` is its own.
    is_logged: bool,
}

/// The open requests of a node's registered run.
struct Origin {
    id: RaftId,
    incarnation: u64,
    floor: u64,
    waiting_bytes: usize,
    /// With the index and the outcome, once they stand.
    taken: BTreeMap<u64, Option<(u64, Blob)>>,
}

#[derive(Default)]
pub(in crate::controller) struct Inbox {
    term: u64,
    is_open: bool,
    origins: BTreeMap<i32, Origin>,
    waiting: VecDeque<Waiting>,
    decided: VecDeque<Decided>,
}

impl Inbox {
    pub(super) fn open(term: u64) -> Self {
        Self {
            term,
            is_open: true,
            ..Self::default()
        }
    }

    /// Declines every request that is not in the log.
    pub(super) fn close(&mut self, outbox: &mut Outbox) {
        self.is_open = false;
        let unlogged = self.decided.drain(..).filter(|decided| !decided.is_logged);
        let waiting = self.waiting.drain(..).map(|it| (it.node, it.request));
        for (node, request) in
            Vec::from_iter(waiting.chain(unlogged.map(|it| (it.node, it.request))))
        {
            if let Some(origin) = self.origin(node, request) {
                origin.taken.remove(&request.number);
                outbox.push((To::Member(origin.id), Body::Declined(request)));
            }
        }
    }

    pub fn take(
        &mut self,
        from: &Sender,
        (number, term): (u64, u64),
        command: Blob,
        round: u64,
        image: &Image,
        outbox: &mut Outbox,
    ) {
        if term != self.term || !is_registered(image, from.node, from.incarnation) {
            return;
        }
        let (node, incarnation) = (from.node, from.incarnation);
        let request = RequestId {
            incarnation,
            number,
        };
        let new = || Origin {
            id: from.id,
            incarnation,
            floor: 0,
            waiting_bytes: 0,
            taken: BTreeMap::new(),
        };
        let origin = self.origins.entry(node).or_insert_with(new);
        if origin.incarnation != incarnation {
            *origin = new();
        }
        match origin.taken.get(&number) {
            Some(Some((index, outcome))) => origin.answer(request, *index, outcome, outbox),
            Some(None) => {}
            None if number < origin.floor => {}
            None if !self.is_open => outbox.push((To::Member(origin.id), Body::Declined(request))),
            None if origin.taken.len() as u64 >= 2 * WINDOW
                || origin.waiting_bytes + command.len() > MAX_SENT_BYTES => {}
            None => {
                origin.taken.insert(number, None);
                origin.waiting_bytes += command.len();
                self.waiting.push_back(Waiting {
                    node,
                    request,
                    command,
                    round,
                });
            }
        }
    }

    /// The node wants no more of its requests below `floor`.
    pub fn raise_floor(&mut self, from: &Sender, floor: u64) {
        let origin = self.origins.get_mut(&from.node);
        let Some(origin) = origin.filter(|it| it.incarnation == from.incarnation) else {
            return;
        };
        if floor > origin.floor {
            origin.floor = floor;
            origin.taken = origin.taken.split_off(&floor);
            self.waiting.retain(|waiting| {
                let is_closed = waiting.request.incarnation == from.incarnation
                    && waiting.node == from.node
                    && waiting.request.number < floor;
                origin.waiting_bytes -= if is_closed { waiting.command.len() } else { 0 };
                !is_closed
            });
        }
    }

    /// Drops what came from runs that have ended.
    pub(super) fn prune(&mut self, image: &Image) {
        (self.origins).retain(|node, origin| is_registered(image, *node, origin.incarnation));
        (self.waiting).retain(|it| is_registered(image, it.node, it.request.incarnation));
    }

    pub(super) fn first(&self) -> Option<&Waiting> {
        self.waiting.front()
    }

    pub(super) fn last_round(&self) -> Option<u64> {
        self.waiting.back().map(|waiting| waiting.round)
    }

    /// Gives [`Inbox::first`] its outcome.
    pub(super) fn decide_first(&mut self, index: u64, outcome: Blob, is_logged: bool) {
        let waiting = self.waiting.pop_front().expect("a command was waiting");
        if let Some(origin) = self.origin(waiting.node, waiting.request) {
            origin.waiting_bytes -= waiting.command.len();
        }
        self.decided.push_back(Decided {
            node: waiting.node,
            request: waiting.request,
            index,
            outcome,
            is_logged,
        });
    }

    /// A refusal waits too: "it already exists" may rest on a proposal that is not yet committed.
    pub(super) fn answer_up_to(&mut self, applied: u64, outbox: &mut Outbox) {
        while let Some(decided) = self.decided.pop_front_if(|it| it.index <= applied) {
            let (request, index) = (decided.request, decided.index);
            let origin = self.origin(decided.node, request);
            let Some(origin) = origin.filter(|origin| request.number >= origin.floor) else {
                continue;
            };
            // A logged outcome is on its way already.
            if !decided.is_logged {
                origin.answer(request, index, &decided.outcome, outbox);
            }
            (origin.taken).insert(request.number, Some((index, decided.outcome)));
        }
    }

    fn origin(&mut self, node: i32, request: RequestId) -> Option<&mut Origin> {
        (self.origins.get_mut(&node)).filter(|origin| origin.incarnation == request.incarnation)
    }
}

impl Origin {
    fn answer(&self, request: RequestId, index: u64, outcome: &Blob, outbox: &mut Outbox) {
        let answer = Body::Answer {
            request,
            index,
            outcome: outcome.clone(),
        };
        outbox.push((To::Member(self.id), answer));
    }
}

fn is_registered(image: &Image, node: i32, incarnation: u64) -> bool {
    (image.broker(node)).is_some_and(|broker| broker.profile.incarnation == incarnation)
}
