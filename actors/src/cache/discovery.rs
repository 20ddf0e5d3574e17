//! Asks the API server whether it serves a kind, and under which name.
//!
//! Discovery cannot be watched. Watching CRDs instead would need a permission, and would miss aggregated servers.

use std::time::Duration;

use futures::future::BoxFuture;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::core::{ApiResource, GroupVersionKind};

use super::listing::within;
use crate::{
    client::Rest,
    core::{ApiKind, Backoff, Error, Polled, Result, Task, json},
};

const WHILE_MISSING: Backoff = Backoff { first: Duration::from_millis(200), limit: Duration::from_secs(5) };
const WHILE_SERVED: Backoff = Backoff { first: Duration::from_mins(1), limit: Duration::from_mins(1) };
const TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct Discovery {
    rest: Rest,
    pub(crate) wanted: ApiKind,
    /// `None` if it is not served.
    pub(crate) found: Polled<Option<ApiKind>>,
}

impl Discovery {
    pub(super) fn new(rest: Rest, wanted: ApiKind) -> Self {
        Self { rest, wanted, found: Polled::new() }
    }

    async fn look_up(&self) -> Result<Option<ApiKind>> {
        let ApiKind { group, kind, .. } = &self.wanted;
        let list: APIResourceList = match within(TIMEOUT, self.rest.get(&self.wanted.group_path())).await {
            Err(error) if error.has_code(404) => return Ok(None),
            answer => json::decode(&answer?).map_err(Error::msg)?,
        };
        // A subresource can have the kind of its parent.
        let Some(resource) = list.resources.iter().find(|it| it.kind == *kind && !it.name.contains('/'))
        else {
            return Ok(None);
        };
        let name = GroupVersionKind::gvk(group, self.wanted.version(), kind);
        let found =
            ApiKind::new(ApiResource::from_gvk_with_plural(&name, &resource.name), resource.namespaced);
        found.check().map(|()| Some(found))
    }
}

impl Task for Discovery {
    fn run(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let (mut attempts, mut random) = (0_u32, fastrand::Rng::new());
            loop {
                let answer = self.look_up().await.map_err(|error| error.to_string());
                // Like a cache, it keeps what it last knew through an outage.
                if answer.is_ok() || self.found.get().is_err() {
                    self.found.set(answer);
                }
                attempts = attempts.saturating_add(1);
                let pace = if matches!(self.found.get(), Ok(Some(_))) { WHILE_SERVED } else { WHILE_MISSING };
                tokio::time::sleep(pace.delay(attempts, &mut random)).await;
            }
        })
    }

    fn status(&self) -> String {
        match self.found.get() {
            Ok(Some(kind)) => format!("served as {kind}"),
            Ok(None) => "not served".into(),
            Err(why) => why,
        }
    }
}
