//! What the two requests that alter settings share: from a client's wishes to their verdicts.
//!
//! A wish such as APPEND is worked out here, from this node's metadata. The controller takes the
//! result only if the settings are still those, and otherwise it is worked out again. At format
//! level 1 the controller cannot check that, so of two such wishes at once, one may be lost.

use std::collections::BTreeSet;

use dhara_replication::controller::{Alteration, Command, Refusal, Resource};
use dhara_replication::metadata::{Image, LIVE_SETTINGS_LEVEL, Operation};
use kafka_protocol::ResponseError;

use super::cluster::Cluster;
use super::config_resources::{TOPIC, resource};
use super::refusal::{BadSettings, Failure};
use super::verdicts::{self, Verdict, await_level, first_mentions};
use crate::config::{Edit, Wish};

/// Each attempt that fails means that another client's succeeded.
const MAX_ATTEMPTS: usize = 64;

/// What a request says of one resource.
pub(super) trait Altered {
    /// Whether the settings that it does not name are deleted.
    const REPLACES: bool;

    /// Its type and its name.
    fn resource(&self) -> (i8, &str);

    fn edits(&self) -> Result<Vec<(&str, Edit<'_>)>, Failure>;
}

/// Gives each resource once, with its verdict.
pub(super) async fn alter<'a, T: Altered>(
    cluster: &impl Cluster,
    resources: &'a [T],
    validate_only: bool,
) -> impl Iterator<Item = (&'a T, Verdict)> {
    let (resources, wishes): (Vec<_>, _) = first_mentions(resources, T::resource)
        .map(|(asked, once)| (asked, once.and_then(|()| wish(cluster, asked))))
        .unzip();
    let verdicts = grant(cluster, wishes, validate_only).await;
    resources.into_iter().zip(verdicts)
}

fn wish<'a, T: Altered>(cluster: &impl Cluster, asked: &'a T) -> Result<Wish<'a>, Failure> {
    let edits = asked.edits()?;
    let mut names = BTreeSet::new();
    if !edits.iter().all(|(name, _)| names.insert(*name)) {
        return Err(Failure::invalid_request(
            "The request names a setting more than once.",
        ));
    }
    let (resource_type, name) = asked.resource();
    if resource_type == TOPIC && name.is_empty() {
        return Err(Failure::invalid_request(
            "A topic's name is empty. Defaults for topics are settings of brokers.",
        ));
    }
    let resource = resource(cluster, Operation::AlterConfigs, resource_type, name)?;
    Ok(Wish {
        resource,
        edits,
        replaces: T::REPLACES,
    })
}

/// Each wish is granted whole or not at all. The verdicts are in the same order.
async fn grant(
    cluster: &impl Cluster,
    wishes: Vec<Result<Wish<'_>, Failure>>,
    validate_only: bool,
) -> Vec<Verdict> {
    await_level(cluster, LIVE_SETTINGS_LEVEL).await;
    let (mut open, mut bad_settings) = (Vec::new(), BadSettings::default());
    let places = wishes.into_iter().enumerate();
    let mut verdicts =
        Vec::from_iter(places.map(|(place, wish)| wish.map(|wish| open.push((place, wish)))));
    for _ in 0..MAX_ATTEMPTS {
        let image = cluster.image();
        let work_out =
            |(_, wish): &(usize, Wish<'_>)| work_out(wish, cluster, &image, &mut bad_settings);
        let checked = open.iter().map(work_out).collect();
        drop(image);
        let answered = verdicts::submit(cluster, checked, |it| command(it, validate_only)).await;
        for ((place, _), verdict) in open.iter().zip(answered.each) {
            verdicts[*place] = verdict;
        }
        let outdated = Failure::from(Refusal::SettingsChanged).error;
        open.retain(|(place, _)| {
            verdicts[*place]
                .as_ref()
                .is_err_and(|it| it.error == outdated)
        });
        if open.is_empty() {
            break;
        }
    }
    for (place, _) in open {
        let message = Refusal::SettingsChanged.to_string();
        verdicts[place] = Err(Failure::new(ResponseError::RequestTimedOut, message));
    }
    verdicts
}

fn work_out(
    wish: &Wish<'_>,
    cluster: &impl Cluster,
    image: &Image,
    bad_settings: &mut BadSettings,
) -> Result<Alteration, Failure> {
    let changes = wish.changes(cluster.settings(), image, cluster.node_id());
    let changes = changes.map_err(|error| bad_settings.explain(&error))?;
    // Another node may have created a missing topic just now. The controller knows.
    let present = wish.resource.overrides(image);
    let expected = if image.format_level() >= LIVE_SETTINGS_LEVEL {
        (wish.is_relative()).then(|| present.cloned().unwrap_or_default())
    } else if matches!(wish.resource, Resource::Group(_)) {
        return Err(Refusal::needs_upgrade("settings for groups").into());
    } else if wish.sets_topic_default() {
        return Err(Refusal::needs_upgrade("live defaults for topics").into());
    } else if wish.is_relative() && present.is_none() {
        return Err(Refusal::UnknownTopicName.into());
    } else {
        None
    };
    Ok(Alteration {
        resource: wish.resource.clone(),
        expected,
        changes,
    })
}

/// The older command where it will do, since every release has it.
fn command(alterations: Vec<Alteration>, validate_only: bool) -> Command {
    if alterations.iter().any(|it| it.expected.is_some()) {
        return Command::AlterSettingsIf {
            alterations,
            validate_only,
        };
    }
    let changes = alterations.into_iter().map(|it| (it.resource, it.changes));
    Command::AlterSettings {
        changes: changes.collect(),
        validate_only,
    }
}
