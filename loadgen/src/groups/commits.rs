//! The rate of offset commits over many groups.
//!
//! Measurement runs from the end of the warm-up to the last reply. Then the members leave, and
//! every group must hold the last offset that was acknowledged to it.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use anyhow::{Context, Result};
use serde::Serialize;

use super::committers::Committers;
use super::flags::CommitsArgs;
use super::member::Protocol;
use crate::cpu::{CpuSample, CpuUsage};
use crate::report::Percentiles;
use crate::venue::Venue;

#[derive(Debug, Serialize)]
pub struct Report {
    protocol: Protocol,
    groups: u32,
    partitions: u32,
    requests: u64,
    requests_per_second: f64,
    latency_ms: Percentiles,
    cpu: CpuUsage,
    generator_saturated: bool,
    pub warnings: Vec<String>,
}

pub fn run(args: &CommitsArgs) -> Result<Report> {
    Venue::host(&args.group.venue, args.partitions, &[], |venue| {
        measure(venue, args)
    })
}

fn measure(venue: &Venue, args: &CommitsArgs) -> Result<Report> {
    let clock = &venue.clock;
    let groups = Vec::from_iter((0..args.groups).map(|_| args.group.new_group(&venue.topic)));
    let mut bootstrap = venue.target.connect_to_any()?;
    let coordinators = (groups.iter())
        .map(|terms| venue.coordinator(&mut bootstrap, &terms.group))
        .collect::<Result<Vec<_>>>()?;
    let mut board = venue.dial(&coordinators)?;
    let mut all = Committers::new(groups, clock.now(), &mut venue.random());
    board.drive_to("every member to be assigned", &mut all, |all, _| {
        all.groups.iter().all(|group| group.member.is_consuming())
    })?;

    all.is_committing = true;
    board.drive_until(clock.now() + args.warm_up, &mut all)?;
    all.latency.0.reset();
    let start = CpuSample::take();
    board.drive_until(clock.now() + args.duration, &mut all)?;
    board.drain(&mut all)?;
    let cpu = CpuSample::take().since(&start);

    all.is_committing = false;
    for group in &mut all.groups {
        group.member.leave(clock.now());
    }
    board.drive_to("every member to leave", &mut all, |all, _| {
        all.groups.iter().all(|group| group.member.due.is_none())
    })?;
    verify(venue, &all, &coordinators)?;

    let requests = all.latency.0.len();
    Ok(Report {
        protocol: args.group.protocol,
        groups: args.groups,
        partitions: args.partitions,
        requests,
        requests_per_second: requests as f64 / cpu.wall_seconds,
        latency_ms: Percentiles::of(&all.latency)
            .context("nothing was measured: no commit was answered after the warm-up")?,
        cpu,
        generator_saturated: cpu.is_generator_saturated(),
        warnings: Vec::from_iter(cpu.saturation_warning()),
    })
}

fn verify(venue: &Venue, all: &Committers, coordinators: &[String]) -> Result<()> {
    let partitions = Vec::from_iter(0..venue.topic.partition_count() as i32);
    let mut by_coordinator = BTreeMap::<_, Vec<_>>::new();
    for (group, address) in all.groups.iter().zip(coordinators) {
        by_coordinator.entry(address).or_default().push(group);
    }
    for (address, groups) in by_coordinator {
        let mut connection = venue.target.connect(address)?;
        for group in groups {
            let terms = &group.member.terms;
            group.verify(&connection.committed_offsets(
                &terms.group,
                &terms.topic,
                &partitions,
            )?)?;
        }
    }
    Ok(())
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (requests, groups, rate) = (self.requests, self.groups, self.requests_per_second);
        writeln!(
            f,
            "{requests} commits over {groups} groups: {rate:.0} a second"
        )?;
        writeln!(f, "latency    {}", self.latency_ms)?;
        write!(f, "{}", self.cpu)
    }
}
