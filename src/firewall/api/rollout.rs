//! The parts of a `NodeFirewallPolicy` that take a new generation to the nodes step by step.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Takes each new generation to the nodes step by step, and halts it if one of them fails.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RolloutSpec {
    /// How many nodes have the new generation at each step, such as "1" or "10%". After the last, all get it.
    #[schemars(
        length(min = 1, max = 16),
        inner(length(max = 7), pattern(r"^([1-9][0-9]*|([1-9][0-9]?|100)%)$"))
    )]
    pub steps: Vec<String>,
    /// How long to wait after each step's nodes enforce it.
    #[serde(default)]
    #[schemars(range(min = 0, max = 604_800))]
    pub pause_seconds: u32,
}

/// How far one generation has come. Agents read this to learn whether it is their turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// The generation that is being rolled out.
    pub generation: i64,
    /// Progressing, Halted or Complete.
    pub state: RolloutState,
    /// The step, from 1. The one after the last of the spec is for all nodes.
    pub step: u32,
    /// The last node whose turn has come. Absent once that holds for all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub through: Option<Place>,
    /// When the rollout began.
    pub start_time: Time,
    /// Since when all nodes of this step enforce it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause_time: Option<Time>,
    /// Why it was halted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The value that the annotation kubecast.io/retry had at the start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutState {
    Progressing,
    Halted,
    Complete,
}

/// A node's place in a rollout: by name, with control-plane nodes last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Place {
    /// Whether the node has a control-plane role.
    pub control_plane: bool,
    /// The node's name.
    pub node: String,
}

impl Place {
    /// No node has an empty name.
    pub const BEFORE_ALL: Self = Self { control_plane: false, node: String::new() };

    pub fn of(node: &str, labels: &BTreeMap<String, String>) -> Self {
        let roles = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
        Self { control_plane: roles.iter().any(|role| labels.contains_key(*role)), node: node.to_owned() }
    }
}

impl RolloutStatus {
    /// Whether the node at this place should have this generation.
    pub fn has_reached(&self, generation: i64, place: &Place) -> bool {
        self.generation == generation
            && self.state != RolloutState::Halted
            && self.through.as_ref().is_none_or(|last| place <= last)
    }
}

/// The last generation that went to all nodes, for those whose turn has not come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StableVersion {
    /// Its number.
    pub generation: i64,
    /// Its spec, as JSON.
    pub spec: String,
}
