//! Which of a setting's values is in force.
//!
//! A topic's or a group's own value beats the node's live one, then the cluster's live one, the one
//! that the node was started with, and the default. That order lives here alone, so what
//! DescribeConfigs reports is what the broker does.

use std::borrow::Cow;
use std::str::FromStr;

use dhara_replication::metadata::{Image, Overrides};

use super::settings::{SettingError, Settings, broker_setting, parsed};
use super::table::{Setting, topic_setting};

pub(super) static NO_OVERRIDES: Overrides = Overrides::new();

/// Where a value comes from. The numbers are the protocol's `ConfigSource`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    LiveNode = 2,
    LiveCluster = 3,
    Broker = 4,
    Default = 5,
    Group = 8,
}

/// A node's settings under the live ones.
#[derive(Clone, Copy)]
pub struct InForce<'a> {
    pub(super) start: &'a Settings,
    pub(super) node: &'a Overrides,
    pub(super) cluster: &'a Overrides,
}

/// A value that was given under one of a setting's broker names.
pub(super) struct Candidate<'a> {
    pub name: &'static str,
    pub value: &'a str,
    pub source: Source,
    unit: i64,
}

impl Settings {
    /// These settings as they stand on `node`, with the live ones that the metadata has.
    pub fn live<'a>(&'a self, image: &'a Image, node: i32) -> InForce<'a> {
        InForce {
            start: self,
            node: image.node_overrides(Some(node)),
            cluster: image.node_overrides(None),
        }
    }

    pub(super) fn at_start(&self) -> InForce<'_> {
        InForce {
            start: self,
            node: &NO_OVERRIDES,
            cluster: &NO_OVERRIDES,
        }
    }
}

impl<'a> InForce<'a> {
    /// The winner comes first. Only a setting's finest name can have a live value.
    pub(super) fn candidates(
        self,
        setting: &'static Setting,
    ) -> impl Iterator<Item = Candidate<'a>> {
        let levels = [
            (self.node, Source::LiveNode),
            (self.cluster, Source::LiveCluster),
        ];
        let live = levels.into_iter().filter_map(move |(values, source)| {
            let name = setting.broker_name?;
            let (value, unit) = (values.get(name)?.as_str(), 1);
            Some(Candidate {
                name,
                value,
                source,
                unit,
            })
        });
        let at_start = setting.broker_names().filter_map(move |(name, unit)| {
            let (value, source) = (self.start.given.0.get(name)?.as_str(), Source::Broker);
            Some(Candidate {
                name,
                value,
                source,
                unit,
            })
        });
        live.chain(at_start)
    }

    /// The value in force on a topic or a group with these settings of its own, and its source.
    pub(super) fn resolve(
        self,
        setting: &'static Setting,
        overrides: &Overrides,
    ) -> (Cow<'static, str>, Source) {
        if let Some((name, source)) = setting.own_name()
            && let Some(value) = overrides.get(name)
        {
            return (value.clone().into(), source);
        }
        let Some(winner) = self.candidates(setting).next() else {
            return (setting.default.into(), Source::Default);
        };
        let value = match (winner.value, winner.unit) {
            // -1 means "never" in any unit.
            (value, 1) | (value @ "-1", _) => value.to_owned(),
            (value, unit) => (parsed::<i64>(winner.name, value) * unit).to_string(),
        };
        (value.into(), winner.source)
    }

    /// The value of a topic's setting.
    pub(super) fn typed<T: FromStr>(self, name: &str, overrides: &Overrides) -> T {
        let setting = topic_setting(name).expect("the name is in the table");
        parsed(name, &self.resolve(setting, overrides).0)
    }

    /// The value of a setting that only the broker has.
    pub(super) fn of_broker<T: FromStr>(self, name: &str) -> T {
        let (_, setting, _) = broker_setting(name).expect("the name is in the table");
        parsed(name, &self.resolve(setting, &NO_OVERRIDES).0)
    }

    /// The rules that span a topic's settings.
    pub(super) fn check_together(self, overrides: &Overrides) -> Result<(), SettingError> {
        let lag_ms = |name| self.typed::<i64>(name, overrides);
        if lag_ms("min.compaction.lag.ms") > lag_ms("max.compaction.lag.ms") {
            return Err(SettingError::CompactionLags);
        }
        Ok(())
    }
}
