//! `dhara group seek`.

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args};
use serde_json::json;

use super::check_empty;
use crate::cli::output::Table;
use crate::cli::remote::{Offsets, Place, Remote, START};
use crate::cli::terminal::Consent;
use crate::text::{counted, or_dash, plain};

pub(super) const NOTES: &str = "\
The group must have no members. With --topic, it need not exist yet.

Examples:
  dhara group seek billing --offset start                  # it reads everything again
  dhara group seek billing --offset end --dry-run
  dhara group seek billing --topic orders --partition 2 --offset 5000
  dhara group seek billing --time 2026-03-01T09:30:00Z";

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("place").required(true))]
pub(in crate::cli) struct Seek {
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    group: String,
    /// start, end, an offset, or -N for N before the end. A partition that lacks it gets its nearest
    #[arg(short, long, group = "place", allow_negative_numbers = true, value_parser = Place::parse_offset)]
    offset: Option<Place>,
    /// The first record of this time or later, such as 2026-03-01T09:30:00Z or '2h ago'
    #[arg(short, long, group = "place", value_parser = Place::parse_time)]
    time: Option<Place>,
    /// [default: those in which the group has offsets]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    topic: Vec<String>,
    /// [default: all]
    #[arg(
        short,
        long,
        value_name = "N,...",
        value_delimiter = ',',
        requires = "topic"
    )]
    partition: Vec<i32>,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Seek {
    /// The group's offsets as they are and as they are to be, and where those partitions start.
    fn plan(&self, remote: &mut Remote) -> Result<[Offsets; 3]> {
        let is_new = !self.topic.is_empty() && !remote.group_ids()?.contains_key(&self.group);
        let group = (!is_new).then(|| remote.group(&self.group)).transpose()?;
        group.as_ref().map_or(Ok(()), check_empty)?;
        let old = group.map(|it| it.offsets).unwrap_or_default();
        let (mut new, mut starts) = (Offsets::new(), Offsets::new());
        let place = self.offset.or(self.time).expect("one is required");
        for name in (self.topic.iter()).chain(old.keys().filter(|_| self.topic.is_empty())) {
            let topic = remote.topic(name)?;
            let partitions = topic.choose(&self.partition)?;
            starts.insert(name.clone(), remote.offsets(&topic, &partitions, START)?);
            new.insert(name.clone(), place.find(remote, &topic, &partitions)?);
        }
        ensure!(
            !new.is_empty(),
            "group {:?} has no offsets. Name a --topic",
            self.group
        );
        Ok([old, new, starts])
    }

    pub fn run(self, remote: &mut Remote) -> Result<()> {
        let (id, [old, new, starts]) = (&self.group, remote.patiently(|remote| self.plan(remote))?);
        let mut table = Table::new(&["TOPIC", "PARTITION", "FROM", "TO"]);
        let mut rows = Vec::new();
        let (mut again, mut skipped) = (0, 0);
        for (topic, partitions) in &new {
            for (partition, to) in partitions {
                let from = old.get(topic).and_then(|it| it.get(partition));
                let forward = to - starts[topic][partition].max(from.copied().unwrap_or(0));
                (again, skipped) = (again + (-forward).max(0), skipped + forward.max(0));
                table.row(&[topic, partition, &or_dash(from), to]);
                rows.push(
                    json!({ "topic": topic, "partition": partition, "from": from, "to": to }),
                );
            }
        }
        let effect = format!(
            "read {} again and skip {skipped}",
            counted(again as usize, "offset")
        );
        if !self.dry_run {
            if again + skipped > 0 && !old.is_empty() {
                (self.consent).ask(format_args!(
                    "Group {id:?} will lose its place: it will {effect}."
                ))?;
            }
            remote.patiently(|remote| {
                let coordinator = remote.any()?.find_coordinator(id)?;
                remote.commit((&coordinator, id), ("", -1), &new)
            })?;
        }
        let verb = if self.dry_run { "would" } else { "will" };
        remote.output.say(
            format_args!("{table}\nGroup {} {verb} {effect}.", plain(id)),
            &json!({ "group": id, "moved": !self.dry_run, "partitions": rows }),
        )
    }
}
