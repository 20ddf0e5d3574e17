//! The operator's controllers, by name. A new controller is added here and nowhere else in the command line.

use std::collections::BTreeSet;

use clap::{Args, ValueEnum};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kubecast_actors::Manager;

use crate::{bgp, firewall, ovn, rmd, upf};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(super) enum Name {
    Firewall,
    Ovn,
    Upf,
    Bgp,
    Rmd,
}

#[derive(Args)]
#[group(skip)]
pub(super) struct Options {
    #[command(flatten)]
    firewall: firewall::Options,
    #[command(flatten)]
    ovn: ovn::Options,
    #[command(flatten)]
    upf: upf::Options,
    #[command(flatten)]
    bgp: bgp::Options,
    #[command(flatten)]
    rmd: rmd::Options,
}

impl Name {
    fn crds(self) -> Vec<CustomResourceDefinition> {
        match self {
            Self::Firewall => firewall::crds(),
            Self::Ovn => ovn::crds(),
            Self::Upf => upf::crds(),
            Self::Bgp => bgp::crds(),
            Self::Rmd => rmd::crds(),
        }
    }

    fn register(self, manager: Manager, options: &Options, namespace: &str) -> anyhow::Result<Manager> {
        match self {
            Self::Firewall => firewall::register(manager, &options.firewall, namespace),
            Self::Ovn => ovn::register(manager, &options.ovn, namespace),
            Self::Upf => upf::register(manager, &options.upf, namespace),
            Self::Bgp => bgp::register(manager, &options.bgp, namespace),
            Self::Rmd => rmd::register(manager, &options.rmd, namespace),
        }
    }
}

pub(super) fn register(names: &[Name], options: &Options, namespace: &str) -> anyhow::Result<Manager> {
    BTreeSet::from_iter(names)
        .into_iter()
        .try_fold(Manager::new(), |manager, name| name.register(manager, options, namespace))
}

/// No names means all.
pub(super) fn crds_yaml(names: &[Name]) -> anyhow::Result<String> {
    let names = BTreeSet::from_iter(if names.is_empty() { Name::value_variants() } else { names });
    let document = |crd| Ok(format!("---\n{}", serde_saphyr::to_string(&crd)?));
    names.into_iter().flat_map(|name| name.crds()).map(document).collect()
}
