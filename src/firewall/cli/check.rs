//! `kubecast firewall check`: the webhook's checks, on files.

use std::{net::IpAddr, path::PathBuf};

use anyhow::ensure;
use serde::Serialize;

use super::{
    Output,
    files::{Depth, Manifests, Remark},
};
use crate::firewall::admission::{Object, Reviewer};

/// The arguments of `check`.
#[derive(Debug, clap::Args)]
pub struct Check {
    /// Manifests, folders of them, or - for standard input. Nodes among them show which policies meet
    #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1.., required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    depth: Depth,
    /// An address of the API server, to warn of rules that cut it off [default: those of control-plane Nodes in the files]
    #[arg(long, value_name = "ADDRESS")]
    api_server: Vec<IpAddr>,
    /// Fail on warnings too, unless the annotation kubecast.io/acknowledge names them
    #[arg(long)]
    strict: bool,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

#[derive(Serialize)]
struct Report {
    policies: usize,
    #[serde(skip_serializing_if = "is_zero")]
    sets: usize,
    errors: Vec<Remark>,
    warnings: Vec<Remark>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Check {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let manifests = Manifests::read(&self.files, self.depth);
        let reviewer = Reviewer::new(manifests.fleet(), self.api_server);
        let Manifests { policies, ordered, sets, errors, kindless, skipped, .. } = manifests;
        let mut report =
            Report { policies: policies.len() + ordered.len(), sets: sets.len(), errors, warnings: skipped };
        report.errors.extend(kindless);
        ensure!(
            report.policies + report.sets + report.errors.len() > 0,
            "the files hold no IngressNodeFirewall, NodeFirewallPolicy or AddressSet{}",
            String::from_iter(report.warnings.iter().map(|skipped| format!("\n{skipped}")))
        );

        let policies = policies.into_iter().map(|(origin, it)| (origin, Object::Firewall(it.into())));
        let ordered = ordered.into_iter().map(|(origin, it)| (origin, Object::Ordered(it.into())));
        let sets = sets.into_iter().map(|(origin, it)| (origin, Object::Set(it.into())));
        for (origin, object) in policies.chain(ordered).chain(sets) {
            let findings = reviewer.review(&object);
            report.errors.extend(findings.refusals().map(|error| origin.remark(error)));
            report.warnings.extend(findings.warnings().map(|warning| origin.warning(warning)));
        }
        self.output.print(&report)?;
        ensure!(report.errors.is_empty(), "the check found errors");
        ensure!(!self.strict || report.warnings.is_empty(), "the check found warnings, and --strict is set");
        Ok(())
    }
}

impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.errors.iter().try_for_each(|error| writeln!(f, "error: {error}"))?;
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warning: {warning}"))?;
        let count = |n: usize, one: &str, many: &str| format!("{n} {}", if n == 1 { one } else { many });
        let sets =
            if self.sets == 0 { String::new() } else { format!(" and {}", count(self.sets, "set", "sets")) };
        writeln!(
            f,
            "{}{sets} checked: {}, {}",
            count(self.policies, "policy", "policies"),
            count(self.errors.len(), "error", "errors"),
            count(self.warnings.len(), "warning", "warnings"),
        )
    }
}
