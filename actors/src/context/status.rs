//! Status, written only when it changes.

use std::{any::TypeId, sync::Arc, time::Duration};

use kube::Resource;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::{
    Context,
    compare::{self, TRANSITION_TIME, each_condition, keep_transition_times},
    rebase::{Operations, Spec},
    write::{Base, Destination, Guard, Request, Target},
    written::{Written, view_of},
};
use crate::{
    cache::Entry,
    client::MERGE_PATCH,
    core::{Backoff, Error, KindId, Object, Result, Severity, digest, json},
};

const RECORD_RETRY: Backoff = Backoff { first: Duration::from_millis(100), limit: Duration::from_secs(2) };

/// An object's status as this run has seen or written it.
pub(super) struct StatusView {
    target: Target,
    base: Base,
    spec: Spec,
    pub(super) status: Value,
    /// The result of a write that is not needed.
    unchanged: Written,
}

impl StatusView {
    fn request(&self, patch: &Value) -> (Request<'static>, Value) {
        let mut body = json!({"status": patch});
        self.base.guard(&mut body);
        (Request { subresource: "/status", ..Request::patch("writing the status of", MERGE_PATCH) }, body)
    }
}

/// The status that a run has put on top of other people's changes. The run has not seen those, so its later writes
/// are still based on the old version.
pub(super) struct Rebased {
    kind: KindId,
    base: Base,
    status: Value,
}

impl Context {
    /// Makes `status` the status of this run's object, sending only what differs.
    ///
    /// Fields and map entries that `S` could hold and `status` lacks are removed. Fields that `S` does not have
    /// are left alone, so two controllers can share a status; a `serde_json::Value` has them all. A field that the
    /// CRD prunes is logged, and causes no repeated writes.
    ///
    /// In `conditions`, each one keeps its stored `lastTransitionTime` until its `status` flips. Those that `status`
    /// lacks are gone by the end of the run, unless the run sets them with [`set_condition`](Self::set_condition).
    ///
    /// Other changes to the object cause no conflict, provided that its UID, its generation and the fields to be
    /// written are as the run saw them. If the kind has no generation, `spec` and `data` count. The comparison
    /// is with the cached object, so a trimmed view must keep the status and the generation.
    pub async fn set_status<S: Serialize + DeserializeOwned + Sync>(&self, status: &S) -> Result<Written> {
        let (view, mut wanted) = (self.subject_status()?, without_nulls(status)?);
        let known = as_seen_by::<S>(&view.status);
        self.keep_left_out_conditions(&view, &known, &mut wanted);
        self.write_status(view, known, wanted).await
    }

    /// Like [`set_status`](Self::set_status), on another object that this run has read.
    pub async fn set_status_of<K: Object, S: Serialize + DeserializeOwned + Sync>(
        &self,
        object: &K,
        status: &S,
    ) -> Result<Written> {
        self.set_status_at(self.destination::<K>(), object, status).await
    }

