//! Drives the machine against a model of a node, whose API server is behind `eth0`.

mod ordered;

use std::sync::Arc;

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;
use crate::firewall::{
    api::Firewall,
    fixtures::{firewall, lines},
    merge::merge,
    model::{AnyRule, Direction, NodeRules},
    wire::DroppedPacket,
};

const DENY_ALL: &str = "0.0.0.0/0: 100 Deny";
const DENY_DNS: &str = "0.0.0.0/0: 1 Deny UDP 53";
const DENY_NTP: &str = "0.0.0.0/0: 2 Deny UDP 123";
const ALLOW_API: &str = "10.0.0.2/32: 5 Allow";

fn merged(policies: &[Firewall]) -> Arc<NodeRules> {
    let policies: Vec<_> = policies.iter().map(Firewall::read).collect();
    merge(&Vec::from_iter(&policies), None).unwrap().rules.into()
}

fn rules(policies: &[(&str, &str)]) -> Arc<NodeRules> {
    merged(&Vec::from_iter(policies.iter().map(|(name, entry)| firewall(name, &[entry]))))
}

fn reply() -> DroppedPacket {
    let source = "10.0.0.2:6443".parse().unwrap();
    DroppedPacket {
        interface: "eth0".into(),
        source,
        protocol: DroppedPacket::TCP,
        port: 40_000,
        reply: true,
        local: None,
        direction: Direction::Ingress,
    }
}

fn result(reached: Reached, drops: Vec<Evidence>) -> ProbeResult {
    ProbeResult { reached, drops }
}

struct Node {
    machine: Machine,
    pinned: Option<Checkpoint>,
    saved: Option<Checkpoint>,
    probe: Option<ProbeId>,
    has_eth0: bool,
    is_detached: bool,
    is_outage: bool,
    refuses_installs: bool,
    retry: Option<String>,
    /// Every set of rules that went into the kernel.
    installed: Vec<Arc<NodeRules>>,
}

impl Node {
    fn new(guard: Guard) -> Self {
        Self {
            machine: Machine::new(guard),
            pinned: None,
            saved: None,
            probe: None,
            has_eth0: true,
            is_detached: false,
            is_outage: false,
            refuses_installs: false,
            retry: None,
            installed: Vec::new(),
        }
    }

    fn enforcing(policies: &[(&str, &str)]) -> Self {
        let mut node = Self::new(Guard::On);
        node.converge_on(policies);
        node
    }

    fn kernel(&self) -> Arc<NodeRules> {
        self.pinned.as_ref().map(|it| it.rules.clone()).unwrap_or_default()
    }

    fn drops(&self, packet: &DroppedPacket) -> bool {
        self.pinned.as_ref().is_some_and(|it| rollback::drops(&it.tiers(), packet))
    }

    fn is_cut_off(&self) -> bool {
        self.has_eth0 && self.drops(&reply())
    }

    fn held(&self) -> Option<Vec<String>> {
        self.machine.state().target()?.held.merged?.policies()
    }

    fn feed(&mut self, event: Event) {
        for command in self.machine.step(event) {
            match command {
                Command::Install(..) if self.is_detached => {
                    self.pinned = None;
                    self.feed(Event::Installed(Installed::Detached));
                }
                Command::Install(..) if self.refuses_installs => {
                    self.feed(Event::Installed(Installed::Failed))
                }
                Command::Install(checkpoint, retain) => {
                    let may_go_back = checkpoint.fallback.is_some() && self.machine.guard == Guard::On;
                    assert_eq!(retain == Retain::All, may_go_back, "links stay for as long as the trial");
                    let tiers = checkpoint.tiers();
                    let names = tiers.interfaces().into_iter();
                    let filtered = names.filter(|name| self.has_eth0 || *name != "eth0").cloned().collect();
                    self.installed.push(checkpoint.rules.clone());
                    self.installed.dedup();
                    self.pinned = Some(checkpoint);
                    self.feed(Event::Installed(Installed::On(filtered)));
                }
                Command::Probe(id, _) => self.probe = Some(id),
                Command::CancelProbe => self.probe = None,
                Command::Save(checkpoint) => {
                    assert!(!self.is_cut_off(), "rules that cut the node off were saved");
                    assert_eq!(Some(&checkpoint), self.pinned.as_ref());
                    self.saved = Some(checkpoint);
                }
                Command::RemoveSaved => self.saved = None,
                Command::ClearKernel => self.pinned = None,
            }
        }
    }

