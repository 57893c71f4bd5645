//! What `dhara recover` says of a folder: what it holds, what is done to it, and what may be lost.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use dhara_replication::metadata::Image;
use serde::Serialize;

use super::survey::Survey;
use crate::text::{counted, listed, or_dash, plain};

/// The text names no more partitions or topics in one list. The JSON has them all.
const MAX_NAMED: usize = 10;

const LATER_METADATA: &str = "Later changes to topics, settings, users, ACLs and quotas. A right that \
    was taken away is back, and a retention that was raised is low again.";
const LATER_POSITIONS: &str = "Later group offsets and ends of transactions. A group may read records \
    again or stand beyond a log's end, and a transaction may stay open.";

#[derive(Serialize)]
pub(super) struct Report {
    folder: String,
    node: i32,
    cluster_id: Option<String>,
    /// Of the last change to the metadata that the folder has.
    term: u64,
    index: u64,
    /// The metadata is that which an earlier command, or a start that found damage, put aside.
    set_aside: bool,
    voters: Vec<i32>,
    nodes: Vec<i32>,
    damage: Vec<String>,
    /// Those with records here.
    partitions: Vec<Held>,
    /// Topics that a refounding makes or extends for logs that the metadata does not place here.
    adopted_topics: Vec<Adopted>,
    effects: Vec<String>,
    may_be_lost: Vec<String>,
    next_steps: Vec<String>,
    pub changed: bool,
}

#[derive(Serialize)]
struct Held {
    topic: String,
    partition: i32,
    end_offset: Option<i64>,
    /// By the folder's metadata. Unless they include this node, the log is kept and not served.
    replicas: Vec<i32>,
}

#[derive(Serialize)]
struct Adopted {
    topic: String,
    partitions: usize,
}

impl Report {
    pub fn of(survey: &Survey) -> Self {
        let (rescue, image) = (&survey.rescue, survey.rescue.image());
        let partitions = survey.logs.iter().map(|(key, log)| {
            let topic = image.topic_by_id(key.topic);
            let name = topic
                .map(|it| it.name.to_string())
                .or(log.topic_name.clone());
            let partition = topic.and_then(|it| it.partition(key.partition));
            Held {
                topic: name.unwrap_or_else(|| key.topic.to_string()),
                partition: key.partition,
                end_offset: log.end,
                replicas: partition.map_or(Vec::new(), |it| it.replicas.to_vec()),
            }
        });
        let mut partitions = Vec::from_iter(partitions);
        partitions.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        let (term, index) = rescue.position();
        Self {
            folder: survey.folder.path().to_string_lossy().into(),
            node: survey.folder.node,
            cluster_id: Some(image.cluster_id().to_owned()).filter(|id| !id.is_empty()),
            term,
            index,
            set_aside: rescue.is_aside(),
            voters: rescue.voters(),
            nodes: image.brokers().map(|it| it.profile.id).collect(),
            damage: (rescue.damage().iter().chain(&survey.log_damage).cloned()).collect(),
            partitions,
            adopted_topics: Vec::new(),
            effects: Vec::new(),
            may_be_lost: Vec::new(),
            next_steps: Vec::new(),
            changed: false,
        }
    }

