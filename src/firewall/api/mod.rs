//! The firewall's custom resources: a superset of upstream's three, the agents' heartbeats, and kubecast's own kinds.
//!
//! These types hold what a user wrote, valid or not. `model` has the checked forms.

mod address_set;
mod config;
mod heartbeat;
mod node_state;
pub mod ordered;
mod policy;
mod report;
mod resource;
mod rollout;

pub use address_set::{AddressSet, AddressSetSpec, AddressSlice, AddressSliceSpec, MAX_NETWORKS};
pub use config::{CONFIG_NAME, Config, ConfigSpec, ConfigStatus, HookChoice, MustReach, TEARDOWN_FINALIZER};
pub use heartbeat::{HEARTBEAT_TIMEOUT_SECONDS, Heartbeat, HeartbeatSpec, HeartbeatStatus};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
pub use node_state::{
    AGENT_FINALIZER, Enforcement, Hook, InterfaceStatus, NodeState, NodeStateSpec, NodeStateStatus,
    RETRY_ANNOTATION, upstream_note,
};
pub use ordered::NodePolicy;
pub use policy::{
    Action, Entry, Firewall, FirewallSpec, FirewallStatus, IcmpConfig, MODE_ANNOTATION, Ports, PortsConfig,
    Protocol, ProtocolConfig, RuleSpec,
};
pub use report::{Report, ReportSpec, ReportedProblem};
pub use rollout::{Place, RolloutSpec, RolloutState, RolloutStatus, StableVersion};

/// Upstream's API group.
pub const GROUP: &str = "ingressnodefirewall.openshift.io";
/// The API group of the ordered policies and what goes with them.
pub const OWN_GROUP: &str = "kubecast.io";

/// On a policy: the names of warnings that its author has read, with commas.
pub const ACKNOWLEDGE_ANNOTATION: &str = "kubecast.io/acknowledge";

/// `status.syncStatus` after a clean merge.
pub const SYNCHRONIZED: &str = "Synchronized";
/// `status.syncStatus` when something could not be merged.
pub const SYNC_ERROR: &str = "Error";

/// The reason of the Config's condition while the agents remove their rules.
pub const TEARING_DOWN: &str = "TearingDown";

/// The definitions of the kinds.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        Firewall::crd(),
        NodeState::crd(),
        Config::crd(),
        Heartbeat::crd(),
        NodePolicy::crd(),
        AddressSet::crd(),
        AddressSlice::crd(),
        Report::crd(),
    ]
}
