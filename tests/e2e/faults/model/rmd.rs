//! Workloads, what each host's daemon holds, and what the RmdNodeStates say that it holds.

use fastrand::Rng;
use kube::Result;
use serde_json::{Value, json};

use super::{Facts, TIERS, condition, has_labels, owners, status_of, uid};
use crate::{
    faults::{
        api::*,
        script::{Change::*, Family, numbered, some_of},
        stage::{HOSTS, Stage},
    },
    rmd::{cluster::daemon_pod, double::cpus},
};

pub fn families(stage: &Stage) -> Vec<Family> {
    let addresses = stage.hosts.each_ref().map(|host| host.rmd.address());
    let daemon = move |_: &mut Rng, place: usize| {
        let mut pod = daemon_pod(HOSTS[place], addresses[place].port());
        pod["spec"]["hostNetwork"] = json!(true);
        pod["status"] = json!({"phase": "Running", "podIP": addresses[place].ip()});
        pod
    };
    vec![
        Family::new(DAEMON_POD, numbered("rmd", 2), &[], daemon),
        Family::new(
            RMD_CONFIG,
            ["rmdconfig"],
            &[Recreate],
            |_, _| json!({"spec": {"rmdNodeSelector": {"rdt": "true"}}}),
        ),
        Family::new(WORKLOAD, numbered("workload", 3), &[Edit, Edit, Delete, Recreate, Rename], workload),
    ]
}

/// Cores belong to the place, and all places together fit in a daemon.
fn workload(random: &mut Rng, place: usize) -> Value {
    let (cores, ways) = (format!("{}-{}", place * 8, place * 8 + random.usize(1..3)), random.u8(1..=3));
    let mut spec = json!({"coreIds": [cores], "rdt": {"cache": {"max": ways, "min": ways}}});
    if random.bool() {
        spec["nodes"] = json!(some_of(random, &HOSTS));
    } else {
        spec["nodeSelector"] = json!({"tier": random.choice(TIERS)});
    }
    json!({"spec": spec})
}

/// A restore loses the record of where workloads were placed since the backup. The manual says to restart such an RMD.
pub fn clear_leaks(stage: &Stage, differences: &[String]) {
    for host in &stage.hosts {
        let holds = format!("the RMD of {} holds", host.node.name);
        if differences.iter().any(|it| it.starts_with(&holds) && it.contains(": leaked")) {
            host.rmd.restart_with(&[]);
        }
    }
}

pub(super) async fn compare(stage: &Stage, api: &Api, nodes: &Objects, facts: &mut Facts) -> Result<()> {
    let config = api.list(RMD_CONFIG).await?.remove("rmdconfig").unwrap_or_default();
    let served = Vec::from_iter(nodes.iter().filter(|(_, node)| has_labels(node, &json!({"rdt": "true"}))));
    facts.expect(
        "nodes of the RmdConfig".into(),
        Value::from_iter(served.iter().map(|(name, _)| &***name)),
        config["status"]["nodes"].clone(),
    );
    for (name, node) in &served {
        let is_polled = status_of(HOSTS.contains(&name.as_str()));
        facts.want(format!("rmd-node-state-{name}"), json!([[uid(&config)], uid(node), is_polled]));
    }

    for (name, workload) in api.list(WORKLOAD).await? {
        let spec = &workload["spec"];
        let is_target = |name: &str, node| match &spec["nodeSelector"] {
            Value::Null => items(&spec["nodes"]).any(|it| it == name),
            selector => has_labels(node, selector),
        };
        let targets = Vec::from_iter(
            served.iter().filter(|(name, node)| is_target(name, node)).map(|(it, _)| it.as_str()),
        );
        for node in targets.iter().filter(|node| HOSTS.contains(node)) {
            let cache = &spec["rdt"]["cache"];
            facts.want(
                format!("the RMD of {node} holds {name}"),
                json!([cpus(text(&spec["coreIds"][0])), cache]),
            );
            facts.want(
                format!("rmd-node-state-{node} lists {name}"),
                json!([spec["coreIds"][0], cache["max"].to_string()]),
            );
        }
        let is_placed = !targets.is_empty() && targets.iter().all(|node| HOSTS.contains(node));
        let reported = Vec::from_iter(fields(&workload["status"]["workloadStates"]).map(|(node, _)| node));
        facts.expect(
            format!("status of {name}"),
            json!([status_of(is_placed), targets]),
            json!([condition(&workload, "Ready")["status"], reported]),
        );
    }

    for host in &stage.hosts {
        for held in host.rmd.workloads() {
            let name = format!("the RMD of {} holds {}", host.node.name, text(&held["uuid"]));
            facts.find(name, json!([held["core_ids"], held["rdt"]["cache"]]));
        }
    }
    for (name, state) in api.list(RMD_STATE).await? {
        facts.find(
            name.clone(),
            json!([owners(&state), state["spec"]["nodeUid"], condition(&state, "Ready")["status"]]),
        );
        for (workload, held) in fields(&state["status"]["workloads"]) {
            facts.find(format!("{name} lists {workload}"), json!([held["Core IDs"], held["Cache Max"]]));
        }
    }
    Ok(())
}
