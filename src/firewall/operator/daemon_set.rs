//! The agents' DaemonSet for a Config, and the state of its rollout.

use std::sync::LazyLock;

use k8s_openapi::{
    DeepMerge,
    api::{
        apps::v1::DaemonSet,
        core::v1::{EnvVar, Event, PodTemplateSpec},
    },
    apimachinery::pkg::{apis::meta::v1::Time, util::intstr::IntOrString},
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

/// What an installation changes in the manifest.
#[derive(Default)]
pub struct Overrides {
    /// Merged over the pod template, after the Config's settings.
    pub template: PodTemplateSpec,
    pub max_unavailable: Option<IntOrString>,
}

/// Reads what an installation adds to the manifest's pod template.
pub fn parse_template(json: &str) -> Result<Box<PodTemplateSpec>, String> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json.as_bytes()))
        .map_err(|error| format!("expected a pod template in JSON: {error}"))
}

/// Reads a number of agents, or a percentage of them.
pub fn parse_max_unavailable(text: &str) -> Result<IntOrString, &'static str> {
    match (text.strip_suffix('%').map(str::parse::<u8>), text.parse()) {
        (Some(Ok(percent @ 1..=100)), _) => Ok(IntOrString::String(format!("{percent}%"))),
        (_, Ok(agents @ 1..)) => Ok(IntOrString::Int(agents)),
        _ => Err("expected a number from 1 up, or a percentage from 1% to 100%"),
    }
}

