//! What the controller does unasked, a bounded amount at a time.

mod balance;
mod planner;

use super::draft::Draft;
use crate::controller::command::{Command, Policy};
use crate::metadata::{Image, Record};
use planner::Planner;

/// The most leaders that one round returns, as in Kafka.
const MAX_ELECTIONS_PER_ROUND: usize = 1000;

/// How many replicas an internal topic grows to, given as many voters.
const INTERNAL_FACTOR: usize = 3;

/// Remembers an upkeep that found nothing to do, so that it need not be decided again. Deciding
/// looks at every partition, and asking here takes constant time.
#[derive(Default)]
pub(in crate::controller) struct IdleUpkeep(Option<(Command, Image)>);

impl IdleUpkeep {
    /// Notes that `command` made no records on `image`.
    pub fn note(&mut self, command: Command, image: &Image) {
        self.0 = Some((command, image.clone()));
    }

    /// Whether `command` is sure to make no records on `image`.
    pub fn covers(&self, command: &Command, image: &Image) -> bool {
        let noted = self.0.as_ref();
        noted.is_some_and(|noted| noted.0 == *command && noted.1.shares_layout_with(image))
    }
}

impl Draft {
    pub fn upkeep(&mut self, policy: Policy, steady: &[i32], voters: usize) {
        let image = self.image.clone();
        let is_on = |name, default| {
            let value = image.node_override(None, name);
            value.and_then(|it| it.parse().ok()).unwrap_or(default)
        };
        let mut steady = Vec::from_iter(steady.iter().copied().filter(|&it| image.is_active(it)));
        steady.sort_unstable();

        self.raise_format_level(voters);
        self.cancel_stuck_moves(&image);
        let mut planner = Planner::new(self, &image, &steady);
        planner.evacuate();
        planner.grow_internal_topics(voters.min(INTERNAL_FACTOR));
        if is_on("auto.replica.balance.enable", policy.balance_replicas) {
            planner.balance();
        }
        if is_on("auto.leader.rebalance.enable", policy.return_leaders) {
            self.return_leaders(&image, &steady);
        }
    }

    fn raise_format_level(&mut self, voters: usize) {
        // A voter that has not registered yet may run an older release.
        if self.image.brokers().count() < voters {
            return;
        }
        let readable = self.image.brokers().map(|it| it.profile.format_level).min();
        if let Some(level) = readable.filter(|&level| level > self.image.format_level()) {
            if self.image.format_level() == 1 && self.image.topics().next().is_some() {
                tracing::warn!(
                    "every node is upgraded, so retention and compaction now apply. Records that are \
                     older than their topic's retention.ms, 7 days by default, will be deleted"
                );
            }
            self.push(Record::RaiseFormatLevel(level));
        }
    }

    /// Cancels the automatic moves to nodes that have since gone or are to be emptied.
    fn cancel_stuck_moves(&mut self, image: &Image) {
        let is_lost = |&node: &i32| !image.is_active(node) || image.is_draining(node);
        self.edit_all(
            |partition| {
                let moving = partition.moving.as_ref();
                moving.is_some_and(|it| it.is_automatic && it.adding.iter().any(is_lost))
            },
            // One that cannot be cancelled safely waits for a later round.
            |_, edit| drop(edit.cancel_move(false)),
        );
    }

    fn return_leaders(&mut self, image: &Image, steady: &[i32]) {
        let mut elections = 0;
        for topic in image.topics() {
            for index in 0..topic.partitions.len() as i32 {
                let partition = self.partition(topic, index);
                let preferred = partition.replicas[0];
                let is_due = partition.leader != preferred
                    && partition.moving.is_none()
                    && steady.binary_search(&preferred).is_ok();
                if is_due && self.elect_one(topic, index, false).is_ok() {
                    elections += 1;
                    if elections == MAX_ELECTIONS_PER_ROUND {
                        return;
                    }
                }
            }
        }
    }
}
