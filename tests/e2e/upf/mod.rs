//! The `upf` controller. No Deployment controller runs here, so the tests write Deployments' status themselves,
//! and count changes to the pod template as restarts.

pub mod cluster;
mod lifecycle;
mod nephio;
mod obstacles;
mod script;
mod takeover;
mod upstream;

use self::cluster::Cluster;

/// One server serves all of these, each in its own namespace.
#[tokio::test]
async fn upfs_are_made_changed_guarded_and_taken_over() {
    let mut cluster = Cluster::start().await;
    lifecycle::crds_and_attachments_arrive_in_any_order(&cluster).await;
    lifecycle::a_change_restarts_the_pod_once(&cluster).await;
    lifecycle::damage_is_repaired_and_others_fields_stay(&cluster).await;
    lifecycle::status_follows_the_deployment(&cluster).await;
    lifecycle::other_config_maps_are_not_held(&cluster).await;
    obstacles::an_invalid_spec_leaves_the_running_upf_alone(&cluster).await;
    obstacles::a_new_interface_waits_for_its_attachment(&cluster).await;
    obstacles::others_objects_are_not_written(&cluster).await;
    obstacles::failed_requests_are_retried(&cluster).await;
    obstacles::nothing_is_made_during_deletion(&cluster).await;
    takeover::an_inherited_upf_keeps_its_pod(&mut cluster).await;
    lifecycle::a_restart_changes_no_child_unless_the_image_is_new(&mut cluster).await;
}
