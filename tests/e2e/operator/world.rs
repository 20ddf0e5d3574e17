//! An API server, and operators that reach it through a proxy with exactly the permissions they ask for.

use std::{
    net::{SocketAddr, TcpStream},
    sync::Arc,
};

use k8s_openapi::api::events::v1::Event;
use kube::{Api, Client, core::Status};
use kubecast::firewall::{
    api::{Enforcement, Firewall, InterfaceStatus, NodeState},
    model::NodeRules,
};
use kubecast_actors::testing::{ApiServer, Proxy, eventually, until};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::support::{Daemon, Kubectl, Output, Shared, Turn, kubecast, unshared_server};

pub const NAMESPACE: &str = "firewall";

/// A manifest, from the entries of [`super::notation::firewall`].
pub fn policy(name: &str, entries: &[&str]) -> Value {
    json!(super::notation::firewall(name, entries))
}

pub struct World {
    pub operators: Vec<Daemon>,
    pub proxy: Proxy,
    pub client: Client,
    pub kubectl: Kubectl,
    pub server: Turn,
}

/// Lets a scenario read as a script. The proxy goes on running on the runtime's other threads.
fn wait<T>(future: impl Future<Output = T>) -> T {
    tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(future))
}

impl World {
    /// With our CRDs, and no operator yet.
    pub async fn start() -> Self {
        static SERVER: Shared<Mutex<ApiServer>> = Shared::new();
        Self::take_turn(&SERVER).await
    }

    /// On a server of their own, since it goes on calling a webhook for a moment after that is deleted.
    pub async fn for_webhooks() -> Self {
        static SERVER: Shared<Mutex<ApiServer>> = Shared::new();
        Self::take_turn(&SERVER).await
    }

    pub async fn without_crds() -> Self {
        Self::on(unshared_server().await).await
    }

    async fn take_turn(server: &Shared<Mutex<ApiServer>>) -> Self {
        let left_over = [
            "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
            "/apis/ingressnodefirewall.openshift.io/v1alpha1/ingressnodefirewalls",
            "/apis/ingressnodefirewall.openshift.io/v1alpha1/ingressnodefirewallconfigs",
            "/apis/ingressnodefirewall.openshift.io/v1alpha1/ingressnodefirewallnodestates",
            "/apis/ingressnodefirewall.openshift.io/v1alpha1/ingressnodefirewallheartbeats",
            "/apis/kubecast.io/v1alpha1/nodefirewallpolicies",
            "/apis/kubecast.io/v1alpha1/addresssets",
            "/apis/kubecast.io/v1alpha1/nodeaddressslices",
            "/apis/kubecast.io/v1alpha1/nodefirewallreports",
            "/apis/apps/v1/daemonsets",
            "/apis/coordination.k8s.io/v1/namespaces/firewall/leases",
            "/apis/discovery.k8s.io/v1/endpointslices",
            "/api/v1/events",
            "/api/v1/nodes",
            "/api/v1/pods",
            "/api/v1/secrets",
        ];
        Self::on(
            server.turn(async |server| Kubectl::new(server).install_crds("firewall").await, &left_over).await,
        )
        .await
    }

    async fn on(server: Turn) -> Self {
        server.namespace(NAMESPACE).await;
        let everything = ["--namespace", NAMESPACE, "--enable-webhook", "--leader-elect"];
        let proxy = Proxy::for_kubeconfig(&Daemon::account(&server, "operator", &everything).await).await;
        Self { operators: Vec::new(), proxy, client: server.client(), kubectl: Kubectl::new(&server), server }
    }

    pub async fn start_operator(&mut self, arguments: &[&str]) -> &Daemon {
        let operator =
            Daemon::operator(&self.proxy.kubeconfig(), &[&["--namespace", NAMESPACE], arguments].concat());
        operator.ready().await;
        self.operators.push_mut(operator)
    }

    pub fn stop_operators(&mut self) {
        std::mem::take(&mut self.operators).into_iter().for_each(|operator| wait(operator.terminate()));
    }

    #[track_caller]
    pub fn assert_no_errors(&self) {
        for log in self.operators.iter().map(Daemon::log) {
            assert!(!log.contains("ERROR") && !log.contains("forbidden"), "{log}");
        }
    }

