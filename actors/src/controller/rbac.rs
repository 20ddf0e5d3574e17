//! The permissions that a manager's declarations need.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::{coordination::v1::Lease, events::v1::Event, rbac::v1::PolicyRule};
use serde_json::{Value, json};

use super::Spec;
use crate::{cache::Declared, core::ApiKind, lease::Election};

/// Something that a controller does to a kind, for [`Controller::permits`](crate::Controller::permits).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verb {
    /// [`Context::fetch`](crate::Context::fetch).
    Get,
    /// A list through [`Context::client`](crate::Context::client) or [`Review::client`](crate::Review::client).
    List,
    /// [`Context::create`](crate::Context::create).
    Create,
    /// [`Context::apply`](crate::Context::apply), which may read, create and patch.
    Apply,
    /// [`Context::merge_patch`](crate::Context::merge_patch) and [`json_patch`](crate::Context::json_patch).
    Patch,
    /// [`Context::set_status_of`](crate::Context::set_status_of).
    PatchStatus,
    /// [`Context::delete`](crate::Context::delete).
    Delete,
}

impl Verb {
    fn needs(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Get => ("", &["get"]),
            Self::List => ("", &["list"]),
            Self::Create => ("", &["create"]),
            Self::Apply => ("", &["get", "create", "patch"]),
            Self::Patch => ("", &["patch"]),
            Self::PatchStatus => ("/status", &["patch"]),
            Self::Delete => ("", &["delete"]),
        }
    }
}

const WATCH: (&str, &[&str]) = ("", &["list", "watch"]);

/// By API group and resource.
type Verbs = BTreeMap<(String, String), BTreeSet<&'static str>>;

/// RBAC rules, from [`Manager::rbac`](crate::Manager::rbac).
///
/// | Declaration | Is granted |
/// |---|---|
/// | any cached kind | `list`, `watch` |
/// | the controller's own kind | `patch` if it has a finalizer; `patch` on `status` if it reports `Ready`, or its group has a dot and is not under `k8s.io`; `update` on `finalizers` if it owns anything, which OpenShift asks of owners |
/// | a cache that follows namespaces | the same in the whole cluster, which you may narrow to RoleBindings, and on Namespaces |
/// | an owned kind | `get`, `create`, `patch`, `delete` |
/// | any controller | `create` and `patch` on Events, where its cached objects are |
/// | an election | what it does to Leases, in its namespace |
/// | a [rule](crate::Controller::rule) | that rule |
#[derive(Clone, Debug, Default)]
pub struct Rbac {
    /// By namespace; `None` is the whole cluster.
    scopes: BTreeMap<Option<String>, Verbs>,
    by_hand: Vec<(Option<String>, PolicyRule)>,
}

impl Rbac {
    /// The rules for the whole cluster (`None`), and for each namespace that needs more.
    pub fn rules(&self) -> BTreeMap<Option<&str>, Vec<PolicyRule>> {
        let rule = |((group, resource), verbs): (&(String, String), &BTreeSet<&str>)| PolicyRule {
            api_groups: Some(vec![group.clone()]),
            resources: Some(vec![resource.clone()]),
            verbs: verbs.iter().map(ToString::to_string).collect(),
            ..PolicyRule::default()
        };
        let scopes = self.scopes.iter();
        let mut rules: BTreeMap<_, Vec<_>> =
            scopes.map(|(scope, verbs)| (scope.as_deref(), verbs.iter().map(rule).collect())).collect();
        for (scope, rule) in &self.by_hand {
            let rules = rules.entry(scope.as_deref()).or_default();
            rules.extend((!rules.contains(rule)).then(|| rule.clone()));
        }
        rules
    }

    /// A `List` for `kubectl apply`: roles called `account`, bound to that service account in `namespace`.
    pub fn manifests(&self, namespace: &str, account: &str) -> Value {
        const GROUP: &str = "rbac.authorization.k8s.io";
        let items = self.rules().into_iter().flat_map(|(scope, rules)| {
            let (role, metadata) = match scope {
                Some(scope) => ("Role", json!({"name": account, "namespace": scope})),
                None => ("ClusterRole", json!({"name": account})),
            };
            let api_version = format!("{GROUP}/v1");
            let binding = json!({
                "apiVersion": api_version, "kind": format!("{role}Binding"), "metadata": metadata,
                "roleRef": {"apiGroup": GROUP, "kind": role, "name": account},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
            });
            [json!({"apiVersion": api_version, "kind": role, "metadata": metadata, "rules": rules}), binding]
        });
        json!({"apiVersion": "v1", "kind": "List", "items": items.collect::<Vec<_>>()})
    }

    pub(crate) fn add_controller(&mut self, spec: &Spec) {
        self.add_rules(&spec.rules);
        for (index, source) in spec.sources.iter().enumerate() {
            self.add_reader(&source.cache);
            for scope in source.cache.scopes() {
                let (kind, namespace) = (&scope.kind, scope.namespace.as_deref());
                if source.owned {
                    self.grant(namespace, kind, Verb::Apply.needs());
                    self.grant(namespace, kind, Verb::Delete.needs());
                }
                // Any cached object may turn out not to decode, which is reported on that object.
                let events_in = if kind.namespaced { namespace } else { Some("default") };
                self.grant(events_in, &ApiKind::of::<Event>(), ("", &["create", "patch"]));
                if index == 0 {
                    self.add_primary(spec, kind, namespace);
                }
            }
        }
        for (kind, verb) in &spec.permits {
            let caches = spec.sources.iter().filter(|source| source.cache.scope.kind.id == kind.id);
            let namespaces: Vec<_> =
                caches.flat_map(|source| source.cache.scopes()).map(|scope| scope.namespace).collect();
            for namespace in if namespaces.is_empty() { vec![None] } else { namespaces } {
                self.grant(namespace.as_deref(), kind, verb.needs());
            }
        }
    }

    fn add_primary(&mut self, spec: &Spec, kind: &ApiKind, namespace: Option<&str>) {
        if spec.finalizer.is_some() {
            self.grant(namespace, kind, Verb::Patch.needs());
        }
        if spec.reports_ready || (kind.group.contains('.') && !kind.group.ends_with(".k8s.io")) {
            self.grant(namespace, kind, Verb::PatchStatus.needs());
        }
        if spec.sources.iter().any(|source| source.owned) {
            self.grant(namespace, kind, ("/finalizers", &["update"]));
        }
    }

    pub(crate) fn add_reader(&mut self, cache: &Declared) {
        for scope in cache.scopes().into_iter().chain(cache.followed()) {
            self.grant(scope.namespace.as_deref(), &scope.kind, WATCH);
        }
    }

    pub(crate) fn add_rules(&mut self, rules: &[(Option<String>, PolicyRule)]) {
        self.by_hand.extend_from_slice(rules);
    }

    pub(crate) fn add_election(&mut self, election: &Election) {
        let (namespace, leases) = (Some(election.namespace.as_str()), ApiKind::of::<Lease>());
        self.grant(namespace, &leases, ("", &["list", "watch", "create", "update", "delete"]));
    }

    fn grant(&mut self, namespace: Option<&str>, kind: &ApiKind, needs: (&str, &[&'static str])) {
        let (subresource, verbs) = needs;
        let resource = (kind.group.clone(), format!("{}{subresource}", kind.plural));
        self.scopes.entry(namespace.map(Into::into)).or_default().entry(resource).or_default().extend(verbs);
    }
}
