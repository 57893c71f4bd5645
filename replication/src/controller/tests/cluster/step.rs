//! One step of time: messages arrive, writes end, and the controllers are polled.
//!
//! It checks that a term has one leader, that an index has one image, that `changed` names every
//! topic that changed, and that a command gets at most one reply.

use super::*;
use crate::controller::wire::Body;
use crate::hello::{Answer, Identity, Purpose};

pub struct Message {
    due_ms: u64,
    from: i32,
    to: i32,
    sender: Identity,
    bytes: Vec<u8>,
}

impl Cluster {
    pub fn step(&mut self) {
        self.now_ms += STEP_MS;
        let is_due = |it: &mut Message| it.due_ms <= self.now_ms && !self.hosts[&it.to].is_frozen;
        for message in Vec::from_iter(self.messages.extract_if(.., is_due)) {
            self.deliver(message);
        }
        for host in Vec::from_iter(self.running().map(|(host, _)| host)) {
            self.poll(host);
        }
    }

    fn identity(&self, host: i32) -> Option<Identity> {
        let Host { bootstrap, run, .. } = &self.hosts[&host];
        Some(Identity {
            protocols: bootstrap.release.protocols.clone(),
            cluster_id: run.as_ref()?.controller.founding_name().map(String::from),
            node: bootstrap.profile.id,
            epoch: None,
            shards: 1,
        })
    }

    fn deliver(&mut self, message: Message) {
        let (from, to, now_ms) = (message.from, message.to, self.now_ms);
        if self.cuts.contains(&(from, to)) {
            return;
        }
        let has_port = !self.hosts[&to].bootstrap.voters.is_empty();
        let receiver = self.identity(to).filter(|_| has_port);
        match receiver.map(|it| it.answer(&message.sender.greet(Purpose::Control))) {
            Some(Answer::Welcome(_)) => {
                self.controller(to).receive(&message.bytes, now_ms).unwrap()
            }
            _ if self.running().all(|(host, _)| host != from) => {}
            Some(Answer::Refused { reason, is_final }) => {
                // An answer to an earlier run would have gone to that one's socket.
                let sender = self.identity(from).expect("it runs");
                if is_final && sender.cluster_id == message.sender.cluster_id {
                    self.controller(from).handle_rejected(&address(to), &reason);
                }
            }
            None => self.controller(from).handle_absent(&address(to), now_ms),
        }
    }

    fn poll(&mut self, number: i32) {
        let (now_ms, mut out) = (self.now_ms, Vec::new());
        let host = self.host(number);
        let run = host.run.as_mut().unwrap();
        if let Some(job) = run.job.take() {
            run.controller.handle_stored(run.store.run(job));
        } else if !std::mem::take(&mut run.has_news) && now_ms < run.controller.next_deadline_ms() {
            return;
        }
        if let Err(error) = run.controller.poll(now_ms, &mut out) {
            (host.run, host.failure) = (None, Some(error));
            return;
        }
        for output in out {
            let run = self.host(number).run.as_mut().unwrap();
            match output {
                Output::Image { image, changed } => run.follow(&image, changed),
                Output::Store(job) => assert!(run.job.replace(job).is_none()),
                Output::HandedOver => run.has_handed_over = true,
                Output::Send { to, bytes } => self.send(number, &to, bytes),
                Output::Reply { ticket, outcome } => {
                    assert_eq!(self.replies.insert(ticket, outcome), None);
                }
            }
        }
        self.check_agreement(number);
    }

    fn send(&mut self, from: i32, to: &str, bytes: Vec<u8>) {
        match Envelope::open(&bytes).unwrap().body {
            Body::Raft(message) if message.snapshot.is_some() => self.snapshots_sent += 1,
            Body::Piece(_) => self.pieces_sent += 1,
            _ => {}
        }
        let mut is_unlucky = || self.rng.u8(..100) < self.trouble_percent;
        let copies = usize::from(!is_unlucky()) + usize::from(is_unlucky());
        let most_delay_ms = if is_unlucky() { 500 } else { 0 };
        for bytes in vec![bytes; copies] {
            let message = Message {
                due_ms: self.now_ms + self.rng.u64(..=most_delay_ms),
                from,
                to: to.strip_prefix("host").unwrap().parse().unwrap(),
                sender: self.identity(from).unwrap(),
                bytes,
            };
            self.messages.push(message);
        }
    }

    fn check_agreement(&mut self, host: i32) {
        let run = self.hosts.get_mut(&host).unwrap().run.as_mut().unwrap();
        let consensus = &run.controller.consensus;
        let key = |number| (consensus.state().image.founding().to_owned(), number);
        if consensus.is_leader() {
            let leader = self.leaders.entry(key(consensus.term()));
            assert_eq!(*leader.or_insert(consensus.id()), consensus.id());
        }
        let state = consensus.state();
        if std::mem::replace(&mut run.checked_index, state.index) != state.index {
            let image = self.images.entry(key(state.index));
            assert!(*image.or_insert(state.image.clone()) == state.image);
        }
    }
}

impl Run {
    fn follow(&mut self, image: &Image, changed: Vec<Uuid>) {
        for id in changed {
            match image.topic_by_id(id) {
                Some(topic) => self.topics.insert(id, topic.clone()),
                None => self.topics.remove(&id),
            };
        }
        assert!(self.topics == image.topics().map(|it| (it.id, it.clone())).collect());
    }
}
