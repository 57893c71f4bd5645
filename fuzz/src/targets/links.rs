//! The peer port's greeting, the messages of replication, and the console's questions and answers.

use std::fmt::Debug;
use std::task::{Context, Poll, Waker};

use dhara::fuzzing::{Question, Report};
use dhara_replication::hello::{Answer, Garbage, Greeting, Identity, Parsed, Purpose};
use dhara_replication::link::{Lane, LinkError, Route};
use dhara_replication::metadata::{Image, Record};
use dhara_replication::partitions::{LinkId, Now};
use dhara_replication::release::Release;
use dhara_storage::batch::{HEADER_BYTES, batches};
use dhara_storage::disk::SimDisk;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::rigs::shard::{self, COMPACT, DELETE, Shard, key, sample};
use crate::tamper::{Change, Tamperer, scripted};
use crate::{Probe, Target, seal};

pub const TARGET: Target = Target {
    name: "links",
    memory_bytes: 64 << 20,
    probes: &[
        scripted!(replication),
        Probe {
            name: "greeting",
            run: greeting,
            seeds: greeting_seeds,
        },
        Probe {
            name: "inspection",
            run: |input| is_read::<Question>(input) | is_read::<Report>(input),
            seeds: || {
                let report = Report {
                    pulse: Default::default(),
                    led: Vec::new(),
                    groups: Vec::new(),
                };
                vec![encode(&Question::Members("g".into())), encode(&report)]
            },
        },
    ],
};

fn identity(node: i32) -> Identity {
    Identity {
        protocols: Release::THIS.protocols,
        cluster_id: Some("cluster".into()),
        node,
        epoch: Some(7),
        shards: 2,
    }
}

/// A greeting, or its answer.
fn greeting(input: &[u8]) -> bool {
    let us = identity(1);
    if let Some(greeting) = whole(input, Greeting::parse) {
        let answer = us.answer(&greeting);
        if let Answer::Welcome(version) = &answer {
            assert!(us.protocols.contains(version) && greeting.protocols.contains(version));
            assert!(greeting.cluster_id.is_none() || greeting.cluster_id == us.cluster_id);
        }
        assert_eq!(
            whole(&answer.encode(&us.protocols), Answer::parse),
            Some(answer)
        );
        assert_eq!(whole(&greeting.encode(), Greeting::parse), Some(greeting));
        return true;
    }
    whole(input, Answer::parse).is_some()
}

/// Parses as a socket's reader does, which takes only what it is told is lacking.
fn whole<T: Debug + PartialEq>(
    input: &[u8],
    parse: fn(&[u8]) -> Result<Parsed<T>, Garbage>,
) -> Option<T> {
    let mut taken = 0;
    loop {
        match parse(input.get(..taken)?).ok()? {
            Parsed::Lacks(0) => panic!("a reader would spin"),
            Parsed::Lacks(bytes) => taken += bytes,
            Parsed::Whole(found) => {
                assert!(matches!(parse(input), Ok(Parsed::Whole(same)) if same == found));
                return Some(found);
            }
        }
    }
}

fn greeting_seeds() -> Vec<Vec<u8>> {
    let route = |shard| Route {
        node: 1,
        node_epoch: 7,
        shard,
        lane: Lane::Paced,
    };
    let [here, elsewhere] = [1, 2].map(|shard| Purpose::Replication(route(shard)));
    let pair = |purpose| {
        let (us, greeting) = (identity(1), identity(2).greet(purpose));
        [
            greeting.encode(),
            us.answer(&greeting).encode(&us.protocols),
        ]
    };
    let purposes = [Purpose::Control, Purpose::Inspection(1), here, elsewhere];
    purposes.into_iter().flat_map(pair).collect()
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).unwrap()
}

fn is_read<T: Serialize + DeserializeOwned>(input: &[u8]) -> bool {
    let recode = |bytes: &[u8]| postcard::from_bytes(bytes).ok().map(|it: T| encode(&it));
    let recoded = recode(input);
    let recoded = recoded.inspect(|it| assert_eq!(recode(it).as_ref(), Some(it)));
    recoded.is_some_and(|it| it.len() == input.len())
}

/// One end of a connection, with what has arrived there and was not yet taken.
struct End {
    shard: usize,
    link: LinkId,
    arrived: Vec<u8>,
}

/// Nodes 1 and 2, and the connections between them.
struct Pair<'a, 'b> {
    shards: [Shard; 2],
    image: Image,
    connections: Vec<[End; 2]>,
    is_cut: bool,
    has_seen_garbage: bool,
    tamperer: &'a mut Tamperer<'b>,
}

impl Pair<'_, '_> {
    /// Lets time pass, and carries bytes until few are left to carry.
    fn pass(&mut self, ms: u64) {
        const MAX_ROUNDS: usize = 12;
        for round in 0..MAX_ROUNDS {
            for shard in &mut self.shards {
                (shard.pass(if round == 0 { ms } else { 0 })).expect("the disk is sound");
            }
            self.connect();
            let mut has_carried = false;
            for mut ends in std::mem::take(&mut self.connections) {
                let [near, far] = &mut ends;
                let there = self.carry(near, far);
                match there.and_then(|there| Some(there | self.carry(far, near)?)) {
                    Some(is_busy) => {
                        has_carried |= is_busy;
                        self.connections.push(ends);
                    }
                    None => ends
                        .iter()
                        .for_each(|end| self.hang_up(end.shard, end.link)),
                }
            }
            if !has_carried {
                return;
            }
        }
    }

