//! Changes to the settings of a running cluster: checked, and spelled as they are to be stored.

use std::collections::BTreeSet;

use dhara_replication::controller::SettingChange;
use dhara_replication::metadata::Overrides;

use super::kind::Kind;
use super::settings::{SettingError, Settings, broker_setting, normalize, overridable};
use super::table::{Reach, Timing};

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
    /// Whether the result depends on the present value.
    pub fn is_relative(self) -> bool {
        matches!(self, Self::Append(_) | Self::Subtract(_))
    }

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

impl Settings {
    /// The changes to a topic's overrides. As in Kafka, deleting an unknown name does nothing.
    pub fn edit_topic(
        &self,
        overrides: &Overrides,
        edits: &[(&str, Edit<'_>)],
    ) -> Result<Vec<SettingChange>, SettingError> {
        let (mut changes, mut after) = (Vec::new(), overrides.clone());
        for &(name, edit) in edits {
            let (name, setting) = match (overridable(name), edit) {
                (Err(_), Edit::Delete) => continue,
                (found, _) => found?,
            };
            let value = edit.apply(name, setting.kind, &self.resolve(setting, overrides).0)?;
            match &value {
                Some(value) => after.insert(name.to_owned(), value.clone()),
                None => after.remove(name),
            };
            changes.push((name.to_owned(), value));
        }
        self.check_together(&after)?;
        Ok(changes)
    }
}

/// The changes to the live settings of one node, or with `None` of all.
pub fn edit_node(
    node: Option<i32>,
    edits: &[(&str, Edit<'_>)],
) -> Result<Vec<SettingChange>, SettingError> {
    let change = |&(name, edit): &(&str, Edit<'_>)| {
        let (name, setting, kind) = broker_setting(name)?;
        match (setting.timing, node) {
            (Timing::AtStart, _) => Err(SettingError::OnlyAtStart(name)),
            (Timing::Live(Reach::OneNode), None) => Err(SettingError::OnlyForOneNode(name)),
            (Timing::Either(Reach::Cluster), Some(_)) => Err(SettingError::OnlyForCluster(name)),
            // No live setting is a list, so none needs its present value.
            _ => Ok((name.to_owned(), edit.apply(name, kind, "")?)),
        }
    };
    edits.iter().map(change).collect()
}
