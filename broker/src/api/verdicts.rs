//! Puts the items of a request to the controller as one command, and gives each its verdict.

use std::collections::BTreeMap;
use std::time::Duration;

use dhara_replication::controller::{Command, Outcome, PartitionRef, Refusal};
use dhara_replication::metadata::{Image, check_topic_name};

use super::cluster::Cluster;
use super::refusal::Failure;

const LEVEL_PAUSE: Duration = Duration::from_millis(20);
const MAX_LEVEL_PAUSES: usize = 100;

pub(super) type Verdict = Result<(), Failure>;

pub(super) struct Verdicts {
    /// Why the controller refused the whole command, if it did. `each` repeats it.
    pub whole: Verdict,
    /// In the order of the items.
    pub each: Vec<Verdict>,
}

/// Submits the items that passed the handler's own checks. If none did, nothing is submitted.
pub(super) async fn submit<T>(
    cluster: &impl Cluster,
    checked: Vec<Result<T, Failure>>,
    command: impl FnOnce(Vec<T>) -> Command,
) -> Verdicts {
    let mut passed = Vec::new();
    let checked = checked.into_iter();
    let mut each: Vec<_> = checked
        .map(|item| item.map(|item| passed.push(item)))
        .collect();
    if passed.is_empty() {
        return Verdicts {
            whole: Ok(()),
            each,
        };
    }
    let open = each.iter_mut().filter(|verdict| verdict.is_ok());
    let results = match cluster.submit(command(passed)).await {
        Outcome::Each(results) => results,
        Outcome::Elected(results) => results.into_iter().map(|(_, result)| result).collect(),
        Outcome::Refused(refusal) => {
            let whole = Err(Failure::from(refusal));
            open.for_each(|verdict| verdict.clone_from(&whole));
            return Verdicts { whole, each };
        }
        other => unreachable!("a list of changes was answered with {other:?}"),
    };
    for (verdict, result) in open.zip(results) {
        *verdict = result.map_err(Failure::from);
    }
    Verdicts {
        whole: Ok(()),
        each,
    }
}

/// Says whether the cluster has a format level. A new cluster's first node may serve a moment before
/// its last registers and the level rises, so that is waited for.
pub(super) async fn await_level(cluster: &impl Cluster, level: u32) -> bool {
    let is_about_to_rise = |image: &Image| {
        image.format_level() < level && image.brokers().all(|it| it.profile.format_level >= level)
    };
    for _ in 0..MAX_LEVEL_PAUSES {
        if !is_about_to_rise(&cluster.image()) {
            break;
        }
        cluster.sleep(LEVEL_PAUSE).await;
    }
    cluster.image().format_level() >= level
}

/// Submits a command that has one verdict.
pub(super) async fn submit_one(cluster: &impl Cluster, command: Command) -> Verdict {
    match cluster.submit(command).await {
        Outcome::Done => Ok(()),
        Outcome::Refused(refusal) => Err(refusal.into()),
        other => unreachable!("a single change was answered with {other:?}"),
    }
}

/// The first item with each key, in order. As in Kafka, one whose key is repeated is refused.
pub(super) fn first_mentions<'a, T, K: Ord>(
    items: &'a [T],
    key: impl Fn(&'a T) -> K,
) -> impl Iterator<Item = (&'a T, Verdict)> {
    let mut mentions = BTreeMap::<K, usize>::new();
    for item in items {
        *mentions.entry(key(item)).or_default() += 1;
    }
    items.iter().filter_map(move |item| {
        let verdict = match mentions.remove(&key(item))? {
            1 => Ok(()),
            _ => Err(Failure::invalid_request(
                "The request names this more than once.",
            )),
        };
        Some((item, verdict))
    })
}

/// A name from a request, for a command. One that no topic can have goes no further, so a long
/// one is never copied.
pub(super) fn known_name(topic: &str) -> Result<String, Failure> {
    check_topic_name(topic).map_err(|_| Refusal::UnknownTopicName)?;
    Ok(topic.to_owned())
}

pub(super) fn partition_ref(topic: &str, partition: i32) -> Result<PartitionRef, Failure> {
    known_name(topic).map(|topic| PartitionRef { topic, partition })
}
