//! Files that are made to cost memory or time, given to `firewall check` and `explain`.

use std::process::Command;

use super::{Scratch, crowd::thousands, nested};
use crate::support::{KUBECAST, Output, run};

const SAMPLE: &str = include_str!("../../../deploy/samples/firewall.yaml");

/// Runs the command on `file` and then on the sample, with 1 GiB of memory.
async fn firewall(command: &str, file: &str) -> Output {
    let mut capped = Command::new("prlimit");
    capped.arg(format!("--data={}", 1 << 30)).args([KUBECAST, "firewall"]).args(command.split(' '));
    capped.args(["-f", file, "-"]);
    run(capped, SAMPLE).await
}

#[tokio::test]
async fn a_file_past_a_limit_is_refused_and_the_next_is_still_read() {
    let list = |item: &str, count| format!("[{}]", vec![item; count].join(","));
    let laughs: String =
        (1..12).map(|n| format!("a{n}: &a{n} {}\n", list(&format!("*a{}", n - 1), 9))).collect();
    let indented: String = (0..100).map(|depth| format!("{}a:\n", " ".repeat(depth))).collect();
    let scratch = Scratch::new();
    for (contents, refusal) in [
        (format!("a0: &a0 lol\n{laughs}"), "has YAML aliases that expand past the limit"),
        (
            format!("a: &a {}\nb: {}", "x".repeat(1 << 20), list("*a", 10_000)),
            "has YAML aliases that expand past",
        ),
        (nested(1_000_000), "is nested deeper than the limit of 64 levels"),
        (format!("a: {}", nested(1_000_000)), "is nested deeper than the limit of 64 levels"),
        (indented, "is nested deeper than the limit of 64 levels"),
        (list(r#"{"":0}"#, 2_000_000), "has more than the limit of 1500000 values"),
    ] {
        scratch.write("bad", &contents);
        let Output { code, stdout, stderr } = firewall("check", &scratch.path("bad")).await;
        assert!(stdout.contains(&format!("bad: {refusal}")), "{:.40}: {stdout}{stderr}", contents);
        assert!(code == Some(1) && stdout.ends_with("1 policy checked: 1 error, 0 warnings\n"), "{stdout}");
    }
    let refusal = firewall("explain --src 192.0.2.7 --port 1", "/dev/zero").await.err();
    assert_eq!(refusal, "kubecast: /dev/zero: is larger than the limit of 32 MiB\n");

    let head = r#""apiVersion":"ingressnodefirewall.openshift.io/v1alpha1","kind":"IngressNodeFirewall""#;
    let spec = r#""spec":{"interfaces":[],"ingress":[]}"#;
    scratch.write(
        "many",
        (0..1000).map(|n| format!(r#"{{{head},{spec},"metadata":{{"name":"p{n}"}}}}"#)).collect::<String>(),
    );
    assert!(
        firewall("check", &scratch.path("many")).await.stdout.contains("passes the limit of 1000 policies")
    );
}

#[tokio::test]
async fn the_most_policies_are_checked_within_the_memory() {
    let (scratch, [(_, policies), ..]) = (Scratch::new(), thousands());
    scratch.write("many", serde_json::json!(policies.as_array().unwrap()[1..]).to_string());
    assert_eq!(
        firewall("check", &scratch.path("many")).await.ok(),
        "1000 policies checked: 0 errors, 0 warnings\n"
    );
}

#[tokio::test]
async fn aliases_comments_and_nesting_within_the_limits_are_read() {
    let scratch = Scratch::new();
    let shared = "\
apiVersion: ingressnodefirewall.openshift.io/v1alpha1
kind: IngressNodeFirewall
metadata: { name: shared }
spec:
  interfaces: [eth1]
  ingress:
    - &first { sourceCIDRs: [10.1.0.0/16], rules: [{ order: 3, action: Deny }] }
    - { <<: *first, sourceCIDRs: [10.2.0.0/16] }
";
    let shared = shared.replace("ingress:\n", &format!("ingress:\n{}", "    # - switched off\n".repeat(500)));
    scratch.write("shared", format!("{shared}---\na: {}\n", nested(63)));
    let answer = firewall("explain -i eth1 --src 10.2.0.1 --port 1", &scratch.path("shared")).await.ok();
    assert!(answer.contains("order 3 (Deny all) of policy shared"), "{answer}");
}
