//! The settings as DescribeConfigs and CreateTopics report them: the values that really apply.

use std::borrow::Cow;

use dhara_replication::metadata::{Image, Overrides};

use super::in_force::{Candidate, InForce, Source};
use super::kind::Kind;
use super::settings::{
    DEFAULT_FACTOR, MIN_ISR, Settings, UNCLEAN_ELECTION, broker_names, group_names, parsed,
    topic_names,
};
use super::table::{Setting, Timing};

/// A value that a setting has under one of its names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: &'static str,
    pub value: Cow<'static, str>,
    pub source: Source,
}

/// One setting as DescribeConfigs reports it.
#[derive(Clone, Debug)]
pub struct Described {
    pub setting: &'static Setting,
    pub name: &'static str,
    pub kind: Kind,
    /// `None` for a broker name that is unset, and has no default or leaves it to a coarser one.
    pub value: Option<Cow<'static, str>>,
    pub source: Source,
    /// Whether only a restart can change it.
    pub is_read_only: bool,
    /// Every value in the running, the winner first.
    pub synonyms: Vec<Synonym>,
}

impl Described {
    fn of_broker(
        name: &'static str,
        setting: &'static Setting,
        kind: Kind,
        synonyms: Vec<Synonym>,
    ) -> Self {
        let winner = synonyms.first();
        Self {
            setting,
            name,
            kind,
            value: winner.map(|synonym| synonym.value.clone()),
            source: winner.map_or(Source::Default, |synonym| synonym.source),
            is_read_only: setting.timing == Timing::AtStart || setting.broker_name != Some(name),
            synonyms,
        }
    }
}

impl Settings {
    /// These settings, but for the topic defaults that the controller takes from all nodes.
    pub fn in_cluster(&self, image: &Image) -> Self {
        let defaults = || image.brokers().map(|broker| broker.profile.defaults);
        let mut settings = self.clone();
        let given = &mut settings.given.0;
        if let Some(min_isr) = defaults().filter_map(|defaults| defaults.min_isr).max() {
            given.insert(MIN_ISR, min_isr.to_string());
        }
        let unclean = defaults().all(|defaults| defaults.unclean_election);
        if unclean != self.defaults().unclean_election {
            given.insert(UNCLEAN_ELECTION, unclean.to_string());
        }
        settings
    }
}

impl InForce<'_> {
    /// Every setting of a topic whose partitions have this many replicas, in order of name.
    pub fn describe_topic(
        self,
        overrides: &Overrides,
        replicas: usize,
    ) -> impl Iterator<Item = Described> {
        topic_names().map(move |(name, setting)| self.describe(name, setting, overrides, replicas))
    }

    /// Every setting of a group.
    pub fn describe_group(self, overrides: &Overrides) -> impl Iterator<Item = Described> {
        group_names().map(move |(name, setting)| self.describe(name, setting, overrides, 0))
    }

    /// Every setting of this broker, under each of its names.
    pub fn describe_broker(self) -> impl Iterator<Item = Described> {
        let replicas = self.start.default_replication_factor as usize;
        broker_names().map(move |(name, setting, kind)| {
            // As in Kafka, a name's list starts at its own best value.
            let synonyms = self.synonyms(setting, replicas);
            let synonyms = synonyms.skip_while(|synonym| synonym.name != name);
            Described::of_broker(name, setting, kind, synonyms.collect())
        })
    }

    fn describe(
        self,
        name: &'static str,
        setting: &'static Setting,
        overrides: &Overrides,
        replicas: usize,
    ) -> Described {
        let (value, source) = match self.resolve(setting, overrides) {
            (_, Source::Default) => (self.default_of(setting, replicas), Source::Default),
            given => given,
        };
        let own = overrides.contains_key(name).then(|| Synonym {
            name,
            value: value.clone(),
            source,
        });
        Described {
            setting,
            name,
            kind: setting.kind,
            value: Some(value),
            source,
            is_read_only: false,
            synonyms: own
                .into_iter()
                .chain(self.synonyms(setting, replicas))
                .collect(),
        }
    }

    /// The values that were given under the broker names, then the default.
    fn synonyms(self, setting: &'static Setting, replicas: usize) -> impl Iterator<Item = Synonym> {
        let given = self.candidates(setting).map(
            |Candidate {
                 name,
                 value,
                 source,
                 ..
             }| Synonym {
                name,
                value: value.to_owned().into(),
                source,
            },
        );
        let has_default = |_: &_| setting.kind != Kind::Name;
        let default = setting
            .broker_names()
            .last()
            .filter(has_default)
            .map(|(name, unit)| {
                let value = match unit {
                    1 => self.default_of(setting, replicas),
                    _ => (parsed::<i64>(name, setting.default) / unit)
                        .to_string()
                        .into(),
                };
                Synonym {
                    name,
                    value,
                    source: Source::Default,
                }
            });
        given.chain(default)
    }

    fn default_of(self, setting: &Setting, replicas: usize) -> Cow<'static, str> {
        match setting.broker_name {
            Some(MIN_ISR) if replicas < 3 => "1".into(),
            Some(DEFAULT_FACTOR) if !self.start.given.0.contains_key(DEFAULT_FACTOR) => {
                self.start.default_replication_factor.to_string().into()
            }
            _ => setting.default.into(),
        }
    }
}

/// The live settings that were given for a node or for all, or with `None` only the latter.
pub fn describe_live(image: &Image, node: Option<i32>) -> impl Iterator<Item = Described> {
    broker_names().filter_map(move |(name, setting, kind)| {
        let synonyms = live_synonyms(image, node, name);
        (!synonyms.is_empty()).then(|| Described::of_broker(name, setting, kind, synonyms))
    })
}

fn live_synonyms(image: &Image, node: Option<i32>, name: &'static str) -> Vec<Synonym> {
    let own = node.map(|_| (node, Source::LiveNode));
    let levels = own.into_iter().chain([(None, Source::LiveCluster)]);
    let synonyms = levels.filter_map(|(level, source)| {
        let value = image.node_override(level, name)?.to_owned().into();
        Some(Synonym {
            name,
            value,
            source,
        })
    });
    synonyms.collect()
}
