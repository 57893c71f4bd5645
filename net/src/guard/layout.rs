//! The words in which a request's layout is written down.
//!
//! A layout says only how far each field reaches. Names, defaults and nullability are left to the
//! library, as none of them changes which bytes it reads.

/// The fields of one API's request, over all of its versions.
#[derive(Debug)]
pub struct Layout {
    /// From this version on, lengths are varints and each struct ends with tagged fields.
    pub(super) flexible_since: i16,
    pub(super) fields: &'static [Field],
}

/// A value, and the versions that have it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Field {
    pub(super) shape: Shape,
    pub(super) tag: Option<u32>,
    first_version: i16,
    last_version: i16,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Shape {
    Fixed(usize),
    String,
    Bytes,
    Array(&'static Field),
    Struct(&'static [Field]),
    /// A byte that is 1 if the struct follows.
    NullableStruct(&'static [Field]),
    /// An array of structs, which saves the tables a level of nesting.
    Structs(&'static [Field]),
}

pub(super) const BOOL: Field = Field::new(Shape::Fixed(1));
pub(super) const INT8: Field = Field::new(Shape::Fixed(1));
pub(super) const INT16: Field = Field::new(Shape::Fixed(2));
pub(super) const INT32: Field = Field::new(Shape::Fixed(4));
pub(super) const INT64: Field = Field::new(Shape::Fixed(8));
pub(super) const FLOAT64: Field = Field::new(Shape::Fixed(8));
pub(super) const UUID: Field = Field::new(Shape::Fixed(16));
pub(super) const STRING: Field = Field::new(Shape::String);
pub(super) const BYTES: Field = Field::new(Shape::Bytes);

pub(super) const fn array(element: &'static Field) -> Field {
    Field::new(Shape::Array(element))
}

pub(super) const fn structs(fields: &'static [Field]) -> Field {
    Field::new(Shape::Structs(fields))
}

pub(super) const fn one_struct(fields: &'static [Field]) -> Field {
    Field::new(Shape::Struct(fields))
}

pub(super) const fn nullable_struct(fields: &'static [Field]) -> Field {
    Field::new(Shape::NullableStruct(fields))
}

impl Field {
    const fn new(shape: Shape) -> Field {
        Field {
            shape,
            tag: None,
            first_version: 0,
            last_version: i16::MAX,
        }
    }

    /// Absent before `version`.
    pub(super) const fn since(self, version: i16) -> Field {
        Field {
            first_version: version,
            ..self
        }
    }

    /// Absent after `version`.
    pub(super) const fn until(self, version: i16) -> Field {
        Field {
            last_version: version,
            ..self
        }
    }

    /// Sent, if at all, among the struct's tagged fields.
    pub(super) const fn tagged(self, tag: u32) -> Field {
        Field {
            tag: Some(tag),
            ..self
        }
    }

    pub(super) fn is_in(&self, version: i16) -> bool {
        self.first_version <= version && version <= self.last_version
    }
}
