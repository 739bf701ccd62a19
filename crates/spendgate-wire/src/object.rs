//! The fields of a JSON object, in their order.

use std::collections::HashMap;
use std::ops::Deref;

use crate::Json;

/// Up to this many keys, a search is quicker than a hash. Nearly every object has fewer.
const FEW: usize = 64;

/// A JSON object. Of two fields with one key, the first is the one that is found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object {
    fields: Vec<(String, Json)>,
    /// Where each key is, once there are more than a few.
    #[expect(clippy::box_collection, reason = "a bare map would double the size of every value")]
    places: Option<Box<HashMap<String, usize>>>,
}

impl Object {
    fn place(&self, key: &str) -> Option<usize> {
        match &self.places {
            Some(places) => places.get(key).copied(),
            None => self.fields.iter().position(|(name, _)| name == key),
        }
    }

    fn note_places_from(&mut self, first_new: usize) {
        if self.fields.len() > FEW {
            let known = if self.places.is_some() { first_new } else { 0 };
            let places = self.places.get_or_insert_default();
            for (at, (key, _)) in (known..).zip(&self.fields[known..]) {
                places.entry(key.clone()).or_insert(at);
            }
        }
    }

    pub(crate) fn value(&self, key: &str) -> Option<&Json> {
        Some(&self.fields[self.place(key)?].1)
    }

    /// Returns the value under a key. A missing key is first added, with null.
    pub(crate) fn value_mut(&mut self, key: &str) -> &mut Json {
        let at = self.place(key).unwrap_or_else(|| {
            let at = self.fields.len();
            self.fields.push((key.to_owned(), Json::Null));
            self.note_places_from(at);
            at
        });
        &mut self.fields[at].1
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (&str, &mut Json)> {
        self.fields.iter_mut().map(|(key, value)| (key.as_str(), value))
    }

    pub(crate) fn into_fields(self) -> Vec<(String, Json)> {
        self.fields
    }
}

impl Deref for Object {
    type Target = [(String, Json)];

    fn deref(&self) -> &Self::Target {
        &self.fields
    }
}

impl From<Vec<(String, Json)>> for Object {
    fn from(fields: Vec<(String, Json)>) -> Self {
        let mut object = Self { fields, places: None };
        object.note_places_from(0);
        object
    }
}

impl FromIterator<(String, Json)> for Object {
    fn from_iter<I: IntoIterator<Item = (String, Json)>>(fields: I) -> Self {
        Vec::from_iter(fields).into()
    }
}
