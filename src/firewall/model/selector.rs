//! Node selectors: checked as Kubernetes checks them, and compared with each other.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use super::FieldError;
use crate::support::names::{is_label_key, is_label_value};

/// The labels of a node.
pub type Labels = BTreeMap<String, String>;

/// A valid selector, as what it allows for each label that it mentions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeSelector(BTreeMap<String, Allowed>);

/// The states of one label that pass. `None` stands for the label's absence.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Allowed {
    Only(BTreeSet<Option<String>>),
    AllBut(BTreeSet<Option<String>>),
}

impl Allowed {
    fn has(&self, value: Option<&String>) -> bool {
        match self {
            Self::Only(values) => values.iter().any(|it| it.as_ref() == value),
            Self::AllBut(values) => values.iter().all(|it| it.as_ref() != value),
        }
    }

    fn and(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::AllBut(a), Self::AllBut(b)) => Self::AllBut(a | b),
            (Self::Only(values), rest) | (rest, Self::Only(values)) => {
                Self::Only(values.iter().filter(|value| rest.has(value.as_ref())).cloned().collect())
            }
        }
    }

    fn is_empty(&self) -> bool {
        matches!(self, Self::Only(values) if values.is_empty())
    }

    fn meets(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::AllBut(_), Self::AllBut(_)) => true,
            (Self::Only(values), rest) | (rest, Self::Only(values)) => {
                values.iter().any(|it| rest.has(it.as_ref()))
            }
        }
    }

    fn parse(requirement: &LabelSelectorRequirement) -> Result<Self, FieldError> {
        let values = requirement.values.as_deref().unwrap_or_default();
        if let Some(value) = values.iter().find(|value| !is_label_value(value)) {
            return Err(FieldError::new("values", value, BAD_VALUE));
        }
        let listed = || values.iter().cloned().map(Some).collect();
        match (requirement.operator.as_str(), values.is_empty()) {
            ("In", false) => Ok(Self::Only(listed())),
            ("NotIn", false) => Ok(Self::AllBut(listed())),
            ("Exists", true) => Ok(Self::AllBut([None].into())),
            ("DoesNotExist", true) => Ok(Self::Only([None].into())),
            ("In" | "NotIn", true) => {
                Err(FieldError::new("values", (), "In and NotIn need at least one value"))
            }
            ("Exists" | "DoesNotExist", false) => {
                Err(FieldError::new("values", values, "Exists and DoesNotExist take no values"))
            }
            (other, _) => {
                Err(FieldError::new("operator", other, "must be In, NotIn, Exists or DoesNotExist"))
            }
        }
    }
}

const BAD_KEY: &str = "is not a label key";
const BAD_VALUE: &str = "is not a label value";

impl NodeSelector {
    /// Checks a selector. The error's path starts inside it.
    pub fn parse(selector: &LabelSelector) -> Result<Self, FieldError> {
        let mut parsed = Self::default();
        for (key, value) in selector.match_labels.iter().flatten() {
            if !is_label_key(key) {
                return Err(FieldError::new("matchLabels", key, BAD_KEY));
            }
            if !is_label_value(value) {
                return Err(FieldError::new(format!("matchLabels[{key}]"), value, BAD_VALUE));
            }
            parsed.require(key, &Allowed::Only([Some(value.clone())].into()));
        }
        for (i, requirement) in selector.match_expressions.iter().flatten().enumerate() {
            let path = format!("matchExpressions[{i}]");
            if !is_label_key(&requirement.key) {
                return Err(FieldError::new("key", &requirement.key, BAD_KEY).under(&path));
            }
            parsed
                .require(&requirement.key, &Allowed::parse(requirement).map_err(|error| error.under(&path))?);
        }
        Ok(parsed)
    }

    fn require(&mut self, key: &str, allowed: &Allowed) {
        let both = self.0.get(key).map_or_else(|| allowed.clone(), |earlier| earlier.and(allowed));
        self.0.insert(key.to_owned(), both);
    }

