//! Each case spoils one thing on a well-tuned host, and reads the finding.

use std::time::Duration;

use super::Status::{Ok as Fine, Problem, Unknown};
use super::probe::{Speeds, Unprobed};
use super::*;
use crate::fake::Fake;
use crate::{Error, Limits, Profile};

const GOVERNOR: &str = "sys/devices/system/cpu/cpu3/cpufreq/scaling_governor";
const THP: &str = crate::host::HUGE_PAGES_SWITCH;
const IRQ_40: &str = "proc/irq/40/effective_affinity_list";
const IRQ_41: &str = "proc/irq/41/effective_affinity_list";
const SCHEDULER: &str = "sys/block/sda/queue/scheduler";
const CACHE: &str = "sys/block/sda/queue/write_cache";
const MOUNTS: &str = "proc/self/mountinfo";
const RESERVING: &str = "interrupt_cores = 1";
/// In place of a file's text.
const GONE: &str = "gone";

/// Two nodes, with CPUs 2, 3, 6 and 7 and both devices on the second.
fn tuned_host() -> Fake {
    let fake = Fake::new(2, 2);
    fake.data_disk("sda", 1);
    fake.card("eth0", 1, &[40, 41, 42]);
    for cpu in 0..8 {
        let path = format!("sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor");
        fake.write(&path, "performance");
    }
    for (path, text) in [
        (IRQ_40, "2"),
        (IRQ_41, "6"),
        ("proc/2/comm", "kthreadd"),
        (THP, "always [madvise] never"),
        ("proc/sys/fs/pipe-max-size", "1048576"),
        ("proc/sys/fs/pipe-user-pages-soft", "16384"),
        ("proc/sys/fs/pipe-user-pages-hard", "0"),
        ("proc/sys/net/ipv4/tcp_rmem", "4096\t131072\t6291456"),
        ("proc/sys/net/ipv4/tcp_wmem", "4096\t16384\t4194304"),
        ("proc/sys/net/ipv4/tcp_moderate_rcvbuf", "1"),
        ("proc/sys/net/core/somaxconn", "4096"),
        (SCHEDULER, "[none] mq-deadline"),
        (CACHE, "write back"),
    ] {
        fake.write(path, text);
    }
    fake
}

fn speeds(write_us: u64, bytes_per_second: f64) -> Result<Speeds, Unprobed> {
    Ok(Speeds {
        median_write: Duration::from_micros(write_us),
        slowest_write: Duration::from_millis(9),
        bytes_per_second,
    })
}

fn good_trials() -> Trials {
    Trials {
        limits: Limits {
            open_files: 65_536,
            memlock_bytes: 8 << 20,
        },
        io_uring: Ok(()),
        disk: speeds(150, 1e9),
    }
}

fn findings(fake: &Fake, profile: &str, trials: &Trials) -> Vec<Finding> {
    let (host, profile) = (fake.host(), Profile::parse("p.toml", profile).unwrap());
    let plan = profile.plan(&host, None).unwrap();
    let huge_pages = profile.huge_pages(&host, 1 << 30).unwrap();
    let readings = Readings::take(fake.tree(), &host, &plan);
    judge(&host, &plan, huge_pages, &readings, trials)
}

/// A problem is matched by its whole cure, and anything else by a part of its detail.
#[track_caller]
fn assert_finds(findings: &[Finding], check: &str, status: Status, words: &str) {
    let found = findings.iter().find(|it| it.check == check).expect(check);
    let fits = match &found.cure {
        Some(cure) => status == Problem && cure == words,
        None => found.detail.contains(words),
    };
    assert!(found.status == status && fits, "{words:?}: {found:#?}");
}

#[test]
fn a_tuned_host_passes_every_check() {
    for profile in ["", RESERVING, "pin = false"] {
        let findings = findings(&tuned_host(), profile, &good_trials());
        assert_eq!(findings.len(), 15);
        assert!(findings.iter().all(|it| it.status == Fine), "{findings:#?}");
    }
}

#[test]
fn what_a_host_hides_is_unknown_and_never_fine() {
    let trials = Trials {
        disk: Err(Unprobed::Untried("no".to_owned())),
        ..good_trials()
    };
    let mut findings = findings(&Fake::new(1, 1), "", &trials);
    findings.retain(|it| it.status != Unknown);
    let known: Vec<_> = findings.iter().map(|it| it.check).collect();
    assert_eq!(known, ["io_uring", "open_files", "locked_memory"]);
}

