//! Hands the ordered policies to the map owner, and reports what came of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::{Resource, ResourceExt};
use kubecast_actors::{
    Cache, Context, Controller, Handle, Index, Next, Result, Single, Singleton, Trigger, Unknown, Verb,
};
use tokio::sync::watch;

use super::{
    desired::Desired,
    heartbeat::ReportOwed,
    owner::Request,
    plan::{Gap, Offer, Offered, OwnNode},
    report::{Notice, PolicyReport, boot_id},
    selection::removes_agent,
};
use crate::{
    firewall::{
        api::{AddressSlice, CONFIG_NAME, Config, NodeState, Report, ReportedProblem},
        model::{Addresses, FieldError, ListName, Listed, Version},
        wire::{NodeView, StoredPolicy, StoredSet},
    },
    support::quote::printable,
};

const BY_SELECTOR: Index<AddressSlice> = Index::new("selector", |slice| vec![slice.spec.selector.clone()]);

pub struct Policies {
    pub namespace: String,
    pub node: String,
    pub owner: Handle<Request>,
    pub report: ReportOwed,
    /// Wakes this controller.
    pub changed: Trigger,
    /// Becomes true when the map owner has all that can be known of the policies at the start.
    pub has_begun: watch::Sender<bool>,
}

/// The problems that have had their Event.
#[derive(Default)]
struct Announced(Vec<ReportedProblem>);

/// The lists that the versions in force refer to.
#[derive(Default)]
struct InForce(BTreeSet<ListName>);

impl Policies {
    /// Every kind is optional, since upstream's CRDs and the roles of earlier releases lack some.
    pub fn controller(self) -> Controller<Single<Self>> {
        let (namespace, node, changed) = (self.namespace.clone(), self.node.clone(), self.changed.clone());
        let matters = |old: &StoredPolicy, new: &StoredPolicy| {
            Version::of(&old.metadata) != Version::of(&new.metadata)
                || (!new.spec["rollout"].is_null()
                    && (&old.status.rollout, &old.status.stable) != (&new.status.rollout, &new.status.stable))
        };
        Controller::singleton("firewall-agent-policies", self)
            .cache(Cache::<StoredPolicy>::new().keep_decoded().optional().filter(matters))
            .cache(Cache::<StoredSet>::new().keep_decoded().optional())
            .cache(Cache::<AddressSlice>::new().namespaces([&namespace]).index(&BY_SELECTOR).optional())
            .cache(Cache::<NodeView>::new().field("metadata.name", &node).trim(NodeView::trim).optional())
            .cache(
                Cache::<Config>::new()
                    .namespaces([&namespace])
                    .field("metadata.name", CONFIG_NAME)
                    .optional(),
            )
            .cache(
                Cache::<NodeState>::new().namespaces([&namespace]).field("metadata.name", &node).optional(),
            )
            .cache(Cache::<Report>::new().namespaces([&namespace]).field("metadata.name", &node).optional())
            .permits::<Report>([Verb::Apply, Verb::Delete])
            .triggered_by(&changed)
    }

    async fn hand_over(&self, cx: &mut Context) -> Result<Option<(PolicyReport, Option<Arc<NodeView>>)>> {
        let in_force = cx.state::<InForce>().0.clone();
        let (offer, node) = match self.offer(&in_force, cx) {
            Ok(read) => read,
            // The cache has said why in the log, and this runs again when that changes.
            Err(unknown) => {
                tracing::debug!("the ordered policies stay as they are: {unknown}");
                return Ok(None);
            }
        };
        // Either part alone could cut the node off, so the first rules go in together.
        let is_first = !*self.has_begun.borrow() && !offer.policies.is_empty();
        let state =
            is_first.then(|| cx.get_in::<NodeState>(&self.namespace, &self.node).ok()).flatten().flatten();
        let desired =
            state.filter(|it| it.metadata.deletion_timestamp.is_none()).map(|it| Desired::read(&it).0);
        let offered: BTreeSet<_> = offer.lists.keys().cloned().collect();
        let report = cx.call(&self.owner, |reply| Request::Offer(offer, desired, reply)).await??;
        if !report.lists.is_subset(&offered) && !report.lists.is_subset(&in_force) {
            self.changed.wake_all();
        }
        cx.state::<InForce>().0.clone_from(&report.lists);
        Ok(Some((report, node)))
    }

