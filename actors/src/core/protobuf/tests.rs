use base64::{Engine, prelude::BASE64_STANDARD};
use http_body_util::BodyExt;
use proptest::prelude::*;
use serde_json::{Map, Value, json};

use super::{
    wire::{encode, envelope},
    *,
};
use crate::testing::{ApiServer, eventually};

/// Each kind's API version, its name, and the folder that the API server keeps it in.
const KINDS: &str = "v1 ConfigMap configmaps, v1 Endpoints services/endpoints, v1 Event events, v1 LimitRange limitranges, \
    v1 Namespace namespaces, v1 Node minions, v1 PersistentVolume persistentvolumes, \
    v1 PersistentVolumeClaim persistentvolumeclaims, v1 Pod pods, v1 ResourceQuota resourcequotas, v1 Secret secrets, \
    v1 Service services/specs, v1 ServiceAccount serviceaccounts, apps/v1 DaemonSet daemonsets, \
    apps/v1 Deployment deployments, apps/v1 ReplicaSet replicasets, apps/v1 StatefulSet statefulsets, \
    autoscaling/v2 HorizontalPodAutoscaler horizontalpodautoscalers, batch/v1 CronJob cronjobs, batch/v1 Job jobs, \
    coordination.k8s.io/v1 Lease leases, discovery.k8s.io/v1 EndpointSlice endpointslices, \
    networking.k8s.io/v1 Ingress ingress, networking.k8s.io/v1 NetworkPolicy networkpolicies, \
    policy/v1 PodDisruptionBudget poddisruptionbudgets, rbac.authorization.k8s.io/v1 ClusterRole clusterroles, \
    rbac.authorization.k8s.io/v1 ClusterRoleBinding clusterrolebindings, rbac.authorization.k8s.io/v1 Role roles, \
    rbac.authorization.k8s.io/v1 RoleBinding rolebindings, storage.k8s.io/v1 StorageClass storageclasses";

const AWKWARD: &str = "\"\\<>&\n\r\t\u{8}\u{c}\0\u{7f}é\u{2028}😀";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Filling {
    /// Every field, each with a value of its own.
    Distinct,
    /// Every field, with its zero.
    Zero,
    /// Every object, and no other field.
    Absent,
}

/// Makes values from the server's own OpenAPI schemas, which owe nothing to our table.
struct Filler<'a> {
    schemas: &'a Value,
    filling: Filling,
    serial: i32,
}

impl Filler<'_> {
    fn fill(&mut self, schema: &Value) -> Value {
        self.serial += 1;
        let (serial, is_distinct) = (self.serial, self.filling == Filling::Distinct);
        let either = |distinct: Value, zero: Value| if is_distinct { distinct } else { zero };
        if let Some(reference) = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str()) {
            let name = reference.rsplit_once('/').unwrap().1;
            return match name.rsplit_once('.').unwrap().1 {
                "Time" => either(
                    json!(format!("20{:02}-02-03T04:05:06Z", serial % 100)),
                    json!("1970-01-01T00:00:00Z"),
                ),
                "MicroTime" => {
                    either(json!("2031-02-03T04:05:06.007890Z"), json!("1969-12-31T23:59:59.500000Z"))
                }
                "Quantity" => either(json!(format!("{serial}Ki")), json!("0")),
                "IntOrString" => either(
                    if serial % 2 == 0 { json!(-serial) } else { json!(format!("{serial}%")) },
                    json!(0),
                ),
                "FieldsV1" => json!({"f:a": {}}),
                _ => self.fill(&self.schemas[name]),
            };
        }
        match (schema["type"].as_str().unwrap(), schema["format"].as_str(), schema["properties"].as_object())
        {
            ("object", _, Some(fields)) => {
                let filled = fields.iter().map(|(name, field)| (name.clone(), self.fill(field)));
                let all: Map<_, _> = filled.collect();
                let holds_objects = |it: &Value| it.is_object() || it[0].is_object();
                all.into_iter()
                    .filter(|(_, it)| self.filling != Filling::Absent || holds_objects(it))
                    .collect()
            }
            ("object", ..) if self.filling == Filling::Absent => Value::Null,
            ("object", ..) => {
                ["b", "a"].into_iter().map(|key| (key, self.fill(&schema["additionalProperties"]))).collect()
            }
            ("array", ..) => json!([self.fill(&schema["items"]), self.fill(&schema["items"])]),
            ("string", Some("byte"), _) => {
                either(json!(BASE64_STANDARD.encode(serial.to_be_bytes())), json!(""))
            }
            ("string", ..) => {
                either(json!(format!("{serial}{}", if serial % 3 == 0 { AWKWARD } else { "" })), json!(""))
            }
            ("integer", Some("int64"), _) => either(json!(i64::from(serial) << 33), json!(0)),
            ("integer", ..) => either(json!(if serial % 2 == 0 { serial } else { -serial }), json!(0)),
            ("boolean", ..) => json!(is_distinct),
            other => panic!("no rule for {other:?}"),
        }
    }
}

