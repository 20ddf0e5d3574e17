//! `RmdWorkload`.

use kubecast_actors::testing::until;
use serde_json::{Value, json};

use super::{
    cluster::{Cluster, POLLED, UNPOLLED, node, pod, state, workload},
    double::{Double, Fault, Setup, Version, cpus},
};

/// A workload and a node of one name.
struct Case<'a> {
    cluster: &'a Cluster,
    name: &'a str,
    path: String,
    double: Double,
}

impl<'a> Case<'a> {
    async fn new(cluster: &'a Cluster, name: &'a str, label: &str) -> Self {
        let double = cluster.rmd_node(name, label, Setup::default()).await;
        Self { cluster, name, path: workload("default", name), double }
    }

    async fn placed(cluster: &'a Cluster, name: &'a str, label: &str) -> Self {
        let case = Self::new(cluster, name, label).await;
        case.create(json!({})).await;
        case.reports("Placed", "").await;
        case
    }

    async fn create(&self, more: Value) {
        let mut spec = json!({"coreIds": ["0-3"], "rdt": ways(2), "nodes": [self.name]});
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        self.cluster.create(&self.path, json!({"spec": spec})).await;
    }

    async fn edit(&self, spec: Value) {
        self.cluster.patch(&self.path, json!({"spec": spec})).await;
    }

    /// Returns the node's entry in status.
    async fn reports(&self, reason: &str, text: &str) -> Value {
        self.cluster.reports(&self.path, reason, text).await["status"]["workloadStates"][self.name].take()
    }

    /// Causes one more run, and waits for it.
    async fn run_again(&self, reason: &str) {
        let generation = self.cluster.get(&self.path).await["metadata"]["generation"].to_string();
        self.edit(json!({"reservedCoreIds": [generation]})).await;
        self.reports(reason, "").await;
    }

    fn held(&self) -> Value {
        self.double.workload(self.name)
    }
}

fn ways(count: i32) -> Value {
    json!({"cache": {"max": count, "min": count}})
}

fn bystander() -> Value {
    json!({"uuid": "bystander", "core_ids": ["20-23"], "rdt": ways(1)})
}

#[tokio::test]
async fn every_kind_of_change_takes_effect() {
    let cluster = &Cluster::shared().await;
    let case = Case::placed(cluster, "changing", UNPOLLED).await;
    let pstate = |ratio: Value| json!({"pstate": {"ratio": ratio, "monitoring": "on"}});
    let mba = |percentage: Value| json!({"rdt": {"mba": {"percentage": percentage}}});
    for (edit, methods, field, value) in [
        (json!({"coreIds": ["3", "0-2"]}), "", "/core_ids", cpus("0-3")),
        (json!({"rdt": ways(3)}), "PATCH", "/rdt/cache/max", json!(3)),
        (mba(json!(40)), "DELETE POST", "/rdt/mba", json!({"percentage": 40})),
        (json!({"rdt": {"mba": null}}), "DELETE POST", "/rdt/mba", json!({})),
        (json!({"coreIds": ["4-5"]}), "DELETE POST", "/core_ids", cpus("4-5")),
        (mba(json!(50)), "DELETE POST", "/rdt/mba", json!({"percentage": 50})),
        (json!({"policy": "gold", "rdt": {"mba": null}}), "DELETE POST", "/rdt/mba", json!({})),
        (json!({"rdt": ways(1)}), "", "/rdt/cache/max", json!(4)),
        (json!({"policy": "silver", "rdt": ways(3)}), "DELETE POST", "/rdt/cache/min", json!(1)),
        (json!({"policy": null}), "DELETE POST", "/rdt/cache/min", json!(3)),
        (
            json!({"allCores": true, "reservedCoreIds": ["0-1", "36"]}),
            "DELETE POST",
            "/core_ids",
            cpus("2-35,37-71"),
        ),
        (json!({"plugins": pstate(json!("1.5"))}), "PATCH", "/plugins", pstate(json!(1.5))),
    ] {
        let before = case.double.writes().len();
        case.edit(edit.clone()).await;
        let entry = case.reports("Placed", "").await;
        let writes = case.double.writes();
        let sent: Vec<_> = writes[before..].iter().map(|line| line.split_once(' ').unwrap().0).collect();
        assert_eq!((&*sent.join(" "), case.held().pointer(field)), (methods, Some(&value)), "{edit}");
        assert_eq!(entry["id"], case.held()["id"]);
    }
    let expected = json!({
        "response": "Success: 200", "claimed": true, "id": "9", "cosName": "COS2", "status": "Successful",
        "coreIds": ["2-35", "37-71"], "rdt": ways(3), "plugins": pstate(json!("1.500000")),
    });
    assert_eq!(case.reports("Placed", "").await, expected);
    assert_eq!(case.double.unreleased_cpus(), [0u32; 0]);
}