    pub fn refounding(survey: &Survey, new: &Image) -> Self {
        let (mut report, old) = (Self::of(survey), survey.rescue.image());
        let node = report.node;
        let others = Vec::from_iter(report.nodes.iter().filter(|id| **id != node));
        let is_stray = |topic, partition| {
            let partition = old
                .topic_by_id(topic)
                .and_then(|it| it.partition(partition));
            partition.is_none_or(|it| !it.replicas.contains(&node))
        };
        let strays = (survey.logs.keys()).filter(|key| is_stray(key.topic, key.partition));
        let adopted = BTreeSet::from_iter(strays.map(|key| key.topic));
        let adopted = (new.topics().filter(|it| adopted.contains(&it.id))).map(|it| Adopted {
            topic: it.name.to_string(),
            partitions: it.partitions.len(),
        });
        report.adopted_topics = adopted.collect();

        let (mut effects, mut losses, mut steps) = (Vec::new(), Vec::new(), Vec::new());
        effects.push(format!(
            "Node {node} becomes the only voter. Leader epochs and producer ids leap beyond any that were in use."
        ));
        if !report.adopted_topics.is_empty() {
            effects.push(format!(
                "Records that the metadata does not place here are served again: {}. A topic that it \
                 lacks keeps them for ever, and may have had more partitions.",
                some(report.adopted_topics.iter().map(|it| {
                    format!("{} with {}", it.topic, counted(it.partitions, "partition"))
                }))
            ));
        }
        if report.cluster_id.is_none() {
            losses.push("The cluster's id. It gets a new one.".into());
        }
        if !survey.rescue.damage().is_empty() {
            losses.push(format!(
                "The changes to the metadata that the damage hit, {} or more. Check the topics, \
                 settings, users, ACLs and quotas.",
                survey.rescue.lost_entries().max(1)
            ));
        }
        losses.push(format!(
            "Whatever was decided after index {}. {LATER_METADATA}",
            report.index
        ));
        if !report.voters.is_empty() && !report.voters.contains(&node) {
            steps.push(format!("Put node {node} in --voters on every node."));
        }
        steps.push(format!("Start node {node} with its usual options."));
        if others.is_empty() {
            losses.push("If this folder is a copy, every record that was written since.".into());
        } else {
            effects.push(
                "No replica counts as complete. A partition has no leader until each of its replicas \
                 has joined or is unregistered, and then its best log leads."
                    .into(),
            );
            effects.push(
                "A node that still has the old metadata stops when it reaches this one.".into(),
            );
            losses.push(format!(
                "Records that only lost disks had, if no other replica returns. {}",
                exposure(old, node)
            ));
            losses.push(LATER_POSITIONS.into());
            steps.push(format!(
                "Of nodes {}, run `dhara recover rejoin` on each that has its folder, and start it. \
                 Start the rest with empty folders, or give them up with `dhara cluster unregister`.",
                listed(others)
            ));
        }
        (report.effects, report.may_be_lost, report.next_steps) = (effects, losses, steps);
        report
    }

    pub fn rejoining(survey: &Survey) -> Self {
        let mut report = Self::renouncing(survey);
        report.may_be_lost = vec![
            format!(
                "Whatever this metadata has and the refounded node's lacked. If that one was before \
                 term {}, index {}, stop it and refound from this folder instead.",
                report.term, report.index
            ),
            "Records here that a partition's leader lacks, if it was elected without this node."
                .into(),
        ];
        report
    }

    pub fn restoring(survey: &Survey) -> Self {
        let mut report = Self::renouncing(survey);
        if report.voters == [report.node] && report.nodes.len() <= 1 {
            report.effects = vec![format!(
                "Node {} goes on from this folder. Leader epochs and producer ids leap beyond any \
                 that were in use. If it has since become part of a cluster, it joins that.",
                report.node
            )];
            report.may_be_lost = vec![
                format!(
                    "If this folder is a copy, every record that was written since: {}.",
                    report.ends(|_| true)
                ),
                LATER_METADATA.into(),
                LATER_POSITIONS.into(),
            ];
            report.next_steps = vec![match survey.rescue.damage() {
                [] => format!("Start node {} with its usual options.", report.node),
                _ => "Run `dhara recover refound`, since the metadata is damaged.".into(),
            }];
            return report;
        }
        let is_only_copy = |it: &Held| it.replicas == [report.node];
        if report.partitions.iter().any(is_only_copy) {
            (report.may_be_lost).push(format!(
                "Records that were written since the copy, where it was the only replica: {}.",
                report.ends(is_only_copy)
            ));
        }
        report.may_be_lost.push(
            "Records that were written since the copy while no other replica was in sync, or whose \
             other replicas are lost too. The others have the rest."
                .into(),
        );
        report.next_steps.push(
            "If half of the voters or more are restored or empty, nobody can give it the metadata. \
             Then run `dhara recover refound` on the most recent folder."
                .into(),
        );
        report
    }