    fn connect(&mut self) {
        for (near, far) in [(0, 1), (1, 0)] {
            for dial in std::mem::take(&mut self.shards[near].partitions.outbox.dials) {
                if self.is_cut {
                    self.hang_up(near, dial.link);
                    continue;
                }
                let accepted =
                    (self.shards[far].partitions).accept(near as i32 + 1, dial.route.lane);
                let end = |(shard, link)| End {
                    shard,
                    link,
                    arrived: Vec::new(),
                };
                (self.connections).push([(near, dial.link), (far, accepted)].map(end));
            }
        }
    }

    fn hang_up(&mut self, shard: usize, link: LinkId) {
        let shard = &mut self.shards[shard];
        shard.partitions.handle_broken(link, shard.now);
    }

    /// Says whether anything was sent, unless the connection has ended.
    fn carry(&mut self, from: &End, to: &mut End) -> Option<bool> {
        let cx = &mut Context::from_waker(Waker::noop());
        let output = (self.shards[from.shard].partitions).poll_output(from.link, cx);
        let has_output = output.is_ready();
        if let Poll::Ready(output) = output {
            let mut output = output.filter(|_| !self.is_cut)?;
            for (at, found) in output.files.into_iter().rev() {
                output.bytes.splice(at..at, found.file.bytes(found.range));
            }
            if self.tamperer.pass(&mut output.bytes) == Some(Change::Forgery) {
                seal::batches_within(&mut output.bytes);
            }
            to.arrived.append(&mut output.bytes);
        }
        let (shard, mut rest) = (&mut self.shards[to.shard], &to.arrived[..]);
        let taken = (shard.partitions).poll_input(to.link, cx, &mut rest, shard.now);
        to.arrived = rest.to_vec();
        match taken {
            Poll::Ready(Ok(wanted)) => assert!(wanted > to.arrived.len(), "a reader would spin"),
            Poll::Ready(Err(error)) => {
                self.has_seen_garbage |= error != LinkError::Closed;
                return None;
            }
            Poll::Pending => {}
        }
        Some(has_output)
    }

    /// Gives the topic `delete` a new leader epoch and ISR, whose first member leads.
    fn elect(&mut self, isr: &[i32]) {
        let mut partition = self.image.topic_by_id(DELETE).unwrap().partitions[0].clone();
        (partition.leader, partition.isr) = (isr[0], isr.into());
        partition.leader_epoch += 1;
        partition.epoch += 1;
        let record = Record::SetPartitions {
            topic: DELETE,
            partitions: vec![(0, partition)],
        };
        self.image.apply(&record, &mut Vec::new());
        (self.shards.iter_mut()).for_each(|shard| shard.follow(&self.image));
    }

    fn set_cut(&mut self, is_cut: bool) {
        self.is_cut = is_cut;
        for ends in std::mem::take(&mut self.connections) {
            ends.iter()
                .for_each(|end| self.hang_up(end.shard, end.link));
        }
    }
}

fn damage_a_sealed_segment(disk: &SimDisk) {
    let mut files = disk.files().into_iter();
    let is_it = |bytes: &[u8]| batches(bytes).any(|(it, _)| it.base_sequence() == 10);
    if let Some((path, _)) = files.find(|(_, bytes)| is_it(bytes)) {
        disk.damage(&path, |bytes| bytes[HEADER_BYTES] ^= 1);
    }
}

/// Two nodes each lead a partition, through a transaction, a change of leader that cuts a log, a
/// follower that must begin again, and a repair. Whatever either is told, it commits only what it has
/// on its disk, and can start from that.
fn replication(tamperer: &mut Tamperer<'_>) -> bool {
    let image = shard::image(&[1, 2], &[2, 1]);
    let start = |disk: &_, node, image: &_, now| Shard::start(disk, node, image, now).unwrap();
    let mut pair = Pair {
        shards: [1, 2].map(|node| start(&shard::disk(), node, &image, Now::default())),
        image,
        connections: Vec::new(),
        is_cut: false,
        has_seen_garbage: false,
        tamperer,
    };
    let acts: [fn(&mut Pair<'_, '_>); 12] = [
        |pair| pair.shards[0].produce(DELETE, &sample(1, 0, 10)),
        |pair| pair.shards[1].produce(COMPACT, sample(2, 0, 20).transactional()),
        |pair| pair.shards[0].end_transaction(COMPACT, 2, false),
        |pair| {
            pair.set_cut(true);
            pair.shards[0].produce(DELETE, &sample(1, 1, 10));
        },
        |pair| {
            pair.elect(&[2]);
            pair.shards[1].produce(DELETE, &sample(3, 0, 30));
            pair.set_cut(false);
        },
        |pair| {
            pair.set_cut(true);
            (1..4).for_each(|number| pair.shards[1].produce(DELETE, &sample(3, number, 2_900)));
            pair.shards[1].produce(DELETE, &sample(3, 4, 10));
        },
        |pair| {
            let leader = &mut pair.shards[1];
            let _ = (leader.partitions).delete_records(key(DELETE), None, leader.now);
        },
        |pair| pair.set_cut(false),
        |pair| (5..9).for_each(|it| pair.shards[1].produce(DELETE, &sample(3, it, 2_900))),
        |pair| damage_a_sealed_segment(&pair.shards[0].disk),
        |_| (),
        |_| (),
    ];
    for act in acts {
        let is_last = !pair.tamperer.has_more();
        act(&mut pair);
        pair.pass(1_100);
        if is_last {
            break;
        }
    }
    for (node, shard) in (1..).zip(pair.shards) {
        for replica in [DELETE, COMPACT]
            .map(|it| shard.partitions.describe(key(it)))
            .iter()
            .flatten()
        {
            assert!(
                replica.high_watermark <= replica.offsets.acknowledged,
                "{replica:?}"
            );
        }
        let (disk, now) = (shard.disk.clone(), shard.now);
        drop(shard);
        start(&disk, node, &pair.image, now);
    }
    !pair.has_seen_garbage
}
