//! Other clusters, by name.

use std::{collections::BTreeMap, sync::Arc};

use kube::Config;
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

use super::kubeconfig::self_contained;
use crate::core::{Error, News, Result, Subscribers, digest};

/// Other clusters, which runs reach through [`Context::cluster`](crate::Context::cluster). Clones share them.
///
/// They can be added, replaced and removed at any time, which wakes the objects that asked for that name. Each replica
/// has its own set, so a controller that fills it should run [on every replica](crate::Controller::on_every_replica).
/// A cluster is connected to only while some object uses it.
#[derive(Clone, Default)]
pub struct Clusters(Arc<Shared>);

#[derive(Default)]
struct Shared {
    members: RwLock<BTreeMap<String, Arc<Member>>>,
    readers: Subscribers<News>,
}

/// One way to one cluster. A replacement is another member.
pub(crate) struct Member {
    pub(crate) name: String,
    pub(crate) config: Config,
    /// Cancelled when it is removed or replaced.
    pub(crate) removed: CancellationToken,
    /// A digest of the kubeconfig that it came from.
    source: Option<u64>,
}

impl Member {
    fn new(name: &str, config: Config, source: Option<u64>) -> Arc<Self> {
        Arc::new(Self { name: name.to_owned(), config, removed: CancellationToken::new(), source })
    }
}

impl Clusters {
    /// No clusters yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a cluster, or replaces the one called `name`, whose caches then start afresh.
    pub fn insert(&self, name: &str, config: Config) {
        self.set(name, Some(Member::new(name, config, None)));
    }

    /// Like [`insert`](Self::insert), from the current context of a kubeconfig such as a Secret holds. It does nothing
    /// if `name` came from the same text, so a reconciler can call it in every run.
    ///
    /// # Errors
    ///
    /// A terminal one if the text is over 1 MiB, does not parse, or names a credential plugin or a file. With those,
    /// its author could run a program here or take this pod's token. The cluster then stays as it was.
    pub fn insert_kubeconfig(&self, name: &str, kubeconfig: &[u8]) -> Result<()> {
        let source = Some(digest(kubeconfig));
        if self.get(name).is_none_or(|member| member.source != source) {
            let config = self_contained(kubeconfig).map_err(Error::terminal)?;
            self.set(name, Some(Member::new(name, config, source)));
        }
        Ok(())
    }

    /// Removes the cluster called `name`, if there is one. Nothing in it is deleted.
    pub fn remove(&self, name: &str) {
        if self.get(name).is_some() {
            self.set(name, None);
        }
    }

    fn set(&self, name: &str, member: Option<Arc<Member>>) {
        let before = match member {
            Some(member) => self.0.members.write().insert(name.to_owned(), member),
            None => self.0.members.write().remove(name),
        };
        before.inspect(|member| member.removed.cancel());
        self.0.readers.notify(&News(self.id_of(name)));
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Member>> {
        self.0.members.read().get(name).cloned()
    }

    /// The ID in the news about `name`.
    pub(crate) fn id_of(&self, name: &str) -> u64 {
        digest((Arc::as_ptr(&self.0).addr(), name))
    }

    pub(crate) fn readers(&self) -> &Subscribers<News> {
        &self.0.readers
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn insert(clusters: &Clusters, user: Value) -> Result<()> {
        let kubeconfig = json!({
            "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
            "users": [{"name": "u", "user": user}],
        });
        clusters.insert_kubeconfig("east", kubeconfig.to_string().as_bytes())
    }

    #[test]
    fn a_kubeconfig_that_is_unsafe_or_broken_is_refused() {
        let clusters = Clusters::new();
        for (field, value) in [
            ("exec", json!({"command": "true"})),
            ("auth-provider", json!({"name": "oidc", "config": {}})),
            ("tokenFile", json!("token")),
            ("client-certificate", json!("tls.crt")),
            ("client-key", json!("tls.key")),
        ] {
            let error = insert(&clusters, json!({field: value})).unwrap_err();
            assert!(error.is_terminal() && error.to_string().ends_with(field), "{error}");
        }
        let refusal = |text: &[u8]| clusters.insert_kubeconfig("east", text).unwrap_err().to_string();
        let with_file = json!({"clusters": [{"name": "c", "cluster": {"certificate-authority": "ca.crt"}}]});
        assert!(refusal(with_file.to_string().as_bytes()).ends_with("certificate-authority"));
        assert_eq!(refusal(&vec![b' '; 2 << 20]), "the kubeconfig is over 1 MiB");
        assert!(!refusal(b"users: [{name: u, user: {token: hunter2").contains("hunter2"));
        assert!(clusters.get("east").is_none());
    }

    #[test]
    fn only_another_kubeconfig_replaces_a_cluster() {
        let clusters = Clusters::new();
        let [first, same, other] = ["a", "a", "b"].map(|token| {
            insert(&clusters, json!({"token": token})).unwrap();
            clusters.get("east").unwrap()
        });
        assert!(Arc::ptr_eq(&first, &same) && !Arc::ptr_eq(&first, &other));
    }
}
