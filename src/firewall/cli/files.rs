//! Reads manifests as people save them: YAML or JSON, several to a file, in lists, among other kinds.

use std::{
    collections::BTreeMap,
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::Resource;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::documents;
use crate::firewall::{
    api::{AddressSet, CONFIG_NAME, Config, Firewall, GROUP, NodePolicy, NodeState},
    merge::{Fleet, FleetNode},
    model::{FieldError, Policy},
    wire::{NodeView, StoredPolicy, StoredSet},
};
use crate::support::names::is_object_name;

/// Each policy is compared with every other.
const MAX_POLICIES: usize = 1_000;

/// Something to say about a file, an object in it, or one of the object's fields.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Remark {
    pub file: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    pub message: String,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.file)?;
        self.object.iter().chain(&self.field).try_for_each(|part| write!(f, "{part}: "))?;
        f.write_str(&self.message)
    }
}

/// Where an object came from.
#[derive(Clone, Debug)]
pub struct Origin {
    file: String,
    /// `Kind/name`, or the position of an object that has no name.
    object: String,
}

impl Origin {
    pub fn remark(&self, error: &FieldError) -> Remark {
        let Self { file, object } = self.clone();
        Remark { file, object: Some(object), field: Some(error.field.clone()), message: error.detail() }
    }
}

/// The objects that matter to the firewall.
#[derive(Debug, Default)]
pub struct Manifests {
    pub policies: Vec<(Origin, Firewall)>,
    pub ordered: Vec<(Origin, NodePolicy)>,
    pub sets: Vec<(Origin, AddressSet)>,
    pub node_states: Vec<NodeState>,
    pub configs: Vec<Config>,
    pub nodes: BTreeMap<String, Arc<FleetNode>>,
    /// What could not be read. Everything else still is.
    pub errors: Vec<Remark>,
}

#[allow(dead_code, reason = "not every command reads a whole fleet yet")]
impl Manifests {
    /// Reads files, the manifests directly in folders, and standard input for `-`.
    pub fn read(paths: &[PathBuf]) -> Self {
        let mut manifests = Self::default();
        for path in paths {
            match expand(path) {
                Ok(files) => files.iter().for_each(|file| manifests.add_file(file)),
                Err(error) => manifests.fail(&path.display().to_string(), error.to_string()),
            }
        }
        if manifests.policies.len() > MAX_POLICIES {
            let file = manifests.policies[MAX_POLICIES].0.file.clone();
            manifests
                .fail(&file, format!("passes the limit of {MAX_POLICIES} policies; check fewer at once"));
            manifests.policies.clear();
        }
        manifests
    }

    /// The policies, sets and nodes. It leaves out the ordered policies and sets that [`Self::invalid`] names.
    pub fn fleet(&self) -> Fleet {
        let config = self.configs.iter().find(|it| it.metadata.name.as_deref() == Some(CONFIG_NAME));
        let set = |(_, set): &(_, AddressSet)| Some((set.metadata.name.clone()?, read_set(set).listed.ok()?));
        Fleet {
            policies: self.policies.iter().map(|(_, firewall)| Policy::read(firewall).into()).collect(),
            ordered: self
                .ordered
                .iter()
                .filter_map(|(_, it)| read_policy(it).current().clone().ok())
                .collect(),
            sets: self.sets.iter().filter_map(set).collect(),
            nodes: self.nodes.clone(),
            filter_other_protocols: config.is_some_and(|it| it.spec.filter_other_protocols == Some(true)),
        }
    }

    /// Everything that could not be read, or that no node could enforce.
    pub fn invalid(&self) -> Vec<Remark> {
        let policies = self.policies.iter().map(|(origin, it)| (origin, Policy::read(it).errors));
        let ordered = self
            .ordered
            .iter()
            .filter_map(|(origin, it)| Some((origin, read_policy(it).current().clone().err()?)));
        let sets = self.sets.iter().filter_map(|(origin, it)| Some((origin, read_set(it).listed.err()?)));
        let remarks = (policies.chain(ordered).chain(sets))
            .flat_map(|(origin, errors)| errors.into_iter().map(|error| origin.remark(&error)));
        self.errors.iter().cloned().chain(remarks).collect()
    }

    fn fail(&mut self, file: &str, message: String) {
        self.errors.push(Remark { file: file.to_owned(), object: None, field: None, message });
    }

    fn add_file(&mut self, path: &Path) {
        let file = if path == "-" { "standard input".to_owned() } else { path.display().to_string() };
        match documents::read(path) {
            Ok(documents) => {
                for (document, number) in documents.into_iter().zip(1..) {
                    self.add(document, &file, format!("document {number}"));
                }
            }
            Err(message) => self.fail(&file, message),
        }
    }

