//! How long a large group takes to settle after one member joins, and after one leaves.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::flags::SettleArgs;
use super::member::{Protocol, Terms};
use super::roster::Roster;
use super::timings::Timings;
use crate::clock::Time;
use crate::driver::Switchboard;
use crate::venue::Venue;

/// How long a group must stay settled before the next change.
const REST: Duration = Duration::from_millis(300);

/// A third of the members' session timeout. A change can put off a heartbeat by one interval.
const LONGEST_HEARTBEAT: Duration = Duration::from_secs(15);

#[derive(Debug, Serialize)]
pub struct Report {
    protocol: Protocol,
    members: u32,
    partitions: u32,
    join_ms: Timings,
    leave_ms: Timings,
}

pub fn run(args: &SettleArgs) -> Result<Report> {
    ensure!(
        args.partitions > args.members,
        "every member needs a partition, the one that joins too: raise --partitions above --members"
    );
    ensure!(
        args.heartbeat <= LONGEST_HEARTBEAT,
        "the members' sessions would expire: lower --heartbeat to {LONGEST_HEARTBEAT:?} or less"
    );
    Venue::host(&args.group.venue, args.partitions, &[], |venue| {
        measure(venue, args)
    })
}

fn measure(venue: &Venue, args: &SettleArgs) -> Result<Report> {
    let terms = Terms {
        heartbeat: args.heartbeat,
        ..args.group.new_group(&venue.topic)
    };
    let residents = args.members as usize;
    let coordinator = venue.coordinator(&mut venue.target.connect_to_any()?, &terms.group)?;
    let mut board = venue.dial(&vec![coordinator; residents + 1])?;
    let mut roster = Roster::new(&terms, residents, args.seed, venue.clock.now());
    settle(&mut board, &mut roster).context("while the group was forming")?;

    let (mut joins, mut leaves) = (Vec::new(), Vec::new());
    for _ in 0..args.changes {
        for (times, change) in [(&mut joins, "joined"), (&mut leaves, "left")] {
            let changed_at = venue.clock.now();
            roster.change(changed_at)?;
            let settled_at =
                settle(&mut board, &mut roster).with_context(|| format!("after one {change}"))?;
            times.push(settled_at.since(changed_at));
        }
    }
    roster.disband(venue.clock.now());
    board.drive_to("every member to leave", &mut roster, |it, _| it.is_empty())?;
    Ok(Report {
        protocol: terms.protocol,
        members: args.members,
        partitions: args.partitions,
        join_ms: Timings::of(&joins).expect("--changes is at least 1"),
        leave_ms: Timings::of(&leaves).expect("--changes is at least 1"),
    })
}

/// Returns the moment at which the group settled, once it has rested and nothing is in flight.
fn settle(board: &mut Switchboard, roster: &mut Roster) -> Result<Time> {
    let has_rested = |roster: &Roster, now| roster.settled_at.is_some_and(|at| now >= at + REST);
    board
        .drive_to("the group to settle", roster, has_rested)
        .with_context(|| roster.describe())?;
    board.drain(roster)?;
    (roster.settled_at).context("the group rebalanced again, though no member had changed")
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (members, partitions) = (self.members, self.partitions);
        writeln!(f, "{members} members over {partitions} partitions settled")?;
        writeln!(f, "after a join   {}", self.join_ms)?;
        writeln!(f, "after a leave  {}", self.leave_ms)
    }
}
