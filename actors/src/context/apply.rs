//! Server-side apply that sends nothing when nothing differs.

use std::{any::TypeId, sync::Arc};

use kube::Resource;
use serde::Serialize;
use serde_json::Value;

use super::{
    Context, compare,
    write::{Base, Destination, Owner, Request, Target},
    written::{Written, view_of},
};
use crate::{
    cache::{Availability, Entry, Projection, Store},
    client::APPLY_PATCH,
    core::{Error, Key, Object, Result, digest},
    queue::Topic,
};

/// Apply has no "must not exist" precondition. It does ignore the version when it creates, and no object is
/// ever stored at this one, so the request either creates or conflicts.
const CREATE_ONLY_VERSION: &str = "1";

/// What is known of the object that an apply is aimed at.
struct Current {
    entry: Option<Arc<Entry>>,
    /// The type of a trimmed or metadata-only view.
    view: Option<TypeId>,
    /// Whether the entry has all that shows an apply to be in place.
    is_comparable: bool,
}

impl Context {
    /// Makes `child` exist as given, controlled by this run's object. Its namespace defaults as in
    /// [`get`](Self::get), and its status is ignored.
    ///
    /// This is a forced server-side apply under the controller's name: fields applied before and now left out
    /// are removed, and other managers' fields stay. An object without a controller is adopted; one that has
    /// another is left alone, with an error. No request is made if the cached child already matches, also after
    /// a restart. A child whose kind is not cached costs a read each time.
    pub async fn apply_owned<K: Object>(&self, child: &K) -> Result<Written> {
        self.apply_declared(self.destination::<K>(), child, Owner::Subject).await
    }

    /// Like [`apply_owned`](Self::apply_owned), with no owner added or checked. If the kind is cached, a later
    /// change to the object wakes this one. What exists under that name is overwritten, even if the cache's
    /// selector hides it; use [`create`](Self::create) where the first writer must win.
    pub async fn apply<K: Object>(&self, object: &K) -> Result<Written> {
        self.apply_declared(self.destination::<K>(), object, Owner::None).await
    }

    pub(super) async fn apply_declared<K: Resource + Serialize>(
        &self,
        to: Destination,
        object: &K,
        owner: Owner,
    ) -> Result<Written> {
        let (target, body) = self.manifest(to, object, owner)?;
        let cached = self.best_store(&target);
        if let Some((source, store)) = &cached {
            // A child's owner reference already leads back here. Anything else needs a subscription.
            let uid = self.uid_of(owner);
            let is_child = |entry: &Entry| entry.controller().is_some_and(|theirs| Some(&*theirs.uid) == uid);
            if owner == Owner::None
                || !self.env.sources[*source].is_owned()
                || store.get(&target.key).is_some_and(|entry| !is_child(&entry))
            {
                self.subscribe(Topic::Object { source: *source, key: target.key.clone() });
            }
        }
        self.converge(target, body, owner, cached.as_ref().map(|(_, store)| &**store)).await
    }

    /// The caller has subscribed to the target in `cached`.
    pub(super) async fn converge(
        &self,
        mut target: Target,
        mut body: Value,
        owner: Owner,
        cached: Option<&Store>,
    ) -> Result<Written> {
        if let Some(fields) = body.as_object_mut() {
            fields.remove("status");
        }
        if let Some(store) = cached {
            let (entry, view) = (store.get(&target.key), view_of(&store.projection));
            let may_be_hidden = entry.is_none() && store.scope.is_selective();
            let keeps_fields =
                target.options.field_manager.as_ref().is_none_or(|it| store.projection.keeps_applies_of(it));
            let current = Current { entry, view, is_comparable: view.is_none() && keeps_fields };
            match self.apply_over(&mut target, current, &body, self.uid_of(owner)).await {
                Err(error) if error.is_conflict() && may_be_hidden => {}
                result => return result,
            }
        }
        let live = self.fetch_json(&target.caches, &target.kind, &target.key).await?;
        let entry = live.map(|object| self.whole_entry(&object)).transpose()?;
        let current = Current { entry, view: None, is_comparable: true };
        self.apply_over(&mut target, current, &body, self.uid_of(owner)).await
    }

