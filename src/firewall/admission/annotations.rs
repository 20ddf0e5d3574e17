//! Our annotations, and what nearly spells one. The API server takes any, so a slip would go unnoticed.

use kube::core::ObjectMeta;

use super::findings::{Findings, Topic};
use crate::{
    firewall::api::{ACKNOWLEDGE_ANNOTATION, GROUP, MODE_ANNOTATION, OWN_GROUP, RETRY_ANNOTATION},
    support::quote::quoted,
};

const OURS: [&str; 3] = [MODE_ANNOTATION, ACKNOWLEDGE_ANNOTATION, RETRY_ANNOTATION];

/// Warns of near misses, and takes out the acknowledged warnings. `effective` are those that work on this kind.
pub fn review(metadata: &ObjectMeta, effective: &[&str], findings: &mut Findings) {
    for (key, value) in
        metadata.annotations.iter().flatten().filter(|(key, _)| !effective.contains(&key.as_str()))
    {
        let message = match meant(key, value) {
            Some(ours) if effective.contains(&ours) => format!("has no effect; did you mean {ours}?"),
            Some(_) => format!("has no effect on this kind, whose annotations are {}", effective.join(", ")),
            None if has_our_prefix(key) => {
                format!("has no effect; the annotations here are {}", effective.join(", "))
            }
            None => continue,
        };
        findings.warn(Topic::Annotation, format!("metadata.annotations[{key}]"), message);
    }
    for (key, value) in metadata.labels.iter().flatten().filter(|(key, _)| key.contains('/')) {
        if let Some(ours) = meant(key, value) {
            let message = format!("has no effect as a label; {ours} is an annotation");
            findings.warn(Topic::Annotation, format!("metadata.labels[{key}]"), message);
        }
    }
    acknowledge(metadata, findings);
}

fn has_our_prefix(key: &str) -> bool {
    let Some((prefix, _)) = key.split_once('/') else { return false };
    prefix.contains("kubecast") || strsim::osa_distance(prefix, OWN_GROUP) <= 2
}

/// The annotation that `key` was probably meant to be.
fn meant(key: &str, value: &str) -> Option<&'static str> {
    let key = key.to_lowercase();
    let (prefix, name) = key.rsplit_once('/').unwrap_or(("", &key));
    let is_for_us = has_our_prefix(&key) || prefix == GROUP;
    let asks_for_audit = ["mode", "audit"].contains(&name)
        && (is_for_us || value.eq_ignore_ascii_case("audit") && prefix.is_empty());
    let is_near = |ours: &&str| {
        let (_, our_name) = ours.split_once('/').unwrap_or_default();
        strsim::osa_distance(&key, ours) <= 2 || is_for_us && strsim::osa_distance(name, our_name) <= 2
    };
    asks_for_audit.then_some(MODE_ANNOTATION).or_else(|| OURS.into_iter().find(is_near))
}

fn acknowledge(metadata: &ObjectMeta, findings: &mut Findings) {
    let Some(list) = metadata.annotations.as_ref().and_then(|all| all.get(ACKNOWLEDGE_ANNOTATION)) else {
        return;
    };
    let mut unknown = None;
    for name in list.split(|it: char| it == ',' || it.is_whitespace()).filter(|name| !name.is_empty()) {
        match Topic::ALL.iter().find(|topic| topic.name() == name) {
            Some(topic) => findings.silence(*topic),
            None => unknown = unknown.or(Some(name)),
        }
    }
    let Some(name) = unknown else { return };
    let start = &name[..name.floor_char_boundary(64)];
    let nearest =
        Topic::ALL.iter().map(|topic| topic.name()).min_by_key(|known| strsim::osa_distance(start, known));
    let message =
        format!("no warning is called {}; the nearest name is {}", quoted(name), nearest.unwrap_or_default());
    findings.warn(Topic::Annotation, format!("metadata.annotations[{ACKNOWLEDGE_ANNOTATION}]"), message);
}
