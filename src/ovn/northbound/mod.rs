//! OVN's northbound database: a replica of it, and the one connection through which it is changed.

mod database;
mod replica;
mod rows;
mod session;
mod subscriptions;

pub use database::{Error, Servers};
pub use replica::{Replica, Table, Topic};
pub use rows::{OWNER_KEY, POD_UID_KEY, Port, Router, RouterPort, Row, Switch};
pub use session::{Failure, Output, Session};