    /// Waits until the first operator has run for every node and policy, and has nothing left to do.
    pub async fn await_idle(&self) {
        let operator = &self.operators[0];
        for (controller, kind) in
            [("\"firewall-nodes\"", "nodes"), ("\"firewall-policies\"", "ingressnodefirewalls")]
        {
            let objects = self.kubectl(&format!("get {kind} -o name")).lines().count() as f64;
            until("the operator is idle", async || {
                let metric = async |name| operator.metric(name, &[controller]).await;
                metric("controller_runtime_reconcile_total").await >= objects
                    && metric("workqueue_depth").await + metric("controller_runtime_active_workers").await
                        == 0.0
            })
            .await;
        }
    }

    /// The operators' writes since the last call, Events aside.
    pub fn take_writes(&self) -> Vec<String> {
        let requests = self.proxy.take_requests().into_iter();
        let writes = requests.filter(|request| request.is_write() && !request.path.contains("/events"));
        writes
            .map(|request| {
                format!(
                    "{} {}",
                    request.method,
                    request.path.split_once("/v1alpha1/").map_or(&*request.path, |(_, rest)| rest)
                )
            })
            .collect()
    }

    fn run_kubectl(&self, line: &str, input: &str) -> Output {
        let arguments: Vec<_> = ["-n", NAMESPACE].into_iter().chain(line.split(' ')).collect();
        wait(self.kubectl.feed(&arguments, input))
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        self.run_kubectl(line, "").ok()
    }

    pub fn kubectl_succeeds(&self, line: &str) -> bool {
        self.run_kubectl(line, "").code == Some(0)
    }

    #[track_caller]
    pub fn patch(&self, object: &str, patch: Value) {
        self.run_kubectl(&format!("patch {object} --type=merge --patch-file=/dev/stdin"), &patch.to_string())
            .ok();
    }

    /// Gives the warnings, or the refusal.
    pub fn try_apply(&self, object: &Value) -> Result<String, String> {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(NAMESPACE);
        let output = self.run_kubectl(
            &format!("apply -n {namespace} --server-side --force-conflicts -f -"),
            &object.to_string(),
        );
        if output.code == Some(0) { Ok(output.stderr) } else { Err(output.stderr) }
    }

    #[track_caller]
    pub fn apply(&self, object: &Value) -> String {
        self.try_apply(object).unwrap()
    }

    /// A dry run, for the API server's answer as it gives it.
    pub async fn try_create(&self, policy: &Value) -> Result<(), Box<Status>> {
        let dry_run = kube::api::PostParams { dry_run: true, field_manager: None };
        let policy: Firewall = serde_json::from_value(policy.clone()).unwrap();
        match Api::all(self.client.clone()).create(&dry_run, &policy).await {
            Err(kube::Error::Api(status)) => Err(status),
            Err(error) => panic!("{error}"),
            Ok(_) => Ok(()),
        }
    }

