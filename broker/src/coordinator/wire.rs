//! Kafka's primitive types, in their classic and their compact encodings, for the formats that the
//! `kafka-protocol` crate lacks or cannot decode safely.

use bytes::{Buf, BufMut, Bytes};
use dhara_net::varint;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

pub struct Put<'a> {
    pub out: &'a mut Vec<u8>,
    pub is_compact: bool,
}

/// Whatever it gives is a copy. `None` means that the bytes are not what was expected.
pub struct Take<'a> {
    pub rest: &'a [u8],
    pub is_compact: bool,
}

impl Put<'_> {
    pub fn i8(&mut self, value: i8) -> &mut Self {
        self.out.put_i8(value);
        self
    }

    pub fn i16(&mut self, value: i16) -> &mut Self {
        self.out.put_i16(value);
        self
    }

    pub fn i32(&mut self, value: i32) -> &mut Self {
        self.out.put_i32(value);
        self
    }

    pub fn i64(&mut self, value: i64) -> &mut Self {
        self.out.put_i64(value);
        self
    }

    pub fn uuid(&mut self, value: Uuid) -> &mut Self {
        self.out.put_slice(value.as_bytes());
        self
    }

    pub fn varint(&mut self, mut value: usize) -> &mut Self {
        while value >= 0x80 {
            self.out.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.out.push(value as u8);
        self
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        match self.is_compact {
            true => self.varint(text.len() + 1),
            false => self.i16(text.len().try_into().expect("the handlers bound it")),
        };
        self.out.put_slice(text.as_bytes());
        self
    }

    pub fn maybe_text(&mut self, text: Option<&str>) -> &mut Self {
        match text {
            Some(text) => self.text(text),
            None if self.is_compact => self.varint(0),
            None => self.i16(-1),
        }
    }

    fn count(&mut self, count: usize) -> &mut Self {
        match self.is_compact {
            true => self.varint(count + 1),
            false => self.i32(count as i32),
        }
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.count(bytes.len()).out.put_slice(bytes);
        self
    }

    pub fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut put: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        let items = items.into_iter();
        self.count(items.len());
        items.for_each(|item| _ = put(self, item));
        self
    }

    /// Ends a compact struct that has no tagged field.
    pub fn no_tags(&mut self) -> &mut Self {
        self.varint(0)
    }

    /// Ends a compact struct with one tagged field.
    pub fn only_tag(&mut self, tag: usize, put: impl FnOnce(&mut Put)) -> &mut Self {
        let out = &mut Vec::new();
        put(&mut Put {
            out,
            is_compact: true,
        });
        self.varint(1).varint(tag).varint(out.len()).out.append(out);
        self
    }
}

impl<'a> Take<'a> {
    pub fn new(rest: &'a [u8]) -> Self {
        Self {
            rest,
            is_compact: false,
        }
    }

    pub fn i8(&mut self) -> Option<i8> {
        self.rest.try_get_i8().ok()
    }

    pub fn i16(&mut self) -> Option<i16> {
        self.rest.try_get_i16().ok()
    }

    pub fn i32(&mut self) -> Option<i32> {
        self.rest.try_get_i32().ok()
    }

    pub fn i64(&mut self) -> Option<i64> {
        self.rest.try_get_i64().ok()
    }

    pub fn uuid(&mut self) -> Option<Uuid> {
        self.rest.try_get_u128().ok().map(Uuid::from_u128)
    }

    pub fn varint(&mut self) -> Option<usize> {
        varint::take(&mut self.rest)
            .ok()
            .map(|value| value as usize)
    }

    pub fn text(&mut self) -> Option<StrBytes> {
        self.maybe_text()?
    }

    pub fn maybe_text(&mut self) -> Option<Option<StrBytes>> {
        let length = match self.is_compact {
            true => self.varint()?.checked_sub(1),
            false => self.i16()?.try_into().ok(),
        };
        let Some(length) = length else {
            return Some(None);
        };
        let text = str::from_utf8(self.rest.split_off(..length)?).ok()?;
        Some(Some(text.to_owned().into()))
    }

    /// Null counts as none.
    fn count(&mut self) -> Option<usize> {
        Some(match self.is_compact {
            true => self.varint()?.saturating_sub(1),
            false => self.i32()?.max(0) as usize,
        })
    }

    pub fn bytes(&mut self) -> Option<Bytes> {
        let length = self.count()?;
        self.rest.split_off(..length).map(Bytes::copy_from_slice)
    }

    /// Nothing is allocated by the count alone.
    pub fn array<T, C: FromIterator<T>>(
        &mut self,
        mut take: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<C> {
        (0..self.count()?).map(|_| take(self)).collect()
    }

    /// Passes the end of a compact struct, and gives its field of tag zero.
    pub fn tags(&mut self) -> Option<Option<Take<'a>>> {
        self.tagged(0)
    }

    /// The same for any tag.
    pub fn tagged(&mut self, wanted: usize) -> Option<Option<Take<'a>>> {
        let mut found = None;
        for _ in 0..self.varint()? {
            let (tag, length) = (self.varint()?, self.varint()?);
            let rest = self.rest.split_off(..length)?;
            if tag == wanted {
                found = Some(Take {
                    rest,
                    is_compact: true,
                });
            }
        }
        Some(found)
    }
}
