//! Random mixes of all three kinds get the same verdicts from the kernel, from both ways in which `explain` finds one,
//! and from a naive model. A failure prints its seed and its objects.

mod kernel;
mod naive;
mod probe;
mod random;
mod rules;

use std::{
    collections::BTreeSet,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
};

use kubecast::firewall::{
    api::Hook,
    compile::Compiled,
    kernel::{DropEvent, Fate},
    model::{AnyRule, Direction, Packet, Tiers, Traffic, Transport},
};

use self::{
    kernel::{Counts, Kernel, add, cause, counter_of, id},
    naive::{Decider, Expected, Model, is_upkeep},
    probe::Probe,
    random::Mix,
};
use super::objects;
use crate::{agent::frames::Fragment, support::netns::Netns};

/// The first is the main one, and the only one that XDP is tried on: each needs a program of its own.
const INTERFACES: [&str; 3] = ["eth0", "eth1", "ens5"];
const CONVERSATIONS: usize = 120;
const LATER_FRAGMENTS: usize = 12;

#[test]
fn a_few_mixes_get_the_models_verdicts() {
    // Few enough for an emulated machine, and between them they show every kind of outcome.
    compare(84..91, false);
}

#[test]
fn many_mixes_get_the_models_verdicts() {
    compare(100..200, false);
    compare(200..300, true);
}

fn compare(seeds: Range<u64>, filter_other_protocols: bool) {
    let Some(namespace) = Netns::new() else { return };
    // They stay down, so that only the test's frames are counted.
    namespace.ip("link add eth0 type veth peer name eth1");
    namespace.ip("link add ens5 type veth peer name unfiltered");
    namespace.run(|| {
        let (mut kernel, mut seen) = (Kernel::new(filter_other_protocols), Seen::default());
        let disagrees = |seed: &u64| {
            let mut mix = Mix::new(*seed);
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                compare_on(&mut mix, filter_other_protocols, &mut kernel, &mut seen)
            }));
            outcome.inspect_err(|_| eprintln!("seed {seed} has {}", serde_json::json!(mix.objects))).is_err()
        };
        assert_eq!(Vec::from_iter(seeds.filter(disagrees)), [0; 0], "these seeds failed");
        let unseen = Vec::from_iter(seen.asked.difference(&seen.occurred));
        assert!(unseen.is_empty(), "no packet showed {unseen:?}");
    });
}

fn compare_on(mix: &mut Mix, filter_other_protocols: bool, kernel: &mut Kernel, seen: &mut Seen) {
    let tiers = objects::tiers(&mix.objects, &INTERFACES);
    kernel.install(&tiers);
    let model = &Model { policies: rules::read(&mix.objects), filter_other_protocols };
    let compiled = Compiled::new(&tiers, filter_other_protocols).unwrap();
    let mut comparison = Comparison { model, tiers, compiled, kernel, counts: Kernel::counts(), seen };
    (0..CONVERSATIONS).for_each(|_| comparison.converse(&mix.conversation()));
    let (found, expected) = (Kernel::counts(), &comparison.counts);
    let wrong = Vec::from_iter(expected.iter().filter(|(name, count)| found.get(*name) != Some(count)));
    assert!(found == *expected, "expected {wrong:?} among {found:?}");
    // No counter is promised for these.
    (0..LATER_FRAGMENTS).for_each(|_| comparison.send_later_fragment(&mix.later_fragment()));
}

struct Comparison<'a> {
    model: &'a Model,
    tiers: Tiers,
    compiled: Compiled,
    kernel: &'a mut Kernel,
    /// What the kernel's counters should read.
    counts: Counts,
    seen: &'a mut Seen,
}

