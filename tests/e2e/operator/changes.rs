//! `kubecast firewall explain`, `diff` and `convert` with all kinds of policy, on files and on a real API server.
//!
//! No agent runs here, so the tests write its reports.

use std::{fs, path::Path};

use kubecast::firewall::{api::GROUP, model::revision, wire::StoredPolicy};
use kubecast_actors::testing::until;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::world::{NAMESPACE, World, policy};
use crate::support::{Output, kubecast, upstream};

const FLEET: &str = r#"
{ apiVersion: kubecast.io/v1alpha1, kind: AddressSet, metadata: { name: threats }, spec: { networks: [198.51.100.0/24] } }
---
apiVersion: kubecast.io/v1alpha1
kind: NodeFirewallPolicy
metadata: { name: security }
spec:
  tier: Admin
  priority: 10
  subject: { nodes: {} }
  ingress:
    - { name: scanner, action: Pass, from: [{ networks: [198.51.100.9] }] }
    - { name: threats, action: Deny, from: [{ addressSet: threats }] }
  egress:
    - { name: no-mail, action: Deny, protocols: [{ tcp: { destinationPort: { number: 25 } } }] }
---
apiVersion: kubecast.io/v1alpha1
kind: NodeFirewallPolicy
metadata: { name: platform }
spec:
  subject: { nodes: { matchLabels: { pool: edge } } }
  ingress:
    - { name: cluster, action: Accept, from: [{ nodes: {} }], protocols: [{ ip: { number: 4 } }] }
    - { name: vip, action: Accept, to: [{ networks: [192.0.2.10] }], protocols: [{ tcp: { destinationPort: { number: 443 } } }] }
    - name: ssh
      action: Accept
      protocols: [{ tcp: { destinationPort: { number: 22 } } }]
      rateLimit: { perMinute: 10 }
      expiresAt: "2999-01-31T18:00:00Z"
    - { name: rest, action: Deny }
"#;

fn node(name: &str, pool: &str, address: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "labels": { "pool": pool } },
        "status": { "addresses": [{ "type": "InternalIP", "address": address }] },
    })
}

fn nodes() -> Value {
    json!({ "apiVersion": "v1", "kind": "List", "items": [node("a", "edge", "10.0.0.1"), node("b", "edge", "10.0.0.2"), node("c", "db", "10.0.0.3")] })
}

fn ordered(name: &str, spec: &Value) -> Value {
    json!({ "apiVersion": "kubecast.io/v1alpha1", "kind": "NodeFirewallPolicy", "metadata": { "name": name }, "spec": spec })
}

/// Denies one TCP port on every node.
fn closing(port: u16) -> Value {
    let rule = json!({ "name": "shut", "action": "Deny", "protocols": [{ "tcp": { "destinationPort": { "number": port } } }] });
    ordered("gate", &json!({ "allowReplies": false, "subject": { "nodes": {} }, "ingress": [rule] }))
}

/// Runs `kubecast firewall`. In `line`, `@0`, `@1` and so on stand for files with these contents.
async fn firewall(line: &str, files: &[&(dyn ToString + Sync)]) -> Output {
    let (folder, mut line) = (TempDir::new().unwrap(), format!("firewall {line}"));
    for (number, contents) in files.iter().enumerate() {
        let path = folder.path().join(format!("{number}.yaml"));
        fs::write(&path, contents.to_string()).unwrap();
        line = line.replace(&format!("@{number}"), path.to_str().unwrap());
    }
    kubecast(&Vec::from_iter(line.split(' '))).await
}

