//! Controllers on a network in memory, which greet each other as real nodes do.

mod step;

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::metadata::Topic;
use step::Message;

/// A message takes at least this long, and so does a write.
const STEP_MS: u64 = 10;
const PATIENCE_MS: u64 = 30_000;

/// A machine, whose node has the same number unless a test changes that.
pub struct Host {
    pub bootstrap: Bootstrap,
    pub folder: MemoryFolder,
    pub has_partitions: bool,
    pub run: Option<Run>,
    /// Why its last run ended by itself.
    pub failure: Option<Error>,
    pub is_frozen: bool,
}

pub struct Run {
    pub controller: Controller,
    store: Store,
    job: Option<Job>,
    has_news: bool,
    checked_index: u64,
    /// Kept up to date from `changed` alone.
    topics: BTreeMap<Uuid, Arc<Topic>>,
    pub has_handed_over: bool,
}

#[derive(Default)]
pub struct Cluster {
    pub hosts: BTreeMap<i32, Host>,
    pub now_ms: u64,
    pub rng: Rng,
    /// Nothing passes from the first to the second.
    pub cuts: BTreeSet<(i32, i32)>,
    /// This many messages in a hundred are lost, as many repeated, and as many delayed.
    pub trouble_percent: u8,
    pub replies: BTreeMap<u64, Outcome>,
    pub snapshots_sent: usize,
    pub pieces_sent: usize,
    last_ticket: u64,
    messages: Vec<Message>,
    /// By cluster id, and then by term or index.
    leaders: BTreeMap<(String, u64), RaftId>,
    images: BTreeMap<(String, u64), Arc<Image>>,
}

fn address(host: i32) -> String {
    format!("host{host}")
}

impl Cluster {
    /// Hosts 1 to `hosts`, not started, which list the first `voters` of them.
    pub fn new(seed: u64, hosts: i32, voters: i32) -> Self {
        let mut cluster = Self {
            rng: Rng::with_seed(seed),
            ..Self::default()
        };
        for number in 1..=hosts {
            let host = Host {
                bootstrap: Bootstrap::alone(profile(number)),
                folder: MemoryFolder::default(),
                has_partitions: false,
                run: None,
                failure: None,
                is_frozen: false,
            };
            cluster.hosts.insert(number, host);
            cluster.wipe(number);
            cluster.list(number, &Vec::from_iter(1..=voters));
        }
        cluster
    }

    /// The same, with every node registered.
    pub fn formed(seed: u64, hosts: i32, voters: i32) -> Self {
        let mut cluster = Self::new(seed, hosts, voters);
        (1..=hosts).for_each(|host| cluster.start(host));
        cluster.settle();
        cluster
    }

    pub fn host(&mut self, host: i32) -> &mut Host {
        self.hosts.get_mut(&host).unwrap()
    }

    /// Sets a host's `--voters`. With none it has no peer port.
    pub fn list(&mut self, host: i32, voters: &[i32]) {
        let bootstrap = &mut self.host(host).bootstrap;
        bootstrap.voters = voters.iter().map(|&it| (it, address(it))).collect();
        bootstrap.profile.peer_address = (!voters.is_empty()).then(|| address(host));
    }

    /// Kills any earlier run.
    pub fn start(&mut self, host: i32) {
        let (seed, incarnation) = (self.rng.u64(..), self.rng.u64(..));
        let premises = Premises {
            has_partitions: self.hosts[&host].has_partitions,
            wall_ms: self.wall_ms(),
        };
        let host = self.host(host);
        host.bootstrap.profile.incarnation = incarnation;
        (host.run, host.failure, host.is_frozen) = (None, None, false);
        match Controller::open_on(
            Box::new(host.folder.clone()),
            host.bootstrap.clone(),
            premises,
            seed,
        ) {
            Ok((controller, store)) => {
                host.run = Some(Run {
                    controller,
                    store,
                    job: None,
                    has_news: true,
                    checked_index: 0,
                    topics: BTreeMap::new(),
                    has_handed_over: false,
                });
            }
            Err(error) => host.failure = Some(error),
        }
    }

    pub fn kill(&mut self, host: i32) {
        self.host(host).run = None;
    }

    pub fn wipe(&mut self, host: i32) {
        let disk_id = Uuid::from_u128(self.rng.u128(..));
        let host = self.host(host);
        (host.run, host.folder) = (None, MemoryFolder::default());
        host.bootstrap.profile.disk_id = disk_id;
    }

    /// Stops a host, and does to its folder what `dhara recover restore` does.
    pub fn restore(&mut self, host: i32) {
        let folder = self.hosts[&host].folder.clone();
        self.wipe(host);
        self.host(host).folder = folder.clone();
        Store::new(Box::new(folder)).set_aside().unwrap();
    }

    /// The same for `dhara recover refound`.
    pub fn refound(&mut self, host: i32) {
        self.try_refound(host, &[]).unwrap();
    }

    pub fn try_refound(&mut self, host: i32, holdings: &[Holding]) -> Result<(), Error> {
        self.kill(host);
        let (wall_ms, seed, host) = (self.wall_ms(), self.rng.u64(..), &self.hosts[&host]);
        let owner = (host.bootstrap.profile.id, host.bootstrap.profile.disk_id);
        let store = &mut Store::new(Box::new(host.folder.clone()));
        let plan = Rescue::read_in(store)?.plan(owner, holdings, wall_ms, seed);
        plan.write(store)
    }

