//! Pure functions from a goal and the rows that exist to the next step.

mod addresses;
mod claim;
mod cluster;
mod link;
pub mod need;
mod network;
mod pod;
pub mod replica;
pub mod rows;
mod view;

pub use cluster::NodePort;
pub use network::Kind;
pub use pod::Ports;
pub use view::View;

use super::api::{
    invalid::Invalid,
    names::{Name, Subject},
    reply::{self, Interface},
    request,
    subnet::Subnet,
};
use super::ovsdb::Transaction;

/// What should be true of the northbound database for one object.
#[derive(Clone, Debug)]
pub enum Goal {
    /// The router, the join switch and, if there is a subnet for it, the default network.
    Cluster(Option<Subnet>),
    /// The node's port on the default network.
    Node(String),
    Network {
        kind: Kind,
        name: Name,
        subnet: Subnet,
    },
    /// A switch of the object's name and kind that has no owner is the object's, whatever its subnet.
    Adoption {
        kind: Kind,
        name: Name,
    },
    /// `subnet` is the object's, if known. It tells whether a switch without an owner was made for the object.
    NoNetwork {
        kind: Kind,
        name: Name,
        subnet: Option<Subnet>,
    },
    Pod {
        name: Name,
        uid: String,
        ports: Ports,
    },
    NoPod(Name),
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Commit this, then plan again.
    Commit(Transaction),
    /// Likewise, but its guards would trip over our own transactions in flight, so let those finish first.
    CommitAlone(Transaction),
    Report(Progress),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The rows are as wanted. For a pod's request, these are the interfaces to reply with.
    Reached(Vec<Interface>),
    /// Something is expected to happen by itself in a moment.
    Pending(String),
    Blocked(Blocker),
}

/// Something that a person has to deal with, as the reason and note of an Event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    pub reason: Reason,
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    InvalidRequest,
    InvalidReply,
    InvalidSpec,
    NetworkUnavailable,
    SubnetFull,
    AddressConflict,
    NameConflict,
    NetworkInUse,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InvalidRequest => "InvalidNetworkRequest",
            Self::InvalidReply => "InvalidNetworkReply",
            Self::InvalidSpec => "InvalidSpec",
            Self::NetworkUnavailable => "NetworkUnavailable",
            Self::SubnetFull => "SubnetFull",
            Self::AddressConflict => "AddressConflict",
            Self::NameConflict => "NameConflict",
            Self::NetworkInUse => "NetworkInUse",
        }
    }

    /// The outcome of a goal that is blocked for this reason.
    fn because(self, note: String) -> Progress {
        Progress::Blocked(Blocker { reason: self, note })
    }
}

impl Blocker {
    pub fn bad_request(invalid: &Invalid) -> Self {
        Self { reason: Reason::InvalidRequest, note: format!("{}: {invalid}", request::ANNOTATION) }
    }

    pub fn bad_reply(invalid: &Invalid) -> Self {
        Self { reason: Reason::InvalidReply, note: format!("{}: {invalid}", reply::ANNOTATION) }
    }
}

/// `Err` cuts planning short with the outcome to report.
type Planned<T> = Result<T, Progress>;

impl Step {
    const REACHED: Self = Self::Report(Progress::Reached(Vec::new()));

    /// Commits a change to the topology, if there is anything to change.
    fn alone_if_any(transaction: Transaction) -> Self {
        if transaction.is_empty() { Self::REACHED } else { Self::CommitAlone(transaction) }
    }
}

impl Goal {
    pub fn subject(&self) -> Subject {
        match self {
            Self::Cluster(_) => Subject::Cluster,
            Self::Node(name) => Subject::Node(name.clone()),
            Self::Network { kind, name, .. }
            | Self::Adoption { kind, name }
            | Self::NoNetwork { kind, name, .. } => kind.subject(name),
            Self::Pod { name, .. } | Self::NoPod(name) => Subject::Pod(name.clone()),
        }
    }

    pub fn plan(&self, view: &View) -> Step {
        match self {
            Self::Cluster(subnet) => cluster::converge(view, subnet.as_ref()),
            Self::Node(name) => cluster::node_port(view, name),
            Self::Network { kind, name, subnet } => network::converge(view, *kind, name, subnet),
            Self::Adoption { kind, name } => network::adopt(view, *kind, name),
            Self::NoNetwork { kind, name, subnet } => network::remove(view, *kind, name, subnet.as_ref()),
            Self::Pod { name, uid, ports } => pod::converge(view, name, uid, ports),
            Self::NoPod(name) => Ok(pod::remove(view, name, |_| true).unwrap_or(Step::REACHED)),
        }
        .unwrap_or_else(Step::Report)
    }
}
