//! The ConfigMap, which holds the configuration and the script.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::ObjectMeta;
use kubecast_actors::Result;

use super::{config::Config, script, spec::Upf};

pub const CONFIG_KEY: &str = "upfcfg.yaml";
pub const SCRIPT_KEY: &str = "wrapper.sh";

pub fn render(upf: &Upf) -> Result<ConfigMap> {
    let files = [(CONFIG_KEY.into(), Config::of(upf).to_yaml()?), (SCRIPT_KEY.into(), script::render(upf))];
    Ok(ConfigMap {
        metadata: ObjectMeta { name: Some(upf.name.clone()), ..ObjectMeta::default() },
        data: Some(files.into()),
        ..ConfigMap::default()
    })
}

/// Whether `stored` means what [`render`] would write. Other keys are not mounted, so they do not count.
///
/// Only some lines of Nephio's script are understood, so it passes only while the pod runs with this version of the
/// ConfigMap, which is `mounted_version`. Any later write restarts the pod anyway.
pub fn agrees_with(upf: &Upf, stored: &ConfigMap, mounted_version: Option<&str>) -> bool {
    let is_in_use = mounted_version == stored.metadata.resource_version.as_deref();
    let script_agrees =
        |text: &str| text == script::render(upf) || (is_in_use && script::inherited_agrees_with(upf, text));
    file(stored, CONFIG_KEY).is_some_and(|yaml| Config::of(upf).agrees_with(yaml))
        && file(stored, SCRIPT_KEY).is_some_and(script_agrees)
}

/// Whether `stored` was made for a UPF at all.
pub fn configures_a_upf(stored: &ConfigMap) -> bool {
    file(stored, CONFIG_KEY).is_some()
}

fn file<'a>(stored: &'a ConfigMap, key: &str) -> Option<&'a str> {
    stored.data.as_ref()?.get(key).map(String::as_str)
}