    /// The nodes that match both.
    #[must_use]
    pub fn and(&self, other: &Self) -> Self {
        let mut both = self.clone();
        other.0.iter().for_each(|(key, allowed)| both.require(key, allowed));
        both
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(key, allowed)| allowed.has(labels.get(key)))
    }

    /// Whether a node could match both.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let meets = |(key, ours): (_, &Allowed)| other.0.get(key).is_none_or(|theirs| ours.meets(theirs));
        !self.0.values().chain(other.0.values()).any(Allowed::is_empty) && self.0.iter().all(meets)
    }

    /// Whether every node that matches this one also matches `other`.
    pub fn implies(&self, other: &Self) -> bool {
        other.0.iter().all(|(key, theirs)| {
            self.0.get(key).is_some_and(|ours| ours == theirs || ours.and(theirs) == *ours)
        })
    }

    /// The fewest labels that match, if any can.
    pub fn example(&self) -> Labels {
        let value = |allowed: &Allowed| match allowed {
            Allowed::Only(values) => values.first().cloned().flatten(),
            // The empty value is what role labels have.
            Allowed::AllBut(_) => {
                let values = (0..).map(|length| Some("x".repeat(length)));
                [None].into_iter().chain(values).find(|value| allowed.has(value.as_ref())).flatten()
            }
        };
        self.0.iter().filter_map(|(key, allowed)| Some((key.clone(), value(allowed)?))).collect()
    }
}

/// One spelling for all selectors that mean the same. Slices are found by it, so it never changes.
impl fmt::Display for NodeSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requirement = |(key, allowed): (&String, &Allowed)| {
            let (Allowed::Only(values) | Allowed::AllBut(values)) = allowed;
            let listed = Vec::from_iter(values.iter().flatten().map(String::as_str)).join(",");
            match (allowed, values.contains(&None), values.iter().flatten().count()) {
                (Allowed::Only(_), true, _) => format!("!{key}"),
                (Allowed::Only(_), false, 1) => format!("{key}={listed}"),
                (Allowed::Only(_), false, _) => format!("{key} in ({listed})"),
                (Allowed::AllBut(_), true, 0) => key.clone(),
                (Allowed::AllBut(_), true, _) => format!("{key},{key} notin ({listed})"),
                (Allowed::AllBut(_), false, _) => format!("{key} notin ({listed})"),
            }
        };
        f.write_str(&Vec::from_iter(self.0.iter().map(requirement)).join(","))
    }
}

#[cfg(test)]
mod tests {
    use kube::core::{Selector, SelectorExt};
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn selectors() -> impl Strategy<Value = LabelSelector> {
        let requirement =
            ("[ab]", 0..4_usize, prop::collection::vec("[xy]", 1..3)).prop_map(|(key, op, values)| {
                let operator = ["In", "NotIn", "Exists", "DoesNotExist"][op].to_owned();
                LabelSelectorRequirement { key, operator, values: (op < 2).then_some(values) }
            });
        (prop::collection::btree_map("[ab]", "[xy]", 0..2), prop::collection::vec(requirement, 0..3))
            .prop_map(|(labels, requirements)| LabelSelector {
                match_labels: Some(labels),
                match_expressions: Some(requirements),
            })
    }

    /// Every node that the selectors above can tell apart.
    fn nodes() -> Vec<Labels> {
        let states = [None, Some("x"), Some("y"), Some("z")];
        let label = |key: &str, value: Option<&str>| value.map(|value| (key.to_owned(), value.to_owned()));
        states
            .iter()
            .flat_map(|a| states.map(|b| label("a", *a).into_iter().chain(label("b", b)).collect()))
            .collect()
    }

    proptest! {
        #[test]
        fn selectors_agree_with_trying_every_node(one in selectors(), two in selectors()) {
            let (a, b) = (NodeSelector::parse(&one).unwrap(), NodeSelector::parse(&two).unwrap());
            let (nodes, reference) = (nodes(), Selector::try_from(one).unwrap());
            prop_assert!(nodes.iter().all(|node| a.matches(node) == reference.matches(node)));
            prop_assert_eq!(a.may_overlap(&b), nodes.iter().any(|node| a.matches(node) && b.matches(node)));
            if a.may_overlap(&a) {
                prop_assert!(a.matches(&a.example()));
                prop_assert_eq!(a.to_string() == b.to_string(), a == b);
                prop_assert_eq!(a.implies(&b), nodes.iter().all(|node| !a.matches(node) || b.matches(node)));
            }
        }
    }

    #[test]
    fn invalid_selectors_name_their_field() {
        let expression = |operator, values| json!({ "matchExpressions": [{ "key": "a", "operator": operator, "values": values }] });
        for (selector, field) in [
            (expression("in", json!(["x"])), "matchExpressions[0].operator"),
            (expression("NotIn", json!([])), "matchExpressions[0].values"),
            (expression("Exists", json!(["x"])), "matchExpressions[0].values"),
            (json!({ "matchLabels": { "a b": "x" } }), "matchLabels"),
            (json!({ "matchLabels": { "example.com/a": "x,y" } }), "matchLabels[example.com/a]"),
        ] {
            assert_eq!(
                NodeSelector::parse(&serde_json::from_value(selector).unwrap()).unwrap_err().field,
                field
            );
        }
    }
}
