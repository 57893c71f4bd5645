//! An image, and a short way to give it each command.

use super::*;

pub struct Cluster {
    pub image: Image,
    pub rng: Rng,
}

impl Cluster {
    /// Nodes 1 to `nodes`.
    pub fn of(nodes: i32) -> Self {
        Self::with(0, (1..=nodes).map(profile))
    }

    pub fn with(seed: u64, profiles: impl IntoIterator<Item = Profile>) -> Self {
        let mut cluster = Self {
            image: replay(Image::default(), &[Record::RaiseFormatLevel(FORMAT_LEVEL)]),
            rng: Rng::with_seed(seed),
        };
        for profile in profiles {
            cluster.register(profile, None).unwrap();
        }
        cluster
    }

    /// A node for each letter, which names its rack.
    pub fn in_racks(seed: u64, racks: &str) -> Self {
        let profiles = (1..).zip(racks.chars()).map(|(id, rack)| Profile {
            rack: Some(rack.into()),
            ..profile(id)
        });
        Self::with(seed, profiles)
    }

    /// Five nodes, and [`T`] with one partition on these.
    pub fn holding(replicas: &[i32]) -> Self {
        let mut cluster = Self::of(5);
        let layout = Layout::Assigned(vec![replicas.to_vec()]);
        cluster.create(T, layout).unwrap();
        cluster
    }

    pub fn run(&mut self, command: Command) -> Outcome {
        let decision = decide(command, &self.image, &mut self.rng);
        if let Outcome::Refused(_) = decision.outcome {
            assert_eq!(decision.records, []);
        }
        let replayed = replay(self.image.clone(), &decision.records);
        assert_eq!(replayed, decision.image);
        check_partitions(&self.image, &decision.image);
        self.image = decision.image;
        decision.outcome
    }

    /// Runs a command that must change nothing.
    #[track_caller]
    pub fn unchanged<R>(&mut self, act: impl FnOnce(&mut Self) -> R) -> R {
        let before = self.image.clone();
        let result = act(self);
        assert_eq!(self.image, before);
        result
    }

    pub fn register(&mut self, profile: Profile, clean_epoch: Option<i64>) -> Result<(), Refusal> {
        only(self.run(Command::Register {
            profile,
            clean_epoch,
        }))
    }

    pub fn next_run(&self, node: i32) -> Profile {
        let mut profile = self.image.broker(node).unwrap().profile.clone();
        profile.incarnation += 1;
        profile
    }

    pub fn restart_cleanly(&mut self, node: i32) {
        let clean_epoch = Some(self.epoch(node));
        self.register(self.next_run(node), clean_epoch).unwrap();
    }

    pub fn restart_after_crash(&mut self, node: i32) {
        self.register(self.next_run(node), None).unwrap();
    }

    pub fn restart_wiped(&mut self, node: i32) {
        let profile = Profile {
            disk_id: Uuid::from_u128(self.rng.u128(..)),
            ..self.next_run(node)
        };
        self.register(profile, None).unwrap();
    }

    pub fn epoch(&self, node: i32) -> i64 {
        self.image.broker(node).unwrap().epoch
    }

    pub fn try_set(&mut self, node: i32, liveness: Liveness) -> Result<(), Refusal> {
        only(self.run(Command::SetLiveness {
            node,
            node_epoch: self.epoch(node),
            liveness,
        }))
    }

    pub fn set(&mut self, nodes: &[i32], liveness: Liveness) {
        for &node in nodes {
            self.try_set(node, liveness).unwrap();
        }
    }

    pub fn unregister(&mut self, node: i32) -> Result<(), Refusal> {
        only(self.run(Command::Unregister(node)))
    }

    pub fn create(&mut self, name: &str, layout: Layout) -> Result<(), Refusal> {
        let topics = vec![NewTopic {
            name: name.into(),
            layout,
            overrides: Overrides::new(),
        }];
        only(self.run(Command::CreateTopics {
            topics,
            validate_only: false,
        }))
    }

    pub fn grow(&mut self, total: i32, assigned: Option<Vec<Vec<i32>>>) -> Result<(), Refusal> {
        let topics = vec![MorePartitions {
            name: T.into(),
            total,
            assigned,
        }];
        only(self.run(Command::CreatePartitions {
            topics,
            validate_only: false,
        }))
    }

    pub fn delete(&mut self, name: &str) -> Result<(), Refusal> {
        only(self.run(Command::DeleteTopics(vec![TopicRef::Name(name.into())])))
    }

    pub fn alter(&mut self, of: Resource, name: &str, value: Option<&str>) -> Result<(), Refusal> {
        let changes = vec![(of, vec![(name.into(), value.map(String::from))])];
        only(self.run(Command::AlterSettings {
            changes,
            validate_only: false,
        }))
    }

    pub fn configure(&mut self, name: &str, value: &str) {
        let topic = Resource::Topic(T.into());
        self.alter(topic, name, Some(value)).unwrap();
    }

