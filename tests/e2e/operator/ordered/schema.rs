//! What the API server does with the CRDs alone, with no webhook.

use serde_json::json;

use super::{World, await_status, install, object, policy, with_nodes};

#[tokio::test(flavor = "multi_thread")]
async fn the_schema_refuses_mistakes_and_names_their_field() {
    let world = World::start().await;
    let rule = |rule| policy("p", json!({ "ingress": [rule] }));
    let port =
        |port| rule(json!({ "action": "Deny", "protocols": [{ "tcp": { "destinationPort": port } }] }));
    let from = |peers| rule(json!({ "action": "Deny", "from": peers }));
    for (object, wanted) in [
        (object("NodeFirewallPolicy", "p", json!({})), "spec.subject: Required"),
        (policy("p", json!({ "subject": {} })), "spec.subject.nodes: Required"),
        (policy("p", json!({ "subject": { "nodes": {}, "interfaces": [] } })), "spec.subject.interfaces"),
        (policy("p", json!({ "priority": 1001 })), "spec.priority"),
        (policy("p", json!({ "tier": "admin" })), "spec.tier"),
        (policy("p", json!({ "replaces": "other" })), "replaces needs mode Audit"),
        (policy("p", json!({ "rollout": { "steps": ["0"] } })), "spec.rollout.steps[0]"),
        (policy("p", json!({ "rollout": { "steps": ["1", "101%"] } })), "spec.rollout.steps[1]"),
        (rule(json!({ "action": "Allow" })), "spec.ingress[0].action"),
        (rule(json!({ "action": "Deny", "form": [] })), "form"),
        (rule(json!({ "action": "Deny", "rateLimit": { "perMinute": 1 } })), "rateLimit needs action Accept"),
        (rule(json!({ "action": "Accept", "expiresAt": "tomorrow" })), "spec.ingress[0].expiresAt"),
        (
            rule(json!({ "action": "Deny", "protocols": [{ "tcp": {}, "udp": {} }] })),
            "spec.ingress[0].protocols[0]",
        ),
        (rule(json!({ "action": "Deny", "protocols": [{ "icmp": { "type": 256 } }] })), "icmp.type"),
        (from(json!([])), "spec.ingress[0].from"),
        (from(json!([{}])), "spec.ingress[0].from[0]"),
        (from(json!([{ "addressSet": "a", "nodes": {} }])), "spec.ingress[0].from[0]"),
        (from(json!([{ "networks": ["example.com"] }])), "networks[0]"),
        (port(json!({ "number": 65536 })), "destinationPort.number"),
        (port(json!({ "range": { "start": 2, "end": 1 } })), "start must not be above end"),
        (object("AddressSet", "s", json!({ "networks": ["10.0.0.1-10.0.0.9"] })), "spec.networks[0]"),
    ] {
        let refusal = world.try_apply(&object).expect_err(wanted);
        assert!(refusal.contains(wanted), "{wanted}: {refusal}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn kubectl_knows_the_short_names_and_shows_the_defaults_and_the_state() {
    let world = &with_nodes().await;
    world.apply(&object("AddressSet", "threats", json!({ "networks": ["198.51.100.0/24"] })));
    world.apply(&policy("web", json!({ "ingress": [{ "action": "Deny", "from": [{ "nodes": {} }] }] })));
    install(world, "a", "web").await;
    world.patch("nfr/a", json!({ "spec": { "summary": "1 policy" } }));
    await_status(world, "web", "enforced on 1/2").await;
    super::peers::await_slices(world, &["[] 0/1: "]).await;
    for (kind, header, row) in [
        ("nfp", "NAME TIER PRIORITY STATUS REASON AGE", "web Baseline 500 enforced on 1/2 nodes NoAgent "),
        ("addrset", "NAME FIRST GENERATION AGE", "threats 198.51.100.0/24 1 "),
        ("nfr", "NAME KERNEL PROBLEM AGE", "a 1 policy "),
        ("nodeaddressslices", "NAME SELECTOR INDEX AGE", "nodes-"),
    ] {
        let table = Vec::from_iter(world.kubectl(&format!("get {kind}")).split_whitespace()).join(" ");
        assert!(table.starts_with(&format!("{header} {row}")), "{table}");
    }
}
