//! The agent on one kernel and its devices, enforcing saved rules with no API server.
//!
//! These tests run on this machine's kernel, and [`vm`](crate::vm) runs them again on distributions' kernels. The
//! ignored ones need a driver or a device that only those machines are sure to have.

mod bridge;
mod clsact;
mod crowd;
mod devices;
mod edited;
mod gate;
mod gear;
mod hooks;
mod kubectl;
mod loading;
mod model;
mod objects;
mod ordered;
mod replies;
mod upgrade;

use kubecast::firewall::{
    api::InterfaceStatus,
    kernel::Attachment,
    model::{Action, InterfaceRules, Match, NodeRules, PortRange, Rule, RuleSet, SourceGroup, Transport},
};
use serde_json::json;

use crate::{
    agent::{
        wire::{
            Probe::{Tcp, Udp},
            Wire,
        },
        world::Node,
    },
    support::{self, netns::Netns},
};

const DENIED: u16 = 80;
/// It is denied too, except to replies.
const REPLIES: u16 = 85;
const ALLOWED: u16 = 90;

fn deny(order: u32, matcher: Match) -> Rule {
    Rule {
        order,
        matcher,
        action: Action::Deny,
        policy: Some("closed".into()),
        audit: false,
        allow_replies: false,
    }
}

fn deny_but_replies(order: u32, matcher: Match) -> Rule {
    Rule { policy: Some("stateful".into()), allow_replies: true, ..deny(order, matcher) }
}

fn port(transport: Transport, port: u16) -> Match {
    Match::Ports(transport, PortRange { first: port, last: port })
}

/// The rules that [`assert_enforced`] expects.
fn usual_rules() -> Vec<Rule> {
    vec![
        deny(1, port(Transport::Tcp, DENIED)),
        deny(2, port(Transport::Udp, DENIED)),
        deny_but_replies(3, port(Transport::Udp, REPLIES)),
    ]
}

fn for_every_source(interfaces: &[&str], enforced: Vec<Rule>) -> NodeRules {
    let rules = RuleSet { enforced, ..RuleSet::default() };
    let rules = InterfaceRules::new([SourceGroup { cidrs: vec!["0.0.0.0/0".parse().unwrap()], rules }]);
    NodeRules { interfaces: interfaces.iter().map(|it| (it.to_string(), rules.clone())).collect() }
}

impl Node {
    /// Leaves rules for every source on the disk, as an agent would have before a reboot.
    fn save(&self, interfaces: &[&str], enforced: Vec<Rule>) {
        let rules = for_every_source(interfaces, enforced);
        let saved =
            json!({"version": 1, "node": self.name, "digest": rules.digest(), "intent": {"rules": rules}});
        std::fs::write(self.saved_rules(), saved.to_string()).unwrap();
    }

    /// Starts an agent that enforces the usual rules on these interfaces.
    async fn filter(&self, interfaces: &[&str], arguments: &[&str]) -> support::Daemon {
        self.save(interfaces, usual_rules());
        let agent = self.synced_agent(arguments).await;
        for name in interfaces {
            let (status, _) = self.pinned_interface(name);
            assert!(status.enforced, "{status:?}");
        }
        agent
    }

    fn pinned_interface(&self, name: &str) -> (InterfaceStatus, Option<Attachment>) {
        self.snapshot().interfaces.into_iter().find(|(status, _)| status.name == name).unwrap()
    }
}

/// Runs a shell script inside. It must succeed.
async fn sh(namespace: &Netns, script: &str) -> String {
    let mut shell = namespace.command("sh");
    shell.args(["-ec", script]);
    support::run(shell, "").await.ok()
}

#[track_caller]
fn assert_enforced(wire: &Wire) {
    [false, true].into_iter().for_each(|ipv6| assert_enforced_in(wire, ipv6));
}

#[track_caller]
fn assert_enforced_in(wire: &Wire, ipv6: bool) {
    let probes = [Tcp(DENIED), Udp(DENIED), Udp(REPLIES), Tcp(ALLOWED), Udp(ALLOWED)];
    let passed = probes.map(|probe| wire.passes_from(wire.host(2, ipv6), probe));
    assert_eq!(passed, [false, false, false, true, true], "{probes:?} from {}", wire.host(2, ipv6));
    wire.request(ipv6, REPLIES).is_answered();
}
