//! Carries a mutator's edit over to the object as it was sent, which can have fields that the mutator's type lacks.
//!
//! A patch from the sent object to the edited one would delete those. A patch between the type's own two views would
//! name paths that the object may not have, and would leave unknown fields behind when a list's items move.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
};

use serde_json::{Map, Value};

/// Past this many pairs, a list's edited items are not compared but matched in order.
const MAX_COMPARISONS: usize = 100_000;

/// `sent` with the change from `before` to `after`, where `before` is `sent` as the type sees it.
pub(super) fn carry_over(sent: &Value, before: &Value, after: &Value) -> Value {
    match (sent, before, after) {
        _ if before == after => sent.clone(),
        (Value::Object(sent), Value::Object(known), Value::Object(after)) => {
            let mut result = sent.clone();
            result.retain(|name, _| after.contains_key(name) || !known.contains_key(name));
            for (name, after) in after.iter().filter(|(name, after)| before[*name] != **after) {
                let sent = sent.get(name).unwrap_or(&Value::Null);
                result.insert(name.clone(), carry_over(sent, &before[name], after));
            }
            result.into()
        }
        // A type can leave out a part in which it knows nothing, as with `skip_serializing_if`.
        (Value::Object(_), Value::Null, Value::Object(_)) => carry_over(sent, &Map::new().into(), after),
        (Value::Array(sent), Value::Array(before), Value::Array(after)) => {
            // A set puts its items in an order of its own.
            let is_in_order = sent.len() == before.len() && sent.iter().zip(before).all(agree);
            let places =
                if is_in_order { (0..sent.len()).map(Some).collect() } else { origins(sent, before) };
            let item = |(after, origin): (&Value, Option<usize>)| match origin
                .and_then(|at| Some((places[at]?, at)))
            {
                Some((place, at)) => carry_over(&sent[place], &before[at], after),
                None => after.clone(),
            };
            after.iter().zip(origins(before, after)).map(item).collect()
        }
        _ => after.clone(),
    }
}

/// Whether the fields that both have are equal, lists aside.
fn agree((sent, known): (&Value, &Value)) -> bool {
    match (sent, known) {
        (Value::Object(sent), Value::Object(known)) => {
            known.iter().filter_map(|(name, known)| Some((sent.get(name)?, known))).all(agree)
        }
        (Value::Array(_), Value::Array(_)) => true,
        _ => sent == known,
    }
}

/// For each item of `after`, the place in `before` of the item that it was made from, unless it is new.
fn origins(before: &[Value], after: &[Value]) -> Vec<Option<usize>> {
    let mut pairs =
        Pairs { before, after, origins: vec![None; after.len()], is_taken: vec![false; before.len()] };
    if before.len() == after.len() {
        (0..after.len()).filter(|at| before[*at] == after[*at]).for_each(|at| pairs.join(at, at));
    }
    pairs.join_by(Some);
    pairs.join_by(|item| item.get("name"));
    pairs.join_by_likeness();
    pairs.origins
}

struct Pairs<'a> {
    before: &'a [Value],
    after: &'a [Value],
    origins: Vec<Option<usize>>,
    is_taken: Vec<bool>,
}

impl<'a> Pairs<'a> {
    fn join(&mut self, old: usize, new: usize) {
        if !self.is_taken[old] && self.origins[new].is_none() {
            self.is_taken[old] = true;
            self.origins[new] = Some(old);
        }
    }

    /// The places in each list that have no partner yet.
    fn single(&self) -> (Vec<usize>, Vec<usize>) {
        let old = (0..self.before.len()).filter(|at| !self.is_taken[*at]);
        (old.collect(), (0..self.after.len()).filter(|at| self.origins[*at].is_none()).collect())
    }

