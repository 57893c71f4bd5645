//! `dhara consume`. In a group, an offset is committed only after its record has been printed.

mod member;
mod printer;
mod reader;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use self::member::Member;
use self::printer::{Look, Printer};
use self::reader::Reader;
use super::remote::{Options, Place, Remote};
use super::terminal::Interruption;

/// Between the heartbeats of a member that has no partitions.
const IDLE_PAUSE: Duration = Duration::from_millis(100);

pub(super) const NOTES: &str = "\
On a terminal, bytes that are not plain text are shown as escapes. In a pipe they are left as they are.

Examples:
  dhara consume orders                          # from the start, and then as they come
  dhara consume orders --exit | wc -l
  dhara consume orders --offset -10 --details   # the last ten of each partition
  dhara consume orders --time '15m ago' --json
  dhara consume orders --group billing --count 100
  dhara consume images --count 1 --delimiter '' >logo.png";

#[derive(Debug, Args)]
pub(super) struct Consume {
    /// The topic to read
    topic: String,
    /// Where to begin in each partition: start, end, an offset, or -N for N before the end [default: start]
    #[arg(short, long, allow_negative_numbers = true, value_parser = Place::parse_offset)]
    offset: Option<Place>,
    /// Begin at the first record of this time or later, such as 2026-03-01T09:30:00Z or '2h ago'
    #[arg(short, long, conflicts_with = "offset", value_parser = Place::parse_time)]
    time: Option<Place>,
    /// [default: all]
    #[arg(short, long, value_name = "N,...", value_delimiter = ',')]
    partition: Vec<i32>,
    /// Share the partitions with this group, and begin at its offsets where it has any
    #[arg(short, long, value_name = "ID", conflicts_with = "partition")]
    group: Option<String>,
    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// Stop at what was the end of each partition when its reading began
    #[arg(short, long)]
    exit: bool,
    /// Also print the records of aborted and open transactions
    #[arg(long)]
    uncommitted: bool,
    #[command(flatten)]
    look: Look,
    #[command(flatten)]
    options: Options,
}

impl Consume {
    pub fn run(self) -> Result<ExitCode> {
        let mut printer = Printer::new(self.look, self.options.json, &self.topic, self.count);
        let remote = &mut self.options.remote()?;
        let topic = remote.patiently(|remote| remote.topic(&self.topic))?;
        let (partitions, interruption) = (topic.choose(&self.partition)?, Interruption::catch()?);
        let mut member = self.group.map(|group| Member::new(group, &topic));
        let place = self.offset.or(self.time).unwrap_or(Place::Start);
        let mut reader = Reader::new(topic, place, self.exit, !self.uncommitted);
        if member.is_none() {
            remote.patiently(|remote| reader.add(remote, &partitions, &BTreeMap::new()))?;
            reader.takes_new_partitions = self.partition.is_empty() && !self.exit;
        }
        let mut follow = || {
            while !interruption.has_come() && !printer.is_done() {
                let turn = |remote: &mut Remote| match interruption.has_come() {
                    true => Ok(ControlFlow::Break(())),
                    false => turn(remote, &mut reader, member.as_mut(), &mut printer),
                };
                if remote.patiently(turn)?.is_break() {
                    break;
                }
            }
            anyhow::Ok(())
        };
        let followed = follow();
        let left = member.map_or(Ok(()), |member| {
            member.leave(remote, followed.is_ok().then_some(&reader))
        });
        followed.and(left).map(|()| interruption.status())
    }
}

fn turn(
    remote: &mut Remote,
    reader: &mut Reader,
    member: Option<&mut Member>,
    printer: &mut Printer,
) -> Result<ControlFlow<()>> {
    let is_settled = member.map_or(Ok(true), |member| member.keep_up(remote, reader))?;
    if is_settled && reader.has_reached_its_ends() {
        return Ok(ControlFlow::Break(()));
    }
    if reader.is_idle() {
        std::thread::sleep(IDLE_PAUSE);
    }
    let read = reader.read(remote, printer);
    printer.flush()?;
    read.map(ControlFlow::Continue)
}