    pub fn drain(&mut self, node: i32) {
        let node = Resource::Node(Some(node));
        self.alter(node, DRAIN_SETTING, Some("true")).unwrap();
    }

    /// `None` cancels.
    pub fn reassign(&mut self, target: Option<&[i32]>) -> Result<(), Refusal> {
        only(self.run(Command::Reassign {
            moves: vec![(named(T, 0), target.map(<[i32]>::to_vec))],
            may_change_factor: true,
        }))
    }

    pub fn elect(&mut self, unclean: bool) -> Result<(), Refusal> {
        only(self.run(Command::Elect {
            unclean,
            partitions: Some(vec![named(T, 0)]),
        }))
    }

    pub fn topic(&self, name: &str) -> &Topic {
        self.image.topic_by_name(name).unwrap()
    }

    pub fn partition(&self) -> &Partition {
        &self.topic(T).partitions[0]
    }

    pub fn partitions(&self) -> impl Iterator<Item = (LogKey, &Partition)> {
        self.image.topics().flat_map(|topic| {
            let key = |partition| LogKey {
                topic: topic.id,
                partition,
            };
            (0..).map(key).zip(&topic.partitions)
        })
    }

    pub fn key(&self) -> LogKey {
        LogKey {
            topic: self.topic(T).id,
            partition: 0,
        }
    }

    /// What a leader with the newest metadata would propose.
    pub fn change(&self, key: LogKey, isr: &[i32]) -> IsrChange {
        let topic = self.image.topic_by_id(key.topic).unwrap();
        let partition = topic.partition(key.partition).unwrap();
        IsrChange {
            key,
            leader_epoch: partition.leader_epoch,
            epoch: partition.epoch,
            isr: isr.iter().map(|&node| (node, self.epoch(node))).collect(),
        }
    }

    pub fn send(&mut self, node: i32, changes: Vec<IsrChange>) {
        let outcome = self.run(Command::AlterIsr {
            node,
            node_epoch: self.epoch(node),
            changes,
        });
        assert_eq!(outcome, Outcome::Done);
    }

    pub fn propose(&mut self, isr: &[i32]) {
        self.send(self.partition().leader, vec![self.change(self.key(), isr)]);
    }

    /// Every active replica catches up with its leader.
    pub fn catch_up(&mut self) {
        for leader in self.nodes() {
            let led = self.partitions().filter(|(_, it)| it.leader == leader);
            let changes = led.filter_map(|(key, partition)| {
                let mut isr = partition.replicas.clone();
                isr.retain(|node| *node == leader || self.image.is_active(*node));
                (isr.len() > partition.isr.len()).then(|| self.change(key, &isr))
            });
            self.send(leader, changes.collect());
        }
    }

    pub fn report(&mut self, node: i32, last_epoch: i32, end: i64) {
        let log = LogReport {
            key: self.key(),
            leader_epoch: self.partition().leader_epoch,
            last_epoch,
            end,
        };
        let outcome = self.run(Command::ReportLogs {
            node,
            node_epoch: self.epoch(node),
            logs: vec![log],
        });
        assert_eq!(outcome, Outcome::Done);
    }

    pub fn nodes(&self) -> Vec<i32> {
        self.image.brokers().map(|it| it.profile.id).collect()
    }

    /// Upkeep with every node steady, and up to three of them voters.
    pub fn upkeep_command(&self, policy: Policy) -> Command {
        Command::Upkeep {
            policy,
            steady: self.nodes(),
            voters: self.nodes().len().min(3),
        }
    }

    pub fn upkeep(&mut self, policy: Policy) {
        assert_eq!(self.run(self.upkeep_command(policy)), Outcome::Done);
    }

    /// Lets upkeep and the replicas work until neither has anything to do.
    pub fn come_to_rest(&mut self, policy: Policy) {
        for _ in 0..100 {
            let before = self.image.clone();
            self.upkeep(policy);
            self.catch_up();
            if self.image == before {
                return;
            }
        }
        panic!("upkeep never ends");
    }

    /// Of each node, in order of id.
    pub fn tally(&self, count: fn(&Image, i32) -> usize) -> Vec<usize> {
        Vec::from_iter(self.nodes().into_iter().map(|it| count(&self.image, it)))
    }

    pub fn racks_of(&self, partition: &Partition) -> usize {
        let rack = |&node: &i32| &self.image.broker(node).unwrap().profile.rack;
        BTreeSet::from_iter(partition.replicas.iter().map(rack)).len()
    }

    #[track_caller]
    pub fn expect(&self, leader: i32, isr: &[i32], eligible: &[i32]) {
        let it = self.partition();
        assert_eq!(
            (it.leader, &sorted(&it.isr)[..], &sorted(&it.eligible)[..]),
            (leader, isr, eligible),
            "leader, ISR and eligible"
        );
    }
}
