//! The fields of a pod that are cached, and the ports that follow from them.

use k8s_openapi::api::core::v1 as core;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::Ports;
use crate::ovn::api::{
    invalid::Invalid,
    reply,
    request::{self, Mode},
};

/// A change to any other part of a pod, such as its status, wakes nobody.
#[derive(kube::Resource, Clone, Debug, Default, Serialize, Deserialize)]
#[resource(inherit = core::Pod)]
pub struct Pod {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Placement,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Placement {
    node_name: String,
    host_network: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Need {
    /// The pod is not ours, or not yet.
    Nothing,
    Ports(Ports),
    BadRequest(Invalid),
    BadReply(Invalid),
}

impl Pod {
    /// Drops the metadata that the cache need not hold.
    pub fn trim(&mut self) {
        let metadata = &mut self.metadata;
        metadata.labels = None;
        metadata.owner_references = None;
        metadata.generate_name = None;
        if let Some(annotations) = &mut metadata.annotations {
            annotations.retain(|key, _| [request::ANNOTATION, reply::ANNOTATION].contains(&key.as_str()));
        }
    }

    pub fn need(&self, mode: Mode) -> Need {
        let annotation = self.annotation(request::ANNOTATION);
        let request = request::parse(annotation, mode);
        if self.spec.host_network {
            return match request {
                Ok(request) if annotation.is_none() || request.is_empty() => Need::Nothing,
                _ => Need::BadRequest(Invalid::new(
                    "spec.hostNetwork",
                    "a pod on the host's network cannot have interfaces",
                )),
            };
        }
        match (self.annotation(reply::ANNOTATION).map(reply::parse), request, mode) {
            (Some(Ok(reply)), request, _) => {
                Need::Ports(Ports::Replied { reply, request: request.unwrap_or_default() })
            }
            (Some(Err(invalid)), ..) => Need::BadReply(invalid),
            (None, Err(invalid), _) => Need::BadRequest(invalid),
            (None, Ok(request), _) if request.is_empty() => Need::Nothing,
            (None, Ok(request), Mode::OnRequest) => Need::Ports(Ports::Requested { request, node: None }),
            (None, Ok(_), Mode::DefaultNetwork) if self.spec.node_name.is_empty() => Need::Nothing,
            (None, Ok(request), Mode::DefaultNetwork) => {
                Need::Ports(Ports::Requested { request, node: Some(self.spec.node_name.clone()) })
            }
        }
    }

    /// A template that renders to nothing leaves a blank value, which counts as none.
    fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata
            .annotations
            .as_ref()?
            .get(key)
            .map(String::as_str)
            .filter(|text| !text.trim().is_empty())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const REQUEST: &str = r#"{"type": "ovn4nfv", "interface": [{"name": "blue", "interface": "net0"}]}"#;
    const REPLY: &str =
        r#"[{"ip_address": "10.1.0.2/24", "mac_address": "02:00:00:00:00:01", "interface": "net0"}]"#;

    fn pod(request: &str, reply: &str, spec: &Value) -> Pod {
        let annotations = json!({request::ANNOTATION: request, reply::ANNOTATION: reply, "other": "x"});
        let metadata = json!({"name": "web", "labels": {"app": "web"}, "annotations": annotations});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": {"phase": "Running"}}))
            .unwrap()
    }

    #[test]
    fn what_a_pod_needs_follows_from_its_annotations_its_placement_and_the_mode() {
        let (unplaced, placed) = (json!({}), json!({"nodeName": "n"}));
        let host = json!({"nodeName": "n", "hostNetwork": true});
        for (request, reply, spec, expected) in [
            ("", "", &placed, ["nothing", "requested"]),
            (REQUEST, "", &unplaced, ["requested", "nothing"]),
            (r#"{"type": "other"}"#, "", &placed, ["nothing"; 2]),
            ("{", "", &unplaced, ["bad request"; 2]),
            ("", "", &host, ["nothing"; 2]),
            (REQUEST, "", &host, ["bad request"; 2]),
            ("{", REPLY, &placed, ["replied"; 2]),
            (REQUEST, "]", &placed, ["bad reply"; 2]),
        ] {
            let needs = [Mode::OnRequest, Mode::DefaultNetwork].map(|mode| {
                match pod(request, reply, spec).need(mode) {
                    Need::Nothing => "nothing",
                    Need::Ports(Ports::Replied { .. }) => "replied",
                    Need::Ports(_) => "requested",
                    Need::BadRequest(_) => "bad request",
                    Need::BadReply(_) => "bad reply",
                }
            });
            assert_eq!(needs, expected, "{request} {reply} {spec}");
        }
    }

    #[test]
    fn the_cache_keeps_only_what_is_read() {
        let mut pod = pod("a", "b", &json!({"nodeName": "n", "containers": [{"name": "main"}]}));
        pod.trim();
        let metadata =
            json!({"name": "web", "annotations": {request::ANNOTATION: "a", reply::ANNOTATION: "b"}});
        assert_eq!(
            json!(pod),
            json!({"metadata": metadata, "spec": {"nodeName": "n", "hostNetwork": false}})
        );
    }
}
