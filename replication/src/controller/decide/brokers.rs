//! Brokers come and go: registration, liveness, and what each does to their partitions.

use super::draft::Draft;
use super::settings::{ClusterDefaults, was_relaxed};
use crate::controller::command::{MAX_BROKERS, MAX_ENDPOINTS, Refusal};
use crate::metadata::{
    ACCESS_LEVEL, Broker, Endpoint, Liveness, Overrides, Partition, Profile, Record,
};

/// The longest host, rack or peer address: a DNS name with a port, and some to spare.
const MAX_LABEL_BYTES: usize = 512;

impl Draft {
    /// A start is a fence and a return in one change. A new disk may be a restored copy, so it stays
    /// a holder of deleted topics until it says otherwise.
    pub fn register(&mut self, profile: Profile, clean_epoch: Option<i64>) -> Result<(), Refusal> {
        let node = profile.id;
        let old = self.image.broker(node).cloned();
        let same_disk = old.filter(|old| old.profile.disk_id == profile.disk_id);
        if same_disk
            .as_ref()
            .is_some_and(|old| old.profile.incarnation == profile.incarnation)
        {
            return Ok(());
        }
        self.check_profile(&profile)?;

        let defaults = ClusterDefaults::of(&self.image);
        let epoch = self.image.last_broker_epoch() + 1;
        self.push(Record::RegisterBroker(Broker {
            profile,
            epoch,
            liveness: Liveness::Active,
        }));
        let has_new_rules = defaults != ClusterDefaults::of(&self.image);
        self.edit_all(
            |partition| has_new_rules || partition.replicas.contains(&node),
            |topic, edit| {
                // It may have pushed records that it then lost, so it never resumes its epoch.
                edit.starts_epoch = edit.partition.leader == node;
                match &same_disk {
                    None => {
                        edit.disown(node);
                        edit.emptied = Some(node);
                    }
                    Some(old) if clean_epoch != Some(old.epoch) && was_relaxed(topic, old) => {
                        edit.doubt(node)
                    }
                    Some(_) => edit.leave_isr(node),
                }
            },
        );
        Ok(())
    }

    pub fn set_endpoints(&mut self, node: i32, endpoints: Vec<Endpoint>) -> Result<(), Refusal> {
        self.check_level(ACCESS_LEVEL, "several listeners")?;
        self.image.broker(node).ok_or(Refusal::UnknownNode(node))?;
        if endpoints.len() > MAX_ENDPOINTS
            || endpoints.iter().any(|it| it.host.len() > MAX_LABEL_BYTES)
        {
            return Err(Refusal::Invalid(
                "The listeners are too many or too long.".into(),
            ));
        }
        if self.image.endpoints(node) != endpoints {
            self.push(Record::SetEndpoints { node, endpoints });
        }
        Ok(())
    }

    fn check_profile(&self, profile: &Profile) -> Result<(), Refusal> {
        let labels = [
            Some(&profile.host),
            profile.rack.as_ref(),
            profile.peer_address.as_ref(),
        ];
        let invalid = |reason: &str| {
            Err(Refusal::Invalid(format!(
                "Node {} cannot register: {reason}.",
                profile.id
            )))
        };
        if profile.id < 0 {
            return invalid("its id is negative");
        }
        if profile.shards == 0 {
            return invalid("it has no shards");
        }
        if profile.defaults.min_isr.is_some_and(|count| count < 1) {
            return invalid("its min.insync.replicas is less than 1");
        }
        if labels
            .into_iter()
            .flatten()
            .any(|it| it.len() > MAX_LABEL_BYTES)
        {
            return invalid(&format!(
                "its host, rack or peer address is longer than {MAX_LABEL_BYTES} bytes"
            ));
        }
        if profile.format_level < self.image.format_level() {
            return Err(Refusal::FormatTooOld {
                cluster: self.image.format_level(),
                node: profile.format_level,
            });
        }
        let others = || {
            self.image
                .brokers()
                .map(|it| &it.profile)
                .filter(|it| it.id != profile.id)
        };
        if let Some(owner) = others().find(|other| other.disk_id == profile.disk_id) {
            return Err(Refusal::DiskOfOtherNode(owner.id));
        }
        if others().count() >= MAX_BROKERS {
            return Err(Refusal::TooManyBrokers);
        }
        Ok(())
    }

    pub fn set_liveness(
        &mut self,
        node: i32,
        node_epoch: i64,
        liveness: Liveness,
    ) -> Result<(), Refusal> {
        if self.registration(node, node_epoch)?.liveness == liveness {
            return Ok(());
        }
        if liveness == Liveness::Active && self.image.has_stopped(node) {
            return Err(Refusal::StaleRegistration(node));
        }
        self.push(Record::SetLiveness { node, liveness });
        self.edit_all(|partition| partition.replicas.contains(&node), |_, _| ());
        Ok(())
    }

    /// Its replicas stay listed, though no longer whole, until upkeep has replaced them.
    pub fn unregister(&mut self, node: i32) -> Result<(), Refusal> {
        let broker = self.image.broker(node).ok_or(Refusal::UnknownNode(node))?;
        if broker.liveness != Liveness::Fenced {
            return Err(Refusal::NodeNotFenced(node));
        }
        self.check_dispensable(node)?;
        self.push(Record::UnregisterBroker(node));
        self.forget_topics(node, self.image.deleted_topics().collect());
        if !self.image.node_overrides(Some(node)).is_empty() {
            self.push(Record::SetNodeOverrides {
                node: Some(node),
                overrides: Overrides::new(),
            });
        }
        // Every partition, because the cluster's defaults may have changed.
        self.edit_all(|_| true, |_, edit| edit.disown(node));
        Ok(())
    }

    /// Refuses to give up the only replica that is known to hold a partition's records.
    fn check_dispensable(&self, node: i32) -> Result<(), Refusal> {
        let needs_it = |it: &Partition| {
            it.isr.is_empty() && (it.eligible[..] == [node] || it.replicas[..] == [node])
        };
        let mut needy = self.image.topics().flat_map(|topic| {
            let partitions = topic.partitions.iter().enumerate();
            partitions
                .filter(|(_, it)| needs_it(it))
                .map(move |(index, _)| (&topic.name, index))
        });
        let Some((topic, index)) = needy.next() else {
            return Ok(());
        };
        Err(Refusal::Invalid(format!(
            "Node {node} has the only complete replica of {} partition(s), such as {topic}-{index}. \
             Start it and drain it. To give those records up, hold an unclean election, delete the \
             topic, or start the node with an empty folder.",
            1 + needy.count()
        )))
    }
}
