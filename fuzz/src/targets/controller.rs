//! The controller's messages, its log and snapshots on disk, and the records and commands in them.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use dhara_replication::controller::{
    Bootstrap, Command, Controller, Error, Folder, IsrChange, Layout, LogReport, MemoryFolder,
    MorePartitions, NewTopic, Output, PartitionRef, Resource, Store, TopicRef,
};
use dhara_replication::metadata::{
    Acl, AclFilter, Credential, Endpoint, FORMAT_LEVEL, Hidden, Image, Liveness, Operation,
    PatternType, Permission, QuotaEntity, Record, ResourceType, Scheme, Subject, Traffic,
};
use dhara_storage::LogKey;

use crate::rigs::profile;
use crate::tamper::{Change, Tamperer, scripted};
use crate::{Probe, Target, pieces};

pub const TARGET: Target = Target {
    name: "controller",
    memory_bytes: 64 << 20,
    probes: &[
        scripted!(conversation),
        scripted!(stored_log),
        Probe {
            name: "records",
            run: records,
            seeds: record_seeds,
        },
        Probe {
            name: "commands",
            run: forwarded,
            seeds: || {
                let all = commands(&SAMPLE.1).into_iter();
                all.map(|it| postcard::to_stdvec(&it).unwrap()).collect()
            },
        },
    ],
};

const TICK_MS: u64 = 100;

/// With the address that it is for.
type Message = (Arc<str>, Vec<u8>);

struct Node {
    controller: Controller,
    store: Store,
    replies: usize,
}

impl Node {
    fn open(folder: &MemoryFolder, id: i32, voters: i32, run: u64) -> Result<Self, Error> {
        let mut bootstrap = Bootstrap::alone(profile(id));
        bootstrap.profile.incarnation += run << 8;
        bootstrap.voters = (1..=voters).map(|id| (id, id.to_string())).collect();
        let seed = bootstrap.profile.incarnation;
        let (controller, store) = Controller::open_in(Box::new(folder.clone()), bootstrap, seed)?;
        Ok(Self {
            controller,
            store,
            replies: 0,
        })
    }

    /// Does all that it can, and gives what it sends.
    fn work(&mut self, now_ms: u64) -> Result<Vec<Message>, Error> {
        let (mut out, mut sent) = (Vec::new(), Vec::new());
        loop {
            self.controller.poll(now_ms, &mut out)?;
            let mut has_stored = false;
            for output in out.drain(..) {
                match output {
                    Output::Send { to, bytes } => sent.push((to, bytes)),
                    Output::Reply { .. } => self.replies += 1,
                    Output::Store(job) => {
                        self.controller.handle_stored(self.store.run(job));
                        has_stored = true;
                    }
                    _ => {}
                }
            }
            if !has_stored {
                return Ok(sent);
            }
        }
    }

    /// Runs a node that hears nobody through some commands, with a tick after each.
    fn run_alone(&mut self, commands: Vec<Command>) -> Result<Arc<Image>, Error> {
        self.work(0)?;
        for (ticket, command) in (1..).zip(commands) {
            self.controller.submit(ticket, command);
            self.work(ticket * TICK_MS)?;
        }
        Ok(self.controller.image())
    }
}

fn create(name: &str, replication_factor: i16) -> Command {
    let topic = NewTopic {
        name: name.into(),
        layout: Layout::Counts {
            partitions: 2,
            replication_factor,
        },
        overrides: [("retention.ms".into(), "1".into())].into(),
    };
    Command::CreateTopics {
        topics: vec![topic],
        validate_only: false,
    }
}

