//! A serde deserializer for the ROS 1 wire format, which borrows strings and byte arrays.
//!
//! Fields follow each other without padding, in little-endian order. Strings and variable-length
//! arrays begin with a `u32` count.

use crate::formats::Parsed;
use crate::formats::bytes::ByteReader;
use serde::de::value::Error;
use serde::de::{self, Deserialize, DeserializeSeed, Error as _, SeqAccess, Visitor};

pub(super) fn from_bytes<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Parsed<T> {
    T::deserialize(&mut Deserializer(ByteReader::new(bytes))).map_err(|error| error.to_string())
}

struct Deserializer<'de>(ByteReader<'de>);

macro_rules! deserialize_numbers {
    ($($method:ident $visit:ident $number:ident,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit($number::from_le_bytes(self.0.array().map_err(Error::custom)?))
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Deserializer<'de> {
    type Error = Error;

    deserialize_numbers! {
        deserialize_u8 visit_u8 u8,
        deserialize_u16 visit_u16 u16,
        deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64,
        deserialize_i8 visit_i8 i8,
        deserialize_i16 visit_i16 i16,
        deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64,
        deserialize_f32 visit_f32 f32,
        deserialize_f64 visit_f64 f64,
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(u8::deserialize(self)? != 0)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_str(self.0.prefixed_str().map_err(Error::custom)?)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_borrowed_bytes(self.0.prefixed_bytes().map_err(Error::custom)?)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let len = u32::deserialize(&mut *self)?;
        self.deserialize_tuple(len as usize, visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(Elements { deserializer: self, remaining: len })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        // ROS 1's `std_msgs/Header` begins with a sequence number, which ROS 2 dropped.
        if name == "Header" {
            u32::deserialize(&mut *self)?;
        }
        self.deserialize_tuple(fields.len(), visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("a field's type is not supported in ROS 1 messages"))
    }

    serde::forward_to_deserialize_any! {
        char string byte_buf option unit unit_struct newtype_struct tuple_struct map enum
        identifier ignored_any
    }
}

/// The elements of an array, or the fields of a struct.
struct Elements<'a, 'de> {
    deserializer: &'a mut Deserializer<'de>,
    remaining: usize,
}

impl<'de> SeqAccess<'de> for Elements<'_, 'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        if self.remaining == 0 {
            return Ok(None);
        }
        self.remaining -= 1;
        seed.deserialize(&mut *self.deserializer).map(Some)
    }
}
