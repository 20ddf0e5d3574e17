//! Decodes an object as strictly as kubectl and the API server do before they ask the webhook.

use std::{
    collections::{BTreeMap, HashSet},
    sync::LazyLock,
};

use k8s_openapi::{Metadata, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    firewall::{
        api::crds,
        model::{FieldError, MAX_ERRORS},
    },
    support::names::{is_label_key, is_label_value},
};

/// The API server's limit for the keys and values of all annotations.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;
/// etcd's default limit for one write.
const MAX_OBJECT_BYTES: usize = 3 << 19;

/// By kind.
static SCHEMAS: LazyLock<BTreeMap<String, Value>> = LazyLock::new(|| {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let metadata = json!(settings.into_generator().into_root_schema_for::<ObjectMeta>());
    let of_kind = |crd| {
        let mut schema = json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
        schema["properties"]["metadata"] = metadata.clone();
        schema
    };
    crds().into_iter().map(|crd| (crd.spec.names.kind.clone(), of_kind(crd))).collect()
});

pub fn is_our_kind(kind: &str) -> bool {
    SCHEMAS.contains_key(kind)
}

pub fn decode<K: Metadata<Ty = ObjectMeta> + DeserializeOwned>(
    mut object: Value,
) -> Result<K, Vec<FieldError>> {
    let mut errors = Vec::new();
    if object["apiVersion"] != K::API_VERSION {
        errors.push(FieldError::new(
            "apiVersion",
            &object["apiVersion"],
            format!("must be {}", K::API_VERSION),
        ));
    }
    check_fields(&mut object, &SCHEMAS[K::KIND], "", &mut errors);
    if !errors.is_empty() {
        return Err(errors);
    }
    let bytes = object.to_string().len();
    if bytes > MAX_OBJECT_BYTES {
        let reason = format!("{bytes} bytes exceed etcd's limit of 1.5 MiB for an object; split it");
        return Err(vec![FieldError::new("spec", (), reason)]);
    }
    let decoded: K = FieldError::decode(&object, "").map_err(|error| vec![error])?;
    errors.extend(check_metadata(decoded.metadata()).take(MAX_ERRORS));
    if errors.is_empty() { Ok(decoded) } else { Err(errors) }
}

/// Refuses unknown fields, drops empty ones, and reads 80.0 as 80. The types and the model check the values.
fn check_fields(value: &mut Value, schema: &Value, path: &str, errors: &mut Vec<FieldError>) {
    match value {
        _ if errors.len() >= MAX_ERRORS => {}
        Value::Number(number) => {
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 1e15) {
                *value = (whole as i64).into();
            }
        }
        Value::String(text) if schema["format"] == "date-time" && !is_rfc_3339(text) => {
            errors.push(FieldError::new(path, &*text, "must be a time such as 2027-01-31T18:00:00Z"));
        }
        Value::Array(items) => {
            for (i, item) in items.iter_mut().enumerate() {
                check_fields(item, &schema["items"], &format!("{path}[{i}]"), errors);
            }
        }
        Value::Object(fields) => {
            let Some(known) = schema["properties"].as_object() else { return };
            let path_of =
                |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
            let before = errors.len();
            fields.retain(|name, field| !(field.is_null() && known.contains_key(name)));
            for (name, field) in &mut *fields {
                match known.get(name) {
                    Some(schema) => check_fields(field, schema, &path_of(name), errors),
                    None if errors.len() < MAX_ERRORS => {
                        let names = known.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
                        errors.push(FieldError::new(
                            path_of(name),
                            (),
                            format!("unknown field; the fields here are {names}"),
                        ));
                    }
                    None => {}
                }
            }
            // A field that is missing because it is misspelt has been named already.
            let required =
                schema["required"].as_array().filter(|_| errors.len() == before).into_iter().flatten();
            let missing = required.filter_map(Value::as_str).filter(|name| !fields.contains_key(*name));
            errors.extend(missing.map(|name| FieldError::new(path_of(name), (), "is required")));
        }
        _ => {}
    }
}

/// Decoding checks the numbers, but also takes forms of ISO 8601 that the API server does not.
fn is_rfc_3339(text: &str) -> bool {
    let shape: String =
        text.chars().map(|it| if it.is_ascii_digit() { '0' } else { it.to_ascii_uppercase() }).collect();
    let Some(rest) = shape.strip_prefix("0000-00-00T00:00:00") else { return false };
    ["Z", "+00:00", "-00:00"]
        .contains(&rest.strip_prefix('.').map_or(rest, |fraction| fraction.trim_start_matches('0')))
}

fn check_metadata(metadata: &ObjectMeta) -> impl Iterator<Item = FieldError> {
    const BAD_KEY: &str =
        "must be up to 63 letters, digits, and inner '-', '_' and '.', after an optional DNS name and '/'";
    const BAD_VALUE: &str = "a label's value is up to 63 letters, digits, and inner '-', '_' and '.'";
    let refuse =
        |field: &str, value: &str, reason: &str| FieldError::new(format!("metadata.{field}"), value, reason);
    let (labels, annotations) = (metadata.labels.iter().flatten(), metadata.annotations.iter().flatten());
    let bytes: usize = annotations.clone().map(|(key, value)| key.len() + value.len()).sum();
    let size = (bytes > MAX_ANNOTATION_BYTES).then(|| {
        FieldError::new("metadata.annotations", (), format!("{bytes} bytes exceed the limit of 256 KiB"))
    });
    let keys = (labels.clone().map(|(key, _)| ("labels", key.clone())))
        .chain(annotations.map(|(key, _)| ("annotations", key.to_lowercase())))
        .chain(metadata.finalizers.iter().flatten().map(|name| ("finalizers", name.clone())));
    let keys =
        keys.filter(|(_, key)| !is_label_key(key)).map(move |(field, key)| refuse(field, &key, BAD_KEY));
    let values = labels.filter(|(_, value)| !is_label_value(value));
    let values = values.map(move |(key, value)| refuse(&format!("labels[{key}]"), value, BAD_VALUE));
    let mut controllers = HashSet::new();
    let owners = metadata.owner_references.iter().flatten().filter(move |owner| {
        [&owner.api_version, &owner.kind, &owner.name, &owner.uid].iter().any(|part| part.is_empty())
            || owner.controller == Some(true) && controllers.insert(&owner.uid) && controllers.len() > 1
    });
    let reason = "an owner needs apiVersion, kind, name and uid, and only one can be the controller";
    keys.chain(values)
        .chain(size)
        .chain(owners.map(move |owner| refuse("ownerReferences", &owner.name, reason)))
}