/// Most kinds, for an image that has the topic `t`.
fn commands(image: &Image) -> Vec<Command> {
    let (node, validate_only) = (1, false);
    let node_epoch = image.broker(node).map_or(0, |it| it.epoch) + 1;
    let key = LogKey {
        topic: image.topic_by_name("t").map(|it| it.id).unwrap_or_default(),
        partition: 0,
    };
    let partition = || PartitionRef {
        topic: "t".into(),
        partition: 0,
    };
    let acl = Acl {
        principal: "User:u".into(),
        resource_type: ResourceType::Topic,
        pattern_type: PatternType::Prefixed,
        name: "t".into(),
        host: "*".into(),
        operation: Operation::Read,
        permission: Permission::Allow,
    };
    let [salt, stored_key, server_key, decoy_key] = [(); 4].map(|()| Hidden(vec![1; 4]));
    let credential = Credential {
        iterations: 4096,
        salt,
        stored_key,
        server_key,
    };
    let entity = QuotaEntity {
        user: Subject::Named("u".into()),
        client: Subject::Default,
    };
    let resources = [
        Resource::Topic("t".into()),
        Resource::Node(None),
        Resource::Group("g".into()),
    ];
    let setting = || vec![("min.insync.replicas".into(), Some("2".into()))];
    vec![
        create("a.b", 1),
        Command::AllocateProducerIds,
        Command::CreatePartitions {
            topics: vec![MorePartitions {
                name: "t".into(),
                total: 3,
                assigned: Some(vec![vec![node]]),
            }],
            validate_only,
        },
        Command::Register {
            profile: profile(2),
            clean_epoch: None,
        },
        Command::Reassign {
            moves: vec![(partition(), Some(vec![2, 1]))],
            may_change_factor: true,
        },
        Command::AlterIsr {
            node,
            node_epoch,
            changes: vec![IsrChange {
                key,
                leader_epoch: 1,
                epoch: 1,
                isr: vec![(node, node_epoch)],
            }],
        },
        Command::ReportLogs {
            node,
            node_epoch,
            logs: vec![LogReport {
                key,
                leader_epoch: 1,
                last_epoch: 0,
                end: 5,
            }],
        },
        Command::Elect {
            unclean: true,
            partitions: Some(vec![partition()]),
        },
        Command::AlterSettings {
            changes: resources.map(|it| (it, setting())).into(),
            validate_only,
        },
        Command::SetEndpoints {
            node,
            endpoints: vec![Endpoint {
                scheme: Scheme::Ssl,
                host: "host".into(),
                port: 1,
            }],
        },
        Command::CreateAcls(vec![acl.into()]),
        Command::DeleteAcls(vec![AclFilter::default()]),
        Command::AlterUsers {
            changes: vec![("u".into(), vec![(1, Some(credential.into()))])],
            decoy_key,
            only_if_first: false,
        },
        Command::AlterQuotas {
            changes: vec![(entity, vec![(Traffic::Fetch, Some(9))])],
            validate_only,
        },
        Command::SetLiveness {
            node: 2,
            node_epoch,
            liveness: Liveness::Fenced,
        },
        Command::DeleteTopics(vec![TopicRef::Name("a.b".into())]),
        Command::ForgetTopics {
            node,
            topics: vec![key.topic],
        },
        Command::DescribeQuorum,
        Command::AddVoter(2),
        Command::Unregister(2),
    ]
}

/// The folder of a lone node that has been given [`commands`], and its image.
static SAMPLE: LazyLock<(MemoryFolder, Arc<Image>)> = LazyLock::new(|| {
    let folder = MemoryFolder::default();
    let mut node = Node::open(&folder, 1, 1, 0).unwrap();
    let image = node.run_alone(vec![create("t", 1)]).unwrap();
    let image = node.run_alone(commands(&image)).unwrap();
    (folder, image)
});

fn assert_a_snapshot_keeps(image: &Image) {
    let bytes = Record::encode_all(&image.to_records(), FORMAT_LEVEL);
    let mut rebuilt = Image::default();
    for record in Record::decode_all(&bytes, FORMAT_LEVEL).unwrap() {
        rebuilt.apply(&record, &mut Vec::new());
    }
    assert_eq!(rebuilt.to_records(), image.to_records());
}

/// Lists of records, as entries have them.
fn records(input: &[u8]) -> bool {
    let mut image = Image::clone(&SAMPLE.1);
    let is_read = pieces(input).into_iter().all(|piece| {
        let records = Record::decode_all(piece, FORMAT_LEVEL);
        (records.iter().flatten()).for_each(|record| image.apply(record, &mut Vec::new()));
        records.is_ok()
    });
    assert_a_snapshot_keeps(&image);
    is_read
}

fn record_seeds() -> Vec<Vec<u8>> {
    let records = SAMPLE.1.to_records();
    let each = records.chunks(1);
    each.map(|it| Record::encode_all(it, FORMAT_LEVEL))
        .collect()
}

/// Commands, as any node may forward them. Each is answered, and a restart loses nothing of it.
fn forwarded(input: &[u8]) -> bool {
    let decoded = pieces(input).into_iter().map(postcard::from_bytes);
    let Ok(commands) = decoded.collect::<Result<Vec<Command>, _>>() else {
        return false;
    };
    let folder = copy_of_sample(|_| ());
    let Ok(image) = Node::open(&folder, 1, 1, 1).unwrap().run_alone(commands) else {
        return true;
    };
    assert_a_snapshot_keeps(&image);
    let again = Node::open(&folder, 1, 1, 2).expect("it reads what it has written");
    assert_eq!(again.controller.image().to_records(), image.to_records());
    true
}

/// A copy in which each file that holds anything has been through `change`.
fn copy_of_sample(mut change: impl FnMut(&mut Vec<u8>)) -> MemoryFolder {
    let (mut from, mut to) = (SAMPLE.0.clone(), MemoryFolder::default());
    for name in from.list().unwrap() {
        let (mut bytes, length) = from.read(&name).unwrap();
        if !bytes.is_empty() {
            change(&mut bytes);
        }
        to.allocate(&name, length.max(bytes.len() as u64)).unwrap();
        to.write(&name, 0, &bytes).unwrap();
    }
    to
}

