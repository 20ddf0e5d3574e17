//! Errors, and warnings with their names.

use std::{collections::BTreeMap, fmt};

use crate::firewall::model::{FieldError, MAX_ERRORS};

macro_rules! topics {
    ($($topic:ident $name:literal,)*) => {
        /// What a warning is about, gravest first. People acknowledge warnings by these names, so they never change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Topic {
            $($topic,)*
        }

        impl Topic {
            pub const ALL: &[Self] = &[$(Self::$topic,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$topic => $name,)*
                }
            }
        }
    };
}

topics! {
    TurnsOff "turns-off",
    Annotation "annotation",
    PrefixLength "prefix-length",
    MissingSet "missing-set",
    ApiServer "api-server",
    Kubelet "kubelet",
    Etcd "etcd",
    JoiningNode "joining-node",
    Escape "escape",
    Override "override",
    Conflict "conflict",
    Failsafe "failsafe",
    PodNetwork "pod-network",
    Dns "dns",
    Ntp "ntp",
    Masquerade "masquerade",
    Dhcp "dhcp",
    NeighbourDiscovery "neighbour-discovery",
    PathMtu "path-mtu",
    Images "images",
    InterfaceName "interface-name",
    RangeEnd "range-end",
    EtcdSize "etcd-size",
    BothFamilies "both-families",
    DeadRule "dead-rule",
    IcmpDefault "icmp-default",
    Replaces "replaces",
    NoNodes "no-nodes",
    Unchecked "unchecked",
}

/// Something that an object may do, but its author probably did not mean.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub topic: Topic,
    pub field: String,
    pub message: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} [{}]", self.field, self.message, self.topic.name())
    }
}

/// What was found. An error is a reason for refusal.
#[derive(Debug, Default)]
pub struct Findings {
    pub errors: Vec<FieldError>,
    /// What is well-formed but not allowed, kept apart because the API server calls such causes "Forbidden".
    pub forbidden: Vec<FieldError>,
    warnings: BTreeMap<Topic, Vec<Warning>>,
}

impl From<Vec<FieldError>> for Findings {
    fn from(errors: Vec<FieldError>) -> Self {
        Self { errors, ..Self::default() }
    }
}

impl Findings {
    /// Every reason for refusal.
    pub fn refusals(&self) -> impl Iterator<Item = &FieldError> {
        self.errors.iter().chain(&self.forbidden)
    }

    pub fn is_refused(&self) -> bool {
        self.refusals().next().is_some()
    }

    /// Gravest first.
    pub fn warnings(&self) -> impl Iterator<Item = &Warning> {
        self.warnings.values().flatten()
    }

    /// Whether a warning would be kept: a field gets one for each topic.
    pub(super) fn has_room(&self, topic: Topic, field: &str) -> bool {
        let has_room =
            |earlier: &Vec<Warning>| earlier.len() < MAX_ERRORS && earlier.iter().all(|it| it.field != field);
        self.warnings.get(&topic).is_none_or(has_room)
    }

    pub(super) fn warn(&mut self, topic: Topic, field: impl Into<String>, message: impl Into<String>) {
        let field = field.into();
        if self.has_room(topic, &field) {
            self.warnings.entry(topic).or_default().push(Warning { topic, field, message: message.into() });
        }
    }

    pub(super) fn silence(&mut self, topic: Topic) {
        self.warnings.remove(&topic);
    }
}