    fn want(&mut self, rules: Arc<NodeRules>) {
        self.feed(Event::Desired(Wanted {
            merged: Some(rules),
            retry: self.retry.clone(),
            ..Wanted::default()
        }));
    }

    fn finish_probe(&mut self) {
        let Some(id) = self.probe.take() else { return };
        let result = if self.is_cut_off() {
            let rule =
                self.pinned.as_ref().unwrap().tiers().decide("eth0", reply().packet(), false).rule.unwrap();
            result(Reached::NoApiServer, vec![Evidence { packet: reply(), rule }])
        } else if self.is_outage {
            result(Reached::NoApiServer, Vec::new())
        } else {
            result(Reached::Everything, Vec::new())
        };
        self.feed(Event::Probed(id, result));
    }

    fn finish_trial(&mut self) {
        (0..9).for_each(|_| self.finish_probe());
    }

    fn converge_on(&mut self, policies: &[(&str, &str)]) {
        self.want(rules(policies));
        self.finish_trial();
    }

    fn restart(&mut self) {
        self.machine = Machine::new(self.machine.guard);
        self.probe = None;
        let stored = |it: &Checkpoint| serde_json::from_value(serde_json::json!(it)).unwrap();
        let adopted = self.pinned.as_ref().map(stored).map(Event::Adopted);
        if let Some(event) = adopted.or(self.saved.as_ref().map(stored).map(Event::Booted)) {
            self.feed(event);
        }
    }

    fn reboot(&mut self) {
        self.pinned = None;
        self.is_detached = false;
        self.restart();
    }
}

#[test]
fn rules_are_saved_only_once_the_probe_is_answered() {
    let mut node = Node::new(Guard::On);
    node.want(rules(&[("dns", DENY_DNS)]));
    assert_eq!(node.saved, None);
    node.finish_probe();
    assert_eq!(node.saved.unwrap().rules, rules(&[("dns", DENY_DNS)]));
}

#[test]
fn only_the_policy_at_fault_is_held_back_and_at_its_last_good_version() {
    let mut node = Node::enforcing(&[("a", DENY_DNS)]);
    node.converge_on(&[("a", DENY_ALL), ("b", DENY_NTP)]);
    assert_eq!(node.kernel(), rules(&[("a", DENY_DNS), ("b", DENY_NTP)]));
    assert_eq!(node.held().unwrap(), ["a"]);
}

#[test]
fn another_policys_change_lands_with_no_new_trial_of_the_held_one() {
    let mut node = Node::enforcing(&[("a", DENY_ALL)]);
    node.installed.clear();
    node.converge_on(&[("a", DENY_ALL), ("b", DENY_NTP)]);
    assert_eq!(node.installed, [rules(&[("b", DENY_NTP)])]);
}

#[test]
fn a_policy_that_loses_its_allow_is_the_one_at_fault() {
    let mut node = Node::enforcing(&[("all", DENY_ALL), ("api", ALLOW_API)]);
    node.converge_on(&[("all", DENY_ALL), ("ntp", DENY_NTP)]);
    assert_eq!(node.kernel(), rules(&[("all", DENY_ALL), ("api", ALLOW_API), ("ntp", DENY_NTP)]));
    let message = node.machine.state().target().unwrap().held.merged.unwrap().to_string();
    let expected = "the change to policy api is held back: order 100 (Deny all) of policy all dropped TCP replies \
                    from 10.0.0.2:6443 on eth0";
    assert!(message.starts_with(expected), "{message}");
}

#[test]
fn a_change_that_no_policy_is_known_for_is_held_back_whole() {
    let mut node = Node::enforcing(&[("all", DENY_ALL), ("exempt", "10.0.0.2/32")]);
    let before = node.kernel();
    node.converge_on(&[("all", DENY_ALL), ("ntp", DENY_NTP)]);
    assert_eq!((node.kernel(), node.held()), (before, None));
    assert!(matches!(node.machine.state(), State::RolledBack(..)));
}

#[test]
fn an_allow_in_another_policy_releases_the_held_one() {
    let mut node = Node::enforcing(&[("all", DENY_ALL)]);
    node.converge_on(&[("all", DENY_ALL), ("api", ALLOW_API)]);
    assert!(matches!(node.machine.state(), State::Enforcing(_)));
}

#[test]
fn each_new_value_of_the_annotation_is_one_retry() {
    let mut node = Node::enforcing(&[("all", DENY_ALL)]);
    for (retry, trials) in [(None, 0), (Some("1"), 1), (Some("1"), 0), (Some("2"), 1), (None, 0)] {
        node.retry = retry.map(Into::into);
        node.restart();
        node.installed.clear();
        node.converge_on(&[("all", DENY_ALL)]);
        assert_eq!(node.installed.iter().filter(|it| !it.interfaces.is_empty()).count(), trials, "{retry:?}");
    }
}

