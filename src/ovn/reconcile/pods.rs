//! Ports for each pod, and the reply that tells the CNI plugin about them.

use kube::ResourceExt;
use kubecast_actors::{Cache, Context, Controller, Key, Next, Reconciler, Result, Verb};
use serde_json::json;

use super::{LEASE, name_of, report};
use crate::ovn::api::reply::{self, Form};
use crate::ovn::api::request::Mode;
use crate::ovn::backend::Northbound;
use crate::ovn::plan::need::{Need, Pod};
use crate::ovn::plan::{Blocker, Goal, Ports, Progress};

pub fn pods(northbound: &Northbound, mode: Mode, form: Form) -> Controller<Pods> {
    Controller::new("ovn-pods", Pods { northbound: northbound.clone(), mode, form })
        .cache(Cache::new().trim(Pod::trim))
        .only(move |pod| pod.need(mode) != Need::Nothing)
        .triggered_by(&northbound.triggers.pods)
        .permits::<Pod>([Verb::Get, Verb::Patch])
        .concurrency(64)
        .lease(LEASE)
}

pub struct Pods {
    northbound: Northbound,
    mode: Mode,
    form: Form,
}

impl Reconciler for Pods {
    type Resource = Pod;

    async fn reconcile(&self, pod: &Pod, cx: &mut Context) -> Result<Next> {
        let name = name_of(cx.key());
        let with = |ports| Goal::Pod { name: name.clone(), uid: pod.uid().unwrap_or_default(), ports };
        let (goal, fault) = match pod.need(self.mode) {
            Need::Ports(ports) => (with(ports), None),
            Need::BadReply(invalid) => (with(Ports::Unchanged), Some(Blocker::bad_reply(&invalid))),
            Need::BadRequest(invalid) => (Goal::NoPod(name), Some(Blocker::bad_request(&invalid))),
            Need::Nothing => (Goal::NoPod(name), None),
        };
        if let Some(fault) = fault {
            report(cx, &Progress::Blocked(fault));
        }
        let progress = self.northbound.ensure(cx, goal).await?;
        if let Progress::Reached(interfaces) = &progress
            && !interfaces.is_empty()
        {
            let annotations = json!({reply::ANNOTATION: reply::encode(interfaces, self.form)});
            cx.merge_patch(pod, &json!({"metadata": {"annotations": annotations}})).await?;
        }
        Ok(report(cx, &progress))
    }

    async fn gone(&self, key: &Key, last: Option<&Pod>, cx: &mut Context) -> Result<Next> {
        // Another replica may have wired a pod that our cache has yet to show, so absence there is no proof.
        if last.is_none()
            && cx.fetch::<Pod>(key).await?.is_some_and(|pod| pod.need(self.mode) != Need::Nothing)
        {
            return Ok(Next::Idle);
        }
        self.northbound.ensure(cx, Goal::NoPod(name_of(key))).await?;
        Ok(Next::Idle)
    }
}
