//! `/debug/tree` and `/debug/why`.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering},
};

use axum::{
    Json, Router,
    extract::{Query, State},
    response::{IntoResponse, Response},
    routing::get,
};
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::Overview;
use crate::tree::{ChildBody, KindReport, Message, ObjectReport};

pub(crate) fn debug_routes(overview: &Arc<Overview>) -> Router {
    let routes = Router::new().route("/debug/tree", get(tree)).route("/debug/why", get(why));
    routes.with_state(Arc::clone(overview))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Question {
    output: Output,
    kind: String,
    name: String,
    namespace: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Output {
    #[default]
    Text,
    Json,
}

#[derive(Serialize)]
struct Branch {
    role: &'static str,
    name: String,
    status: String,
    restarts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    controller: Option<KindReport>,
}

async fn tree(State(overview): State<Arc<Overview>>, Query(question): Query<Question>) -> Response {
    let mut branches = Vec::new();
    for child in overview.children().iter() {
        let (status, controller) = match &child.body {
            ChildBody::Task(task) => (task.status(), None),
            ChildBody::Kind(controller) => {
                let report = controller.ask(Message::Report).await;
                (report.as_ref().map_or("restarting".into(), |report| report.state.clone()), report)
            }
        };
        let restarts = child.restarts.load(Ordering::Relaxed);
        let (role, name) = (child.role.as_str(), child.name.clone());
        branches.push(Branch { role, name, status, restarts, controller });
    }
    match question.output {
        Output::Json => Json(branches).into_response(),
        Output::Text => draw_tree(&branches).into_response(),
    }
}

fn draw_tree(branches: &[Branch]) -> String {
    let joint = |index: usize, count: usize| {
        if index + 1 == count { ("└── ", "    ") } else { ("├── ", "│   ") }
    };
    let mut text = "root\n".to_owned();
    for (index, Branch { role, name, status, restarts, controller }) in branches.iter().enumerate() {
        let (twig, indent) = joint(index, branches.len());
        text += &format!("{twig}{role} {name}: {status}");
        if let Some(KindReport { kind, objects, actors, queued, .. }) = controller {
            text += &format!(" ({kind}: {objects} known, {actors} with an actor, {queued} queued)");
        }
        text += &if *restarts > 0 { format!(" [restarts: {restarts}]\n") } else { "\n".into() };
        let running = controller.as_ref().map_or(&[][..], |controller| &controller.running);
        for (index, run) in running.iter().enumerate() {
            let twig = joint(index, running.len()).0;
            text += &format!("{indent}{twig}{}: running for {}\n", run.object, span(run.seconds));
        }
    }
    text
}

async fn why(State(overview): State<Arc<Overview>>, Query(question): Query<Question>) -> Response {
    let Question { output, kind, name, namespace } = question;
    let controllers = overview.all_controllers();
    let (serving, others): (Vec<_>, Vec<_>) =
        controllers.iter().partition(|it| it.env().primary().kind.answers_to(&kind));
    if serving.is_empty() {
        let kinds = BTreeSet::from_iter(others.iter().map(|it| &*it.env().primary().kind.kind));
        let kinds = Vec::from_iter(kinds);
        let message = format!("no controller here serves {kind:?}; the kinds are {}\n", kinds.join(", "));
        return (StatusCode::NOT_FOUND, message).into_response();
    }
    let mut reports = Vec::new();
    for controller in serving {
        let namespace = namespace.clone().filter(|_| controller.env().primary().kind.namespaced);
        let answer = controller.ask(|reply| Message::Explain(namespace, name.clone(), reply)).await;
        reports.extend(answer.into_iter().flatten());
    }
    if reports.is_empty() {
        let message = format!(
            "this replica is not running {kind} {name:?}: it does not exist, its controller is parked or ignores \
             it, or another replica has it\n"
        );
        return (StatusCode::NOT_FOUND, message).into_response();
    }
    reports.sort_by(|a, b| (&a.object, &a.controller).cmp(&(&b.object, &b.controller)));
    match output {
        Output::Json => Json(reports).into_response(),
        Output::Text => reports.iter().map(describe).collect::<Vec<_>>().join("\n").into_response(),
    }
}

fn describe(report: &ObjectReport) -> String {
    let ObjectReport { controller, kind, object, state, runs, failures, .. } = report;
    let last_run = report.last_run.as_ref().map_or("none yet".into(), |run| {
        let origin = run.origin.as_ref().map(|origin| format!(" ({origin})")).unwrap_or_default();
        format!("{} ago, cause: {}{origin}", span(run.seconds_ago), run.causes.join(", "))
    });
    let error =
        report.last_error.as_ref().map_or("none".into(), |error| format!("{error} ({failures} in a row)"));
    let timer = report.next_timer.as_ref();
    let timer = timer.map_or("none".into(), |it| format!("{} in {}", it.cause, span(it.in_seconds)));
    format!(
        "{kind} {object}, controller {controller}\n  state:       {state}, after {runs} run(s)\n  \
         last run:    {last_run}\n  last error:  {error}\n  next timer:  {timer}\n"
    )
}

fn span(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.1}s"),
        ..7200.0 => format!("{:.0}m", seconds / 60.0),
        _ => format!("{:.1}h", seconds / 3600.0),
    }
}
