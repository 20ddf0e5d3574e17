//! Finds the cluster by kubectl's rules.
//!
//! kube's own loader differs from them: it fails on a file in `KUBECONFIG` that does not exist, takes an empty field
//! for a value, passes over a broken kubeconfig for the pod's account, and chooses other proxies.

use std::{
    env,
    path::{Path, PathBuf},
};

use kube::{
    Config,
    config::{Cluster, ExecAuthCluster, Kubeconfig, KubeconfigError},
};

use super::{
    proxy::{self, with_scheme},
    tls,
};
use crate::core::{Error, Result};

/// As much as a Secret holds.
const MAX_BYTES: usize = 1 << 20;

/// The cluster that kubectl would use: the current context of `file`, or else of the files in `KUBECONFIG` or of
/// `~/.kube/config`, or else the cluster around this pod.
///
/// `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` apply unless the kubeconfig has a `proxy-url`. A
/// [`Manager`](crate::Manager) that is given no cluster calls this with `None`.
pub fn kubeconfig(file: Option<&Path>) -> Result<Config> {
    with_proxy(match file {
        Some(file) => current_context(Kubeconfig::read_from(file)?)?,
        None => from_environment()?,
    })
}

/// The current context of a kubeconfig that a user may have written. It may name no program and no file: the program
/// would run here, and the file could be this pod's own token.
pub(crate) fn self_contained(text: &[u8]) -> Result<Config> {
    if text.len() > MAX_BYTES {
        return Err(Error::msg("the kubeconfig is over 1 MiB"));
    }
    let kubeconfig = Kubeconfig::from_yaml(str::from_utf8(text)?)?;
    let is_set = |path: &Option<String>| path.as_ref().is_some_and(|path| !path.is_empty());
    let users = kubeconfig.auth_infos.iter().flat_map(|it| &it.auth_info).flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", is_set(&user.token_file)),
            ("client-certificate", is_set(&user.client_certificate)),
            ("client-key", is_set(&user.client_key)),
        ]
    });
    let clusters = kubeconfig.clusters.iter().flat_map(|it| &it.cluster);
    let files = clusters.map(|cluster| ("certificate-authority", is_set(&cluster.certificate_authority)));
    if let Some((field, _)) = users.chain(files).find(|(_, is_used)| *is_used) {
        return Err(Error::msg(format!(
            "the kubeconfig must hold its credentials itself, and not use {field}"
        )));
    }
    with_proxy(current_context(kubeconfig)?)
}

fn with_proxy(mut config: Config) -> Result<Config> {
    if config.proxy_url.is_none() {
        config.proxy_url = proxy::from_environment(&config.cluster_url, |name| env::var(name).ok())?;
    }
    Ok(config)
}

fn from_environment() -> Result<Config> {
    let files: Vec<PathBuf> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    let mut merged = Kubeconfig::default();
    for file in files.iter().filter(|file| file.exists()) {
        let mut next =
            Kubeconfig::read_from(file).map_err(|error| Error::from(error).context(file.display()))?;
        next.current_context.take_if(|name| name.is_empty());
        merged = merged.merge(next)?;
    }
    let mut config = match merged.current_context {
        Some(_) => current_context(merged)?,
        None => Config::incluster().map_err(|error| {
            Error::from(error).context("no kubeconfig has a current context, and this is not a pod")
        })?,
    };
    config.apply_debug_overrides();
    Ok(config)
}

fn current_context(kubeconfig: Kubeconfig) -> Result<Config> {
    let Kubeconfig { current_context, contexts, clusters, auth_infos, .. } = kubeconfig;
    let name =
        current_context.filter(|name| !name.is_empty()).ok_or(KubeconfigError::CurrentContextNotSet)?;
    let context = contexts.into_iter().find(|it| it.name == name).and_then(|it| it.context);
    let context = context.ok_or(KubeconfigError::LoadContext(name))?;
    let cluster = clusters.into_iter().find(|it| it.name == context.cluster).and_then(|it| it.cluster);
    let mut cluster = cluster.ok_or(KubeconfigError::LoadClusterOfContext(context.cluster))?;
    let user = auth_infos.into_iter().find(|it| Some(&it.name) == context.user.as_ref());
    let mut user = user.and_then(|it| it.auth_info).unwrap_or_default();
    drop_empty_fields(&mut cluster);

    // This form has the CA's bytes, whether they were in the kubeconfig or in a file.
    let resolved = ExecAuthCluster::try_from(&cluster)?;
    let server = cluster.server.ok_or(KubeconfigError::MissingClusterUrl)?;
    let mut config = Config::new(with_scheme(&server).parse().map_err(KubeconfigError::ParseClusterUrl)?);
    config.root_cert = resolved.certificate_authority_data.as_deref().map(tls::authorities).transpose()?;
    if cluster.certificate_authority_data.is_none() {
        config.root_cert_file = cluster.certificate_authority.map(PathBuf::from);
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.tls_server_name = cluster.tls_server_name;
    config.proxy_url =
        cluster.proxy_url.map(|url| url.parse()).transpose().map_err(KubeconfigError::ParseProxyUrl)?;
    if let Some(namespace) = context.namespace.filter(|name| !name.is_empty()) {
        config.default_namespace = namespace;
    }
    if let Some(plugin) = user.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some(resolved);
    }
    // A bare host is plain HTTP, which its author may not know. kubectl sends it no credentials either.
    if server.contains("://") {
        config.auth_info = user;
    }
    Ok(config)
}

/// Go does not tell an empty field from an absent one, and tools write both.
fn drop_empty_fields(cluster: &mut Cluster) {
    let Cluster { server, certificate_authority_data, proxy_url, tls_server_name, .. } = cluster;
    for text in [server, certificate_authority_data, proxy_url, tls_server_name] {
        text.take_if(|text| text.is_empty());
    }
    drop_empty_path(&mut cluster.certificate_authority);
}

/// kube puts the kubeconfig's folder in front of a relative path, also of an empty one.
pub(super) fn drop_empty_path(path: &mut Option<String>) {
    path.take_if(|path| path.is_empty() || path.ends_with('/'));
}
