//! Which of several objects with one name may use it on a node.
//!
//! The daemon knows a workload by the object's name alone, so objects of one name in two namespaces would share one.

use std::collections::BTreeSet;

use crate::rmd::api::RmdWorkload;

pub struct Claimant<'a> {
    pub object: &'a RmdWorkload,
    /// Empty if the object is invalid or being deleted.
    pub wants: BTreeSet<String>,
}

impl Claimant<'_> {
    /// The lowest rank wins: an object that has the node, then the oldest. `None` if this one neither has nor wants it.
    fn rank(&self, node: &str) -> Option<impl Ord> {
        let RmdWorkload { metadata, status, .. } = self.object;
        let state = status.as_ref().and_then(|status| status.workload_states.get(node));
        let possession = match state {
            Some(state) if !state.id.is_empty() => 0,
            Some(state) if state.claimed => 1,
            _ if self.wants.contains(node) => 2,
            _ => return None,
        };
        Some((possession, &metadata.creation_timestamp, &metadata.namespace))
    }

    /// The rival that has the name on `node`, if this object does not.
    pub fn yields_to<'a>(&self, rivals: &'a [Self], node: &str) -> Option<&'a RmdWorkload> {
        let ranked = rivals.iter().filter_map(|rival| Some((rival.rank(node)?, rival.object)));
        let (theirs, strongest) = ranked.min_by(|a, b| a.0.cmp(&b.0))?;
        self.rank(node).is_none_or(|ours| theirs < ours).then_some(strongest)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn possession_beats_age_and_age_beats_the_alphabet() {
        let object = |namespace: &str, year: u16, state: &Value| -> RmdWorkload {
            let metadata =
                json!({"namespace": namespace, "creationTimestamp": format!("{year}-01-01T00:00:00Z")});
            serde_json::from_value(
                json!({"metadata": metadata, "spec": {}, "status": {"workloadStates": {"n": state}}}),
            )
            .unwrap()
        };
        let (nothing, claim, id) = (json!({}), json!({"claimed": true}), json!({"id": "1"}));
        for (winner, loser) in [
            (object("a", 2020, &nothing), object("b", 2020, &nothing)),
            (object("b", 2020, &id), object("a", 2021, &id)),
            (object("b", 2021, &claim), object("a", 2020, &nothing)),
            (object("b", 2021, &id), object("a", 2020, &claim)),
        ] {
            let [winner, loser] =
                [&winner, &loser].map(|object| [Claimant { object, wants: ["n".into()].into() }]);
            assert!(winner[0].yields_to(&loser, "n").is_none());
            assert!(loser[0].yields_to(&winner, "n").is_some());
            assert!(loser[0].yields_to(&winner, "elsewhere").is_none());
        }
    }
}
