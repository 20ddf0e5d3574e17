//! The controller's finalizer: putting it on, taking it off, and finding objects that left the cache with it.
//!
//! Two copies of a controller can split a kind by labels and share a finalizer. Each may release only what it held
//! itself. So the finalizer is added under a field manager that names the selector, which the server then records.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{
    Context, Environment,
    rebase::{Operations, Spec},
    write::Request,
};
use crate::{
    cache::{Entry, Projection, Scope, list},
    client::MERGE_PATCH,
    core::{Backoff, Key, Result, json, stable_hash},
    queue::{Cause, Priority, Wake},
};

const FINALIZERS: &str = "/metadata/finalizers";
const LIST_TIMEOUT: Duration = Duration::from_secs(90);
const RETRY: Backoff = Backoff { first: Duration::from_secs(1), limit: Duration::from_mins(5) };

impl Context {
    pub(crate) async fn add_finalizer(&self, object: &Entry, finalizer: &str) -> Result<()> {
        let before = object.finalizers();
        let after = [&before[..], &[finalizer.to_owned()]].concat();
        let mut operations = Operations::on(&object.uid);
        operations.test("/metadata/deletionTimestamp", &Value::Null);
        operations.change(FINALIZERS, &json::read(&object.json, ["metadata", "finalizers"]), &json!(after));
        self.set_finalizers(object, &after, operations).await
    }

    /// An object that is gone already is no error.
    pub(crate) async fn remove_finalizer(&self, object: &Entry, finalizer: &str) -> Result<()> {
        // The run may itself have edited the object.
        let written = self.as_last_written(object);
        let latest = written.as_deref().unwrap_or(object);
        let (mut finalizers, mut operations) = (latest.finalizers(), Operations::on(&object.uid));
        // A spec that the clean-up has not seen may name more to clean up.
        operations.test_spec(&Spec::of(&latest.json));
        for (index, _) in finalizers.iter().enumerate().rev().filter(|(_, it)| *it == finalizer) {
            operations.change(&format!("{FINALIZERS}/{index}"), &json!(finalizer), &Value::Null);
        }
        finalizers.retain(|it| it != finalizer);
        match self.set_finalizers(object, &finalizers, operations).await {
            Err(error) if error.has_code(404) => Ok(()),
            result => result,
        }
    }

    async fn set_finalizers(
        &self,
        object: &Entry,
        finalizers: &[String],
        operations: Operations,
    ) -> Result<()> {
        let (target, base, _) = self.aim_at_subject(object);
        let mut body = json!({"metadata": {"finalizers": finalizers}});
        base.guard(&mut body);
        let manager = self.env.finalizer_manager();
        let request = Request { manager: manager.as_deref(), ..Request::patch("patching", MERGE_PATCH) };
        self.write_or_rebase(&target, request, &body, &[operations]).await.map(drop)
    }

    /// The run's object as it is now, if it has left the cache's selector while this controller held it.
    pub(crate) async fn held_outside_cache(&self) -> Result<Option<Arc<Entry>>> {
        let (Some(finalizer), Some(store)) = (self.env.finalizer, &self.subject_store) else {
            return Ok(None);
        };
        if !store.scope.can_be_left() {
            return Ok(None);
        }
        let seen_leaving = {
            let state = self.state.lock();
            state.departed.as_ref().map(|departed| departed.uid.clone()).or(state.held_outside.clone())
        };
        let mut found = None;
        // A list, because the controller may have no permission to get.
        let named = Scope::of_one(store.scope.kind.clone(), &self.key);
        list(&self.env.rest, &named, &store.projection, LIST_TIMEOUT, "", |object| {
            let entry = store.projection.entry(object)?;
            let is_ours = seen_leaving.as_ref() == Some(&entry.uid) || self.env.added_finalizer(object);
            if is_ours && !store.scope.selects(object) && entry.finalizers().iter().any(|it| it == finalizer)
            {
                found = Some(Arc::new(entry));
            }
            Ok(())
        })
        .await?;
        self.state.lock().held_outside = found.as_ref().map(|entry| entry.uid.clone());
        Ok(found)
    }
}

impl Environment {
    /// `None` if objects cannot leave the cache with a finalizer of ours.
    fn finalizer_manager(&self) -> Option<String> {
        let scope = &self.primary().scope;
        let name = || format!("{}-{:016x}", self.name, stable_hash(&scope.selectors()));
        (self.finalizer.is_some() && scope.can_be_left()).then(name)
    }

    /// Whether the server says that this controller, with this selector, put the finalizer on `object`.
    fn added_finalizer(&self, object: &[u8]) -> bool {
        let (manager, field) = (self.finalizer_manager(), format!("v:{}", json!(self.finalizer)));
        let managers: Vec<Value> = json::read(object, ["metadata", "managedFields"]);
        managers.iter().any(|it| {
            it["manager"] == json!(manager)
                && it["fieldsV1"]["f:metadata"]["f:finalizers"].get(&field).is_some()
        })
    }

    /// Wakes the objects that left the cache's selector with our finalizer while no replica was running them.
    pub(crate) async fn wake_held_outside_cache(self: Arc<Self>) {
        if self.finalizer_manager().is_none() {
            return;
        }
        for failures in 1.. {
            match self.list_held_outside_cache().await {
                Ok(keys) => return self.inbox.wake(keys, Wake::new(Cause::Startup, Priority::Backlog)),
                Err(error) => {
                    tracing::warn!(
                        controller = &*self.name,
                        "cannot look for objects that left the selector: {error}"
                    );
                }
            }
            tokio::time::sleep(RETRY.delay(failures, &mut fastrand::Rng::new())).await;
        }
    }

    async fn list_held_outside_cache(&self) -> Result<Vec<Key>> {
        let (mut keys, metadata) = (Vec::new(), Projection::metadata());
        for store in self.primary().stores() {
            list(&self.rest, &store.scope.widened(), &metadata, LIST_TIMEOUT, "", |object| {
                let key = metadata.entry(object)?.key;
                keys.extend((store.get(&key).is_none() && self.added_finalizer(object)).then_some(key));
                Ok(())
            })
            .await?;
        }
        Ok(keys)
    }
}
