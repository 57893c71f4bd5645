//! The bounds on what a batch may cost, and on what a refusal may say.

use super::*;

fn zeroes(codec: Codec, value_bytes: usize) -> Vec<u8> {
    Builder::new(codec)
        .push(NOW, None, Some(&vec![0; value_bytes]))
        .finish()
}

#[test]
fn the_inflation_limit_is_exact_for_every_codec() {
    // The second size outgrows the first slice that is tried.
    for value_bytes in [1000, 1_500_000] {
        let inflated_bytes = zeroes(Codec::None, value_bytes).len() - HEADER_BYTES;
        for &codec in &Codec::ALL[1..] {
            let batch = zeroes(codec, value_bytes);
            for (max_inflated_bytes, expected) in [
                (inflated_bytes, None),
                (inflated_bytes - 1, Some(RefusalKind::TooLarge)),
                (0, Some(RefusalKind::TooLarge)),
            ] {
                let refusal = check(
                    &batch,
                    &Rules {
                        max_inflated_bytes,
                        ..RULES
                    },
                )
                .err();
                assert_eq!(
                    refusal.map(|r| r.kind),
                    expected,
                    "{codec} in {max_inflated_bytes}"
                );
            }
        }
    }
}

#[test]
fn bombs_and_lying_sizes_are_refused() {
    // Each block repeats one byte 128 Ki times, for 25 GiB in all.
    let zstd_bomb = [
        &b"\x28\xb5\x2f\xfd\0\x50"[..],
        &b"\x02\0\x10x".repeat(200_000),
        b"\x01\0\0",
    ];
    let zstd_liar = b"\x28\xb5\x2f\xfd\xc0\x50\0\0\0\0\0\x01\0\0\x01\0\0";
    let gzip_bomb = compressed(Codec::Gzip, &vec![0; 1 << 20]).repeat(500);
    for (name, codec, body, kind) in [
        (
            "zstd bomb",
            Codec::Zstd,
            &zstd_bomb.concat()[..],
            RefusalKind::TooLarge,
        ),
        ("gzip bomb", Codec::Gzip, &gzip_bomb, RefusalKind::TooLarge),
        (
            "zstd claims 1 TiB",
            Codec::Zstd,
            zstd_liar,
            RefusalKind::Corrupt,
        ),
        (
            "snappy claims 4 GiB",
            Codec::Snappy,
            b"\xff\xff\xff\xff\x0f\0x",
            RefusalKind::Corrupt,
        ),
    ] {
        assert_eq!(
            check(&around(codec, 1, body), &RULES).unwrap_err().kind,
            kind,
            "{name}"
        );
    }
}

#[test]
fn timestamp_bounds_include_their_ends() {
    let rules = Rules {
        timestamp_before_max_ms: 10,
        timestamp_after_max_ms: 20,
        ..RULES
    };
    let batch = batch_at(Codec::None, &[NOW - 11, NOW - 10, NOW + 20, NOW + 21]);
    let blamed = check(&batch, &rules).unwrap_err().records;
    assert_eq!(
        Vec::from_iter(blamed.iter().map(|(index, _)| *index)),
        [0, 3]
    );
}

#[test]
fn a_refusal_blames_the_first_keyless_records_by_index() {
    let mut builder = Builder::new(Codec::Lz4);
    for index in 0..1000 {
        builder.push(NOW, (index % 2 == 0).then_some(b"key"), None);
    }
    let refusal = check(
        &builder.finish(),
        &Rules {
            require_keys: true,
            ..RULES
        },
    )
    .unwrap_err();
    let blamed = Vec::from_iter(refusal.records.iter().map(|(index, _)| *index));
    assert_eq!(
        blamed,
        Vec::from_iter((1..).step_by(2).take(MAX_RECORD_ERRORS))
    );
    assert_eq!(
        refusal.message,
        "record 1 was refused: a record on a compacted topic needs a key"
    );
}

#[test]
fn renumbering_cannot_carry_a_batch_over_the_size_limit() {
    // From 64 on, a true offset delta takes one byte more than these zeroes do.
    let batch = around(Codec::None, 100, &[12, 0, 0, 0, 1, 1, 0].repeat(100));
    assert_eq!(check(&batch, &RULES).unwrap().len(), batch.len() + 36);
    let rules = Rules {
        max_batch_bytes: batch.len(),
        ..RULES
    };
    assert_eq!(
        check(&batch, &rules).unwrap_err().kind,
        RefusalKind::TooLarge
    );
}