#[test]
fn a_rollback_by_the_first_release_holds_until_the_rules_change() {
    let (mut node, bad) = (Node::new(Guard::On), rules(&[("all", DENY_ALL)]));
    node.feed(Event::Adopted(Checkpoint { rolled_back: Some(bad.digest()), ..Checkpoint::default() }));
    node.want(bad);
    assert_eq!(node.installed, [Arc::default()]);
    node.converge_on(&[("dns", DENY_DNS)]);
    assert!(matches!(node.machine.state(), State::Enforcing(_)));
}

#[test]
fn saved_rules_that_cut_the_node_off_lose_only_the_policy_at_fault() {
    let mut node = Node::new(Guard::On);
    node.saved =
        Some(Checkpoint { rules: rules(&[("all", DENY_ALL), ("dns", DENY_DNS)]), ..Checkpoint::default() });
    node.reboot();
    node.finish_trial();
    assert_eq!(node.saved.unwrap().rules, rules(&[("dns", DENY_DNS)]));
}

/// A node whose probe of a change met only a drop by a confirmed rule.
fn after_an_old_drop(reached: Reached) -> Node {
    let mut node = Node::enforcing(&[("dns", DENY_DNS)]);
    node.want(rules(&[("dns", DENY_DNS), ("ntp", DENY_NTP)]));
    let rule = AnyRule::Merged(node.kernel().all().next().cloned().unwrap());
    let packet = DroppedPacket { protocol: DroppedPacket::UDP, port: 53, ..reply() };
    node.feed(Event::Probed(node.probe.unwrap(), result(reached, vec![Evidence { packet, rule }])));
    node
}

#[test]
fn a_drop_that_the_confirmed_rules_made_too_is_no_evidence() {
    assert_eq!(after_an_old_drop(Reached::NoApiServer).machine.state().probing(), Probing::Outage);
}

#[test]
fn a_further_address_that_was_cut_off_before_holds_up_no_change() {
    assert!(matches!(after_an_old_drop(Reached::ApiServerOnly).machine.state(), State::Enforcing(_)));
}

/// Ends the probe under way as unanswered, with a drop that has nothing to do with it.
fn coincide(node: &mut Node, reached: Reached) {
    let Some(id) = node.probe.take() else { return };
    let packet = DroppedPacket { protocol: DroppedPacket::UDP, port: 53, ..reply() };
    let rule = node.kernel().all().next().cloned().map(AnyRule::Merged).filter(|_| node.drops(&packet));
    node.feed(Event::Probed(id, result(reached, Vec::from_iter(rule.map(|rule| Evidence { packet, rule })))));
}

#[test]
fn a_further_address_that_saved_rules_block_takes_none_away_at_boot() {
    let mut node = Node::enforcing(&[("dns", DENY_DNS)]);
    node.reboot();
    coincide(&mut node, Reached::ApiServerOnly);
    assert_eq!((node.kernel(), node.probe), (rules(&[("dns", DENY_DNS)]), None));
}

#[test]
fn a_refusal_by_the_api_server_neither_confirms_nor_rolls_back() {
    let mut node = Node::new(Guard::On);
    node.want(rules(&[("dns", DENY_DNS)]));
    coincide(&mut node, Reached::Refusal);
    assert_eq!((node.kernel(), &node.saved), (rules(&[("dns", DENY_DNS)]), &None));
}

#[test]
fn a_rollback_that_did_not_help_is_undone_when_the_outage_ends_but_only_once() {
    let mut node = Node::new(Guard::On);
    node.want(rules(&[("dns", DENY_DNS)]));
    for held in [None, Some(vec!["dns".to_owned()])] {
        coincide(&mut node, Reached::NoApiServer);
        coincide(&mut node, Reached::NoApiServer);
        assert_eq!((node.kernel(), &node.saved), (Arc::default(), &None));
        node.finish_probe();
        assert_eq!(node.held(), held);
    }
}

#[test]
fn a_rule_that_a_held_policy_repeats_stays_in_force_for_the_other() {
    let mut node = Node::enforcing(&[("b", DENY_DNS)]);
    node.converge_on(&[("a", "0.0.0.0/0: 1 Deny UDP 53, 100 Deny"), ("b", DENY_DNS)]);
    assert_eq!(node.kernel(), rules(&[("b", DENY_DNS)]));
}