#[tokio::test]
async fn each_workload_has_its_own_cap_after_a_reboot_and_an_edit() {
    let cluster = &Cluster::shared().await;
    let double = cluster.rmd_node("capped", POLLED, Setup::default()).await;
    let caps = [10, 20, 30, 40];
    let (name, path) = (|cap| format!("cap-{cap}"), |cap| workload("default", &format!("cap-{cap}")));
    for cap in caps {
        let rdt = json!({"cache": {"max": 1, "min": 1}, "mba": {"percentage": cap}});
        let spec = json!({"coreIds": [format!("{cap}")], "rdt": rdt, "nodes": ["capped"]});
        cluster.create(&path(cap), json!({"spec": spec})).await;
    }
    let listed = |it: &Value| it["status"]["workloads"].as_object().is_some_and(|all| all.len() == 4);
    cluster.wait(&state("capped"), "lists them", listed).await;
    double.restart_with(&[]);
    until("all are back", async || double.workloads().len() == 4).await;
    assert_eq!(caps.map(|cap| double.cap(&name(cap))), caps.map(Some));

    for cap in [10, 20] {
        cluster.patch(&path(cap), json!({"spec": {"rdt": ways(2)}})).await;
        cluster.reports(&path(cap), "Placed", "").await;
    }
    assert_eq!(caps.map(|cap| double.cap(&name(cap))), caps.map(Some));
}

#[tokio::test]
async fn a_cap_whose_request_got_no_answer_is_set_again() {
    let cluster = &Cluster::shared().await;
    let case = Case::new(cluster, "unanswered", UNPOLLED).await;
    case.double.inject("POST", Fault::CutShort);
    case.create(json!({"rdt": {"cache": {"max": 1, "min": 1}, "mba": {"percentage": 30}}})).await;
    case.reports("NodesFailing", "").await;
    case.double.heal();
    case.reports("Placed", "").await;
    assert_eq!(
        case.double.writes()[..3],
        ["POST /v1/workloads", "DELETE /v1/workloads/1", "POST /v1/workloads"]
    );
    assert_eq!(case.double.cap("unanswered"), Some(30));
}

#[tokio::test]
async fn a_cap_beside_a_policy_is_not_reported_as_set() {
    let cluster = &Cluster::shared().await;
    let case = Case::new(cluster, "golden", UNPOLLED).await;
    let mba = json!({"mba": {"percentage": 30}});
    case.double.preload(&json!({"uuid": "golden", "core_ids": ["0-3"], "policy": "gold", "rdt": mba}));
    case.create(json!({"policy": "gold", "rdt": mba})).await;
    assert_eq!(case.reports("CapIgnored", "rdt.mba beside a policy").await["rdt"], ways(4));
    case.edit(json!({"rdt": null})).await;
    case.reports("Placed", "").await;
    assert_eq!((case.double.cap("golden"), case.double.writes()), (None, Vec::new()));
}

#[tokio::test]
async fn a_failed_reallocation_is_not_shown_as_success() {
    let cluster = &Cluster::shared().await;
    let case = Case::placed(cluster, "greedy", UNPOLLED).await;
    case.edit(json!({"rdt": ways(11)})).await;
    let refused =
        json!({"response": "Fail: Not enough cache left on cache_id 0 (HTTP 500)", "claimed": true});
    assert_eq!(case.reports("NodesFailing", "Not enough cache").await, refused);
    case.edit(json!({"rdt": ways(2)})).await;
    case.reports("Placed", "").await;
    assert_eq!(case.held()["rdt"]["cache"]["max"], 2);

    // Here the hollow record outlives the run, and then matches the spec again.
    case.double.inject("DELETE", Fault::Answer(500, "busy".into()));
    case.edit(json!({"rdt": ways(11)})).await;
    case.reports("NodesFailing", "busy").await;
    case.edit(json!({"rdt": ways(2)})).await;
    case.double.heal();
    case.reports("Placed", "").await;
    assert_eq!(case.held()["rdt"]["cache"]["max"], 2);
}

