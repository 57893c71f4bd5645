//! TLS between nodes, and listeners and users across them.

use std::collections::BTreeSet;

use dhara_net::client::{Connection, Login, NewTopic};
use kafka_protocol::ResponseError::ListenerNotFound;
use kafka_protocol::messages::MetadataRequest;

use crate::broker::{PATIENCE, eventually, scratch};
use crate::load::Load;
use crate::nodes::{Cluster, VOTERS};
use crate::pki::Authority;

fn peer_flags(authority: &Authority, cluster: &Cluster) -> Vec<String> {
    let own = authority.issue("node", &cluster.host.to_string());
    vec![
        format!("--peer-tls-ca={}", authority.file()),
        format!("--peer-tls-cert={own}"),
    ]
}

#[test]
fn a_loaded_cluster_turns_tls_on_and_then_keeps_other_nodes_out() {
    let (mut cluster, authority) = (Cluster::formed(&[]), Authority::new());
    let (load, flags) = (Load::start(&cluster, 3), peer_flags(&authority, &cluster));
    for mode in ["accept", "dial", "require"] {
        cluster.flags = [&flags[..], &[format!("--set=peer.tls.mode={mode}")]].concat();
        for id in VOTERS {
            assert!(cluster.take(id).stop().success());
            cluster.start(&[id]);
            cluster.await_whole();
        }
        load.await_progress();
    }
    // A node with nothing left copies it all over TLS.
    cluster.kill(3);
    std::fs::remove_dir_all(cluster.folder(3)).unwrap();
    cluster.start(&[3]);
    cluster.await_whole();
    load.finish(&cluster);

    // It trusts the cluster, and the cluster does not trust it.
    let (other, folder) = (Authority::new(), scratch());
    let both = folder.path().join("both.pem");
    std::fs::write(
        &both,
        [&authority, &other]
            .map(|it| std::fs::read(it.file()).unwrap())
            .concat(),
    )
    .unwrap();
    let forged = [
        peer_flags(&other, &cluster),
        vec![format!("--peer-tls-ca={}", both.display())],
    ]
    .concat();
    for (flags, expected) in [
        (Vec::new(), "it does not speak TLS"),
        (forged, "UnknownIssuer"),
    ] {
        cluster.flags = flags;
        let _stranger = cluster.spawn_as(4, 4);
        cluster.node(1).await_line(expected);
        assert_eq!(cluster.connect(1).nodes().unwrap().1.len(), 3);
    }
}

#[test]
fn a_node_that_lacks_the_clients_listener_is_left_out() {
    let (mut cluster, authority) = (Cluster::empty(&[]), Authority::new());
    [2, 3].into_iter().for_each(|id| _ = cluster.spawn(id));
    let host = cluster.host.to_string();
    cluster.flags = vec![
        format!("--listen=SSL://{host}:0"),
        format!("--tls-cert={}", authority.issue("broker", &host)),
    ];
    let address = cluster.spawn(1).await_address("also takes clients on ");
    [2, 3].into_iter().for_each(|id| cluster.await_serving(id));
    cluster.await_whole();
    cluster.create(&NewTopic::new("t", 3));
    let mut client = Connection::connect_with(&address, &authority.client(None), PATIENCE).unwrap();
    let reply = client
        .call(&MetadataRequest::default().with_topics(None))
        .unwrap();
    assert_eq!(
        Vec::from_iter(reply.brokers.iter().map(|it| it.node_id.0)),
        [1]
    );
    let led = BTreeSet::from_iter(
        reply.topics[0]
            .partitions
            .iter()
            .map(|it| (it.leader_id.0, it.error_code)),
    );
    assert_eq!(led, [(-1, ListenerNotFound.code()), (1, 0)].into());
}

#[test]
fn a_client_is_given_every_nodes_listener_of_its_own_kind_and_can_log_in_there() {
    let (mut cluster, authority, folder) = (Cluster::empty(&[]), Authority::new(), scratch());
    let (host, password) = (cluster.host.to_string(), folder.path().join("password"));
    std::fs::write(&password, "secret").unwrap();
    cluster.flags = vec![
        format!("--listen=SASL_SSL://{host}:0"),
        format!("--tls-cert={}", authority.issue("broker", &host)),
        format!("--first-password-file={}", password.display()),
        "--first-user=admin".into(),
    ];
    VOTERS.iter().for_each(|id| _ = cluster.spawn(*id));
    let addresses = VOTERS.map(|id| cluster.node(id).await_address("also takes clients on "));
    let mut security = authority.client(None);
    security.login = Some(Login::Plain {
        user: "admin".into(),
        password: "secret".into(),
    });
    let told = |client: &mut Connection| {
        Vec::from_iter(client.nodes().unwrap().1.into_iter().map(|it| it.address))
    };
    for (id, address) in VOTERS.into_iter().zip(&addresses) {
        eventually("every address", || {
            Connection::connect_with(address, &security, PATIENCE)
                .is_ok_and(|mut it| told(&mut it) == addresses)
        });
        assert_eq!(
            told(&mut cluster.connect(id)),
            VOTERS.map(|id| cluster.address(id))
        );
    }
}