impl Comparison<'_> {
    fn converse(&mut self, probes: &[Probe]) {
        let (mut passed, mut expectations) = (Vec::new(), Vec::new());
        for probe in probes {
            let expected = self.model.judge(probe, &passed);
            passed.extend((!expected.decider.drops()).then(|| probe.clone()));
            self.seen.note(self.model, probe, &expected);
            self.ask_explain(probe, &expected);
            expectations.push((probe, probe.frame(), expected));
        }
        for hook in hooks(&probes[0]) {
            self.kernel.forget_flows();
            for (probe, frame, expected) in &expectations {
                let (dropped, event) = self.kernel.judge(hook, probe, frame);
                let context = || format!("on {hook:?}: {probe:?}\nof {probes:?}\n{expected:?}\n{event:?}");
                assert_eq!(dropped, expected.decider.drops(), "{}", context());
                let (denial, fate) = if dropped {
                    (Some(expected.decider), Fate::Drop)
                } else {
                    (expected.audited, Fate::Audit)
                };
                let wanted =
                    denial.map(|by| (by.id().to_owned(), fate, dropped && expected.audited.is_some()));
                assert_eq!(
                    event.as_ref().map(|it| (cause(it), it.action, it.would_pass)),
                    wanted,
                    "{}",
                    context()
                );
                event.iter().for_each(|event| assert_describes(event, probe, frame));
                self.count(expected, frame);
            }
        }
    }

    fn ask_explain(&self, probe: &Probe, expected: &Expected<'_>) {
        let Some(packet) = described(probe, expected.is_reply) else { return };
        let wanted = |decider: Decider<'_>| (decider.id().to_owned(), decider.drops());
        let found = |rule: &AnyRule| (id(rule), rule.denies());
        let rule = expected.decider.rule().map(|_| wanted(expected.decider));

        let verdict = self.compiled.explain(probe.interface, packet);
        let verdict = (verdict.rule.map(found), verdict.audited.map(found));
        assert_eq!(
            verdict,
            (rule.clone(), expected.audited.map(wanted)),
            "in the table: {probe:?}\n{expected:?}"
        );

        let decision = self.tiers.decide(probe.interface, packet, self.model.filter_other_protocols);
        assert_eq!(decision.rule.as_ref().map(found), rule, "rule by rule: {probe:?}\n{expected:?}");
        let passes = Vec::from_iter(decision.passes.into_iter().map(|pass| id(&AnyRule::Named(pass))));
        assert_eq!(passes, Vec::from_iter(expected.passes.iter().map(|pass| &*pass.id)), "{probe:?}");
    }

    fn count(&mut self, &Expected { decider, audited, is_spared, .. }: &Expected<'_>, frame: &[u8]) {
        let total = match decider {
            Decider::Nothing => None,
            Decider::Rule(_) => Some(if decider.drops() { "denied" } else { "allowed" }),
            Decider::Defect(name) => Some(name),
        };
        let totals =
            [total, is_spared.then_some("replies"), audited.filter(|it| it.drops()).map(|_| "audited")];
        let rules = [
            decider.rule().map(|rule| counter_of(&rule.id, decider.drops(), false)),
            audited
                .filter(|it| !matches!(it, Decider::Defect(_)))
                .map(|it| counter_of(it.id(), it.drops(), true)),
        ];
        for name in totals.into_iter().flatten().map(str::to_owned).chain(rules.into_iter().flatten()) {
            add(&mut self.counts, name, [1, frame.len() as u64]);
        }
    }

    fn send_later_fragment(&mut self, probe: &Probe) {
        let expected = self.model.drops_later_fragment(probe);
        self.seen.add("a later fragment that is dropped", expected == Some(true));
        self.seen.add("a later fragment that passes", expected == Some(false));
        for hook in hooks(probe) {
            let (dropped, _) = self.kernel.judge(hook, probe, &probe.frame());
            assert!(expected.is_none_or(|it| it == dropped), "on {hook:?}, dropped is {dropped}: {probe:?}");
        }
    }
}

fn hooks(probe: &Probe) -> impl Iterator<Item = Hook> + use<> {
    [Hook::Tcx].into_iter().chain((probe.interface == INTERFACES[0]).then_some(Hook::Xdp))
}

/// A probe as a user would describe it to `explain`, if that can be done.
fn described(probe: &Probe, is_reply: bool) -> Option<Packet> {
    let packet = &probe.packet;
    let [kind, code] = packet.port.to_be_bytes();
    let traffic = match Transport::ALL.into_iter().find(|it| it.number() == packet.protocol) {
        Some(transport) => Traffic::Port(transport, packet.port),
        None if probe.is_icmp() => Traffic::Icmp { kind, code },
        None => Traffic::Other(packet.protocol),
    };
    let (direction, remote, local) = if probe.egress {
        (Direction::Egress, probe.destination, packet.source)
    } else {
        (Direction::Ingress, packet.source, probe.destination)
    };
    let is_sound = packet.vlan_tags < 3 && packet.extras < 8 && !packet.cut_short;
    (is_sound && !probe.is_impostor).then_some(Packet { direction, remote, local, traffic, is_reply })
}

