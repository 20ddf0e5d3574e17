//! A copy of four northbound tables, kept current by a monitor.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::rows::{Port, Router, RouterPort, Row, Switch};
use crate::ovn::api::names::Subject;
use crate::ovn::ovsdb::{Error, Uuid};

/// The rows of one table that have one name, whether or not there are any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Topic {
    table: &'static str,
    name: String,
}

impl Topic {
    pub fn of<R: Row>(name: &str) -> Self {
        Self { table: R::TABLE, name: name.to_owned() }
    }
}

/// What an update touched.
#[derive(Debug, Default)]
pub struct Changes {
    pub topics: HashSet<Topic>,
    /// The objects that the changed rows belong to, or did.
    pub subjects: HashSet<Subject>,
}

impl Changes {
    fn note<R: Row>(&mut self, row: &R) {
        self.topics.insert(Topic::of::<R>(row.name()));
        self.subjects.extend(row.subject());
    }
}

/// The payload of an `update2` notification: by table, by row.
pub type Update<'a> = HashMap<&'a str, HashMap<Uuid, &'a RawValue>>;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum RowUpdate {
    #[serde(alias = "initial", alias = "insert")]
    Modify(HashMap<String, Value>),
    Delete(()),
}

#[derive(Default)]
pub struct Table<R> {
    rows: HashMap<Uuid, R>,
    by_name: BTreeSet<(String, Uuid)>,
}

impl<R: Row> Table<R> {
    pub fn get(&self, uuid: Uuid) -> Option<&R> {
        self.rows.get(&uuid)
    }

    pub fn iter(&self) -> impl Iterator<Item = &R> {
        self.rows.values()
    }

    /// The rows whose names sort at or after `name`, in order.
    pub fn starting_at(&self, name: &str) -> impl Iterator<Item = &R> + use<'_, R> {
        self.by_name.range((name.to_owned(), Uuid::default())..).filter_map(|(_, uuid)| self.get(*uuid))
    }

    fn apply(&mut self, update: &Update, changes: &mut Changes) -> Result<(), Error> {
        for (&uuid, change) in update.get(R::TABLE).into_iter().flatten() {
            let change = serde_json::from_str(change.get())?;
            // A new or deleted port has its own update. Reporting its switch too would wake every pod on the switch.
            let is_relevant = !matches!(&change, RowUpdate::Modify(columns) if columns.keys().eq(["ports"]));
            let old = self.rows.remove(&uuid);
            if let Some(old) = &old {
                self.by_name.remove(&(old.name().to_owned(), uuid));
                if is_relevant {
                    changes.note(old);
                }
            }
            let RowUpdate::Modify(columns) = change else { continue };
            let mut row = old.unwrap_or_else(|| R::empty(uuid));
            for (name, difference) in &columns {
                let applied = row.column(name).and_then(|column| column.apply(difference));
                applied.ok_or_else(|| Error::Protocol(format!("unexpected value in {}.{name}", R::TABLE)))?;
            }
            if is_relevant {
                changes.note(&row);
            }
            self.by_name.insert((row.name().to_owned(), uuid));
            self.rows.insert(uuid, row);
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Replica {
    pub switches: Table<Switch>,
    pub ports: Table<Port>,
    pub routers: Table<Router>,
    pub router_ports: Table<RouterPort>,
}

impl Replica {
    /// What to ask `monitor_cond` for. Plain `monitor` would resend all of a switch's ports for each new one.
    pub fn monitor_request() -> Value {
        fn table<R: Row>() -> (&'static str, Value) {
            (R::TABLE, json!([{"columns": R::COLUMNS}]))
        }
        [table::<Switch>(), table::<Port>(), table::<Router>(), table::<RouterPort>()].into_iter().collect()
    }

    pub fn apply(&mut self, update: &Update) -> Result<Changes, Error> {
        let mut changes = Changes::default();
        self.switches.apply(update, &mut changes)?;
        self.ports.apply(update, &mut changes)?;
        self.routers.apply(update, &mut changes)?;
        self.router_ports.apply(update, &mut changes)?;
        Ok(changes)
    }

    /// Every object that has rows.
    pub fn subjects(&self) -> HashSet<Subject> {
        self.switches
            .iter()
            .filter_map(Row::subject)
            .chain(self.ports.iter().filter_map(Row::subject))
            .collect()
    }
}
