//! Keeps the LabelDiscovery in step with the nodes, and has each unfinalized rack probed if its routers are not known.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::{api::batch::v1::Job, jiff::Timestamp};
use kube::ResourceExt;
use kubecast_actors::{Cache, Context, Controller, Error, Key, Next, Reconciler, Result, Verb};
use serde_json::json;

use super::{discovery_cache, node_cache, problems::Problems};
use crate::bgp::{
    api::{
        BgpPeerDiscovery, LabelDiscovery, LabelDiscoveryStatus, NodeLabels, RACK_LABEL, is_managed, labels,
        rack::Rack,
    },
    plan::{
        Settings,
        job::{self, Attempt, Phase, Step},
        routers::Routers,
    },
};

pub struct Racks(Arc<Settings>);

pub fn controller(settings: &Arc<Settings>) -> Controller<Racks> {
    let (namespace, label) = (&settings.namespace, settings.topology_label.clone());
    Controller::new("bgp-racks", Racks(Arc::clone(settings)))
        .cache(discovery_cache(settings))
        .expects([Key::namespaced(namespace, &settings.discovery_name)])
        .cache(node_cache().filter(move |old, new| old.labels().get(&label) != new.labels().get(&label)))
        .cache(Cache::<Job>::new().namespaces([namespace]).labels(job_selector()))
        .cache(Cache::<BgpPeerDiscovery>::new().namespaces([namespace]))
        .permits::<LabelDiscovery>([Verb::Create, Verb::Patch])
        .permits::<Job>([Verb::Create, Verb::Delete])
}

fn job_selector() -> kube::core::Selector {
    labels(job::COMPONENT).into_iter().collect()
}

impl Reconciler for Racks {
    type Resource = LabelDiscovery;

    async fn reconcile(&self, discovery: &LabelDiscovery, cx: &mut Context) -> Result<Next> {
        if discovery.metadata.deletion_timestamp.is_some() {
            return Ok(Next::Idle);
        }
        let (label, mut problems) = (&self.0.topology_label, Problems::default());
        if discovery.spec.topology_label != *label {
            cx.merge_patch(discovery, &json!({"spec": {"topology_label": label}})).await?;
        }
        let racks = racks_of(&cx.list().complete()?, label, &mut problems);
        let status = status(discovery, &racks);
        cx.set_status(&status).await?;

        let (finalized, mut pending): (Vec<_>, Vec<_>) =
            racks.iter().partition(|rack| status.discovered_topology_values[rack.value()].finalized);
        self.report_unrecorded(&finalized, cx, &mut problems);
        let mut jobs = BTreeMap::new();
        for job in cx.list::<Job>().complete()? {
            let rack = job.labels().get(RACK_LABEL).and_then(|value| value.parse::<Rack>().ok());
            if let Some(rack) = rack.filter(|rack| racks.contains(rack) && !is_manual(rack, cx)) {
                jobs.insert(rack, job);
            } else if let Err(error) = cx.delete(&*job).await {
                problems.fail("JobRefused", error);
            }
        }

        // A probe would replace the list, and the peers of the routers that it cannot see would be deleted.
        pending.retain(|rack| match cx.get::<BgpPeerDiscovery>(&rack.stem()) {
            Ok(found) => !found.is_some_and(|found| lists_routers(&found)),
            Err(unknown) => {
                problems.warn("DiscoveryUnreadable", format!("rack {rack} is not probed: {unknown}"));
                false
            }
        });
        cx.state::<Attempts>().retain(|rack, _| pending.binary_search(&rack).is_ok());
        let mut waits = Vec::new();
        for rack in pending {
            match self.probe(rack, jobs.get(rack).map(Arc::as_ref), cx, &mut problems).await {
                Ok(wait) => waits.push(wait),
                Err(error) => problems.fail("JobRefused", error.context(format!("rack {rack}"))),
            }
        }
        problems.finish(cx, waits.into_iter().min())
    }

    async fn gone(&self, key: &Key, _: Option<&LabelDiscovery>, cx: &mut Context) -> Result<Next> {
        if cx.get::<LabelDiscovery>(key.name())?.is_none() {
            let mut discovery = LabelDiscovery::default();
            discovery.metadata.name = Some(key.name().to_owned());
            discovery.metadata.labels = Some(labels("LabelDiscovery"));
            discovery.spec.topology_label = self.0.topology_label.clone();
            cx.create(&discovery).await?;
        }
        Ok(Next::Idle)
    }
}

