//! The `upf` controller. No Deployment controller runs here, so the tests write Deployments' status themselves,
//! and count changes to the pod template as restarts.

pub mod cluster;
mod lifecycle;
mod nephio;
mod obstacles;
mod script;
mod takeover;
mod upstream;