#[test]
fn each_bad_setting_gets_the_command_that_cures_it() {
    let spread = "echo 2 > /proc/irq/40/smp_affinity_list; echo 3 > /proc/irq/41/smp_affinity_list";
    let flush = "echo 'write back' > /sys/block/sda/queue/write_cache";
    let rotates = ("sys/block/sda/queue/rotational", "1");
    #[rustfmt::skip]
    let cases: &[(&str, &[(&str, &str)], _, _, _)] = &[
        ("", &[(GOVERNOR, "powersave")], "governor", Problem,
            "for cpu in 3; do echo performance > \
             /sys/devices/system/cpu/cpu$cpu/cpufreq/scaling_governor; done"),
        ("cpus = '0-2'", &[(GOVERNOR, "powersave")], "governor", Fine, "performance"),
        ("", &[(GOVERNOR, GONE)], "governor", Unknown, "CPU 3"),
        ("", &[(IRQ_41, "0")], "interrupts", Problem, spread),
        ("", &[(IRQ_41, "2")], "interrupts", Problem, spread),
        ("", &[(IRQ_41, "3")], "interrupts", Fine, "CPU 2-3"),
        (RESERVING, &[(IRQ_41, "3")], "interrupts", Problem,
            "echo 2 > /proc/irq/40/smp_affinity_list; echo 6 > /proc/irq/41/smp_affinity_list"),
        ("", &[(IRQ_40, GONE), (IRQ_41, GONE)], "interrupts", Unknown, "eth0"),
        ("", &[("proc/9/comm", "irqbalance")], "irqbalance", Fine, "running, and"),
        (RESERVING, &[("proc/9/comm", "irqbalance")], "irqbalance", Problem,
            "systemctl disable --now irqbalance"),
        ("", &[(THP, "always madvise [never]")], "huge_pages", Problem,
            "echo madvise > /sys/kernel/mm/transparent_hugepage/enabled"),
        ("huge_pages = false", &[(THP, "[never]")], "huge_pages", Fine, "as the profile asks"),
        ("", &[("proc/self/status", "THP_enabled:\t0")], "huge_pages", Problem, "THP_DISABLE"),
        ("", &[("proc/sys/fs/pipe-max-size", "65536"), ("proc/sys/fs/pipe-user-pages-hard", "9")],
            "pipes", Problem, "sysctl -w fs.pipe-max-size=1048576 fs.pipe-user-pages-hard=8192"),
        ("", &[("proc/sys/net/ipv4/tcp_wmem", "4096 16384 65536")], "socket_buffers", Problem,
            "sysctl -w net.ipv4.tcp_wmem='4096 16384 4194304'"),
        ("", &[("proc/sys/net/ipv4/tcp_rmem", "lots")], "socket_buffers", Unknown, "tcp_rmem"),
        ("", &[("proc/sys/net/core/somaxconn", "128")], "backlog", Problem,
            "sysctl -w net.core.somaxconn=4096"),
        ("", &[(SCHEDULER, "none [mq-deadline]")], "scheduler", Problem,
            "echo none > /sys/block/sda/queue/scheduler"),
        ("", &[(SCHEDULER, "none [mq-deadline]"), rotates], "scheduler", Fine, "mq-deadline"),
        ("", &[(SCHEDULER, "none [bfq]"), rotates], "scheduler", Problem,
            "echo mq-deadline > /sys/block/sda/queue/scheduler"),
        ("", &[(CACHE, "write through")], "write_cache", Fine, "no volatile cache"),
        ("", &[(CACHE, "write through"), ("sys/block/sda/queue/fua", "1")],
            "write_cache", Problem, flush),
        ("", &[(CACHE, "write through"),
               ("sys/block/sda/device/scsi_disk/0:0:0:0/cache_type", "write back")],
            "write_cache", Problem, flush),
        ("", &[(MOUNTS, "1 0 8:0 / /data rw - ext4 /dev/sda rw,nobarrier")], "file_system", Problem,
            "mount -o remount,barrier /data"),
        ("", &[(MOUNTS, "1 0 0:9 / /data rw - tmpfs tmpfs rw")], "file_system", Problem,
            "dhara serve --data-dir FOLDER_ON_A_LOCAL_SSD"),
        ("", &[(MOUNTS, "1 0 0:9 / / rw - overlay overlay rw")], "file_system", Unknown, "overlay"),
    ];
    for &(profile, files, check, status, words) in cases {
        let fake = tuned_host();
        for &(path, text) in files {
            match text {
                GONE => fake.remove(path),
                _ => fake.write(path, text),
            }
        }
        assert_finds(
            &findings(&fake, profile, &good_trials()),
            check,
            status,
            words,
        );
    }
}

#[test]
fn each_failed_trial_gets_the_command_that_cures_it() {
    type Spoil = fn(&mut Trials);
    let other_disk = "dhara serve --data-dir FOLDER_ON_A_LOCAL_SSD";
    #[rustfmt::skip]
    let cases: [(Spoil, _, _); 6] = [
        (|it| it.limits.open_files = 1024, "open_files",
            "ulimit -n 524288  # for a service: LimitNOFILE=524288"),
        (|it| it.limits.memlock_bytes = 64 << 10, "locked_memory",
            "ulimit -l unlimited  # for a service: LimitMEMLOCK=infinity"),
        (|it| it.io_uring = Err(Error::IoUring { cause: "off".into(), cure: "", command: Some("on") }),
            "io_uring", "on"),
        (|it| it.disk = speeds(8_000, 1e9), "durable_write", other_disk),
        (|it| it.disk = speeds(150, 5e7), "sequential_write", other_disk),
        (|it| it.disk = Err(Unprobed::Unfit("no O_DIRECT".into())), "durable_write", other_disk),
    ];
    let fake = tuned_host();
    for (spoil, check, cure) in cases {
        let mut trials = good_trials();
        spoil(&mut trials);
        assert_finds(&findings(&fake, "", &trials), check, Problem, cure);
    }
}

#[test]
fn a_name_stays_one_word_of_a_command() {
    let (fake, name) = (Fake::new(1, 1), "cciss!c0 'd0'; $x");
    fake.data_disk(name, 0);
    let path = format!("sys/block/{name}/queue/scheduler");
    fake.write(&path, "[bfq]");
    let mut findings = findings(&fake, "", &good_trials()).into_iter();
    let cure = findings.find_map(|it| it.cure).unwrap();
    let words = shlex::split(&cure).unwrap();
    assert_eq!(words, ["echo", "none", ">", &format!("/{path}")]);
}