#[test]
fn an_answer_under_earlier_rules_confirms_no_later_ones() {
    let mut node = Node::new(Guard::On);
    node.want(rules(&[("dns", DENY_DNS)]));
    let earlier = node.probe.unwrap();
    node.want(rules(&[("all", DENY_ALL)]));
    assert_eq!(node.machine.step(Event::Probed(earlier, result(Reached::Everything, Vec::new()))), []);
}

#[test]
fn rules_that_the_kernel_refuses_give_way_to_the_confirmed_ones() {
    let mut node = Node::enforcing(&[("dns", DENY_DNS)]);
    node.machine
        .step(Event::Desired(Wanted { merged: Some(rules(&[("ntp", DENY_NTP)])), ..Wanted::default() }));
    node.feed(Event::Installed(Installed::OverLimit));
    assert_eq!(node.machine.state().target().unwrap().rules.merged, rules(&[("dns", DENY_DNS)]));
}

#[test]
fn saved_rules_that_are_over_a_limit_leave_the_node_open_and_the_file_alone() {
    let mut machine = Machine::new(Guard::On);
    machine.step(Event::Booted(Checkpoint { rules: rules(&[("dns", DENY_DNS)]), ..Checkpoint::default() }));
    assert_eq!(machine.step(Event::Installed(Installed::OverLimit)), []);
    assert_eq!(*machine.state(), State::Open);
}

#[test]
fn probes_back_off_to_a_limit() {
    assert_eq!([0, 1, 6, u32::MAX].map(|failures| backoff(failures).as_millis()), [250, 500, 15_000, 15_000]);
}

#[derive(Clone, Debug)]
enum Happening {
    Edit(Vec<Firewall>),
    Retry(u8),
    ProbeEnds,
    /// The probe fails for some other reason, and port 53 is being dropped.
    Coincidence(Reached),
    /// The install of an edit, or of the same rules, fails once.
    InstallFails(Option<Vec<Firewall>>),
    Outage(bool),
    Eth0(bool),
    Detached(bool),
    Restart,
    Reboot,
    TearDown,
}

/// Up to three policies. No two contest an order, and none has a CIDR with no rules, so all of a merge can be traced.
fn policies() -> impl Strategy<Value = Vec<Firewall>> {
    let cidr = prop::sample::select(&["0.0.0.0/0", "10.0.0.0/8", "10.0.0.2/32", "192.0.2.0/24"][..]);
    let rule = prop::sample::select(&["Deny", "Allow", "Deny UDP 53", "Deny TCP 30000-50000"][..]);
    let interfaces = prop::sample::select(vec![vec!["eth0"], vec!["eth1"], vec!["eth0", "eth1"]]);
    let policy = prop::option::weighted(0.7, (cidr, rule, interfaces, 0..5));
    prop::array::uniform3(policy).prop_map(|policies| {
        let policy = |(order, (cidr, rule, interfaces, kind)): (_, (_, _, Vec<_>, _))| {
            let policy =
                firewall(&format!("p{order}"), &[&format!("{cidr}: {order} {rule}")]).on(&interfaces);
            match kind {
                0 => policy.allowing_replies(),
                1 => policy.in_mode("audit"),
                _ => policy,
            }
        };
        (1..).zip(policies).filter_map(|(order, it)| Some((order, it?))).map(policy).collect()
    })
}

fn history() -> impl Strategy<Value = Vec<Happening>> {
    let happening = prop_oneof![
        4 => policies().prop_map(Happening::Edit),
        1 => (0..3u8).prop_map(Happening::Retry),
        6 => Just(Happening::ProbeEnds),
        1 => any::<bool>().prop_map(Happening::Outage),
        1 => any::<bool>().prop_map(Happening::Eth0),
        1 => prop::bool::weighted(0.3).prop_map(Happening::Detached),
        1 => prop::sample::select(vec![Reached::Refusal, Reached::NoApiServer]).prop_map(Happening::Coincidence),
        2 => prop::option::of(policies()).prop_map(Happening::InstallFails),
        1 => Just(Happening::Restart),
        1 => Just(Happening::Reboot),
        1 => Just(Happening::TearDown),
    ];
    prop::collection::vec(happening, 1..30)
}