    fn offer(
        &self,
        in_force: &BTreeSet<ListName>,
        cx: &Context,
    ) -> Result<(Offer, Option<Arc<NodeView>>), Unknown> {
        let (stored, gaps) = cx.list::<StoredPolicy>().partial();
        let mut offer = Offer::default();
        for gap in gaps {
            let name = gap.key().ok_or_else(|| gap.clone())?.name().into();
            offer.policies.push(Offered {
                name,
                generation: None,
                version: Some(Err(gap.to_string())),
                is_withheld: false,
            });
        }
        if stored.is_empty() && offer.policies.is_empty() && in_force.is_empty() {
            return Ok((offer, None));
        }
        let node = cx.get::<NodeView>(&self.node)?;
        let config = cx.get_in::<Config>(&self.namespace, CONFIG_NAME).ok().flatten();
        if config.is_some_and(|config| removes_agent(&config, node.as_deref().map(ResourceExt::labels))) {
            return Ok((Offer::default(), node));
        }
        let place = node.as_ref().map(|node| node.place());
        for stored in stored.iter().filter(|it| !it.is_deleted()) {
            // With no Node there is no place in a rollout, so the stable generation holds.
            let is_withheld =
                place.as_ref().map_or(!stored.spec["rollout"].is_null() && stored.stable().is_some(), |it| {
                    stored.is_withheld_from(it)
                });
            let version = if is_withheld { stored.stable() } else { Some(stored.current()) };
            let version = version.map(|read| {
                read.clone().map_err(|errors| FieldError::summarize(&errors).unwrap_or_default())
            });
            offer.policies.push(Offered {
                name: stored.name_any().into(),
                generation: stored.metadata.generation,
                version,
                is_withheld,
            });
        }
        let readable = offer.policies.iter().flat_map(|it| &it.version).flatten();
        let here =
            readable.filter(|policy| node.as_ref().is_none_or(|node| policy.selector.matches(node.labels())));
        for name in here.flat_map(|policy| &policy.lists).chain(in_force) {
            offer.lists.entry(name.clone()).or_insert_with(|| read_list(name, cx));
        }
        offer.node = node
            .as_ref()
            .map(|node| OwnNode { labels: node.labels().clone(), addresses: node.addresses().collect() });
        Ok((offer, node))
    }

    fn announce(&self, report: &Report, notices: &[Notice], cx: &mut Context) {
        let known = std::mem::replace(&mut cx.state::<Announced>().0, report.spec.problems.clone());
        for ReportedProblem { policy, reason, message, .. } in
            report.spec.problems.iter().filter(|it| !known.contains(it))
        {
            if reason != ReportedProblem::PENDING {
                tracing::warn!("policy {policy}: {message}");
                cx.warn_on(report, reason, format!("policy {policy}: {message}"));
            }
        }
        notices.iter().for_each(|Notice { reason, note }| cx.warn_on(report, reason, printable(note)));
    }
}

impl Singleton for Policies {
    async fn reconcile(&self, cx: &mut Context) -> Result<Next> {
        let handed_over = self.hand_over(cx).await;
        self.has_begun.send_replace(true);
        let Some((PolicyReport { spec, notices, .. }, node)) = handed_over? else { return Ok(Next::Idle) };
        let Some(mut spec) = spec else { return Ok(Next::Idle) };
        let is_needed = !(spec.revisions.is_empty() && spec.problems.is_empty());
        spec.boot_id = boot_id();
        let mut report = Report::new(&self.node, spec);
        report.metadata.namespace = Some(self.namespace.clone());
        self.announce(&report, &notices, cx);

        if is_needed && let Some(node) = node {
            self.report.begin();
            report.metadata.owner_references = Some(Vec::from_iter(node.owner_ref(&())));
            cx.apply(&report).await?;
        } else if !is_needed && let Ok(Some(stale)) = cx.get_in::<Report>(&self.namespace, &self.node) {
            cx.delete(&*stale).await?;
        }
        self.report.end();
        Ok(Next::Idle)
    }
}

fn read_list(name: &ListName, cx: &Context) -> Result<Listed, Gap> {
    let unknown = |unknown: Unknown| Gap::Unknown(format!("the addresses of {name} are unknown: {unknown}"));
    match name {
        ListName::Set(set) => {
            let stored = cx.get::<StoredSet>(set).map_err(unknown)?;
            let stored = stored.ok_or_else(|| Gap::Missing(format!("there is no AddressSet {set}")))?;
            let invalid = |errors: Vec<_>| {
                format!(
                    "AddressSet {set} cannot be read: {}",
                    FieldError::summarize(&errors).unwrap_or_default()
                )
            };
            stored.listed.clone().map_err(|errors| Gap::Missing(invalid(errors)))
        }
        ListName::Nodes(selector) => {
            let slices = cx.lookup(&BY_SELECTOR, selector).complete().map_err(unknown)?;
            let addresses = assemble(&slices).ok_or_else(|| {
                Gap::Unknown(format!("the operator has yet to publish the addresses of {name}"))
            })?;
            Ok(Listed { addresses: addresses.into(), version: String::new() })
        }
    }
}

/// One selector's addresses, unless a slice is missing.
fn assemble(slices: &[Arc<AddressSlice>]) -> Option<Addresses> {
    let by_index: BTreeMap<_, _> = slices.iter().map(|slice| (slice.spec.index, &slice.spec)).collect();
    let whole =
        (0..by_index.get(&0)?.count?).map(|index| by_index.get(&index)).collect::<Option<Vec<_>>>()?;
    let addresses = whole
        .into_iter()
        .flat_map(|slice| &slice.addresses)
        .filter_map(|text| text.parse::<std::net::IpAddr>().ok());
    Some(addresses.map(Into::into).collect())
}
