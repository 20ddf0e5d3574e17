//! `kubecast firewall check`: the webhook's checks, on files.

use std::{net::IpAddr, path::PathBuf};

use anyhow::ensure;
use serde::Serialize;

use super::{
    Output,
    files::{Manifests, Remark},
};
use crate::firewall::{
    admission::{AdmissionContext, review},
    model::Policy,
};

/// The arguments of `check`.
#[derive(Debug, clap::Args)]
pub struct Check {
    /// Manifests, folders of them, or - for standard input. Nodes among them show which policies meet
    #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1.., required = true)]
    files: Vec<PathBuf>,
    /// An address of the API server, to warn of rules that drop its replies [default: check only /0]
    #[arg(long, value_name = "ADDRESS")]
    api_server: Vec<IpAddr>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

#[derive(Serialize)]
struct Report {
    policies: usize,
    errors: Vec<Remark>,
    warnings: Vec<Remark>,
}

impl Check {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let Manifests { policies, nodes, errors, .. } = Manifests::read(&self.files);
        ensure!(!policies.is_empty() || !errors.is_empty(), "the files hold no IngressNodeFirewall");
        let context = AdmissionContext {
            policies: policies.iter().map(|(_, firewall)| Policy::read(firewall)).collect(),
            nodes: nodes.into_iter().map(|(name, node)| (name, node.labels.clone())).collect(),
            api_servers: self.api_server,
        };
        let mut report = Report { policies: policies.len(), errors, warnings: Vec::new() };
        for (origin, firewall) in &policies {
            let findings = review(firewall, &context);
            report.errors.extend(findings.refusals().map(|error| origin.remark(error)));
            report.warnings.extend(findings.warnings.iter().map(|warning| origin.remark(warning)));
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
        writeln!(
            f,
            "{} checked: {}, {}",
            count(self.policies, "policy", "policies"),
            count(self.errors.len(), "error", "errors"),
            count(self.warnings.len(), "warning", "warnings"),
        )
    }
}
