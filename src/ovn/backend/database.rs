//! A monitored connection to the server that leads the northbound database.

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::ovn::ovsdb::{self, Connection, Endpoint, Incoming, Rejection, TlsFiles, Transaction};
use crate::ovn::plan::replica::{Changes, Replica, Update};

const DATABASE: &str = "OVN_Northbound";
/// The database in which every server describes itself.
const SERVER: &str = "_Server";

/// Where the database is: one server, or the members of a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Servers {
    pub endpoints: Vec<Endpoint>,
    pub tls: Option<TlsFiles>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Ovsdb(#[from] ovsdb::Error),
    #[error("the server has no {DATABASE} database")]
    NoDatabase,
    #[error("the server does not lead its cluster")]
    NotLeader,
    #[error("cannot use the northbound database: {}", .0.join("; "))]
    Unreachable(Vec<String>),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Ovsdb(error.into())
    }
}

pub enum Event {
    Changed(Changes),
    /// The server sends a transaction's changes ahead of its result, so the replica has them already.
    Finished {
        id: u64,
        rejection: Option<Rejection>,
    },
}

pub struct Database {
    connection: Connection,
    replica: Replica,
}

impl Database {
    /// Tries each server in turn. Only the leader will do: a follower may lag, and we plan by what we read.
    pub async fn connect(servers: &Servers) -> Result<Self, Error> {
        let mut failures = Vec::new();
        for endpoint in &servers.endpoints {
            match Self::connect_to(endpoint, servers.tls.as_ref()).await {
                Ok(database) => {
                    let passed_over = (!failures.is_empty()).then(|| failures.join("; "));
                    tracing::info!(%endpoint, passed_over, "connected to the northbound database");
                    return Ok(database);
                }
                Err(error) => failures.push(format!("{endpoint}: {error}")),
            }
        }
        Err(Error::Unreachable(failures))
    }

    async fn connect_to(endpoint: &Endpoint, tls: Option<&TlsFiles>) -> Result<Self, Error> {
        let mut this =
            Self { connection: Connection::open(endpoint, tls).await?, replica: Replica::default() };
        let role = json!({"Database": {"columns": ["name", "leader", "connected"]}});
        match role_in(&this.call("monitor", json!([SERVER, SERVER, role])).await?)? {
            Some(Role::Leader) => {}
            Some(Role::Follower) => return Err(Error::NotLeader),
            None => return Err(Error::NoDatabase),
        }
        let rows = this.call("monitor_cond", json!([DATABASE, DATABASE, Replica::monitor_request()])).await?;
        this.replica.apply(&serde_json::from_str(rows.get())?)?;
        Ok(this)
    }

    /// For use while nothing else is outstanding.
    async fn call(&mut self, method: &str, params: Value) -> Result<Box<RawValue>, Error> {
        self.connection.request(method, params);
        loop {
            match self.connection.receive().await? {
                Incoming::Response { result, .. } => return Ok(result.map_err(ovsdb::Error::Refused)?),
                Incoming::Notification { method, params } => drop(self.notified(&method, &params)?),
            }
        }
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    /// Queues a transaction, and returns the id that its result will carry.
    pub fn transact(&mut self, transaction: Transaction, comment: &str) -> u64 {
        self.connection.request("transact", transaction.into_params(DATABASE, comment))
    }

    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Event, Error> {
        Ok(match self.connection.receive().await? {
            Incoming::Response { id, result } => {
                Event::Finished { id, rejection: Rejection::find(&result.map_err(ovsdb::Error::Refused)?)? }
            }
            Incoming::Notification { method, params } => Event::Changed(self.notified(&method, &params)?),
        })
    }

    fn notified(&mut self, method: &str, params: &RawValue) -> Result<Changes, Error> {
        match method {
            "update2" => {
                let (_monitor, update): (&str, Update) = serde_json::from_str(params.get())?;
                return Ok(self.replica.apply(&update)?);
            }
            "update" => {
                let (_monitor, update): (&str, &RawValue) = serde_json::from_str(params.get())?;
                if role_in(update)? == Some(Role::Follower) {
                    return Err(Error::NotLeader);
                }
            }
            _ => {}
        }
        Ok(Changes::default())
    }
}

#[derive(PartialEq)]
enum Role {
    /// A server without a cluster always leads.
    Leader,
    Follower,
}

/// The server's role for our database, if this update to the `_Server` database mentions it.
fn role_in(update: &RawValue) -> Result<Option<Role>, Error> {
    let update: Value = serde_json::from_str(update.get())?;
    let mut rows = update["Database"].as_object().into_iter().flatten().map(|(_, change)| &change["new"]);
    let leads = |row: &Value| row["leader"] == true && row["connected"] == true;
    Ok(rows
        .find(|row| row["name"] == DATABASE)
        .map(|row| if leads(row) { Role::Leader } else { Role::Follower }))
}
