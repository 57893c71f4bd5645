//! This run's own standing in the cluster: finding it, joining it, and being turned away.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::consensus::Consensus;
use super::peers::Peers;
use super::roster::MAX_VOTERS;
use super::state::State;
use super::wire::{Ballot, Beat, Body, Join, Outbox, Sender, Standing, To};
use super::{Bootstrap, Error, founding};
use crate::metadata::Profile;

/// How long the listed voters get to speak up, before this node acts without them.
const GRACE_MS: u64 = 1000;
const FIRST_REPORT_MS: u64 = 2000;
const REPORT_AGAIN_MS: u64 = 10_000;
const NO_QUORUM: &str =
    "If half of the voters or more have lost their metadata, see `dhara recover --help`";

pub(super) struct Presence {
    pub me: Sender,
    profile: Profile,
    clean_epoch: Option<i64>,
    /// The nodes in `--voters`, in order.
    pub listed: Vec<i32>,
    /// Of the listed nodes other than this one.
    listed_addresses: Vec<Arc<str>>,
    referrals: Vec<Arc<str>>,
    /// The listed addresses that refuse this node, with their reasons.
    rejections: BTreeMap<Arc<str>, String>,
    /// Its folder has been part of a cluster, so it helps to found no other, even with an empty log.
    pub is_veteran: bool,
    has_company: bool,
    /// What the leader last gave as the reason to wait.
    awaited: Option<String>,
    /// The broker epoch of this run, once it is registered.
    pub epoch: Option<i64>,
    pub is_stopping: bool,
    /// When to say what this node waits for, on the clock of [`Peers`].
    report_ms: u64,
}

impl Presence {
    pub fn new(me: Sender, bootstrap: &Bootstrap, is_veteran: bool) -> Self {
        let voters = &bootstrap.voters;
        let others = voters.iter().filter(|(node, _)| *node != me.node);
        Self {
            profile: Profile {
                format_level: bootstrap.release.format_level,
                ..bootstrap.profile.clone()
            },
            clean_epoch: bootstrap.clean_epoch,
            listed: Vec::from_iter(BTreeSet::from_iter(voters.iter().map(|(node, _)| *node))),
            listed_addresses: others.map(|(_, address)| address[..].into()).collect(),
            referrals: Vec::new(),
            rejections: BTreeMap::new(),
            is_veteran,
            has_company: false,
            awaited: None,
            epoch: None,
            is_stopping: false,
            report_ms: FIRST_REPORT_MS,
            me,
        }
    }

    pub fn note_heard(&mut self, address: &str) {
        self.has_company = true;
        self.forget_rejection(address);
    }

    pub fn note_rejection(&mut self, address: &str, reason: &str) {
        if let Some(listed) = (self.listed_addresses.iter()).find(|it| ***it == *address) {
            self.rejections.insert(listed.clone(), reason.to_owned());
        }
    }

    pub fn forget_rejection(&mut self, address: &str) {
        self.rejections.remove(address);
    }

    pub fn note_referral(&mut self, mut addresses: Vec<Arc<str>>) {
        addresses.truncate(MAX_VOTERS);
        self.referrals = addresses;
    }

    pub fn note_wait(&mut self, reason: String) {
        self.awaited = Some(reason);
    }

    /// Looks for this run's registration in the applied state, or for the end of it.
    pub fn follow(&mut self, state: &State) -> Result<(), Error> {
        if let Some(epoch) = self.epoch {
            return (state.why_ended(&self.me, epoch)).map_or(Ok(()), |it| Err(Error::Refused(it)));
        }
        let broker = state.image.broker(self.me.node);
        let broker = broker.filter(|broker| broker.profile.incarnation == self.me.incarnation);
        self.epoch = broker.map(|broker| broker.epoch);
        Ok(())
    }

    /// Ends a run whose folder turns out to be an old copy, before it can be registered.
    pub fn check_folder(&self, consensus: &Consensus) -> Result<(), Error> {
        if self.epoch.is_none()
            && let Some(holder) = consensus.state().image.broker(self.me.node)
            && holder.profile.disk_id == self.me.disk_id
            && (consensus.keeper.runs()).is_some_and(|runs| runs.have_missed(holder))
        {
            let path = consensus.keeper.path.clone();
            return Err(Error::Outdated { path });
        }
        Ok(())
    }