type Attempts = BTreeMap<Rack, Attempt>;

impl Racks {
    /// Starts the rack's Job if one is due, and says when to look again.
    async fn probe(
        &self,
        rack: &Rack,
        job: Option<&Job>,
        cx: &mut Context,
        problems: &mut Problems,
    ) -> Result<Duration> {
        let settings = &*self.0;
        if job.is_some_and(|job| job.metadata.deletion_timestamp.is_some()) {
            return Ok(job::DEADLINE);
        }
        let phase = job.map(|job| Phase::of(job, &settings.topology_label, Timestamp::now()));
        if let (Some(job), Some(Phase::Failed(cause))) = (job, &phase) {
            problems.warn("ProbeFailed", format!("rack {rack}: Job {} failed: {cause}", job.name_any()));
        }
        let attempt = cx.state::<Attempts>().entry(rack.clone()).or_default();
        if let Step::Wait(wait) = attempt.advance(phase.as_ref(), settings.requeue_interval, Instant::now()) {
            return Ok(wait);
        }
        if let Some(old) = job {
            cx.delete(old).await?;
        }
        // The cache holds only our own Jobs, so this conflict may last and must be seen.
        let loud = |error: Error| if error.is_conflict() { Error::msg(error) } else { error };
        cx.create(&job::job(settings, rack)?).await.map_err(loud)?;
        cx.state::<Attempts>().insert(rack.clone(), Attempt::Started);
        Ok(job::DEADLINE)
    }

    /// A finalized rack is not probed, so without its BgpPeerDiscovery nothing looks after its peers.
    fn report_unrecorded(&self, finalized: &[&Rack], cx: &Context, problems: &mut Problems) {
        let is_unrecorded = |rack: &&&Rack| matches!(cx.get::<BgpPeerDiscovery>(&rack.stem()), Ok(None));
        let racks: Vec<_> = finalized.iter().filter(is_unrecorded).map(|rack| rack.value()).collect();
        if !racks.is_empty() {
            let note = format!(
                "these racks have no BgpPeerDiscovery in {}, so their peers are not kept up to date until this \
                 object is deleted and they are probed again: {}",
                self.0.namespace,
                racks.join(", ")
            );
            problems.warn("DiscoveryMissing", note);
        }
    }
}

fn lists_routers(discovery: &BgpPeerDiscovery) -> bool {
    discovery
        .status
        .as_ref()
        .is_some_and(|status| !Routers::parse(&status.discovered_peers).usable.is_empty())
}

/// Whether a user listed the rack's routers. Its Job is then deleted, or the probe would overwrite the list.
fn is_manual(rack: &Rack, cx: &Context) -> bool {
    matches!(cx.get::<BgpPeerDiscovery>(&rack.stem()), Ok(Some(found)) if lists_routers(&found) && !is_managed(&*found))
}

fn racks_of(nodes: &[Arc<NodeLabels>], label: &str, problems: &mut Problems) -> BTreeSet<Rack> {
    let (mut racks, mut blank) = (BTreeSet::new(), Vec::new());
    for node in nodes {
        // The API server has checked the value, which leaves the empty one as the only bad case.
        match node.labels().get(label).map(|value| value.parse()) {
            Some(Ok(rack)) => drop(racks.insert(rack)),
            Some(Err(_)) => blank.push(node.name_any()),
            None => {}
        }
    }
    if !blank.is_empty() {
        problems.warn("InvalidRack", format!("{label}=\"\" names no rack; skipping {}", blank.join(", ")));
    }
    racks
}

fn status(discovery: &LabelDiscovery, racks: &BTreeSet<Rack>) -> LabelDiscoveryStatus {
    let mut status = discovery.status.clone().unwrap_or_default();
    let values = &mut status.discovered_topology_values;
    // cni-nanny files unlabelled nodes under "". That entry is harmless, and not worth a write.
    values.retain(|value, _| value.is_empty() || value.parse().is_ok_and(|rack| racks.contains(&rack)));
    for rack in racks {
        values.entry(rack.to_string()).or_default();
    }
    status
}