async fn get(server: &ApiServer, path: &str, accept: &str) -> Option<Vec<u8>> {
    let request = http::Request::get(path).header("accept", accept).body(Vec::new().into()).unwrap();
    let (head, body) = server.client().send(request).await.unwrap().into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    assert!(head.status.is_success() || [404, 503].contains(&head.status.as_u16()), "{path}: {body:?}");
    head.status.is_success().then(|| body.into())
}

/// No valid object has every field, so these go straight into etcd, from which the server also reads JSON.
#[tokio::test]
async fn every_field_of_every_kind_becomes_the_servers_own_json() {
    let server = ApiServer::start().await;
    let (mut kinds, mut faults) = (0, Vec::new());
    for row in KINDS.split(", ") {
        let [api_version, kind, folder] = Vec::from_iter(row.split(' ')).try_into().unwrap();
        let root = format!("{}/{api_version}", if api_version == "v1" { "api" } else { "apis" });
        let document = async |path: String| -> Value {
            let text = eventually(&path, async || get(&server, &path, "application/json").await).await;
            serde_json::from_slice(&text).unwrap()
        };
        let (openapi, served) =
            (document(format!("/openapi/v3/{root}")).await, document(format!("/{root}")).await);
        let resource = served["resources"].as_array().unwrap().iter().find(|it| it["kind"] == kind).unwrap();
        let schemas = &openapi["components"]["schemas"];
        let is_it = |schema: &&Value| schema["x-kubernetes-group-version-kind"][0]["kind"] == kind;
        let schema = schemas.as_object().unwrap().values().find(is_it).unwrap();

        for (name, filling) in
            [("distinct", Filling::Distinct), ("zero", Filling::Zero), ("absent", Filling::Absent)]
        {
            let mut object = Filler { schemas, filling, serial: 0 }.fill(schema);
            let namespace = if resource["namespaced"] == true { "default" } else { "" };
            (object["apiVersion"], object["kind"]) = (json!(api_version), json!(kind));
            (object["metadata"]["name"], object["metadata"]["namespace"]) = (json!(name), json!(namespace));
            server
                .put_in_etcd(&format!("/registry/{folder}/{namespace}/{name}").replace("//", "/"), &object)
                .await;

            let within = if namespace.is_empty() { "" } else { "namespaces/default/" };
            let path = format!("/{root}/{within}{}/{name}", resource["name"].as_str().unwrap());
            let [theirs, encoded] =
                [get(&server, &path, "application/json").await, get(&server, &path, PROTOBUF).await];
            let (theirs, mut ours) = (theirs.expect(&path), Vec::new());
            let result = write_object(&encoded.unwrap(), &mut ours);
            if result.is_err() || ours != theirs.trim_ascii_end() {
                let same = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count().saturating_sub(60);
                let [ours, theirs] =
                    [&ours, &theirs].map(|it| String::from_utf8_lossy(&it[same..it.len().min(same + 160)]));
                faults.push(format!("{kind}, {filling:?}: {result:?}\n  ours   {ours}\n  theirs {theirs}"));
            }
        }
        kinds += 1;
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    let has_metadata =
        |message: &&Message| message.layout().fields.iter().any(|it| &*it.name == r#""metadata":"#);
    // The others are three templates, PartialObjectMetadata and Status.
    assert_eq!(Message::all().filter(has_metadata).count(), kinds + 5, "a kind is not tested");
}

#[test]
fn a_field_that_is_newer_than_the_schema_is_never_dropped() {
    let write =
        |metadata: &[u8]| write_object(&envelope("v1", "Pod", &encode(&[(1, metadata)])), &mut Vec::new());
    assert_eq!(write(&encode(&[(1, b"name")])), Ok(()));
    assert_eq!(write(&encode(&[(1, b"name"), (99, b"")])), Err(Unreadable));
}

#[test]
fn bytes_that_are_not_text_are_replaced_as_go_does() {
    let mut json = Vec::new();
    transcode::string(b"a\xe2\x82b", &mut json);
    assert_eq!(json, br#""a\ufffd\ufffdb""#);
}

proptest! {
    #[test]
    fn noise_is_refused_or_becomes_json(noise in prop::collection::vec(prop_oneof![0..4_u8, Just(10), Just(18), any::<u8>()], 0..24)) {
        let mut json = Vec::new();
        if write_object(&envelope("v1", "Pod", &noise), &mut json).is_ok() {
            prop_assert!(serde_json::from_slice::<Value>(&json).is_ok());
        }
    }
}
