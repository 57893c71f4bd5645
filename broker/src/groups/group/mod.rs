//! One group: its offsets, and its members under whichever protocol it has now.

mod commits;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::classic::Classic;
use super::consumer::Consumer;
use super::embedded::CONSUMER;
use super::offsets::Offsets;
use super::record::Record;
use super::turn::{Need, Ticket, Turn};
use super::{Answer, Claim, ConsumerHeartbeat, Denial, Join, Listed, Reply, Request, Standing};

/// With the first entries of its maps.
const GROUP_BYTES: usize = 1_536;

enum Members {
    Classic(Box<Classic>),
    Consumer(Box<Consumer>),
}

/// The default is a group that does not exist.
pub(super) struct Group {
    pub offsets: Offsets,
    members: Members,
}

impl Default for Group {
    fn default() -> Self {
        Self {
            offsets: Offsets::default(),
            members: Members::Classic(Box::default()),
        }
    }
}

fn not_found(why: &'static str) -> Denial {
    Denial::new(ResponseError::GroupIdNotFound, why)
}

impl Group {
    pub fn apply(&mut self, record: Record) {
        use Record::{Current, Epoch, Generation, Offset, Profile, Target, TargetEpoch};
        match (record, &mut self.members) {
            (Offset(topic, partition, new), _) => self.offsets.apply(&topic, partition, new),
            (Generation(Some(stored)), members) => {
                *members = Members::Classic(Classic::of(stored).into())
            }
            (Generation(None), members @ Members::Classic(_))
            | (Epoch(None), members @ Members::Consumer(_)) => {
                *members = Members::Classic(Box::default());
            }
            (record, Members::Consumer(group)) => group.apply(record),
            (
                Epoch(None)
                | TargetEpoch(None)
                | Profile(_, None)
                | Target(_, None)
                | Current(_, None),
                _,
            ) => {}
            (record, members) => {
                let mut group = Consumer::default();
                group.apply(record);
                *members = Members::Consumer(group.into());
            }
        }
    }

    fn write(&mut self, records: Vec<Record>, turn: &mut Turn) {
        for record in records {
            turn.log(&record);
            self.apply(record);
        }
    }

    pub fn exists(&self) -> bool {
        self.offsets.count() > 0 || !matches!(&self.members, Members::Classic(it) if it.is_blank())
    }

    fn has_members(&self) -> bool {
        match &self.members {
            Members::Classic(group) => !group.is_empty(),
            Members::Consumer(group) => !group.is_empty(),
        }
    }

    /// The group's id counts for each key that has it.
    pub fn memory_bytes(&self, id: &str) -> usize {
        let (members, bytes) = match &self.members {
            Members::Classic(group) => (0, group.memory_bytes()),
            Members::Consumer(group) => (group.size(), group.memory_bytes()),
        };
        let keys = 1 + 3 * members + self.offsets.count();
        usize::from(self.exists())
            * (GROUP_BYTES + keys * id.len() + bytes + self.offsets.memory_bytes())
    }

    pub fn listed(&self, id: &StrBytes) -> Listed {
        let (protocol_type, state, kind) = match &self.members {
            Members::Classic(group) => (group.protocol_type.clone(), group.state_name(), "classic"),
            Members::Consumer(group) => (CONSUMER.into(), group.state_name(), "consumer"),
        };
        Listed {
            id: id.clone(),
            protocol_type,
            state,
            kind,
        }
    }

    pub fn standing(&self, id: &StrBytes) -> Standing {
        let listed = self.listed(id);
        Standing {
            id: id.to_string(),
            state: listed.state.into(),
            protocol: listed.kind.into(),
            members: match &self.members {
                Members::Classic(group) => group.members.len(),
                Members::Consumer(group) => group.size(),
            },
            offsets: self.offsets.committed().collect(),
        }
    }

    /// Answers through `turn`, now or in a later one.
    pub fn handle(&mut self, request: Request, ticket: Ticket, turn: &mut Turn) {
        if let Request::Join(join) = &request
            && let Err(denial) = self.prepare_for_join(join, turn)
        {
            return turn.answer(Some(ticket), Err(denial));
        }
        let exists = self.exists();
        let answer = match (request, &mut self.members) {
            (Request::Join(join), Members::Classic(group)) => match group.join(&join, ticket, turn)
            {
                Ok(()) => return,
                Err(denial) => Err(denial),
            },
            (Request::Sync(sync), Members::Classic(group)) => match group.sync(&sync, ticket, turn)
            {
                Ok(()) => return,
                Err(error) => Err(error.into()),
            },
            (Request::Join(join), Members::Consumer(group)) => group.join_classic(&join, turn),
            (Request::Sync(sync), Members::Consumer(group)) => group.sync_classic(&sync, turn),
            (Request::Heartbeat(claim), _) => self.heartbeat(&claim, turn).map(|()| Reply::Done),
            (Request::Leave(all), Members::Classic(group)) => {
                Ok(Reply::Left(group.leave(&all, turn)))
            }
            (Request::Leave(all), Members::Consumer(group)) => {
                Ok(Reply::Left(group.leave_classic(&all, turn)))
            }
            (Request::ConsumerHeartbeat(beat), _) => self.consumer_heartbeat(&beat, turn),
            (Request::Commit(commit), _) => self.commit(commit, turn),
            (Request::Fetch(claim, wanted, is_stable), _) => {
                self.fetch(&claim, wanted, is_stable, turn)
            }
            _ if !exists => Err(not_found("There is no such group.")),
            (Request::DeleteOffsets(doomed), _) => self.delete_offsets(&doomed, turn),
            (Request::Delete, _) => self.delete(turn),
            (Request::DescribeClassic, Members::Classic(group)) => {
                Ok(Reply::Classic(group.describe().into()))
            }
            (Request::DescribeConsumer, Members::Consumer(group)) => {
                Ok(Reply::Consumer(group.describe(turn.catalog()).into()))
            }
            (Request::DescribeClassic, _) => Err(not_found("The group is not a classic group.")),
            (Request::DescribeConsumer, _) => Err(not_found("The group is not a consumer group.")),
        };
        turn.answer(Some(ticket), answer);
    }

