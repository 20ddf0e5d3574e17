//! Which of the objects that share a UPF's name are its own, or can be adopted.

use k8s_openapi::{
    api::{apps::v1::Deployment, core::v1::ConfigMap},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{ResourceExt, core::ObjectMeta};

use super::{config_map, deployment, status::Obstacle};

pub fn claim_deployment(owner: &ObjectMeta, found: &Deployment) -> Result<(), Obstacle> {
    let misfit = if !deployment::selects(found, &found.name_any()) {
        Some("selects other pods")
    } else {
        // `name: NAME` is a common selector, and what is adopted is deleted with its owner.
        let fits = has_controller(&found.metadata) || deployment::runs_a_upf(found);
        (!fits).then_some("has no container named upf")
    };
    claim(owner, "Deployment", &found.metadata, misfit)
}

pub fn claim_config_map(owner: &ObjectMeta, found: &ConfigMap) -> Result<(), Obstacle> {
    let fits = has_controller(&found.metadata) || config_map::configures_a_upf(found);
    claim(owner, "ConfigMap", &found.metadata, (!fits).then_some("does not configure a UPF"))
}

/// Checks that an object with the name of a child is `owner`'s to write. `misfit` says why it is not a UPF's.
fn claim(
    owner: &ObjectMeta,
    kind: &'static str,
    found: &ObjectMeta,
    misfit: Option<&str>,
) -> Result<(), Obstacle> {
    let other = controller_of(found).filter(|theirs| Some(&theirs.uid) != owner.uid.as_ref());
    let whose = other
        .map(|other| format!("is controlled by {} {} with UID {}", other.kind, other.name, other.uid))
        .or(misfit.map(|misfit| format!("already exists and {misfit}")));
    match whose {
        Some(whose) => Err(Obstacle::Clash { kind, name: found.name.clone().unwrap_or_default(), whose }),
        None if found.deletion_timestamp.is_some() => Err(Obstacle::Terminating { kind }),
        None => Ok(()),
    }
}

fn controller_of(object: &ObjectMeta) -> Option<&OwnerReference> {
    object.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

pub fn has_controller(object: &ObjectMeta) -> bool {
    controller_of(object).is_some()
}
