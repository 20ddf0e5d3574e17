//! The programs of a node with several interfaces, run on single frames.

use std::collections::BTreeMap;

use kubecast::firewall::{
    api::Hook,
    kernel::{Datapath, Device, Devices, DropEvent, Flows, Pins, Program, Retain, Settings, Snapshot},
    model::{AnyRule, Tiers},
};
use kubecast_ebpf::{flow_table::FlowTable, packet::Defect};

use super::{INTERFACES, probe::Probe};
use crate::agent::{
    bpf::{self, TCX_DROP, TCX_NEXT, XDP_DROP, XDP_PASS},
    world::PIN_DIR,
};

/// Packets and bytes, by the counter's name.
pub type Counts = BTreeMap<String, [u64; 2]>;

pub struct Kernel {
    datapath: Datapath,
    devices: Devices,
    flows: Vec<Flows>,
}

impl Kernel {
    /// For a namespace that has the interfaces.
    pub fn new(filter_other_protocols: bool) -> Self {
        let settings = Settings {
            node: "node".into(),
            pins: Pins::new(PIN_DIR),
            hook: Default::default(),
            filter_other_protocols,
            event_rate: 1_000_000,
            max_flows: 16,
        };
        let devices = Device::look_up(&INTERFACES.map(str::to_owned)).unwrap();
        Self { datapath: Datapath::new(settings), devices, flows: Vec::new() }
    }

    pub fn install(&mut self, tiers: &Tiers) {
        self.datapath.want(tiers).unwrap();
        let synced = self.datapath.sync(&(), Retain::Needed);
        assert!(synced.error.is_none() && synced.interfaces.iter().all(|it| it.enforced), "{synced:?}");
        let open = |table| Flows::open(&Pins::new(PIN_DIR), table).unwrap();
        self.flows = FlowTable::ALL.into_iter().filter_map(open).collect();
    }

    pub fn forget_flows(&self) {
        self.flows.iter().flat_map(Flows::entries).for_each(|(entry, _)| entry.set(Default::default()));
    }

    /// Whether a frame is dropped, and the event that it caused. What leaves is judged on tc, whatever the hook.
    pub fn judge(&mut self, hook: Hook, probe: &Probe, frame: &[u8]) -> (bool, Option<DropEvent>) {
        let ifindex = self.devices[probe.interface].ifindex;
        // Its place in the context.
        let on_device = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, ifindex];
        let (program, context, [drop, pass]) = match hook {
            _ if probe.egress => (Program::Egress, &on_device[..], [TCX_DROP, TCX_NEXT]),
            Hook::Xdp => (Program::Xdp { ifindex }, &[][..], [XDP_DROP, XDP_PASS]),
            _ => (Program::Ingress, &on_device[..], [TCX_DROP, TCX_NEXT]),
        };
        let program = self.datapath.programs().unwrap().get(program).unwrap();
        let (result, _) = bpf::test_run(program, frame, context, 1).unwrap();
        assert!(result == drop || result == pass, "the program returned {result}");
        (result == drop, self.datapath.next_event())
    }

    pub fn counts() -> Counts {
        let Snapshot { rules, totals, .. } = Snapshot::read(&Pins::new(PIN_DIR)).unwrap();
        let rules = rules
            .iter()
            .map(|(rule, counter)| (counter_of(&id(rule), rule.denies(), rule.is_audit()), *counter));
        let sums = [
            ("allowed", totals.allowed),
            ("denied", totals.denied),
            ("audited", totals.audited),
            ("replies", totals.replies),
        ];
        let sums = sums.into_iter().chain(Defect::ALL.map(Defect::name).into_iter().zip(totals.defective));
        let mut counts = Counts::new();
        for (name, counter) in rules.chain(sums.map(|(name, counter)| (name.to_owned(), counter))) {
            add(&mut counts, name, [counter.packets, counter.bytes]);
        }
        counts
    }
}

pub fn add(counts: &mut Counts, name: String, [packets, bytes]: [u64; 2]) {
    let count = counts.entry(name).or_default();
    *count = [count[0] + packets, count[1] + bytes];
}

pub fn counter_of(id: &str, denies: bool, is_audit: bool) -> String {
    format!(
        "{id}{}{}",
        if denies { " drops" } else { " passes" },
        if is_audit { " in the trial" } else { "" }
    )
}

/// What the model calls a rule.
pub fn id(rule: &AnyRule) -> String {
    let name = rule.named().map_or_else(|| rule.order().to_string(), |it| it.name.to_string());
    if name == "(none)" { name } else { format!("{}/{}/{name}", rule.policy().unwrap(), rule.direction()) }
}

/// What the model calls the rule or defect that an event names.
pub fn cause(event: &DropEvent) -> String {
    event.reason.clone().unwrap_or_else(|| {
        let name = event.rule.as_ref().map_or_else(|| event.order.unwrap().to_string(), ToString::to_string);
        format!("{}/{}/{name}", event.policy.as_ref().unwrap(), event.direction)
    })
}
