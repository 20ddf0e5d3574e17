//! A daemon's workloads as the two kinds' status shows them.

use std::collections::BTreeMap;

use crate::rmd::api::{
    Bandwidth, CacheWays, Labels, PState, Plugins, Rdt, WorkloadState,
    cpus::Cpus,
    daemon::{Allocation, Workload},
};

/// `status.workloads` of an `RmdNodeState`.
pub fn node_workloads(listed: &[Workload]) -> BTreeMap<String, Labels> {
    let mut workloads = BTreeMap::new();
    // Those with a uuid go first, so that a derived key never displaces one.
    let (named, nameless): (Vec<_>, Vec<_>) = listed.iter().partition(|held| !held.uuid.is_empty());
    for held in named.into_iter().chain(nameless) {
        let mut key = held.uuid.clone();
        if key.is_empty() || workloads.contains_key(&key) {
            key = format!("id:{}", held.id);
        }
        if workloads.contains_key(&key) {
            key = format!("{key}:{}", workloads.len());
        }
        workloads.insert(key, fields(held));
    }
    workloads
}

fn fields(held: &Workload) -> Labels {
    let Allocation { core_ids, policy, cache, mba, pstate } = &held.allocation;
    let text = |value: &str| (!value.is_empty()).then(|| value.to_owned());
    let number = |value: Option<u32>| value.map(|value| value.to_string());
    let fields = [
        ("ID", text(&held.id)),
        ("Status", text(&held.status)),
        ("Cos Name", text(&held.cos_name)),
        ("Origin", text(&held.origin)),
        ("Policy", text(policy)),
        ("Core IDs", text(&as_ranges(core_ids).join(","))),
        ("Cache Max", number(cache.max)),
        ("Cache Min", number(cache.min)),
        ("MBA Percentage", number(mba.percentage)),
        ("MBA Mbps", number(mba.mbps)),
        ("P-State Ratio", pstate.ratio_text()),
        ("P-State Monitoring", pstate.monitoring.clone()),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// The daemon's part of a node's entry in an `RmdWorkload`'s status.
pub fn workload_state(held: &Workload) -> WorkloadState {
    let Allocation { core_ids, policy, cache, mba, pstate } = held.allocation.clone();
    let cache = CacheWays { max: cache.max.map(i64::from), min: cache.min.map(i64::from) };
    let mba = Bandwidth { percentage: mba.percentage.map(i64::from), mbps: mba.mbps.map(i64::from) };
    let pstate = PState {
        ratio: pstate.ratio_text().unwrap_or_default(),
        monitoring: pstate.monitoring.unwrap_or_default(),
    };
    WorkloadState {
        id: held.id.clone(),
        cos_name: held.cos_name.clone(),
        status: held.status.clone(),
        policy,
        core_ids: as_ranges(&core_ids),
        rdt: unless_empty(Rdt { cache: unless_empty(cache), mba: unless_empty(mba) }),
        plugins: unless_empty(Plugins { pstate: unless_empty(pstate) }),
        ..WorkloadState::default()
    }
}

/// Status repeats the cores for each node, so they must stay short.
fn as_ranges(core_ids: &[String]) -> Vec<String> {
    Cpus::parse(core_ids).map_or_else(|_| core_ids.to_vec(), |cpus| cpus.ranges())
}

fn unless_empty<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn reported(reply: Value) -> Value {
        json!(node_workloads(&serde_json::from_value::<Vec<Workload>>(reply).unwrap()))
    }

    #[test]
    fn both_versions_of_the_daemon_read_alike() {
        let (cache, pstate) = (json!({"max": 0, "min": 0}), json!({"ratio": 1.5, "monitoring": null}));
        let old =
            json!([{"id": "7", "uuid": "db", "core_ids": ["2-3", "9"], "cache": cache, "pstate": pstate}]);
        let new = json!([{
            "id": "7", "uuid": "db", "core_ids": ["2-3", "9"], "task_ids": ["40"], "cos_name": "",
            "rdt": {"cache": cache, "mba": {}}, "plugins": {"pstate": pstate, "other": {"ratio": "x"}},
        }]);
        let expected = json!({"db": {
            "ID": "7", "Core IDs": "2-3,9", "Cache Max": "0", "Cache Min": "0", "P-State Ratio": "1.500000",
        }});
        assert_eq!([reported(old), reported(new)], [expected.clone(), expected]);
    }

    #[test]
    fn every_workload_gets_a_key_of_its_own() {
        let reply = json!([{"id": "1"}, {"id": "2"}, {"id": "3", "uuid": "id:2"}]);
        assert_eq!(reported(reply), json!({"id:1": {"ID": "1"}, "id:2": {"ID": "3"}, "id:2:2": {"ID": "2"}}));
    }
}
