//! Root types and their CRDs.
//!
//! kube's derive makes `spec` mandatory and every optional field nullable. Upstream's schemas do neither,
//! and objects that are already stored must stay valid and readable.

use std::any::TypeId;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

/// Declares a kind. With `status: ()` it has no status subresource.
macro_rules! resource {
    (
        #[doc = $doc:literal]
        $name:ident { spec: $spec:ty, status: $status:ty }
        group = $group:literal, kind = $kind:literal, plural = $plural:literal, $(short = $short:literal,)?
        scope = $scope:ident, columns = $columns:tt
    ) => {
        #[doc = $doc]
        #[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
        #[serde(default)]
        pub struct $name {
            pub metadata: kube::core::ObjectMeta,
            pub spec: $spec,
            pub status: Option<$status>,
        }

        impl $name {
            /// An object with only a name and a spec.
            pub fn new(name: &str, spec: $spec) -> Self {
                let metadata = kube::core::ObjectMeta { name: Some(name.to_owned()), ..Default::default() };
                Self { metadata, spec, status: None }
            }

            /// The definition of this kind.
            pub fn crd()
            -> k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition
            {
                let namespaced = stringify!($scope) == "NamespaceResourceScope";
                super::resource::crd::<Self, $spec, $status>($doc, namespaced, &[$($short)?], &serde_json::json!($columns))
            }
        }

        impl k8s_openapi::Resource for $name {
            const API_VERSION: &str = concat!($group, "/v1alpha1");
            const GROUP: &str = $group;
            const KIND: &str = $kind;
            const VERSION: &str = "v1alpha1";
            const URL_PATH_SEGMENT: &str = $plural;
            type Scope = k8s_openapi::$scope;
        }

        impl k8s_openapi::Metadata for $name {
            type Ty = kube::core::ObjectMeta;

            fn metadata(&self) -> &Self::Ty {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut Self::Ty {
                &mut self.metadata
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;

                let mut object = serializer.serialize_map(None)?;
                object.serialize_entry("apiVersion", <Self as k8s_openapi::Resource>::API_VERSION)?;
                object.serialize_entry("kind", $kind)?;
                object.serialize_entry("metadata", &self.metadata)?;
                object.serialize_entry("spec", &self.spec)?;
                if let Some(status) = &self.status {
                    object.serialize_entry("status", status)?;
                }
                object.end()
            }
        }
    };
}
pub(super) use resource;

pub(super) fn crd<K: k8s_openapi::Resource, Spec: JsonSchema, Status: JsonSchema + 'static>(
    description: &str,
    namespaced: bool,
    short_names: &[&str],
    columns: &Value,
) -> CustomResourceDefinition {
    let mut crd = json!({
        "metadata": { "name": format!("{}.{}", K::URL_PATH_SEGMENT, K::GROUP) },
        "spec": {
            "group": K::GROUP,
            "scope": if namespaced { "Namespaced" } else { "Cluster" },
            "names": {
                "kind": K::KIND,
                "listKind": format!("{}List", K::KIND),
                "plural": K::URL_PATH_SEGMENT,
                "singular": K::KIND.to_lowercase(),
            },
            "versions": [{
                "name": K::VERSION,
                "served": true,
                "storage": true,
                "additionalPrinterColumns": columns,
                "schema": { "openAPIV3Schema": {
                    "type": "object",
                    "description": description.trim(),
                    "properties": {
                        "apiVersion": { "type": "string" },
                        "kind": { "type": "string" },
                        "metadata": { "type": "object" },
                        "spec": schema::<Spec>(),
                    },
                }},
            }],
        },
    });
    if !short_names.is_empty() {
        crd["spec"]["names"]["shortNames"] = json!(short_names);
    }
    let version = &mut crd["spec"]["versions"][0];
    if TypeId::of::<Status>() != TypeId::of::<()>() {
        version["subresources"] = json!({ "status": {} });
        version["schema"]["openAPIV3Schema"]["properties"]["status"] = json!(schema::<Status>());
    }
    if K::GROUP == super::OWN_GROUP {
        version["schema"]["openAPIV3Schema"]["required"] = json!(["spec"]);
    }
    serde_json::from_value(crd).expect("the literal above is a CRD")
}

fn schema<T: JsonSchema>() -> Schema {
    SchemaSettings::draft07()
        .with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        })
        .with_transform(RecursiveTransform(make_structural))
        .into_generator()
        .into_root_schema_for::<T>()
}

/// Removes what JSON Schema allows and Kubernetes does not. The API server drops nulls by itself.
fn make_structural(schema: &mut Schema) {
    schema.remove("title");
    if schema.get("additionalProperties") == Some(&Value::Bool(false)) {
        schema.remove("additionalProperties");
    }
    if let Some(Value::Array(types)) = schema.get("type") {
        let only = types.iter().find(|name| *name != "null").cloned().unwrap_or_default();
        schema.insert("type".to_owned(), only);
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if schema.get("format").and_then(Value::as_str).is_some_and(|format| format.starts_with("uint")) {
        schema.remove("format");
    }
}
