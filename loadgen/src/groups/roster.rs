//! A whole group as its members see it: who owns each partition, and whether it has settled.
//!
//! A group has settled when every partition has an owner, every member has a partition, and all
//! are at one epoch or generation, later than the one before the change. The last member is a
//! visitor, whose joining and leaving are the changes.

use anyhow::{Context, Result, bail};

use super::member::{Member, Terms};
use crate::clock::Time;
use crate::driver::Callers;
use crate::exchange::{Answer, Ask};

pub struct Roster {
    members: Vec<Member>,
    /// By partition.
    owners: Vec<Option<usize>>,
    /// By member: what `owners` says is its own.
    held: Vec<Vec<i32>>,
    epoch_before: i32,
    random: fastrand::Rng,
    /// Since when the group has been settled, if it is.
    pub settled_at: Option<Time>,
}

impl Roster {
    /// A group that `residents` members are joining.
    pub fn new(terms: &Terms, residents: usize, seed: u64, now: Time) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut members = Vec::from_iter((0..=residents).map(|_| Member::new(terms.clone())));
        for member in &mut members[..residents] {
            member.join(now, &mut random);
        }
        Self {
            owners: vec![None; terms.partitions],
            held: vec![Vec::new(); members.len()],
            members,
            epoch_before: 0,
            random,
            settled_at: None,
        }
    }

    /// Has the visitor join a settled group, or leave it. No request may be in flight.
    ///
    /// The others' next heartbeats are spread evenly over one interval, in a seeded order. Left to
    /// themselves, they would fall wherever the last rebalance had put them, which differs between
    /// brokers and would decide the result.
    pub fn change(&mut self, now: Time) -> Result<()> {
        let (visitor, residents) = self.members.split_last_mut().expect("there is a visitor");
        self.epoch_before = residents[0].epoch;
        let count = residents.len() as u32;
        let mut ranks = Vec::from_iter(0..count);
        self.random.shuffle(&mut ranks);
        for (member, rank) in residents.iter_mut().zip(ranks) {
            member.due = Some(now + member.interval * (2 * rank + 1) / (2 * count));
        }
        if visitor.is_present() {
            visitor.leave(now);
        } else {
            visitor.join(now, &mut self.random);
        }
        self.observe(self.members.len() - 1, now)
    }

    /// Has every member leave. No request may be in flight.
    pub fn disband(&mut self, now: Time) {
        self.members.iter_mut().for_each(|member| member.leave(now));
    }

    pub fn is_empty(&self) -> bool {
        self.members.iter().all(|member| member.due.is_none())
    }

    /// What stands between the group and settling.
    pub fn describe(&self) -> String {
        let unowned = self.owners.iter().filter(|owner| owner.is_none()).count();
        let idle = self.present().filter(|it| it.owned.is_empty()).count();
        let epochs = || self.present().map(|member| member.epoch);
        format!(
            "{unowned} partitions have no owner, {idle} members have no partition, and epochs \
             run from {} to {}",
            epochs().min().unwrap_or(0),
            epochs().max().unwrap_or(0)
        )
    }

    fn present(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_present())
    }

    /// Takes note of a change in one member.
    fn observe(&mut self, index: usize, now: Time) -> Result<()> {
        for partition in self.held[index].drain(..) {
            self.owners[partition as usize] = None;
        }
        for &partition in &self.members[index].owned {
            let owner = (self.owners.get_mut(partition as usize))
                .with_context(|| format!("partition {partition} was assigned, but is not there"))?;
            if let Some(other) = owner.replace(index) {
                let [first, second] = [other, index].map(|index| &self.members[index]);
                bail!(
                    "partition {partition} has two owners: {} at epoch {}, and {} at epoch {}",
                    first.id,
                    first.epoch,
                    second.id,
                    second.epoch
                );
            }
            self.held[index].push(partition);
        }
        let epoch = self.members[0].epoch;
        let is_settled = epoch > self.epoch_before
            && (self.present()).all(|member| member.epoch == epoch && !member.owned.is_empty())
            && self.owners.iter().all(Option::is_some);
        self.settled_at = is_settled.then_some(now);
        Ok(())
    }
}

impl Callers for Roster {
    fn due(&self, caller: usize) -> Option<Time> {
        self.members[caller].due
    }

    fn ask(&mut self, caller: usize, _now: Time) -> Ask {
        self.members[caller].ask()
    }

    fn handle_answer(&mut self, caller: usize, now: Time, answer: Answer) -> Result<()> {
        let member = &mut self.members[caller];
        let epoch = member.epoch;
        member.handle_answer(now, answer)?;
        if member.epoch != epoch || member.owned != self.held[caller] {
            self.observe(caller, now)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::groups::member::Protocol;
    use crate::groups::member::tests::{beat, ms, terms};

    /// Tells a member of its epoch and partitions, and says whether the group is then settled.
    fn tell(roster: &mut Roster, now: u64, member: usize, epoch: i32, owned: &[i32]) -> bool {
        let answer = beat(epoch, Some(owned));
        roster.handle_answer(member, ms(now), answer).unwrap();
        roster.settled_at.is_some()
    }

    fn settled_pair(seed: u64) -> Roster {
        let mut roster = Roster::new(&terms(Protocol::Consumer), 2, seed, ms(0));
        assert!(!tell(&mut roster, 1, 0, 1, &[0, 1, 2, 3]));
        assert!(!tell(&mut roster, 2, 1, 1, &[]), "a member has nothing");
        assert!(!tell(&mut roster, 3, 0, 2, &[0, 1]));
        assert!(tell(&mut roster, 4, 1, 2, &[2, 3]));
        roster
    }

    #[test]
    fn a_join_has_settled_when_the_last_member_reaches_the_new_epoch() {
        let mut roster = settled_pair(1);
        roster.change(ms(10)).unwrap();
        assert_eq!(roster.settled_at, None);
        assert!(!tell(&mut roster, 11, 1, 3, &[2]));
        assert!(!tell(&mut roster, 12, 2, 3, &[3]), "member 0 is behind");
        assert!(tell(&mut roster, 13, 0, 3, &[0, 1]));
        assert!(tell(&mut roster, 14, 0, 3, &[0, 1]));
        assert_eq!(roster.settled_at, Some(ms(13)));

        roster.change(ms(20)).unwrap();
        assert!(!tell(&mut roster, 21, 0, 4, &[0, 1]));
        assert!(!tell(&mut roster, 22, 1, 4, &[2]), "partition 3 is free");
        assert!(tell(&mut roster, 23, 1, 4, &[2, 3]));
    }

    #[test]
    fn a_second_owner_or_an_unknown_partition_is_a_failure() {
        for (partition, expected) in [(1, "two owners"), (4, "not there"), (-1, "not there")] {
            let outcome = settled_pair(1).handle_answer(1, ms(5), beat(3, Some(&[partition])));
            let error = outcome.unwrap_err().to_string();
            assert!(error.contains(expected), "{partition}: {error}");
        }
    }

    #[test]
    fn a_change_spreads_the_heartbeats_in_an_order_that_the_seed_decides() {
        let dues = |seed| {
            let mut roster = settled_pair(seed);
            roster.change(ms(10)).unwrap();
            [0, 1, 2].map(|member| roster.due(member).unwrap())
        };
        let orders = std::collections::BTreeSet::from_iter((0..20).map(dues));
        assert_eq!(
            Vec::from_iter(orders),
            [[1260, 3760, 10].map(ms), [3760, 1260, 10].map(ms)]
        );
        assert!((0..20).all(|seed| dues(seed) == dues(seed)));
    }
}
