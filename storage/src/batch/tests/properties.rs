//! What holds for any records, and for any bytes.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;

type Nullable = Option<Vec<u8>>;
/// Timestamp, key, value and headers.
type Owned = (i64, Nullable, Nullable, Vec<(Vec<u8>, Nullable)>);

fn any_records() -> impl Strategy<Value = Vec<Owned>> {
    let bytes = |most| vec(any::<u8>(), 0..most);
    let headers = vec((bytes(4), option::of(bytes(4))), 0..3);
    vec(
        (
            0..NOW,
            option::of(bytes(8)),
            option::of(bytes(100)),
            headers,
        ),
        1..8,
    )
}

fn build(codec: Codec, records: &[Owned]) -> Vec<u8> {
    let mut builder = Builder::new(codec);
    for (timestamp, key, value, headers) in records {
        let headers = Vec::from_iter(
            headers
                .iter()
                .map(|(name, value)| (&name[..], value.as_deref())),
        );
        builder.push_with_headers(*timestamp, key.as_deref(), value.as_deref(), &headers);
    }
    builder.finish()
}

fn own(record: Record<'_>) -> Owned {
    let copy = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
    let headers = record
        .headers
        .map(|(name, value)| (name.to_vec(), copy(value)))
        .collect();
    (
        record.timestamp,
        copy(record.key),
        copy(record.value),
        headers,
    )
}

proptest! {
    #[test]
    fn built_batches_are_accepted_unchanged_and_read_back(
        codec in select(&Codec::ALL[..]),
        records in any_records(),
    ) {
        let batch = build(codec, &records);
        prop_assert_eq!(&check(&batch, &RULES).unwrap(), &batch);
        prop_assert_eq!(collect(&batch, own), records);
    }

    #[test]
    fn renumbering_changes_nothing_but_the_offsets(
        records in any_records(),
        offset_delta: i32,
    ) {
        let sound = build(Codec::None, &records);
        let mut plain = Vec::new();
        collect(&sound, |r| record::put(&mut plain, offset_delta, r.timestamp_delta, r.key, r.value, r.headers));
        let misnumbered = [&sound[..HEADER_BYTES], &plain].concat();
        prop_assert_eq!(check(&edited(&misnumbered, |_| {}), &RULES), Ok(sound));
    }

    /// The checksum is redone after the damage, or it would shield the parsers.
    #[test]
    fn damaged_batches_are_refused_or_fit_to_store(
        records in any_records(),
        damage in vec((any::<Index>(), prop_oneof![0..4_u8, any::<u8>()]), 1..4),
    ) {
        for codec in Codec::ALL {
            let mut batch = build(codec, &records);
            for (at, byte) in &damage {
                *at.get_mut(&mut batch) = *byte;
            }
            if let Some(header) = Header::peek(&batch) {
                prop_assert_eq!(header.next_offset().wrapping_sub(header.last_offset()), 1);
                batch = edited(&batch, |_| {});
            }
            let found = first_at_or_after(&batch, i64::MIN, i64::MIN, RULES.max_inflated_bytes);
            if let Ok(accepted) = check(&batch, &RULES) {
                assert_fit_to_store(&accepted, codec.name());
                prop_assert!(matches!(found, Ok(Some(_))));
            }
        }
    }
}
