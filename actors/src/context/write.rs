//! Guarded writes, and the bookkeeping that all writes share.

use std::sync::Arc;

use http::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::Context;
use crate::{
    cache::{Entry, Store},
    client::{APPLY_PATCH, JSON, JSON_PATCH, MERGE_PATCH},
    core::{ApiKind, Error, Key, KindId, Object, Result, Version, digest, escape, json},
    queue::{LastApplied, ObservedVersion, Sent},
};

/// What a write left on the API server.
#[derive(Clone, Debug)]
pub struct Written {
    version: String,
    changed: bool,
}

impl Written {
    pub(super) fn unchanged(version: &Version) -> Self {
        Self { version: version.to_string(), changed: false }
    }

    /// The object's `resourceVersion` now.
    pub fn resource_version(&self) -> &str {
        &self.version
    }

    /// Whether the object was created or changed.
    pub fn changed(&self) -> bool {
        self.changed
    }
}

/// The object that a write is aimed at, and the state of it that the write is based on.
pub(super) struct Target {
    pub(super) kind: ApiKind,
    pub(super) key: Key,
    /// `None` for an object that is yet to be created.
    pub(super) base: Option<Base>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Base {
    pub(super) uid: Box<str>,
    pub(super) version: Version,
}

impl Base {
    pub(super) fn of(entry: &Entry) -> Self {
        Self { uid: entry.uid.clone(), version: entry.version.clone() }
    }

    pub(super) fn digest(&self) -> u64 {
        digest((&self.uid, self.version.to_string()))
    }

    pub(super) fn guard(&self, body: &mut Value) {
        body["metadata"]["uid"] = json!(self.uid);
        body["metadata"]["resourceVersion"] = json!(self.version.to_string());
    }
}

/// An object that this run has written. A copy at a version in `superseded` is out of date by our own doing
/// alone, so it is still a sound base for another write.
pub(super) struct OwnWrite {
    kind: KindId,
    superseded: Vec<Version>,
    latest: Arc<Entry>,
}

/// What keeps a write from overwriting what the run has not seen.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Guard {
    /// The object must be at the version that the run saw.
    Version,
    /// A JSON patch tests some fields. The result can then hold other people's changes too.
    Tests,
}

#[derive(Clone)]
pub(super) struct Request<'a> {
    pub(super) doing: &'a str,
    pub(super) method: Method,
    pub(super) content_type: &'a str,
    pub(super) subresource: &'a str,
    pub(super) guard: Guard,
    /// The field manager, if it is not the controller's name.
    pub(super) manager: Option<&'a str>,
}

impl Request<'_> {
    pub(super) fn patch<'a>(doing: &'a str, content_type: &'a str) -> Request<'a> {
        Request {
            doing,
            method: Method::PATCH,
            content_type,
            subresource: "",
            guard: Guard::Version,
            manager: None,
        }
    }
}

impl Context {
    /// Creates `object`, failing with a conflict if its name is taken. Its namespace defaults as in
    /// [`get`](Self::get).
    pub async fn create<K: Object>(&self, object: &K) -> Result<Written> {
        let (target, body) = self.manifest(object)?;
        let request = Request { method: Method::POST, ..Request::patch("creating", JSON) };
        Ok(self.write(&target, request, &body).await?.0)
    }

    /// Sends a JSON merge patch to `object`, provided that nobody else has changed it since it was read. Unlike
    /// [`apply`](Self::apply), a patch can remove other managers' fields.
    pub async fn merge_patch<K: Object>(
        &self,
        object: &K,
        patch: &(impl Serialize + Sync),
    ) -> Result<Written> {
        let patch = serde_json::to_value(patch)?;
        if !patch.is_object() || patch.get("metadata").is_some_and(|metadata| !metadata.is_object()) {
            return Err(Error::terminal("a merge patch, and its metadata, must be JSON objects"));
        }
        self.patch(object, MERGE_PATCH, patch, Base::guard).await
    }

    /// Like [`merge_patch`](Self::merge_patch), with an array of RFC 6902 operations.
    pub async fn json_patch<K: Object>(
        &self,
        object: &K,
        operations: &(impl Serialize + Sync),
    ) -> Result<Written> {
        let patch = serde_json::to_value(operations)?;
        if !patch.is_array() {
            return Err(Error::terminal("a JSON patch must be an array of operations"));
        }
        self.patch(object, JSON_PATCH, patch, |base, patch| {
            // `replace`, because a failed `test` is a 422 where a stale version is a conflict.
            let set = |path: &str, value: String| json!({"op": "replace", "path": path, "value": value});
            let uid = set("/metadata/uid", base.uid.to_string());
            let guards = [uid, set("/metadata/resourceVersion", base.version.to_string())];
            patch.as_array_mut().into_iter().for_each(|operations| operations.extend(guards.clone()));
        })
        .await
    }

