//! The rows and the status of each Network and ProviderNetwork.

use std::marker::PhantomData;

use kube::ResourceExt;
use kubecast_actors::{
    Cache, Cleanup, Context, Controller, Index, Key, Next, Object, Reconciler, Result, Trigger,
};

use super::reach::Reach;
use super::{LEASE, Records, name_of, node_cache, report, sweep};
use crate::ovn::api::subnet::Subnet;
use crate::ovn::api::{CREATED, Network, NetworkSpec, NetworkStatus, ProviderNetwork};
use crate::ovn::backend::{Northbound, Triggers};
use crate::ovn::plan::{Blocker, Goal, Kind, Progress, Reason};

const CREATE_FAILED: &str = "CreateInternalError";
const DELETE_FAILED: &str = "DeleteInternalError";

/// What differs between the two kinds.
pub trait NetworkObject: Object {
    const KIND: Kind;
    const CONTROLLER: &str;
    const FINALIZER: &str;

    fn trigger(triggers: &Triggers) -> &Trigger;
    fn parts(&self) -> (&NetworkSpec, Option<&NetworkStatus>);

    /// How things stand once the switch is there.
    fn reach(&self, _: Option<&Records>, _: &Context) -> Reach {
        Reach::new(CREATED, "")
    }
}

impl NetworkObject for Network {
    const KIND: Kind = Kind::Routed;
    const CONTROLLER: &str = "ovn-networks";
    const FINALIZER: &str = "nfnCleanUpNetwork";

    fn trigger(triggers: &Triggers) -> &Trigger {
        &triggers.networks
    }

    fn parts(&self) -> (&NetworkSpec, Option<&NetworkStatus>) {
        (&self.spec, self.status.as_ref())
    }
}

impl NetworkObject for ProviderNetwork {
    const KIND: Kind = Kind::Provider;
    const CONTROLLER: &str = "ovn-provider-networks";
    const FINALIZER: &str = "nfnCleanUpProviderNetwork";

    fn trigger(triggers: &Triggers) -> &Trigger {
        &triggers.provider_networks
    }

    fn parts(&self) -> (&NetworkSpec, Option<&NetworkStatus>) {
        (&self.spec.network, self.status.as_ref())
    }

    fn reach(&self, records: Option<&Records>, cx: &Context) -> Reach {
        Reach::of(self, records, cx)
    }
}

/// With `records`, a network is ready only when its nodes have been told of it.
pub fn networks<K: NetworkObject>(
    northbound: &Northbound,
    records: Option<Records>,
) -> Controller<Networks<K>> {
    let networks = Networks { northbound: northbound.clone(), records: records.clone(), kind: PhantomData };
    let controller = Controller::new(K::CONTROLLER, networks)
        .cache(Cache::new().index(&Networks::<K>::BY_NAME))
        .triggered_by(K::trigger(&northbound.triggers))
        .lease(LEASE);
    match records {
        // Under a role that does not allow these, the switches are still kept.
        Some(records) => controller.cache(node_cache().optional()).cache(records.cache().optional()),
        None => controller,
    }
}

pub struct Networks<K> {
    northbound: Northbound,
    records: Option<Records>,
    kind: PhantomData<K>,
}

impl<K: NetworkObject> Networks<K> {
    const BY_NAME: Index<K> = Index::new("name", |network| vec![network.name_any()]);

    /// Takes an inherited switch even if the spec cannot be applied to it, or it would outlive the object. If several
    /// objects have the name, the switch goes to the one whose spec fits it, or to the last one left.
    async fn adopt(&self, cx: &Context) -> Result<()> {
        let (key, name) = (cx.key(), cx.key().name());
        let (namesakes, gaps) = cx.lookup(&Self::BY_NAME, name).partial();
        let has_rival =
            namesakes.iter().any(|it| Key::of(&**it) != *key && it.meta().deletion_timestamp.is_none())
                || gaps.iter().any(|gap| gap.key().is_none_or(|key| key.name() == name));
        if !has_rival {
            // If the switch is another's, the goal that follows says so.
            self.northbound.ensure(cx, Goal::Adoption { kind: K::KIND, name: name_of(key) }).await?;
        }
        Ok(())
    }
}

impl<K: NetworkObject> Reconciler for Networks<K> {
    type Resource = K;

    const FINALIZER: Option<&'static str> = Some(K::FINALIZER);

    async fn reconcile(&self, network: &K, cx: &mut Context) -> Result<Next> {
        let (spec, status) = network.parts();
        let adoption = self.adopt(cx).await;
        let attempt = match (Subnet::of(spec), adoption) {
            (Ok(subnet), Ok(())) => {
                self.northbound
                    .ensure(cx, Goal::Network { kind: K::KIND, name: name_of(cx.key()), subnet })
                    .await
            }
            (Ok(_), Err(error)) => Err(error),
            // The spec matters more. A database that comes back wakes the object, and `finalize` adopts too.
            (Err(invalid), _) => {
                Ok(Progress::Blocked(Blocker { reason: Reason::InvalidSpec, note: invalid.to_string() }))
            }
        };
        match &attempt {
            Ok(Progress::Reached(_)) => {
                set_state(cx, CREATED, network.reach(self.records.as_ref(), cx)).await?
            }
            // A network keeps working while its database is away.
            Err(_) if status.is_some_and(|status| status.state == CREATED) => {}
            failure => set_failure(cx, CREATE_FAILED, status, failure).await?,
        }
        Ok(report(cx, &attempt?))
    }

    async fn finalize(&self, network: &K, cx: &mut Context) -> Result<Cleanup> {
        let subnet = Subnet::of(network.parts().0).ok();
        let goal = Goal::NoNetwork { kind: K::KIND, name: name_of(cx.key()), subnet };
        let attempt = match self.adopt(cx).await {
            Ok(()) => self.northbound.ensure(cx, goal).await,
            Err(error) => Err(error),
        };
        if let Ok(Progress::Reached(_)) = attempt {
            return Ok(Cleanup::Done);
        }
        set_failure(cx, DELETE_FAILED, network.parts().1, &attempt).await?;
        Ok(Cleanup::Pending(report(cx, &attempt?)))
    }

    /// There are rows left only if somebody removed the finalizer.
    async fn gone(&self, key: &Key, _: Option<&K>, cx: &mut Context) -> Result<Next> {
        let goal = Goal::NoNetwork { kind: K::KIND, name: name_of(key), subnet: None };
        Ok(match self.northbound.ensure(cx, goal).await? {
            Progress::Reached(_) => Next::Idle,
            // A gone object that is idle is forgotten, and would not be woken when its last pod leaves.
            Progress::Pending(_) | Progress::Blocked(_) => Next::After(sweep::PERIOD),
        })
    }
}

async fn set_failure(
    cx: &Context,
    state: &str,
    status: Option<&NetworkStatus>,
    attempt: &Result<Progress>,
) -> Result<()> {
    let cause = match attempt {
        Ok(Progress::Blocked(blocker)) => Reach::new(blocker.reason.as_str(), &blocker.note),
        Ok(Progress::Reached(_) | Progress::Pending(_)) => return Ok(()),
        Err(error) => Reach::new("DatabaseError", error),
    };
    set_state(cx, state, Reach { node: status.and_then(|status| status.node.clone()), ..cause }).await
}

async fn set_state(cx: &Context, state: &str, reach: Reach) -> Result<()> {
    let conditions = vec![cx.condition("Ready", reach.is_ready(), reach.reason, &reach.message)];
    cx.set_status(&NetworkStatus { state: state.to_owned(), node: reach.node, conditions }).await.map(drop)
}
