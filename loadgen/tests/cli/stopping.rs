//! Ending a run from outside.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::broker::{Cluster, Conduct};
use super::stored_records;

/// A run that measures until its input closes. `signals` is a flag of `env`.
fn measuring(cluster: &Cluster, signals: &str, flags: &[&str]) -> Child {
    let mut generator = Command::new("env")
        .args([signals, env!("CARGO_BIN_EXE_dhara-loadgen")])
        .args("run --workload single --warm-up 0s --until-eof --json".split(' '))
        .args(["--bootstrap", &cluster.address()])
        .args(flags)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut notices = BufReader::new(generator.stderr.as_mut().unwrap()).lines();
    assert!(notices.next().unwrap().unwrap().starts_with("measuring"));
    generator
}

fn send(generator: &Child, signal: Signal) {
    kill_process(Pid::from_child(generator), signal).unwrap();
}

#[test]
fn closing_standard_input_ends_a_run_in_good_order_and_under_nohup_a_hang_up_does_not() {
    let cluster = Cluster::start(Conduct::Serve);
    let generator = measuring(&cluster, "--ignore-signal=HUP", &["--keep-topic"]);
    send(&generator, Signal::HUP);
    let output = generator.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["produce"]["records"], stored_records(&cluster));
}

#[test]
fn a_signal_fails_the_run_and_leaves_no_topic() {
    for signals in [&[Signal::INT][..], &[Signal::TERM], &[Signal::HUP; 2]] {
        let cluster = Cluster::start(Conduct::Serve);
        let mut generator = measuring(&cluster, "--default-signal", &[]);
        let _open = generator.stdin.take();
        // As when a terminal closes.
        drop(generator.stderr.take());
        // While this is held the cluster answers nothing, so the run cannot end between signals.
        let state = cluster.state();
        signals.iter().for_each(|&signal| send(&generator, signal));
        drop(state);
        let status = generator.wait_with_output().unwrap().status;
        assert!(status.code() > Some(0), "{signals:?}: {status}");
        assert!(cluster.state().partitions.is_empty(), "{signals:?}");
    }
}
