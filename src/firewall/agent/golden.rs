//! The stored formats, byte for byte as the first release wrote them. The files in `golden/` never change.

use std::{fs, sync::Arc};

use super::saved::SavedRules;
use crate::firewall::{
    api::NodeState,
    fixtures::firewall,
    merge::{Merged, merge},
    model::NodeRules,
    wire::Checkpoint,
};

const NODE_STATE: &str = include_str!("../wire/golden/node-state.json");
const ANNOTATION: &str = include_str!("../wire/golden/annotation.json");
const DIGEST: &str = include_str!("../wire/golden/digest.txt");
const SAVED_RULES: &str = include_str!("../wire/golden/rules.json");
const PINNED_STATE: &str = include_str!("../wire/golden/intent-v1.json");

/// Every kind of match, both families, replies, audit rules, inherited rules, a conflict and an invalid policy.
fn merged() -> Merged {
    let web = "10.0.0.0/8 2001:db8::/32: 10 Deny TCP 80-90, 20 Allow UDP 53, 30 Deny SCTP 9, 40 Allow ICMP 8 0, \
               50 Deny ICMPv6 1 4";
    let policies = [
        firewall("web", &[web]).on(&["eth0", "eth1"]).created(1),
        firewall("rival", &["10.0.0.0/8: 10 Allow TCP 443"]).created(2).edited(),
        firewall("closed", &["0.0.0.0/0: 1 Allow TCP 22, 100 Deny", "192.0.2.0/24"]).allowing_replies(),
        firewall("audited", &["10.1.0.0/16: 5 Deny TCP 22", "2001:db8::/32: 55 Allow UDP 123, 60 Deny"])
            .allowing_replies()
            .in_mode("audit"),
        firewall("broken", &["nonsense: 1 Deny"]).on(&["eth9"]),
    ];
    let policies = policies.map(|policy| policy.read());
    merge(&policies.each_ref(), None).unwrap()
}

/// The same spec as upstream's operator would write it, so that no rule has a policy.
fn without_provenance() -> Arc<NodeRules> {
    Arc::new(NodeRules::from_node_state(&NodeState::new("worker-1", merged().stored.spec)).0)
}

fn rolled_back() -> Checkpoint {
    Checkpoint {
        rules: Arc::new(merged().rules),
        fallback: None,
        rolled_back: Some(without_provenance().digest()),
        untried: ["eth1".to_owned()].into(),
        ..Checkpoint::default()
    }
}

fn on_trial() -> Checkpoint {
    Checkpoint { fallback: Some(without_provenance()), ..rolled_back() }
}

#[test]
fn a_node_state_is_written_as_released() {
    let stored = merged().stored;
    assert_eq!(stored.provenance, ANNOTATION);
    assert_eq!(serde_json::to_string(&stored.into_node_state("worker-1")).unwrap(), NODE_STATE);
}

#[test]
fn a_released_node_state_is_read_whole() {
    let state = serde_json::from_str(NODE_STATE).unwrap();
    assert_eq!(NodeRules::from_node_state(&state), (merged().rules, vec![]));
}

#[test]
fn the_digest_is_as_released() {
    assert_eq!(merged().rules.digest(), DIGEST);
}

#[test]
fn saved_rules_are_written_as_released() {
    let folder = tempfile::tempdir().unwrap();
    SavedRules::in_folder(folder.path()).write("worker-1", &rolled_back()).unwrap();
    assert_eq!(fs::read_to_string(folder.path().join("rules.json")).unwrap(), SAVED_RULES);
}

#[test]
fn released_saved_rules_are_read_whole() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("rules.json"), SAVED_RULES).unwrap();
    assert_eq!(SavedRules::in_folder(folder.path()).read("worker-1").unwrap(), Some(rolled_back()));
}

#[test]
fn the_pinned_state_is_read_and_written_as_released() {
    assert_eq!(serde_json::to_string(&on_trial()).unwrap(), PINNED_STATE);
    assert_eq!(serde_json::from_str::<Checkpoint>(PINNED_STATE).unwrap(), on_trial());
}
