//! Profiles take effect as `/proc` shows it, and `dhara tune` reports without changing anything.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use dhara_net::client::NewTopic;
use tempfile::TempDir;

use crate::broker::{Broker, command, eventually, proc_field, scratch};
use crate::traffic::{filler, write};

/// A scratch folder that holds a profile, and may come to hold a data folder.
struct Site {
    folder: TempDir,
    profile: String,
}

impl Site {
    fn new(profile_text: &str) -> Self {
        let folder = scratch();
        let profile = folder.path().join("profile.toml");
        fs::write(&profile, profile_text).unwrap();
        let profile = profile.to_str().unwrap().to_owned();
        Self { folder, profile }
    }

    fn data(&self) -> PathBuf {
        self.folder.path().join("new/data")
    }

    fn serve(&self, flags: &[&str]) -> Broker {
        let defaults = ["--profile", &self.profile, "--shards", "1"];
        Broker::start(&self.data(), &[&defaults, flags].concat())
    }

    fn tune(&self, action: &str, flags: &[&str]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dhara"));
        command.args(["tune", action, "--profile", &self.profile, "--data-dir"]);
        command.arg(self.data()).args(flags).output().unwrap()
    }

    fn plan(&self, flags: &[&str]) -> String {
        let output = self.tune("plan", &[&["--shards", "1"], flags].concat());
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn assert_untouched(&self) {
        assert_eq!(self.folder.path().read_dir().unwrap().count(), 1);
    }
}

/// The `/proc` folders of the broker's threads of that name, oldest first.
fn threads(broker: &Broker, name: &str) -> Vec<PathBuf> {
    let tasks = fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap();
    let mut tasks: Vec<_> = tasks.flatten().map(|task| task.path()).collect();
    tasks.retain(|task| status(task, "Name").as_deref() == Some(name));
    tasks
}

/// The shard's own thread, and not the helper that glommio starts under the same name.
fn first_shard(broker: &Broker) -> PathBuf {
    threads(broker, "shard-0").remove(0)
}

fn status(task: &Path, field: &str) -> Option<String> {
    proc_field(task.join("status"), field)
}

/// The policy of each mapping is the thread's own, as none has one of its own.
fn memory_policy(task: &Path) -> String {
    let maps = fs::read_to_string(task.join("numa_maps")).unwrap();
    maps.split(' ').nth(1).unwrap().to_owned()
}

/// Writes until the shard has io_uring workers, and gives the CPUs that each may run on.
fn workers_cpus(broker: &Broker) -> BTreeSet<String> {
    let mut connection = broker.connect();
    connection.create_topic(&NewTopic::new("t", 1)).unwrap();
    let shard = first_shard(broker);
    let name = format!("iou-wrk-{}", shard.file_name().unwrap().display());
    let mut cpus = BTreeSet::new();
    eventually("the shard has workers", || {
        write(&mut connection, ("t", 0), &filler(300_000));
        let workers = threads(broker, &name);
        cpus.extend((workers.iter()).filter_map(|it| status(it, "Cpus_allowed_list")));
        !cpus.is_empty()
    });
    cpus
}

/// The words of the table's row that starts with `name`, after that.
fn row<'a>(table: &'a str, name: &str) -> Vec<&'a str> {
    let row = table.lines().find_map(|line| line.strip_prefix(name));
    row.expect(table).split_whitespace().collect()
}

#[test]
fn a_shard_its_memory_and_its_workers_are_where_the_plan_says() {
    let host = dhara_tuning::Host::read().unwrap();
    let last = format!("cpus = {}", host.cpus.last().unwrap().id);
    for (profile, policy) in [
        (last.as_str(), Some("prefer")),
        ("numa_memory = 'bind'\nio_workers = 'node'", Some("bind")),
        ("numa_memory = 'off'", None),
    ] {
        let site = Site::new(profile);
        let table = site.plan(&[]);
        let [cpu, _, node, _, workers] = row(&table, "shard-0")[..] else {
            panic!("{table}")
        };
        let broker = site.serve(&[]);
        let shard = first_shard(&broker);
        assert_eq!(status(&shard, "Cpus_allowed_list").unwrap(), cpu);
        let policy = policy.map_or(memory_policy(Path::new("/proc/self")), |policy| {
            format!("{policy}:{node}")
        });
        assert_eq!(memory_policy(&shard), policy, "{profile}");
        assert_eq!(
            workers_cpus(&broker),
            [workers.to_owned()].into(),
            "{profile}"
        );
    }
}

#[test]
fn the_shared_profile_confines_nothing() {
    let site = Site::new("");
    let broker = site.serve(&["--profile", "shared"]);
    let (shard, ours) = (first_shard(&broker), Path::new("/proc/thread-self"));
    let cpus = status(ours, "Cpus_allowed_list").unwrap();
    assert_eq!(status(&shard, "Cpus_allowed_list").unwrap(), cpus);
    assert_eq!(memory_policy(&shard), memory_policy(ours));
    assert_eq!(workers_cpus(&broker), [cpus].into());
}

