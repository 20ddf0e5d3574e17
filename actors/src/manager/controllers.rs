//! Controllers that come and go while a manager runs.

use std::{
    collections::{BTreeMap, btree_map},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};

use super::{
    builder::Parts,
    checks::{check_controller, name_is_taken},
};
use crate::{
    controller::{Controller, Reconciler},
    core::{Error, Result, Stop},
    tree::{KindHandle, Spawner},
};

/// How long dropped runs get to unwind.
const UNWIND_TIMEOUT: Duration = Duration::from_secs(2);

/// Adds controllers to a running manager, and removes them. Give it to
/// [`Manager::controllers`](crate::Manager::controllers) and keep a clone.
///
/// Each replica has its own set, so a controller that calls this should run
/// [on every replica](Controller::on_every_replica). An added controller shares the watches that keep all that it needs.
/// It is not in [`Manager::rbac`](crate::Manager::rbac), and never makes the manager unready.
///
/// ```
/// # use kube::core::{ApiResource, discovery::Scope};
/// # use kubecast_actors::{Controller, Controllers, Reconciler, Result, Untyped};
/// async fn serve(kind: &ApiResource, reconciler: impl Reconciler<Resource = Untyped>, added: &Controllers) -> Result<()> {
///     if !added.contains(&kind.plural) {
///         added.add(Controller::dynamic(&kind.plural, kind, Scope::Namespaced, reconciler)).await?;
///     }
///     Ok(())
/// }
/// ```
#[derive(Clone)]
pub struct Controllers(Arc<Shared>);

struct Shared {
    lease: String,
    link: watch::Sender<Link>,
}

enum Link {
    None,
    Starting,
    /// Weak, so that the controllers end with their manager.
    Running(Weak<Host>),
}

/// A set that has been given to a manager which has not started yet.
pub(crate) struct Pending(Controllers);

impl Pending {
    pub(super) fn new(controllers: &Controllers) -> Self {
        controllers.0.link.send_replace(Link::Starting);
        Self(controllers.clone())
    }

    pub(super) fn lease(&self) -> &String {
        &self.0.0.lease
    }

    pub(super) fn connect(&self, host: &Arc<Host>) {
        self.0.0.link.send_replace(Link::Running(Arc::downgrade(host)));
    }
}

/// If the manager never starts, `add` must not wait for ever.
impl Drop for Pending {
    fn drop(&mut self) {
        self.0.0.link.send_modify(|link| {
            if matches!(link, Link::Starting) {
                *link = Link::None;
            }
        });
    }
}

/// What a running manager lends to added controllers.
pub(super) struct Host {
    pub(super) parts: Parts,
    pub(super) spawner: Spawner,
    pub(super) shutdown_grace: Duration,
    /// A name has `None` while its controller is being removed, so that no successor's runs overlap with its own.
    pub(super) added: Mutex<BTreeMap<String, Option<Added>>>,
}

pub(super) struct Added {
    controller: Arc<KindHandle>,
    stop: Stop,
}

impl Controllers {
    /// An empty set. With an [`Election`](crate::Election), its controllers run under the Lease called `lease`, whatever
    /// [they name](Controller::lease), unless they run on every replica. That Lease has shards only if the
    /// manager starts with a [sharded](Controller::sharded) controller under it.
    pub fn new(lease: &str) -> Self {
        Self(Arc::new(Shared { lease: lease.to_owned(), link: watch::Sender::new(Link::None) }))
    }

    /// Starts `controller`, which runs once its caches are synced. It waits for the manager to start first.
    ///
    /// # Errors
    ///
    /// If its name is taken, its declaration would fail a manager's start, or there is no running manager.
    pub async fn add<R: Reconciler>(&self, controller: Controller<R>) -> Result<()> {
        let _ = self.0.link.subscribe().wait_for(|link| !matches!(link, Link::Starting)).await;
        let host = self.host().ok_or_else(|| Error::terminal("no manager runs these Controllers"))?;
        let (mut spec, runner) = controller.erase();
        check_controller(&spec)?;
        spec.lease = spec.lease.map(|_| self.0.lease.clone());
        if host.parts.controllers.iter().any(|other| other.env().name == spec.name) {
            return Err(name_is_taken(&spec.name));
        }
        match host.added.lock().entry(spec.name.to_string()) {
            btree_map::Entry::Occupied(taken) if taken.get().is_some() => Err(name_is_taken(&spec.name)),
            btree_map::Entry::Occupied(_) => Err(Error::msg(format!("{} is still being removed", spec.name))),
            btree_map::Entry::Vacant(free) => {
                let controller = host.parts.connect((spec, runner))?;
                free.insert(Some(Added { stop: host.spawner.add_controller(&controller), controller }));
                Ok(())
            }
        }
    }

    /// Whether a controller called `name` has been added and not removed.
    pub fn contains(&self, name: &str) -> bool {
        self.host().is_some_and(|host| host.added.lock().get(name).is_some_and(Option::is_some))
    }

    /// Stops the added controller called `name`, and the watches that only it needs. Returns whether there was one.
    ///
    /// No further run starts, and those under way get the [shutdown grace](crate::Manager::shutdown_grace). Its objects
    /// keep their finalizer and their children.
    pub async fn remove(&self, name: &str) -> bool {
        /// Frees the name, also if the caller stops waiting.
        struct Reserved<'a>(&'a Host, &'a str);
        impl Drop for Reserved<'_> {
            fn drop(&mut self) {
                self.0.added.lock().remove(self.1);
            }
        }
        let Some(host) = self.host() else { return false };
        let Some(added) = host.added.lock().get_mut(name).and_then(Option::take) else { return false };
        let _reserved = Reserved(&host, name);
        let Added { controller, stop } = added;
        controller.runs.close();
        if timeout(host.shutdown_grace, controller.runs.wait()).await.is_err() {
            tracing::warn!(
                controller = name,
                "runs were cut off by its removal; their work may be half done"
            );
        }
        drop(stop);
        let _ = timeout(UNWIND_TIMEOUT, controller.runs.wait()).await;
        true
    }

    fn host(&self) -> Option<Arc<Host>> {
        match &*self.0.link.borrow() {
            Link::Running(host) => host.upgrade(),
            Link::None | Link::Starting => None,
        }
    }
}