async fn against(kubeconfig: &Path, line: &str, files: &[&(dyn ToString + Sync)]) -> Output {
    firewall(&format!("{line} --kubeconfig {}", kubeconfig.display()), files).await
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

/// The text of a `diff` that found differences.
#[track_caller]
fn differences(output: Output) -> String {
    assert_eq!((output.code, &*output.stderr), (Some(1), ""), "{}", output.stdout);
    output.stdout
}

#[tokio::test]
async fn explain_walks_the_tiers() {
    let legacy = policy("legacy", &["203.0.113.0/24: 1 Allow TCP 80-90"]);
    for (packet, parts) in [
        (
            "--src 198.51.100.1 --port 22",
            &["Deny:", "Admin tier, priority 10: rule threats (Deny all from set threats"][..],
        ),
        (
            "--src 198.51.100.9 --port 22",
            &[
                "Allow:",
                "rule scanner (Pass all from 198.51.100.9) of policy security skips the rest of the tier",
                "no enforced CIDR holds 198.51.100.9, so it goes on",
                "it admits 10 new connections a minute for each source, in bursts of 5",
                "it expires at 2999-01-31T18:00:00Z",
            ],
        ),
        (
            "--src 192.0.2.1 --port 22 --at 3000-01-01T00:00:00Z",
            &["Deny:", "of policy platform expired at 2999"],
        ),
        ("--src 203.0.113.1 --port 89", &["Allow:", "of policy legacy (it covers ports 80 to 89)"]),
        ("--src 203.0.113.1 --port 90", &["Deny:", "a range leaves out its end", "add --reply"]),
        ("--src 192.0.2.1 --port 90 --reply", &["Allow:", "if it were no reply, rule rest"]),
        (
            "--src 192.0.2.1 --port 443 --dst 192.0.2.10",
            &["Allow: TCP to port 443 from 192.0.2.1 to 192.0.2.10 on eth0"],
        ),
        (
            "--src 192.0.2.1 --port 443",
            &["Deny:", "taken to be the Node's first address; choose it with --dst"],
        ),
        ("--src 10.0.0.3 --ip-protocol 4", &["Allow: IP protocol 4", "rule cluster"]),
        (
            "--src 10.0.0.3 --protocol other",
            &["Deny: another IP protocol", "ask about one with --ip-protocol"],
        ),
        (
            "--src 10.0.0.9 --protocol udp --port 68",
            &["Allow:", "a host needs this to stay on its link, so it skips rule rest"],
        ),
        (
            "--egress --dst 192.0.2.1 --port 25",
            &["Deny: TCP to port 25 to 192.0.2.1 out of eth0", "egress rule no-mail"],
        ),
        ("--egress --dst 192.0.2.1 --port 26", &["Allow:", "no egress rule accepts or denies it"]),
    ] {
        let line = format!("explain -f @0 @1 @2 --node a -i eth0 {packet}");
        assert_has(&firewall(&line, &[&FLEET, &legacy, &nodes()]).await.ok(), parts);
    }
}

#[tokio::test]
async fn explain_gives_the_tier_the_passes_and_the_audit_as_json() {
    let mut trial =
        ordered("trial", &json!({ "mode": "Audit", "replaces": "platform", "subject": { "nodes": {} } }));
    trial["spec"]["ingress"] = json!([{ "name": "all", "action": "Accept" }]);
    let answer =
        firewall("explain -f @0 @1 --src 198.51.100.9 --port 1 -o json", &[&FLEET, &trial]).await.json();
    let rule = json!({
        "policy": "platform", "order": 4, "action": "Deny", "match": "all except replies",
        "name": "rest", "direction": "Ingress", "tier": "Baseline", "priority": 500,
    });
    assert_eq!(
        [&answer["verdict"], &answer["rule"], &answer["wouldDrop"]],
        [&json!("Deny"), &rule, &Value::Null]
    );
    assert_eq!([&answer["passes"][0]["name"], &answer["wouldAdmit"]["policy"]], ["scanner", "trial"]);
}

#[tokio::test]
async fn expect_fails_if_any_node_has_the_other_verdict() {
    let run = async |rest: &str| {
        firewall(&format!("explain -f @0 @1 --src 192.0.2.1 --port 1 {rest}"), &[&FLEET, &nodes()]).await
    };
    run("--node a --expect deny").await.ok();
    assert_has(&run("--node a --expect allow").await.err(), &["expected Allow, but the verdict is Deny"]);
    let all = run("--all-nodes --expect deny").await;
    assert_has(&all.stdout, &["a, b:\nDeny:", "c:\nAllow:"]);
    assert_has(&all.err(), &["the verdict on c is Allow"]);
}

#[tokio::test]
async fn explain_asks_for_what_it_cannot_guess() {
    let legacy = policy("legacy", &["203.0.113.0/24: 1 Allow"]);
    for (arguments, error) in [
        (
            "--src 203.0.113.1 --port 1",
            "choose the --interface: the verdict is Allow on eth0, and Deny on (main)",
        ),
        ("--src 203.0.113.1 --dst ::1 --port 1", "must both be IPv4, or both IPv6"),
        ("--src 203.0.113.1 --ip-protocol 6", "for IP protocol 6, give --protocol"),
        ("--egress --src 203.0.113.1 --port 1", "--dst"),
    ] {
        assert_has(
            &firewall(&format!("explain -f @0 @1 {arguments}"), &[&FLEET, &legacy]).await.err(),
            &[error],
        );
    }
}

#[tokio::test]
async fn diff_shows_what_a_narrow_deny_opens_on_a_pool_with_no_nodes_yet() {
    let all = policy("all", &["0.0.0.0/0: 1 Deny TCP 1-10251"]);
    let mut gpu = policy("gpu", &["203.0.113.0/24: 1 Deny TCP 22"]);
    gpu["spec"]["nodeSelector"] = json!({ "matchLabels": { "pool": "gpu" } });
    assert_eq!(
        differences(firewall("diff -f @0 @1 --from @0 @2", &[&all, &gpu, &nodes()]).await),
        "eth0 on a new node with pool=gpu:\n  \
         + opens ingress from 203.0.113.0/24: TCP 1-21, 23-10250\n      \
         was: order 1 (Deny TCP 1-10251) of policy all (it covers ports 1 to 10250)\n      \
         now: no rule\n"
    );
}

#[tokio::test]
async fn diff_lists_every_network_as_json_and_names_imagined_peers() {
    let hosts = Vec::from_iter((1..20).map(|n| format!("192.0.2.{}/32", 2 * n)));
    let new = FLEET
        .replace("[198.51.100.0/24]", &json!([&hosts[..], &["198.51.100.0/24".into()]].concat()).to_string());
    let report: Value =
        differences(firewall("diff -f @1 @2 --from @0 -o json", &[&FLEET, &new, &nodes()]).await)
            .parse()
            .unwrap();
    let (group, change) = (&report["groups"][1], &report["groups"][1]["changes"][0]);
    assert_eq!([&report["groups"][0]["nodes"], &group["nodes"]], [&json!(["a", "b"]), &json!(["c"])]);
    assert_eq!(
        [&change["effect"], &change["scope"], &change["after"]["name"]],
        ["Closes", "NotReplies", "threats"]
    );
    assert_eq!(change["from"], json!({ "networks": hosts }));

    let new = FLEET.replace("number: 4 }", "number: 47 }");
    let text = differences(firewall("diff -f @1 --from @0", &[&FLEET, &new]).await);
    assert_has(
        &text,
        &[
            "+ opens ingress from a new node, a new node with pool=edge, except replies: other IP protocols 47",
        ],
    );
}

#[tokio::test]
async fn diff_ends_with_0_for_the_same_verdicts_and_with_2_for_an_error() {
    let renamed = FLEET.replace("name: rest", "name: others");
    assert_eq!(
        firewall("diff -f @1 --from @0", &[&FLEET, &renamed]).await.ok(),
        "no traffic opens or closes\n"
    );
    for (line, error) in [
        ("diff -f @1 --from @0", "spec.ingress[3].action"),
        ("diff -f @0 --from missing.yaml", "missing.yaml"),
        ("diff -f - --from -", "only once"),
        ("diff -f @0", "no usable kubeconfig"),
    ] {
        let output =
            firewall(line, &[&FLEET, &FLEET.replace("rest, action: Deny", "rest, action: Drop")]).await;
        assert_eq!(output.code, Some(2), "{line}");
        assert_has(&output.stderr, &[error]);
    }
}

#[tokio::test]
async fn convert_follows_the_config_and_can_print_the_sets_alone() {
    let old = policy("all", &["0.0.0.0/0: 1 Deny", "10.0.0.0/8"]);
    let config = json!({
        "apiVersion": old["apiVersion"], "kind": "IngressNodeFirewallConfig",
        "metadata": { "name": "ingressnodefirewallconfig" }, "spec": { "filterOtherProtocols": true },
    });
    let (assumed, told) =
        (firewall("convert -f @0", &[&old]).await, firewall("convert -f @0 @1", &[&old, &config]).await);
    assert_has(&assumed.stderr, &["filterOtherProtocols is taken to be false"]);
    for (converted, verdict) in [(assumed.ok(), "allow"), (told.ok(), "deny")] {
        firewall(
            &format!("explain -f @0 --src 192.0.2.1 --ip-protocol 47 --expect {verdict}"),
            &[&converted],
        )
        .await
        .ok();
    }
    let sets = firewall("convert -f @0 --sets-only -o json", &[&old]).await.json();
    let spec = json!({ "networks": ["0.0.0.0/0", "::/0"], "except": ["10.0.0.0/8"] });
    assert_eq!([&sets["items"][0]["spec"], &sets["items"][1]], [&spec, &Value::Null]);
}

#[tokio::test(flavor = "multi_thread")]
async fn upstreams_samples_convert_to_policies_that_the_api_server_takes() {
    let Some(samples) = upstream("ingress-node-firewall/samples") else { return };
    let (world, all) = (World::start().await, samples.display().to_string());
    let each = ["1", "2", "3", "denyall"].map(|name| format!("{all}/ingressnodefirewall-demo-{name}.yaml"));
    let refusal = firewall(&format!("convert -f {}", each[0]), &[]).await.err();
    assert_has(&refusal, &["protocolConfig.tcp: is required when the protocol is TCP"]);
    for files in each[1..].iter().cloned().chain([each[1..].join(" ")]) {
        let converted = firewall(&format!("convert -f {files}"), &[]).await.ok();
        firewall(&format!("diff --from {files} -f @0"), &[&converted]).await.ok();
        firewall("check -f @0", &[&converted]).await.ok();
        world.kubectl.feed(&["apply", "--server-side", "--dry-run=server", "-f", "-"], &converted).await.ok();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_keeps_its_verdicts_through_a_conversion() {
    let world = World::start().await;
    let kubeconfig = world.server.kubeconfig();
    world.node("a", json!({ "edge": "on" }));
    world.node("b", json!({}));
    let mut edge = policy("edge", &["10.1.0.0/16 fd00::/8: 1 Deny UDP 53"]);
    edge["spec"]["nodeSelector"] = json!({ "matchLabels": { "edge": "on" } });
    world.apply(&edge);
    world.apply(&policy("all", &["0.0.0.0/0: 1 Allow TCP 443, 2 Deny", "192.0.2.0/24: 1 Deny TCP 22"]));

    let converted =
        firewall("convert -f @0", &[&world.kubectl("get ingressnodefirewalls -o yaml")]).await.ok();
    assert_has(&converted, &["kind: AddressSet", "action: Pass"]);
    against(&kubeconfig, "diff -f @0", &[&converted]).await.ok();
    world.kubectl.feed(&["apply", "--server-side", "-f", "-"], &converted).await.ok();
    against(&kubeconfig, "diff --prune -f @0", &[&converted]).await.ok();

    // The IngressNodeFirewalls go one by one, and nothing opens on the way.
    world.kubectl("delete ingressnodefirewall edge");
    let text = differences(against(&kubeconfig, "diff -f @0", &[&edge]).await);
    assert!(text.starts_with("eth0 on a:\n  + opens") && !text.contains("closes"), "{text}");
    world.kubectl("delete ingressnodefirewall all");
    against(&kubeconfig, "explain --all-nodes --src 2001:db8::1 --port 22 --expect deny", &[]).await.ok();
    against(&kubeconfig, "explain --node a --src 10.1.0.1 --port 22 --expect allow", &[]).await.ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn explain_reads_sets_nodes_and_reports_from_the_cluster() {
    let world = World::start().await;
    let more = (0..60).map(|n| node(&format!("db-{n:02}"), "db", &format!("10.0.1.{n}")));
    let items = Vec::from_iter(nodes()["items"].as_array().unwrap().iter().cloned().chain(more));
    world
        .kubectl
        .feed(
            &["create", "-f", "-"],
            &json!({ "apiVersion": "v1", "kind": "List", "items": items }).to_string(),
        )
        .await
        .ok();
    world.kubectl.apply(FLEET).await.ok();
    let stored: StoredPolicy = serde_json::from_str(&world.kubectl("get nfp platform -o json")).unwrap();
    world.apply(&json!({
        "apiVersion": "kubecast.io/v1alpha1", "kind": "NodeFirewallReport", "metadata": { "name": "a" },
        "spec": {
            "revisions": [revision(stored.current().as_ref().unwrap(), |_| None)], "mainInterfaces": ["ens5"],
            "problems": [{ "policy": "security", "generation": 1, "reason": "RolledBack", "message": "it cut\u{1b} the node off" }],
        },
    }));

    let text = world.explain("--node a --src 10.0.1.59 --ip-protocol 4");
    assert_has(
        &text,
        &["Allow: IP protocol 4 from 10.0.1.59 on ens5", "RolledBack: it cut\\u{1b} the node off"],
    );
    assert!(!text.contains("has not reported"), "{text}");
    assert_has(
        &world.explain("--node a -i eth9 --src 192.0.2.1 --port 1"),
        &["Allow", "there are rules for ens5"],
    );
    assert_has(
        &world.explain("--node b --src 198.51.100.1 --port 1"),
        &["rule threats", "has not reported policy platform"],
    );
    let all: Value = world.explain("--all-nodes --src 192.0.2.1 --port 1 -o json").parse().unwrap();
    let sizes = all["groups"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it["verdict"].as_str().unwrap(), it["nodes"].as_array().unwrap().len()));
    assert_eq!(Vec::from_iter(sizes), [("Deny", 1), ("Deny", 1), ("Allow", 61)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_a_rollout_has_not_reached_is_judged_by_the_stable_generation() {
    let world = World::start().await;
    world.kubectl.feed(&["create", "-f", "-"], &nodes().to_string()).await.ok();
    let mut staged = closing(81);
    staged["spec"]["rollout"] = json!({ "steps": ["1"] });
    world.apply(&closing(80));
    world.apply(&staged);
    let rollout = json!({
        "generation": 2, "state": "Progressing", "step": 1, "startTime": "2026-01-01T00:00:00Z",
        "through": { "controlPlane": false, "node": "a" },
    });
    let stable = json!({ "generation": 1, "spec": closing(80)["spec"].to_string() });
    world.patch(
        "nfp/gate --subresource=status",
        json!({ "status": { "rollout": rollout, "stable": stable } }),
    );

    let text = world.explain("--all-nodes --src 192.0.2.1 --port 80");
    assert_has(
        &text,
        &[
            "a:\nAllow",
            "b, c:\nDeny",
            "keeps generation 2 of policy gate from the node, which has generation 1",
        ],
    );
    let text = differences(against(&world.server.kubeconfig(), "diff -f @0", &[&staged]).await);
    assert_has(
        &text,
        &[
            "(main) on b, c:\n  + opens ingress from anywhere: TCP 80\n",
            "- closes ingress from anywhere: TCP 81\n",
        ],
    );
    assert!(!text.contains("on a"), "{text}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_of_node_states_alone_is_told_what_is_left_out() {
    let mut world = World::start().await;
    world.node("a", json!({}));
    world.apply(&policy("web", &["10.0.0.0/8: 1 Deny TCP 80"]));
    world.start_operator(&[]).await;
    world.await_rules("a", &["eth0 10.0.0.0/8: 1 Deny TCP 80"]).await;
    let resources = ["ingressnodefirewallnodestates", "ingressnodefirewallconfigs"];
    let rule = json!({ "apiGroups": [GROUP], "resources": resources, "verbs": ["get", "list"] });
    let metadata = json!({ "name": "reader", "namespace": NAMESPACE });
    let role = json!({ "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": metadata, "rules": [rule] });
    let binding = json!({
        "apiVersion": role["apiVersion"], "kind": "RoleBinding", "metadata": metadata,
        "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader" },
        "subjects": [{ "kind": "ServiceAccount", "name": "reader", "namespace": "default" }],
    });
    let reader = world.server.account_from("reader", &json!({ "items": [role, binding] })).await;

    let line = format!("explain -n {NAMESPACE} --node a --src 10.0.0.1 --port 80");
    until("the role is in force", async || against(&reader, &line, &[]).await.code == Some(0)).await;
    assert_has(
        &against(&reader, &line, &[]).await.ok(),
        &["Deny:", "note: NodeFirewallPolicies are left out"],
    );
    assert_has(
        &against(&reader, &format!("{line} --expect deny"), &[]).await.err(),
        &["--expect needs permission"],
    );
    assert_eq!(against(&reader, "diff -f @0", &[&closing(1)]).await.code, Some(2));
}

#[tokio::test(flavor = "multi_thread")]
async fn explain_and_diff_work_where_only_upstreams_crds_are_installed() {
    let Some(crds) = upstream("ingress-node-firewall/crd") else { return };
    let world = World::without_crds().await;
    world.kubectl.install_crds_from(&crds).await;
    world.node("a", json!({}));
    world.apply(&policy("web", &["10.0.0.0/8: 1 Deny TCP 80"]));
    assert_has(&world.explain("--node a --src 10.0.0.1 --port 80"), &["note: a has no NodeState"]);
    let edited = policy("web", &["10.0.0.0/8: 1 Deny TCP 80-82"]);
    let text = differences(against(&world.server.kubeconfig(), "diff -f @0", &[&edited]).await);
    assert_has(&text, &["eth0 on a:\n  - closes ingress from 10.0.0.0/8: TCP 81\n"]);
}
