//! Reads a query string into structs. Unlike the usual reader it takes lists, as `id=A&id=B` or `id=A,B`, lets
//! several structs share one query, and names the parameter in each error.

use std::collections::BTreeMap;

use serde::de::value::{Error as Fault, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};

use super::{Error, Result};

pub struct Parameters {
    left: BTreeMap<String, Vec<String>>,
    known: Vec<&'static str>,
}

impl Parameters {
    pub fn parse(query: Option<&str>) -> Parameters {
        let mut left = BTreeMap::<_, Vec<_>>::new();
        let pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
        // A form sends its blank fields too.
        for (name, value) in pairs.filter(|(_, value)| !value.trim().is_empty()) {
            left.entry(name.into_owned()).or_default().push(value.into_owned());
        }
        Parameters { left, known: Vec::new() }
    }

    /// Takes out the parameters that `T` has fields for.
    pub fn take<T: DeserializeOwned>(&mut self) -> Result<T> {
        T::deserialize(self).map_err(|fault| Error::invalid(format!("in the query: {fault}")))
    }

    pub fn finish(self) -> Result<()> {
        let Some(name) = self.left.keys().next() else { return Ok(()) };
        Err(Error::invalid(format!("unknown parameter `{name}`; known are: {}", self.known.join(", "))))
    }
}

fn fields_of(
    parameters: impl Iterator<Item = (String, Vec<String>)>,
) -> impl Iterator<Item = (String, Values)> {
    parameters.map(|(name, values)| (name.clone(), Values { name, values }))
}

impl<'de> Deserializer<'de> for &mut Parameters {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_map(MapDeserializer::new(fields_of(std::mem::take(&mut self.left).into_iter())))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.known.extend(fields);
        let own = self.left.extract_if(.., |name, _| fields.contains(&name.as_str()));
        visitor.visit_map(MapDeserializer::new(fields_of(own)))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// All that was given for one parameter.
struct Values {
    name: String,
    values: Vec<String>,
}

impl Values {
    fn only<T>(self, read: impl FnOnce(&str) -> Result<T, Fault>) -> Result<T, Fault> {
        let outcome = match &self.values[..] {
            [value] => read(value),
            _ => Err(Fault::custom("it is given more than once")),
        };
        outcome.map_err(|fault| Fault::custom(format!("`{}`: {fault}", self.name)))
    }
}

impl IntoDeserializer<'_> for Values {
    type Deserializer = Values;

    fn into_deserializer(self) -> Values {
        self
    }
}

macro_rules! parsed {
    ($($($method:ident)+ => $visit:ident, $expected:literal;)+) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            self.only(|value| {
                let parsed = value.trim().to_ascii_lowercase().parse();
                visitor.$visit(parsed.map_err(|_| Fault::custom(format!("{value:?} is not {}", $expected)))?)
            })
        }
    )+)+};
}

impl<'de> Deserializer<'de> for Values {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.values.len() > 1 { self.deserialize_seq(visitor) } else { self.deserialize_str(visitor) }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.only(|value| visitor.visit_str(value))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let items = self.values.iter().flat_map(|value| value.split(','));
        let items = items.map(|item| Values { name: self.name.clone(), values: vec![item.trim().into()] });
        visitor.visit_seq(SeqDeserializer::new(items))
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Fault> {
        self.only(|value| visitor.visit_enum(value.trim().to_lowercase().into_deserializer()))
    }

    parsed! {
        deserialize_bool => visit_bool, "true or false";
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 => visit_u64, "a whole number, 0 or more";
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 => visit_i64, "a whole number";
        deserialize_f32 deserialize_f64 => visit_f64, "a number";
    }

    serde::forward_to_deserialize_any! {
        char bytes byte_buf unit unit_struct tuple tuple_struct map struct identifier ignored_any
    }
}
