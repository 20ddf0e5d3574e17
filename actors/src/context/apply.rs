//! Server-side apply that sends nothing when nothing differs.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    Context, compare,
    write::{Base, Request, Target, Written},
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
    /// Not a trimmed or metadata-only view.
    is_whole: bool,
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
        let (target, mut body) = self.manifest(child)?;
        let (kind, key) = (&target.kind.kind, &target.key);
        let Some(owner) = &self.subject else {
            return Err(Error::terminal(format!("{kind} {key} cannot be owned by an object that is gone")));
        };
        if self.key.namespace().is_some_and(|ours| key.namespace() != Some(ours)) {
            return Err(Error::terminal(format!("{kind} {key} cannot have an owner in another namespace")));
        }
        let ours = &self.env.primary().kind;
        let mut owners = body["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
        owners.retain(|other| other["uid"] != *owner.uid);
        owners.push(json!({
            "apiVersion": ours.api_version, "kind": ours.kind, "name": self.key.name(), "uid": owner.uid,
            "controller": true, "blockOwnerDeletion": true,
        }));
        body["metadata"]["ownerReferences"] = owners.into();
        self.converge(target, body, Some(&owner.uid)).await
    }

    /// Like [`apply_owned`](Self::apply_owned), with no owner added or checked. If the kind is cached, a later
    /// change to the object wakes this one. What exists under that name is overwritten, even if the cache's
    /// selector hides it; use [`create`](Self::create) where the first writer must win.
    pub async fn apply<K: Object>(&self, object: &K) -> Result<Written> {
        let (target, body) = self.manifest(object)?;
        self.converge(target, body, None).await
    }

    async fn converge(&self, mut target: Target, mut body: Value, owner: Option<&str>) -> Result<Written> {
        if let Some(fields) = body.as_object_mut() {
            fields.remove("status");
        }
        if let Some((source, store)) = self.best_store(&target) {
            // A child's owner reference already leads back here. Anything else needs a subscription.
            let is_child =
                |entry: &Entry| entry.controller().is_some_and(|theirs| Some(&*theirs.uid) == owner);
            if owner.is_none()
                || !self.env.sources[source].owned
                || store.get(&target.key).is_some_and(|e| !is_child(&e))
            {
                self.subscribe(Topic::Object { source, key: target.key.clone() });
            }
            let current = Current { entry: store.get(&target.key), is_whole: store.projection.is_whole() };
            let may_be_hidden = current.entry.is_none() && store.scope.is_selective();
            match self.apply_over(&mut target, current, &body, owner).await {
                Err(error) if error.is_conflict() && may_be_hidden => {}
                result => return result,
            }
        }
        let live = self.fetch_json(&target.kind, &target.key).await?;
        let entry = live.map(|object| self.whole_entry(&object)).transpose()?;
        self.apply_over(&mut target, Current { entry, is_whole: true }, &body, owner).await
    }

    fn best_store(&self, Target { kind, key, .. }: &Target) -> Option<(usize, &Arc<Store>)> {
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
                Some(last) => last.contents.is_some() && last.contents == self.footprint(body, entry),
                None => compare::is_applied(body, &parse(entry), &self.applied_fields(body, entry)),
            };
            if last_applied.is_some_and(|last_applied| last_applied.version == base.digest())
                || (current.is_whole && looks_applied())
            {
                return Ok(Written::unchanged(&entry.version));
            }
            base.guard(&mut guarded);
        } else {
            guarded["metadata"]["resourceVersion"] = CREATE_ONLY_VERSION.into();
        }
        self.state.lock().forget_applied(&sent);
        let (written, stored) = self.write(target, Request::patch("applying", APPLY_PATCH), &guarded).await?;
        self.watch_for_fight(target, &sent, last_applied, &written);
        self.remember_applied(sent, &stored, self.footprint(body, &stored));
        Ok(written)
    }

    /// Includes which fields we manage. When somebody adds to an atomic map, the only sign is that we lose it.
    fn footprint(&self, sent: &Value, entry: &Entry) -> Option<u64> {
        Some(digest((compare::footprint(sent, &parse(entry))?, self.applied_fields(sent, entry))))
    }

    /// The FieldsV1 tree of this controller's last apply, or null.
    fn applied_fields(&self, sent: &Value, entry: &Entry) -> Value {
        let managers: Vec<Value> = serde_json::from_slice(&entry.applied).unwrap_or_default();
        let is_ours = |it: &Value| {
            it["manager"] == *self.env.name
                && it["apiVersion"] == sent["apiVersion"]
                && it["subresource"].is_null()
        };
        managers.into_iter().find(is_ours).map(|mut ours| ours["fieldsV1"].take()).unwrap_or_default()
    }

    /// An object from the wire, in full.
    pub(super) fn whole_entry(&self, object: &[u8]) -> Result<Arc<Entry>> {
        let mut projection = Projection::whole();
        projection.appliers.push(self.env.name.to_string());
        projection.entry(object).map(Arc::new)
    }
}

fn parse(entry: &Entry) -> Value {
    serde_json::from_slice(&entry.json).unwrap_or_default()
}

fn controlled_by_another(kind: &str, key: &Key, owner_kind: &str, owner_name: &str) -> Error {
    Error::msg(format!("{kind} {key} is controlled by another owner, {owner_kind} {owner_name}"))
}
