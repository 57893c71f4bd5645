//! Which log a group is in, and what becomes of one that cannot be read.

use dhara_replication::partitions::OwnLogs;
use dhara_storage::batch::{Builder, Codec, HEADER_BYTES};

use super::*;
use crate::coordinator::partition_of;

#[test]
fn a_group_lives_where_kafka_would_put_it() {
    // The last has the one hash that has no absolute value.
    let groups = [
        ("", 0),
        ("a", 47),
        ("hello", 22),
        ("orders", 31),
        ("polygenelubricants", 0),
    ];
    for (group, partition) in groups {
        assert_eq!(partition_of(group, 50), partition, "{group}");
    }
}

#[test]
fn a_log_that_cannot_be_understood_is_not_served() {
    let newer_kind = Builder::new(Codec::None)
        .push(0, Some(b"\0\x63\0\x01g"), None)
        .finish();
    for is_damaged in [true, false] {
        let mut rig = Rig::new(&[]);
        rig.ask(rig.commit(nobody(), "t", &[0], 5)).unwrap();
        match is_damaged {
            true => rig.log.batches[0].1[HEADER_BYTES + 25] ^= 1,
            false => _ = rig.log.append(LOG, &newer_kind, Now::default()),
        }
        rig.log.high_watermark = rig.log.end;
        rig.restart();
        let error = rig.error(Request::Fetch(nobody(), None, false));
        assert_eq!(error, Some(ResponseError::CoordinatorNotAvailable));
        assert!(
            rig.coordinator
                .take_warning()
                .unwrap()
                .contains("newer release")
        );
    }
}

#[test]
fn a_damaged_log_is_served_once_it_has_been_repaired() {
    let mut rig = Rig::new(&[]);
    for partition in [0, 1] {
        rig.ask(rig.commit(nobody(), "t", &[partition], 5)).unwrap();
    }
    let committed = rig.offsets();
    let flip = |rig: &mut Rig| rig.log.batches[1].1[HEADER_BYTES + 25] ^= 1;
    flip(&mut rig);
    rig.restart();
    rig.wait(12_000);
    let error = rig.error(Request::Fetch(nobody(), None, false));
    assert_eq!(error, Some(ResponseError::CoordinatorNotAvailable));
    assert_eq!(rig.coordinator.tables().count(), 0, "a part is shown");

    flip(&mut rig);
    rig.wait(5_000);
    assert_eq!(rig.coordinator.tables().count(), 1, "no request is needed");
    assert_eq!(rig.offsets(), committed);
}
