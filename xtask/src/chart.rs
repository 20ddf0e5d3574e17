//! The chart's CRDs and RBAC rules, as the binary prints them, and the record of its values.

use std::{path::Path, process::Command};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{output, read, record::Record};

const HEADER: &str = "# Written by `make chart`. Do not edit.";

const CONTROLLERS: [&str; 5] = ["firewall", "ovn", "upf", "bgp", "rmd"];

/// The parts that `templates/rbac.yaml` makes the operator's roles of, each with the flags that need it.
const OPERATOR_PARTS: [(&str, &str); 9] = [
    ("firewall", "--controllers=firewall"),
    ("webhook", "--controllers=firewall --enable-webhook --webhook-cert-dir=/"),
    ("webhook-issuer", "--controllers=firewall --enable-webhook"),
    ("ovn", "--controllers=ovn"),
    ("ovn-default-network", "--controllers=ovn --ovn-subnet=192.0.2.0/24"),
    ("upf", "--controllers=upf"),
    ("bgp", "--controllers=bgp"),
    ("bgp-host-endpoints", "--controllers=bgp --bgp-host-endpoint-interface=eth0"),
    ("rmd", "--controllers=rmd --rmd-namespace=rmd --rmd-watch-namespace=rmd-watched"),
];

pub fn records(binary: &Path) -> Result<Vec<Record>> {
    let kubecast = |line: &str| output(Command::new(binary).env_clear().args(line.split(' ')));

    let mut records = vec![values()?];
    for controller in CONTROLLERS {
        let text = format!("{HEADER}\n{}", kubecast(&format!("crds --controllers={controller}"))?);
        records.push(Record { path: format!("deploy/chart/generated/crds-{controller}.yaml"), text });
    }

    let mut lines = vec![HEADER.to_owned()];
    let operator = OPERATOR_PARTS.map(|(part, flags)| (part, format!("operator --leader-elect {flags}")));
    for (part, line) in [("agent", "agent --node-name=node".to_owned())].into_iter().chain(operator) {
        lines.push(format!("{part}:"));
        lines.extend(rules(&kubecast(&format!("{line} --namespace=release --print-rbac=account"))?)?);
    }
    records.push(Record::of_lines("deploy/chart/generated/rbac.yaml", lines));
    Ok(records)
}

/// The rules in what `--print-rbac` printed, by scope. The template maps each scope to namespaces.
fn rules(manifests: &str) -> Result<Vec<String>> {
    let manifests: Value = serde_json::from_str(manifests)?;
    let mut lines = Vec::new();
    for item in manifests["items"].as_array().context("--print-rbac printed no list")? {
        let Some(rules) = item["rules"].as_array() else { continue };
        lines.push(format!("  {}:", item["metadata"]["namespace"].as_str().unwrap_or("cluster")));
        lines.extend(rules.iter().map(|rule| format!("    - {rule}")));
    }
    Ok(lines)
}

/// A line for each value in the chart's schema, with what it may hold.
fn values() -> Result<Record> {
    let root: Value = serde_json::from_str(&read("deploy/chart/values.schema.json")?)?;
    let (mut pending, mut lines) = (vec![(Vec::new(), &root)], Vec::new());
    while let Some((path, mut schema)) = pending.pop() {
        if let Some(reference) = schema["$ref"].as_str() {
            schema =
                root.pointer(reference.trim_start_matches('#')).with_context(|| format!("no {reference}"))?;
        }
        match schema["properties"].as_object() {
            Some(fields) => {
                pending.extend(
                    fields.iter().map(|(name, field)| ([&path[..], &[name.as_str()]].concat(), field)),
                );
            }
            None => lines.push(format!("{} {schema}", path.join("."))),
        }
    }
    lines.sort();
    Ok(Record::of_lines("snapshots/chart-values.txt", lines))
}
