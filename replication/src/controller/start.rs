//! Opens a controller: recovers its log, and checks that the log is this node's.
//!
//! | The log is | With other voters listed | Alone |
//! |---|---|---|
//! | Empty, in a new folder | They found a cluster, or it joins theirs | It founds one |
//! | Empty, in a folder that has been used | It joins under a new Raft id | It refounds from a whole log that was set aside, or is refused |
//! | Damaged | It is set aside, which leaves an empty one | It is refused |

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use dhara_storage::Topic;
use fastrand::Rng;
use uuid::Uuid;

use super::command::Policy;
use super::consensus::{Consensus, Keeper, RaftLog};
use super::presence::Presence;
use super::rescue::{self, Rescue, Salvage};
use super::roster::{MAX_VOTERS, RaftId, Role};
use super::runs::Runs;
use super::state::{Proposal, State};
use super::store::{self, Change, DiskFolder, Folder, Owner, Store};
use super::wire::Sender;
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

/// What matters only when the log turns out to be empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Premises {
    /// Whether the data folder has any, and so has been part of a cluster.
    pub has_partitions: bool,
    pub wall_ms: i64,
}

impl Controller {
    /// Recovers the metadata in `dir`. A node with no other voters founds a cluster if it has none.
    /// The caller keeps other processes out of `dir`.
    #[expect(clippy::disallowed_methods, reason = "a simulation enters below")]
    pub fn open(
        dir: &Path,
        bootstrap: Bootstrap,
        premises: Premises,
    ) -> Result<(Self, Store), Error> {
        let folder = DiskFolder::open(dir)?;
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self::open_on(Box::new(folder), bootstrap, premises, high ^ low)
    }

    /// [`Controller::open`] on any folder, with every random choice drawn from `seed`.
    pub fn open_in(
        folder: Box<dyn Folder>,
        bootstrap: Bootstrap,
        seed: u64,
    ) -> Result<(Self, Store), Error> {
        Self::open_on(folder, bootstrap, Premises::default(), seed)
    }

    pub(super) fn open_on(
        folder: Box<dyn Folder>,
        bootstrap: Bootstrap,
        premises: Premises,
        seed: u64,
    ) -> Result<(Self, Store), Error> {
        let (profile, voters) = (&bootstrap.profile, &bootstrap.voters);
        if voters.len() > MAX_VOTERS {
            return Err(Error::TooManyVoters);
        }
        let mut rng = Rng::with_seed(seed);
        let mut me = Sender {
            // The log has the real one.
            id: RaftId(0),
            node: profile.id,
            disk_id: profile.disk_id,
            incarnation: profile.incarnation,
            address: profile.peer_address.as_deref().unwrap_or("").into(),
        };
        let is_alone = voters.iter().all(|(node, _)| *node == me.node);
        let (mut store, level) = (Store::new(folder), bootstrap.release.format_level);
        let mut is_veteran = premises.has_partitions || store.has_asides()?;
        let Recovered {
            log,
            state,
            unapplied,
            mut runs,
        } = match open_log(
            &mut store,
            &mut me,
            is_alone && !is_veteran,
            level,
            &mut rng,
        ) {
            Err(Error::Damaged { path, reason }) if !is_alone => {
                tracing::warn!(
                    "the cluster's metadata in {path:?} is damaged: {reason}. It is set aside, \
                         and this node gets it back from the others. Check the disk"
                );
                store.set_aside()?;
                is_veteran = true;
                open_log(&mut store, &mut me, false, level, &mut rng)?
            }
            opened => opened?,
        };

        let path = store.path().to_owned();
        let rosters = unapplied.iter().filter_map(|it| it.roster.as_ref());
        let has_others = (rosters.chain([&*state.roster]).flat_map(|it| it.seats()))
            .any(|seat| seat.node != me.node);
        if voters.is_empty() && has_others {
            return Err(Error::NeedsVoters { path });
        }
        let roster = &state.roster;
        if roster.voters().map(|seat| seat.id).eq([me.id])
            && roster.seats().any(|seat| seat.role == Role::Heir)
            && voters.iter().all(|(node, _)| *node != me.node)
        {
            return Err(Error::Unlisted(me.node));
        }

        if let Some(runs) = &mut runs {
            runs.note_start(me.incarnation);
        }
        let keeper = Keeper::new(path, owner(&me), runs, store.room());
        let timeout_ms = bootstrap.session_timeout_ms;
        let mut consensus = Consensus::new(me.id, log, state, keeper, timeout_ms, level);
        if is_alone && consensus.state().is_blank() {
            let mut state = match is_veteran {
                true => refound_alone(&mut store, &me, &bootstrap, premises.wall_ms, &mut rng)?,
                false => founding::found([&me], 1, &mut rng),
            };
            state.term = state.term.max(consensus.term() + 1);
            consensus.found(state);
        }
        let presence = Presence::new(me, &bootstrap, is_veteran);
        Ok((Self::new(presence, &bootstrap, consensus, rng), store))
    }