fn assert_describes(event: &DropEvent, probe: &Probe, frame: &[u8]) {
    let addresses = (probe.packet.vlan_tags < 3).then_some((probe.packet.source, probe.destination));
    let found = (event.source.zip(event.destination), !event.direction.is_ingress(), event.length as usize);
    assert_eq!(found, (addresses, probe.egress, frame.len()), "{event:?} for {probe:?}");
}

/// The kinds of outcome that a run must show, lest it agree only on easy packets.
#[derive(Default)]
struct Seen {
    asked: BTreeSet<&'static str>,
    occurred: BTreeSet<&'static str>,
}

impl Seen {
    fn add(&mut self, kind: &'static str, occurs: bool) {
        self.asked.insert(kind);
        self.occurred.extend(occurs.then_some(kind));
    }

    fn note(&mut self, model: &Model, probe: &Probe, expected: &Expected<'_>) {
        use rules::Tier::{Admin, Baseline, Firewalls};
        let Expected { decider, passes, audited, is_reply, is_spared } = expected;
        let (drops, rule, is_error) = (decider.drops(), decider.rule(), probe.quotes.is_some());
        let (tier, json) = (rule.map(|it| it.tier), rule.map_or(&serde_json::Value::Null, |it| &it.json));
        let has_peer = |kind| {
            ["from", "to"].iter().any(|end| json[end][0].get(kind).is_some() && json[end][1].is_null())
        };
        let by_protocol = |kind| {
            json["protocols"].as_array().is_some_and(|listed| {
                let mut parsed = rule.into_iter().flat_map(|it| it.protocols.iter().flatten());
                parsed.position(|it| it.has(probe)).is_some_and(|index| listed[index].get(kind).is_some())
            })
        };
        let off_the_link = || model.judge(&Probe { hop_limit: 64, ..probe.clone() }, &[]).decider.drops();
        let is_replacing = || model.policies.iter().any(|it| it.replaces.is_some());
        for (kind, occurs) in [
            ("no rule", matches!(decider, Decider::Nothing)),
            ("the Admin tier", tier == Some(Admin)),
            ("IngressNodeFirewalls between the tiers", tier == Some(Firewalls) && model.is_ordered(probe)),
            ("IngressNodeFirewalls alone", tier == Some(Firewalls) && !model.is_ordered(probe)),
            ("the Baseline tier", tier == Some(Baseline)),
            ("a verdict after a Pass", rule.is_some() && !passes.is_empty()),
            ("a Pass in the Baseline tier", passes.iter().any(|it| it.tier == Baseline)),
            ("a set", has_peer("addressSet")),
            ("nodes", has_peer("nodes")),
            ("networks", has_peer("networks")),
            ("both addresses", json.get("from").and(json.get("to")).is_some()),
            ("tcp", by_protocol("tcp")),
            ("udp", by_protocol("udp")),
            ("sctp", by_protocol("sctp")),
            ("icmp", by_protocol("icmp")),
            ("icmpv6", by_protocol("icmpv6")),
            ("ip", by_protocol("ip")),
            ("one of many ports", json["protocols"].get(39).is_some()),
            ("a rate limit", json.get("rateLimit").is_some()),
            ("a rule that will expire", json.get("expiresAt").is_some()),
            ("an outgoing drop", probe.egress && drops),
            ("a reply that arrives", *is_spared && !is_error && !probe.egress),
            ("a reply that leaves", *is_spared && !is_error && probe.egress),
            ("a reply that is dropped", *is_reply && !is_error && drops),
            ("an error that is spared", *is_spared && is_error),
            ("an error that is dropped", is_error && drops),
            ("upkeep that is spared", probe.is_icmp() && is_upkeep(probe) && !drops && off_the_link()),
            ("upkeep that is dropped", is_upkeep(probe) && drops),
            (
                "a first fragment that is dropped",
                probe.packet.fragment == Fragment::First && rule.is_some() && drops,
            ),
            ("a malformed packet", matches!(decider, Decider::Defect(_))),
            ("a would-be drop", audited.is_some() && !drops),
            ("a would-be admission by a rule", drops && audited.is_some_and(|it| it.rule().is_some())),
            (
                "a would-be admission of what is replaced",
                matches!(audited, Some(Decider::Nothing)) && is_replacing(),
            ),
        ] {
            self.add(kind, occurs);
        }
    }
}
