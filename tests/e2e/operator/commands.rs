//! `kubecast firewall check` and `explain`, on files as people save them.

use std::{
    fs,
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{merge::blocklist, world::policy};
use crate::support::KUBECAST;

const SAMPLE: &str = include_str!("../../../deploy/samples/firewall.yaml");
const OTHER_KIND: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: { name: notes }\ndata: { 1: yes }\n";

/// Runs a command in a folder with these files, and returns its exit code and all that it printed.
fn run(files: &[(&str, &[u8])], arguments: &str) -> (i32, String) {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    let stdin = files
        .first()
        .map_or_else(Stdio::null, |(name, _)| fs::File::open(folder.path().join(name)).unwrap().into());
    let mut command = Command::new(KUBECAST);
    let output = command
        .arg("firewall")
        .args(arguments.split(' '))
        .current_dir(&folder)
        .stdin(stdin)
        .output()
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn on(policies: &[Value], arguments: &str) -> (i32, String) {
    run(&[("p.json", json!(policies).to_string().as_bytes())], &format!("{arguments} -f p.json"))
}

#[test]
fn every_way_of_saving_a_policy_gives_the_same_answers() {
    let object: Value = serde_saphyr::from_str(SAMPLE).unwrap();
    let other: Value = serde_saphyr::from_str(OTHER_KIND).unwrap();
    let mut stored = object.clone();
    stored["metadata"] = json!({
        "name": "block-web", "uid": "0", "generation": 3, "resourceVersion": "7", "creationTimestamp": "2026-01-02T03:04:05Z",
        "annotations": { "kubectl.kubernetes.io/last-applied-configuration": format!("{object}\n") },
        "managedFields": [{ "manager": "kubectl", "fieldsV1": { "f:spec": { ".": {} } } }],
    });
    stored["status"] = json!({ "syncStatus": "Synchronized" });
    let list = json!({ "apiVersion": "v1", "kind": "List", "metadata": { "resourceVersion": "" }, "items": [other, stored] });
    let bare = json!({ "metadata": object["metadata"], "spec": object["spec"] });
    let typed =
        json!({ "apiVersion": object["apiVersion"], "kind": "IngressNodeFirewallList", "items": [bare] });
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();

    for (form, bytes) in [
        ("plain", SAMPLE.into()),
        ("CRLF and BOM", format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n")).into_bytes()),
        ("UTF-16", utf16(&format!("\u{feff}{SAMPLE}"))),
        (
            "documents",
            format!("---\n# nothing\n---\n{OTHER_KIND}--- # next\n\u{feff}{SAMPLE}...\n---\n").into_bytes(),
        ),
        ("twice", format!("{SAMPLE}---\n{SAMPLE}").into_bytes()),
        (
            "empty fields",
            SAMPLE.replace("icmpType: 8", "icmpType: 8.0 # ping\n              icmpCode:").into_bytes(),
        ),
        ("JSON", format!("\u{feff}{object:#}").replace("  ", "\t").into_bytes()),
        ("JSON stream", format!("{other}\n{object}\n").into_bytes()),
        ("kubectl get -o json", list.to_string().into_bytes()),
        ("kubectl get -o yaml", serde_saphyr::to_string(&list).unwrap().into_bytes()),
        ("the API's list", typed.to_string().into_bytes()),
    ] {
        let files = [("policy.yaml", &bytes[..]), ("README.md", b"not: [yaml")];
        assert_eq!(
            run(&files, "check -f ."),
            (0, "1 policy checked: 0 errors, 0 warnings\n".to_owned()),
            "{form}"
        );
        let explanation = "Deny: TCP to port 8080 from 192.0.2.7 on eth0\n  \
                           192.0.2.0/24 is the longest CIDR that holds 192.0.2.7\n  \
                           its first matching rule is order 10 (Deny TCP 8080) of policy block-web\n";
        assert_eq!(
            run(&files, "explain -f - --src 192.0.2.7 --port 8080"),
            (0, explanation.to_owned()),
            "{form}"
        );
    }
}

#[test]
fn errors_name_the_file_the_object_and_the_field() {
    let named = |rest| format!("bad.yaml: IngressNodeFirewall/block-web: {rest}");
    for (from, to, error) in [
        (
            "192.0.2.0/24",
            "192.0.2.0",
            named(r#"spec.ingress[0].sourceCIDRs[0]: "192.0.2.0": needs a prefix length"#),
        ),
        (
            "action: Deny",
            "acton: Deny",
            named("spec.ingress[0].rules[0].acton: unknown field; the fields here are action,"),
        ),
        (
            "action: Deny",
            "action: deny",
            named("spec.ingress[0].rules[0].action: unknown variant `deny`, expected `Allow` or `Deny`"),
        ),
        (
            "ports: 8080",
            "ports: [80, 443]",
            named("spec.ingress[0].rules[0].protocolConfig.tcp.ports: expected one port"),
        ),
        (
            "icmpType: 8",
            "icmpType: 256",
            named("spec.ingress[0].rules[1].protocolConfig.icmp.icmpType: invalid value"),
        ),
        (r#""on""#, "on", named("spec.nodeSelector.matchLabels.firewall: invalid type: boolean")),
        (r#""on""#, "", named("spec.nodeSelector.matchLabels.firewall: invalid type: null")),
        ("v1alpha1", "v1", named("apiVersion")),
        ("  name: block-web\n", "", "bad.yaml: document 1: metadata.name: is required".to_owned()),
        (
            "kind: IngressNodeFirewall",
            "kind: IngressNodeFirewal",
            "bad.yaml: IngressNodeFirewal/block-web: kind".to_owned(),
        ),
        ("  interfaces:", "\tinterfaces:", "bad.yaml: is not valid YAML or JSON".to_owned()),
        (
            "  ingress:",
            "  interfaces: []\n  ingress:",
            "bad.yaml: is not valid YAML or JSON: duplicate".to_owned(),
        ),
    ] {
        let bad = SAMPLE.replacen(from, to, 1);
        for command in ["check", "explain --src 192.0.2.7 --port 1"] {
            let (code, output) = run(&[("bad.yaml", bad.as_bytes())], &format!("{command} -f bad.yaml"));
            assert!(code == 1 && output.contains(&error), "{to}: {output}");
        }
    }
}

#[test]
fn check_fails_when_it_has_nothing_sound_to_check() {
    let edited = SAMPLE.replace("8080", "8081");
    let huge = vec![b' '; (32 << 20) + 1];
    for (files, error) in [
        (&[("a.yaml", OTHER_KIND.as_bytes())][..], "the files hold no IngressNodeFirewall"),
        (
            &[("a.yaml", SAMPLE.as_bytes()), ("b.yaml", edited.as_bytes())],
            "also names a different policy in ./a.yaml",
        ),
        (&[("a.yaml", b"# caf\xe9\n")], "a.yaml: is not UTF-8 text"),
        (&[("a.yaml", &huge)], "a.yaml: is larger than the limit of 32 MiB"),
    ] {
        let (code, output) = run(files, "check -f .");
        assert!(code == 1 && output.contains(error), "{output}");
    }
    assert!(run(&[], "check -f missing.yaml").1.contains("error: missing.yaml: No such file"));
}

#[test]
fn check_compares_policies_and_flags_shadowed_rules() {
    let open = policy("open", &["10.0.0.0/8: 1 Allow"]);
    let (code, output) = on(&[open.clone(), policy("rival", &["10.0.0.0/8: 1 Deny TCP 22"])], "check");
    assert!(code == 1 && output.contains("conflicts with order 1 (Allow all) of policy open"), "{output}");

    let shadowed = [open, policy("late", &["10.0.0.0/8: 2 Deny TCP 22"])];
    let (code, output) = on(&shadowed, "check -o json");
    let warning = json!({
        "file": "p.json", "object": "IngressNodeFirewall/late", "field": "spec.ingress[0].rules[0]",
        "message": "order 2 (Deny TCP 22) never applies to 10.0.0.0/8: it is shadowed by order 1 (Allow all) of policy open",
        "name": "dead-rule",
    });
    assert_eq!(
        (code, output.parse::<Value>().unwrap()),
        (0, json!({ "policies": 2, "errors": [], "warnings": [warning] }))
    );
    assert_eq!(on(&shadowed, "check --strict").0, 1);

    let locked_out = [policy("a", &["10.0.0.0/8: 1 Deny TCP 20000-65000"])];
    assert!(on(&locked_out, "check --api-server 10.0.0.1").1.contains("would drop the API server's replies"));
}

#[test]
fn the_samples_and_the_largest_policy_are_clean() {
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/samples");
    let output =
        Command::new(KUBECAST).args(["firewall", "check", "--strict", "-f", samples]).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let yaml = serde_saphyr::to_string(&blocklist("list", 50_000)).unwrap();
    assert_eq!(run(&[("list.yaml", yaml.as_bytes())], "check --strict -f list.yaml").0, 0);
}

#[test]
fn explain_says_why_a_packet_passes() {
    let mut edge = policy("edge", &["10.1.0.0/16: 5 Deny TCP 80-90"]);
    edge["spec"]["nodeSelector"] = json!({ "matchLabels": { "edge": "yes" } });
    let node = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "inner", "labels": { "edge": "no" } } });
    let files = [policy("all", &["0.0.0.0/0: 1 Deny"]), edge, node];
    for (packet, verdict, reason) in [
        ("--src 10.1.2.3 --port 89", "Deny", "order 5 (Deny TCP 80-90) of policy edge"),
        (
            "--src 10.1.2.3 --port 90 --node-label edge=yes",
            "Allow",
            "0.0.0.0/0 has order 1 (Deny all) of policy all, but a broader CIDR is never consulted",
        ),
        ("--src 10.1.2.3 --port 90 --node inner", "Deny", "order 1 (Deny all) of policy all"),
        ("--src 2001:db8::1 --protocol icmp --icmp-type 128", "Deny", "0.0.0.0/0 is the only /0"),
        ("--src 10.2.0.1 --protocol other", "Allow", "unless the Config sets filterOtherProtocols"),
        (
            "--src 10.2.0.1 --port 1 -i eth1",
            "Allow",
            "no policy names this interface; there are rules for eth0",
        ),
    ] {
        let (code, output) = on(&files, &format!("explain {packet}"));
        assert!(code == 0 && output.starts_with(verdict) && output.contains(reason), "{packet}: {output}");
    }

    let config = json!({
        "apiVersion": files[0]["apiVersion"], "kind": "IngressNodeFirewallConfig",
        "metadata": { "name": "ingressnodefirewallconfig" }, "spec": { "filterOtherProtocols": true },
    });
    let answer: Value =
        on(&[files[0].clone(), config], "explain --src 10.2.0.1 --protocol other -o json").1.parse().unwrap();
    assert_eq!((&answer["verdict"], &answer["cidr"]), (&json!("Deny"), &json!("0.0.0.0/0")));
    assert_eq!(answer["rule"], json!({ "policy": "all", "order": 1, "action": "Deny", "match": "all" }));
}