    /// Tells every voter, and this node itself, how it stands.
    pub fn beat(&self, consensus: &Consensus, peers: &Peers, floor: u64, outbox: &mut Outbox) {
        let (state, leader) = (consensus.state(), consensus.leader());
        let standing = match self.epoch {
            Some(epoch) => Standing::Registered {
                epoch,
                is_stopping: self.is_stopping,
            },
            None => Standing::Joining(self.join(consensus).into()),
        };
        let is_ready = self.epoch.is_some() || consensus.keeper.is_standing_durable();
        let beat = Beat {
            applied: if is_ready { state.index } else { 0 },
            floor,
            knows_leader: leader.is_some(),
            standing,
        };

        let members = state.roster.voters().map(|seat| seat.id).chain(leader);
        let members = members.filter(|id| *id != self.me.id);
        let mut addresses =
            BTreeSet::from_iter(members.filter_map(|id| peers.address(id, &state.roster)));
        if leader.is_none() || self.is_unproven(state) {
            addresses.extend(self.listed_addresses.iter().chain(&self.referrals));
        }
        addresses.remove(&self.me.address);
        let own = self
            .may_be_own_quorum(state, peers)
            .then_some(&self.me.address);
        for address in addresses.into_iter().chain(own) {
            outbox.push((To::Address(address.clone()), Body::Beat(beat.clone())));
        }
    }

    /// Ends a run that the listed voters will not have, and says what any other waits for.
    pub fn tick(&mut self, consensus: &Consensus, peers: &Peers) -> Result<(), Error> {
        let (now_ms, leader) = (peers.clock_ms(), consensus.leader());
        if self.is_unproven(consensus.state())
            && now_ms >= GRACE_MS
            && leader.is_none_or(|leader| leader == self.me.id)
            && 2 * self.rejections.len() >= self.listed.len()
            && let Some((address, reason)) = self.rejections.pop_first()
        {
            return Err(Error::Rejected { address, reason });
        }
        if self.epoch.is_some() && leader.is_some() {
            self.report_ms = now_ms + FIRST_REPORT_MS;
        } else if now_ms >= self.report_ms {
            self.report_ms = now_ms + REPORT_AGAIN_MS;
            let awaited = self.awaited(consensus, peers);
            tracing::info!("node {} is waiting for {awaited}", self.me.node);
        }
        Ok(())
    }

    /// Whether this run may yet turn out to be in the wrong place. A lone node's data registers by
    /// itself, which proves nothing until another node has joined it.
    fn is_unproven(&self, state: &State) -> bool {
        self.epoch.is_none() || state.roster.seats().len() == 1
    }

    fn join(&self, consensus: &Consensus) -> Join {
        let holder = consensus.state().image.broker(self.me.node);
        let is_empty = consensus.last_index() == 0 && consensus.keeper.is_clean();
        Join {
            profile: self.profile.clone(),
            clean_epoch: self.clean_epoch,
            replaces: holder.map(|broker| broker.epoch),
            listed: self.listed.clone(),
            ballot: (is_empty && !self.is_veteran).then(|| Ballot {
                term: consensus.term(),
                vote: consensus.vote(),
            }),
        }
    }

    /// A lone node's data needs nobody to register. But if it is listed among the voters of
    /// another cluster, it should be refused, so they are heard first.
    fn may_be_own_quorum(&self, state: &State, peers: &Peers) -> bool {
        let are_all_absent = || self.listed_addresses.iter().all(|it| peers.is_absent(it));
        self.epoch.is_some()
            || self.has_company
            || state.roster.voters().count() > 1
            || (self.rejections.is_empty() && (peers.clock_ms() >= GRACE_MS || are_all_absent()))
    }

    fn awaited(&mut self, consensus: &Consensus, peers: &Peers) -> String {
        let state = consensus.state();
        if let Some(reason) = self.awaited.take() {
            reason
        } else if let Some((address, reason)) = self.rejections.first_key_value() {
            format!("the other voters, as the one at {address} refuses it: {reason}")
        } else if consensus.leader().is_some() {
            "the cluster's metadata, and then its registration".into()
        } else if !state.is_blank() {
            let voters =
                Vec::from_iter(BTreeSet::from_iter(state.roster.voters().map(|it| it.node)));
            format!(
                "a controller, which takes more than half of the voters {voters:?}. {NO_QUORUM}"
            )
        } else if self.is_veteran {
            format!("a controller to give it the cluster's metadata again. {NO_QUORUM}")
        } else if self.listed.contains(&self.me.node) {
            let is_missing = |node: &&i32| {
                **node != self.me.node && founding::report(**node, &self.listed, peers).is_none()
            };
            let missing = Vec::from_iter(self.listed.iter().filter(is_missing));
            let mut joins = peers
                .iter()
                .filter_map(|(_, peer)| peer.join().filter(|_| peers.is_heard(peer)));
            match joins
                .find(|join| missing.contains(&&join.profile.id) && join.listed != self.listed)
            {
                Some(Join {
                    profile, listed, ..
                }) => format!(
                    "the same --voters on every node: it lists {:?}, and node {} lists {listed:?}",
                    self.listed, profile.id
                ),
                None => format!(
                    "the voters {missing:?}. If the cluster exists, start them with their data \
                     folders. A new one is founded once all the listed voters run"
                ),
            }
        } else {
            format!("a controller among the voters {:?}", self.listed)
        }
    }
}
