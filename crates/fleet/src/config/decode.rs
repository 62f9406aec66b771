//! From a [`Node`] to a typed value, forgiving what is unambiguous: one value for a list, a number
//! for text, and text for a number. Errors point at the value.

use std::fmt::{self, Display};

use fabprov_model::error::{Error, Result};
use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, MapAccess, Visitor};

use super::document::{Entry, Node, Value};
use super::suggest;

#[derive(Debug)]
pub struct Mismatch {
    error: Error,
    missing: Option<&'static str>,
    /// What is missing is only a template that can't be filled in yet.
    undecided: bool,
}

impl From<Error> for Mismatch {
    fn from(error: Error) -> Self {
        Self { error, missing: None, undecided: false }
    }
}

impl Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Mismatch {}

impl de::Error for Mismatch {
    fn custom<T: Display>(message: T) -> Self {
        Error::new(message).into()
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Error::new(format!("unknown value `{variant}`"))
            .hint(suggest(variant, expected.iter().copied()))
            .into()
    }

    fn missing_field(field: &'static str) -> Self {
        Self {
            missing: Some(field),
            ..Error::new(format!("the key `{field}` is missing")).hint("add it").into()
        }
    }
}

impl Node {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(self).map_err(|mismatch| self.place(mismatch).error)
    }

    /// Checks all that can be checked; `None` if unknown values leave the result incomplete.
    pub(super) fn decode_if_known<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        match T::deserialize(self) {
            Ok(value) => Ok((!self.has_unknown()).then_some(value)),
            Err(mismatch) if mismatch.undecided => Ok(None),
            Err(mismatch) => Err(self.place(mismatch).error),
        }
    }

    /// The value of a key that may be left out.
    pub(super) fn decode_key<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.get(key).map(Self::decode).transpose()
    }

    fn has_unknown(&self) -> bool {
        match &self.value {
            Value::List(items) => items.iter().any(Self::has_unknown),
            Value::Table(entries) => entries.iter().any(|entry| entry.node.has_unknown()),
            other => matches!(other, Value::Unknown),
        }
    }

    fn is_known(&self) -> bool {
        !matches!(self.value, Value::Unknown)
    }

    fn place(&self, mismatch: Mismatch) -> Mismatch {
        Mismatch { error: mismatch.error.at(self.location()), ..mismatch }
    }
}

struct Entries<'a>(std::slice::Iter<'a, Entry>, Option<&'a Node>);

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Mismatch;

    fn next_key_seed<K: de::DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Mismatch> {
        let Some(entry) = self.0.find(|entry| entry.node.is_known()) else { return Ok(None) };
        self.1 = Some(&entry.node);
        let key = seed.deserialize(entry.key.as_str().into_deserializer());
        key.map(Some)
            .map_err(|mismatch: Mismatch| mismatch.error.at(entry.key_span.location()).into())
    }

    fn next_value_seed<V: de::DeserializeSeed<'de>>(
        &mut self,
        seed: V,
    ) -> Result<V::Value, Mismatch> {
        let node = self.1.take().ok_or_else(|| Error::new("a value has no key"))?;
        seed.deserialize(node).map_err(|mismatch| node.place(mismatch))
    }
}

impl<'de> IntoDeserializer<'de, Mismatch> for &Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// These methods also take a number or a boolean that is written as text, as a template gives it.
macro_rules! parsed_from_text {
    ($($visit:ident: $($method:ident)*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
            match &self.value {
                Value::Text(text) => match text.trim().parse() {
                    Ok(parsed) => visitor.$visit(parsed),
                    Err(_) => visitor.visit_str(text),
                },
                _ => self.deserialize_any(visitor),
            }
        }
    )*)*};
}

impl<'de> Deserializer<'de> for &Node {
    type Error = Mismatch;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match &self.value {
            Value::Text(text) => visitor.visit_str(text),
            Value::Integer(number, _) => visitor.visit_i64(*number),
            Value::Float(number, _) => visitor.visit_f64(*number),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::List(_) => self.deserialize_seq(visitor),
            // A type that has to guess its shape can't do so from half a table.
            Value::Table(_) | Value::Unknown if self.has_unknown() => {
                Err(Mismatch { undecided: true, ..Error::new("it is not known yet").into() })
            }
            Value::Table(_) | Value::Unknown => self.deserialize_map(visitor),
        }
    }

    parsed_from_text! {
        visit_bool: deserialize_bool;
        visit_i64: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64;
        visit_f64: deserialize_f32 deserialize_f64;
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        match &self.value {
            Value::Integer(_, spelling) | Value::Float(_, spelling) => visitor.visit_str(spelling),
            Value::Bool(value) => visitor.visit_string(value.to_string()),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        // The item that was taken last is the one that a failure is about.
        let current = std::cell::Cell::new(self);
        let items =
            self.items().iter().filter(|item| item.is_known()).inspect(|item| current.set(item));
        SeqDeserializer::new(items)
            .deserialize_any(visitor)
            .map_err(|mismatch| current.get().place(mismatch))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_map(Entries(self.entries()?.iter(), None))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        self.only_keys(fields)?;
        self.deserialize_map(visitor).map_err(|mut mismatch| {
            mismatch.undecided |=
                mismatch.missing.take().is_some_and(|field| self.get(field).is_some());
            mismatch
        })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        match &self.value {
            Value::Text(text) => visitor.visit_enum(text.as_str().into_deserializer()),
            Value::Table(entries) if entries.len() == 1 => {
                let variant = entries.iter().map(|entry| (entry.key.as_str(), &entry.node));
                visitor.visit_enum(MapAccessDeserializer::new(MapDeserializer::new(variant)))
            }
            _ => Err(Error::new("expected one word in quotes").into()),
        }
    }

    serde::forward_to_deserialize_any! { char bytes byte_buf unit unit_struct tuple tuple_struct identifier ignored_any }
}
