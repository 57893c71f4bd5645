//! Listeners with TLS: their data, their clients' certificates, and their own.

use std::io::Write;

use dhara_net::client::{Connection, Security};
use kafka_protocol::messages::MetadataRequest;
use rustix::process::Signal;

use crate::broker::{Broker, PATIENCE, scratch};
use crate::pki::Authority;
use crate::requests::*;

const HOST: &str = "127.0.0.1";
const LISTEN: [&str; 2] = ["--listen", "SSL://127.0.0.1:0"];

fn connect(broker: &Broker, security: &Security) -> Result<Connection, dhara_net::client::Error> {
    Connection::connect_with(&broker.address, security, PATIENCE)
}

#[test]
fn records_cross_whole_and_each_listener_gives_out_its_own_address() {
    let (folder, authority) = (scratch(), Authority::new());
    let certificate = authority.issue("broker", HOST);
    let more = [
        "--listen",
        "127.0.0.1:0",
        "--advertise",
        "inside:1",
        "--tls-cert",
        &certificate,
    ];
    let mut broker = Broker::spawn(folder.path(), &[&LISTEN[..], &more].concat());
    let inside = broker.await_address("also takes clients on ");
    broker.address = broker.await_address("listening on ");
    let mut client = connect(&broker, &authority.client(None)).unwrap();
    let mut insider = Connection::connect(&inside, PATIENCE).unwrap();
    assert_eq!(client.nodes().unwrap().1[0].address, broker.address);
    assert_eq!(
        insider.call(&MetadataRequest::default()).unwrap().brokers[0].host,
        *"inside"
    );

    let topic = Topic::create(&mut client, 1, &[("segment.bytes", "1048576")]);
    let batches = [900_000, 100, 17_000, 900_000, 1500, 900_000].map(sized);
    let sent = batches
        .each_ref()
        .map(|batch| client.send(&topic.produce(&[(0, batch)]), BY_ID).unwrap());
    for (offset, id) in (0..).zip(sent) {
        let reply = client
            .receive::<kafka_protocol::messages::ProduceRequest>(BY_ID, id)
            .unwrap();
        assert_eq!(written(&produced(reply)), Ok(offset));
    }
    // Plain text costs only its own connection.
    read_until_closed(send_raw(&broker, &raw_request(18, 0, b"", b"")));
    broker.await_line("TLS failed: the other end does not speak it");
    for (offset, batch) in (0..).zip(&batches) {
        let found = topic.read(&mut client, 0, offset).records.unwrap();
        assert!(found[16..batch.len()] == batch[16..], "{offset}");
    }
    assert_eq!(broker.counters(2)["spliced_bytes"], 0);
}

#[test]
fn a_client_that_stalls_while_it_holds_memory_is_closed_for_those_that_wait() {
    let (folder, authority) = (scratch(), Authority::new());
    let more = [
        "--tls-cert",
        &authority.issue("broker", HOST),
        "--memory",
        "64MiB",
        "--shards",
        "1",
    ];
    let broker = Broker::start(folder.path(), &[&LISTEN[..], &more].concat());
    // The headers of small records make up for the missing end, so the frame seems to have arrived.
    let stall = |_| {
        let mut stream = connect(&broker, &authority.client(None))
            .unwrap()
            .into_transport();
        let frame = framed(&[0; 1 << 20]);
        (frame[..1 << 20].chunks(1000)).for_each(|piece| stream.write_all(piece).unwrap());
        stream.flush().map(|()| stream).unwrap()
    };
    let _stalled = Vec::from_iter((0..4).map(stall));
    broker.await_line("stalled in the middle");
    connect(&broker, &authority.client(None))
        .unwrap()
        .nodes()
        .unwrap();
}

#[test]
fn a_clients_certificate_names_its_principal() {
    let (ours, other) = (Authority::new(), Authority::new());
    let [own, root, ann] = ["broker", "root", "ann"].map(|name| ours.issue(name, HOST));
    let forged = other.issue("root", HOST);
    for (demand, admits_nameless) in [("required", false), ("requested", true)] {
        let (folder, ca, demand) = (
            scratch(),
            ours.file(),
            format!("--set=ssl.client.auth={demand}"),
        );
        let more = [
            "--tls-cert",
            &own,
            "--tls-client-ca",
            &ca,
            &demand,
            "--authorize",
            "--set=super.users=User:CN=root",
        ];
        let broker = Broker::start(folder.path(), &[&LISTEN[..], &more].concat());
        let is_super = |file| {
            connect(&broker, &ours.client(file))
                .ok()
                .map(|mut it| it.quorum().is_ok())
        };
        assert_eq!(is_super(Some(&root)), Some(true));
        assert_eq!(is_super(Some(&ann)), Some(false));
        assert_eq!(is_super(Some(&forged)), None);
        assert_eq!(is_super(None), admits_nameless.then_some(false));
    }
}

#[test]
fn a_certificate_reloads_and_a_failed_reload_keeps_the_old_one() {
    let (folder, old, new) = (scratch(), Authority::new(), Authority::new());
    let path = old.issue("broker", HOST);
    let broker = Broker::start(
        folder.path(),
        &[&LISTEN[..], &["--tls-cert", &path]].concat(),
    );
    let mut lasting = connect(&broker, &old.client(None)).unwrap();
    for (bad, expected) in [
        (new.issue_until("a", HOST, 2001), "expired at 2001"),
        (new.issue("b", "elsewhere"), "does not name 127.0.0.1"),
    ] {
        std::fs::rename(bad, &path).unwrap();
        assert!(broker.await_line(expected).contains(&path));
        connect(&broker, &old.client(None)).unwrap();
    }
    std::fs::rename(new.issue("c", HOST), &path).unwrap();
    broker.await_line("reloaded the certificates for clients");
    assert!(
        connect(&broker, &new.client(None)).is_ok() && connect(&broker, &old.client(None)).is_err()
    );
    broker.signal(Signal::HUP);
    broker.await_line("reloaded the certificates for clients");
    lasting.nodes().unwrap();
}

#[test]
fn a_broker_does_not_start_with_files_that_no_client_would_take() {
    let (folder, authority) = (scratch(), Authority::new());
    let [good, elsewhere] = [("good", HOST), ("elsewhere", "elsewhere")]
        .map(|(name, host)| authority.issue(name, host));
    let old = authority.issue_until("old", HOST, 2001);
    for (chain, key, expected) in [
        (&old, &old, "expired"),
        (&elsewhere, &elsewhere, "does not name"),
        (&good, &old, "not the key"),
    ] {
        let flags = [&LISTEN[..], &["--tls-cert", chain, "--tls-key", key]].concat();
        let (status, log) = Broker::spawn(folder.path(), &flags).ending();
        assert!(
            !status.success() && log.contains(expected) && log.contains(key),
            "{log}"
        );
    }
    let unchecked = [
        "--tls-cert",
        &elsewhere,
        "--set=ssl.endpoint.identification.algorithm=",
    ];
    Broker::start(folder.path(), &[&LISTEN[..], &unchecked].concat());
}
