//! Members of every kind come, go, die and change their minds, while topics grow, messages are
//! late or lost, and the coordinator stalls and moves. Throughout, no partition has two readers. In
//! seeds without deaths, losses and moves, no member is ever fenced either. Afterwards the group
//! settles with every partition read.
//!
//! `GROUP_SEEDS=0..100000` chooses the seeds.

use fastrand::Rng;

use super::super::catalog::Catalog;
use super::members::{Kind, Member, Step};
use super::*;

const TOPICS: [&str; 3] = ["t", "u", "v"];
const STORM_MS: u64 = 60_000;
/// For the dead to expire, and a few rebalances.
const CALM_MS: u64 = 120_000;

struct Process {
    member: Member,
    asker: Option<u64>,
    due_ms: u64,
    /// What it will do once it is between requests.
    wants_to_leave: bool,
    has_seen_change: bool,
}

struct Run {
    rig: Rig,
    catalog: Catalog,
    random: Rng,
    kinds: Vec<Kind>,
    is_orderly: bool,
    processes: Vec<Process>,
    started: usize,
    stalled_until_ms: u64,
    /// The group's kinds, in the order in which it had them.
    history: Vec<String>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let classic = if random.bool() {
            Kind::Eager
        } else {
            Kind::Cooperative
        };
        let kinds = [
            vec![classic],
            vec![Kind::Modern],
            vec![classic, Kind::Modern],
        ];
        let mut run = Self {
            rig: Rig::new(&[("group.consumer.session.timeout.ms", "10000")]),
            catalog: Catalog::default(),
            kinds: kinds[random.usize(..4).min(2)].clone(),
            is_orderly: random.u8(..3) == 0,
            random,
            processes: Vec::new(),
            started: 0,
            stalled_until_ms: 0,
            history: Vec::new(),
        };
        run.rig.is_prompt = false;
        run.rig.create("u", 3);
        run.show_topics();
        run
    }

    fn show_topics(&mut self) {
        self.catalog.follow(Arc::new(self.rig.image.clone()), &[]);
        (self.processes.iter_mut()).for_each(|process| process.has_seen_change = true);
    }

    fn topics(&mut self) -> Vec<&'static str> {
        TOPICS
            .into_iter()
            .filter(|it| *it == "t" || self.random.bool())
            .collect()
    }

    fn start(&mut self) {
        let instance = StrBytes::from(format!("i{}", self.random.u8(..3)));
        let is_free =
            (self.processes.iter()).all(|it| it.member.claim.instance.as_ref() != Some(&instance));
        let instance = Some(instance).filter(|_| is_free && self.random.bool());
        let (kind, topics) = (
            self.kinds[self.random.usize(..self.kinds.len())],
            self.topics(),
        );
        self.started += 1;
        self.processes.push(Process {
            member: Member::new(kind, self.started, instance, topics),
            asker: None,
            due_ms: 0,
            wants_to_leave: false,
            has_seen_change: false,
        });
    }

    fn disturb(&mut self) {
        let (count, topics) = (self.processes.len(), self.topics());
        let chosen = self.random.usize(..count.max(1));
        match self.random.u8(..12) {
            5 | 8 | 9 if self.is_orderly => {}
            0..4 if count < 5 => self.start(),
            0..3 | 4 if count > 0 => self.processes[chosen].wants_to_leave = true,
            5 if count > 0 => drop(self.processes.remove(chosen)),
            6 if count > 0 => {
                self.processes[chosen].member.topics = topics;
                self.processes[chosen].has_seen_change = true;
            }
            7 => {
                match self.rig.image.topic_by_name("v").is_some() {
                    true => self.rig.grow(TOPICS[self.random.usize(..3)]),
                    false => _ = self.rig.create("v", 2),
                }
                self.show_topics();
            }
            8 | 9 => {
                self.rig.fail_over(self.random.usize(..2));
                if self.random.bool() {
                    self.rig.log.compact();
                }
            }
            10 => self.stalled_until_ms = self.rig.now_ms + self.random.u64(..1_000),
            _ => {}
        }
    }

    fn step(&mut self, is_stormy: bool) {
        let rig = &mut self.rig;
        rig.now_ms += self.random.u64(10..100);
        let is_stalled = rig.now_ms < self.stalled_until_ms;
        rig.log.lacks_room = is_stalled && self.random.bool();
        if !is_stalled {
            rig.log.high_watermark = rig.log.end;
        }
        rig.poll();
        for process in &mut self.processes {
            if rig.now_ms < process.due_ms {
                continue;
            }
            let member = &mut process.member;
            let Some(asker) = process.asker else {
                if std::mem::take(&mut process.has_seen_change) {
                    process.has_seen_change = member.step != Step::Beat;
                    member.notice_change();
                }
                if process.wants_to_leave {
                    member.step = Step::Leave;
                }
                process.asker = Some(rig.submit_to(&GROUP, member.request(&rig.image)));
                process.due_ms = rig.now_ms + self.random.u64(..200);
                continue;
            };
            if rig.answers.contains_key(&asker) {
                let (answer, is_lost) = (
                    rig.take(asker),
                    is_stormy && !self.is_orderly && self.random.u8(..20) == 0,
                );
                member.handle(
                    if is_lost {
                        Err(ResponseError::NotCoordinator)
                    } else {
                        answer
                    },
                    &self.catalog,
                );
                let pause_ms = if member.step == Step::Beat {
                    1_000
                } else {
                    100
                };
                (process.asker, process.due_ms) = (None, rig.now_ms + self.random.u64(..pause_ms));
            }
        }
        self.processes
            .retain(|process| process.member.step != Step::Gone);
        let mut read = Assignment::new();
        for Process { member, .. } in &self.processes {
            assert!(
                read.is_disjoint(&member.owned),
                "two readers: {:#?}",
                self.members()
            );
            assert!(
                !(self.is_orderly && member.was_fenced),
                "fenced: {member:#?}"
            );
            read.extend(&member.owned);
        }
        if let Ok(listed) = self.rig.coordinator.list(&self.rig.log, self.rig.now()) {
            self.history.extend(listed.first().map(|it| it.kind.into()));
            self.history.dedup();
        }
    }

    fn members(&self) -> Vec<&Member> {
        self.processes.iter().map(|it| &it.member).collect()
    }

    fn check_settled(&mut self) {
        let members = self.members();
        let topics = members
            .iter()
            .flat_map(|it| &it.topics)
            .filter_map(|it| self.catalog.by_name(it));
        let all = topics.flat_map(|it| (0..it.partitions.len() as i32).map(|at| (it.id, at)));
        let read = members.iter().flat_map(|it| it.owned.iter().copied());
        assert_eq!(
            Assignment::from_iter(read),
            Assignment::from_iter(all),
            "{members:#?}"
        );
        for member in &members {
            let is_wanted = |id| {
                member
                    .topics
                    .contains(&&*self.catalog.by_id(id).unwrap().name)
            };
            assert!(
                member.owned.iter().all(|(id, _)| is_wanted(*id)),
                "{members:#?}"
            );
        }
        let expected: &[_] = match members.iter().any(|it| it.kind == Kind::Modern) {
            _ if members.is_empty() => &["none", "classic Empty", "consumer Empty"],
            true => &["consumer Stable"],
            false => &["classic Stable"],
        };
        let state = self.rig.state();
        assert!(
            expected.contains(&state.as_str()),
            "{state}: {:#?}",
            self.members()
        );
    }
}