#[test]
fn an_idle_shard_sleeps_unless_the_profile_has_it_spin() {
    for (profile, state) in [
        ("", "S"),
        ("spin_us = 1000000", "R"),
        ("spin_us = 1000000\npin = false", "R"),
    ] {
        let site = Site::new(profile);
        let broker = site.serve(&[]);
        let shard = first_shard(&broker);
        eventually(
            &format!("{profile:?} keeps the shard in state {state}"),
            || {
                drop(broker.connect());
                (0..20).all(|_| {
                    std::thread::sleep(Duration::from_millis(10));
                    status(&shard, "State").unwrap().starts_with(state)
                })
            },
        );
    }
}

#[test]
fn huge_pages_are_had_only_when_wanted_and_affordable() {
    for (profile, memory, outcomes) in [
        ("", "1GiB", &["on", "denied"][..]),
        ("", "256MiB", &["too_little_memory"]),
        ("huge_pages = false", "1 gb", &["off"]),
    ] {
        let (site, flags) = (Site::new(profile), ["--memory", memory]);
        let plan = site.plan(&[flags[0], flags[1], "--json"]);
        let planned = row(&plan, r#"  "huge_pages":"#)[0].trim_matches(['"', ',']);
        assert!(outcomes.contains(&planned), "{plan}");
        let enabled = status(&first_shard(&site.serve(&flags)), "THP_enabled");
        assert_eq!(
            enabled.unwrap() == "1",
            planned == "on",
            "{profile} {memory}"
        );
    }
}

/// Has `set_mempolicy` fail in the child, as Docker's default filter does.
#[expect(unsafe_code, reason = "the filter must be set between fork and exec")]
fn forbid_memory_policies(command: &mut Command) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, jf, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 1, libc::SYS_set_mempolicy as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let install = move || {
        rustix::thread::set_no_new_privs(true)?;
        let program = libc::sock_fprog {
            len: steps.len() as u16,
            filter: steps.as_mut_ptr(),
        };
        let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
        // SAFETY: the kernel copies the program, which outlives the call.
        match unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // SAFETY: `install` makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(install) };
}

#[test]
fn a_container_without_memory_policies_stops_only_a_profile_that_binds() {
    let site = Site::new("numa_memory = 'bind'");
    for (profile, words) in [
        ("throughput", "listening on"),
        (&site.profile, "Allow set_mempolicy"),
    ] {
        let mut command = command(&site.data(), &["--profile", profile]);
        forbid_memory_policies(&mut command);
        let mut child = command.spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        let is_outcome = |line: &String| line.contains("listening") || line.starts_with("dhara:");
        let outcome = log.by_ref().map_while(Result::ok).find(is_outcome);
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(
            outcome.as_ref().is_some_and(|it| it.contains(words)),
            "{outcome:?}"
        );
    }
}

#[test]
fn the_plan_follows_the_brokers_file_and_creates_nothing() {
    let (site, elsewhere) = (Site::new("\u{feff}pin = false\r\n"), scratch());
    let config = elsewhere.path().join("dhara.toml");
    fs::write(&config, "shards = 3\nmemory = '1 gb'\nnum.partitions = 8").unwrap();
    let flags = ["--config", config.to_str().unwrap()];
    let table = String::from_utf8(site.tune("plan", &flags).stdout).unwrap();
    let rows: Vec<_> = table
        .lines()
        .filter(|it| it.starts_with("shard-"))
        .collect();
    assert!(rows.len() == 3 && rows[2].contains("any"), "{table}");
    let json = site.plan(&[flags[0], flags[1], "--json"]);
    assert!(json.contains(r#""memory_bytes": 1000000000,"#), "{json}");
    assert_eq!(json.matches(r#""cpu": null"#).count(), 2, "{json}");
    site.assert_untouched();
}

#[test]
fn the_plan_refuses_what_serve_would() {
    for (profile, flags, words) in [
        (
            "\nspin = 5",
            &[][..],
            "line 2: there is no setting `spin`; did you mean",
        ),
        (
            "cpus = [1023]",
            &[],
            "line 1: this process may not use CPU 1023; choose",
        ),
        (
            "huge_pages = true",
            &["--memory", "256MiB"],
            "line 1: huge pages would be off",
        ),
        (
            "",
            &["--memory", "64MiB", "--shards", "8"],
            "too little for 8 shard",
        ),
    ] {
        let output = Site::new(profile).tune("plan", flags);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(error.contains(words), "{error}");
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    }
}

#[test]
fn the_check_probes_the_disk_leaves_nothing_and_exits_by_its_findings() {
    let site = Site::new("");
    let output = site.tune("check", &["--json"]);
    let json = String::from_utf8(output.stdout).unwrap();
    let problems = json.matches(r#""status": "problem""#).count();
    assert!(
        json.contains(&format!(r#""problems": {problems},"#)),
        "{json}"
    );
    assert_eq!(output.status.code(), Some(if problems > 0 { 3 } else { 0 }));
    for words in [
        "with every operation",
        "ms at the median",
        "MB/s, 1 MiB at a time",
    ] {
        assert!(json.contains(words), "{json}");
    }
    site.assert_untouched();
}

#[test]
fn a_low_limit_is_a_problem_that_comes_with_its_cure() {
    let folder = scratch();
    let output = Command::new("sh")
        .args(["-c", "ulimit -n 512 && exec \"$0\" tune check"])
        .arg(env!("CARGO_BIN_EXE_dhara"))
        .current_dir(&folder)
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("\n# open_files\nulimit -n "), "{text}");
    assert_eq!(output.status.code(), Some(3));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