    fn renouncing(survey: &Survey) -> Self {
        let node = survey.folder.node;
        Self {
            effects: vec![
                format!(
                    "Node {node} gets new ids, and its metadata is set aside. It joins as a stranger, \
                     gets the metadata from the others, and then takes over any vote that it had."
                ),
                "Its replicas do not count as complete until they have caught up. They keep their \
                 records, and copy only what they lack."
                    .into(),
            ],
            next_steps: vec![format!(
                "Start node {node} with its usual options, and run `dhara cluster health --wait 24h`."
            )],
            ..Self::of(survey)
        }
    }

    pub fn note_salvage(&mut self, passed_over: &[String]) {
        self.damage.retain(|it| !passed_over.contains(it));
        self.damage.extend_from_slice(passed_over);
        (self.effects)
            .push("Every sound batch in the journals is written to its partition.".into());
        self.may_be_lost.insert(
            0,
            "Records that the damage hit, unless another replica has them. A log may end earlier than it did."
                .into(),
        );
    }

    /// What the operator is asked to agree to.
    pub fn warning(&self) -> String {
        let heading = format!("In {:?}:", self.folder);
        let text = section(&heading, &self.effects) + &section("May be lost:", &self.may_be_lost);
        (section("Damage:", &self.damage) + &text).trim().to_owned()
    }

    fn ends(&self, is_wanted: impl Fn(&Held) -> bool) -> String {
        let wanted = self.partitions.iter().filter(|it| is_wanted(it));
        some(wanted.map(|it| {
            format!(
                "{}-{} from offset {}",
                it.topic,
                it.partition,
                or_dash(it.end_offset)
            )
        }))
    }
}

/// What `node` alone would lack.
fn exposure(image: &Image, node: i32) -> String {
    let (mut absent, mut behind) = (Vec::new(), Vec::new());
    for topic in image.topics() {
        for (number, it) in topic.partitions.iter().enumerate() {
            let name = format!("{}-{number}", topic.name);
            if !it.replicas.contains(&node) {
                absent.push(name);
            } else if !it.is_whole(node) {
                behind.push(name);
            }
        }
    }
    format!(
        "Not on node {node}: {}. Out of sync there: {}. The rest may have fallen behind later.",
        some(absent.into_iter()),
        some(behind.into_iter())
    )
}

fn some(mut items: impl Iterator<Item = String>) -> String {
    let named = Vec::from_iter(items.by_ref().take(MAX_NAMED)).join(", ");
    match items.count() {
        0 if named.is_empty() => "none".into(),
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

fn section(heading: &str, lines: &[String]) -> String {
    let items = String::from_iter(lines.iter().map(|line| format!("- {}\n", plain(line))));
    match lines {
        [] => String::new(),
        _ => format!("\n{heading}\n{items}"),
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let aside = if self.set_aside { ", set aside" } else { "" };
        writeln!(f, "Folder\t{}", plain(&self.folder))?;
        writeln!(f, "Node\t{}", self.node)?;
        writeln!(
            f,
            "Cluster\t{}",
            or_dash(self.cluster_id.as_ref().map(plain))
        )?;
        writeln!(
            f,
            "Metadata\tterm {}, index {}{aside}",
            self.term, self.index
        )?;
        writeln!(f, "Voters\t{}", listed(&self.voters))?;
        writeln!(
            f,
            "Records\tin {}",
            counted(self.partitions.len(), "partition")
        )?;
        let strays = self
            .partitions
            .iter()
            .filter(|it| !it.replicas.contains(&self.node));
        let strays = strays.map(|it| format!("{}-{}", it.topic, it.partition));
        writeln!(f, "Not served\t{}", plain(&some(strays)))?;
        let heading = if self.changed {
            "Done:"
        } else {
            "Nothing was changed. The command would do this:"
        };
        f.write_str(&section("Damage:", &self.damage))?;
        f.write_str(&section(heading, &self.effects))?;
        f.write_str(&section("May be lost:", &self.may_be_lost))?;
        f.write_str(&section("Next:", &self.next_steps))
    }
}
