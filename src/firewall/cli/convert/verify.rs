//! Compares the result, read as an agent would read it, with the IngressNodeFirewalls.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, anyhow, bail, ensure};
use kube::ResourceExt;
use serde_json::json;

use crate::firewall::{
    api::{AddressSet, NodePolicy, ordered::PolicySpec},
    compile::{Change, Compiled, Effect, Scope, changes},
    model::{
        BoundPolicy, Budget, FieldError, InterfaceRules, Labels, ListName, MAX_NODE_STATE_BYTES, Mode,
        NodeRules, OrderedPolicy, Policy, Rule, RuleSet, SourceGroup, Tiers, Version, merge_interface,
    },
    wire::StoredSet,
};
use crate::support::quote::printable;

/// Which verdicts are to be kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Enforced,
    /// As if the audited policies were enforced too.
    Audited,
}

impl View {
    pub fn has(self, policy: &Policy) -> bool {
        self == Self::Audited || !policy.audit
    }
}

/// The rules of those policies that name the interface, with all that the view has as enforced ones.
pub fn merged(policies: &[&Policy], interface: &str, view: View) -> anyhow::Result<Tiers> {
    let here =
        policies.iter().copied().filter(|policy| policy.interfaces.contains(interface) && view.has(policy));
    let (rules, _) = merge_interface(here, &mut Budget::default())?;
    let enforce = |group: &SourceGroup| {
        let enforced =
            group.rules.with_audit().into_iter().map(|rule| Rule { audit: false, ..rule.clone() }).collect();
        SourceGroup { cidrs: group.cidrs.clone(), rules: RuleSet { enforced, ..RuleSet::default() } }
    };
    let rules = InterfaceRules::new(rules.groups().iter().map(enforce));
    let node = NodeRules { interfaces: [(interface.to_owned(), rules)].into() };
    node.check_limits()?;
    Ok(node.into())
}

/// The converted objects, in their checked forms.
pub struct Converted {
    policies: Vec<BoundPolicy>,
}

impl Converted {
    pub fn read(policies: &[NodePolicy], sets: &[AddressSet], view: View) -> anyhow::Result<Self> {
        let mut lists = BTreeMap::new();
        for set in sets {
            let (name, spec) = (set.name_any(), json!(set.spec));
            ensure!(spec.to_string().len() <= MAX_NODE_STATE_BYTES, "set {name} would be too large for etcd");
            let listed = StoredSet::new(set.metadata.clone(), &spec)
                .listed
                .map_err(invalid)
                .with_context(|| format!("cannot write set {name}"))?;
            lists.insert(ListName::Set(name), listed);
        }
        let counts = |policy: &&NodePolicy| match view {
            View::Enforced => policy.spec.mode == Mode::Enforce,
            View::Audited => !policies.iter().any(|it| it.spec.replaces == policy.metadata.name),
        };
        let bind = |object: &NodePolicy| {
            let spec = json!(PolicySpec { mode: Mode::Enforce, replaces: None, ..object.spec.clone() });
            let policy = OrderedPolicy::read(Version::of(&object.metadata), &spec)
                .map_err(invalid)
                .with_context(|| format!("cannot write policy {}", object.name_any()))?;
            let lists = policy
                .lists
                .iter()
                .filter_map(|name| Some((name.clone(), lists.get(name)?.clone())))
                .collect();
            let interfaces = object.spec.subject.interfaces.iter().flatten().cloned().collect();
            Ok(BoundPolicy { lists, interfaces, ..BoundPolicy::new(policy.into()) })
        };
        Ok(Self { policies: policies.iter().filter(counts).map(bind).collect::<anyhow::Result<_>>()? })
    }

    pub fn on(&self, node: &Labels) -> Tiers {
        let selecting = self.policies.iter().filter(|it| it.policy.selector.matches(node));
        Tiers::new(Arc::default(), selecting.cloned().map(Arc::new).collect())
    }

    /// Fails unless every packet keeps its verdict on these nodes and interfaces.
    pub fn compare(
        &self,
        (originals, view): (&[&Policy], View),
        nodes: &BTreeSet<Labels>,
        interfaces: &[&str],
        filter_other_protocols: bool,
    ) -> anyhow::Result<()> {
        let mut seen = BTreeSet::new();
        for node in nodes {
            let selecting = Vec::from_iter(originals.iter().copied().filter(|policy| policy.selects(node)));
            if !seen.insert(Vec::from_iter(selecting.iter().map(|policy| &policy.name))) {
                continue;
            }
            let ours = self.on(node);
            Compiled::new(&ours, filter_other_protocols).context("the new policies would not fit a node")?;
            for interface in interfaces {
                let compare = || {
                    let theirs = merged(&selecting, interface, view)?;
                    refuse_any(&changes([&theirs, &ours].map(|it| (it, filter_other_protocols)), interface)?)
                };
                let labels = Vec::from_iter(node.iter().map(|(key, value)| format!("{key}={value}")));
                compare().with_context(|| place(&labels.join(","), interface))?;
            }
        }
        Ok(())
    }
}

pub fn place(selector: &str, interface: &str) -> String {
    let nodes = if selector.is_empty() { String::new() } else { format!(" of nodes with {selector}") };
    printable(&format!("cannot convert the rules on {interface}{nodes}"))
}

pub fn refuse_any(differences: &[Change]) -> anyhow::Result<()> {
    let Some(Change { effect, scope, services, remote, .. }) = differences.first() else { return Ok(()) };
    let fate = if *effect == Effect::Opens { "would pass" } else { "would be dropped" };
    let hint = match scope {
        Scope::Replies => {
            " as a reply; in a NodeFirewallPolicy, a Deny that names a type of ICMP error drops it even with \
             allowReplies, so remove that rule or move it to a policy without allowReplies"
        }
        Scope::All | Scope::NotReplies => "",
    };
    bail!("{services} from {remote} {fate}{hint}")
}

#[expect(clippy::needless_pass_by_value, reason = "it is made for map_err")]
pub fn invalid(errors: Vec<FieldError>) -> anyhow::Error {
    anyhow!("the result would be invalid: {}", FieldError::summarize(&errors).unwrap_or_default())
}
