//! The records that turn a live classic group into one of the new protocol, and back. Each member
//! keeps its id, its partitions and its generation, which is its epoch.

use super::Consumer;
use crate::groups::catalog::Catalog;
use crate::groups::classic::Classic;
use crate::groups::embedded::{CONSUMER, Subscription, encode_assignment, parse_assignment};
use crate::groups::record::{
    Assignment, ClassicProfile, Current, Enrolment, Generation, Holdings, Profile, Progress, Record,
};

impl Consumer {
    /// `None` unless its members are consumers whose assignments can be understood.
    pub fn records_from(classic: &Classic, catalog: &Catalog) -> Option<Vec<Record>> {
        let epoch = classic.generation.max(1);
        let mut records = vec![
            Record::Generation(None),
            Record::Epoch(Some((epoch, 0))),
            Record::TargetEpoch(Some(epoch)),
        ];
        for (id, member) in &classic.members {
            let subscription = Subscription::parse(&member.protocols[0].metadata);
            let subscription = subscription.filter(|_| classic.protocol_type == *CONSUMER)?;
            let target = parse_assignment(
                &member.assignment,
                classic.protocol.as_deref().unwrap_or(""),
                catalog,
            )?;
            let held = |partitions: &Assignment| -> Holdings {
                partitions.iter().map(|it| (*it, 0)).collect()
            };
            // A cooperative member may not yet have given up what it owned when it last joined.
            let revoking = held(&(&subscription.owned(catalog) - &target));
            let current = Current {
                epoch,
                previous_epoch: epoch,
                progress: if revoking.is_empty() {
                    Progress::Stable
                } else {
                    Progress::Revoking
                },
                assigned: held(&target),
                revoking,
            };
            let profile = Profile {
                instance: member.instance.clone(),
                rack: subscription.rack,
                client: member.client.clone(),
                topics: subscription.topics,
                pattern: None,
                rebalance_ms: member.rebalance_ms,
                assignor: None,
                classic: Some(ClassicProfile {
                    session_ms: member.session_ms,
                    protocols: member.protocols.clone(),
                }),
            };
            records.extend([
                Record::Profile(id.clone(), Some(profile)),
                Record::Target(id.clone(), Some(target)),
                Record::Current(id.clone(), Some(current)),
            ]);
        }
        Some(records)
    }

    /// `None` until only classic members are left, and all have reached the group's epoch. One that
    /// had not would find its generation refused, and could not commit what it had read.
    pub fn records_for_classic(&self, catalog: &Catalog, wall_ms: i64) -> Option<Vec<Record>> {
        let is_ready = self.classic_members == self.members.len()
            && self.members.values().all(|it| {
                !it.owes_sync
                    && (it.current.epoch, it.current.progress) == (self.epoch, Progress::Stable)
            });
        let (leader, first) = self.members.first_key_value().filter(|_| is_ready)?;
        let all = || {
            self.members
                .values()
                .filter_map(|it| it.profile.classic.as_ref())
        };
        let mut names = first
            .profile
            .classic
            .as_ref()?
            .protocols
            .iter()
            .map(|it| &it.name);
        let protocol =
            names.find(|name| all().all(|it| it.protocols.iter().any(|it| it.name == **name)))?;
        let members = self.members.iter().map(|(id, member)| {
            let classic = member.profile.classic.as_ref()?;
            let subscription = &classic
                .protocols
                .iter()
                .find(|it| it.name == *protocol)?
                .metadata;
            Some(Enrolment {
                id: id.clone(),
                instance: member.profile.instance.clone(),
                client: member.profile.client.clone(),
                rebalance_ms: member.profile.rebalance_ms,
                session_ms: classic.session_ms,
                assignment: encode_assignment(
                    member.current.assigned.keys(),
                    subscription,
                    catalog,
                ),
                subscription: subscription.clone(),
            })
        });
        let generation = Generation {
            protocol_type: CONSUMER.into(),
            number: self.epoch,
            protocol: Some(protocol.clone()),
            leader: Some(leader.clone()),
            since_ms: wall_ms,
            members: members.collect::<Option<_>>()?,
        };
        Some(
            self.tombstones()
                .chain([Record::Generation(Some(generation))])
                .collect(),
        )
    }
}
