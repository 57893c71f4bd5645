//! Settings that are changed through any node hold on all.

use dhara_net::client::NewTopic;
use dhara_storage::batch::{Codec, Header};
use kafka_protocol::ResponseError;

use crate::alterations::*;
use crate::broker::eventually;
use crate::nodes::{Cluster, PATIENT, VOTERS};
use crate::traffic::{filler, read_on, write};

const APPEND: i8 = 2;

#[test]
fn changes_made_at_once_through_every_node_all_take_effect() {
    const LIST: &str = "leader.replication.throttled.replicas";
    const SESSION: &str = "consumer.session.timeout.ms";
    const CLIENTS: usize = 12;
    let cluster = Cluster::formed(PATIENT);
    let insist = |id, resource, edit| {
        let mut client = cluster.connect(id);
        eventually("the controller answers", || {
            match alter(&mut client, resource, &[edit]) {
                Err(ResponseError::RequestTimedOut) => false,
                result => result.map(|()| true).unwrap(),
            }
        });
    };
    insist(1, (GROUP, "g"), (SESSION, SET, "50000"));
    cluster.create(&NewTopic::new("t", 1));
    insist(2, (BROKER, ""), ("compression.type", SET, "lz4"));

    std::thread::scope(|scope| {
        for number in 0..CLIENTS {
            let mut client = cluster.connect(VOTERS[number % 3]);
            scope.spawn(move || {
                let item = format!("{number}:1");
                assert_eq!(
                    alter(&mut client, (TOPIC, "t"), &[(LIST, APPEND, &item)]),
                    Ok(())
                );
            });
        }
    });
    for id in VOTERS {
        let client = &mut cluster.connect(id);
        eventually("no APPEND is lost", || {
            value_of(client, (TOPIC, "t"), LIST).split(',').count() == CLIENTS
        });
        assert_eq!(value_of(client, (GROUP, "g"), SESSION), "50000");
    }

    let (leader, mut codecs) = (&mut cluster.connect(cluster.leader()), Vec::new());
    write(leader, ("t", 0), &filler(1000));
    let note = |_, batch: &[u8]| codecs.push(Header::peek(batch).unwrap().codec());
    read_on(leader, &mut [(("t", 0), 0)], 0, note).unwrap();
    assert_eq!(codecs, [Some(Codec::Lz4)]);
}