/// Passes each block of the log through the tamperer, without the zeroes that end it. A forged frame
/// gets its length and checksum anew.
fn tamper_with_log(file: &mut [u8], tamperer: &mut Tamperer<'_>) -> Option<Change> {
    const BLOCK: usize = 4096;
    const LENGTH_AT: usize = 16;
    const PAYLOAD_AT: usize = 28;
    let mut changed = None;
    for (number, block) in file.chunks_mut(BLOCK).enumerate() {
        let length = u64::from_le_bytes(*block[LENGTH_AT..].first_chunk().unwrap());
        let mut part = block[..PAYLOAD_AT + length as usize].to_vec();
        let Some(change) = tamperer.pass(&mut part) else {
            continue;
        };
        part.truncate(BLOCK);
        if let (Change::Forgery, 1.., Some((header, payload))) =
            (change, number, part.split_at_mut_checked(PAYLOAD_AT))
        {
            let checksum = crc32c::crc32c_append(u32::MAX, payload).to_le_bytes();
            let length = (payload.len() as u64).to_le_bytes();
            header[LENGTH_AT..].copy_from_slice(&[&length[..], &checksum].concat());
        }
        block.fill(0);
        block[..part.len()].copy_from_slice(&part);
        changed = changed.filter(|it| *it == Change::Forgery).or(Some(change));
    }
    changed
}

/// A start on a changed log. Damage is refused or does no harm, and a node that has started can again.
fn stored_log(tamperer: &mut Tamperer<'_>) -> bool {
    let mut change = None;
    let folder = copy_of_sample(|file| change = change.or(tamper_with_log(file, tamperer)));
    let Ok(mut node) = Node::open(&folder, 1, 1, 1) else {
        return false;
    };
    if change != Some(Change::Forgery) {
        assert!(node.controller.image() == SAMPLE.1, "damage went unseen");
    }
    let more = vec![create("u", 1), Command::AllocateProducerIds];
    if node.run_alone(more).is_ok() {
        Node::open(&folder, 1, 1, 2).expect("it reads what it has written");
    }
    true
}

/// Three nodes found a cluster, forward commands, and see their leader hand over.
fn conversation(tamperer: &mut Tamperer<'_>) -> bool {
    const TICKS: u64 = 14;
    /// For what a changed message has set off.
    const MORE_TICKS: u64 = 2;
    /// Far more than a tick has.
    const MAX_MESSAGES: usize = 5_000;
    let folders = [(); 3].map(|()| MemoryFolder::default());
    let mut nodes = [1, 2, 3].map(|id| Node::open(&folders[id as usize - 1], id, 3, 0).ok());
    let (mut is_accepted, mut last_tick) = (true, TICKS);
    for tick in 0..=TICKS {
        let (now_ms, mut messages) = (tick * TICK_MS, VecDeque::new());
        for (id, slot) in (1..).zip(&mut nodes) {
            let Some(node) = slot else { continue };
            match tick {
                6 => node.controller.submit(0, create(&format!("t{id}"), 3)),
                8 => node.controller.submit(1, Command::DescribeQuorum),
                9 if node.controller.leader() == Some(id) => node.controller.stop(),
                _ => {}
            }
            work_or_end(slot, now_ms, &mut messages);
        }
        let mut count = 0;
        while let Some((to, mut bytes)) = messages.pop_front() {
            count += 1;
            assert!(count < MAX_MESSAGES, "the nodes never stop talking");
            let place = ["1", "2", "3"].iter().position(|it| **it == *to);
            let Some(slot @ Some(_)) = place.map(|place| &mut nodes[place]) else {
                continue;
            };
            let change = tamperer.pass(&mut bytes);
            if let (Some(Change::Forgery), Some((checksum, rest))) =
                (change, bytes.split_first_chunk_mut())
            {
                *checksum = crc32c::crc32c(rest).to_le_bytes();
            }
            let controller = &mut slot.as_mut().expect("just seen").controller;
            is_accepted &= controller.receive(&bytes, now_ms).is_ok();
            work_or_end(slot, now_ms, &mut messages);
        }
        if !tamperer.has_more() {
            last_tick = last_tick.min(tick + MORE_TICKS);
        }
        if tick == last_tick || !(is_accepted || tamperer.has_more()) {
            break;
        }
    }
    let has_finished = (nodes.iter()).all(|it| it.as_ref().is_some_and(|it| it.replies == 2));
    drop(nodes);
    for (id, folder) in (1..).zip(&folders) {
        is_accepted &= Node::open(folder, id, 3, 1).is_ok();
    }
    is_accepted && (has_finished || !tamperer.has_more())
}

/// A node that reports an error ends, as its process would.
fn work_or_end(slot: &mut Option<Node>, now_ms: u64, messages: &mut VecDeque<Message>) {
    match slot.as_mut().map(|node| node.work(now_ms)) {
        Some(Ok(sent)) => messages.extend(sent),
        _ => *slot = None,
    }
}
