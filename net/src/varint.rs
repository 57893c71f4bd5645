//! The unsigned varints of Kafka's flexible versions: lengths, tags and counts of tags.

/// Why bytes are not a varint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The bytes end before it does.
    Truncated,
    /// It has no end within five bytes.
    TooLong,
}

/// Takes a varint off the front of `bytes`. Bits beyond 32 are dropped, as `kafka-protocol` drops
/// them. After an error, the bytes that were looked at are gone too.
#[inline(always)]
pub fn take(bytes: &mut impl bytes::Buf) -> Result<u32, Error> {
    let mut value = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = bytes.try_get_u8().map_err(|_| Error::Truncated)?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Error::TooLong)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_varint_ends_within_five_bytes() {
        for (mut bytes, expected, left) in [
            (&b"\0x"[..], Ok(0), 1),
            (b"\xac\x02", Ok(300), 0),
            (b"\xff\xff\xff\xff\x7fx", Ok(u32::MAX), 1),
            (b"", Err(Error::Truncated), 0),
            (b"\x80", Err(Error::Truncated), 0),
            (b"\x80\x80\x80\x80\x80\0", Err(Error::TooLong), 1),
        ] {
            assert_eq!((take(&mut bytes), bytes.len()), (expected, left));
        }
    }
}
