//! What a node should have, and the messages that take its agent there.

use std::collections::BTreeSet;

use super::wire::Notification;
use crate::ovn::api::uplink::Uplinks;
use crate::ovn::plan::NodePort;

#[derive(Debug, Default, PartialEq)]
pub struct Briefing {
    /// `None` without a default network.
    pub port: Option<NodePort>,
    pub uplinks: Uplinks,
    /// What the node's agent was last told, over any stream.
    pub recorded: Uplinks,
    /// Networks with something wrong. A bridge that the node has for one is left as it is.
    pub undecided: BTreeSet<String>,
}

impl Briefing {
    /// For an agent that has just subscribed. It is told of every uplink, since a reboot loses the VLANs.
    pub(super) fn opening(&self) -> Vec<Notification> {
        let spared: BTreeSet<_> = self.uplinks.keys().chain(&self.undecided).collect();
        let spared = spared.into_iter().map(|network| Notification::spare(network));
        let creations = self.uplinks.iter().map(|(network, uplink)| Notification::create(network, uplink));
        let in_sync = Notification::in_sync(self.port);
        spared.chain([in_sync]).chain(self.removals(&self.recorded)).chain(creations).collect()
    }

    /// Removals come first, because an interface may move from one network to another.
    pub(super) fn since(&self, told: &Uplinks) -> Vec<Notification> {
        let new = self.uplinks.iter().filter(|&(network, uplink)| told.get(network) != Some(uplink));
        self.removals(told)
            .chain(new.map(|(network, uplink)| Notification::create(network, uplink)))
            .collect()
    }

    fn removals(&self, told: &Uplinks) -> impl Iterator<Item = Notification> {
        let stale = told.iter().filter(|&(network, uplink)| self.uplinks.get(network) != Some(uplink));
        stale.map(|(network, uplink)| Notification::remove(network, uplink))
    }
}