    fn join_by(&mut self, identity: impl Fn(&'a Value) -> Option<&'a Value>) {
        let ((old, new), mut waiting) = (self.single(), HashMap::<_, VecDeque<_>>::new());
        for at in old {
            identity(&self.before[at])
                .into_iter()
                .for_each(|id| waiting.entry(id).or_default().push_back(at));
        }
        for at in new {
            if let Some(old) = identity(&self.after[at]).and_then(|id| waiting.get_mut(id)?.pop_front()) {
                self.join(old, at);
            }
        }
    }

    /// The pairs with the most equal members go first, and among those the nearest.
    fn join_by_likeness(&mut self) {
        let ((old, new), Self { before, after, .. }) = (self.single(), &*self);
        let mut candidates: Vec<(usize, usize)> = if old.len().saturating_mul(new.len()) > MAX_COMPARISONS {
            old.into_iter().zip(new).collect()
        } else {
            old.iter().flat_map(|old| new.iter().map(|new| (*old, *new))).collect()
        };
        // Another name in another place is another item.
        candidates.retain(|&(old, new)| {
            old == new || before[old]["name"].is_null() || after[new]["name"].is_null()
        });
        candidates.sort_by_cached_key(|&(old, new)| {
            let members = before[old].as_object().into_iter().flatten();
            (Reverse(members.filter(|(name, value)| after[new][*name] == **value).count()), old.abs_diff(new))
        });
        candidates.into_iter().for_each(|(old, new)| self.join(old, new));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::core::json::{drop_nulls, tests::any_object};

    /// What a type sees that lacks every field called `x`.
    fn known(value: &Value) -> Value {
        match value {
            Value::Object(members) => members
                .iter()
                .filter(|(name, _)| *name != "x")
                .map(|(name, it)| (name.clone(), known(it)))
                .collect(),
            Value::Array(items) => items.iter().map(known).collect(),
            _ => value.clone(),
        }
    }

    fn edit(sent: Value, after: Value) -> Value {
        carry_over(&sent, &known(&sent), &after)
    }

    #[test]
    fn members_are_added_changed_and_removed_beside_unknown_ones() {
        let sent = json!({"x": 1, "spec": {"x": 2, "a": 1, "b": 1}});
        assert_eq!(
            edit(sent, json!({"spec": {"a": 2, "c": 3}})),
            json!({"x": 1, "spec": {"x": 2, "a": 2, "c": 3}})
        );
    }

    #[test]
    fn unknown_fields_follow_their_item_when_a_sidecar_goes_in_front() {
        let sent = json!([{"name": "a", "x": 1}, {"name": "b", "x": 2}]);
        let after = json!([{"name": "sidecar"}, {"name": "a", "env": 1}, {"name": "b"}]);
        assert_eq!(
            edit(sent, after),
            json!([{"name": "sidecar"}, {"name": "a", "env": 1, "x": 1}, {"name": "b", "x": 2}])
        );
    }

    #[test]
    fn a_new_item_inherits_nothing_from_one_that_was_removed_elsewhere() {
        let sent = json!([{"name": "a", "x": 1}, {"name": "b", "x": 2}]);
        assert_eq!(
            edit(sent, json!([{"name": "b"}, {"name": "c"}])),
            json!([{"name": "b", "x": 2}, {"name": "c"}])
        );
    }

    #[test]
    fn items_without_a_name_are_matched_by_likeness_and_then_by_place() {
        let sent = json!([{"port": 1, "x": 1}, {"port": 2, "x": 2}]);
        let swapped = edit(sent.clone(), json!([{"port": 2, "tls": 1}, {"port": 1, "tls": 1}]));
        assert_eq!(swapped, json!([{"port": 2, "tls": 1, "x": 2}, {"port": 1, "tls": 1, "x": 1}]));
        assert_eq!(
            edit(sent, json!([{"port": 3}, {"port": 4}])),
            json!([{"port": 3, "x": 1}, {"port": 4, "x": 2}])
        );
    }

    #[test]
    fn items_that_differ_only_in_unknown_fields_stay_in_their_places() {
        let sent = json!([{"x": 1}, {"x": 2}]);
        assert_eq!(edit(sent, json!([{"a": 1}, {}])), json!([{"a": 1, "x": 1}, {"x": 2}]));
    }

    #[test]
    fn the_right_item_goes_if_the_type_has_sorted_them() {
        let (sent, before) =
            (json!([{"port": 2, "x": 2}, {"port": 1, "x": 1}]), json!([{"port": 1}, {"port": 2}]));
        assert_eq!(carry_over(&sent, &before, &json!([{"port": 1}])), json!([{"port": 1, "x": 1}]));
        assert_eq!(carry_over(&json!([2, 1, 2]), &json!([1, 2]), &json!([1, 2, 3])), json!([1, 2, 3]));
    }

    #[test]
    fn a_default_of_the_types_own_is_written_only_if_it_is_edited() {
        let (sent, before) = (json!({}), json!({"a": {"b": 1}, "c": 1}));
        assert_eq!(
            carry_over(&sent, &before, &json!({"a": {"b": 1, "d": 2}, "c": 1})),
            json!({"a": {"b": 1, "d": 2}})
        );
    }

    proptest! {
        #[test]
        fn the_type_reads_back_exactly_what_the_mutator_returned(sent in any_object(), after in any_object()) {
            let [mut sent, mut after] = [sent, after].map(Value::from);
            drop_nulls(&mut sent);
            drop_nulls(&mut after);
            sent["x"] = json!("unknown");
            let result = edit(sent, after.clone());
            prop_assert_eq!((known(&result), &result["x"]), (after, &json!("unknown")));
        }
    }
}
