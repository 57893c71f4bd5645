//! Consumers of each protocol, which behave as Java's does.

use ResponseError::*;
use kafka_protocol::messages::JoinGroupResponse;

use super::super::catalog::Catalog;
use super::super::embedded::{Subscription, encode_assignment, parse_assignment};
use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Eager,
    Cooperative,
    Modern,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Join,
    Sync,
    Beat,
    Leave,
    Gone,
}

#[derive(Debug)]
pub(super) struct Member {
    pub kind: Kind,
    pub claim: Claim,
    pub topics: Vec<&'static str>,
    /// What it reads.
    pub owned: Assignment,
    pub step: Step,
    /// What it has worked out as the leader.
    plan: BTreeMap<StrBytes, Bytes>,
    /// It was told that it was no member, and had to drop what it read without committing.
    pub was_fenced: bool,
}

impl Member {
    pub fn new(
        kind: Kind,
        number: usize,
        instance: Option<StrBytes>,
        topics: Vec<&'static str>,
    ) -> Self {
        let member = if kind == Kind::Modern {
            format!("m{number}")
        } else {
            String::new()
        };
        Self {
            kind,
            claim: Claim {
                member: member.into(),
                instance,
                epoch: 0,
            },
            topics,
            owned: Assignment::new(),
            step: if kind == Kind::Modern {
                Step::Beat
            } else {
                Step::Join
            },
            plan: BTreeMap::new(),
            was_fenced: false,
        }
    }

    pub fn request(&mut self, image: &Image) -> Request {
        let claim = self.claim.clone();
        if self.step == Step::Leave || (self.step == Step::Join && self.kind == Kind::Eager) {
            self.owned.clear();
        }
        match (self.kind, self.step) {
            (Kind::Modern, step) => {
                let leaving = if claim.instance.is_some() {
                    AWAY
                } else {
                    LEAVING
                };
                let epoch = if step == Step::Leave {
                    leaving
                } else {
                    claim.epoch
                };
                Request::ConsumerHeartbeat(Box::new(ConsumerHeartbeat {
                    claim: Claim { epoch, ..claim },
                    topics: Some(self.topics.iter().map(|it| (*it).into()).collect()),
                    ..*beat("", 0, &self.owned)
                }))
            }
            (_, Step::Join) => {
                let mut join = join(&claim.member);
                (join.instance, join.takes_id_first) = (claim.instance, true);
                join.protocols[0].metadata = subscription(&self.topics, &self.owned, image);
                Request::Join(join)
            }
            (_, Step::Sync) => sync(claim, self.plan.clone()),
            (_, Step::Beat) => Request::Heartbeat(claim),
            (_, Step::Leave | Step::Gone) => Request::Leave(vec![claim]),
        }
    }

    /// Has a classic member join again, as it does when its subscription or its topics change.
    pub fn notice_change(&mut self) {
        if self.kind != Kind::Modern && self.step == Step::Beat {
            self.step = Step::Join;
        }
    }

    pub fn handle(&mut self, answer: Result<Reply, ResponseError>, catalog: &Catalog) {
        let is_modern = self.kind == Kind::Modern;
        self.step = match answer {
            _ if self.step == Step::Leave => Step::Gone,
            Ok(Reply::Beat(response)) => {
                assert!(response.member_epoch > 0);
                self.claim.epoch = response.member_epoch;
                self.owned = assigned(&response).expect("the heartbeat was full");
                Step::Beat
            }
            Ok(Reply::Joined(response)) => self.handle_joined(&response, catalog),
            Ok(Reply::Synced(response)) => {
                let new = parse_assignment(&response.assignment, "", catalog).unwrap();
                let has_revoked = !std::mem::replace(&mut self.owned, new).is_subset(&self.owned);
                if has_revoked { Step::Join } else { Step::Beat }
            }
            Ok(_) => Step::Beat,
            Err(RebalanceInProgress) => Step::Join,
            Err(NotCoordinator | CoordinatorNotAvailable | CoordinatorLoadInProgress) => {
                match self.step {
                    Step::Sync => Step::Join,
                    step => step,
                }
            }
            Err(UnreleasedInstanceId) => self.step,
            Err(FencedInstanceId) => Step::Gone,
            Err(
                error @ (UnknownMemberId | IllegalGeneration | FencedMemberEpoch | GroupIdNotFound),
            ) => {
                self.was_fenced |= !std::mem::take(&mut self.owned).is_empty();
                self.claim.epoch = 0;
                if !is_modern && error == UnknownMemberId {
                    self.claim.member = StrBytes::new();
                }
                if is_modern { Step::Beat } else { Step::Join }
            }
            Err(error) => panic!("{self:?} got {error:?}"),
        };
        if self.step == Step::Gone {
            self.owned.clear();
        }
    }

    fn handle_joined(&mut self, response: &JoinGroupResponse, catalog: &Catalog) -> Step {
        self.claim.member = response.member_id.clone();
        if response.error_code == MemberIdRequired.code() {
            return Step::Join;
        }
        self.claim.epoch = response.generation_id;
        // In turn to each subscriber, but nothing that another member still owns.
        let all = Vec::from_iter(
            response
                .members
                .iter()
                .map(|it| Subscription::parse(&it.metadata).unwrap()),
        );
        let owned = Vec::from_iter(all.iter().map(|it| it.owned(catalog)));
        let mut shares = vec![Assignment::new(); all.len()];
        for name in BTreeSet::from_iter(all.iter().flat_map(|it| &it.topics)) {
            let readers = (0..all.len()).filter(|it| all[*it].topics.contains(name));
            let topic = catalog.by_name(name).into_iter();
            let partitions =
                topic.flat_map(|it| (0..it.partitions.len() as i32).map(|at| (it.id, at)));
            for (partition, reader) in partitions.zip(readers.cycle()) {
                if (0..all.len()).all(|other| other == reader || !owned[other].contains(&partition))
                {
                    shares[reader].insert(partition);
                }
            }
        }
        let ids = response.members.iter().map(|it| it.member_id.clone());
        self.plan = ids
            .zip(
                shares
                    .iter()
                    .map(|it| encode_assignment(it.iter(), &[], catalog)),
            )
            .collect();
        Step::Sync
    }
}
