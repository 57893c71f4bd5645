//! Opens a controller: recovers its log, and checks that the log is this node's.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use dhara_storage::Topic;
use fastrand::Rng;
use uuid::Uuid;

use super::command::Policy;
use super::consensus::{Consensus, Keeper, RaftLog};
use super::roster::{MAX_VOTERS, RaftId};
use super::state::{Proposal, State};
use super::store::{self, Change, DiskFolder, Folder, Owner, Store};
use super::wire::{Sender, decode, encode};
use super::{Controller, Error, founding};
use crate::metadata::{Image, Profile, Record};
use crate::release::Release;

/// Who this node is, and where to find its cluster.
#[derive(Clone, Debug)]
pub struct Bootstrap {
    /// Its format level is taken from `release`.
    pub profile: Profile,
    /// The node ids and peer addresses in `--voters`. Empty for a lone node.
    pub voters: Vec<(i32, String)>,
    /// The broker epoch in which this node last stopped cleanly.
    pub clean_epoch: Option<i64>,
    pub policy: Policy,
    /// How long a node may be silent before it is fenced.
    pub session_timeout_ms: u64,
    pub release: Release,
}

impl Controller {
    /// Recovers the metadata in `dir`. A node with no other voters founds a cluster if it has none.
    /// The caller keeps other processes out of `dir`.
    pub fn open(dir: &Path, bootstrap: Bootstrap) -> Result<(Self, Store), Error> {
        let folder = DiskFolder::open(dir).map_err(|source| Error::Io {
            action: "open",
            path: dir.to_owned(),
            source,
        })?;
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self::open_in(Box::new(folder), bootstrap, high ^ low)
    }

    /// [`Controller::open`] on any folder, with every random choice drawn from `seed`.
    pub fn open_in(
        folder: Box<dyn Folder>,
        bootstrap: Bootstrap,
        seed: u64,
    ) -> Result<(Self, Store), Error> {
        let (profile, voters) = (&bootstrap.profile, &bootstrap.voters);
        if voters.len() > MAX_VOTERS {
            return Err(Error::TooManyVoters);
        }
        let mut rng = Rng::with_seed(seed);
        let mut me = Sender {
            id: RaftId::draw(profile.disk_id, &mut rng),
            node: profile.id,
            disk_id: profile.disk_id,
            incarnation: profile.incarnation,
            address: profile.peer_address.as_deref().unwrap_or("").into(),
        };
        let is_alone = voters.iter().all(|(node, _)| *node == me.node);
        let (store, frames) = Store::open(folder, || {
            let state = is_alone.then(|| founding::found([&me], 1, &mut rng));
            encode(&Change {
                owner: owner(&me),
                term: is_alone.into(),
                vote: 0,
                commit: is_alone.into(),
                snapshot: state.map(|state| state.to_snapshot()),
                entries: Vec::new(),
            })
        })?;

        let (path, level) = (store.path(), bootstrap.release.format_level);
        let (log, state, unapplied) = recover(frames, path, level, |stored| {
            me.id = stored.id;
            check_owner(stored, &me, path)
        })?;
        let rosters = unapplied.iter().filter_map(|it| it.roster.as_ref());
        let has_others = (rosters.chain([&*state.roster]).flat_map(|it| it.seats()))
            .any(|seat| seat.node != me.node);
        if voters.is_empty() && has_others {
            let path = path.to_owned();
            return Err(Error::NeedsVoters { path });
        }

        let keeper = Keeper::new(path.to_owned(), owner(&me), store.room());
        let timeout_ms = bootstrap.session_timeout_ms;
        let mut consensus = Consensus::new(me.id, log, state, keeper, timeout_ms, level);
        if is_alone && consensus.state().is_blank() {
            consensus.found(founding::found([&me], consensus.term() + 1, &mut rng));
        }
        Ok((Self::new(me, &bootstrap, consensus, rng), store))
    }

