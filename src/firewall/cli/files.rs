//! Reads manifests as people save them: YAML or JSON, several to a file, in lists, among other kinds.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::Resource;
use serde::Serialize;
use serde_json::Value;

use super::{
    documents,
    schema::{decode, is_our_kind},
};
use crate::firewall::{
    admission::Warning,
    api::{AddressSet, CONFIG_NAME, Config, Firewall, GROUP, NodePolicy, NodeState, OWN_GROUP},
    merge::{Fleet, FleetNode},
    model::{FieldError, MAX_ERRORS, Policy},
    wire::{NodeView, StoredPolicy, StoredSet},
};
use crate::support::{names::is_object_name, quote::printable};

/// Of each kind. Each policy is compared with every other.
const MAX_OBJECTS: usize = 1_000;

/// The kinds that people write.
const KINDS: [&str; 3] = [Firewall::KIND, NodePolicy::KIND, AddressSet::KIND];

/// How much of a folder is read.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Depth {
    /// Read subfolders too
    #[arg(short = 'R', long)]
    recursive: bool,
}

/// Something to say about a file, an object in it, or one of the object's fields.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Remark {
    pub file: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    pub message: String,
    /// Of a warning, what acknowledges it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<&'static str>,
}

impl Remark {
    fn on_file(file: &str, message: String) -> Self {
        Self { file: file.to_owned(), object: None, field: None, message, name: None }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut place = [&self.file].into_iter().chain(&self.object).chain(&self.field);
        place.try_for_each(|part| write!(f, "{}: ", printable(part)))?;
        f.write_str(&printable(&self.message))?;
        self.name.iter().try_for_each(|name| write!(f, " [{name}]"))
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
        Remark {
            file,
            object: Some(object),
            field: Some(error.field.clone()),
            message: error.detail(),
            name: None,
        }
    }

    pub fn warning(&self, Warning { topic, field, message }: &Warning) -> Remark {
        Remark { name: Some(topic.name()), ..self.remark(&FieldError::new(field, (), message)) }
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
    /// The documents that are no Kubernetes objects.
    pub kindless: Vec<Remark>,
    /// The subfolders with manifests that were not read.
    pub skipped: Vec<Remark>,
    /// The hidden subfolders, such as .github. Most hold other YAML, so none is read.
    hidden: Vec<PathBuf>,
}

impl Manifests {
    /// Reads files, the manifests in folders, and standard input for `-`.
    pub fn read(paths: &[PathBuf], depth: Depth) -> Self {
        let mut manifests = Self::default();
        for path in paths {
            if path.is_dir() { manifests.add_folder(path, depth) } else { manifests.add_file(path) }
        }
        let excess = [
            manifests.policies.get(MAX_OBJECTS).map(|(origin, _)| (origin.file.clone(), "policies")),
            manifests.ordered.get(MAX_OBJECTS).map(|(origin, _)| (origin.file.clone(), "policies")),
            manifests.sets.get(MAX_OBJECTS).map(|(origin, _)| (origin.file.clone(), "sets")),
        ];
        if let Some((file, kind)) = excess.into_iter().flatten().next() {
            manifests.fail(
                &file,
                format!("passes the limit of {MAX_OBJECTS} {kind} of one kind; check fewer at once"),
            );
            return Self { errors: manifests.errors, ..Self::default() };
        }
        manifests.name_hidden_policies();
        manifests
    }

    /// `kubectl -R` does read hidden folders. Those of a mounted ConfigMap only repeat what is beside them.
    fn name_hidden_policies(&mut self) {
        let known = BTreeSet::from_iter(self.objects().cloned());
        for folder in std::mem::take(&mut self.hidden) {
            let mut inside = Self::default();
            inside.add_folder(&folder, Depth { recursive: true });
            if let Some(object) = inside.objects().find(|it| !known.contains(*it)) {
                let message = format!("this hidden folder was not read, and holds {object}; name it too");
                self.skipped.push(Remark::on_file(&folder.display().to_string(), message));
            }
        }
    }