    /// Refuses what could never be stored, and makes an empty group a classic one.
    fn prepare_for_join(&mut self, join: &Join, turn: &mut Turn) -> Result<(), Denial> {
        if join.metadata_bytes() > turn.writer.max_batch_bytes {
            return Err(turn.deny_as_too_large(ResponseError::InvalidRequest));
        }
        if join.member.is_empty()
            && matches!(&self.members, Members::Consumer(group) if group.is_empty())
        {
            let bytes = GROUP_BYTES + join.metadata_bytes();
            turn.check_room(bytes, Need::Newcomer, ResponseError::GroupMaxSizeReached)?;
            self.write(self.member_tombstones(), turn);
        }
        Ok(())
    }

    fn heartbeat(&mut self, claim: &Claim, turn: &mut Turn) -> Result<(), Denial> {
        let group = match &mut self.members {
            Members::Classic(group) => return Ok(group.heartbeat(claim, turn)?),
            Members::Consumer(group) => group,
        };
        group.heartbeat_classic(claim, turn)?;
        let records = group.records_for_classic(turn.catalog(), turn.now.wall_ms);
        let Some(records) = records.filter(|records| turn.log_whole(records)) else {
            return Ok(());
        };
        self.change_protocol(records, turn);
        // The members have yet to learn who leads, and that one to work out an assignment.
        if let Members::Classic(group) = &mut self.members {
            group.rebalance(turn);
        }
        Err(ResponseError::RebalanceInProgress.into())
    }

    fn consumer_heartbeat(&mut self, beat: &ConsumerHeartbeat, turn: &mut Turn) -> Answer {
        if beat.claim.epoch == 0 {
            beat.check_pattern()?;
        }
        if let Members::Classic(classic) = &mut self.members {
            if beat.claim.epoch != 0 {
                return Err(not_found("There is no such consumer group."));
            }
            if classic.members.len() >= turn.settings().max_consumer_members {
                return Err(ResponseError::GroupMaxSizeReached.into());
            }
            beat.check_first(GROUP_BYTES + 3 * classic.memory_bytes(), turn)?;
            let mut records = Consumer::records_from(classic, turn.catalog()).ok_or(not_found(
                "The group is a classic one whose protocol or assignor the new protocol cannot carry on.",
            ))?;
            records
                .retain(|record| !(classic.is_blank() && matches!(record, Record::Generation(_))));
            if !turn.log_whole(&records) {
                return Err(turn.deny_as_too_large(ResponseError::GroupIdNotFound));
            }
            classic.dismiss_waiting(turn);
            self.change_protocol(records, turn);
        }
        match &mut self.members {
            Members::Consumer(group) => group.heartbeat(beat, turn),
            Members::Classic(_) => unreachable!("just changed"),
        }
    }

    /// Applies records that have been logged.
    fn change_protocol(&mut self, records: Vec<Record>, turn: &mut Turn) {
        records.into_iter().for_each(|record| self.apply(record));
        self.renew(turn.now.steady_ms);
        turn.wake_in(0);
    }

    fn delete(&mut self, turn: &mut Turn) -> Answer {
        if self.has_members() {
            return Err(ResponseError::NonEmptyGroup.into());
        }
        self.write(self.offsets.tombstones(|_, _, _, _| true), turn);
        self.write(self.member_tombstones(), turn);
        Ok(Reply::Done)
    }

    fn member_tombstones(&self) -> Vec<Record> {
        match &self.members {
            Members::Classic(group) => {
                Vec::from_iter(group.since_ms.map(|_| Record::Generation(None)))
            }
            Members::Consumer(group) => group.tombstones().collect(),
        }
    }

    pub fn renew(&mut self, now_ms: u64) {
        match &mut self.members {
            Members::Classic(group) => group.renew(now_ms),
            Members::Consumer(group) => group.renew(now_ms),
        }
    }

    pub fn tick(&mut self, turn: &mut Turn) {
        match &mut self.members {
            Members::Classic(group) => group.tick(turn),
            Members::Consumer(group) => group.tick(turn),
        }
    }
}
