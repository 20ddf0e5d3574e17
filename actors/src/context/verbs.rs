//! Create, patch and delete.

use http::Method;
use kube::Resource;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Context,
    write::{Base, Destination, Guard, Owner, Request, Target},
    written::Written,
};
use crate::{
    client::{JSON, JSON_PATCH, MERGE_PATCH},
    core::{Error, Object, Result, json},
};

impl Context {
    /// Creates `object`, failing with a conflict if its name is taken. Its namespace defaults as in
    /// [`get`](Self::get). With a `generateName`, the result has the name that the server made.
    ///
    /// It also serves for kinds that store nothing, whose answer is in the result:
    ///
    /// ```
    /// # use k8s_openapi::api::authorization::v1::SubjectAccessReview;
    /// # use kubecast_actors::{Context, Result};
    /// async fn is_allowed(question: &SubjectAccessReview, cx: &Context) -> Result<bool> {
    ///     let answer: SubjectAccessReview = cx.create(question).await?.object()?;
    ///     Ok(answer.status.is_some_and(|status| status.allowed))
    /// }
    /// ```
    pub async fn create<K: Object>(&self, object: &K) -> Result<Written> {
        self.create_at(self.destination::<K>(), object, Owner::None).await
    }

    /// Like [`create`](Self::create), for a child that this run's object controls.
    ///
    /// If the answer to a create is lost, its retry with a `generateName` makes a second child. Where that matters, give
    /// the child a name that follows from its purpose.
    pub async fn create_owned<K: Object>(&self, child: &K) -> Result<Written> {
        self.create_at(self.destination::<K>(), child, Owner::Subject).await
    }

    /// Sends a JSON merge patch to `object`, provided that nobody else has changed it since it was read. Unlike
    /// [`apply`](Self::apply), a patch can remove other managers' fields.
    pub async fn merge_patch<K: Object>(
        &self,
        object: &K,
        patch: &(impl Serialize + Sync),
    ) -> Result<Written> {
        self.merge_patch_at(self.destination::<K>(), object, serde_json::to_value(patch)?).await
    }

    /// Like [`merge_patch`](Self::merge_patch), with an array of RFC 6902 operations.
    pub async fn json_patch<K: Object>(
        &self,
        object: &K,
        operations: &(impl Serialize + Sync),
    ) -> Result<Written> {
        self.json_patch_at(self.destination::<K>(), object, serde_json::to_value(operations)?).await
    }

    /// Deletes `object`, provided that nobody else has changed it since it was read. Its children go in the
    /// background. An object that is already gone, or going, is no error.
    pub async fn delete<K: Object>(&self, object: &K) -> Result<()> {
        self.delete_at(self.destination::<K>(), object).await
    }

    pub(super) async fn create_at<K: Resource + Serialize>(
        &self,
        to: Destination,
        object: &K,
        owner: Owner,
    ) -> Result<Written> {
        let (target, body) = self.manifest(to, object, owner)?;
        let request = Request { method: Method::POST, ..Request::patch("creating", JSON) };
        let answer = self.send(&target, &request, &body).await?;
        if target.options.is_dry_run
            || json::read::<String>(&answer, ["metadata", "resourceVersion"]).is_empty()
        {
            return Ok(Written::answered(answer, false));
        }
        let (written, stored) = self.record(&target, Guard::Version, answer)?;
        self.want(target.kind.id, &stored.key);
        Ok(written)
    }

    pub(super) async fn merge_patch_at<K: Resource + Serialize + 'static>(
        &self,
        to: Destination,
        object: &K,
        patch: Value,
    ) -> Result<Written> {
        if !patch.is_object() || patch.get("metadata").is_some_and(|metadata| !metadata.is_object()) {
            return Err(Error::terminal("a merge patch, and its metadata, must be JSON objects"));
        }
        self.patch(to, object, MERGE_PATCH, patch, Base::guard).await
    }

    pub(super) async fn json_patch_at<K: Resource + Serialize + 'static>(
        &self,
        to: Destination,
        object: &K,
        patch: Value,
    ) -> Result<Written> {
        if !patch.is_array() {
            return Err(Error::terminal("a JSON patch must be an array of operations"));
        }
        self.patch(to, object, JSON_PATCH, patch, |base, patch| {
            // `replace`, because a failed `test` is a 422 where a stale version is a conflict.
            let set = |path: &str, value: String| json!({"op": "replace", "path": path, "value": value});
            let uid = set("/metadata/uid", base.uid.to_string());
            let guards = [uid, set("/metadata/resourceVersion", base.version.to_string())];
            patch.as_array_mut().into_iter().for_each(|operations| operations.extend(guards.clone()));
        })
        .await
    }

    pub(super) async fn delete_at<K: Resource>(&self, to: Destination, object: &K) -> Result<()> {
        if object.meta().deletion_timestamp.is_some() {
            return Ok(());
        }
        let (target, base, _) = self.aim_at(to, object)?;
        let Target { caches, kind, key, options, .. } = &target;
        let mut body = json!({
            "propagationPolicy": "Background",
            "preconditions": {"uid": base.uid, "resourceVersion": base.version.to_string()},
        });
        if options.is_dry_run {
            body["dryRun"] = json!(["All"]);
        }
        self.permit.check()?;
        let answer = caches.while_up(caches.rest.send(Method::DELETE, &kind.path(key)?, JSON, &body)).await;
        let stores = self.stores_of(&target, key);
        match answer {
            Err(error) if !error.has_code(404) => return Err(error.context(format!("deleting {target}"))),
            _ if options.is_dry_run => {}
            // Finalizers or a grace period keep it for now.
            Ok(answer) if json::find(&answer, ["metadata", "deletionTimestamp"]).is_some() => {
                stores.iter().for_each(|store| store.record_write(&answer));
            }
            _ => stores.iter().for_each(|store| store.record_delete(key, &base.uid, &base.version)),
        }
        Ok(())
    }

    async fn patch<K: Resource + Serialize + 'static>(
        &self,
        to: Destination,
        object: &K,
        content_type: &str,
        mut patch: Value,
        guard: impl FnOnce(&Base, &mut Value),
    ) -> Result<Written> {
        let (target, base, latest) = self.aim_at(to, object)?;
        self.want(target.kind.id, &target.key);
        let (sent, request) = (target.sent(&patch), Request::patch("patching", content_type));
        // Only a merge patch is sure to do nothing the second time.
        let last_applied = self.last_applied(&sent).filter(|_| content_type == MERGE_PATCH);
        if last_applied.is_some_and(|last| last.version == base.digest()) {
            let (entry, view) = self.as_known(object, latest)?;
            return Ok(Written::skipped(&entry, view));
        }
        guard(&base, &mut patch);
        if target.options.is_dry_run {
            return Ok(Written::answered(self.send(&target, &request, &patch).await?, false));
        }
        let (written, stored) = self.write(&target, request, &patch).await?;
        self.watch_for_fight(&target, &sent, last_applied, &written);
        self.remember_applied(sent, &stored, None);
        Ok(written)
    }
}
