//! One reconcile with no server.

use k8s_openapi::api::core::v1::ConfigMap;
use kubecast_actors::{Controller, Key, Next, testing::Rehearsal};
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
