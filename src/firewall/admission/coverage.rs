//! Which packets are left once some rules have had their turn.

use crate::firewall::model::{Match, PortRange, Rule};

/// Whether some packet matches `wanted` and none of `rules`.
pub fn gets_past(wanted: Match, rules: &[&Rule]) -> bool {
    if rules.iter().any(|rule| rule.matcher == Match::Any || rule.matcher == wanted) {
        return false;
    }
    let Match::Ports(transport, PortRange { first, last }) = wanted else { return true };
    let mut taken: Vec<_> = (rules.iter())
        .filter_map(|rule| match rule.matcher {
            Match::Ports(other, range)
                if other == transport && range.first <= last && first <= range.last =>
            {
                Some(range)
            }
            _ => None,
        })
        .collect();
    taken.sort_unstable();
    let mut free = u32::from(first);
    for range in taken {
        if u32::from(range.first) > free {
            return true;
        }
        free = free.max(u32::from(range.last) + 1);
    }
    free <= u32::from(last)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::firewall::model::{Action, Transport};

    fn ranges() -> impl Strategy<Value = PortRange> {
        (65520..=65535_u16, 0..6_u16)
            .prop_map(|(first, more)| PortRange { first, last: first.saturating_add(more) })
    }

    proptest! {
        #[test]
        fn coverage_agrees_with_trying_every_port(wanted in ranges(), taken in prop::collection::vec(ranges(), 0..8)) {
            let tcp = |range| Match::Ports(Transport::Tcp, range);
            let rule = |range: &PortRange| Rule { order: 1, matcher: tcp(*range), action: Action::Deny, policy: None, audit: false, allow_replies: false };
            let rules: Vec<_> = taken.iter().map(rule).collect();
            let expected = (wanted.first..=wanted.last).any(|port| !taken.iter().any(|range| range.contains(port)));
            prop_assert_eq!(gets_past(tcp(wanted), &rules.iter().collect::<Vec<_>>()), expected);
        }
    }
}
