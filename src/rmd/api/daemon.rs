//! The daemon's JSON. Version 0.2 has `cache` and `pstate` at the top; 0.3 moved them into `rdt` and `plugins`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// What a workload asks for, or has been given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allocation {
    pub core_ids: Vec<String>,
    pub policy: String,
    pub cache: Ways,
    pub mba: Mba,
    pub pstate: PState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ways {
    pub max: Option<u32>,
    pub min: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mba {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percentage: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mbps: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PState {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ratio: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monitoring: Option<String>,
}

impl Mba {
    pub fn is_set(self) -> bool {
        self != Self::default()
    }
}

impl PState {
    /// The ratio as status shows it, which is also the precision at which two are compared.
    pub fn ratio_text(&self) -> Option<String> {
        self.ratio.map(|ratio| format!("{ratio:.6}"))
    }
}

impl Allocation {
    /// The body of a POST or PATCH. It has both versions' fields, because an empty daemon does not show its
    /// version and each ignores the other's.
    pub fn request(&self, uuid: &str) -> Value {
        let mut body = json!({
            "uuid": uuid,
            "core_ids": self.core_ids,
            "rdt": {"cache": self.cache, "mba": self.mba},
            "cache": self.cache,
        });
        if !self.policy.is_empty() {
            body["policy"] = json!(self.policy);
        }
        if self.pstate != PState::default() {
            body["plugins"] = json!({"pstate": self.pstate});
            body["pstate"] = json!(self.pstate);
        }
        body
    }
}

/// A workload that a daemon holds.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Json")]
pub struct Workload {
    pub id: String,
    pub uuid: String,
    pub status: String,
    pub cos_name: String,
    pub origin: String,
    pub allocation: Allocation,
}

impl Workload {
    /// Whether something other than the REST API made it. The daemon then answers 200 to a write and does nothing.
    pub fn is_foreign(&self) -> bool {
        !matches!(self.origin.as_str(), "REST" | "")
    }
}

/// Go writes `null` for what is unset, so all but the id is optional.
#[derive(Deserialize)]
struct Json {
    id: String,
    uuid: Option<String>,
    status: Option<String>,
    cos_name: Option<String>,
    origin: Option<String>,
    core_ids: Option<Vec<String>>,
    policy: Option<String>,
    rdt: Option<Rdt>,
    plugins: Option<Plugins>,
    cache: Option<Ways>,
    pstate: Option<PState>,
}

#[derive(Default, Deserialize)]
struct Rdt {
    cache: Option<Ways>,
    mba: Option<Mba>,
}

#[derive(Deserialize)]
struct Plugins {
    pstate: Option<PState>,
}

impl From<Json> for Workload {
    fn from(listed: Json) -> Self {
        let (rdt, policy) = (listed.rdt.unwrap_or_default(), listed.policy.unwrap_or_default());
        Self {
            id: listed.id,
            uuid: listed.uuid.unwrap_or_default(),
            status: listed.status.unwrap_or_default(),
            cos_name: listed.cos_name.unwrap_or_default(),
            origin: listed.origin.unwrap_or_default(),
            allocation: Allocation {
                core_ids: listed.core_ids.unwrap_or_default(),
                cache: rdt.cache.or(listed.cache).unwrap_or_default(),
                // Beside a policy, a cap is listed but not applied.
                mba: rdt.mba.filter(|_| policy.is_empty()).unwrap_or_default(),
                policy,
                pstate: listed.plugins.and_then(|it| it.pstate).or(listed.pstate).unwrap_or_default(),
            },
        }
    }
}

#[derive(Deserialize)]
pub struct L3 {
    #[serde(rename = "Caches")]
    pub caches: BTreeMap<String, Cache>,
}

#[derive(Deserialize)]
pub struct Cache {
    pub share_cpu_list: String,
    /// A bit for each way, in hexadecimal, with a comma after each 32.
    #[serde(default)]
    pub available_ways: String,
}
