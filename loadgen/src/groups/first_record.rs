//! The time from subscribing to a new group's first record.
//!
//! The clock starts before the consumer's first connection. Like the Java consumer, it opens one
//! to bootstrap, one to its coordinator and one to the partition's leader.

use std::fmt::{self, Display, Formatter};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use dhara_net::client::{Connection, LogEdge};
use serde::Serialize;

use super::flags::{FirstRecordArgs, GroupArgs};
use super::member::{Member, Protocol};
use super::timings::{Timings, milliseconds};
use crate::first_ack::first_ack;
use crate::topic::retry;
use crate::venue::Venue;

/// The longest sleep between two looks at whether the user has interrupted.
const NAP: Duration = Duration::from_millis(100);

#[derive(Debug, Serialize)]
pub struct Report {
    protocol: Protocol,
    /// On a fresh broker, this one waits for the offsets topic to be created.
    first_ms: f64,
    later_ms: Option<Timings>,
    /// Requests that were refused and sent again, over all groups.
    retries: u64,
}

struct Trial {
    time: Duration,
    retries: u64,
}

pub fn run(args: &FirstRecordArgs) -> Result<Report> {
    Venue::host(&args.group.venue, 1, &[], |venue| {
        let leader = &venue.topic.leaders[0].address;
        first_ack(
            leader,
            &venue.target.security,
            &venue.topic.name,
            venue.target.timeout,
        )?;
        let first = subscribe(venue, &args.group)?;
        // A broker may keep each group waiting for seconds, so they do not wait for each other.
        let later: Vec<Trial> = thread::scope(|scope| {
            let mut consumers = Vec::new();
            for _ in 0..args.groups {
                thread::sleep(args.spacing);
                venue.stops.check()?;
                consumers.push(
                    thread::Builder::new().spawn_scoped(scope, || subscribe(venue, &args.group))?,
                );
            }
            let trials = consumers
                .into_iter()
                .map(|it| it.join().expect("a panic aborts"));
            trials.collect::<Result<_>>()
        })?;
        Ok(Report {
            protocol: args.group.protocol,
            first_ms: milliseconds(first.time),
            later_ms: Timings::of(&Vec::from_iter(later.iter().map(|trial| trial.time))),
            retries: first.retries + later.iter().map(|trial| trial.retries).sum::<u64>(),
        })
    })
}

/// Reads one record as the only member of a new group, and leaves.
fn subscribe(venue: &Venue, args: &GroupArgs) -> Result<Trial> {
    let Venue { target, clock, .. } = venue;
    let mut member = Member::new(args.new_group(&venue.topic));
    let group = member.terms.group.clone();
    let started = clock.now();

    let mut bootstrap = target.connect_to_any()?;
    let topic = bootstrap.topic_metadata(&target.topic)?;
    let mut attempts = 0;
    let address = retry(target.timeout, || {
        attempts += 1;
        bootstrap.find_coordinator(&group)
    })?;
    let mut coordinator = target.connect(&address)?;
    member.join(clock.now(), &mut venue.random());
    converse(venue, &mut member, &mut coordinator, Member::is_consuming)?;
    let committed = coordinator.committed_offsets(&group, &topic.name, &[0])?;
    ensure!(committed == [None], "a new group has a committed offset");
    let mut leader = target.connect(&topic.leaders[0].address)?;
    let start = leader.list_offsets(&topic.name, &[0], LogEdge::Start)?[0];
    fetch(&mut leader, &topic.name, start)?;
    let trial = Trial {
        time: clock.now().since(started),
        retries: attempts - 1 + member.retries,
    };

    member.leave(clock.now());
    converse(venue, &mut member, &mut coordinator, |it| it.due.is_none())?;
    Ok(trial)
}

/// Sends the member's requests as they fall due, until it `is_done`.
fn converse(
    venue: &Venue,
    member: &mut Member,
    coordinator: &mut Connection,
    is_done: impl Fn(&Member) -> bool,
) -> Result<()> {
    let (clock, timeout) = (&venue.clock, venue.target.timeout);
    let deadline = clock.now() + timeout;
    while !is_done(member) {
        let now = clock.now();
        venue.stops.check()?;
        ensure!(
            now < deadline,
            "a group's only member could not get its partition, or leave, within {timeout:?}"
        );
        match member.due.filter(|&due| due > now) {
            Some(due) => thread::sleep(due.since(now).min(NAP)),
            None => {
                let answer = member.ask().call(coordinator)?;
                member.handle_answer(clock.now(), answer)?;
            }
        }
    }
    Ok(())
}

/// Fetches from partition 0, which must have a record at `offset`.
fn fetch(leader: &mut Connection, topic: &str, offset: i64) -> Result<()> {
    let bytes = leader.fetch(topic, 0, offset, 1 << 20)?.len();
    ensure!(bytes > 0, "{topic}-0 returned no record at offset {offset}");
    Ok(())
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "from subscribing to the first record")?;
        writeln!(f, "first group   {:.1} ms", self.first_ms)?;
        if let Some(later) = &self.later_ms {
            writeln!(f, "later groups  {later}")?;
        }
        writeln!(f, "retries       {}", self.retries)
    }
}
