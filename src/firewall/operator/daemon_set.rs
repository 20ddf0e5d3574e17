//! The agents' DaemonSet for a Config, and the state of its rollout.

use std::sync::LazyLock;

use k8s_openapi::{
    DeepMerge,
    api::{
        apps::v1::DaemonSet,
        core::v1::{EnvVar, PodTemplateSpec},
    },
};

use crate::firewall::api::{ConfigSpec, HookChoice};

/// The DaemonSet's name. It differs from upstream's, so that both can run while a cluster changes over.
pub const NAME: &str = "kubecast-agent";

/// Selects the agents' pods.
pub const POD_LABELS: [(&str, &str); 2] =
    [("app.kubernetes.io/name", "kubecast"), ("app.kubernetes.io/component", "agent")];

static MANIFEST: LazyLock<DaemonSet> = LazyLock::new(|| {
    // By way of JSON, since a YAML decoder for every type in a pod would add 2 MB to the binary.
    let yaml: serde_json::Value = serde_saphyr::from_str(include_str!("../../../deploy/agent.yaml"))
        .expect("deploy/agent.yaml is YAML");
    serde_json::from_value(yaml).expect("deploy/agent.yaml is a DaemonSet")
});

/// Reads what an installation adds to the manifest's pod template.
pub fn parse_template(json: &str) -> Result<Box<PodTemplateSpec>, String> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json.as_bytes()))
        .map_err(|error| format!("expected a pod template in JSON: {error}"))
}

/// The DaemonSet that `config` asks for, with `template` merged in last.
pub fn wanted(config: &ConfigSpec, namespace: &str, image: &str, template: &PodTemplateSpec) -> DaemonSet {
    let hook = match config.hook.unwrap_or_default() {
        HookChoice::Auto => "auto",
        HookChoice::Xdp => "xdp",
        HookChoice::Tcx => "tcx",
    };
    let settings = [
        ("KUBECAST_HOOK", hook),
        (
            "KUBECAST_FILTER_OTHER_PROTOCOLS",
            if config.filter_other_protocols == Some(true) { "true" } else { "false" },
        ),
        ("KUBECAST_LOCKOUT_GUARD", if config.lockout_guard == Some(false) { "false" } else { "true" }),
        ("RUST_LOG", if config.debug { "info,kubecast=debug" } else { "info" }),
    ];
    let variable = |(name, value): (&str, &str)| EnvVar {
        name: name.to_owned(),
        value: Some(value.to_owned()),
        value_from: None,
    };

    let mut daemon_set = MANIFEST.clone();
    daemon_set.metadata.namespace = Some(namespace.to_owned());
    let ours = &mut daemon_set.spec.get_or_insert_default().template;
    let pod = ours.spec.get_or_insert_default();
    if !config.node_selector.is_empty() {
        pod.node_selector = Some(config.node_selector.clone());
    }
    for container in &mut pod.containers {
        container.image = Some(image.to_owned());
        container.env.get_or_insert_default().extend(settings.map(variable));
    }
    ours.merge_from(template.clone());
    daemon_set
}

/// Whether every agent is up to date and ready, and the same in words.
pub fn rollout(daemon_set: &DaemonSet) -> (bool, String) {
    let observed = daemon_set
        .status
        .as_ref()
        .filter(|status| status.observed_generation >= daemon_set.metadata.generation);
    let Some(status) = observed else { return (false, "waiting for the DaemonSet controller".to_owned()) };
    let (desired, ready) = (status.desired_number_scheduled, status.number_ready);
    let updated = status.updated_number_scheduled.unwrap_or(0);
    if updated < desired {
        return (false, format!("{updated}/{desired} agents updated, {ready} ready"));
    }
    (ready >= desired, format!("{ready}/{desired} agents ready"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_agent_has_three_capabilities_and_is_not_privileged() {
        let daemon_set = json!(wanted(&ConfigSpec::default(), "ns", "image", &PodTemplateSpec::default()));
        let pod = &daemon_set["spec"]["template"]["spec"];
        let security = &pod["containers"][0]["securityContext"];
        assert_eq!(
            security["capabilities"],
            json!({ "drop": ["ALL"], "add": ["BPF", "NET_ADMIN", "PERFMON"] })
        );
        assert!(security["privileged"].is_null() && pod["hostPID"].is_null());
    }

    #[test]
    fn a_template_adds_to_the_pod_and_merges_containers_by_name() {
        let template = json!({ "spec": {
            "initContainers": [{ "name": "first" }],
            "containers": [{ "name": "agent", "imagePullPolicy": "Never", "env": [{ "name": "RUST_LOG", "value": "warn" }] }],
        }});
        let pod = |template: &PodTemplateSpec| {
            json!(wanted(&ConfigSpec::default(), "ns", "image", template))["spec"]["template"]["spec"].take()
        };
        let mut expected = pod(&PodTemplateSpec::default());
        expected["initContainers"] = json!([{ "name": "first" }]);
        expected["containers"][0]["imagePullPolicy"] = "Never".into();
        let variables = expected["containers"][0]["env"].as_array_mut().unwrap();
        variables.iter_mut().find(|variable| variable["name"] == "RUST_LOG").unwrap()["value"] =
            "warn".into();
        assert_eq!(pod(&parse_template(&template.to_string()).unwrap()), expected);
        assert!(parse_template(r#"{"spec":{"hostNetwork":"yes"}}"#).unwrap_err().contains("hostNetwork"));
    }

    #[test]
    fn the_constants_agree_with_the_manifest() {
        let labels = json!(*MANIFEST)["spec"]["template"]["metadata"]["labels"].take();
        assert!(POD_LABELS.into_iter().all(|(key, value)| labels[key] == value));
        assert_eq!(MANIFEST.metadata.name.as_deref(), Some(NAME));
    }
}
