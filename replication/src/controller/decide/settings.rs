//! Live settings: changing them, and the few that the controller itself obeys.

use std::collections::BTreeSet;

use super::draft::Draft;
use crate::controller::command::{
    Alteration, MAX_OVERRIDE_BYTES, Outcome, Refusal, Resource, SettingChange,
};
use crate::metadata::{
    Broker, DRAIN_SETTING, Image, LIVE_SETTINGS_LEVEL, Overrides, Partition, Record, Topic,
};

const DURABILITY: &str = "durability";

/// The cluster-wide live settings, or else what the registered brokers' own come to, taking the
/// safest where they differ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ClusterDefaults(Rules);

/// The settings that decide a topic's elections.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Rules {
    min_isr: Option<i32>,
    pub unclean_election: bool,
}

impl ClusterDefaults {
    pub fn of(image: &Image) -> Self {
        let defaults = || image.brokers().map(|broker| broker.profile.defaults);
        let at_start = Self(Rules {
            min_isr: defaults().filter_map(|it| it.min_isr).max(),
            unclean_election: defaults().all(|it| it.unclean_election),
        });
        // Brokers and topics have the same names for both.
        Self(at_start.rules(image.node_overrides(None)))
    }

    pub fn rules(self, overrides: &Overrides) -> Rules {
        let min_isr = overrides
            .get("min.insync.replicas")
            .and_then(|it| it.parse().ok());
        let unclean = overrides
            .get("unclean.leader.election.enable")
            .and_then(|it| it.parse().ok());
        Rules {
            min_isr: min_isr.or(self.0.min_isr),
            unclean_election: unclean.unwrap_or(self.0.unclean_election),
        }
    }
}

impl Rules {
    /// The `min_isr` of a partition with this many replicas.
    pub fn min_isr(self, replicas: usize) -> u16 {
        match self.min_isr {
            Some(setting) => setting.min(replicas as i32).max(1) as u16,
            None => Partition::default_min_isr(replicas),
        }
    }
}

/// Whether `broker` may have acknowledged records of `topic` without flushing them, at any time
/// during its registration.
pub(super) fn was_relaxed(topic: &Topic, broker: &Broker) -> bool {
    let (now, past) = (durability(&topic.overrides), topic.past_durability);
    let by_override = now == Some("relaxed") || past.relaxed_until >= broker.epoch;
    let by_default = now.is_none() || past.unset_until >= broker.epoch;
    !topic.is_internal() && (by_override || (by_default && broker.profile.defaults.relaxed))
}

fn durability(overrides: &Overrides) -> Option<&str> {
    overrides.get(DURABILITY).map(String::as_str)
}

impl Draft {
    pub fn alter_settings(&mut self, changes: Vec<(Resource, Vec<SettingChange>)>) -> Outcome {
        self.alter_each(changes.into_iter().map(|(resource, changes)| Alteration {
            resource,
            expected: None,
            changes,
        }))
    }

    pub fn alter_settings_if(&mut self, alterations: Vec<Alteration>) -> Result<Outcome, Refusal> {
        self.check_level(LIVE_SETTINGS_LEVEL, "conditional changes to settings")?;
        Ok(self.alter_each(alterations.into_iter()))
    }

    fn alter_each(&mut self, alterations: impl Iterator<Item = Alteration>) -> Outcome {
        let mut seen = BTreeSet::new();
        let results = alterations.map(
            |Alteration {
                 resource,
                 expected,
                 changes,
             }| {
                if !seen.insert(resource.clone()) {
                    return Err(Refusal::Invalid(
                        "The request names this resource twice.".into(),
                    ));
                }
                let present = resource.overrides(&self.image);
                if expected
                    .zip(present)
                    .is_some_and(|(expected, present)| expected != *present)
                {
                    return Err(Refusal::SettingsChanged);
                }
                match resource {
                    Resource::Topic(name) => self.alter_topic(&name, changes),
                    Resource::Node(node) => self.alter_node(node, changes),
                    Resource::Group(group) => self.alter_group(&group, changes),
                }
            },
        );
        Outcome::Each(results.collect())
    }

    fn alter_topic(&mut self, name: &str, changes: Vec<SettingChange>) -> Result<(), Refusal> {
        let old = self
            .image
            .topic_by_name(name)
            .ok_or(Refusal::UnknownTopicName)?
            .clone();
        let Some(overrides) = self.altered(&old.overrides, changes, Image::bytes_of)? else {
            return Ok(());
        };
        let mut past_durability = old.past_durability;
        if durability(&overrides) != durability(&old.overrides) {
            let now = self.image.last_broker_epoch();
            match durability(&old.overrides) {
                Some("relaxed") => past_durability.relaxed_until = now,
                None => past_durability.unset_until = now,
                Some(_) => {}
            }
        }
        self.push(Record::SetTopicOverrides {
            topic: old.id,
            overrides,
            past_durability,
        });
        let new = self
            .image
            .topic_by_id(old.id)
            .expect("just changed")
            .clone();
        if self.rules(&new.overrides) != self.rules(&old.overrides) {
            for index in 0..new.partitions.len() as i32 {
                self.edit(&new, index, |_| ());
            }
        }
        Ok(())
    }

    fn alter_node(
        &mut self,
        node: Option<i32>,
        changes: Vec<SettingChange>,
    ) -> Result<(), Refusal> {
        let old = self.image.node_overrides(node);
        let Some(overrides) = self.altered(old, changes, Image::bytes_of)? else {
            return Ok(());
        };
        let defaults = ClusterDefaults::of(&self.image);
        match node {
            Some(node) if self.image.broker(node).is_none() => {
                return Err(Refusal::UnknownNode(node));
            }
            None if overrides.contains_key(DRAIN_SETTING) => {
                return Err(Refusal::Invalid(format!(
                    "{DRAIN_SETTING} can be set only for one node."
                )));
            }
            _ => self.push(Record::SetNodeOverrides { node, overrides }),
        }
        if defaults != ClusterDefaults::of(&self.image) {
            self.edit_all(|_| true, |_, _| ());
        }
        Ok(())
    }

    fn alter_group(&mut self, group: &str, changes: Vec<SettingChange>) -> Result<(), Refusal> {
        self.check_level(LIVE_SETTINGS_LEVEL, "settings for groups")?;
        let bytes_of = |overrides: &Overrides| Image::bytes_of_group(group, overrides);
        let old = self.image.group_overrides(group);
        if let Some(overrides) = self.altered(old, changes, bytes_of)? {
            let group = group.into();
            self.push(Record::SetGroupOverrides { group, overrides });
        }
        Ok(())
    }

    /// `old` with the changes, or `None` if they change nothing.
    fn altered(
        &self,
        old: &Overrides,
        changes: Vec<SettingChange>,
        bytes_of: impl Fn(&Overrides) -> usize,
    ) -> Result<Option<Overrides>, Refusal> {
        let mut new = old.clone();
        for (name, value) in changes {
            match value {
                Some(value) => new.insert(name, value),
                None => new.remove(&name),
            };
        }
        self.check_override_room(bytes_of(&new).saturating_sub(bytes_of(old)))?;
        Ok((new != *old).then_some(new))
    }

    pub fn check_override_room(&self, more_bytes: usize) -> Result<(), Refusal> {
        if self.image.override_bytes() + more_bytes > MAX_OVERRIDE_BYTES {
            return Err(Refusal::OverridesTooLarge);
        }
        Ok(())
    }
}
