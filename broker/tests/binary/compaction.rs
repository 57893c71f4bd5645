//! Compaction, as a client sees it.

use std::collections::BTreeMap;

use dhara_storage::batch::{Builder, Codec};

use crate::requests::*;
use crate::traffic::{BRISK, COMPACTED, Pair, Place, keyed, pair, read_pairs, write};

const FLAGS: &[&str] = &["--set", BRISK[0], "--set", BRISK[1]];
const PLACE: Place = ("t", 0);

/// The last record of each key, unless that is a tombstone.
fn latest(records: &[(i64, Pair)]) -> Vec<(i64, Pair)> {
    let last: BTreeMap<_, _> = records.iter().map(|it| (&it.1.0, it)).collect();
    let mut live = Vec::from_iter(last.into_values().filter(|it| it.1.1.is_some()).cloned());
    live.sort();
    live
}

#[test]
fn each_keys_latest_value_stays_in_its_place_through_kills() {
    let (_folder, mut broker, mut client) = start(FLAGS);
    let topic = Topic::create_as(&mut client, PLACE.0, 1, &COMPACTED);
    let (mut random, mut written, mut sent) = (fastrand::Rng::with_seed(1), Vec::new(), Vec::new());
    for round in 0..6 {
        for codec in Codec::ALL.into_iter().cycle().take(20) {
            let values = [None, Some(""), Some("a"), Some("b")];
            let pairs = Vec::from_iter((0..50).map(|_| {
                pair(
                    100 * round + random.u32(..300),
                    random.choice(values).unwrap(),
                )
            }));
            let batch = keyed(
                Builder::new(codec).producer(1, 0, written.len() as i32),
                &pairs,
            );
            let base = write(&mut client, PLACE, &batch);
            sent.push((base, batch));
            written.extend((base..).zip(pairs));
            std::thread::sleep(std::time::Duration::from_millis(random.u64(..10)));
        }
        (broker, client) = crash(broker, FLAGS);
        assert_eq!(latest(&read_pairs(&mut client, PLACE)), latest(&written));
    }
    until("only the latest values are left", || {
        read_pairs(&mut client, PLACE) == latest(&written)
    });
    until("the segments are merged", || {
        broker.segment_sizes(PLACE.0).len() == 1
    });

    let (_broker, mut client) = crash(broker, FLAGS);
    for (base, batch) in &sent[sent.len() - 5..] {
        assert_eq!(write(&mut client, PLACE, batch), *base, "a retry");
    }
    assert_eq!(topic.look_up(&mut client, 0, EARLIEST).offset, 0);
    assert_eq!(
        topic.look_up(&mut client, 0, 0).offset,
        latest(&written)[0].0
    );
}

#[test]
fn the_lags_and_the_ratio_decide_when_and_a_tombstone_has_its_time() {
    const HOUR: &str = "3600000";
    let (_folder, _broker, mut client) = start(FLAGS);
    let written = [
        pair("a", Some("1")),
        pair("b", Some("2")),
        pair("a", Some("3")),
        pair("b", None),
    ];
    // Those that must not change come first, so that they have been looked at by the end.
    type Case<'a> = (Place, &'a [(&'a str, &'a str)], &'a [i64]);
    let cases: [Case<'_>; 5] = [
        (
            ("young", 0),
            &[("segment.ms", "1"), ("min.compaction.lag.ms", HOUR)],
            &[0, 1, 2, 3],
        ),
        (
            ("clean", 0),
            &[("segment.ms", "1"), ("min.cleanable.dirty.ratio", "1")],
            &[0, 1, 2, 3],
        ),
        (("open", 0), &[], &[0, 1, 2, 3]),
        (
            ("late", 0),
            &[
                ("max.compaction.lag.ms", "100"),
                ("min.cleanable.dirty.ratio", "1"),
            ],
            &[2, 3],
        ),
        (
            ("purged", 0),
            &[("segment.ms", "1"), ("delete.retention.ms", "300")],
            &[2],
        ),
    ];
    for (place, settings, _) in cases {
        Topic::create_as(
            &mut client,
            place.0,
            1,
            &[settings, &COMPACTED[..1]].concat(),
        );
        write(
            &mut client,
            place,
            &keyed(&mut Builder::new(Codec::None), &written),
        );
    }
    for (place, _, left) in cases.into_iter().rev() {
        until(place.0, || {
            read_pairs(&mut client, place)
                .iter()
                .map(|it| it.0)
                .eq(left.iter().copied())
        });
    }
}

#[test]
fn a_reply_has_a_record_unless_it_reaches_the_end() {
    let (_folder, _broker, mut client) = start(FLAGS);
    let topic = Topic::create_as(&mut client, PLACE.0, 1, &COMPACTED);
    let mut write_one = |pair| {
        write(
            &mut client,
            PLACE,
            &keyed(&mut Builder::new(Codec::None), &[pair]),
        )
    };
    for value in [Some("1"), None] {
        write_one(pair("gone", value));
    }
    until("it is empty", || read_pairs(&mut client, PLACE).is_empty());
    let last = headers(&topic.read(&mut client, 0, 0)).pop().unwrap();
    assert_eq!((last.record_count(), last.next_offset()), (0, 2));

    let batch = keyed(&mut Builder::new(Codec::None), &[pair("new", Some("2"))]);
    assert_eq!(write(&mut client, PLACE, &batch), 2);
    until("it is read", || {
        let found = headers(&topic.read(&mut client, 0, 0));
        assert!(found.last().is_none_or(|last| last.record_count() == 1));
        !found.is_empty()
    });
}