    fn uid_of(&self, owner: Owner) -> Option<&str> {
        self.subject.as_ref().filter(|_| owner == Owner::Subject).map(|subject| &*subject.uid)
    }

    fn best_store(&self, Target { kind, key, .. }: &Target) -> Option<(usize, Arc<Store>)> {
        let sources = self.env.sources.iter().enumerate().filter(|(_, source)| source.kind == *kind);
        sources
            .filter_map(|(index, source)| Some((index, source.store_for(key)?)))
            .filter(|(_, store)| store.availability() == Availability::Synced)
            .max_by_key(|(_, store)| store.projection.is_whole())
    }

    async fn apply_over(
        &self,
        target: &mut Target,
        current: Current,
        body: &Value,
        owner: Option<&str>,
    ) -> Result<Written> {
        let sent = target.sent(body);
        let (mut guarded, last_applied) = (body.clone(), self.last_applied(&sent));
        target.base = current.entry.as_deref().map(Base::of);
        if let (Some(entry), Some(base)) = (&current.entry, &target.base) {
            if let Some(other) =
                entry.controller().filter(|theirs| owner.is_some_and(|ours| theirs.uid != ours))
            {
                return Err(controlled_by_another(&target.kind.kind, &target.key, &other.kind, &other.name));
            }
            let looks_applied = || match last_applied {
                Some(last) => last.contents.is_some() && last.contents == self.footprint(target, body, entry),
                None => compare::is_applied(body, &parse(entry), &self.applied_fields(target, entry)),
            };
            if last_applied.is_some_and(|last_applied| last_applied.version == base.digest())
                || (current.is_comparable && looks_applied())
            {
                return Ok(Written::skipped(entry, current.view));
            }
            base.guard(&mut guarded);
        } else {
            guarded["metadata"]["resourceVersion"] = CREATE_ONLY_VERSION.into();
        }
        let request = Request::patch("applying", APPLY_PATCH);
        if target.options.is_dry_run {
            return Ok(Written::answered(self.send(target, &request, &guarded).await?, false));
        }
        self.state.lock().forget_applied(&sent);
        let (written, stored) = self.write(target, request, &guarded).await?;
        self.watch_for_fight(target, &sent, last_applied, &written);
        self.remember_applied(sent, &stored, self.footprint(target, body, &stored));
        Ok(written)
    }

    /// Includes which fields we manage. When somebody adds to an atomic map, the only sign is that we lose it.
    fn footprint(&self, target: &Target, sent: &Value, entry: &Entry) -> Option<u64> {
        Some(digest((compare::footprint(sent, &parse(entry))?, self.applied_fields(target, entry))))
    }

    /// The FieldsV1 tree of the last apply under the target's field manager, or null.
    fn applied_fields(&self, target: &Target, entry: &Entry) -> Value {
        let managers: Vec<Value> = serde_json::from_slice(&entry.applied).unwrap_or_default();
        let is_ours = |it: &Value| {
            it["manager"] == self.field_manager(target)
                && it["apiVersion"] == target.kind.api_version
                && it["subresource"].is_null()
        };
        managers.into_iter().find(is_ours).map(|mut ours| ours["fieldsV1"].take()).unwrap_or_default()
    }

    /// An object from the wire, in full.
    pub(super) fn whole_entry(&self, object: &[u8]) -> Result<Arc<Entry>> {
        Projection::with_all_appliers().entry(object).map(Arc::new)
    }
}

fn parse(entry: &Entry) -> Value {
    serde_json::from_slice(&entry.json).unwrap_or_default()
}

fn controlled_by_another(kind: &str, key: &Key, owner_kind: &str, owner_name: &str) -> Error {
    Error::msg(format!("{kind} {key} is controlled by another owner, {owner_kind} {owner_name}"))
}
