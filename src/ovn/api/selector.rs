//! Label selectors in the syntax of `kubectl --selector`.

use std::collections::BTreeSet;

use kube::core::{Expression, Selector};

use crate::support::names::{is_label_key, is_label_value};

/// The error is the requirement that could not be read.
pub fn parse(text: &str) -> Result<Selector, &str> {
    let mut in_set = false;
    let ends_requirement = move |it: char| {
        in_set = (in_set || it == '(') && it != ')';
        it == ',' && !in_set
    };
    text.split(ends_requirement).map(str::trim).map(|part| requirement(part).ok_or(part)).collect()
}

fn requirement(text: &str) -> Option<Expression> {
    let key = |text: &str| is_label_key(text.trim()).then(|| text.trim().to_owned());
    let value = |text: &str| is_label_value(text.trim()).then(|| text.trim().to_owned());

    if let Some((head, set)) = text.split_once('(') {
        let values = set.strip_suffix(')')?.split(',').map(value).collect::<Option<BTreeSet<_>>>()?;
        return match head.trim_end().rsplit_once(' ')? {
            (name, "in") => Some(Expression::In(key(name)?, values)),
            (name, "notin") => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    Some(if let Some((name, wanted)) = text.split_once("!=") {
        Expression::NotEqual(key(name)?, value(wanted)?)
    } else if let Some((name, wanted)) = text.split_once("==").or_else(|| text.split_once('=')) {
        Expression::Equal(key(name)?, value(wanted)?)
    } else if let Some(name) = text.strip_prefix('!') {
        Expression::DoesNotExist(key(name)?)
    } else {
        Expression::Exists(key(text)?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_is_read() {
        let selector = parse("a=1, x.io/b == 2,c!=,d,! e,f in (1, 2),g notin(3)").unwrap();
        assert_eq!(selector.to_string(), "a=1,x.io/b=2,c!=,d,!e,f in (1,2),g notin (3)");
    }

    #[test]
    fn the_bad_requirement_is_named() {
        for bad in ["", "=1", "a=1=2", "a: 1", "a in (1", "a in (1) b", "a within (1)", "in (1)", "a>1"] {
            assert_eq!(parse(&format!("ok,{bad}")).unwrap_err(), bad);
        }
    }
}
