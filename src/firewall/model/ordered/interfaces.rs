//! The names and patterns in a policy's `subject.interfaces`.

use crate::firewall::model::{FieldError, MAX_INTERFACE_NAME};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InterfacePatterns(Vec<String>);

impl InterfacePatterns {
    /// The error's field is an index, such as `[3]`.
    pub(super) fn parse(patterns: &[String]) -> Result<Self, FieldError> {
        for (i, pattern) in patterns.iter().enumerate() {
            let reason = if pattern.is_empty() || pattern.len() > MAX_INTERFACE_NAME {
                "an interface name has 1 to 127 bytes"
            } else if pattern.contains(|it: char| "/:".contains(it) || it.is_whitespace() || it.is_control())
            {
                "Linux allows no such interface name"
            } else if pattern.contains(['?', '[', '^', '$', '|', ',', '+']) {
                "only * is special in a pattern, and it stands for any characters; list each name or pattern by itself"
            } else {
                continue;
            };
            return Err(FieldError::new(format!("[{i}]"), pattern, reason));
        }
        Ok(Self(patterns.to_vec()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &String> {
        self.0.iter()
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| matches(pattern, name))
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    inner
        .and_then(|inner| middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_characters() {
        for (pattern, name) in
            [("eth0", "eth0"), ("en*", "en"), ("*", "x"), ("e*s*0", "enp1s0f0"), ("*.100", "eth0.100")]
        {
            assert!(matches(pattern, name), "{pattern} {name}");
        }
        for (pattern, name) in [("eth0", "eth01"), ("en*", "ven0"), ("ab*ba", "aba"), ("e*s*s", "eths")] {
            assert!(!matches(pattern, name), "{pattern} {name}");
        }
    }
}
