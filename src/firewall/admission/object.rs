//! An object of any of the three kinds that people write.

use std::sync::Arc;

use k8s_openapi::Resource;
use kube::core::ObjectMeta;
use serde_json::json;

use crate::firewall::{
    api::{ACKNOWLEDGE_ANNOTATION, AddressSet, Firewall, MODE_ANNOTATION, NodePolicy, RETRY_ANNOTATION},
    merge::Fleet,
    model::{Addresses, FieldError, Listed, Mode, OrderedPolicy, Policy, Version},
};

#[derive(Clone, Debug)]
pub enum Object {
    Firewall(Box<Firewall>),
    Ordered(Box<NodePolicy>),
    Set(Box<AddressSet>),
}

pub(super) fn read_ordered(policy: &NodePolicy) -> Result<Arc<OrderedPolicy>, Vec<FieldError>> {
    OrderedPolicy::read(Version::of(&policy.metadata), &json!(policy.spec)).map(Arc::new)
}

impl Object {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Firewall(_) => Firewall::KIND,
            Self::Ordered(_) => NodePolicy::KIND,
            Self::Set(_) => AddressSet::KIND,
        }
    }

    pub fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::Firewall(it) => &it.metadata,
            Self::Ordered(it) => &it.metadata,
            Self::Set(it) => &it.metadata,
        }
    }

    pub fn name(&self) -> &str {
        self.metadata().name.as_deref().unwrap_or_default()
    }

    /// The names of the sets that it uses, if it is a valid ordered policy.
    pub fn sets(&self) -> Vec<String> {
        let Self::Ordered(policy) = self else { return Vec::new() };
        read_ordered(policy).iter().flat_map(|policy| policy.sets()).map(str::to_owned).collect()
    }

    pub(super) fn mode_annotation(&self) -> Option<&str> {
        self.metadata().annotations.as_ref()?.get(MODE_ANNOTATION).map(String::as_str)
    }

    /// Those of our annotations that have an effect on its kind.
    pub(super) fn annotations(&self) -> &'static [&'static str] {
        match self {
            Self::Firewall(_) => &[MODE_ANNOTATION, ACKNOWLEDGE_ANNOTATION],
            Self::Ordered(_) => &[ACKNOWLEDGE_ANNOTATION, RETRY_ANNOTATION],
            Self::Set(_) => &[ACKNOWLEDGE_ANNOTATION],
        }
    }

    pub(super) fn is_audit(&self) -> bool {
        match self {
            Self::Firewall(_) => self.mode_annotation() == Some("audit"),
            Self::Ordered(it) => it.spec.mode == Mode::Audit,
            Self::Set(_) => false,
        }
    }

    /// Takes the place of its earlier version. An invalid policy or set leaves that place empty.
    pub(super) fn put_into(&self, fleet: &mut Fleet) {
        let name = self.name();
        match self {
            Self::Firewall(firewall) => {
                fleet.policies.retain(|other| *other.name != *name);
                fleet.policies.push(Policy::read(firewall).into());
            }
            Self::Ordered(policy) => {
                fleet.ordered.retain(|other| **other.name() != *name);
                fleet.ordered.extend(read_ordered(policy));
            }
            Self::Set(set) => {
                fleet.sets.remove(name);
                let listed =
                    |addresses: Addresses| Listed { addresses: addresses.into(), version: String::new() };
                fleet.sets.extend(
                    Addresses::of_set(&set.spec).map(|addresses| (name.to_owned(), listed(addresses))),
                );
            }
        }
    }
}
