//! Column values: how they are written, and how a monitor's differences apply to them.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

/// A row's identity. It serialises as a reference to the row, and deserialises from bare text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid(u128);

pub type Map = BTreeMap<String, String>;

impl Uuid {
    fn parse(text: &str) -> Option<Self> {
        u128::from_str_radix(&text.replace('-', ""), 16).ok().map(Self)
    }
}

impl Serialize for Uuid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let hex = format!("{:032x}", self.0);
        let text = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
        ("uuid", text).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Uuid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("malformed UUID"))
    }
}

pub fn set<T: Serialize>(items: impl IntoIterator<Item = T>) -> Value {
    json!(["set", items.into_iter().collect::<Vec<_>>()])
}

pub fn map<K: Serialize, V: Serialize>(pairs: impl IntoIterator<Item = (K, V)>) -> Value {
    json!(["map", pairs.into_iter().collect::<Vec<_>>()])
}

/// A column of a replicated row. A new row arrives as its difference from an empty one.
pub trait Column {
    /// Applies a difference from an `update2` notification. `None` if it has the wrong type.
    fn apply(&mut self, difference: &Value) -> Option<()>;
}

impl Column for String {
    fn apply(&mut self, difference: &Value) -> Option<()> {
        *self = string(difference)?;
        Some(())
    }
}

impl Column for Option<String> {
    fn apply(&mut self, difference: &Value) -> Option<()> {
        *self = match members(difference) {
            [] => None,
            [value, ..] => Some(string(value)?),
        };
        Some(())
    }
}

impl Column for BTreeSet<String> {
    fn apply(&mut self, difference: &Value) -> Option<()> {
        toggle(self, difference, string)
    }
}

impl Column for BTreeSet<Uuid> {
    fn apply(&mut self, difference: &Value) -> Option<()> {
        toggle(self, difference, |reference| Uuid::parse(reference[1].as_str()?))
    }
}

impl Column for Map {
    /// A pair that is already there is a removal. Any other is an addition or a new value.
    fn apply(&mut self, difference: &Value) -> Option<()> {
        for pair in difference[1].as_array()? {
            let (key, value) = (string(&pair[0])?, string(&pair[1])?);
            if self.remove(&key).as_ref() != Some(&value) {
                self.insert(key, value);
            }
        }
        Some(())
    }
}

fn toggle<T: Ord>(set: &mut BTreeSet<T>, difference: &Value, decode: fn(&Value) -> Option<T>) -> Option<()> {
    for member in members(difference) {
        let member = decode(member)?;
        if !set.remove(&member) {
            set.insert(member);
        }
    }
    Some(())
}

/// A set of one is sent as its bare member.
fn members(set: &Value) -> &[Value] {
    match set[1].as_array() {
        Some(members) if set[0] == "set" => members,
        _ => std::slice::from_ref(set),
    }
}

fn string(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after<C: Column + Default>(differences: &[Value]) -> C {
        let mut column = C::default();
        differences.iter().for_each(|difference| column.apply(difference).unwrap());
        column
    }

    #[test]
    fn differences_toggle_sets_edit_maps_and_replace_single_values() {
        assert_eq!(after::<BTreeSet<String>>(&[json!("a"), set(["a", "b"])]), ["b".to_owned()].into());
        let edits = [map([("a", "1"), ("b", "2")]), map([("a", "1"), ("b", "3")])];
        assert_eq!(after::<Map>(&edits), [("b".into(), "3".into())].into());
        assert_eq!(after::<Option<String>>(&[json!("a"), json!("b")]), Some("b".into()));
        assert_eq!(after::<Option<String>>(&[json!("a"), json!(["set", []])]), None);
        assert_eq!(Map::new().apply(&json!(7)), None);
    }

    #[test]
    fn a_reference_keeps_its_leading_zeros() {
        let reference = json!(["uuid", "00345678-0abc-def0-0234-00789abcdef0"]);
        assert_eq!(json!(after::<BTreeSet<Uuid>>(std::slice::from_ref(&reference))), json!([reference]));
    }
}
