//! A command's way to the leader and into every log.

use super::*;

#[test]
fn any_node_takes_a_command_and_shows_it_before_it_replies() {
    let mut cluster = Cluster::formed(0, 4, 3);
    for host in 1..=4 {
        let name = format!("t{host}");
        assert!(is_created(&cluster.run(host, create(&name, 1, 4))));
        let published = cluster.controller(host).published.as_ref().unwrap();
        assert!(published.topic_by_name(&name).is_some());
    }
}

#[test]
fn a_command_refused_for_want_of_a_quorum_never_takes_effect() {
    // Host 6 does not vote. The first host of each side is asked.
    for side in [&[1][..], &[2], &[6], &[1, 2], &[2, 1], &[6, 1, 2]] {
        for is_killed in [false, true] {
            let mut cluster = Cluster::formed(0, 6, 5);
            assert_eq!(cluster.leader(), 1);
            cluster.run(1, create("kept", 1, 1));
            cluster.settle();
            let others = || (1..=6).filter(|host| !side.contains(host));
            match is_killed {
                true => others().for_each(|host| cluster.kill(host)),
                false => cluster.isolate(side),
            }
            for ticket in [delete("kept"), create("t", 1, 1)].map(|it| cluster.submit(side[0], it))
            {
                let refusal = Outcome::Refused(Refusal::NoQuorum);
                assert_eq!(cluster.outcome(ticket), refusal, "{side:?}");
            }

            cluster.cuts.clear();
            (others().filter(|_| is_killed)).for_each(|host| cluster.start(host));
            cluster.settle();
            cluster.pass(1000);
            assert_eq!(names(&cluster.image()), ["kept"], "{side:?}");
        }
    }
}

#[test]
fn a_command_takes_effect_once_whenever_the_leader_dies() {
    for ms in (0..150).step_by(10) {
        let mut cluster = Cluster::formed(0, 3, 3);
        let (leader, asked) = (cluster.leader(), cluster.followers()[0]);
        let ticket = cluster.submit(asked, Command::AllocateProducerIds);
        cluster.pass(ms);
        cluster.kill(leader);
        let outcome = cluster.outcome(ticket);
        assert_eq!(outcome, Outcome::ProducerIds(0..1000), "{ms} ms");
        cluster.start(leader);
        cluster.settle();
        assert_eq!(cluster.image().next_producer_id(), 1000, "{ms} ms");
    }
}

#[test]
fn a_node_that_missed_much_catches_up_by_snapshot() {
    // A large snapshot travels in pieces.
    for is_large in [false, true] {
        let mut cluster = Cluster::formed(0, 3, 3);
        cluster.run(1, create("gone", 1, 3));
        cluster.settle();
        cluster.host(3).is_frozen = true;
        cluster.isolate(&[3]);
        cluster.run(1, delete("gone"));
        for number in 0..12 {
            let name = format!("t{number}");
            cluster.run(1, create_padded(&name, 150_000));
            if !is_large {
                cluster.run(1, delete(&name));
            }
        }
        // What was waiting for it is lost.
        cluster.host(3).is_frozen = false;
        cluster.pass(100);
        cluster.cuts.clear();
        (cluster.snapshots_sent, cluster.trouble_percent) = (0, 10);
        cluster.settle();
        let sent = [cluster.snapshots_sent > 0, cluster.pieces_sent > 0];
        assert_eq!(sent, [!is_large, is_large]);

        let image = cluster.image();
        cluster.start(3);
        assert_eq!(names(&cluster.controller(3).image()), names(&image));
    }
}

#[test]
fn garbage_is_refused_and_harms_nothing() {
    let mut cluster = Cluster::formed(0, 3, 3);
    let sender = cluster.controller(2).presence.me.clone();
    let ask = wire::Body::Ask { asked_ms: 0 };
    let sound = Envelope::seal(None, &sender, &ask);
    let now_ms = cluster.now_ms;
    for (bytes, expected) in [
        (Vec::new(), "checksum"),
        (sound[..sound.len() - 1].to_vec(), "checksum"),
        (vec![0; 4], "malformed"),
        (vec![0; MAX_MESSAGE_BYTES + 1], "too long"),
        (
            Envelope::seal(Some("other"), &sender, &ask),
            "another cluster",
        ),
    ] {
        let result = cluster.controller(1).receive(&bytes, now_ms);
        assert_says(result.unwrap_err(), expected);
    }
    assert_eq!(cluster.controller(1).receive(&sound, now_ms), Ok(()));
    assert!(is_created(&cluster.run(2, create("t", 1, 3))));
}
