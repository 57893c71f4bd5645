//! Fetches from some partitions of one topic, and keeps its place in each.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use dhara_net::client::{Error, topic_name};
use dhara_storage::batch;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;

use super::printer::Printer;
use crate::cli::remote::{END, Place, Remote, Topic};
use crate::cli::terminal::note;
use crate::serve::MAX_SCRATCH_BYTES;

/// The last that names a topic by its name.
const VERSION: i16 = 12;
/// Leaders are waited for in turn, so this is how late a record can be after a lull.
const MAX_WAIT_MS: i32 = 200;
const PARTITION_BYTES: i32 = 1 << 20;
const MAX_BYTES: i32 = 4 << 20;
const METADATA_AGE: Duration = Duration::from_secs(30);

struct Cursor {
    next: i64,
    stop: Option<i64>,
}

pub(super) struct Reader {
    pub takes_new_partitions: bool,
    topic: Topic,
    /// None once it is known to be out of date.
    described: Option<Instant>,
    place: Place,
    /// Those from this one on were added since the command began, so all their records are new.
    first_added: i32,
    stops_at_end: bool,
    is_stable: bool,
    cursors: BTreeMap<i32, Cursor>,
    had_records: bool,
    /// A reply is filled from the front of its request, so the partitions take turns there.
    turn: usize,
}

impl Cursor {
    fn is_finished(&self) -> bool {
        self.stop.is_some_and(|stop| self.next >= stop)
    }
}

impl Reader {
    pub fn new(topic: Topic, place: Place, stops_at_end: bool, is_stable: bool) -> Self {
        Self {
            takes_new_partitions: false,
            first_added: topic.partitions.len() as i32,
            topic,
            described: None,
            place,
            stops_at_end,
            is_stable,
            cursors: BTreeMap::new(),
            had_records: true,
            turn: 0,
        }
    }

    /// The offset of the next record to print in each partition.
    pub fn positions(&self) -> BTreeMap<i32, i64> {
        self.cursors
            .iter()
            .map(|(partition, it)| (*partition, it.next))
            .collect()
    }

    pub fn is_idle(&self) -> bool {
        self.cursors.values().all(Cursor::is_finished)
    }

    pub fn has_reached_its_ends(&self) -> bool {
        self.stops_at_end && self.is_idle()
    }

    pub fn keep_only(&mut self, partitions: &[i32]) {
        self.cursors
            .retain(|partition, _| partitions.contains(partition));
    }

    /// Begins to read these, each from its `committed` offset if it has one.
    pub fn add(
        &mut self,
        remote: &mut Remote,
        partitions: &[i32],
        committed: &BTreeMap<i32, i64>,
    ) -> Result<()> {
        self.describe(remote)?;
        let unplaced = partitions.iter().filter(|it| !committed.contains_key(it));
        let (old, added): (Vec<_>, Vec<_>) = unplaced.partition(|it| **it < self.first_added);
        let mut starts = self.place.find(remote, &self.topic, &old)?;
        if let Place::Offset(wanted) = self.place
            && !starts.is_empty()
            && starts.values().all(|it| *it != wanted)
        {
            note(format_args!(
                "Warning: there is no offset {wanted}, so reading begins at the nearest."
            ));
        }
        starts.extend(Place::Start.find(remote, &self.topic, &added)?);
        let stops = match self.stops_at_end {
            true => self.ends(remote, partitions)?,
            false => BTreeMap::new(),
        };
        for (&partition, &next) in starts.iter().chain(committed) {
            let stop = stops.get(&partition).copied();
            self.cursors.insert(partition, Cursor { next, stop });
        }
        Ok(())
    }

    fn ends(&self, remote: &mut Remote, partitions: &[i32]) -> Result<BTreeMap<i32, i64>> {
        let name = &self.topic.name;
        let mut ends = remote.offsets(&self.topic, partitions, END)?;
        if !self.is_stable {
            return Ok(ends);
        }
        for (address, own) in self.topic.by_leader(partitions.iter().copied())? {
            let stable = remote.at(address)?.last_stable_offsets(name, &own)?;
            for (partition, stable) in own.into_iter().zip(stable) {
                if let Some(end) = ends.get_mut(&partition).filter(|end| stable < **end) {
                    note(format_args!(
                        "Warning: {name}-{partition} has an open transaction at offset {stable}, \
                         so reading stops there and not at {end}."
                    ));
                    *end = stable;
                }
            }
        }
        Ok(ends)
    }

    fn describe(&mut self, remote: &mut Remote) -> Result<()> {
        let topic = remote.topic(&self.topic.name)?;
        ensure!(
            topic.id == self.topic.id,
            "topic {} was deleted, and another has its name",
            topic.name
        );
        for partition in (topic.choose(&[])?.into_iter()).filter(|_| self.takes_new_partitions) {
            self.cursors.entry(partition).or_insert(Cursor {
                next: 0,
                stop: None,
            });
        }
        self.topic = topic;
        Ok(())
    }

