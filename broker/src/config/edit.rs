//! Changes to the settings of a running cluster: checked, and spelled as they are to be stored.

use std::collections::BTreeSet;

use dhara_replication::controller::{Resource, SettingChange};
use dhara_replication::metadata::{Image, Overrides, Topic};

use super::in_force::{InForce, NO_OVERRIDES};
use super::kind::Kind;
use super::settings::{
    SettingError, Settings, broker_setting, group_setting, normalize, overridable,
};
use super::table::{Reach, Setting, Timing};

const POLICY: &str = "cleanup.policy";

/// What a client wants done to the settings of one topic, group or node.
pub struct Wish<'a> {
    pub resource: Resource,
    /// No name comes twice.
    pub edits: Vec<(&'a str, Edit<'a>)>,
    /// Whether the settings that it does not name are deleted.
    pub replaces: bool,
}

/// What to do to one setting.
#[derive(Clone, Copy, Debug)]
pub enum Edit<'a> {
    Set(&'a str),
    Delete,
    /// Adds those of some comma-separated items that a list lacks.
    Append(&'a str),
    Subtract(&'a str),
}

impl Edit<'_> {
    /// The new value. `None` removes the setting.
    fn apply(
        self,
        name: &'static str,
        kind: Kind,
        now: &str,
    ) -> Result<Option<String>, SettingError> {
        let value = match self {
            Self::Delete => return Ok(None),
            Self::Set(value) => value.to_owned(),
            _ if !kind.is_list() => return Err(SettingError::NotAList(name)),
            Self::Append(items) | Self::Subtract(items) => {
                // This bounds the length, too.
                let items = normalize(name, kind, items)?;
                let split = |list| str::split_terminator(list, ',');
                let mut list: Vec<_> = split(now).collect();
                if matches!(self, Self::Append(_)) {
                    let mut present: BTreeSet<_> = split(now).collect();
                    list.extend(split(&items).filter(|item| present.insert(item)));
                } else {
                    let unwanted: BTreeSet<_> = split(&items).collect();
                    list.retain(|item| !unwanted.contains(item));
                }
                list.join(",")
            }
        };
        normalize(name, kind, &value).map(Some)
    }
}

impl Wish<'_> {
    /// Whether the result depends on the present settings.
    pub fn is_relative(&self) -> bool {
        let mut edits = self.edits.iter();
        self.replaces || edits.any(|(_, edit)| matches!(edit, Edit::Append(_) | Edit::Subtract(_)))
    }

    /// Whether it gives brokers a default for topics, which the first release would not obey.
    pub fn sets_topic_default(&self) -> bool {
        let is_default = |&(name, edit): &(&str, Edit<'_>)| {
            !matches!(edit, Edit::Delete)
                && broker_setting(name).is_ok_and(|(_, setting, _)| setting.topic_name.is_some())
        };
        matches!(self.resource, Resource::Node(_)) && self.edits.iter().any(is_default)
    }

    /// The changes that it comes to, as node `here` sees things. A topic that this node lacks is
    /// taken to have no settings.
    pub fn changes(
        &self,
        settings: &Settings,
        image: &Image,
        here: i32,
    ) -> Result<Vec<SettingChange>, SettingError> {
        let before = self.resource.overrides(image).unwrap_or(&NO_OVERRIDES);
        let in_force = match self.resource {
            Resource::Node(Some(node)) => settings.live(image, node),
            Resource::Node(None) => InForce {
                node: &NO_OVERRIDES,
                ..settings.live(image, here)
            },
            Resource::Topic(_) | Resource::Group(_) => settings.live(image, here),
        };
        let is_node = matches!(self.resource, Resource::Node(_));
        let own = if is_node { &NO_OVERRIDES } else { before };

        let is_named = |name: &str| self.edits.iter().any(|(named, _)| *named == name);
        let dropped = before
            .keys()
            .filter(|name| self.replaces && !is_named(name));
        let mut changes = Vec::from_iter(dropped.map(|name| (name.clone(), None)));
        for &(name, edit) in &self.edits {
            let (name, setting) = match (self.setting(name), edit) {
                // As in Kafka.
                (Err(_), Edit::Delete) if !is_node => continue,
                (found, _) => found?,
            };
            let value = edit.apply(name, setting.kind, &in_force.resolve(setting, own).0)?;
            changes.push((name.to_owned(), value));
        }

        let mut after = before.clone();
        for (name, value) in &changes {
            match value {
                Some(value) => after.insert(name.clone(), value.clone()),
                None => after.remove(name),
            };
        }
        self.check(in_force, before, &after)?;
        Ok(changes)
    }

    /// The setting that this resource can be given under `name`.
    fn setting(&self, name: &str) -> Result<(&'static str, &'static Setting), SettingError> {
        let node = match self.resource {
            Resource::Topic(_) => return overridable(name),
            Resource::Group(_) => return group_setting(name),
            Resource::Node(node) => node,
        };
        let (name, setting, _) = broker_setting(name)?;
        match (setting.timing, node, setting.broker_name) {
            (Timing::AtStart, ..) => Err(SettingError::OnlyAtStart(name)),
            (_, _, Some(finest)) if finest != name => Err(SettingError::OnlyFinest(name, finest)),
            (Timing::Live(Reach::OneNode), None, _) => Err(SettingError::OnlyForOneNode(name)),
            (Timing::Either(Reach::Cluster), Some(_), _) => Err(SettingError::OnlyForCluster(name)),
            _ => Ok((name, setting)),
        }
    }

    /// The rules that span settings.
    fn check(
        &self,
        in_force: InForce<'_>,
        before: &Overrides,
        after: &Overrides,
    ) -> Result<(), SettingError> {
        match &self.resource {
            Resource::Node(Some(_)) => InForce {
                node: after,
                ..in_force
            }
            .check_together(&NO_OVERRIDES),
            Resource::Node(None) => InForce {
                cluster: after,
                ..in_force
            }
            .check_together(&NO_OVERRIDES),
            Resource::Group(_) => in_force.start.check_group(after),
            Resource::Topic(name) => {
                // They are compacted whatever it says, so an AlterConfigs that forgot it would mislead.
                let compacts =
                    |it: &Overrides| it.get(POLICY).is_some_and(|it| it.contains("compact"));
                if Topic::is_internal_name(name) && compacts(before) && !compacts(after) {
                    return Err(SettingError::InternalPolicy);
                }
                in_force.check_together(after)
            }
        }
    }
}
