//! The keys and values that a settings type takes, found by asking its own `Deserialize`.
//!
//! Each question leads the type down one path of keys, and notes what it asks for at the end. So a
//! schema that is made from a shape cannot drift from the code that reads the file.

use std::cell::Cell;

use serde::de::value::{Error, StrDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor,
};
use serde::forward_to_deserialize_any;

#[derive(Clone, Debug)]
pub enum Shape {
    Any,
    Boolean,
    Number,
    Text,
    Choice(&'static [&'static str]),
    List(Box<Shape>),
    /// With keys of the user's choosing.
    Map(Box<Shape>),
    Table(Vec<(&'static str, Shape)>),
}

/// Deeper than any settings, so that a type that holds itself ends.
const DEEPEST: usize = 6;

impl Shape {
    pub fn of<T: DeserializeOwned>() -> Self {
        at(&|probe| drop(T::deserialize(probe)), &[])
    }

    /// A table of keys that are read by hand.
    pub fn with_keys(keys: &[&'static str]) -> Self {
        Self::Table(keys.iter().map(|key| (*key, Self::Any)).collect())
    }

    /// Adds a key to a table, or says more of one that it has.
    pub fn with(mut self, key: &'static str, shape: Self) -> Self {
        if let Self::Table(keys) = &mut self {
            keys.retain(|(own, _)| *own != key);
            keys.push((key, shape));
        }
        self
    }

    /// Adds the keys that this table lacks.
    pub fn or_any(self, keys: impl IntoIterator<Item = &'static str>) -> Self {
        keys.into_iter().fold(self, |table, key| match &table {
            Self::Table(own) if own.iter().all(|(own, _)| *own != key) => {
                table.with(key, Self::Any)
            }
            _ => table,
        })
    }
}

fn at(ask: &dyn Fn(Probe), path: &[&'static str]) -> Shape {
    let found = Cell::new(Shape::Any);
    if path.len() < DEEPEST {
        ask(Probe { path, found: &found });
    }
    let inside = |key| at(ask, &[path, &[key]].concat());
    match found.into_inner() {
        Shape::List(_) => Shape::List(inside("").into()),
        Shape::Map(_) => Shape::Map(inside("").into()),
        Shape::Table(keys) => {
            Shape::Table(keys.into_iter().map(|(key, _)| (key, inside(key))).collect())
        }
        plain => plain,
    }
}

#[derive(Clone, Copy)]
struct Probe<'a> {
    path: &'a [&'static str],
    found: &'a Cell<Shape>,
}

impl Probe<'_> {
    fn note<T>(self, shape: Shape) -> Result<T, Error> {
        self.found.set(shape);
        Err(Error::custom("noted"))
    }

    fn step(self) -> Self {
        Self { path: self.path.get(1..).unwrap_or_default(), ..self }
    }
}

macro_rules! noting {
    ($shape:ident: $($method:ident)*) => {
        $(fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> { self.note(Shape::$shape) })*
    };
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    noting!(Any: deserialize_any);
    noting!(Boolean: deserialize_bool);
    noting!(Text: deserialize_str deserialize_string);
    noting!(Number: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_i32 deserialize_i64 deserialize_f64);
    forward_to_deserialize_any!(i8 i16 f32 char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any);

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        names: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, Error> {
        self.note(Shape::Choice(names))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.path.is_empty() {
            self.note(Shape::List(Shape::Any.into()))
        } else {
            visitor.visit_seq(self)
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.path.is_empty() {
            self.note(Shape::Map(Shape::Any.into()))
        } else {
            visitor.visit_map(self)
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.path.is_empty() {
            self.note(Shape::with_keys(keys))
        } else {
            visitor.visit_map(self)
        }
    }
}

impl<'de> SeqAccess<'de> for Probe<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        seed.deserialize(self.step()).map(Some)
    }
}

impl<'de> MapAccess<'de> for Probe<'_> {
    type Error = Error;

    /// A map whose keys are particular refuses this one, and its values are then left open.
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        seed.deserialize(StrDeserializer::new(self.path.first().unwrap_or(&""))).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.step())
    }
}
