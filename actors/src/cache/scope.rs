//! Which objects one watch covers.

use std::fmt;

use kube::core::{Selector, SelectorExt};

use crate::core::{ApiKind, Key, escape, json};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scope {
    pub(crate) kind: ApiKind,
    pub(crate) namespace: Option<String>,
    pub(crate) labels: Selector,
    pub(crate) fields: Vec<(String, String)>,
}

impl Scope {
    pub(crate) fn all(kind: ApiKind) -> Self {
        Self { kind, namespace: None, labels: Selector::default(), fields: Vec::new() }
    }

    pub(crate) fn of_one(kind: ApiKind, key: &Key) -> Self {
        let fields = vec![("metadata.name".into(), key.name().into())];
        Self { namespace: key.namespace().map(Into::into), fields, ..Self::all(kind) }
    }

    /// Whether an edit can take an object out of this scope.
    pub(crate) fn can_be_left(&self) -> bool {
        self.widened() != *self
    }

    /// This scope and all that can have left it: only the terms on fields that never change stay.
    pub(crate) fn widened(&self) -> Self {
        let is_pod = self.kind.group.is_empty() && self.kind.plural == "pods";
        let is_fixed = |path: &str| {
            matches!(path, "metadata.name" | "metadata.namespace") || (is_pod && path == "spec.nodeName")
        };
        let mut wide = Self { labels: Selector::default(), ..self.clone() };
        wide.fields.retain(|(path, value)| is_fixed(path) && !value.is_empty());
        wide
    }

    pub(crate) fn selectors(&self) -> String {
        format!("{};{}", self.labels, self.field_selector())
    }

    pub(crate) fn covers(&self, key: &Key) -> bool {
        self.namespace.as_deref().is_none_or(|namespace| key.namespace() == Some(namespace))
    }

    /// Whether an object can exist in a covered namespace and still be absent here.
    pub(crate) fn is_selective(&self) -> bool {
        !self.labels.selects_all() || !self.fields.is_empty()
    }

    /// Whether the API server would send this object to the watch.
    pub(crate) fn selects(&self, object: &[u8]) -> bool {
        let field_matches = |(path, wanted): &(String, String)| match json::find(object, path.split('.')) {
            Some(value) => json::string(value).map_or(value == wanted.as_bytes(), |text| text == *wanted),
            None => matches!(wanted.as_str(), "" | "false" | "0"),
        };
        (self.labels.selects_all() || self.labels.matches(&json::read(object, ["metadata", "labels"])))
            && self.fields.iter().all(field_matches)
    }

    /// The collection's path and query, to which `&name=value` can be appended.
    pub(crate) fn url(&self, first_parameter: &str) -> String {
        let mut url = format!("{}?{first_parameter}", self.kind.collection_path(self.namespace.as_deref()));
        if !self.labels.selects_all() {
            url += &format!("&labelSelector={}", escape(&self.labels.to_string()));
        }
        if !self.fields.is_empty() {
            url += &format!("&fieldSelector={}", escape(&self.field_selector()));
        }
        url
    }

    fn field_selector(&self) -> String {
        let quote = |value: &str| value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let terms: Vec<_> =
            self.fields.iter().map(|(path, value)| format!("{path}={}", quote(value))).collect();
        terms.join(",")
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        if let Some(namespace) = &self.namespace {
            write!(f, " in {namespace}")?;
        }
        for selector in [self.labels.to_string(), self.field_selector()] {
            if !selector.is_empty() {
                write!(f, " with {selector}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[test]
    fn a_field_value_cannot_add_a_term() {
        let mut scope = Scope::all(ApiKind::of::<Pod>());
        scope.fields.push(("spec.nodeName".into(), "a,b=c".into()));
        assert_eq!(
            scope.url("limit=1"),
            "/api/v1/pods?limit=1&fieldSelector=spec.nodeName%3Da%5C%2Cb%5C%3Dc"
        );
        assert!(scope.selects(br#"{"spec":{"nodeName":"a,b=c"}}"#));
        assert!(!scope.selects(br#"{"spec":{}}"#));
    }
}