    /// What this disk alone says of each topic, for recovery. A topic is deleted only if that is
    /// known to be committed, while any entry will do for its name.
    pub fn stored_topics(&self) -> impl Fn(Uuid) -> Topic + use<> {
        topics_of(self.image(), self.consensus.unapplied())
    }

    /// The node and the disk that the metadata in `dir` belongs to, if it is whole.
    pub fn owner_in(dir: &Path) -> Option<(i32, Uuid)> {
        let owner = Change::decode(store::read_stopped(dir).ok()?.last()?)
            .ok()?
            .owner;
        Some((owner.node, owner.disk_id))
    }

    /// [`Controller::stored_topics`] of a stopped node, whose metadata in `dir` is checked and left as it is.
    pub fn topics_in(dir: &Path) -> Result<impl Fn(Uuid) -> Topic + use<>, Error> {
        let frames = match store::read_stopped(dir) {
            Ok(frames) => frames,
            Err(error) => {
                // Between `dhara recover restore` and the next start, this is no damage.
                let is_sound = |it: &Rescue| it.is_aside() && it.damage().is_empty();
                let aside = Rescue::read(dir).ok().filter(is_sound).ok_or(error)?;
                return Ok(topics_of(Arc::clone(aside.image()), std::iter::empty()));
            }
        };
        let found = recover(frames, dir, Release::THIS.format_level, |_| Ok(()))?;
        Ok(topics_of(found.state.image, found.unapplied.into_iter()))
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

/// Opens the log, or begins one. Its owner's Raft id becomes that of `me`.
fn open_log(
    store: &mut Store,
    me: &mut Sender,
    may_found: bool,
    level: u32,
    rng: &mut Rng,
) -> Result<Recovered, Error> {
    me.id = RaftId::draw(me.disk_id, rng);
    let frames = store.open(|| {
        let state = may_found.then(|| founding::found([&*me], 1, rng));
        Change::first(owner(me), state.as_ref()).encode()
    })?;
    recover(frames, store.path(), level, |stored| {
        me.id = stored.id;
        check_owner(stored, me, store.path())
    })
}

/// A lone node whose folder has been restored has nobody to get the metadata from but itself.
fn refound_alone(
    store: &mut Store,
    me: &Sender,
    bootstrap: &Bootstrap,
    wall_ms: i64,
    rng: &mut Rng,
) -> Result<State, Error> {
    let (files, path) = (store.remains()?, store.path().to_owned());
    let salvage = Salvage::of(files, &path, bootstrap.release.format_level)?;
    let seats = || salvage.state.roster.seats();
    if let Some(damage) = salvage.damage.first() {
        Err(Error::damaged(&path, damage))
    } else if salvage.state.is_blank() {
        Err(Error::damaged(
            &path,
            "it is gone, though the folder has been used",
        ))
    } else if !salvage.is_sole_voter() || (bootstrap.voters.is_empty() && seats().len() > 1) {
        Err(Error::NeedsVoters { path })
    } else {
        tracing::warn!(
            "node {} goes on from its restored folder, in new epochs",
            me.node
        );
        Ok(rescue::refounded(&salvage, owner(me), &[], wall_ms, rng))
    }
}

struct Recovered {
    log: RaftLog,
    /// At the log's commit index.
    state: State,
    /// The proposals after that.
    unapplied: Vec<Proposal>,
    runs: Option<Runs>,
}

/// `check` is shown whose each frame is.
fn recover(
    frames: Vec<Vec<u8>>,
    path: &Path,
    level: u32,
    mut check: impl FnMut(Owner) -> Result<(), Error>,
) -> Result<Recovered, Error> {
    let undecodable = |error| Error::undecodable(path, error, level);
    let (mut log, mut state) = (RaftLog::default(), State::default());
    let (mut own_id, mut runs) = (None, None);
    for frame in frames {
        let change = Change::decode(&frame).map_err(|error| Error::damaged(path, error))?;
        check(change.owner)?;
        (own_id, runs) = (Some(change.owner.id), change.runs);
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
    Ok(Recovered {
        log,
        state,
        unapplied,
        runs,
    })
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
