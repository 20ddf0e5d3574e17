//! The firewall's custom resources: a superset of upstream's three, and the agents' heartbeats.
//!
//! These types hold what a user wrote, valid or not. `model` has the checked forms.

mod config;
mod heartbeat;
mod node_state;
mod policy;
mod resource;

pub use config::{CONFIG_NAME, Config, ConfigSpec, ConfigStatus, HookChoice, MustReach, TEARDOWN_FINALIZER};
pub use heartbeat::{HEARTBEAT_TIMEOUT_SECONDS, Heartbeat, HeartbeatSpec, HeartbeatStatus};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
pub use node_state::{
    AGENT_FINALIZER, Enforcement, Hook, InterfaceStatus, NodeState, NodeStateSpec, NodeStateStatus,
    RETRY_ANNOTATION,
};
pub use policy::{
    Action, Entry, Firewall, FirewallSpec, FirewallStatus, IcmpConfig, MODE_ANNOTATION, Ports, PortsConfig,
    Protocol, ProtocolConfig, RuleSpec,
};

/// The API group of every kind.
pub const GROUP: &str = "ingressnodefirewall.openshift.io";

/// `status.syncStatus` after a clean merge.
pub const SYNCHRONIZED: &str = "Synchronized";
/// `status.syncStatus` when something could not be merged.
pub const SYNC_ERROR: &str = "Error";

/// The reason of the Config's condition while the agents remove their rules.
pub const TEARING_DOWN: &str = "TearingDown";

/// The definitions of the kinds.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![Firewall::crd(), NodeState::crd(), Config::crd(), Heartbeat::crd()]
}
