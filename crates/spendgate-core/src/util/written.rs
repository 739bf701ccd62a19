//! How values are written in the TOML files, where that differs from the types that hold them.
//!
//! These types only describe fields to schemars, and are never made.

use std::borrow::Cow;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, DeserializeOwned, Deserializer, Visitor};

#[derive(JsonSchema)]
#[schemars(inline, extend("type" = ["integer", "string"], "minimum" = 1))]
pub(crate) struct Count;

#[derive(JsonSchema)]
#[schemars(inline, extend("type" = ["number", "string"], "minimum" = 0))]
pub(crate) struct Amount;

#[derive(JsonSchema)]
#[schemars(inline, extend("type" = "string", "examples" = ["500ms", "30s", "2m"]))]
pub(crate) struct Time;

#[derive(JsonSchema)]
#[schemars(inline, extend("type" = ["object", "string"]))]
pub(crate) struct TableOrText;

pub(crate) type Contract = Either<TableOrText, bool>;

pub(crate) type OneOrMany<T> = Either<T, Vec<T>>;

pub(crate) struct Either<A, B>(PhantomData<(A, B)>);

impl<A: JsonSchema, B: JsonSchema> JsonSchema for Either<A, B> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("{}Or{}", A::schema_name(), B::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<A>(), generator.subschema_for::<B>()] })
    }
}

/// The name of one of an enum's variants.
///
/// A derived schema lists documented variants one by one, and schemars cannot take that form as a table's keys.
pub(crate) struct Name<T>(PhantomData<T>);

impl<T: DeserializeOwned> JsonSchema for Name<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<T>().into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let mut names: &[&str] = &[];
        let _ = T::deserialize(VariantNames(&mut names));
        json_schema!({ "type": "string", "enum": names })
    }
}

/// Takes down the variants that an enum asks for, and gives it nothing.
struct VariantNames<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for VariantNames<'_> {
    type Error = de::value::Error;

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = variants;
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("there is no value"))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
