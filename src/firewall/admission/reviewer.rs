//! The order of the checks.

use std::net::IpAddr;

use super::{
    annotations,
    candidate::{Candidate, FirewallCandidate, OrderedCandidate},
    cluster::Cluster,
    findings::{Findings, Topic},
    firewall,
    limits::{Blame, Limits, Member},
    longest_prefix,
    nearby::Nearby,
    needs,
    object::{Object, read_ordered},
    ordered, preview, side_effects, spelling,
};
use crate::firewall::{
    api::{AddressSet, Firewall, MODE_ANNOTATION, NodePolicy},
    merge::Fleet,
    model::{Addresses, FieldError, Mode, Policy},
};

/// How many of the policies that use a set are tried with an edit of it.
const MAX_SET_USERS: usize = 16;

/// Reviews an object on its way into `fleet`, where it takes the place of `old`. `api_servers` is empty if they are not known.
pub fn review(object: &Object, old: Option<&Object>, mut fleet: Fleet, api_servers: Vec<IpAddr>) -> Findings {
    let before = matches!(object, Object::Set(_)).then(|| fleet.clone());
    object.put_into(&mut fleet);
    let mut replaced = Fleet::default();
    if let Some(old @ (Object::Firewall(_) | Object::Ordered(_))) = old {
        old.put_into(&mut replaced);
    }
    let reviewer = Reviewer::blaming(Blame::Newcomer, fleet, &replaced, api_servers.clone());
    let mut findings = reviewer.spec(object, old);
    if let Some(before) = before.filter(|_| !findings.is_refused()) {
        reviewer.set_users(
            object.name(),
            &Reviewer::blaming(Blame::Newcomer, before, &replaced, api_servers),
            &mut findings,
        );
    }
    metadata(object, old, findings)
}

/// Reviews an update that leaves the spec alone, unless the rest changes the policy's meaning too.
///
/// Whatever is wrong with a stored policy, its labels and finalizers must stay editable.
pub fn review_metadata(object: &Object, old: &Object) -> Option<Findings> {
    (object.mode_annotation() == old.mode_annotation() || !matches!(object, Object::Firewall(_)))
        .then(|| metadata(object, Some(old), Findings::default()))
}

fn metadata(object: &Object, old: Option<&Object>, mut findings: Findings) -> Findings {
    let annotation = format!("metadata.annotations[{MODE_ANNOTATION}]");
    let is_new_mode = old.is_none_or(|old| old.mode_annotation() != object.mode_annotation());
    if let (Object::Ordered(_), Some(mode), true) = (object, object.mode_annotation(), is_new_mode) {
        findings.errors.push(FieldError::new(
            &annotation,
            mode,
            "has no effect on a NodeFirewallPolicy; set spec.mode",
        ));
    }
    if findings.is_refused() {
        return findings;
    }
    if object.is_audit() && old.is_some_and(|old| !old.is_audit()) {
        let (field, remedy) = match object {
            Object::Firewall(_) => (&*annotation, "audit a copy under another name"),
            _ => ("spec.mode", "add a second policy with mode Audit and `replaces`"),
        };
        let message = format!(
            "turns off an enforced {}: its rules stop applying. To try a change, {remedy}",
            object.kind()
        );
        findings.warn(Topic::TurnsOff, field, message);
    }
    annotations::review(object.metadata(), object.annotations(), &mut findings);
    findings
}

/// Reviews the objects of one fleet, and shares the work between them.
pub struct Reviewer {
    cluster: Cluster,
    limits: Limits,
}

impl Reviewer {
    /// For objects that all come at once. `api_servers` is empty if they are not known.
    pub fn new(fleet: Fleet, api_servers: Vec<IpAddr>) -> Self {
        Self::blaming(Blame::All, fleet, &Fleet::default(), api_servers)
    }

    fn blaming(blame: Blame, fleet: Fleet, replaced: &Fleet, api_servers: Vec<IpAddr>) -> Self {
        Self { cluster: Cluster::new(fleet, replaced, api_servers), limits: Limits::new(blame) }
    }

    /// Runs every check on an object that is part of the fleet.
    pub fn review(&self, object: &Object) -> Findings {
        metadata(object, None, self.spec(object, None))
    }

    fn spec(&self, object: &Object, old: Option<&Object>) -> Findings {
        match object {
            Object::Firewall(firewall) => self.firewall(firewall, old),
            Object::Ordered(policy) => self.ordered(policy, old),
            Object::Set(set) => self.set(set),
        }
    }

    fn firewall(&self, firewall: &Firewall, old: Option<&Object>) -> Findings {
        let (cluster, name) = (&self.cluster, firewall.metadata.name.as_deref().unwrap_or_default());
        let Some(index) = cluster.fleet.policies.iter().position(|it| *it.name == *name) else {
            return firewall::errors(firewall, &Policy::read(firewall));
        };
        let policy = &cluster.fleet.policies[index];
        let mut findings = firewall::errors(firewall, policy);
        if let Some(limit) = self.limits.exceeded_by(cluster, Member::Firewall(index)) {
            findings.errors.push(FieldError::new("spec.ingress", (), limit));
            return findings;
        }
        let ours = FirewallCandidate::new(policy);
        firewall::conflicts(cluster, &ours, policy.audit, &mut findings);
        if !findings.is_refused() {
            spelling::of_firewall(firewall, policy, &mut findings);
            firewall::copies(cluster, firewall, &ours, &mut findings);
            self.effects(&Candidate::Firewall(ours), old, "spec.nodeSelector", &mut findings);
        }
        findings
    }

