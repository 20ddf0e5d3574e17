//! A daemon's way to the API server: a proxy of its own, and a token that the real server checks.

use std::{fs, net::IpAddr, path::PathBuf, time::Duration};

use http::Method;
use kubecast_actors::testing::{ApiServer, Proxy};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::sleep;

use super::{
    admin::{insist, remove},
    api::{ACCOUNT, Api, text},
};

pub struct Pass {
    pub proxy: Proxy,
    account: String,
    folder: TempDir,
}

impl Pass {
    /// The daemon finds the proxy's port at `address`.
    pub async fn new(server: &ApiServer, account: &str, address: IpAddr) -> Self {
        let mut anonymous = server.config();
        anonymous.auth_info = Default::default();
        let pass = Self {
            proxy: Proxy::start(anonymous),
            account: account.into(),
            folder: tempfile::tempdir().unwrap(),
        };
        let kubeconfig = json!({"apiVersion": "v1", "kind": "Config", "current-context": "it",
            "clusters": [{"name": "it", "cluster": {"server": format!("http://{address}:{}", pass.proxy.port())}}],
            "users": [{"name": "it", "user": {"tokenFile": pass.folder.path().join("token")}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}]});
        fs::write(pass.kubeconfig(), kubeconfig.to_string()).unwrap();
        pass.issue(&Api::new(server)).await;
        pass
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    /// A token dies with its account, even if another takes that name. The new token comes after `gap`.
    pub async fn rotate(&self, api: &Api, gap: Duration) {
        remove(api, ACCOUNT, &self.account).await;
        insist("the account is back", async || api.apply(ACCOUNT, &self.account, Value::Null).await).await;
        sleep(gap).await;
        self.issue(api).await;
    }

    async fn issue(&self, api: &Api) {
        let path = format!("{}/{}/token", ACCOUNT.path(), self.account);
        // The default is an hour, and a soak must not depend on being dealt a rotation in time.
        let request = json!({"spec": {"expirationSeconds": Duration::from_hours(365 * 24).as_secs()}});
        let answer =
            insist("a token is issued", async || api.send(Method::POST, path.clone(), &request).await).await;
        let draft = self.folder.path().join("draft");
        fs::write(&draft, text(&answer["status"]["token"])).unwrap();
        fs::rename(draft, self.folder.path().join("token")).unwrap();
    }
}
