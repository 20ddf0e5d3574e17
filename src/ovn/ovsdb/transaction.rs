//! Builds transactions and reads their results.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Map, Uuid, map, set};

/// Operations that commit together or not at all.
///
/// A `row` argument is a [`Uuid`] or what [`Self::insert`] returned.
#[derive(Debug, Default, PartialEq)]
pub struct Transaction {
    guards: Vec<Value>,
    changes: Vec<Value>,
}

/// Why a transaction did not commit.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{error}: {details}")]
pub struct Rejection {
    #[serde(default)]
    error: String,
    #[serde(default)]
    details: String,
}

impl Transaction {
    /// Whether it would change nothing. Guards do not count.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Commit only if the row exists and has these values.
    pub fn expect(&mut self, table: &str, row: Uuid, values: Value) {
        let columns: Vec<_> = values.as_object().into_iter().flat_map(|values| values.keys()).collect();
        self.guards.push(json!({
            "op": "wait", "timeout": 0, "table": table, "where": is(row),
            "columns": columns, "until": "==", "rows": [values],
        }));
    }

    /// Commit only if no row has this name: for tables that do not keep names unique themselves.
    pub fn expect_unused(&mut self, table: &str, name: &str) {
        self.guards.push(json!({
            "op": "wait", "timeout": 0, "table": table, "where": [["name", "==", name]],
            "columns": ["name"], "until": "==", "rows": [],
        }));
    }

    /// Returns a reference to the new row, for later operations.
    pub fn insert(&mut self, table: &str, values: Value) -> Value {
        let name = format!("row{}", self.changes.len());
        self.changes.push(json!({"op": "insert", "table": table, "uuid-name": name, "row": values}));
        json!(["named-uuid", name])
    }

    pub fn update(&mut self, table: &str, row: Uuid, values: Value) {
        self.changes.push(json!({"op": "update", "table": table, "where": is(row), "row": values}));
    }

    pub fn delete(&mut self, table: &str, row: Uuid) {
        self.changes.push(json!({"op": "delete", "table": table, "where": is(row)}));
    }

    pub fn add_member(&mut self, table: &str, row: impl Serialize, column: &str, member: impl Serialize) {
        self.mutate(table, row, json!([[column, "insert", member]]));
    }

    pub fn remove_member(&mut self, table: &str, row: Uuid, column: &str, member: Uuid) {
        self.mutate(table, row, json!([[column, "delete", member]]));
    }

    /// Gives keys of a map column their `wanted` values, if they differ from `current`. An empty value removes
    /// the key. Other keys are left alone.
    pub fn set_keys(&mut self, table: &str, row: Uuid, column: &str, current: &Map, wanted: &[(&str, &str)]) {
        let differs = |(key, value): &(&str, &str)| current.get(*key).map_or("", String::as_str) != *value;
        let changed: Vec<_> = wanted.iter().copied().filter(differs).collect();
        if !changed.is_empty() {
            // Inserting a key that exists succeeds and keeps the old value, so delete it first.
            let keys = set(changed.iter().map(|(key, _)| key));
            let pairs = map(changed.into_iter().filter(|(_, value)| !value.is_empty()));
            self.mutate(table, row, json!([[column, "delete", keys], [column, "insert", pairs]]));
        }
    }

    fn mutate(&mut self, table: &str, row: impl Serialize, mutations: Value) {
        self.changes.push(json!({"op": "mutate", "table": table, "where": is(row), "mutations": mutations}));
    }

    /// The parameters of a `transact` request. `comment` goes into the database's log.
    pub fn into_params(self, database: &str, comment: &str) -> Value {
        let comment = json!({"op": "comment", "comment": comment});
        [database.into()].into_iter().chain(self.guards).chain(self.changes).chain([comment]).collect()
    }
}

fn is(row: impl Serialize) -> Value {
    json!([["_uuid", "==", row]])
}

impl Rejection {
    /// Finds the failure in a `transact` result: one operation's, or the commit's in an extra element.
    pub fn find(result: &RawValue) -> serde_json::Result<Option<Self>> {
        let elements: Vec<Option<Self>> = serde_json::from_str(result.get())?;
        Ok(elements.into_iter().flatten().find(|element| !element.error.is_empty()))
    }

    /// Whether another writer got in first, so that a fresh plan may succeed.
    pub fn is_conflict(&self) -> bool {
        // A guard that does not hold is a wait that "timed out".
        ["timed out", "constraint violation", "referential integrity violation"]
            .contains(&self.error.as_str())
    }
}
