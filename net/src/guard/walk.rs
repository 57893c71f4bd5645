//! One pass over a body that reads each length exactly as the library will, and checks it.
//!
//! The walk allocates nothing. Its time follows the elements that it counts, and its depth that of
//! the layout, whatever the bytes say.

use super::DecodeError;
use super::layout::{Field, Layout, Shape};
use crate::varint;

/// The extent of a body whose lengths are all sound.
#[derive(Debug)]
pub(super) struct Walked {
    pub(super) bytes: usize,
    /// Array elements and tagged fields, at every depth.
    pub(super) elements: usize,
}

pub(super) fn walk(
    layout: &Layout,
    body: &[u8],
    version: i16,
    max_elements: usize,
) -> Result<Walked, DecodeError> {
    let mut walker = Walker {
        rest: body,
        body_bytes: body.len(),
        version,
        flexible: version >= layout.flexible_since,
        elements: 0,
        max_elements,
    };
    walker.fields(layout.fields)?;
    Ok(Walked {
        bytes: walker.position(),
        elements: walker.elements,
    })
}

struct Walker<'a> {
    rest: &'a [u8],
    body_bytes: usize,
    version: i16,
    flexible: bool,
    elements: usize,
    max_elements: usize,
}

impl Walker<'_> {
    fn fields(&mut self, fields: &[Field]) -> Result<(), DecodeError> {
        for field in fields {
            if field.tag.is_none() && field.is_in(self.version) {
                self.value(field.shape)?;
            }
        }
        if self.flexible {
            let count = self.varint()? as usize;
            if count > 0 {
                self.tagged_fields(fields, count)?;
            }
        }
        Ok(())
    }

    fn tagged_fields(&mut self, fields: &[Field], count: usize) -> Result<(), DecodeError> {
        self.admit(count)?;
        for _ in 0..count {
            let (tag, size) = (self.varint()?, self.varint()? as usize);
            self.require(size)?;
            match fields
                .iter()
                .find(|field| field.tag == Some(tag) && field.is_in(self.version))
            {
                // The library reads a tag that it knows by its shape, whatever size is stated.
                // Skipping by the size would let a request show us one body and it another.
                Some(known) => self.value(known.shape)?,
                None => self.skip(size)?,
            }
        }
        Ok(())
    }

    // Inlined so that a struct's scalars and strings cost no call each.
    #[inline(always)]
    fn value(&mut self, shape: Shape) -> Result<(), DecodeError> {
        match shape {
            Shape::Fixed(size) => self.skip(size),
            Shape::String if !self.flexible => {
                let length = i16::from_be_bytes(self.take()?);
                self.skip(self.null_as_empty(length.into())?)
            }
            Shape::String | Shape::Bytes => {
                let length = self.length()?;
                self.skip(length)
            }
            Shape::Array(element) => self.array(element.shape),
            Shape::Structs(fields) => self.array(Shape::Struct(fields)),
            Shape::Struct(fields) => self.fields(fields),
            Shape::NullableStruct(fields) => match self.take()? {
                [1] => self.fields(fields),
                _ => Ok(()),
            },
        }
    }

    fn array(&mut self, element: Shape) -> Result<(), DecodeError> {
        let count = self.length()?;
        self.admit(count)?;
        match element {
            Shape::Fixed(size) => self.skip(count.saturating_mul(size)),
            _ => (0..count).try_for_each(|_| self.value(element)),
        }
    }

    /// Counts elements before they are walked. Each takes a byte at least.
    fn admit(&mut self, count: usize) -> Result<(), DecodeError> {
        self.require(count)?;
        if count > self.max_elements - self.elements {
            return Err(DecodeError::TooManyElements {
                limit: self.max_elements,
            });
        }
        self.elements += count;
        Ok(())
    }

    /// The length of an array, of bytes, or of a compact string. Null counts as empty.
    #[inline(always)]
    fn length(&mut self) -> Result<usize, DecodeError> {
        if self.flexible {
            return Ok(self.varint()?.saturating_sub(1) as usize);
        }
        let length = i32::from_be_bytes(self.take()?);
        self.null_as_empty(length)
    }

    fn null_as_empty(&self, length: i32) -> Result<usize, DecodeError> {
        match length {
            -1.. => Ok(length.max(0) as usize),
            _ => Err(DecodeError::NegativeLength {
                at: self.position(),
                length,
            }),
        }
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<u32, DecodeError> {
        varint::take(&mut self.rest).map_err(|error| match error {
            varint::Error::Truncated => self.truncated(1),
            varint::Error::TooLong => DecodeError::LongVarint {
                at: self.position(),
            },
        })
    }

    #[inline(always)]
    fn take<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (taken, rest) = self
            .rest
            .split_first_chunk()
            .ok_or_else(|| self.truncated(N))?;
        self.rest = rest;
        Ok(*taken)
    }

    #[inline(always)]
    fn skip(&mut self, size: usize) -> Result<(), DecodeError> {
        self.rest = self.rest.get(size..).ok_or_else(|| self.truncated(size))?;
        Ok(())
    }

    fn require(&self, size: usize) -> Result<(), DecodeError> {
        if size > self.rest.len() {
            Err(self.truncated(size))
        } else {
            Ok(())
        }
    }

    #[cold]
    fn truncated(&self, needed: usize) -> DecodeError {
        DecodeError::Truncated {
            at: self.position(),
            needed,
            left: self.rest.len(),
        }
    }

    fn position(&self) -> usize {
        self.body_bytes - self.rest.len()
    }
}