#[tokio::test]
async fn mistakes_are_reported_and_cost_nothing() {
    let cluster = &Cluster::shared().await;
    let case = Case::placed(cluster, "mistaken", UNPOLLED).await;
    case.double.preload(&bystander());
    for (edit, reason, text) in [
        (json!({"coreIds": ["19-21"]}), "NodesFailing", "cores 20-21 belong to workload bystander"),
        (json!({"allCores": true, "reservedCoreIds": ["0-99"]}), "NodesFailing", "leaves none"),
        (json!({"pstate": {"ratio": "fast"}}), "InvalidSpec", "pstate.ratio"),
        (json!({"rdt": ways(-1)}), "InvalidSpec", "cache.max is -1"),
        (json!({"reservedCoreIds": ["two"]}), "InvalidSpec", "reservedCoreIds: \"two\""),
    ] {
        case.edit(edit).await;
        let entry = case.reports(reason, text).await;
        assert!(entry["response"].as_str().unwrap().contains(text), "{entry}");
        assert_eq!(entry["coreIds"], json!(["0-3"]));
    }
    // Nor is it taken off a node that the same edit drops.
    case.edit(json!({"nodes": ["elsewhere"]})).await;
    assert_eq!(case.reports("InvalidSpec", "reservedCoreIds").await["coreIds"], json!(["0-3"]));
    case.edit(json!({"nodes": (0..2001).map(|number| format!("n{number}")).collect::<Vec<_>>()})).await;
    case.reports("InvalidSpec", "the limit is 2000").await;
    assert_eq!(case.double.writes(), ["POST /v1/workloads"]);

    cluster.delete(&case.path).await;
    cluster.is_gone(&case.path).await;
    assert_eq!(case.held(), Value::Null);
    cluster.create(&workload("default", "bare"), json!({})).await;
    cluster.reports(&workload("default", "bare"), "InvalidSpec", "set coreIds or allCores").await;
}

#[tokio::test]
async fn a_restarted_daemon_gets_its_workloads_back() {
    let cluster = &Cluster::shared().await;
    let case = Case::placed(cluster, "restarted", POLLED).await;
    cluster.wait(&state(case.name), "lists it", |it| it["status"]["workloads"][case.name]["ID"] == "1").await;
    case.double.restart_with(&[bystander()]);
    let untouched = case.double.workload("bystander");
    assert_eq!(untouched["id"], "1");
    cluster
        .wait(&case.path, "has a new id", |it| it["status"]["workloadStates"][case.name]["id"] == "2")
        .await;
    assert_eq!(case.held()["core_ids"], cpus("0-3"));
    assert_eq!(case.double.workload("bystander"), untouched);
}

#[tokio::test]
async fn a_restart_between_list_and_write_harms_nobody() {
    let cluster = &Cluster::shared().await;
    let case = Case::placed(cluster, "racing", UNPOLLED).await;
    case.double.inject("GET", Fault::ThenRestartWith(bystander()));
    case.edit(json!({"rdt": ways(3)})).await;
    assert_eq!(case.reports("Placed", "").await["id"], "2");
    assert_eq!(case.double.writes(), ["POST /v1/workloads"; 2]);
    assert_eq!(case.double.workload("bystander")["rdt"]["cache"]["max"], 1);
}