    /// Deletes `object`, provided that nobody else has changed it since it was read. Its children go in the
    /// background. An object that is already gone, or going, is no error.
    pub async fn delete<K: Object>(&self, object: &K) -> Result<()> {
        if object.meta().deletion_timestamp.is_some() {
            return Ok(());
        }
        let (Target { kind, key, .. }, base, _) = self.aim_at(object)?;
        let options = json!({
            "propagationPolicy": "Background",
            "preconditions": {"uid": base.uid, "resourceVersion": base.version.to_string()},
        });
        let stores = self.stores_of(&kind, &key);
        self.permit.check()?;
        match self.env.rest.send(Method::DELETE, &kind.path(&key)?, JSON, &options).await {
            // Finalizers or a grace period keep it for now.
            Ok(answer) if json::find(&answer, ["metadata", "deletionTimestamp"]).is_some() => {
                stores.for_each(|store| store.record_write(&answer));
            }
            Err(error) if !error.has_code(404) => {
                return Err(error.context(format!("deleting {} {key}", kind.kind)));
            }
            _ => stores.for_each(|store| store.record_delete(&key, &base.uid, &base.version)),
        }
        Ok(())
    }

    async fn patch<K: Object>(
        &self,
        object: &K,
        content_type: &str,
        mut patch: Value,
        guard: impl FnOnce(&Base, &mut Value),
    ) -> Result<Written> {
        let (target, base, _) = self.aim_at(object)?;
        let sent = target.sent(&patch);
        // Only a merge patch is sure to do nothing the second time.
        let last_applied = self.last_applied(&sent).filter(|_| content_type == MERGE_PATCH);
        if last_applied.is_some_and(|last| last.version == base.digest()) {
            return Ok(Written::unchanged(&base.version));
        }
        guard(&base, &mut patch);
        let (written, stored) = self.write(&target, Request::patch("patching", content_type), &patch).await?;
        self.watch_for_fight(&target, &sent, last_applied, &written);
        self.remember_applied(sent, &stored, None);
        Ok(written)
    }