/// The DaemonSet that `config` asks for.
pub fn wanted(config: &ConfigSpec, namespace: &str, image: &str, overrides: &Overrides) -> DaemonSet {
    let hook = match config.hook.unwrap_or_default() {
        HookChoice::Auto => "auto",
        HookChoice::Xdp => "xdp",
        HookChoice::Tcx => "tcx",
        HookChoice::Clsact => "clsact",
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

    let must_reach = (!config.must_reach.is_empty())
        .then(|| variable(("KUBECAST_MUST_REACH", &config.must_reach.join(","))));

    let mut daemon_set = MANIFEST.clone();
    daemon_set.metadata.namespace = Some(namespace.to_owned());
    let spec = daemon_set.spec.get_or_insert_default();
    let update = spec.update_strategy.get_or_insert_default().rolling_update.get_or_insert_default();
    update.max_unavailable.merge_from(overrides.max_unavailable.clone());
    let pod = spec.template.spec.get_or_insert_default();
    if !config.node_selector.is_empty() {
        pod.node_selector = Some(config.node_selector.clone());
    }
    for container in &mut pod.containers {
        container.image = Some(image.to_owned());
        container
            .env
            .get_or_insert_default()
            .extend(settings.map(variable).into_iter().chain(must_reach.clone()));
    }
    spec.template.merge_from(overrides.template.clone());
    daemon_set
}

/// How far the DaemonSet has got, with the same in words.
pub enum Rollout {
    /// Every agent is up to date and ready.
    Done(String),
    Underway(String),
}

pub fn rollout(daemon_set: &DaemonSet) -> Rollout {
    let observed = daemon_set
        .status
        .as_ref()
        .filter(|status| status.observed_generation >= daemon_set.metadata.generation);
    let Some(status) = observed else {
        return Rollout::Underway("waiting for the DaemonSet controller".to_owned());
    };
    let (desired, ready) = (status.desired_number_scheduled, status.number_ready);
    let updated = status.updated_number_scheduled.unwrap_or(0);
    if desired == 0 {
        Rollout::Done("0/0 agents ready: no node matches the agents' selector and tolerations".to_owned())
    } else if updated < desired {
        Rollout::Underway(format!("{updated}/{desired} agents updated, {ready} ready"))
    } else if ready < desired {
        Rollout::Underway(format!("{ready}/{desired} agents ready"))
    } else {
        Rollout::Done(format!("{ready}/{desired} agents ready"))
    }
}

/// Why the DaemonSet lacks pods, from the latest of its `FailedCreate` Events. Its status never says.
///
/// An Event outlives its cause by an hour, so one that is older than the newest pod is ignored.
pub fn refusal<'a>(
    daemon_set: &DaemonSet,
    events: impl IntoIterator<Item = &'a Event>,
    newest_pod: Option<&Time>,
) -> Option<String> {
    let status = daemon_set.status.as_ref()?;
    let desired = status.desired_number_scheduled;
    let missing = desired.saturating_sub(status.current_number_scheduled);
    let ours = events.into_iter().filter(|event| event.involved_object.uid == daemon_set.metadata.uid);
    let latest = ours.max_by_key(|event| &event.last_timestamp)?;
    let cause = latest.message.as_ref()?;
    (missing > 0 && latest.last_timestamp.as_ref() >= newest_pod)
        .then(|| format!("{missing}/{desired} agents have no pod: {cause}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_agent_has_four_capabilities_and_is_not_privileged() {
        let daemon_set = json!(wanted(&ConfigSpec::default(), "ns", "image", &Overrides::default()));
        let pod = &daemon_set["spec"]["template"]["spec"];
        let security = &pod["containers"][0]["securityContext"];
        assert_eq!(
            security["capabilities"],
            json!({ "drop": ["ALL"], "add": ["BPF", "NET_ADMIN", "PERFMON", "SYS_RESOURCE"] })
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
            let overrides = Overrides { template: template.clone(), ..Overrides::default() };
            json!(wanted(&ConfigSpec::default(), "ns", "image", &overrides))["spec"]["template"]["spec"]
                .take()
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
    fn an_upgrade_replaces_one_agent_at_a_time_unless_told_otherwise() {
        let update = |flag: Option<&str>| {
            let max_unavailable = flag.map(|text| parse_max_unavailable(text).unwrap());
            let overrides = Overrides { max_unavailable, ..Overrides::default() };
            json!(wanted(&ConfigSpec::default(), "ns", "image", &overrides))["spec"]["updateStrategy"]["rollingUpdate"].take()
        };
        assert_eq!(update(None), json!({ "maxUnavailable": 1 }));
        assert_eq!(update(Some("3")), json!({ "maxUnavailable": 3 }));
        assert_eq!(update(Some("10%")), json!({ "maxUnavailable": "10%" }));
        for bad in ["", "0", "-1", "0%", "101%", "%", "1.5", "ten"] {
            assert!(parse_max_unavailable(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_refusal_counts_only_while_it_explains_a_missing_pod() {
        let second = |second: u8| json!(format!("2026-01-01T00:00:{second:02}Z"));
        let refusal = |pods: u8, owner: &str, newest_pod: u8| {
            let daemon_set = serde_json::from_value(json!({
                "metadata": { "uid": "ours" },
                "status": { "desiredNumberScheduled": 2, "currentNumberScheduled": pods },
            }));
            let events = [("earlier", 10), ("latest", 20)].map(|(message, at)| {
                let event = json!({ "involvedObject": { "uid": owner }, "message": message, "lastTimestamp": second(at) });
                serde_json::from_value(event).unwrap()
            });
            let newest_pod = serde_json::from_value(second(newest_pod)).unwrap();
            refusal(&daemon_set.unwrap(), &events, Some(&newest_pod))
        };
        assert_eq!(refusal(1, "ours", 20).as_deref(), Some("1/2 agents have no pod: latest"));
        assert_eq!(refusal(2, "ours", 20), None, "no pod is missing");
        assert_eq!(refusal(1, "ours", 21), None, "a pod was admitted since");
        assert_eq!(refusal(1, "deleted", 20), None, "it was about an earlier DaemonSet");
    }

    #[test]
    fn the_constants_agree_with_the_manifest() {
        let labels = json!(*MANIFEST)["spec"]["template"]["metadata"]["labels"].take();
        assert!(POD_LABELS.into_iter().all(|(key, value)| labels[key] == value));
        assert_eq!(MANIFEST.metadata.name.as_deref(), Some(NAME));
    }
}
