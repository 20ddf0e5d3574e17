//! Comparisons of what a run wants with what the API server stores.

use serde_json::{Map, Value};

pub(super) const TRANSITION_TIME: &str = "lastTransitionTime";

/// The stored values of the fields that were `sent`, defaults and normalisation included. While it stays the
/// same, nobody has touched those fields.
///
/// `None` if a field with a value did not come back. It may be write-only, as a Secret's `stringData` is, and
/// then a change to it could not be seen.
pub(super) fn footprint(sent: &Value, stored: &Value) -> Option<Value> {
    match (sent, stored) {
        (Value::Object(sent), _) => sent
            .iter()
            .map(|(name, sent)| Some((name.clone(), footprint(sent, &stored[name])?)))
            .collect::<Option<Map<_, _>>>()
            .map(Value::Object),
        (_, Value::Null) if !is_zero(sent) => None,
        _ => Some(stored.clone()),
    }
}

/// Go leaves these out when it writes an object.
fn is_zero(value: &Value) -> bool {
    value.as_array().is_some_and(Vec::is_empty) || *value == "" || *value == false || *value == 0
}

/// Whether the apply that left `fields` was of exactly the `wanted` fields, and they still hold the wanted values.
/// A false "no" only costs a request.
pub(super) fn is_applied(wanted: &Value, stored: &Value, fields: &Value) -> bool {
    // An object's identity is not a managed field.
    let mut wanted = wanted.clone();
    wanted["metadata"].as_object_mut().into_iter().for_each(|metadata| {
        metadata.retain(|name, _| name != "name" && name != "namespace");
    });
    wanted.as_object_mut().into_iter().for_each(|object| {
        object.retain(|name, value| match name.as_str() {
            "apiVersion" | "kind" => false,
            "metadata" => value.as_object().is_some_and(|metadata| !metadata.is_empty()),
            _ => true,
        });
    });
    fields.is_object() && covers(fields, &wanted, stored)
}

/// `fields` is a FieldsV1 tree: `f:name` for a member, `k:{keys}` or `v:value` for a list item, `.` for itself.
fn covers(fields: &Value, wanted: &Value, stored: &Value) -> bool {
    let children = || fields.as_object().into_iter().flatten().filter(|(name, _)| *name != ".");
    match wanted {
        _ if children().next().is_none() => wanted == stored,
        Value::Object(members) => {
            let member_is_covered = |(name, wanted): (&String, &Value)| {
                fields.get(format!("f:{name}")).is_some_and(|fields| covers(fields, wanted, &stored[name]))
            };
            children().count() == members.len() && members.iter().all(member_is_covered)
        }
        Value::Array(items) => {
            // One pass over the stored items, so that a change of order counts as a difference.
            let mut stored = stored.as_array().into_iter().flatten();
            let item_is_covered = |wanted: &Value| {
                stored.any(|stored| {
                    children().any(|(name, fields)| names(name, stored) && covers(fields, wanted, stored))
                })
            };
            children().count() == items.len() && items.iter().all(item_is_covered)
        }
        _ => false,
    }
}

fn names(field: &str, item: &Value) -> bool {
    match field.split_once(':').map(|(sort, text)| (sort, serde_json::from_str::<Value>(text))) {
        Some(("k", Ok(Value::Object(keys)))) => keys.iter().all(|(name, value)| item[name] == *value),
        Some(("v", Ok(value))) => value == *item,
        _ => false,
    }
}

/// The merge patch from `stored` to `wanted`, if they differ. `known` is `stored` as the author's type sees it;
/// fields that the type lacks belong to somebody else and stay.
pub(super) fn merge_patch(stored: &Value, known: &Value, wanted: &Value) -> Option<Value> {
    let (Value::Object(stored), Value::Object(wanted)) = (stored, wanted) else {
        return (stored != wanted && (stored.is_null() || known != wanted)).then(|| wanted.clone());
    };
    let changed = wanted.iter().filter_map(|(name, wanted)| {
        Some((name.clone(), merge_patch(stored.get(name).unwrap_or(&Value::Null), &known[name], wanted)?))
    });
    let dropped = stored.keys().filter(|name| known.get(name).is_some() && !wanted.contains_key(*name));
    let patch: Map<_, _> = changed.chain(dropped.map(|name| (name.clone(), Value::Null))).collect();
    (!patch.is_empty()).then_some(Value::Object(patch))
}

pub(super) fn conditions_of(status: &Value) -> &[Value] {
    status["conditions"].as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn type_of(condition: &Value) -> &str {
    condition["type"].as_str().unwrap_or_default()
}

pub(super) fn each_condition(status: &mut Value) -> impl Iterator<Item = &mut Map<String, Value>> {
    let list = status.get_mut("conditions").and_then(Value::as_array_mut);
    list.into_iter().flatten().filter_map(Value::as_object_mut)
}

/// Gives each wanted condition the time of an `earlier` one with the same type and status.
pub(super) fn keep_transition_times(wanted: &mut Value, earlier: &Value) {
    for condition in each_condition(wanted) {
        let same = |old: &&Value| ["type", "status"].iter().all(|name| old.get(name) == condition.get(*name));
        if let Some(time) = conditions_of(earlier).iter().find(same).and_then(|old| old.get(TRANSITION_TIME))
        {
            condition.insert(TRANSITION_TIME.into(), time.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_footprint_ignores_foreign_fields_and_distrusts_write_only_ones() {
        let sent = json!({"spec": {"cpu": "1000m", "paused": false}});
        let stored = json!({"spec": {"cpu": "1", "defaulted": 3}, "status": {}});
        assert_eq!(footprint(&sent, &stored), Some(json!({"spec": {"cpu": "1", "paused": null}})));
        assert_eq!(footprint(&json!({"stringData": {"a": "b"}}), &json!({"data": {"a": "Yg=="}})), None);
    }

    #[test]
    fn an_apply_is_recognised_only_if_fields_values_and_order_all_match() {
        let port = json!({".": {}, "f:port": {}});
        let fields =
            json!({"f:spec": {"f:a": {}, "f:ports": {r#"k:{"port":1}"#: port, r#"k:{"port":2}"#: port}}});
        let stored =
            json!({"spec": {"a": 1, "theirs": 2, "ports": [{"port": 1, "protocol": "TCP"}, {"port": 2}]}});
        let check = |spec: Value| {
            let wanted = json!({"apiVersion": "v1", "metadata": {"name": "n"}, "spec": spec});
            is_applied(&wanted, &stored, &fields)
        };
        let ports = json!([{"port": 1}, {"port": 2}]);
        assert!(check(json!({"a": 1, "ports": ports})));
        assert!(!check(json!({"a": 2, "ports": ports})));
        assert!(!check(json!({"ports": ports})));
        assert!(!check(json!({"a": 1, "theirs": 2, "ports": ports})));
        assert!(!check(json!({"a": 1, "ports": [{"port": 1}]})));
        assert!(!check(json!({"a": 1, "ports": [{"port": 2}, {"port": 1}]})));
    }

    #[test]
    fn a_status_patch_removes_our_stale_fields_and_keeps_other_writers() {
        let stored = json!({"nodes": {"a": 1, "b": 2}, "theirs": true});
        let known = json!({"nodes": {"a": 1, "b": 2}});
        assert_eq!(
            merge_patch(&stored, &known, &json!({"nodes": {"a": 1}})),
            Some(json!({"nodes": {"b": null}}))
        );
        assert_eq!(merge_patch(&stored, &known, &known), None);
        assert_eq!(merge_patch(&Value::Null, &json!({"n": 0}), &json!({"n": 0})), Some(json!({"n": 0})));
    }
}