    /// `object` as a request body for creating it.
    pub(super) fn manifest<K: Object>(&self, object: &K) -> Result<(Target, Value)> {
        let (kind, metadata) = (ApiKind::of::<K>(), object.meta());
        let name = metadata.name.as_deref().unwrap_or_default();
        let key = self.locate(&kind, metadata.namespace.as_deref(), name).map_err(Error::terminal)?;
        let mut body = serde_json::to_value(object)?;
        json::drop_nulls(&mut body);
        let Some(metadata) = body.get_mut("metadata").and_then(Value::as_object_mut) else {
            return Err(Error::terminal(format!("{} {key} serializes without metadata", kind.kind)));
        };
        for servers_own in
            ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "namespace"]
        {
            metadata.remove(servers_own);
        }
        metadata.extend(key.namespace().map(|namespace| ("namespace".to_owned(), json!(namespace))));
        body["apiVersion"] = json!(kind.api_version);
        body["kind"] = json!(kind.kind);
        Ok((Target { kind, key, base: None }, body))
    }

    /// Aims at an object that the run has read. Also returns it as this run last wrote it, if it has.
    pub(super) fn aim_at<K: Object>(&self, object: &K) -> Result<(Target, Base, Option<Arc<Entry>>)> {
        let (kind, key, metadata) = (ApiKind::of::<K>(), Key::of(object), object.meta());
        let (Some(uid), Some(version)) = (&metadata.uid, &metadata.resource_version) else {
            let problem = format!("{} {key} has no UID or version; pass one that was read", kind.kind);
            return Err(Error::terminal(problem));
        };
        Ok(self.aim(kind, key, Base { uid: uid.as_str().into(), version: Version::parse(version) }))
    }

    pub(super) fn aim(&self, kind: ApiKind, key: Key, read: Base) -> (Target, Base, Option<Arc<Entry>>) {
        let latest = self.superseding(kind.id, &key, &read);
        let base = latest.as_deref().map_or(read, Base::of);
        (Target { kind, key, base: Some(base.clone()) }, base, latest)
    }

    /// The run's own object as the run last wrote it.
    pub(crate) fn as_last_written(&self, subject: &Entry) -> Option<Arc<Entry>> {
        self.superseding(self.env.primary().kind.id, &subject.key, &Base::of(subject))
    }

    fn superseding(&self, kind: KindId, key: &Key, read: &Base) -> Option<Arc<Entry>> {
        let writes = self.own_writes.lock();
        let mut same = writes.iter().filter(|write| write.kind == kind && write.latest.key == *key);
        let found = same.find(|it| it.latest.uid == read.uid && it.superseded.contains(&read.version));
        found.map(|write| Arc::clone(&write.latest))
    }

    /// Sends a write whose body already carries its guard, and returns the object as stored.
    pub(super) async fn write(
        &self,
        target: &Target,
        request: Request<'_>,
        body: &(impl Serialize + Sync),
    ) -> Result<(Written, Arc<Entry>)> {
        let Target { kind, key, base } = target;
        let is_create = request.method == Method::POST;
        let path = if is_create { kind.collection_path(key.namespace()) } else { kind.path(key)? };
        let force = if request.content_type == APPLY_PATCH { "&force=true" } else { "" };
        let manager = escape(request.manager.unwrap_or(&self.env.name));
        let query = format!("fieldManager={manager}&fieldValidation=Warn{force}");
        let url = format!("{path}{}?{query}", request.subresource);
        self.permit.check()?;
        let answer = self.env.rest.send(request.method, &url, request.content_type, body).await;
        let answer =
            answer.map_err(|error| error.context(format!("{} {} {key}", request.doing, kind.kind)))?;
        let stored = self.whole_entry(&answer)?;

        // A write that changed nothing returns somebody else's version, whose event is no echo.
        let changed = base.as_ref() != Some(&Base::of(&stored));
        if is_finally_deleted(&stored) {
            self.stores_of(kind, key)
                .for_each(|store| store.record_delete(key, &stored.uid, &stored.version));
        } else if changed {
            if request.guard == Guard::Version {
                self.note_change(target, &stored);
            }
            self.stores_of(kind, &stored.key).for_each(|store| store.record_write(&answer));
        }
        Ok((Written { version: stored.version.to_string(), changed }, stored))
    }

    fn note_change(&self, Target { kind, base, .. }: &Target, stored: &Arc<Entry>) {
        // An object that `gone` has just brought into being still needs its first run.
        let made_itself = base.is_none() && kind.id == self.env.primary().kind.id && stored.key == self.key;
        if let Some(version) = stored.version.ordinal().filter(|_| !made_itself) {
            let echo = ObservedVersion { kind: kind.id, key: stored.key.clone(), version, is_subject: false };
            self.state.lock().expect_echo(echo);
        }
        let Some(base) = base else { return };
        let mut writes = self.own_writes.lock();
        let continued = |write: &mut OwnWrite| write.kind == kind.id && Base::of(&write.latest) == *base;
        let earlier = writes.extract_if(.., continued).next();
        let mut superseded = earlier.map(|write| write.superseded).unwrap_or_default();
        superseded.push(base.version.clone());
        writes.push(OwnWrite { kind: kind.id, superseded, latest: Arc::clone(stored) });
    }

    fn stores_of(&self, kind: &ApiKind, key: &Key) -> impl Iterator<Item = &Arc<Store>> {
        self.env.stores().filter(move |store| store.scope.kind == *kind && store.scope.covers(key))
    }

    pub(super) fn last_applied(&self, sent: &Sent) -> Option<LastApplied> {
        self.state.lock().last_applied(sent)
    }

    pub(super) fn remember_applied(&self, sent: Sent, stored: &Entry, contents: Option<u64>) {
        let version = Base::of(stored).digest();
        self.state.lock().remember_applied(sent, LastApplied { version, contents });
    }
}

/// Removing an object's last finalizer deletes it, and the answer then has no new version.
fn is_finally_deleted(stored: &Entry) -> bool {
    let grace = || json::read::<u64>(&stored.json, ["metadata", "deletionGracePeriodSeconds"]);
    // A Namespace has finalizers in its spec too.
    let is_held =
        || !stored.finalizers().is_empty() || json::find(&stored.json, ["spec", "finalizers"]).is_some();
    stored.deleting && grace() == 0 && !is_held()
}

impl Target {
    pub(super) fn sent(&self, body: impl std::hash::Hash) -> Sent {
        (self.kind.id, self.key.clone(), digest(body))
    }
}
