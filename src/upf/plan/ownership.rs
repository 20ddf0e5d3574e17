//! Which of the objects that share a UPF's name are its own, or can be adopted.

use k8s_openapi::{
    api::{apps::v1::Deployment, core::v1::ConfigMap},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{ResourceExt, core::ObjectMeta};

use super::{config_map, deployment, status::Blocker};

pub fn claim_deployment(owner: &ObjectMeta, found: &Deployment) -> Result<(), Blocker> {
    let mismatch = if !deployment::selects(found, &found.name_any()) {
        Some("selects other pods")
    } else {
        // `name: NAME` is a common selector, and what is adopted is deleted with its owner.
        let fits = has_controller(&found.metadata) || deployment::runs_a_upf(found);
        (!fits).then_some("has no container named upf")
    };
    claim(owner, "Deployment", &found.metadata, mismatch)
}

pub fn claim_config_map(owner: &ObjectMeta, found: &ConfigMap) -> Result<(), Blocker> {
    let fits = has_controller(&found.metadata) || config_map::configures_a_upf(found);
    claim(owner, "ConfigMap", &found.metadata, (!fits).then_some("does not configure a UPF"))
}

/// Checks that an object with the name of a child is `owner`'s to write. `mismatch` says why it is not a UPF's.
fn claim(
    owner: &ObjectMeta,
    kind: &'static str,
    found: &ObjectMeta,
    mismatch: Option<&str>,
) -> Result<(), Blocker> {
    let other = controller_of(found).filter(|theirs| Some(&theirs.uid) != owner.uid.as_ref());
    let whose = other
        .map(|other| format!("is controlled by {} {} with UID {}", other.kind, other.name, other.uid))
        .or(mismatch.map(|mismatch| format!("already exists and {mismatch}")));
    match whose {
        Some(whose) => Err(Blocker::NameInUse { kind, name: found.name.clone().unwrap_or_default(), whose }),
        None if found.deletion_timestamp.is_some() => Err(Blocker::Terminating { kind }),
        None => Ok(()),
    }
}

fn controller_of(object: &ObjectMeta) -> Option<&OwnerReference> {
    object.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

pub fn has_controller(object: &ObjectMeta) -> bool {
    controller_of(object).is_some()
}