    fn wall_ms(&self) -> i64 {
        1_800_000_000_000 + self.now_ms as i64
    }

    /// Cuts these hosts off from the rest.
    pub fn isolate(&mut self, side: &[i32]) {
        for &other in self.hosts.keys().filter(|it| !side.contains(it)) {
            (self.cuts).extend(side.iter().flat_map(|&it| [(it, other), (other, it)]));
        }
    }

    pub fn controller(&mut self, host: i32) -> &mut Controller {
        let run = self.host(host).run.as_mut().expect("it runs");
        run.has_news = true;
        &mut run.controller
    }

    pub fn running(&self) -> impl Iterator<Item = (i32, &Controller)> {
        let awake = self.hosts.iter().filter(|(_, host)| !host.is_frozen);
        awake.filter_map(|(number, host)| Some((*number, &host.run.as_ref()?.controller)))
    }

    pub fn is_registered(&self, host: i32) -> bool {
        let run = self.hosts[&host].run.as_ref();
        run.is_some_and(|run| run.controller.published.is_some())
    }

    fn in_office(&self) -> Option<(i32, &Controller)> {
        let leaders = self.running().filter(|(_, it)| it.leader.is_some());
        leaders.max_by_key(|(_, it)| it.consensus.term())
    }

    pub fn leader(&self) -> i32 {
        self.in_office().expect("there is a leader").0
    }

    /// The running hosts other than the leader.
    pub fn followers(&self) -> Vec<i32> {
        let hosts = self.running().map(|(host, _)| host);
        hosts.filter(|&host| host != self.leader()).collect()
    }

    /// As the leader has it.
    pub fn image(&self) -> Arc<Image> {
        self.in_office().expect("there is a leader").1.image()
    }

    pub fn liveness(&self, node: i32) -> Option<Liveness> {
        Some(self.in_office()?.1.image().broker(node)?.liveness)
    }

    pub fn quorum(&mut self) -> Quorum {
        match self.run(self.leader(), Command::DescribeQuorum) {
            Outcome::Quorum(quorum) => quorum,
            outcome => panic!("{outcome:?}"),
        }
    }

    pub fn voters(&mut self) -> Vec<i32> {
        let members = self.quorum().members.into_iter();
        (members.filter(|it| it.is_voter).map(|it| it.node)).collect()
    }

    pub fn submit(&mut self, host: i32, command: Command) -> u64 {
        self.last_ticket += 1;
        let ticket = self.last_ticket;
        self.controller(host).submit(ticket, command);
        ticket
    }

    #[track_caller]
    pub fn outcome(&mut self, ticket: u64) -> Outcome {
        self.until(|it| it.replies.contains_key(&ticket));
        self.replies[&ticket].clone()
    }

    #[track_caller]
    pub fn run(&mut self, host: i32, command: Command) -> Outcome {
        let ticket = self.submit(host, command);
        self.outcome(ticket)
    }

    /// Waits for a host's run to end by itself, and says why it did.
    #[track_caller]
    pub fn failure(&mut self, host: i32) -> Error {
        self.until(|it| it.hosts[&host].failure.is_some());
        self.host(host).failure.take().unwrap()
    }

    /// Waits until every running node is registered and active, and has the leader's state.
    #[track_caller]
    pub fn settle(&mut self) {
        self.until(|cluster| {
            let Some((_, leader)) = cluster.in_office() else {
                return false;
            };
            cluster.running().all(|(host, it)| {
                cluster.is_registered(host)
                    && it.image().is_active(it.presence.me.node)
                    && it.consensus.leader() == Some(leader.consensus.id())
                    && it.published_index == leader.consensus.last_index()
            })
        });
        for (number, host) in &self.hosts {
            assert!(host.failure.is_none(), "{number}: {:?}", host.failure);
        }
    }

    /// Returns how long it took.
    #[track_caller]
    pub fn until(&mut self, is_done: impl Fn(&Self) -> bool) -> u64 {
        let start_ms = self.now_ms;
        while !is_done(self) {
            assert!(self.now_ms < start_ms + PATIENCE_MS, "{}", self.describe());
            self.step();
        }
        self.now_ms - start_ms
    }

    pub fn pass(&mut self, ms: u64) {
        (0..ms / STEP_MS).for_each(|_| self.step());
    }

    fn describe(&self) -> String {
        let hosts = self.hosts.iter().map(|(number, host)| {
            let run = host.run.as_ref().map(|Run { controller: it, .. }| {
                let (term, state) = (it.consensus.term(), it.consensus.state());
                let seats = Vec::from_iter(state.roster.seats().map(|it| (it.node, it.role)));
                let (leader, epoch, index) = (it.leader(), it.presence.epoch, state.index);
                format!("term {term}, leader {leader:?}, index {index}, epoch {epoch:?}, {seats:?}")
            });
            format!("\nhost {number}: {run:?} {:?}", host.failure)
        });
        format!("it never happened:{}", String::from_iter(hosts))
    }
}
