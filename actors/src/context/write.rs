//! What all writes share: their target, their guard, and the record of their result.

use std::{any::TypeId, fmt, sync::Arc};

use bytes::Bytes;
use http::Method;
use kube::Resource;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Context, options::WriteOptions, written::Written};
use crate::{
    cache::{Caches, Entry, Store},
    client::APPLY_PATCH,
    core::{ApiKind, Error, Key, KindId, Object, Result, Severity, Version, digest, escape, json},
    queue::{LastApplied, ObservedVersion, Sent},
};

/// A kind in a cluster, and how to write to it.
pub(super) struct Destination {
    pub(super) caches: Arc<Caches>,
    pub(super) kind: ApiKind,
    pub(super) options: WriteOptions,
    /// For an object that names none.
    pub(super) namespace: Option<String>,
}

/// The object that a write is aimed at, and the state of it that the write is based on.
pub(super) struct Target {
    pub(super) caches: Arc<Caches>,
    pub(super) kind: ApiKind,
    pub(super) options: WriteOptions,
    pub(super) key: Key,
    /// `None` for an object that is yet to be created.
    pub(super) base: Option<Base>,
}

/// Who is to control an object.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    None,
    /// The run's object.
    Subject,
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
    /// `object` as the run last wrote it, or else as it was read, with the type that it was read as.
    pub(super) fn as_known<K: Serialize + 'static>(
        &self,
        object: &K,
        latest: Option<Arc<Entry>>,
    ) -> Result<(Arc<Entry>, Option<TypeId>)> {
        match latest {
            Some(latest) => Ok((latest, None)),
            None => Ok((self.whole_entry(&serde_json::to_vec(object)?)?, Some(TypeId::of::<K>()))),
        }
    }

    /// The kind that `K` stands for in this run.
    pub(super) fn kind_of<K: Object>(&self) -> ApiKind {
        let (kind, primary) = (ApiKind::of::<K>(), self.env.primary());
        if kind.is_untyped() && primary.rust_type() == TypeId::of::<K>() {
            primary.kind.clone()
        } else {
            kind
        }
    }

    pub(super) fn destination<K: Object>(&self) -> Destination {
        self.at_home(self.kind_of::<K>())
    }

    fn at_home(&self, kind: ApiKind) -> Destination {
        let caches = Arc::clone(&self.env.clusters.home);
        Destination { caches, kind, options: WriteOptions::default(), namespace: None }
    }

    /// `object` as a request body for creating it.
    pub(super) fn manifest<K: Resource + Serialize>(
        &self,
        to: Destination,
        object: &K,
        owner: Owner,
    ) -> Result<(Target, Value)> {
        let (Destination { caches, kind, options, namespace }, metadata) = (to, object.meta());
        let name = metadata.name.as_deref().unwrap_or_default();
        let namespace = metadata.namespace.as_deref().or(namespace.as_deref());
        let key = self.locate(&kind, namespace, name).map_err(Error::terminal)?;
        // Before anything can fail, so that a child whose write has failed is not pruned.
        self.want(kind.id, &key);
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
        let target = Target { caches, kind, options, key, base: None };
        if owner == Owner::Subject {
            self.add_owner(&target, &mut body)?;
        }
        Ok((target, body))
    }

    fn add_owner(&self, target: &Target, body: &mut Value) -> Result<()> {
        let Some(owner) = &self.subject else {
            return Err(Error::terminal(format!("{target} cannot be owned by an object that is gone")));
        };
        if target.caches.is_remote() {
            // That cluster's garbage collector would find no such owner, and delete the child.
            return Err(Error::terminal(format!("{target} cannot have an owner in another cluster")));
        }
        if self.key.namespace().is_some_and(|ours| target.key.namespace() != Some(ours)) {
            return Err(Error::terminal(format!("{target} cannot have an owner in another namespace")));
        }
        let ours = &self.env.primary().kind;
        let mut owners = body["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
        owners.retain(|other| other["uid"] != *owner.uid);
        owners.push(json!({
            "apiVersion": ours.api_version, "kind": ours.kind, "name": self.key.name(), "uid": owner.uid,
            "controller": true, "blockOwnerDeletion": true,
        }));
        body["metadata"]["ownerReferences"] = owners.into();
        Ok(())
    }

    /// Aims at an object that the run has read. Also returns it as this run last wrote it, if it has.
    pub(super) fn aim_at<K: Resource>(
        &self,
        to: Destination,
        object: &K,
    ) -> Result<(Target, Base, Option<Arc<Entry>>)> {
        let (key, metadata) = (Key::of(object), object.meta());
        let (Some(uid), Some(version)) = (&metadata.uid, &metadata.resource_version) else {
            let problem = format!("{} {key} has no UID or version; pass one that was read", to.kind.kind);
            return Err(Error::terminal(problem));
        };
        Ok(self.aim(to, key, Base { uid: uid.as_str().into(), version: Version::parse(version) }))
    }

    pub(super) fn aim_at_subject(&self, subject: &Entry) -> (Target, Base, Option<Arc<Entry>>) {
        self.aim(self.at_home(self.env.primary().kind.clone()), self.key.clone(), Base::of(subject))
    }

    fn aim(&self, to: Destination, key: Key, read: Base) -> (Target, Base, Option<Arc<Entry>>) {
        let Destination { caches, kind, options, .. } = to;
        let latest = self.superseding(kind.id, &key, &read);
        let base = latest.as_deref().map_or(read, Base::of);
        (Target { caches, kind, options, key, base: Some(base.clone()) }, base, latest)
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
        let answer = self.send(target, &request, body).await?;
        self.record(target, request.guard, answer)
    }

    pub(super) async fn send(
        &self,
        target: &Target,
        request: &Request<'_>,
        body: &(impl Serialize + Sync),
    ) -> Result<Bytes> {
        let Target { caches, kind, key, options, .. } = target;
        let is_create = request.method == Method::POST;
        let path = if is_create { kind.collection_path(key.namespace()) } else { kind.path(key)? };
        let force =
            if request.content_type == APPLY_PATCH && !options.is_unforced { "&force=true" } else { "" };
        let dry_run = if options.is_dry_run { "&dryRun=All" } else { "" };
        let manager = escape(request.manager.unwrap_or(self.field_manager(target)));
        let query = format!("fieldManager={manager}&fieldValidation=Warn{force}{dry_run}");
        let url = format!("{path}{}?{query}", request.subresource);
        self.permit.check()?;
        let answer =
            caches.while_up(caches.rest.send(request.method.clone(), &url, request.content_type, body));
        answer.await.map_err(|mut error| {
            let mut causes = error.status().into_iter().flat_map(|it| &it.details).flat_map(|it| &it.causes);
            if causes.any(|cause| cause.reason == "FieldManagerConflict") {
                // Unlike a stale version, this does not pass by itself.
                error.severity = Severity::Retry;
            }
            error.context(format!("{} {target}", request.doing))
        })
    }

    pub(super) fn field_manager<'a>(&'a self, target: &'a Target) -> &'a str {
        target.options.field_manager.as_deref().unwrap_or(&self.env.name)
    }

    /// Shows the answer to a write in later reads, and expects its echo.
    pub(super) fn record(
        &self,
        target: &Target,
        guard: Guard,
        answer: Bytes,
    ) -> Result<(Written, Arc<Entry>)> {
        let stored = self.whole_entry(&answer)?;
        // A write that changed nothing returns somebody else's version, whose event is no echo.
        let changed = target.base.as_ref() != Some(&Base::of(&stored));
        let stores = self.stores_of(target, &stored.key);
        if is_finally_deleted(&stored) {
            stores.iter().for_each(|store| store.record_delete(&stored.key, &stored.uid, &stored.version));
        } else if changed {
            if guard == Guard::Version {
                self.note_change(target, &stored);
            }
            stores.iter().for_each(|store| store.record_write(&answer));
        }
        Ok((Written::answered(answer, changed), stored))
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

    pub(super) fn stores_of(&self, Target { caches, kind, .. }: &Target, key: &Key) -> Vec<Arc<Store>> {
        let declared = self.env.sources.iter().filter(|source| source.kind == *kind);
        declared
            .filter_map(|source| source.store_for(key))
            .chain(caches.on_demand_stores(kind, key))
            .collect()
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
        (self.kind.id, self.key.clone(), digest((&self.options.field_manager, body)))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.caches.describe(format_args!("{} {}", self.kind.kind, self.key)))
    }
}
