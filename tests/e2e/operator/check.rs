//! `kubecast firewall check` on the ordered kinds and on folders, and beside the real kubectl.

use std::{fs, path::Path};

use tempfile::TempDir;

use super::world::World;
use crate::support::{Output, kubecast};

const POLICY: &str = "\
apiVersion: kubecast.io/v1alpha1
kind: NodeFirewallPolicy
metadata:
  name: ssh
  labels: { team: net }
  annotations: { note: text }
spec:
  priority: 10
  allowReplies: true
  subject:
    nodes: { matchLabels: { pool: edge } }
  rollout: { steps: [\"1\"], pauseSeconds: 60 }
  ingress:
    - name: ssh
      action: Accept
      from: [{ networks: [192.0.2.0/28] }]
      protocols: [{ tcp: { destinationPort: { number: 22 } } }]
      expiresAt: \"2999-01-31T18:00:00Z\"
";
const SET: &str = "apiVersion: kubecast.io/v1alpha1\nkind: AddressSet\nmetadata: { name: s }\nspec: { networks: [192.0.2.1] }\n";
const FIREWALL: &str = include_str!("../../../deploy/samples/firewall.yaml");

/// Edits of a sample, each as the text to find and what to put there.
const EDITS: [(&str, &[(&str, &str)]); 3] = [
    (
        POLICY,
        &[
            ("", ""),
            ("  name: ssh\n", "  name: SSH\n"),
            ("  name: ssh\n", "  name: 123\n"),
            ("  name: ssh\n", "  generateName: ssh-\n"),
            ("  name: ssh\n", "  name: ssh\n  namespace: default\n  creationTimestamp: null\n"),
            ("  name: ssh\n", "  name: ssh\n  finalizers: [a b]\n"),
            (
                "  name: ssh\n",
                "  name: ssh\n  ownerReferences: [{ apiVersion: v1, kind: Node, name: a, uid: '' }]\n",
            ),
            ("labels:", "lables:"),
            ("annotations:", "annotation:"),
            ("team: net", "team: net ops"),
            ("team: net", "my team: net"),
            ("team: net", "a/b/c: net"),
            ("team: net", "team: 7"),
            ("team: net", "team: yes"),
            ("team: net", "team: 'yes'"),
            ("note: text", "a note: text"),
            ("note: text", "Example.com/Note: text"),
            ("note: text", "note: true"),
            ("note: text", "note: 1.5"),
            ("pool: edge", "pool: on"),
            ("pool: edge", "pool: n"),
            ("pool: edge", "pool: 1e3"),
            ("pool: edge", "pool: 0x1f"),
            ("pool: edge", "pool: 1_000"),
            ("pool: edge", "pool: .inf"),
            ("pool: edge", "pool: 2027-01-31"),
            ("matchLabels: { pool: edge }", "pool: edge"),
            ("nodes: { matchLabels: { pool: edge } }", "nodes:"),
            ("priority: 10", "priority: '10'"),
            ("priority: 10", "priority: 010"),
            ("priority: 10", "priority: 1001"),
            ("priority: 10", "priority: 10\n  priority: 20"),
            ("priority: 10", "tier: admin"),
            ("priority: 10", "replaces: other"),
            ("allowReplies: true", "allowReplies: no"),
            ("allowReplies: true", "allowReplies: 'true'"),
            ("allowReplies: true", "allowReplies: TRUE"),
            ("[\"1\"]", "[1]"),
            ("- name: ssh", "- name: no"),
            ("Accept", "Allow"),
            ("[192.0.2.0/28]", "[]"),
            ("[192.0.2.0/28]", "[192.0.2.0/28, null]"),
            ("[192.0.2.0/28]", "192.0.2.0/28"),
            ("number: 22", "number: 0"),
            ("number: 22", "number: 22.0"),
            ("31T18:00:00Z", "31 18:00:00Z"),
            ("T18:00:00Z", "T18:00Z"),
            ("T18:00:00Z", "T18:00:00.5+02:00"),
            ("T18:00:00Z", "T18:00:00+0200"),
            ("T18:00:00Z", ""),
            ("  ingress:", "---\n  ingress:"),
            ("spec:", "status: { colour: red }\nspec:"),
            ("kind: NodeFirewallPolicy", "kind: NodeFirewalPolicy"),
            ("kubecast.io/v1alpha1", "ingressnodefirewall.openshift.io/v1alpha1"),
        ],
    ),
    (
        SET,
        &[
            ("", ""),
            ("spec: { networks: [192.0.2.1] }", ""),
            ("networks", "cidrs"),
            ("192.0.2.1", "' 192.0.2.1'"),
        ],
    ),
    (
        FIREWALL,
        &[
            ("", ""),
            ("metadata:", "metadata:\n  labels: { a: b c }"),
            ("metadata:", "metadata:\n  mode: audit"),
        ],
    ),
];

async fn check(arguments: &[&str]) -> Output {
    kubecast(&[&["firewall", "check"], arguments].concat()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn check_refuses_the_same_files_as_kubectl() {
    let (world, folder) = (World::start().await, TempDir::new().unwrap());
    let mut files = Vec::new();
    for (sample, edits) in EDITS {
        files
            .extend(edits.iter().map(|(from, to)| (format!("{from} -> {to}"), sample.replacen(from, to, 1))));
    }
    files.push(("long annotation".into(), POLICY.replace("text", &"x".repeat(256 << 10))));
    let json = serde_saphyr::from_str::<serde_json::Value>(POLICY).unwrap().to_string();
    files.push((
        "repeated JSON key".into(),
        json.replace(r#""priority":10"#, r#""priority":10,"priority":20"#),
    ));

    let (file, mut differences) = (folder.path().join("file.yaml"), Vec::new());
    let file = file.to_str().unwrap();
    for (what, text) in files {
        fs::write(file, text).unwrap();
        let apply = ["apply", "--server-side", "--dry-run=server", "-f", file];
        let (ours, theirs) = tokio::join!(async { check(&["-f", file]).await }, world.kubectl.run(&apply));
        // kubectl keeps the last of two values in silence, which is never what the author meant.
        let must_refuse =
            theirs.code != Some(0) || what.contains("priority: 20") || what == "repeated JSON key";
        if (ours.code != Some(0)) != must_refuse {
            differences.push(format!("{what}\n{}{}", ours.stdout, theirs.stderr));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

#[tokio::test]
async fn subfolders_are_read_or_named() {
    let folder = folder_with(&[
        ("policy.yaml", POLICY),
        ("sets/team/set.yml", SET),
        (".github/ci.yaml", "on: push"),
        ("docs/a.md", ""),
    ]);
    std::os::unix::fs::symlink(folder.path(), folder.path().join("sets/loop")).unwrap();
    let folder = folder.path().to_str().unwrap();
    assert_eq!(
        check(&["-f", folder]).await.ok(),
        format!(
            "warning: {folder}/sets: this subfolder was not read; name it too, or add -R\n1 policy checked: 0 errors, 1 warning\n"
        )
    );
    assert_eq!(check(&["--strict", "-f", folder]).await.code, Some(1));
    assert_eq!(
        check(&["--strict", "-R", "-f", folder]).await.ok(),
        "1 policy and 1 set checked: 0 errors, 0 warnings\n"
    );
}

#[tokio::test]
async fn a_hidden_folder_is_named_if_it_holds_more_than_was_read() {
    let folder =
        folder_with(&[("policy.yaml", POLICY), ("..data/policy.yaml", POLICY), (".new/a/set.yaml", SET)]);
    let folder = folder.path().to_str().unwrap();
    let report = check(&["-R", "-f", folder]).await.ok();
    assert!(report.contains("/.new: this hidden folder was not read, and holds AddressSet/"), "{report}");
    assert!(!report.contains("..data"), "{report}");
}

#[tokio::test]
async fn the_other_commands_also_say_what_they_leave_out() {
    let stray = format!("{FIREWALL}---\negress: []\n");
    let folder = folder_with(&[("a.yaml", &stray), ("team/b.yaml", POLICY), ("team/c.yaml", SET)]);
    let folder = folder.path().to_str().unwrap();
    for command in
        [&["explain", "--src=192.0.2.1", "--port=22"][..], &["convert"], &["diff", "--from", folder]]
    {
        let command = [&["firewall"], command, &["-f", folder]].concat();
        let Output { stderr, .. } = kubecast(&command).await;
        assert!(
            stderr.contains("/team: this subfolder was not read") && stderr.contains("stray ---"),
            "{stderr}"
        );
        let Output { stderr, .. } = kubecast(&[&command[..], &["-R"]].concat()).await;
        assert!(!stderr.contains("/team: ") && stderr.contains("stray ---"), "{stderr}");
    }
}

#[tokio::test]
async fn an_acknowledged_warning_passes_a_strict_check() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("policy.yaml");
    let doubtful = POLICY.replace("192.0.2.0/28", "172.20.0.7/2");
    fs::write(&file, &doubtful).unwrap();
    let arguments = ["--strict", "-f", file.to_str().unwrap()];
    let output = check(&arguments).await;
    assert!(
        output.code == Some(1) && output.stdout.contains("one host is /32 [prefix-length]\n"),
        "{output:?}"
    );
    fs::write(&file, doubtful.replace("note: text", "kubecast.io/acknowledge: prefix-length")).unwrap();
    check(&arguments).await.ok();
}

/// The same manifests, as editors, shells and kubectl save them.
fn ways_of_saving(text: &str) -> [Vec<u8>; 6] {
    let items: Vec<serde_json::Value> = serde_saphyr::from_multiple(text).unwrap();
    let list = serde_json::json!({ "apiVersion": "v1", "kind": "List", "items": items });
    [
        text.into(),
        format!("\u{feff}{}", text.replace('\n', " \r\n")).into_bytes(),
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!(
            "# caf\u{e9}\n---\n{}...\n---\n",
            text.replace("\"2999-01-31T18:00:00Z\"", "2999-01-31T18:00:00Z")
        )
        .into_bytes(),
        format!("{list:#}").replace("  ", "\t").into_bytes(),
        serde_saphyr::to_string(&list).unwrap().into_bytes(),
    ]
}

#[tokio::test]
async fn every_way_of_saving_the_ordered_kinds_gives_the_same_report() {
    let text = format!("{SET}---\n{}", POLICY.replace("192.0.2.0/28", "172.20.0.7/2"));
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("policy.yaml");
    let mut reports = Vec::new();
    for bytes in ways_of_saving(&text) {
        fs::write(&file, bytes).unwrap();
        reports.push(check(&["-f", file.to_str().unwrap()]).await.ok());
    }
    reports.dedup();
    assert!(
        matches!(&reports[..], [only] if only.ends_with("1 policy and 1 set checked: 0 errors, 1 warning\n")),
        "{reports:?}"
    );
}

#[tokio::test]
async fn every_way_of_saving_the_samples_gives_the_same_verdicts() {
    let deploy = Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy");
    let recipes = fs::read_dir(deploy.join("recipes")).unwrap().map(|entry| entry.unwrap().path());
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("saved.yaml");
    for sample in recipes.chain([deploy.join("samples/policy.yaml")]) {
        for bytes in ways_of_saving(&fs::read_to_string(&sample).unwrap()) {
            fs::write(&file, bytes).unwrap();
            let [saved, original] = [&file, &sample].map(|path| path.to_str().unwrap());
            kubecast(&["firewall", "diff", "-f", saved, "--from", original]).await.ok();
        }
    }
}

#[tokio::test]
async fn a_config_that_the_operator_would_refuse_is_an_error() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("config.yaml");
    let config = "{apiVersion: ingressnodefirewall.openshift.io/v1alpha1, kind: IngressNodeFirewallConfig,
        metadata: {name: ingressnodefirewallconfig}, spec: {mustReach: [bastion]}}";
    fs::write(&file, format!("---\n{config}")).unwrap();
    let output = check(&["-f", file.to_str().unwrap()]).await;
    assert_eq!(output.code, Some(1));
    assert!(output.stdout.contains("spec.mustReach: \"bastion\" is not an IP address"), "{}", output.stdout);
}
