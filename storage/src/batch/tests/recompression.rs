//! Batches that are stored in another codec than they came in.

use super::*;

fn storing(codec: Codec, level: Option<i32>) -> Rules {
    Rules {
        compression: Some(Compression { codec, level }),
        ..RULES
    }
}

/// Text that every codec shrinks, and a higher level shrinks further.
fn wordy(codec: Codec) -> Vec<u8> {
    let (mut builder, mut rng) = (Builder::new(codec), fastrand::Rng::with_seed(1));
    for _ in 0..100 {
        let words = (0..100).map(|_| format!("word{} ", rng.u8(..)));
        builder.push(NOW, None, Some(String::from_iter(words).as_bytes()));
    }
    builder.finish()
}

#[test]
fn the_limit_holds_to_the_byte_in_the_new_codec() {
    let sent = check(&wordy(Codec::None), &storing(Codec::Zstd, Some(19))).unwrap();
    for codec in [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4] {
        let stored = wordy(codec);
        let within = |max_batch_bytes| {
            let rules = Rules {
                max_batch_bytes,
                ..storing(codec, None)
            };
            check(&sent, &rules).map_err(|refusal| refusal.kind)
        };
        assert!(sent.len() < stored.len(), "{codec}");
        assert_eq!(
            within(stored.len() - 1),
            Err(RefusalKind::TooLarge),
            "{codec}"
        );
        assert_eq!(within(stored.len()), Ok(stored), "{codec}");
    }
    let zstd = Compression {
        codec: Codec::Zstd,
        level: None,
    };
    let frame = compressed(Codec::Zstd, &sent);
    assert_eq!(zstd.within(&sent, 100), None);
    assert_eq!(zstd.within(&sent, frame.len() - 1), None);
    assert_eq!(zstd.within(&sent, frame.len()), Some(frame));
}

#[test]
fn a_higher_level_stores_less_but_leaves_a_batch_in_that_codec_alone() {
    for (codec, levels) in [(Codec::Gzip, [1, 9]), (Codec::Zstd, [-131_072, 22])] {
        let [fast, thorough] = levels.map(|level| {
            let rules = storing(codec, Some(level));
            assert_eq!(check(&wordy(codec), &rules), Ok(wordy(codec)));
            let stored = check(&wordy(Codec::Lz4), &rules).unwrap();
            assert_fit_to_store(&stored, codec.name());
            stored.len()
        });
        assert!(thorough < fast, "{codec}: {thorough}, {fast}");
    }
}

#[test]
fn wrong_offsets_and_timestamps_are_corrected_on_the_way() {
    let mut plain = Vec::new();
    for delta in [5, 5] {
        record::put(
            &mut plain,
            delta,
            0,
            Some(b"key"),
            Some(b"value"),
            std::iter::empty(),
        );
    }
    let sent = edited(&around(Codec::None, 2, &plain), |it| {
        it.max_timestamp.set(1)
    });
    let stored = check(&sent, &storing(Codec::Gzip, None));
    assert_eq!(stored, Ok(batch_at(Codec::Gzip, &[NOW; 2])));
}