/// Plays a history, checks what must hold at each step, and returns the NodeState's last rules.
fn play(node: &mut Node, history: Vec<Happening>) -> Option<Arc<NodeRules>> {
    let mut desired = None;
    for happening in history {
        let (before, was_cut_off) = (node.kernel(), node.is_cut_off());
        let is_in_doubt =
            matches!(node.machine.state(), State::Confirming(it) if it.rolled_back_from.is_some());
        match happening.clone() {
            Happening::Edit(policies) => node.want(desired.insert(merged(&policies)).clone()),
            Happening::Retry(value) => node.retry = Some(value.to_string()),
            Happening::ProbeEnds => node.finish_probe(),
            Happening::Outage(is_outage) => node.is_outage = is_outage,
            Happening::Eth0(is_there) => {
                node.has_eth0 = is_there;
                node.feed(Event::Drifted);
            }
            Happening::Detached(is_detached) => {
                node.is_detached = is_detached;
                node.feed(Event::Drifted);
            }
            Happening::Coincidence(reached) => coincide(node, reached),
            Happening::InstallFails(edit) => {
                let saved = node.saved.clone();
                node.refuses_installs = true;
                match edit {
                    Some(policies) => node.want(desired.insert(merged(&policies)).clone()),
                    None => node.feed(Event::Drifted),
                }
                assert_eq!(node.probe, None, "a probe speaks only for rules that are in the kernel");
                assert_eq!((node.kernel(), &node.saved), (before.clone(), &saved));
                node.refuses_installs = false;
                node.feed(Event::Drifted);
            }
            Happening::Restart => node.restart(),
            Happening::Reboot => node.reboot(),
            Happening::TearDown => {
                desired = None;
                node.feed(Event::TearDown);
                assert_eq!((&node.pinned, &node.saved, node.probe), (&None, &None, None));
            }
        }
        let may_change = match happening {
            Happening::ProbeEnds => (was_cut_off || is_in_doubt) && node.machine.guard == Guard::On,
            Happening::Coincidence(reached) => {
                reached == Reached::NoApiServer && node.machine.guard == Guard::On
            }
            Happening::InstallFails(None) => false,
            Happening::Retry(_) | Happening::Outage(_) | Happening::Eth0(_) | Happening::Restart => false,
            _ => true,
        };
        assert!(may_change || node.kernel() == before, "{happening:?} changed the rules");
        assert_eq!(node.probe.is_some(), matches!(node.machine.state(), State::Confirming(_)));
        assert!(node.probe.is_some() || !node.is_cut_off(), "the node is cut off for good");
    }
    desired
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_node_ends_up_reachable_and_with_all_that_is_not_held_back(history in history()) {
        let mut node = Node::new(Guard::On);
        let Some(desired) = play(&mut node, history) else { return Ok(()) };
        node.is_outage = false;
        node.is_detached = false;
        node.want(desired.clone());
        node.finish_trial();

        prop_assert!(!node.is_cut_off());
        prop_assert_eq!(&node.saved, &node.pinned);
        match node.machine.state() {
            State::Enforcing(_) => prop_assert_eq!(node.kernel(), desired),
            State::RolledBack(_, HeldBack { merged: Some(rollback), .. }) => {
                prop_assert_eq!(&rollback.digest, &desired.digest());
                let held = rollback.policies().unwrap();
                for name in (&desired.policies() | &node.kernel().policies()).iter().filter(|it| !held.contains(&it.to_string())) {
                    prop_assert_eq!(node.kernel().of_policy(name), desired.of_policy(name));
                }
            }
            other => prop_assert!(false, "it ended as {other:?}"),
        }
    }

    #[test]
    fn while_the_api_server_answers_a_reboot_keeps_the_saved_rules(history in history()) {
        let mut node = Node::new(Guard::On);
        play(&mut node, history);
        node.reboot();
        let saved = node.kernel();
        if !node.is_cut_off() {
            coincide(&mut node, Reached::ApiServerOnly);
            prop_assert_eq!((node.kernel(), node.probe), (saved, None));
        }
    }

    #[test]
    fn with_the_guard_off_nothing_is_rolled_back(history in history()) {
        let mut node = Node::new(Guard::Off);
        play(&mut node, history);
        prop_assert_eq!(node.machine.state().target().and_then(|target| target.held.merged), None);
    }

    #[test]
    fn reverting_a_policy_gives_what_merging_its_earlier_version_would(now in policies(), then in policies()) {
        let is_reverted = |policy: &&Firewall| policy.metadata.name.as_deref() == Some("p2");
        let mixed: Vec<_> = now.iter().filter(|it| !is_reverted(it)).chain(then.iter().filter(is_reverted)).cloned().collect();
        let reverted = merged(&now).reverting(&["p2".into()].into(), &merged(&then)).unwrap();
        prop_assert_eq!(&reverted, &*merged(&mixed), "{:?}", lines(&reverted));
    }
}
