//! The zigzag variable-length integers inside records.
//!
//! Readers accept what Kafka's do: padded encodings, and spare bits in the last possible byte.

/// Takes a 32-bit varint off the front of `bytes`.
#[inline(always)]
pub(super) fn take_i32(bytes: &mut &[u8]) -> Option<i32> {
    let zigzag = take_unsigned::<5>(bytes)? as u32;
    Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
}

/// Takes a 64-bit varint off the front of `bytes`.
#[inline(always)]
pub(super) fn take_i64(bytes: &mut &[u8]) -> Option<i64> {
    let zigzag = take_unsigned::<10>(bytes)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[inline(always)]
fn take_unsigned<const MAX_BYTES: u32>(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for index in 0..MAX_BYTES {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// Appends `value`. A number that fits 32 bits has the same encoding at either width.
pub(super) fn put(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// How many bytes [`put`] appends for `value`.
pub(super) fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_what_kafka_reads() {
        for (mut bytes, expected) in [
            (&[0x00][..], Some(0)),
            (&[0x01], Some(-1)),
            (&[0xac, 0x02], Some(150)),
            (&[0x82, 0x80, 0x00], Some(1)),
            (&[0xff, 0xff, 0xff, 0xff, 0x0f], Some(i32::MIN)),
            (&[0x82, 0x80, 0x80, 0x80, 0x70], Some(1)),
            (&[0x80, 0x80, 0x80, 0x80, 0x80, 0x00], None),
            (&[0x80], None),
            (&[], None),
        ] {
            let name = format!("{bytes:02x?}");
            assert_eq!(take_i32(&mut bytes), expected, "{name}");
        }
    }

    proptest! {
        #[test]
        fn numbers_of_every_width_come_back(bits: i64, shift in 0..64) {
            let value = bits >> shift;
            let mut bytes = Vec::new();
            put(&mut bytes, value);
            prop_assert_eq!(bytes.len(), size(value));
            prop_assert_eq!(take_i64(&mut &bytes[..]), Some(value));
            if let Ok(narrow) = i32::try_from(value) {
                prop_assert_eq!(take_i32(&mut &bytes[..]), Some(narrow));
            }
        }
    }
}
