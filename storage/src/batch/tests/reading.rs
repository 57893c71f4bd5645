//! Headers, stamps and searches, on batches that are sound.

use bytes::Bytes;

use super::*;

#[test]
fn an_accepted_body_is_a_slice_of_the_request() {
    for codec in Codec::ALL {
        let records = Bytes::from(batch_at(codec, &[NOW]));
        let batch = validate(records.clone(), &RULES, NOW).unwrap();
        assert_eq!(
            batch.body.as_ptr_range(),
            records[HEADER_BYTES..].as_ptr_range(),
            "{codec}"
        );
    }
}

#[test]
fn a_header_that_is_wrong_about_time_is_corrected() {
    let sound = batch_at(Codec::Snappy, &[NOW - 5, NOW, NOW - 9]);
    let edits: [fn(&mut Header); 3] = [
        |h| h.max_timestamp.set(-1),
        |h| h.max_timestamp.set(i64::MAX),
        |h| h.attributes |= 8,
    ];
    for edit in edits {
        assert_eq!(check(&edited(&sound, edit), &RULES).as_ref(), Ok(&sound));
    }
}

#[test]
fn the_last_sequence_wraps_to_zero() {
    for (base, last) in [
        (-1, -1),
        (0, 2),
        (i32::MAX - 2, i32::MAX),
        (i32::MAX - 1, 0),
        (i32::MAX, 1),
    ] {
        let mut batch = batch_at(Codec::None, &[NOW; 3]);
        restamp(&mut batch, 7, 0, base, NOW);
        assert_eq!(
            Header::peek(&batch).unwrap().last_sequence(),
            last,
            "from {base}"
        );
    }
}

#[test]
fn a_restamped_batch_is_the_batch_that_would_have_been_built() {
    for codec in Codec::ALL {
        let build = |id, epoch, sequence, ms| {
            let mut builder = Builder::new(codec);
            builder
                .producer(id, epoch, sequence)
                .push(ms, None, None)
                .push(ms + 3, None, None)
                .finish()
        };
        let mut batch = build(1, 2, 3, 0);
        restamp(&mut batch, 4, 5, 6, NOW);
        assert_eq!(batch, build(4, 5, 6, NOW), "{codec}");
    }
}

#[test]
fn iteration_ends_at_the_first_partial_batch() {
    let one = batch_at(Codec::None, &[NOW]);
    let log = one.repeat(3);
    for length in 0..=log.len() {
        let whole = Vec::from_iter(batches(&log[..length]).map(|(_, batch)| batch));
        assert_eq!(whole, vec![&one[..]; length / one.len()], "{length} bytes");
    }
    assert_eq!(batches(&[&one[..], &[0; 100], &one].concat()).count(), 1);
}

#[test]
fn a_search_finds_the_first_record_that_is_late_enough() {
    for codec in Codec::ALL {
        let created = edited(&batch_at(codec, &[20, 10, 40, 30]), |h| {
            h.set_base_offset(100)
        });
        let (mut header, body) = (*Header::peek(&created).unwrap(), &created[HEADER_BYTES..]);
        header.stamp_append_time(35, body);
        let appended = [header.as_bytes(), body].concat();
        assert!(checksum_holds(&appended), "{codec}");

        for (batch, wanted_ms, found) in [
            (&created, 0, Some((100, 20))),
            (&created, 20, Some((100, 20))),
            (&created, 30, Some((102, 40))),
            (&created, 41, None),
            (&appended, 30, Some((100, 35))),
            (&appended, 36, None),
        ] {
            assert_eq!(
                first_at_or_after(batch, wanted_ms, 0, 1000),
                Ok(found),
                "{codec} at {wanted_ms}"
            );
        }
    }
}

#[test]
fn a_visitor_may_inflate_another_batch() {
    let (outer, inner) = (batch_at(Codec::Zstd, &[1, 2]), batch_at(Codec::Zstd, &[9]));
    let seen = collect(&outer, |record| {
        (record.timestamp, collect(&inner, |r| r.timestamp))
    });
    assert_eq!(seen, [(1, vec![9]), (2, vec![9])]);
}
