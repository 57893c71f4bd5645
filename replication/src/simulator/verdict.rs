//! The checks after the storm: the cluster heals by itself, and holds all that it promised.

use dhara_storage::LogKey;
use dhara_storage::batch::{Header, batches};

use super::World;
use super::upkeep::Cleanup;

/// Long enough for idle logs to come to rest and be checkpointed.
const REST_MS: u64 = 5_000;

impl World {
    fn keys(&self) -> Vec<LogKey> {
        let topic = self.ledger.topic().expect("created").id;
        (0..self.scenario.partitions)
            .map(|partition| LogKey { topic, partition })
            .collect()
    }

    pub(super) fn replicas(&self, key: LogKey) -> Vec<usize> {
        let partition = &self.ledger.topic().expect("created").partitions[key.partition as usize];
        partition
            .replicas
            .iter()
            .map(|node| *node as usize)
            .collect()
    }

    pub(super) fn judge(&mut self) {
        self.run_until("full ISRs under load", Self::check_metadata);
        self.run_until("the guest's promises", |world| {
            world
                .with_guest(|guest, stage| guest.check_settled(stage))
                .unwrap_or(Ok(()))
        });
        self.clients.is_quiet = true;
        self.run_until("acknowledgements", Self::check_producers);
        self.keys()
            .into_iter()
            .for_each(|key| self.add_to_window(key));
        self.run_until("new acknowledgements", Self::check_producers);
        let rested_ms = self.now_ms + REST_MS;
        self.run_until("equal replicas", |world| {
            world.check_metadata()?;
            world
                .keys()
                .into_iter()
                .try_for_each(|key| world.check_ends(key))?;
            (world.now_ms >= rested_ms)
                .then_some(())
                .ok_or_else(String::new)
        });
        for key in self.keys() {
            if self.scenario.has_rot {
                self.run_until("repairs", |world| world.check_repaired(key));
            }
            if self.scenario.cleanup == Cleanup::Never {
                self.check_records(key);
                continue;
            }
            self.run_until("clean logs", |world| {
                (world.replicas(key).into_iter())
                    .try_for_each(|node| world.check_cleaned(node, key))
            });
            let tombstones = (self.ledger.facts(key)).filter(|(_, fact)| fact.checksum.is_none());
            self.report.dropped_tombstones += tombstones.count() as u64;
        }
        self.check_checkpoints();
    }

    fn check_producers(&mut self) -> Result<(), String> {
        match self.clients.unacknowledged() {
            0 => Ok(()),
            count => Err(format!(
                "{count} batches wait, in {:?}",
                self.ledger.topic()
            )),
        }
    }

    fn check_metadata(&mut self) -> Result<(), String> {
        let image = &self.ledger.image;
        if let Some(node) = (0..self.hosts.len() as i32).find(|node| !image.is_active(*node)) {
            return Err(format!("node {node} is not active"));
        }
        if image.deleted_topics().next().is_some() {
            return Err("a deleted topic is not forgotten".into());
        }
        let mut partitions = image.topics().flat_map(|topic| &topic.partitions);
        let unwell = partitions.find(|it| it.moving.is_some() || it.isr.len() < it.replicas.len());
        unwell.map_or(Ok(()), |partition| Err(format!("{partition:?}")))
    }

    /// Every replica knows that all of its log is committed, and no other node has one.
    fn check_ends(&mut self, key: LogKey) -> Result<(), String> {
        let (replicas, mut ends) = (self.replicas(key), Vec::new());
        for (node, host) in self.hosts.iter_mut().enumerate() {
            let process = host
                .process
                .as_mut()
                .ok_or(format!("node {node} is down"))?;
            match (
                process.owner(key).quietly().describe(key),
                replicas.contains(&node),
            ) {
                (None, false) => {}
                (Some(it), true) if it.is_in_sync => {
                    ends.extend([it.high_watermark, it.offsets.end])
                }
                (replica, _) => return Err(format!("node {node} has {replica:?} of {key:?}")),
            }
        }
        let are_equal = ends.iter().all(|end| *end == ends[0]);
        are_equal
            .then_some(())
            .ok_or(format!("{key:?} has the ends {ends:?}"))
    }

    fn check_records(&mut self, key: LogKey) {
        let mut logs = Vec::new();
        for node in self.replicas(key) {
            let (start, log) = self
                .read_whole(node, key)
                .expect("an in-sync replica can be read");
            let mut offset = Header::peek(&log).expect("a batch").base_offset();
            let mut sequence = (start == 0).then_some(0);
            assert!(offset <= start, "a gap in {key:?}");
            for (header, _) in batches(&log) {
                assert_eq!(header.base_offset(), offset, "a gap in {key:?}");
                if header.producer_id() >= 0 {
                    let due = sequence.replace(header.last_sequence() + 1);
                    assert!(
                        due.is_none_or(|due| due == header.base_sequence()),
                        "a batch is repeated or out of order"
                    );
                }
                offset = header.next_offset();
            }
            assert_eq!(
                offset,
                self.ledger.end(key),
                "node {node} has lost records of {key:?}"
            );
            assert_eq!(
                sequence,
                Some(self.clients.next_sequence(key)),
                "batches are missing"
            );
            logs.push(log);
        }
        assert!(
            logs.iter()
                .all(|log| log.ends_with(&logs[0]) || logs[0].ends_with(log)),
            "the replicas of {key:?} differ"
        );
    }

    /// An idle replica's high watermark survives a power cut.
    fn check_checkpoints(&mut self) {
        let rested_ms = self.now_ms + REST_MS;
        let node = self.random.usize(..self.hosts.len());
        while self.now_ms < rested_ms {
            self.step();
        }
        let mut held = self.keys();
        held.retain(|key| self.check_ends(*key).is_ok() && self.replicas(*key).contains(&node));
        let is_settled = |process: &mut super::process::Process| {
            (process.shards.iter_mut()).all(|shard| shard.quietly().is_settled())
        };
        if !self.hosts[node].process.as_mut().is_some_and(is_settled) {
            return;
        }
        self.cut_power(node, 0);
        self.start(node);
        let process = self.hosts[node].process.as_mut().expect("started");
        for key in held {
            let replica = process
                .owner(key)
                .quietly()
                .describe(key)
                .expect("recovered");
            assert_eq!(
                replica.high_watermark,
                self.ledger.end(key),
                "the checkpoint of {key:?}"
            );
        }
    }
}