    /// Fetches once from each leader.
    pub fn read(&mut self, remote: &mut Remote, printer: &mut Printer) -> Result<()> {
        let described = self
            .described
            .take()
            .filter(|it| it.elapsed() < METADATA_AGE);
        if described.is_none() {
            self.describe(remote)?;
        }
        let open = Vec::from_iter(
            (self.cursors.iter().filter(|(_, it)| !it.is_finished())).map(|(index, _)| *index),
        );
        let (led, mut sent, mut failure) = (self.topic.led(open.iter().copied()), Vec::new(), None);
        self.turn += 1;
        for (address, mut own) in self.topic.by_leader(led)? {
            let first = (self.turn - 1) % own.len();
            own.rotate_left(first);
            let connection = remote.at(address)?;
            let version = connection.version_up_to::<FetchRequest>(VERSION)?;
            sent.push((
                address.to_owned(),
                version,
                connection.send(&self.request(&own), version)?,
            ));
        }
        self.had_records = false;
        let mut replies = Vec::new();
        for (address, version, id) in sent {
            let reply = remote.at(&address)?.receive::<FetchRequest>(version, id)?;
            Error::check(reply.error_code, None, || {
                format!("fetch from {}", self.topic.name)
            })?;
            replies.extend(reply.responses.into_iter().flat_map(|it| it.partitions));
        }
        for data in replies {
            let index = data.partition_index;
            match Error::check(data.error_code, None, || {
                format!("fetch from {}-{index}", self.topic.name)
            }) {
                Ok(()) => self.take(&data, printer)?,
                Err(error) if error.code() == Some(ResponseError::OffsetOutOfRange) => {
                    self.recover(remote, index)?
                }
                Err(error) => failure = Some(error),
            }
        }
        // A partition without a leader holds up no other, and is an error once they have no more.
        let lack = failure.map(Into::into).or(self.topic.by_leader(open).err());
        match lack {
            None => self.described = described.or(Some(Instant::now())),
            Some(error) if !self.had_records => return Err(error),
            Some(_) => {}
        }
        Ok(())
    }

    fn request(&self, partitions: &[i32]) -> FetchRequest {
        let partitions = partitions.iter().map(|index| {
            (FetchPartition::default()
                .with_partition(*index)
                .with_fetch_offset(self.cursors[index].next))
            .with_partition_max_bytes(PARTITION_BYTES)
        });
        let topic = (FetchTopic::default().with_topic(topic_name(&self.topic.name)))
            .with_partitions(partitions.collect());
        FetchRequest::default()
            .with_max_wait_ms(if self.had_records { 0 } else { MAX_WAIT_MS })
            .with_min_bytes(1)
            .with_max_bytes(MAX_BYTES)
            .with_isolation_level(self.is_stable.into())
            .with_topics(vec![topic])
    }

    fn recover(&mut self, remote: &mut Remote, partition: i32) -> Result<()> {
        let Some(cursor) = self.cursors.get_mut(&partition) else {
            return Ok(());
        };
        let nearest =
            Place::Offset(cursor.next).find(remote, &self.topic, &[partition])?[&partition];
        let name = &self.topic.name;
        let wanted = std::mem::replace(&mut cursor.next, nearest);
        if nearest != wanted {
            note(format_args!(
                "Warning: {name}-{partition} has no offset {wanted}, so reading goes on at {nearest}."
            ));
        }
        Ok(())
    }

    fn take(&mut self, data: &PartitionData, printer: &mut Printer) -> Result<()> {
        let (name, partition) = (&self.topic.name, data.partition_index);
        let Some(cursor) = self.cursors.get_mut(&partition) else {
            return Ok(());
        };
        let aborted = data
            .aborted_transactions
            .iter()
            .flatten()
            .map(|it| (it.first_offset, it.producer_id.0));
        let (mut later, mut aborting) = (BTreeSet::from_iter(aborted), BTreeSet::new());
        for (header, bytes) in batch::batches(data.records.as_deref().unwrap_or_default()) {
            if printer.is_done() || cursor.is_finished() {
                break;
            }
            let damaged = |why: &str| {
                anyhow!(
                    "the batch at offset {} of {name}-{partition} {why}",
                    header.base_offset()
                )
            };
            ensure!(batch::checksum_holds(bytes), damaged("fails its checksum"));
            self.had_records = true;
            while later
                .first()
                .is_some_and(|(first, _)| *first <= header.last_offset())
            {
                aborting.extend(later.pop_first().map(|(_, producer)| producer));
            }
            if header.is_control() {
                aborting.remove(&header.producer_id());
            } else if !(header.is_transactional() && aborting.contains(&header.producer_id())) {
                let visited = batch::visit_records(bytes, MAX_SCRATCH_BYTES, |record| {
                    if printer.is_done() {
                        return ControlFlow::Break(Ok(()));
                    }
                    if record.offset < cursor.next {
                        return ControlFlow::Continue(());
                    }
                    cursor.next = record.offset + 1;
                    (printer.print(partition, record)).map_or_else(
                        |error| ControlFlow::Break(Err(error)),
                        ControlFlow::Continue,
                    )
                });
                if let Some(stopped) =
                    visited.map_err(|it| damaged(&format!("cannot be read: {}", it.message)))?
                {
                    return stopped;
                }
            }
            cursor.next = cursor.next.max(header.next_offset());
        }
        Ok(())
    }
}
