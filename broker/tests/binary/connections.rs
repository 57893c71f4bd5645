//! The limits on connections, and who gives way when they are reached.

use dhara_net::client::{Connection, Resource};

use crate::access_requests::{Guarded, PASSWORD, connect, scram};
use crate::broker::{Broker, PATIENCE, eventually, scratch};
use crate::requests::*;

#[test]
fn an_address_has_only_so_many_and_that_can_change_live() {
    let (_folder, broker, mut client) = start(&["--set=max.connections.per.ip=2"]);
    let try_connect = || Connection::connect(&broker.address, PATIENCE);
    let second = broker.connect();
    assert!(is_closed(try_connect()));
    broker.await_line("refused a connection from 127.0.0.1: it has 2 open");
    drop(second);
    let mut kept = Vec::new();
    eventually("its place is free", || {
        try_connect().map(|it| kept.push(it)).is_ok()
    });
    (client.alter_setting(
        Resource::Node(1),
        "max.connections.per.ip.overrides",
        Some("[::1]:1,127.0.0.1:3"),
    ))
    .unwrap();
    kept.push(broker.connect());
    assert!(is_closed(try_connect()));
}

#[test]
fn connections_that_never_log_in_lock_nobody_out() {
    let mut guarded = Guarded::start(&[
        "--set=max.connections=60",
        "--set=connection.login.timeout.ms=600000",
    ]);
    guarded.admin.nodes().unwrap();
    let hold = |_| send_raw_to(&guarded.address, &[0, 0, 0, 9, 0]);
    let mut crowd = Vec::from_iter((0..200).map(hold));
    // On a host that stalls, this client can itself fall silent for too long.
    eventually("a login", || {
        connect(&guarded.address, scram("admin", PASSWORD)).is_ok()
    });
    assert_eq!(read_until_closed(crowd.remove(0)), b"");
    guarded.admin.nodes().unwrap();
}

#[test]
fn a_node_that_anyone_on_the_network_could_use_says_so() {
    let folder = scratch();
    for (listen, is_open) in [
        ("0.0.0.0:0", true),
        ("127.0.0.1:0", false),
        ("SASL_PLAINTEXT://:0", false),
    ] {
        let broker = Broker::spawn(folder.path(), &["--listen", listen]);
        let mut lines = std::iter::repeat_with(|| broker.await_line(""))
            .take_while(|it| !it.contains("listening on"));
        assert_eq!(
            lines.any(|line| line.contains("open to the network without authentication")),
            is_open,
            "{listen}"
        );
    }
}
