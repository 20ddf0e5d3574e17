//! Gives each router of a BgpPeerDiscovery its BGPPeer, and then finalizes the rack.
//!
//! Deleting a peer can cut a rack off. Only [`prune`] deletes, and nothing here acts on an object that is gone.

use std::sync::Arc;

use kube::ResourceExt;
use kubecast_actors::{Cache, Context, Controller, Error, Index, Key, Next, Reconciler, Result, Verb};
use serde_json::json;

use super::{calico_reason, discovery_cache, node_cache, problems::Problems, require_calico};
use crate::bgp::{
    api::{
        BgpPeerDiscovery, LabelDiscovery, NodeLabels, Progress,
        calico::BgpPeer,
        is_managed,
        rack::{Rack, stem_of_peer},
    },
    plan::{
        Settings,
        routers::{self, Routers},
    },
};

/// Events are rate-limited for each object, so this leaves room for Events about other problems.
const MAX_ADDRESS_EVENTS: usize = 10;

const OURS_BY_STEM: Index<BgpPeer> = Index::new("stem", |peer| {
    stem_of_peer(&peer.name_any()).filter(|_| is_managed(peer)).map(String::from).into_iter().collect()
});

/// A finalized rack finds nothing in this index, so the progress of other racks does not wake it.
const AWAITING: Index<LabelDiscovery> =
    Index::new("unfinalized", |discovery| discovery.unfinalized_racks().cloned().collect());

enum PeerState {
    InPlace,
    Terminating,
    LeftAlone { reason: &'static str, note: String },
}

pub struct Peers(Arc<Settings>);

pub fn controller(settings: &Arc<Settings>) -> Controller<Peers> {
    Controller::new("bgp-peers", Peers(Arc::clone(settings)))
        .cache(Cache::<BgpPeerDiscovery>::new().namespaces([&settings.namespace]))
        .cache(discovery_cache(settings).index(&AWAITING))
        .cache(Cache::<BgpPeer>::new().index(&OURS_BY_STEM).optional())
        .cache(node_cache())
        .permits::<BgpPeer>([Verb::Get, Verb::Create, Verb::Patch, Verb::Delete])
        .permits::<LabelDiscovery>([Verb::PatchStatus])
        // Every run may end in a write to the one LabelDiscovery, so more would only conflict.
        .concurrency(4)
}

impl Reconciler for Peers {
    type Resource = BgpPeerDiscovery;

    async fn reconcile(&self, discovery: &BgpPeerDiscovery, cx: &mut Context) -> Result<Next> {
        let entries = discovery.status.as_ref().map_or(&[][..], |status| &status.discovered_peers);
        if entries.is_empty() || discovery.metadata.deletion_timestamp.is_some() {
            return Ok(Next::Idle);
        }
        let (routers, mut problems) = (Routers::parse(entries), Problems::default());
        for why in routers.rejected.iter().take(MAX_ADDRESS_EVENTS) {
            problems.warn("InvalidAddress", why);
        }
        match (Rack::of(discovery), require_calico::<BgpPeer>(cx)) {
            (Err(why), _) => problems.warn("InvalidRack", why),
            (_, Err(error)) => problems.fail(calico_reason(&error), error),
            (Ok(rack), Ok(())) => self.peer_rack(&rack, &routers, cx, &mut problems).await,
        }
        problems.finish(cx, None)
    }
}

impl Peers {
    async fn peer_rack(&self, rack: &Rack, routers: &Routers, cx: &Context, problems: &mut Problems) {
        let wanted: Vec<_> =
            routers.usable.iter().map(|router| routers::peer(&self.0, rack, *router)).collect();
        let mut all_in_place = !wanted.is_empty();
        for peer in &wanted {
            let state = self.converge(rack, peer, cx).await;
            all_in_place &= matches!(state, Ok(PeerState::InPlace));
            match state {
                Ok(PeerState::InPlace | PeerState::Terminating) => {}
                Ok(PeerState::LeftAlone { reason, note }) => problems.warn(reason, note),
                Err(error) => problems.fail(calico_reason(&error), error),
            }
        }
        if !all_in_place {
            return;
        }
        if routers.is_exhaustive() {
            prune(rack, &wanted, cx, problems).await;
        }
        if let Err(error) = finalize(rack, &wanted, cx).await {
            problems.fail("NotFinalized", error);
        }
    }