#[tokio::test]
async fn nodes_fail_one_by_one() {
    let cluster = &Cluster::shared().await;
    let case = Case::new(cluster, "spread", UNPOLLED).await;
    let mut closed = cluster.rmd_node("closed", POLLED, Setup::default()).await;
    let stalled = cluster.rmd_node("stalled", POLLED, Setup::default()).await;
    let mut lost = cluster.rmd_node("lost", UNPOLLED, Setup::default()).await;
    let mut retired = cluster.rmd_node("retired", UNPOLLED, Setup::default()).await;
    closed.stop();
    stalled.inject("", Fault::Stall);
    case.create(json!({"nodes": ["closed", "lost", "retired", "spread", "stalled", "typo"]})).await;
    let states =
        cluster.reports(&case.path, "NodesFailing", "fail: 2").await["status"]["workloadStates"].take();
    for (node, text) in
        [("closed", "refused"), ("stalled", "within 5s"), ("typo", "no such node"), ("spread", "Success")]
    {
        assert!(states[node]["response"].as_str().unwrap().contains(text), "{states}");
    }

    closed.resume();
    stalled.heal();
    case.reports("NodesFailing", "typo: there is no such node").await;
    for double in [&closed, &stalled, &lost, &retired] {
        assert!(double.workload("spread").is_object(), "{:?}", double.requests());
    }

    [&mut closed, &mut lost, &mut retired].into_iter().for_each(Double::stop);
    cluster.delete(&case.path).await;
    case.reports("Deleting", "other nodes that fail: 2").await;
    assert_eq!([case.held(), stalled.workload("spread")], [Value::Null, Value::Null]);

    // A node that is gone, or has neither a daemon nor a state, is given up. One between two pods is waited for.
    cluster.delete(&node("lost")).await;
    cluster.delete(&pod("default", "daemon-retired")).await;
    cluster.delete(&pod("default", "daemon-closed")).await;
    let left = json!({"closed": "Fail: the node has no daemon pod in namespace default"});
    cluster
        .wait(&case.path, "waits for one node", |it| {
            let states = it["status"]["workloadStates"].as_object().unwrap();
            states.iter().map(|(node, state)| (node, state["response"].clone())).collect::<Value>() == left
        })
        .await;
    closed.resume();
    cluster.run_daemon("closed", closed.address()).await;
    cluster.is_gone(&case.path).await;
    assert_eq!(closed.workload("spread"), Value::Null);
}

#[tokio::test]
async fn selectors_follow_labels_and_strays_are_removed() {
    let cluster = &Cluster::shared().await;
    let case = Case::new(cluster, "selecting", POLLED).await;
    let outside = cluster.rmd_node("outside", "fast", Setup::default()).await;
    case.double.preload(&json!({"uuid": "selecting", "core_ids": ["9"]}));
    case.create(json!({"nodeSelector": {"fast": "true"}})).await;
    until("the stray is removed", async || case.held().is_null()).await;
    case.reports("NoTargets", "").await;

    let label = |value: Value| json!({"metadata": {"labels": {"fast": value}}});
    cluster.patch(&node(case.name), label(json!("true"))).await;
    case.reports("Placed", "hold it: 1").await;
    assert!(case.held().is_object() && outside.requests().is_empty());
    cluster.patch(&node(case.name), label(Value::Null)).await;
    assert_eq!([case.reports("NoTargets", "").await, case.held()], [Value::Null, Value::Null]);

    // On a key that the config has too, the workload wins.
    cluster.patch(&node("outside"), json!({"metadata": {"labels": {POLLED: "no"}}})).await;
    case.edit(json!({"nodeSelector": {POLLED: "no"}})).await;
    case.reports("Placed", "hold it: 1").await;
    assert!(outside.workload(case.name).is_object());
}

#[tokio::test]
async fn a_stray_on_a_silent_node_does_not_hold_up_deletion() {
    let cluster = &Cluster::shared().await;
    let mut silent = cluster.rmd_node("silent", POLLED, Setup::default()).await;
    silent.preload(&json!({"uuid": "leaving", "core_ids": ["9"]}));
    cluster.wait(&state("silent"), "lists it", |it| it["status"]["workloads"]["leaving"].is_object()).await;
    silent.stop();
    let case = Case::new(cluster, "leaving", UNPOLLED).await;
    case.create(json!({})).await;
    case.reports("NodesFailing", "silent: ").await;
    assert!(case.held().is_object());
    cluster.delete(&case.path).await;
    cluster.is_gone(&case.path).await;
    assert_eq!(case.held(), Value::Null);
}

