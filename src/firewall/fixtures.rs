//! Policies for unit tests, in a short notation.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::{Value, json};

use super::{
    api::{Firewall, MODE_ANNOTATION},
    policy::Policy,
};

/// A policy for `eth0` on every node. Each entry reads `"CIDR CIDR: 1 Deny TCP 80, 2 Allow"`.
pub fn firewall(name: &str, entries: &[&str]) -> Firewall {
    let entry = |text: &&str| {
        let (cidrs, rules) = text.split_once(": ").unwrap_or((text, ""));
        let rules: Vec<_> = rules.split_terminator(", ").map(rule).collect();
        json!({ "sourceCIDRs": cidrs.split(' ').collect::<Vec<_>>(), "rules": rules })
    };
    let spec = json!({ "interfaces": ["eth0"], "ingress": entries.iter().map(entry).collect::<Vec<_>>() });
    serde_json::from_value(
        json!({ "metadata": { "name": name, "uid": name, "generation": 1 }, "spec": spec }),
    )
    .unwrap()
}

fn rule(text: &str) -> Value {
    let words: Vec<_> = text.split(' ').collect();
    let mut rule = json!({ "order": words[0].parse::<i64>().unwrap(), "action": words[1] });
    if let Some(protocol) = words.get(2) {
        let number = |i: usize| words.get(i).map(|word| word.parse::<u8>().unwrap());
        let member = if protocol.starts_with("ICMP") {
            json!({ "icmpType": number(3), "icmpCode": number(4) })
        } else {
            json!({ "ports": words[3] })
        };
        rule["protocolConfig"] = json!({ "protocol": protocol, protocol.to_lowercase(): member });
    }
    rule
}

/// `count` different hosts, for an entry.
pub fn hosts(count: usize) -> String {
    (0..count).map(|i| format!("198.18.{}.{}/32", i / 256, i % 256)).collect::<Vec<_>>().join(" ")
}

impl Firewall {
    pub(crate) fn on(mut self, interfaces: &[&str]) -> Self {
        self.spec.interfaces = interfaces.iter().map(ToString::to_string).collect();
        self
    }

    pub(crate) fn selecting(mut self, key: &str, value: &str) -> Self {
        self.spec.node_selector = serde_json::from_value(json!({ "matchLabels": { key: value } })).unwrap();
        self
    }

    pub(crate) fn in_mode(mut self, mode: &str) -> Self {
        self.metadata.annotations = Some([(MODE_ANNOTATION.to_owned(), mode.to_owned())].into());
        self
    }

    pub(crate) fn created(mut self, second: i64) -> Self {
        self.metadata.creation_timestamp = Some(Time(Timestamp::from_second(second).unwrap()));
        self
    }

    pub(crate) fn edited(mut self) -> Self {
        self.metadata.generation = Some(2);
        self
    }

    pub(crate) fn read(&self) -> Policy {
        Policy::read(self)
    }
}