    pub(super) async fn set_status_at<K: Resource + Serialize + 'static, S: Serialize + DeserializeOwned>(
        &self,
        to: Destination,
        object: &K,
        status: &S,
    ) -> Result<Written> {
        let (target, base, latest) = self.aim_at(to, object)?;
        let (entry, read_as) = self.as_known(object, latest)?;
        let view = self.view(target, base, &entry, read_as);
        let known = as_seen_by::<S>(&view.status);
        self.write_status(view, known, serde_json::to_value(status)?).await
    }

    /// Records something that has happened and must not be forgotten, such as the ID of a thing that the run has
    /// made outside the cluster. Each member of `fields` replaces the member of that name in the status.
    ///
    /// Unlike [`set_status`](Self::set_status), this succeeds whatever has changed meanwhile, the spec included, as long
    /// as the object has the same UID. While the API server is away it keeps trying, until the run times out or its Lease runs out. It
    /// fails if the CRD does not keep a field. A later `set_status` must carry the fields, or use a type without them.
    ///
    /// A crash can still fall between the work and its record. So also give the other system the object's UID, as an
    /// idempotency key or a tag, and look for that before you create.
    ///
    /// ```
    /// # use kubecast_actors::{Context, Result};
    /// # async fn create_volume(idempotency_key: &str) -> Result<String> { Ok(String::new()) }
    /// # async fn step(uid: &str, recorded: Option<String>, cx: &Context) -> Result<()> {
    /// if recorded.is_none() {
    ///     let id = create_volume(uid).await?;
    ///     cx.record_status(&serde_json::json!({"volumeId": id})).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn record_status(&self, fields: &(impl Serialize + Sync)) -> Result<Written> {
        let (view, wanted) = (self.subject_status()?, without_nulls(fields)?);
        let fields = wanted.as_object().ok_or_else(|| Error::terminal("a record must be a JSON object"))?;
        let known: Map<_, _> = fields.keys().map(|name| (name.clone(), view.status[name].clone())).collect();
        let Some(patch) = compare::merge_patch(&view.status, &known.into(), &wanted) else {
            return Ok(view.unchanged);
        };
        let into_status = || {
            let mut operations = Operations::on(&view.base.uid);
            fields.iter().for_each(|(name, value)| operations.set("/status", name, value));
            operations
        };
        let mut as_status = Operations::on(&view.base.uid);
        as_status.change("/status", &Value::Null, &wanted);
        // The third is for a status that somebody creates between the first two.
        let fallbacks = [into_status(), as_status, into_status()];

        let mut failures = 0;
        let (written, stored, _) = loop {
            match self.send_status(&view, &patch, &fallbacks).await {
                Err(error) if may_pass(&error) => {
                    failures += 1;
                    if failures == 1 {
                        tracing::warn!("{error}; trying again, so that the record is not lost");
                    }
                    let delay = RECORD_RETRY.delay(failures, &mut fastrand::Rng::new());
                    tokio::time::sleep(delay.max(error.asked_to_wait())).await;
                }
                result => break result?,
            }
        };
        let kept = status_of(&stored);
        match fields.iter().find(|(name, value)| compare::footprint(value, &kept[name]).is_none()) {
            Some((name, _)) => {
                Err(Error::terminal(format!("the API server does not keep status.{name}; add it to the CRD")))
            }
            None => Ok(written),
        }
    }

    pub(super) fn subject_status(&self) -> Result<StatusView> {
        let subject =
            self.subject.as_ref().ok_or_else(|| Error::terminal("an object that is gone has no status"))?;
        let (target, base, latest) = self.aim_at_subject(subject);
        Ok(match latest {
            Some(latest) => self.view(target, base, &latest, None),
            None => self.view(target, base, subject, view_of(&self.env.primary().projection)),
        })
    }

    fn view(&self, target: Target, base: Base, entry: &Arc<Entry>, read_as: Option<TypeId>) -> StatusView {
        let rebased = self.rebased.lock();
        let written = rebased.iter().rfind(|it| it.kind == target.kind.id && it.base == base);
        let status = written.map_or_else(|| status_of(entry), |it| it.status.clone());
        StatusView {
            status,
            target,
            base,
            spec: Spec::of(&entry.json),
            unchanged: Written::skipped(entry, read_as),
        }
    }

    /// Of the view's status, only the `known` part may be removed.
    pub(super) async fn write_status(
        &self,
        view: StatusView,
        known: Value,
        mut wanted: Value,
    ) -> Result<Written> {
        json::drop_nulls(&mut wanted);
        let mut timeless = wanted.clone();
        each_condition(&mut timeless).for_each(|condition| drop(condition.remove(TRANSITION_TIME)));
        keep_transition_times(&mut wanted, &view.status);
        // A field that the server prunes would differ for ever, so compare with what our last write left too.
        let sent = view.target.sent(("status", timeless));
        let last_applied = self.last_applied(&sent);
        let as_left = last_applied.is_some_and(|last| {
            last.version == view.base.digest()
                || last.contents == Some(digest((&view.base.uid, &view.status)))
        });
        let Some(patch) = compare::merge_patch(&view.status, &known, &wanted).filter(|_| !as_left) else {
            return Ok(view.unchanged);
        };
        if view.target.options.is_dry_run {
            let (request, body) = view.request(&patch);
            return Ok(Written::answered(self.send(&view.target, &request, &body).await?, false));
        }
        let mut fallback = Operations::on(&view.base.uid);
        fallback.test_spec(&view.spec);
        fallback.change("/status", &view.status, &patch);
        let (written, stored, guard) = self.send_status(&view, &patch, &[fallback]).await?;
        self.watch_for_fight(&view.target, &sent, last_applied, &written);
        // After a rebase, the status can hold somebody's change to a field of ours, which the next run must undo.
        if guard == Guard::Version {
            self.remember_applied(sent, &stored, Some(digest((&stored.uid, status_of(&stored)))));
        }
        Ok(written)
    }

    async fn send_status(
        &self,
        view: &StatusView,
        patch: &Value,
        fallbacks: &[Operations],
    ) -> Result<(Written, Arc<Entry>, Guard)> {
        let (request, body) = view.request(patch);
        let (written, stored, guard) = self.write_or_rebase(&view.target, request, &body, fallbacks).await?;
        if guard == Guard::Tests {
            let (mut status, stored) =
                (view.status.as_object().cloned().unwrap_or_default(), status_of(&stored));
            for name in patch.as_object().into_iter().flat_map(Map::keys) {
                status.remove(name);
                status.extend(stored.get(name).map(|value| (name.clone(), value.clone())));
            }
            let (kind, base) = (view.target.kind.id, view.base.clone());
            self.rebased.lock().push(Rebased { kind, base, status: status.into() });
        }
        Ok((written, stored, guard))
    }
}

/// Whether the same request may well succeed in a moment.
fn may_pass(error: &Error) -> bool {
    error
        .status()
        .map_or(error.severity == Severity::Retry, |status| matches!(status.code, 401 | 429 | 500..))
}

fn without_nulls(value: &impl Serialize) -> Result<Value> {
    let mut value = serde_json::to_value(value)?;
    json::drop_nulls(&mut value);
    Ok(value)
}

fn status_of(entry: &Entry) -> Value {
    json::read(&entry.json, ["status"])
}

/// The part of `stored` that `S` has fields for. If it does not fit `S`, which it may when another writer
/// came first, nothing in it is known to be ours.
fn as_seen_by<S: Serialize + DeserializeOwned>(stored: &Value) -> Value {
    S::deserialize(stored).ok().and_then(|known| without_nulls(&known).ok()).unwrap_or_default()
}