#[tokio::test]
async fn a_namesake_waits_its_turn() {
    let cluster = &Cluster::shared().await;
    let case = Case::placed(cluster, "twin", POLLED).await;
    let own = cluster.rmd_node("twins-own", POLLED, Setup::default()).await;
    cluster.wait(&state("twin"), "lists it", |it| it["status"]["workloads"]["twin"].is_object()).await;
    // It sorts before `default`, so the alphabet is on the newcomer's side.
    cluster.server.namespace("acme").await;
    let (newcomer, spec) =
        (workload("acme", "twin"), json!({"coreIds": ["8"], "nodes": ["twin", "twins-own"]}));
    let refused = async || {
        cluster.create(&newcomer, json!({"spec": spec})).await;
        cluster
            .reports(&newcomer, "NodesFailing", "twin: the RmdWorkload of this name in namespace default")
            .await;
        assert_eq!(own.workload("twin")["core_ids"], json!(["8"]));
    };
    refused().await;
    cluster.delete(&newcomer).await;
    cluster.is_gone(&newcomer).await;
    refused().await;
    cluster.wait(&state("twins-own"), "lists it", |it| it["status"]["workloads"]["twin"].is_object()).await;
    case.run_again("Placed").await;
    assert_eq!(case.double.writes(), ["POST /v1/workloads"]);
    assert_eq!(own.writes(), ["POST /v1/workloads", "DELETE /v1/workloads/1", "POST /v1/workloads"]);

    cluster.delete(&case.path).await;
    cluster.reports(&newcomer, "Placed", "hold it: 2").await;
    assert_eq!(case.held()["core_ids"], json!(["8"]));
}

#[tokio::test]
async fn false_answers_are_seen_through() {
    let cluster = &Cluster::shared().await;
    let foreign = Case::new(cluster, "foreign", UNPOLLED).await;
    foreign.double.preload(&json!({"uuid": "foreign", "core_ids": ["9"], "origin": "OPENSTACK"}));
    foreign.create(json!({})).await;
    foreign.reports("NodesFailing", "has origin OPENSTACK").await;
    cluster.delete(&foreign.path).await;
    cluster.is_gone(&foreign.path).await;
    assert!(foreign.double.writes().is_empty());

    let case = Case::placed(cluster, "doubting", UNPOLLED).await;
    case.double.inject("DELETE", Fault::Answer(200, "200: You only have permission to look".into()));
    cluster.delete(&case.path).await;
    case.reports("Deleting", "You only have permission").await;
    case.double.inject("DELETE", Fault::Answer(404, "404: Could not found workload".into()));
    cluster.is_gone(&case.path).await;
}

#[tokio::test]
async fn an_old_daemon_is_served_without_flapping() {
    let cluster = &Cluster::shared().await;
    let double = cluster.rmd_node("old", UNPOLLED, Setup { version: Version::V02, ..Setup::default() }).await;
    let case = Case { cluster, name: "old", path: workload("default", "old"), double };
    case.create(json!({"pstate": {"ratio": "2"}})).await;
    let entry = case.reports("Placed", "").await;
    assert_eq!((&entry["rdt"], &entry["plugins"]["pstate"]["ratio"]), (&ways(2), &json!("2.000000")));

    // This version ignores MBA, and says that all went well.
    case.edit(json!({"rdt": {"mba": {"percentage": 50}}})).await;
    case.reports("NodesFailing", "does not hold what was asked for").await;
    case.run_again("NodesFailing").await;
    assert_eq!(case.double.writes(), ["POST /v1/workloads", "DELETE /v1/workloads/1", "POST /v1/workloads"]);
}

#[tokio::test]
async fn a_workload_that_the_operator_never_saw_placed_is_still_removed() {
    let cluster = Cluster::empty().await;
    let operator = cluster.operator(&[]).await;
    // The reply to the POST never arrives, and the operator dies before it can record anything more.
    let case = Case::new(&cluster, "downtime", UNPOLLED).await;
    case.double.inject("POST", Fault::Stall);
    case.create(json!({})).await;
    until("the POST is sent", async || !case.double.writes().is_empty()).await;
    drop(operator);
    case.double.heal();
    case.double.preload(&json!({"uuid": "downtime", "core_ids": ["0-3"]}));
    case.edit(json!({"nodes": []})).await;
    cluster.delete(&case.path).await;
    let _operator = cluster.operator(&[]).await;
    cluster.is_gone(&case.path).await;
    assert_eq!(case.held(), Value::Null);
}
