//! Tells of upstream's programs on this node, since they can drop what our rules allow.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::core::ObjectMeta;
use kubecast_actors::{Context, Controller, Next, Result, Single, Singleton, Trigger};

use crate::firewall::{api::upstream_note, kernel::Pins};

/// They are looked for less often while there are none, which is nearly always.
const PERIODS: [Duration; 2] = [Duration::from_secs(10), Duration::from_mins(5)];

pub struct Lookout {
    pub node: String,
    pub pins: Pins,
    pub status_changed: Trigger,
}

#[derive(Default)]
struct Seen(Vec<String>);

impl Lookout {
    pub fn controller(self) -> Controller<Single<Self>> {
        Controller::singleton("firewall-upstream", self)
    }
}

impl Singleton for Lookout {
    async fn reconcile(&self, cx: &mut Context) -> Result<Next> {
        let interfaces = self.pins.upstream_interfaces().unwrap_or_default();
        if cx.state::<Seen>().0 != interfaces {
            self.status_changed.wake_all();
            // On the Node, which is there even when no policy selects it any more.
            if let Some(note) = upstream_note(interfaces.iter().map(String::as_str)) {
                tracing::warn!("{note}");
                // The kubelet, too, gives the name as the UID.
                let name = Some(self.node.clone());
                let metadata = ObjectMeta { uid: name.clone(), name, ..ObjectMeta::default() };
                cx.warn_on(&Node { metadata, ..Node::default() }, "UpstreamAttached", note);
            }
        }
        let period = PERIODS[usize::from(interfaces.is_empty())];
        *cx.state() = Seen(interfaces);
        Ok(Next::After(period))
    }
}