    fn add(&mut self, mut object: Value, file: &str, position: String) {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        let (api_version, kind, name) = (text("/apiVersion"), text("/kind"), text("/metadata/name"));
        let items = match &mut object {
            Value::Array(items) => Some(items),
            Value::Object(list) if kind.ends_with("List") => {
                list.get_mut("items").and_then(Value::as_array_mut)
            }
            _ => None,
        };
        if let Some(items) = items {
            for (mut item, number) in items.drain(..).zip(1..) {
                // The API server leaves the kind out of the items of some lists.
                if let (Some(fields), Some(kind)) = (item.as_object_mut(), kind.strip_suffix("List")) {
                    fields.entry("kind").or_insert(kind.into());
                    fields.entry("apiVersion").or_insert(api_version.as_str().into());
                }
                self.add(item, file, format!("{position}, item {number}"));
            }
            return;
        }

        let named = kind.chars().all(char::is_alphanumeric) && !kind.is_empty() && is_object_name(&name);
        let origin =
            Origin { file: file.to_owned(), object: if named { format!("{kind}/{name}") } else { position } };
        let added = match kind.as_str() {
            Firewall::KIND => decode(object).and_then(|it| add_once(&mut self.policies, &origin, it)),
            NodePolicy::KIND => decode(object).and_then(|it| add_once(&mut self.ordered, &origin, it)),
            AddressSet::KIND => decode(object).and_then(|it| add_once(&mut self.sets, &origin, it)),
            NodeState::KIND => decode(object).map(|state| self.node_states.push(state)),
            Config::KIND => decode(object).map(|config| self.configs.push(config)),
            "Node" if api_version == "v1" => FieldError::decode::<NodeView>(&object, "")
                .map(|node| drop(self.nodes.insert(name, FleetNode::from(&node).into())))
                .map_err(|error| vec![error]),
            // Skipping a policy with a slip in its first lines would pass it unchecked.
            _ if api_version.starts_with(GROUP)
                || kind.eq_ignore_ascii_case(Firewall::KIND)
                || (kind.is_empty() && object.pointer("/spec/ingress").is_some()) =>
            {
                Err(vec![FieldError::new(
                    "kind",
                    kind,
                    format!("must be {}, or another kind of its group", Firewall::KIND),
                )])
            }
            _ => Ok(()),
        };
        self.errors.extend(added.err().iter().flatten().map(|error| origin.remark(error)));
    }
}

fn read_policy(policy: &NodePolicy) -> StoredPolicy {
    StoredPolicy::new(policy.metadata.clone(), serde_json::json!(policy.spec))
}

fn read_set(set: &AddressSet) -> StoredSet {
    StoredSet::new(set.metadata.clone(), &serde_json::json!(set.spec))
}

fn add_once<K>(list: &mut Vec<(Origin, K)>, origin: &Origin, object: K) -> Result<(), Vec<FieldError>>
where
    K: k8s_openapi::Metadata<Ty = kube::core::ObjectMeta> + PartialEq,
{
    let name = &object.metadata().name;
    let refuse = |reason| Err(vec![FieldError::new("metadata.name", name, reason)]);
    if name.is_none() {
        return refuse("is required".to_owned());
    }
    if !name.as_deref().is_some_and(is_object_name) {
        return refuse("must be a name of lower-case letters, digits, '-' and '.'".to_owned());
    }
    if list.len() > MAX_POLICIES {
        return Ok(());
    }
    match list.iter().find(|(_, earlier)| earlier.metadata().name == *name) {
        None => list.push((origin.clone(), object)),
        Some((_, earlier)) if *earlier == object => {}
        Some((earlier, _)) => return refuse(format!("also names a different policy in {}", earlier.file)),
    }
    Ok(())
}

fn expand(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        let known = |extension: &std::ffi::OsStr| {
            ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
        };
        file.is_file() && file.extension().is_some_and(known)
    });
    files.sort();
    Ok(files)
}

/// The schema of each kind's spec.
static SCHEMAS: std::sync::LazyLock<BTreeMap<String, Value>> = std::sync::LazyLock::new(|| {
    let spec = |crd: &_| {
        serde_json::json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
            .take()
    };
    crate::firewall::api::crds().iter().map(|crd| (crd.spec.names.kind.clone(), spec(crd))).collect()
});

fn decode<K: Resource + DeserializeOwned>(mut object: Value) -> Result<K, Vec<FieldError>> {
    let spec = &SCHEMAS[K::KIND];
    let mut errors = Vec::new();
    if object["apiVersion"] != K::API_VERSION {
        errors.push(FieldError::new(
            "apiVersion",
            &object["apiVersion"],
            format!("must be {}", K::API_VERSION),
        ));
    }
    let any = serde_json::json!({});
    let root = serde_json::json!({
        "properties": { "apiVersion": any, "kind": any, "metadata": any, "spec": spec, "status": any },
    });
    check_fields(&mut object, &root, "", &mut errors);
    if !errors.is_empty() {
        return Err(errors);
    }
    serde_path_to_error::deserialize(object)
        .map_err(|error| vec![FieldError::new(error.path().to_string(), (), error.inner().to_string())])
}

/// Does what kubectl and the API server do: refuses unknown fields, drops empty ones, and reads 80.0 as 80.
fn check_fields(value: &mut Value, schema: &Value, path: &str, errors: &mut Vec<FieldError>) {
    match value {
        Value::Number(number) => {
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 1e15) {
                *value = (whole as i64).into();
            }
        }
        Value::Array(items) => {
            for (i, item) in items.iter_mut().enumerate() {
                check_fields(item, &schema["items"], &format!("{path}[{i}]"), errors);
            }
        }
        Value::Object(fields) => {
            let Some(known) = schema["properties"].as_object() else { return };
            fields.retain(|name, field| !(field.is_null() && known.contains_key(name)));
            for (name, field) in fields {
                let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                match known.get(name) {
                    Some(schema) => check_fields(field, schema, &path, errors),
                    None => {
                        let names = known.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
                        errors.push(FieldError::new(
                            path,
                            (),
                            format!("unknown field; the fields here are {names}"),
                        ));
                    }
                }
            }
        }
        _ => {}
    }
}