    async fn converge(&self, rack: &Rack, wanted: &BgpPeer, cx: &Context) -> Result<PeerState> {
        let name = wanted.name_any();
        let found = match cx.get::<BgpPeer>(&name)? {
            Some(found) => found,
            None => match cx.create(wanted).await {
                Ok(_) => {
                    cx.inform("PeerCreated", format!("created BGPPeer {name}"));
                    return Ok(PeerState::InPlace);
                }
                Err(taken) if taken.is_conflict() => {
                    Arc::new(cx.fetch(&Key::of(wanted)).await?.ok_or(taken)?)
                }
                Err(error) => return Err(error),
            },
        };
        if !is_managed(&*found) {
            let note = format!("BGPPeer {name} is not labelled as ours and is left as it is");
            return Ok(PeerState::LeftAlone { reason: "PeerClash", note });
        }
        if found.spec.node_selector != wanted.spec.node_selector && !self.has_nodes(rack, cx)? {
            // One mistyped label key would otherwise end every session in the cluster.
            let selector = rack.selector(&self.0.topology_label);
            let note = format!("no node matches {selector}, so BGPPeer {name} is left as it is");
            return Ok(PeerState::LeftAlone { reason: "NoNodes", note });
        }
        let mut spec = found.spec.clone();
        spec.filters.take_if(|filters| filters.is_empty());
        if spec != wanted.spec {
            cx.merge_patch(&*found, &json!({"spec": wanted.spec})).await?;
            cx.inform("PeerUpdated", format!("updated BGPPeer {name}"));
        }
        Ok(if found.metadata.deletion_timestamp.is_none() {
            PeerState::InPlace
        } else {
            PeerState::Terminating
        })
    }

    fn has_nodes(&self, rack: &Rack, cx: &Context) -> Result<bool> {
        let selector = [(self.0.topology_label.clone(), rack.to_string())].into_iter().collect();
        Ok(!cx.select::<NodeLabels>(&selector).complete()?.is_empty())
    }
}

/// Deletes our other peers of this rack. Call it only once `wanted` is in place.
async fn prune(rack: &Rack, wanted: &[BgpPeer], cx: &Context, problems: &mut Problems) {
    // A peer that cannot be read is not known to be ours, and stays.
    let (ours, _) = cx.lookup(&OURS_BY_STEM, &rack.stem()).partial();
    let is_stale = |peer: &&Arc<BgpPeer>| {
        peer.metadata.deletion_timestamp.is_none()
            && wanted.iter().all(|it| it.metadata.name != peer.metadata.name)
    };
    for stale in ours.iter().filter(is_stale) {
        match cx.delete(&**stale).await {
            Ok(()) => {
                cx.inform("PeerDeleted", format!("deleted BGPPeer {}: it is not listed", stale.name_any()))
            }
            Err(error) => problems.fail(calico_reason(&error), error),
        }
    }
}

async fn finalize(rack: &Rack, wanted: &[BgpPeer], cx: &Context) -> Result<()> {
    if awaiting(rack, cx)?.is_none() {
        return Ok(());
    }
    // The cache still has the peers while Calico's API is down, so ask Calico itself.
    for key in wanted.iter().map(Key::of) {
        cx.fetch::<BgpPeer>(&key).await?.ok_or_else(|| Error::msg(format!("BGPPeer {key} has vanished")))?;
    }
    // Read again: other racks have been finalized meanwhile.
    if let Some(discovery) = awaiting(rack, cx)? {
        let mut status = discovery.status.clone().unwrap_or_default();
        status.discovered_topology_values.insert(rack.to_string(), Progress { finalized: true });
        cx.set_status_of(&*discovery, &status).await?;
    }
    Ok(())
}

/// The LabelDiscovery, if it lists `rack` as unfinalized.
fn awaiting(rack: &Rack, cx: &Context) -> Result<Option<Arc<LabelDiscovery>>> {
    Ok(cx.lookup(&AWAITING, rack.value()).complete()?.pop())
}
