//! What several controllers share. Nothing here imports a controller.

pub mod bind_address;
pub mod exit;
pub mod kubeconfig;
pub mod names;
pub mod pem;
pub mod quote;