    /// Each policy and set, as `Kind/name`.
    fn objects(&self) -> impl Iterator<Item = &String> {
        let policies = self.policies.iter().map(|it| &it.0).chain(self.ordered.iter().map(|it| &it.0));
        policies.chain(self.sets.iter().map(|it| &it.0)).map(|origin| &origin.object)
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
        self.errors.push(Remark::on_file(file, message));
    }

    fn add_folder(&mut self, folder: &Path, depth: Depth) {
        let (files, folders) = match list(folder) {
            Ok(listed) => listed,
            Err(error) => return self.fail(&folder.display().to_string(), error.to_string()),
        };
        files.iter().for_each(|file| self.add_file(file));
        for folder in folders {
            if folder.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b".") {
                self.hidden.extend(depth.recursive.then_some(folder));
            } else if depth.recursive {
                self.add_folder(&folder, depth);
            } else if has_manifests(&folder) {
                let message = "this subfolder was not read; name it too, or add -R".to_owned();
                self.skipped.push(Remark::on_file(&folder.display().to_string(), message));
            }
        }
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
            Config::KIND => {
                decode(object).and_then(with_valid_addresses).map(|config| self.configs.push(config))
            }
            "Node" if api_version == "v1" => FieldError::decode::<NodeView>(&object, "")
                .map(|node| drop(self.nodes.insert(name, FleetNode::from(&node).into())))
                .map_err(|error| vec![error]),
            _ if is_our_kind(&kind) => Ok(()),
            // Skipping a policy with a slip in its first lines would pass it unchecked.
            _ if [GROUP, OWN_GROUP].iter().any(|group| api_version.starts_with(group))
                || KINDS.iter().any(|ours| kind.eq_ignore_ascii_case(ours))
                || KINDS[..2]
                    .iter()
                    .any(|ours| kind.len() < 64 && strsim::osa_distance(&kind, ours) <= 2)
                || (kind.is_empty()
                    && ["/spec/ingress", "/spec/subject"].iter().any(|it| object.pointer(it).is_some())) =>
            {
                Err(vec![FieldError::new(
                    "kind",
                    kind,
                    format!("must be {}, or another kind of their groups", KINDS.join(", ")),
                )])
            }
            _ => {
                let missing = [("kind", &kind), ("apiVersion", &api_version)]
                    .into_iter()
                    .find(|(_, text)| text.is_empty());
                let missing = missing.filter(|_| {
                    !object.is_null() && kind != "Kustomization" && self.kindless.len() < MAX_ERRORS
                });
                let reason = "is required, or kubectl refuses the file; is there a stray --- in an object?";
                self.kindless
                    .extend(missing.map(|(field, _)| origin.remark(&FieldError::new(field, (), reason))));
                Ok(())
            }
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

fn with_valid_addresses(config: Config) -> Result<Config, Vec<FieldError>> {
    match config.spec.check_must_reach() {
        Ok(()) => Ok(config),
        Err(why) => Err(vec![FieldError::new("spec.mustReach", (), why)]),
    }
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
    if list.len() > MAX_OBJECTS {
        return Ok(());
    }
    match list.iter().find(|(_, earlier)| earlier.metadata().name == *name) {
        None => list.push((origin.clone(), object)),
        Some((_, earlier)) if *earlier == object => {}
        Some((earlier, _)) => {
            return refuse(format!(
                "also names a different {} in {}",
                if K::KIND == AddressSet::KIND { "set" } else { "policy" },
                earlier.file
            ));
        }
    }
    Ok(())
}

/// The manifests directly in a folder, and its subfolders. Like kubectl, it follows no link to a folder.
fn list(folder: &Path) -> io::Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let (mut files, mut folders) = (Vec::new(), Vec::new());
    for entry in folder.read_dir()? {
        let entry = entry?;
        let path = entry.path();
        let known = |extension: &OsStr| {
            ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
        };
        if entry.file_type()?.is_dir() {
            folders.push(path);
        } else if path.extension().is_some_and(known) && (path.is_file() || !path.exists()) {
            files.push(path);
        }
    }
    files.sort();
    folders.sort();
    Ok((files, folders))
}

fn has_manifests(folder: &Path) -> bool {
    list(folder).is_ok_and(|(files, folders)| !files.is_empty() || folders.iter().any(|it| has_manifests(it)))
}
