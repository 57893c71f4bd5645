//! The CPUs' clock speed, and which of them the network card interrupts.

use std::collections::{BTreeMap, BTreeSet};

use super::readings::Interrupts;
use super::{Check, Finding, write_command};
use crate::{Card, Plan, cpu_list};

pub(super) fn governor(governors: &BTreeMap<usize, Option<String>>) -> Finding {
    let check = Check("governor");
    let known = (governors.iter()).filter_map(|(&cpu, it)| Some((cpu, it.as_deref()?)));
    let slow: BTreeMap<_, _> = known.filter(|&(_, it)| it != "performance").collect();
    if let Some(name) = slow.values().next() {
        let (list, words) = (cpu_list::format(slow.keys().copied()), spaced(slow.keys()));
        return check.problem(
            format!("{name} on CPU {list} lowers the clock between requests"),
            format!(
                "for cpu in {words}; do echo performance > \
                 /sys/devices/system/cpu/cpu$cpu/cpufreq/scaling_governor; done"
            ),
        );
    }
    let hidden = governors.iter().filter(|(_, it)| it.is_none());
    match cpu_list::format(hidden.map(|(&cpu, _)| cpu)).as_str() {
        "" => check.ok("performance, on every shard's CPU"),
        list => check.unknown(format!(
            "CPU {list} shows none, as in most virtual machines"
        )),
    }
}

fn spaced<'a>(numbers: impl Iterator<Item = &'a usize>) -> String {
    numbers.map(usize::to_string).collect::<Vec<_>>().join(" ")
}

pub(super) fn interrupts(card: Option<&Card>, plan: &Plan, seen: &Interrupts) -> Finding {
    let check = Check("interrupts");
    let Some(Card { name, queues, .. }) = card else {
        return check.unknown("no interface has the listen address or a default route");
    };
    let (wanted, place) = match plan.interrupts.is_empty() {
        true => (&seen.near_cpus, "the card's NUMA node"),
        false => (&plan.interrupts, "the cores left for interrupts"),
    };
    if seen.targets.is_empty() || wanted.is_empty() {
        return check.unknown(format!("the interrupts of {name} cannot be seen from here"));
    }
    let used: BTreeSet<usize> = seen.targets.values().flatten().copied().collect();
    let detail = format!("{name} interrupts CPU {}", cpu_list::format(used.clone()));
    let fault = if !used.is_subset(wanted) {
        format!("not only {place} ({})", cpu_list::format(wanted.clone()))
    } else if used.len() == 1 && *queues > 1 && wanted.len() > 1 && plan.interrupts.is_empty() {
        format!("for all of its {queues} queues")
    } else {
        return check.ok(detail);
    };
    // One CPU each: given several, most interrupt controllers deliver to the first.
    let moves = (seen.targets.keys().zip(wanted.iter().cycle())).map(|(irq, cpu)| {
        let path = format!("/proc/irq/{irq}/smp_affinity_list");
        write_command(&cpu.to_string(), &path)
    });
    let cure = moves.collect::<Vec<_>>().join("; ");
    check.problem(format!("{detail}, {fault}"), cure)
}

pub(super) fn irqbalance(plan: &Plan, is_running: Option<bool>) -> Finding {
    let check = Check("irqbalance");
    match is_running {
        None => check.unknown("the host's processes cannot be seen from here"),
        Some(false) => check.ok("not running"),
        Some(true) if plan.interrupts.is_empty() => {
            check.ok("running, and the profile leaves no cores for interrupts")
        }
        Some(true) => check.problem(
            "running, so it will move interrupts off the cores left for them",
            "systemctl disable --now irqbalance",
        ),
    }
}
