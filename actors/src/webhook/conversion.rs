//! Conversion between the versions of a custom resource.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json, value::RawValue};

use crate::core::{ApiKind, Error, Object, Result, contain, json};

/// How to convert between the versions of a custom resource, for [`Webhook::convert`](crate::Webhook::convert). Each
/// version is converted to and from one of them, the hub.
///
/// The functions need to convert only the spec and the status. The object keeps its metadata, but for labels or
/// annotations that a function returns: those replace the object's. What the target version has no field for is lost,
/// so keep it in an annotation if it has to survive a round trip.
#[must_use]
pub struct Conversion<Hub> {
    /// By `apiVersion`.
    versions: BTreeMap<String, Spoke<Hub>>,
    /// A version that is of another kind than the hub, or is given twice.
    misfit: Option<ApiKind>,
}

type ToHub<Hub> = Box<dyn Fn(&[u8]) -> Result<Hub> + Send + Sync>;

struct Spoke<Hub> {
    to_hub: ToHub<Hub>,
    from_hub: Box<dyn Fn(Hub) -> Result<Value> + Send + Sync>,
}

/// Takes the `request` of a ConversionReview, and gives its `response` without the UID.
pub(super) type Converter = Arc<dyn Fn(&[u8]) -> Value + Send + Sync>;

impl<Hub: Object> Conversion<Hub> {
    /// A conversion that knows only the hub.
    pub fn new() -> Self {
        Self { versions: BTreeMap::new(), misfit: None }.version::<Hub>(Ok, Ok)
    }

    /// Adds the version `K`. The API server fails a whole list if one object fails, so fail only if there is no way.
    pub fn version<K: Object>(
        mut self,
        to_hub: impl Fn(K) -> Result<Hub> + Send + Sync + 'static,
        from_hub: impl Fn(Hub) -> Result<K> + Send + Sync + 'static,
    ) -> Self {
        let spoke = Spoke {
            to_hub: Box::new(move |text| to_hub(json::decode(text).map_err(Error::msg)?)),
            from_hub: Box::new(move |hub| Ok(serde_json::to_value(from_hub(hub)?)?)),
        };
        let kind = ApiKind::of::<K>();
        if self.versions.insert(kind.api_version.clone(), spoke).is_some()
            || kind.id != ApiKind::of::<Hub>().id
        {
            self.misfit = Some(kind);
        }
        self
    }

    pub(super) fn erase(self) -> Result<Converter, String> {
        if let Some(ApiKind { kind, api_version, .. }) = &self.misfit {
            return Err(format!(
                "{kind} in {api_version} is not a further version of {}",
                ApiKind::of::<Hub>()
            ));
        }
        Ok(Arc::new(move |request| match self.convert_all(request) {
            Ok(objects) => json!({"result": {"status": "Success"}, "convertedObjects": objects}),
            Err(error) => {
                tracing::error!("a conversion failed: {error}");
                json!({"result": {"status": "Failure", "message": error.to_string()}})
            }
        }))
    }

    fn convert_all(&self, request: &[u8]) -> Result<Vec<Value>> {
        let wanted: String = json::read(request, ["desiredAPIVersion"]);
        let objects: Vec<&RawValue> =
            serde_json::from_slice(json::find(request, ["objects"]).unwrap_or(b"[]"))?;
        let convert = |object: &RawValue| {
            let object = object.get().as_bytes();
            contain(|| self.convert(object, &wanted)).map_err(Error::msg).flatten().map_err(|error| {
                let [namespace, name] =
                    ["namespace", "name"].map(|it| json::read::<String>(object, ["metadata", it]));
                error.context(format!(
                    "converting {} to {wanted}",
                    format!("{namespace}/{name}").trim_matches('/')
                ))
            })
        };
        objects.into_iter().map(convert).collect()
    }

    fn convert(&self, object: &[u8], wanted: &str) -> Result<Value> {
        let present: String = json::read(object, ["apiVersion"]);
        if present == wanted {
            return Ok(serde_json::from_slice(object)?);
        }
        let spoke =
            |version| self.versions.get(version).ok_or_else(|| Error::msg(format!("{version} is not known")));
        let mut converted = (spoke(wanted)?.from_hub)((spoke(&*present)?.to_hub)(object)?)?;
        json::drop_nulls(&mut converted);
        let mut metadata: serde_json::Map<_, _> = json::read(object, ["metadata"]);
        for name in ["labels", "annotations"] {
            metadata.extend(converted["metadata"].get(name).map(|value| (name.to_owned(), value.clone())));
        }
        converted["metadata"] = metadata.into();
        converted["apiVersion"] = json!(wanted);
        converted["kind"] = json::read(object, ["kind"]);
        Ok(converted)
    }
}

impl<Hub: Object> Default for Conversion<Hub> {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{
        autoscaling::{v1::HorizontalPodAutoscaler as V1, v2::HorizontalPodAutoscaler as V2},
        core::v1::Pod,
    };

    use super::*;

    fn convert(objects: Value) -> Value {
        let to_hub = |old: V1| {
            assert_ne!(old.metadata.name.as_deref(), Some("unlucky"));
            let mut new = V2::default();
            new.metadata.annotations = Some([("from".into(), "v1".into())].into());
            Ok(new)
        };
        let converter = Conversion::<V2>::new().version(to_hub, |_| Ok(V1::default())).erase().unwrap();
        converter(json!({"desiredAPIVersion": "autoscaling/v2", "objects": objects}).to_string().as_bytes())
    }

    fn object(version: &str, name: &str) -> Value {
        let metadata = json!({"name": name, "namespace": "n", "uid": "u", "labels": {"a": "b"}});
        json!({"apiVersion": format!("autoscaling/{version}"), "kind": "HorizontalPodAutoscaler", "metadata": metadata})
    }

    #[test]
    fn an_object_keeps_the_metadata_that_its_function_leaves_out() {
        let mut expected = object("v2", "a");
        expected["metadata"]["annotations"] = json!({"from": "v1"});
        let answer = convert(json!([object("v1", "a"), object("v2", "b")]));
        assert_eq!(answer["convertedObjects"], json!([expected, object("v2", "b")]));
    }

    #[test]
    fn a_failure_names_its_object_and_its_cause() {
        let message = |object| convert(json!([object]))["result"]["message"].as_str().unwrap().to_owned();
        assert_eq!(
            message(object("v9", "a")),
            "converting n/a to autoscaling/v2: autoscaling/v9 is not known"
        );
        assert!(
            message(object("v1", "unlucky")).starts_with("converting n/unlucky to autoscaling/v2: panicked")
        );
    }

    #[test]
    fn a_version_of_another_kind_is_refused() {
        let conversion = Conversion::<V2>::new().version(|_: Pod| Ok(V2::default()), |_| Ok(Pod::default()));
        assert_eq!(
            conversion.erase().err().unwrap(),
            "Pod in v1 is not a further version of horizontalpodautoscalers.autoscaling"
        );
    }
}
