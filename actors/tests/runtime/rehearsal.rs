//! One reconcile with no server.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::GroupVersionKind;
use kubecast_actors::{Cleanup, Context, Controller, Key, Next, Reconciler, Result, testing::Rehearsal};
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn a_rehearsal_returns_the_writes_and_shows_them_to_later_reads() {
    let body: Body = body!(|widget, cx, _| {
        let template = cx.get::<ConfigMap>("template")?.unwrap();
        cx.apply_owned(&config_map("copy", json!(template.data))).await?;
        cx.delete(&*template).await?;
        cx.inform("Copied", cx.list::<ConfigMap>().complete()?.len());
        cx.set_status(&json!({"size": widget.spec.size})).await?;
        return Ok(Next::Again);
    });
    let (mut widget, mut template) = (
        Widget::new("a", WidgetSpec { size: 3, ..Default::default() }),
        config_map("template", json!({"k": "v"})),
    );
    (widget.metadata.namespace, template.metadata.namespace) = (Some("n".into()), Some("n".into()));
    let controller = Controller::new("rehearsed", Script(Probe::new(), body)).owns::<ConfigMap>();

    let run = Rehearsal::new(controller).given(&widget).given(&template).run(&Key::of(&widget)).await;
    assert_eq!((run.result.unwrap(), run.events), (Next::Again, vec![("Copied".into(), "1".into())]));
    let writes: Vec<_> = run.writes.iter().map(|write| format!("{} {}", write.method, write.path)).collect();
    let expected = [
        "PATCH /api/v1/namespaces/n/configmaps/copy",
        "DELETE /api/v1/namespaces/n/configmaps/template",
        "PATCH /apis/test.example.com/v1/namespaces/n/widgets/a/status",
    ];
    assert_eq!(writes, expected);
    assert_eq!(
        (&run.writes[0].body["data"], &run.writes[2].body["status"]),
        (&json!({"k": "v"}), &json!({"size": 3}))
    );
}

fn widget() -> Widget {
    let mut widget = Widget::new("a", WidgetSpec::default());
    widget.metadata.namespace = Some("n".into());
    widget
}

#[tokio::test]
async fn a_generated_name_is_returned_and_shows_in_later_reads() {
    let body: Body = body!(|_, cx, _| {
        let mut child = ConfigMap::default();
        child.metadata.generate_name = Some("job-".into());
        for _ in 0..2 {
            cx.inform("Made", cx.create_owned(&child).await?.key());
        }
        cx.inform("Owned", cx.owned::<ConfigMap>().complete()?.len());
    });
    let controller = Controller::new("generates", Script(Probe::new(), body)).owns::<ConfigMap>();
    let run = Rehearsal::new(controller).given(&widget()).run(&Key::of(&widget())).await;
    let notes: Vec<_> = run.events.iter().map(|(_, note)| note).collect();
    assert_eq!(notes, ["n/job-00001", "n/job-00002", "2"]);
}

#[tokio::test]
async fn a_dynamic_kind_is_served_from_what_is_given() {
    let body: Body = body!(|_, cx, _| {
        let maps = cx.kind(&GroupVersionKind::gvk("", "v1", "ConfigMap")).await?.unwrap();
        cx.inform("Read", &maps.get("template").await?.unwrap().data["data"]);
        assert!(cx.kind(&GroupVersionKind::gvk("", "v1", "Secret")).await?.is_none());
    });
    let mut template = config_map("template", json!({"k": "v"}));
    template.metadata.namespace = Some("n".into());
    let rehearsal = Rehearsal::new(Controller::new("dynamic", Script(Probe::new(), body)));
    let run = rehearsal.given(&widget()).given(&template).run(&Key::of(&widget())).await;
    assert_eq!((run.result.unwrap(), &*run.events[0].1), (Next::Idle, r#"{"k":"v"}"#));
}

struct Forgetful;

impl Reconciler for Forgetful {
    type Resource = Widget;

    async fn reconcile(&self, _: &Widget, _: &mut Context) -> Result<Next> {
        Ok(Next::Idle)
    }

    async fn finalize(&self, _: &Widget, _: &mut Context) -> Result<Cleanup> {
        Ok(Cleanup::Done)
    }
}

#[tokio::test]
async fn a_finalize_without_a_finalizer_fails_the_rehearsal_of_a_deletion() {
    let (mut deleted, key) = (widget(), Key::of(&widget()));
    deleted.metadata.deletion_timestamp =
        Some(serde_json::from_value(json!("2020-01-01T00:00:00Z")).unwrap());
    let run = Rehearsal::new(Controller::new("forgetful", Forgetful)).given(&deleted).run(&key).await;
    assert!(run.result.unwrap_err().to_string().contains("no FINALIZER"));
    let without_either = Controller::new("plain", Script(Probe::new(), NOTE_RUNS));
    assert!(Rehearsal::new(without_either).given(&deleted).run(&key).await.result.is_ok());
}

#[tokio::test]
async fn a_finalize_without_a_finalizer_is_logged_at_the_start() {
    let world = World::new("forgetful").await;
    let _plain = world.start(world.controller(NOTE_RUNS)).await;
    assert!(!log().contains("no FINALIZER"));
    let _forgetful = world.start(Controller::new("forgetful", Forgetful).cache(world.here::<Widget>())).await;
    assert!(log().lines().any(|line| line.contains("ERROR") && line.contains("no FINALIZER")), "{}", log());
}