/// Gives how often the group changed protocol.
fn run(seed: u64) -> usize {
    let mut run = Run::new(seed);
    while run.rig.now_ms < STORM_MS {
        if run.random.u8(..20) == 0 {
            run.disturb();
        }
        run.step(true);
    }
    while run.rig.now_ms < STORM_MS + CALM_MS {
        run.step(false);
    }
    run.check_settled();

    // A settled group writes nothing, whoever coordinates it.
    run.rig.fail_over(0);
    run.rig.log.compact();
    let (end, until_ms) = (run.rig.log.end, run.rig.now_ms + 15_000);
    while run.rig.now_ms < until_ms {
        run.step(false);
    }
    run.check_settled();
    assert_eq!(run.rig.log.end, end, "{:#?}", run.members());
    run.history.len().saturating_sub(1)
}

#[test]
fn no_partition_has_two_readers_and_every_group_settles() {
    let text = std::env::var("GROUP_SEEDS").unwrap_or("0..80".into());
    let (first, end) = text.split_once("..").expect("GROUP_SEEDS is a range");
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let run = |seed| {
        std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("seed {seed} fails"))
    };
    let changes: usize = seeds.map(run).sum();
    println!("{changes} changes of protocol");
    assert!(changes > 0, "the storm has become too mild");
}