    /// What this disk alone says of each topic, for recovery. A topic is deleted only if that is
    /// known to be committed, while any entry will do for its name.
    pub fn stored_topics(&self) -> impl Fn(Uuid) -> Topic + use<> {
        topics_of(self.image(), self.consensus.unapplied())
    }

    /// The same of a stopped node, whose metadata in `dir` is checked and left as it is.
    pub fn topics_in(dir: &Path) -> Result<impl Fn(Uuid) -> Topic + use<>, Error> {
        let (frames, level) = (store::read_stopped(dir)?, Release::THIS.format_level);
        let (_, state, unapplied) = recover(frames, dir, level, |_| Ok(()))?;
        Ok(topics_of(state.image, unapplied.into_iter()))
    }
}

fn topics_of(
    image: Arc<Image>,
    unapplied: impl Iterator<Item = Proposal>,
) -> Box<dyn Fn(Uuid) -> Topic> {
    let records = unapplied.flat_map(|it| it.records);
    let proposed = BTreeMap::from_iter(records.filter_map(|record| match record {
        Record::CreateTopic(topic) => Some((topic.id, topic)),
        _ => None,
    }));
    Box::new(
        move |id| match image.topic_by_id(id).or(proposed.get(&id)) {
            Some(topic) => Topic::Named(topic.name.to_string()),
            None if image.is_deleted(id) => Topic::Deleted,
            None => Topic::Unknown,
        },
    )
}

/// Returns the log, the state at its commit index, and the proposals after that. `check` is shown
/// whose each frame is.
fn recover(
    frames: Vec<Vec<u8>>,
    path: &Path,
    level: u32,
    mut check: impl FnMut(Owner) -> Result<(), Error>,
) -> Result<(RaftLog, State, Vec<Proposal>), Error> {
    let undecodable = |error| Error::undecodable(path, error, level);
    let (mut log, mut state, mut own_id) = (RaftLog::default(), State::default(), None);
    for frame in frames {
        let change: Change = decode(&frame).map_err(|error| Error::damaged(path, error))?;
        check(change.owner)?;
        own_id = Some(change.owner.id);
        let hard = &mut log.hard_state;
        (hard.term, hard.vote, hard.commit) = (change.term, change.vote, change.commit);
        if let Some(snapshot) = &change.snapshot {
            state = State::from_snapshot(snapshot, level).map_err(undecodable)?;
            log.restart_at(&state);
        }
        if !change.entries.into_iter().all(|entry| log.append(entry)) {
            return Err(Error::damaged(path, "its entries have a gap"));
        }
    }
    if !(state.index..log.end()).contains(&log.hard_state.commit) {
        return Err(Error::damaged(path, "committed entries are missing"));
    }

    let mut unapplied = Vec::new();
    for entry in log.entries_after(state.index) {
        let proposal = Proposal::decode(&entry.payload, level).map_err(undecodable)?;
        // What a sole voter has stored, a quorum has, and no other leader can replace it.
        let is_sole_voter = state.roster.voters().map(|seat| seat.id).eq(own_id);
        if entry.index <= log.hard_state.commit || (is_sole_voter && unapplied.is_empty()) {
            state.apply(&proposal, &mut Vec::new());
            (state.index, state.term) = (entry.index, entry.term);
        } else {
            unapplied.push(proposal);
        }
    }
    log.hard_state.commit = state.index;
    Ok((log, state, unapplied))
}

fn owner(me: &Sender) -> Owner {
    Owner {
        id: me.id,
        node: me.node,
        disk_id: me.disk_id,
    }
}

fn check_owner(Owner { node, disk_id, .. }: Owner, me: &Sender, path: &Path) -> Result<(), Error> {
    if disk_id != me.disk_id {
        let path = path.to_owned();
        Err(Error::ForeignDisk { path })
    } else if node != me.node {
        // Under another id, this node would lead none of the partitions that it holds.
        Err(Error::WrongNode {
            path: path.to_owned(),
            stored: node,
            given: me.node,
        })
    } else {
        Ok(())
    }
}