    pub fn node(&self, name: &str, labels: Value) {
        self.apply(
            &json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "labels": labels } }),
        );
    }

    pub fn explain(&self, line: &str) -> String {
        let kubeconfig = self.server.kubeconfig();
        let start = ["firewall", "explain", "--kubeconfig", kubeconfig.to_str().unwrap()];
        wait(kubecast(&start.into_iter().chain(line.split(' ')).collect::<Vec<_>>())).ok()
    }

    pub async fn state(&self, node: &str) -> Option<NodeState> {
        Api::namespaced(self.client.clone(), NAMESPACE).get_opt(node).await.unwrap()
    }

    pub async fn await_no_state(&self, node: &str) {
        until(&format!("{node} has no NodeState"), async || self.state(node).await.is_none()).await;
    }

    pub async fn rules(&self, node: &str) -> Option<Vec<String>> {
        Some(super::notation::lines(&NodeRules::from_node_state(&self.state(node).await?).0))
    }

    pub async fn await_rules(&self, node: &str, wanted: &[&str]) {
        until(&format!("{node} has {wanted:?}"), async || {
            self.rules(node).await.is_some_and(|rules| rules == wanted)
        })
        .await;
    }

    pub async fn await_sync(&self, node: &str, sync: &str, message: Option<&str>) {
        until(&format!("{node} is {sync}: {message:?}"), async || {
            let status = self.state(node).await.and_then(|state| state.status).unwrap_or_default();
            (status.sync_status.as_deref(), status.sync_error_message.as_deref()) == (Some(sync), message)
        })
        .await;
    }

    /// Reports as an agent would that has installed the node's present rules, or failed to attach them.
    pub async fn report(&self, node: &str, failure: Option<&str>) {
        let rules = NodeRules::from_node_state(&self.state(node).await.unwrap()).0;
        let interface = |name: &String| InterfaceStatus {
            name: name.clone(),
            enforced: failure.is_none(),
            message: failure.map(str::to_owned),
            ..InterfaceStatus::default()
        };
        let interfaces = rules.interfaces.keys().map(interface).collect();
        let report = Enforcement { digest: Some(rules.digest()), interfaces, ..Enforcement::default() };
        self.patch(
            &format!("ingressnodefirewallnodestate/{node} --subresource=status"),
            json!({ "status": { "enforcement": report } }),
        );
    }

    pub async fn stored_policy(&self, name: &str) -> Firewall {
        Api::all(self.client.clone()).get(name).await.unwrap()
    }

    /// Waits for "SUMMARY, SYNC STATUS, ENFORCED REASON" at the current generation. Gives the condition's message.
    pub async fn await_status(&self, name: &str, wanted: &str) -> String {
        let mut last = String::new();
        eventually(&format!("{name} is {wanted}"), async || {
            let Firewall { metadata, status, .. } = self.stored_policy(name).await;
            let status = status?;
            let enforced = status.conditions.iter().find(|condition| condition.type_ == "Enforced")?;
            let found = format!(
                "{}, {}, {} {}",
                status.summary?, status.sync_status?, enforced.status, enforced.reason
            );
            if found != last {
                eprintln!("{name}: {found}: {}", enforced.message);
                last.clone_from(&found);
            }
            (found == wanted && enforced.observed_generation == metadata.generation)
                .then(|| enforced.message.clone())
        })
        .await
    }

    pub async fn await_event(&self, reason: &str, note: &str) {
        let is_it = |event: &Event| {
            event.reason.as_deref() == Some(reason)
                && event.note.as_ref().is_some_and(|text| text.contains(note))
        };
        let events = Api::<Event>::all(self.client.clone());
        until(note, async || events.list(&Default::default()).await.unwrap().iter().any(is_it)).await;
    }

    pub async fn start_webhook(&mut self, arguments: &[&str]) -> SocketAddr {
        let arguments = [&["--enable-webhook", "--webhook-bind-address=127.0.0.1:0"], arguments].concat();
        self.start_operator(&arguments).await.address("webhook").await
    }

    /// Registers the chart's two entries, with no CA bundle, and waits until the API server reaches it.
    pub async fn register_webhook(&self, address: SocketAddr) {
        let path = "validate-ingressnodefirewall-openshift-io-v1alpha1-ingressnodefirewall";
        self.apply(&json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": { "name": "kubecast" },
            "webhooks": [{
                "name": "vingressnodefirewall.kb.io", "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "failurePolicy": "Fail", "timeoutSeconds": 30,
                "clientConfig": { "url": format!("https://{address}/{path}") },
                "rules": [{
                    "apiGroups": ["ingressnodefirewall.openshift.io"], "apiVersions": ["v1alpha1"],
                    "resources": ["ingressnodefirewalls"], "operations": ["CREATE", "UPDATE"],
                }],
            }, {
                "name": "policies.kubecast.io", "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "failurePolicy": "Fail", "timeoutSeconds": 30,
                "clientConfig": { "url": format!("https://{address}/{path}") },
                "rules": [{
                    "apiGroups": ["kubecast.io"], "apiVersions": ["v1alpha1"],
                    "resources": ["nodefirewallpolicies", "addresssets"], "operations": ["CREATE", "UPDATE", "DELETE"],
                }],
            }],
        }));
        until("the webhook answers", async || self.probe_webhook().await == Some(422)).await;
    }

    /// The code with which a Deny on a failsafe port is refused.
    pub async fn probe_webhook(&self) -> Option<u16> {
        self.try_create(&policy("probe", &["10.0.0.0/8: 1 Deny TCP 6443"]))
            .await
            .err()
            .map(|status| status.code)
    }
}

/// Whether a client that trusts only `certificate` can shake hands with `address`.
#[allow(deprecated, reason = "the one provider that is built in is the right one")]
pub fn serves(address: SocketAddr, certificate: &[u8]) -> bool {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(certificate).unwrap()).unwrap();
    let config = rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let mut connection = rustls::ClientConnection::new(Arc::new(config), address.ip().into()).unwrap();
    connection.complete_io(&mut TcpStream::connect(address).unwrap()).is_ok()
}
