//! `/healthz` and `/readyz`.

use std::{sync::Arc, time::Duration};

use axum::{Router, extract::State, routing::get};
use futures::future::join_all;
use http::StatusCode;

use super::Overview;
use crate::{
    cache::{Availability, Source, Store},
    core::{Role, Task, contain},
    tree::{ChildBody, Message},
};

/// A kind actor never waits for anything, so one that takes this long to answer is wedged.
const LIVENESS_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn health_routes(overview: &Arc<Overview>) -> Router {
    let routes = Router::new().route("/healthz", get(healthz)).route("/readyz", get(readyz));
    routes.with_state(Arc::clone(overview))
}

async fn healthz(State(overview): State<Arc<Overview>>) -> (StatusCode, &'static str) {
    let controllers = overview.all_controllers();
    let answers = join_all(controllers.iter().map(|controller| controller.ask(Message::Report)));
    match tokio::time::timeout(LIVENESS_TIMEOUT, answers).await {
        Ok(_) => (StatusCode::OK, "ok\n"),
        Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "a controller does not answer\n"),
    }
}

async fn readyz(State(overview): State<Arc<Overview>>) -> (StatusCode, String) {
    let (code, mut body) = match overview.unready() {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")),
    };
    for child in
        overview.children().iter().filter(|child| !matches!(child.role, Role::Server | Role::Runtime))
    {
        let status = match &child.body {
            ChildBody::Kind(controller) => {
                controller.env().parked().map_or("synced".into(), |why| format!("parked: {why}"))
            }
            ChildBody::Task(task) => task.status(),
        };
        body += &format!("{} {}: {status}\n", child.role.as_str(), child.name);
    }
    (code, body)
}

impl Overview {
    fn unready(&self) -> Option<String> {
        let failed_check = self.readiness_checks.iter().find_map(|(name, check)| {
            let error = contain(|| check().map_err(|error| error.to_string())).flatten().err()?;
            Some(format!("{name}: {error}"))
        });
        let unbound = self.webhooks.iter().find(|server| server.address().is_none());
        let unbound = unbound.map(|server| format!("webhook: {}", server.status()));
        failed_check.or(unbound).or_else(|| self.unready_cache())
    }

    /// Whether the store may be waiting for this very pod to be ready, so that its conversion webhook can be reached.
    fn awaits_conversion(&self, store: &Store) -> bool {
        self.converted.contains(&store.scope.kind.id)
            && !matches!(store.availability(), Availability::Missing | Availability::Forbidden(_))
    }

    fn unready_cache(&self) -> Option<String> {
        let awaited =
            |source: &Source| source.awaited().into_iter().filter(|store| !self.awaits_conversion(store));
        let sources = self.controllers.iter().flat_map(|controller| &controller.env().sources);
        let mut stores = sources
            .chain(&self.readers)
            .flat_map(|source| awaited(source).map(|store| (store, source.optional)));
        let unanswered = stores.find_map(|(store, optional)| {
            let health = store.health();
            match (health.availability, health.failure) {
                (loading @ Availability::Loading, _) => Some(format!("{}: {loading}", store.scope)),
                _ if optional => None,
                (failing @ Availability::Failing(_), _) => Some(format!("{}: {failing}", store.scope)),
                (Availability::Synced, Some((since, error))) if since.elapsed() > self.stall_timeout => {
                    Some(format!("the watch of {} keeps failing: {error}", store.scope))
                }
                _ => None,
            }
        });
        let unreadable = self.readers.iter().filter(|source| !source.optional).find_map(|source| {
            awaited(source).find_map(|store| Some(source.is_readable(&store).err()?.to_string()))
        });
        let parked =
            self.controllers.iter().map(|it| it.env().parked_unless(|store| self.awaits_conversion(store)));
        // Some controller must be able to run.
        unanswered.or(unreadable).or_else(|| parked.collect::<Option<Vec<_>>>()?.pop())
    }
}
