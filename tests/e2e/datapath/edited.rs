//! A node whose rules can be edited with no cluster.

use kubecast::firewall::{
    kernel::{Datapath, Pins, Retain, Settings},
    model::Tiers,
};

use crate::agent::world::{Node, PIN_DIR};

/// The agent's default.
pub const MAX_FLOWS: u32 = 1 << 17;

pub struct Edited {
    pub node: Node,
    datapath: Datapath,
}

impl Edited {
    pub fn new() -> Option<Self> {
        let settings = Settings {
            node: "node".into(),
            pins: Pins::new(PIN_DIR),
            hook: Default::default(),
            filter_other_protocols: false,
            event_rate: 0,
            max_flows: MAX_FLOWS,
        };
        Some(Self { node: Node::alone()?, datapath: Datapath::new(settings) })
    }

    pub fn want(&mut self, rules: &Tiers) {
        self.datapath.want(rules).unwrap();
        let synced = self.node.namespace.run(|| self.datapath.sync(&(), Retain::Needed));
        assert!(synced.error.is_none() && synced.interfaces.iter().all(|it| it.enforced), "{synced:?}");
    }
}