    fn ordered(&self, policy: &NodePolicy, old: Option<&Object>) -> Findings {
        let (cluster, name) = (&self.cluster, policy.metadata.name.as_deref().unwrap_or_default());
        let Some(index) = cluster.fleet.ordered.iter().position(|it| **it.name() == *name) else {
            return read_ordered(policy).err().unwrap_or_default().into();
        };
        if let Some(limit) = self.limits.exceeded_by(cluster, Member::Ordered(index)) {
            return vec![FieldError::new("spec", (), format!("policy {name} does not fit: {limit}"))].into();
        }
        let (ours, mut findings) =
            (OrderedCandidate::new(&cluster.fleet.ordered[index], cluster), Findings::default());
        spelling::of_ordered(&policy.spec, &mut findings);
        ordered::references(cluster, &ours, &mut findings);
        self.effects(&Candidate::Ordered(ours), old, "spec.subject.nodes", &mut findings);
        findings
    }

    fn set(&self, set: &AddressSet) -> Findings {
        if !set.metadata.name.as_ref().is_some_and(|name| self.cluster.fleet.sets.contains_key(name)) {
            return Addresses::of_set(&set.spec).err().unwrap_or_default().into();
        }
        let mut findings = Findings::default();
        spelling::of_networks("spec.networks", &set.spec.networks, &mut findings);
        spelling::of_networks("spec.except", &set.spec.except, &mut findings);
        findings
    }

    /// What a new version of a set does to the policies that use it.
    fn set_users(&self, set: &str, before: &Self, findings: &mut Findings) {
        let users =
            self.cluster.fleet.ordered.iter().enumerate().filter(|(_, it)| it.sets().any(|name| name == set));
        for (index, policy) in users.take(MAX_SET_USERS) {
            let (name, exceeded) =
                (policy.name(), |it: &Self| it.limits.exceeded_by(&it.cluster, Member::Ordered(index)));
            if let Some(limit) = exceeded(self).filter(|_| exceeded(before).is_none()) {
                findings.errors.push(FieldError::new(
                    "spec.networks",
                    (),
                    format!("policy {name} would no longer fit: {limit}"),
                ));
                return;
            }
            if policy.mode == Mode::Enforce {
                let [old, new] =
                    [before, self].map(|it| Candidate::Ordered(OrderedCandidate::new(policy, &it.cluster)));
                let mut of_policy = Findings::default();
                self.edit(&old, &new, &mut of_policy);
                for it in of_policy.warnings() {
                    findings.warn(
                        it.topic,
                        "spec.networks",
                        format!("{} of policy {name} {}", it.field, it.message),
                    );
                }
            }
        }
    }

    /// What the policy changes on its nodes.
    fn effects(&self, ours: &Candidate, old: Option<&Object>, selector: &str, findings: &mut Findings) {
        let cluster = &self.cluster;
        if cluster.lacks_nodes_for(ours.selector()) {
            findings.warn(Topic::NoNodes, selector, "matches no node at present");
        }
        let nearby = Nearby::new(cluster, &[ours]);
        let previewed = preview::for_each(cluster, &nearby, (None, ours), |preview| {
            side_effects::review(ours, preview, findings);
            if preview.is_certain {
                needs::review(cluster, ours, preview, findings);
            }
        });
        if previewed.is_err() {
            let message = "meets too many other rules to try them all, so warnings may be missing; `kubecast firewall diff` lists its effects";
            findings.warn(Topic::Unchecked, "spec", message);
        }
        match ours {
            Candidate::Firewall(ours) => longest_prefix::review(cluster, &nearby, ours, findings),
            Candidate::Ordered(ours) => ordered::dead_rules(&nearby, ours, findings),
        }
        let old = old.filter(|old| !old.is_audit()).and_then(|old| match old {
            Object::Firewall(old) => Some(Policy::read(old))
                .filter(Policy::is_valid)
                .map(|it| Candidate::Firewall(FirewallCandidate::new(&it))),
            Object::Ordered(old) => {
                read_ordered(old).ok().map(|it| Candidate::Ordered(OrderedCandidate::new(&it, cluster)))
            }
            Object::Set(_) => None,
        });
        old.iter().for_each(|old| self.edit(old, ours, findings));
    }

    /// What nodes lose by an edit. An Accept that goes can leave its packets to another policy's Deny.
    fn edit(&self, old: &Candidate, new: &Candidate, findings: &mut Findings) {
        let nearby = Nearby::new(&self.cluster, &[new, old]);
        let previewed = preview::for_each(&self.cluster, &nearby, (Some(old), new), |preview| {
            if preview.is_certain {
                needs::review(&self.cluster, new, preview, findings);
            }
        });
        if previewed.is_err() {
            findings.warn(
                Topic::Unchecked,
                "spec",
                "changes too much to try it all, so warnings may be missing",
            );
        }
    }
}
