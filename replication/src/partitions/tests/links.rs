//! Two shards with a link between them that the test carries by hand. The simulator covers failures;
//! these cover limits and bad peers.

use std::task::Poll;

use proptest::prelude::*;

use super::*;
use crate::link::{Lane, LinkError};
use crate::metadata::{Broker, Liveness, Profile};
use crate::partitions::{LinkId, Position};

/// Node 1 leads both partitions, and node 2 follows.
fn replica(node: i32) -> Rig {
    let mut rig = Rig::on(node, &[1, 2]);
    for id in [1, 2] {
        rig.apply(&Record::RegisterBroker(Broker {
            profile: Profile {
                id,
                disk_id: Uuid::from_u128(id as u128),
                host: String::new(),
                port: 0,
                rack: None,
                peer_address: Some(String::new()),
                shards: 1,
                max_partitions: 10,
                defaults: Default::default(),
                format_level: 1,
                incarnation: 0,
            },
            epoch: id.into(),
            liveness: Liveness::Active,
        }));
    }
    rig.pass(0);
    rig
}

impl Rig {
    fn output(&mut self, link: LinkId) -> Vec<u8> {
        match (self.partitions).poll_output(link, &mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => output.unwrap().bytes,
            Poll::Pending => Vec::new(),
        }
    }

    fn input(&mut self, link: LinkId, mut bytes: &[u8]) -> Poll<Result<usize, LinkError>> {
        let cx = &mut Context::from_waker(Waker::noop());
        self.partitions.poll_input(link, cx, &mut bytes, self.now)
    }

    fn flush(&mut self) {
        self.run_until(|partitions| {
            let offsets = partitions.describe(key(0)).unwrap().offsets;
            offsets.acknowledged == offsets.end
        });
    }
}

struct Pair {
    leader: Rig,
    follower: Rig,
    links: (LinkId, LinkId),
}

impl Pair {
    /// With both sessions agreed.
    fn new() -> Self {
        let (leader, mut follower) = (replica(1), replica(2));
        let dialled = leader.partitions.outbox.dials[0].link;
        let links = (dialled, follower.partitions.accept(1, Lane::Live));
        let mut pair = Self {
            leader,
            follower,
            links,
        };
        pair.exchange();
        pair
    }

    fn followers_end(&self) -> i64 {
        let replica = self.follower.partitions.describe(key(0));
        replica.unwrap().offsets.end
    }

    fn exchange(&mut self) {
        let pushes = self.leader.output(self.links.0);
        assert_eq!(
            self.follower.input(self.links.1, &pushes),
            Poll::Ready(Ok(1))
        );
        let replies = self.follower.output(self.links.1);
        assert_eq!(
            self.leader.input(self.links.0, &replies),
            Poll::Ready(Ok(1))
        );
    }
}

#[test]
fn a_batch_is_pushed_before_it_is_durable_and_committed_only_when_both_disks_have_it() {
    for leader_is_first in [true, false] {
        let mut pair = Pair::new();
        pair.leader.send(0, PLAIN, 10);
        pair.exchange();
        assert_eq!(pair.followers_end(), 1);
        for is_leaders_turn in [leader_is_first, !leader_is_first] {
            assert_eq!(high_watermark(&pair.leader.partitions), 0);
            match is_leaders_turn {
                true => pair.leader.flush(),
                false => pair.follower.flush(),
            }
            pair.exchange();
        }
        assert_eq!(pair.leader.partitions.outbox.produced.len(), 1);
        assert_eq!(pair.leader.answers(), [Ok(0)]);
    }
}

#[test]
fn a_follower_that_has_stopped_is_sent_no_more_than_its_credit() {
    let (mut pair, mut sent_bytes) = (Pair::new(), 0);
    for _ in 0..100 {
        pair.leader.send(0, PLAIN, 50_000);
        pair.leader.flush();
        sent_bytes += pair.leader.output(pair.links.0).len();
    }
    assert!(
        (LINK_BYTES / 2..LINK_BYTES / 2 + 60_000).contains(&sent_bytes),
        "{sent_bytes}"
    );
}

#[test]
fn a_damaged_push_is_not_stored() {
    let mut pair = Pair::new();
    pair.leader.send(0, PLAIN, 100);
    let mut pushes = pair.leader.output(pair.links.0);
    *pushes.last_mut().unwrap() ^= 1;
    assert!(pair.follower.input(pair.links.1, &pushes).is_ready());
    assert_eq!(pair.followers_end(), 0);
    let warning = pair.follower.partitions.outbox.warning.take().unwrap();
    assert_eq!(
        warning,
        "cannot copy offset 0 of t-0: the leader's batch is damaged"
    );
}

#[test]
fn only_the_leader_says_that_an_offset_is_out_of_range() {
    let pair = Pair::new();
    let fetch = |rig: &Rig, offset, may_follow| {
        let reader = Position {
            offset,
            leader_epoch: -1,
        };
        rig.partitions
            .locate(
                key(0).into(),
                reader,
                None,
                crate::partitions::Reach {
                    may_follow,
                    is_stable: false,
                },
            )
            .err()
    };
    assert_eq!(fetch(&pair.leader, 5, true), Some(OffsetOutOfRange));
    assert_eq!(fetch(&pair.follower, 5, true), Some(NotLeaderOrFollower));
    assert_eq!(fetch(&pair.follower, 0, false), Some(NotLeaderOrFollower));
    assert_eq!(fetch(&pair.follower, 0, true), None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, failure_persistence: None, ..Default::default() })]

    /// Small numbers make messages that parse and name real sessions.
    #[test]
    fn no_bytes_from_a_peer_commit_what_the_leader_lacks_or_panic(
        bytes in prop::collection::vec(prop_oneof![4 => 0..4u8, 1 => any::<u8>()], 0..60),
    ) {
        let mut pair = Pair::new();
        pair.leader.send(0, PLAIN, 10);
        pair.exchange();
        let _ = (pair.leader.input(pair.links.0, &bytes), pair.follower.input(pair.links.1, &bytes));
        for rig in [&mut pair.leader, &mut pair.follower] {
            rig.pass(100);
            prop_assert_eq!(rig.partitions.describe(key(0)).unwrap().high_watermark, 0);
        }
    }
}
