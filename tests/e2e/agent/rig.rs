//! The loaded programs with no agent around them, for tests that run them on single frames.

use std::{collections::BTreeMap, os::fd::BorrowedFd, sync::Arc};

use ipnet::IpNet;
use kubecast::firewall::{
    api::{Hook, HookChoice},
    kernel::{Datapath, Device, DropEvent, Pins, Program, Retain, Settings, Snapshot},
    model::{Action, InterfaceRules, Match, NodeRules, Rule, RuleSet, SourceGroup, Tiers},
};
use kubecast_ebpf::report::Counter;

use super::{
    bpf::{self, TCX_DROP, TCX_NEXT, TEST_IFINDEX, XDP_DROP, XDP_PASS},
    with_agent_capabilities,
};
use crate::support::netns::Netns;

pub const MAX_FLOWS: u32 = 1024;

pub type Sources = Vec<(IpNet, RuleSet)>;

/// A datapath whose interface `eth0` is the one that test runs arrive on.
pub struct Rig {
    pub pins: Pins,
    pub datapath: Datapath,
    /// The last that were installed.
    pub rules: Arc<NodeRules>,
}

impl Rig {
    pub fn new(filter_other_protocols: bool, event_rate: u32) -> Self {
        let pins = Pins::new(format!("/sys/fs/bpf/rig-{filter_other_protocols}"));
        let settings = Settings {
            node: "node".into(),
            pins: pins.clone(),
            hook: HookChoice::Tcx,
            filter_other_protocols,
            event_rate,
            max_flows: MAX_FLOWS,
        };
        let mut datapath = Datapath::new(settings);
        let rules = Arc::default();
        datapath.want(&Tiers::default()).unwrap();
        assert_eq!(datapath.sync(&(), Retain::Needed).error.map(|error| error.to_string()), None);
        Self { pins, datapath, rules }
    }

    pub fn install(&mut self, sources: &Sources) -> NodeRules {
        let group =
            |(cidr, rules): &(IpNet, RuleSet)| SourceGroup { cidrs: vec![*cidr], rules: rules.clone() };
        let rules = NodeRules {
            interfaces: [("eth0".into(), InterfaceRules::new(sources.iter().map(group)))].into(),
        };
        self.sync(rules.clone().into(), Retain::Needed);
        rules
    }

    pub fn sync(&mut self, rules: Arc<NodeRules>, retain: Retain) {
        self.datapath.want(&Tiers::new(rules.clone(), Vec::new())).unwrap();
        self.rules = rules;
        let device = Device { name: "eth0".into(), ifindex: TEST_IFINDEX, ..Device::default() };
        let synced = self.datapath.sync_on([("eth0".into(), device)].into(), &(), retain);
        assert!(
            synced.error.is_none() && matches!(&synced.interfaces[..], [eth0] if eth0.enforced),
            "{synced:?}"
        );
    }

    fn program(&mut self, program: Program) -> BorrowedFd<'_> {
        self.datapath.programs().unwrap().get(program).unwrap()
    }

    /// The program that filters on a hook.
    pub fn filter(&mut self, hook: Hook) -> BorrowedFd<'_> {
        self.program(if hook == Hook::Xdp {
            Program::Xdp { ifindex: TEST_IFINDEX }
        } else {
            Program::Ingress
        })
    }

    /// Shows the egress program a frame that the node sends.
    pub fn send(&mut self, frame: &[u8]) {
        self.forward(frame, 0);
    }

    /// The same for a frame that came in through an interface.
    pub fn forward(&mut self, frame: &[u8], from: u32) {
        // Its place in the context.
        let ingress_ifindex = [&[0; 9][..], &[from]].concat();
        let program = self.program(Program::Egress);
        assert_eq!(bpf::test_run(program, frame, &ingress_ifindex, 1).unwrap().0, TCX_NEXT);
    }

    pub fn try_drops(&mut self, hook: Hook, frame: &[u8], context: &[u32]) -> std::io::Result<bool> {
        let (result, _) = bpf::test_run(self.filter(hook), frame, context, 1)?;
        match (hook, result) {
            (Hook::Xdp, XDP_DROP) | (Hook::Tcx, TCX_DROP) => Ok(true),
            (Hook::Xdp, XDP_PASS) | (Hook::Tcx, TCX_NEXT) => Ok(false),
            _ => panic!("{hook:?} returned {result}"),
        }
    }

    /// Whether a frame is dropped, and the event that it caused.
    pub fn judge(&mut self, hook: Hook, frame: &[u8]) -> (bool, Option<DropEvent>) {
        (self.try_drops(hook, frame, &[]).unwrap(), self.datapath.next_event())
    }

    pub fn counters(&self) -> BTreeMap<Rule, Counter> {
        Snapshot::read(&self.pins)
            .unwrap()
            .rules
            .into_iter()
            .filter_map(|(rule, counter)| Some((rule.merged()?.clone(), counter)))
            .collect()
    }
}

pub fn in_a_namespace(test: impl FnOnce() + Send) {
    if let Some(namespace) = Netns::new() {
        namespace.run(|| with_agent_capabilities(test));
    }
}

pub fn deny(cidr: &str, matchers: &[Match]) -> Sources {
    let rule = |(order, matcher): (u32, &Match)| Rule {
        order,
        matcher: *matcher,
        action: Action::Deny,
        policy: Some("p".into()),
        audit: false,
        allow_replies: false,
    };
    vec![(
        cidr.parse().unwrap(),
        RuleSet { enforced: (1..).zip(matchers).map(rule).collect(), ..RuleSet::default() },
    )]
}
