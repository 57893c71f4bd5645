//! Bodies written by the tables, for the tests here and as the seeds of the targets in `fuzz/`.

use bytes::BufMut;
use kafka_protocol::protocol::Request;

use super::layout::{Field, Layout, Shape};
pub use super::requests::visit_each;
use super::{Guarded, replies};

/// Something to do with the type of each guarded request.
pub trait Visitor {
    fn visit<R: Guarded + Request>(&mut self);
}

/// Gives the bytes of a number or an id of that size.
pub type Filler = fn(usize) -> Vec<u8>;

/// A body with two of everything that repeats, every known tag, and an unknown one in each struct.
pub struct Sample {
    pub bytes: Vec<u8>,
    pub elements: usize,
    version: i16,
    flexible: bool,
    filler: Filler,
}

impl Sample {
    /// Every string.
    pub const TEXT: &str = "dhara";

    pub fn request<R: Guarded>(version: i16, filler: Filler) -> Self {
        Self::of(&R::LAYOUT, version, filler)
    }

    /// `None` if the reply has no table.
    pub fn reply<R: Request>(version: i16, filler: Filler) -> Option<Self> {
        Some(Self::of(replies::layout_of(R::KEY)?, version, filler))
    }

    fn of(layout: &Layout, version: i16, filler: Filler) -> Self {
        let mut sample = Self {
            bytes: Vec::new(),
            elements: 0,
            version,
            flexible: version >= layout.flexible_since,
            filler,
        };
        sample.fields(layout.fields);
        sample
    }

    fn fields(&mut self, fields: &[Field]) {
        let version = self.version;
        let present = fields.iter().filter(|field| field.is_in(version));
        let (tagged, plain): (Vec<&Field>, _) = present.partition(|field| field.tag.is_some());
        plain.iter().for_each(|field| self.value(field.shape));
        if !self.flexible {
            return;
        }
        self.elements += tagged.len() + 1;
        self.bytes.push(tagged.len() as u8 + 1);
        for field in tagged {
            self.bytes
                .extend([field.tag.expect("just sorted") as u8, 0]);
            let start = self.bytes.len();
            self.value(field.shape);
            self.bytes[start - 1] = (self.bytes.len() - start) as u8;
        }
        self.bytes.extend([99, 2, 0xff, 0xff]);
    }

    fn value(&mut self, shape: Shape) {
        match shape {
            Shape::Fixed(size) => self.bytes.extend((self.filler)(size)),
            Shape::String => self.text(2),
            Shape::Bytes => self.text(4),
            Shape::Array(element) => self.array(element.shape),
            Shape::Structs(fields) => self.array(Shape::Struct(fields)),
            Shape::Struct(fields) => self.fields(fields),
            Shape::NullableStruct(fields) => {
                self.bytes.push(1);
                self.fields(fields);
            }
        }
    }

    fn text(&mut self, length_bytes: usize) {
        self.length(Self::TEXT.len() as u8, length_bytes);
        self.bytes.extend(Self::TEXT.as_bytes());
    }

    fn array(&mut self, element: Shape) {
        self.length(2, 4);
        self.elements += 2;
        self.value(element);
        self.value(element);
    }

    fn length(&mut self, length: u8, fixed_bytes: usize) {
        if self.flexible {
            self.bytes.push(length + 1);
        } else {
            self.bytes.put_uint(length.into(), fixed_bytes);
        }
    }
}
