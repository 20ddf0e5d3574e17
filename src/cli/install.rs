//! The steps of an installation that a manifest cannot express. The chart runs them, as the image has no shell.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use clap::{Args, Subcommand};
use k8s_openapi::{
    api::{apps::v1::DaemonSet, events::v1::Event},
    jiff::Timestamp,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use rustix::mount::MountFlags;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep};

use super::{cluster::Cluster, print};
use crate::firewall::api::{CONFIG_NAME, Config, TEARDOWN_FINALIZER, TEARING_DOWN};

const POLL_PERIOD: Duration = Duration::from_millis(500);

/// The DaemonSet of ingress-node-firewall, which the same Config keeps.
const UPSTREAM_DAEMONS: &str = "ingress-node-firewall-daemon";

#[derive(Subcommand)]
pub(super) enum Command {
    /// Apply the IngressNodeFirewallConfig, which has the operator start the agents
    #[command(
        after_help = "Example:\n  kubecast firewall install --spec '{\"nodeSelector\":{\"edge\":\"true\"}}'"
    )]
    Install {
        /// The Config's spec. Fields that others have set are kept
        #[arg(long, value_name = "JSON", default_value = "{}", value_parser = json_object)]
        spec: Map<String, Value>,
        #[command(flatten)]
        target: Target,
    },
    /// Delete kubecast's Config, wait until every node has dropped its rules, and name those that did not answer
    Uninstall(Target),
    /// Mount a BPF file system on this node, unless there is one
    Mount {
        /// Where to mount it
        #[arg(value_name = "DIR", default_value = "/sys/fs/bpf")]
        folder: PathBuf,
    },
}

#[derive(Args)]
#[group(skip)]
pub(super) struct Target {
    #[command(flatten)]
    cluster: Cluster,
    /// How long to keep trying
    #[arg(long, value_name = "SECONDS", default_value_t = 240)]
    timeout: u32,
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Install { spec, target } => target.install(&spec).await,
            Self::Uninstall(target) => target.uninstall().await,
            Self::Mount { folder } => mount(&folder)
                .with_context(|| format!("cannot mount a BPF file system on {}", folder.display())),
        }
    }
}

/// Where a step has got to.
enum Progress<T> {
    Done(T),
    Waiting(String),
}

impl Target {
    /// Helm cannot create an object in the release that defines its kind, and neither can one `kubectl apply`.
    async fn install(&self, spec: &Map<String, Value>) -> anyhow::Result<()> {
        let configs = Api::<Config>::namespaced(self.cluster.client().await?, &self.cluster.namespace);
        let wanted = Patch::Apply(json!({
            "apiVersion": Config::api_version(&()), "kind": Config::kind(&()),
            "metadata": { "name": CONFIG_NAME }, "spec": spec,
        }));
        let params = PatchParams::apply("kubecast-install").force();
        let apply = async || match configs.patch_metadata(CONFIG_NAME, &params, &wanted).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Progress::Waiting(format!(
                "waiting for the firewall's CRDs and the namespace: {}",
                status.message
            ))),
            applied => applied.map(Progress::Done),
        };
        let config = self.persist(apply).await.context("cannot apply the Config")?;
        // Waiting here would hold up the operator, which is what finishes that deletion.
        print(if config.metadata.deletion_timestamp.is_some() {
            "The Config is being deleted. Once it is gone, install it again."
        } else {
            "The Config is applied."
        })
    }

    async fn uninstall(&self) -> anyhow::Result<()> {
        let client = self.cluster.client().await?;
        let configs = Api::<Config>::namespaced(client.clone(), &self.cluster.namespace);
        let config = self.persist(async || configs.get_opt(CONFIG_NAME).await.map(Progress::Done)).await;
        if let Some(config) = config.context("cannot read the Config")?
            && config.metadata.deletion_timestamp.is_none()
        {
            if !config.finalizers().iter().any(|name| name == TEARDOWN_FINALIZER) {
                return print("The Config stays, as kubecast runs no agents for it.");
            }
            ensure!(
                !self.upstream_runs(client.clone()).await?,
                "the Config also keeps the DaemonSet {UPSTREAM_DAEMONS}, so deleting it would open every node; first \
                 finish moving to or from ingress-node-firewall, or delete the Config yourself"
            );
        }

        let mut deleted = None;
        let delete = async || {
            let Some(mut config) = configs.get_opt(CONFIG_NAME).await? else { return Ok(Progress::Done(())) };
            if config.metadata.deletion_timestamp.is_none() {
                // An older operator's DaemonSet is owned by the Config, so the foreground would stop the agents early.
                let lingering = configs.delete(CONFIG_NAME, &DeleteParams::background()).await?.left();
                config = lingering.unwrap_or(config);
            }
            deleted = Some(config.metadata.deletion_timestamp.map_or_else(Timestamp::now, |time| time.0));
            let conditions = config.status.into_iter().flat_map(|status| status.conditions);
            let teardown = conditions.into_iter().find(|condition| condition.reason == TEARING_DOWN);
            Ok(Progress::Waiting(teardown.map_or("waiting for the operator".to_owned(), |it| it.message)))
        };
        self.persist(delete).await.context("the Config is not gone, so nodes may still have their rules")?;
        let Some(since) = deleted else {
            return print(&format!("There is no Config in namespace {}.", self.cluster.namespace));
        };

        let notes = self
            .timeouts(client, since)
            .await
            .context("the Config is gone, but its Events cannot be read")?;
        if notes.is_empty() {
            return print("The firewall is removed from every node.");
        }
        // Not a failure: a node that is gone for good must not block an uninstall.
        notes.iter().try_for_each(|note| print(&format!("warning: {note}")))
    }

    async fn upstream_runs(&self, client: Client) -> anyhow::Result<bool> {
        let daemon_sets = Api::<DaemonSet>::namespaced(client, &self.cluster.namespace);
        let find = async || match daemon_sets.get_metadata_opt(UPSTREAM_DAEMONS).await {
            // A role that was written for an earlier release does not allow this.
            Err(kube::Error::Api(status)) if status.code == 403 => Ok(Progress::Done(false)),
            found => found.map(|found| Progress::Done(found.is_some())),
        };
        self.persist(find).await.context("cannot look for ingress-node-firewall's daemons")
    }

    /// What the operator said of the nodes that it gave up on. One object gets only so many Events, so those
    /// of the Nodes are read as well as the Config's.
    async fn timeouts(&self, client: Client, since: Timestamp) -> anyhow::Result<BTreeSet<String>> {
        // Events are sent in the background, so the last may arrive just after the Config has gone.
        sleep(POLL_PERIOD * 2).await;
        let params = ListParams::default().fields("reason=TeardownTimedOut");
        let mut notes = BTreeSet::new();
        for namespace in [&self.cluster.namespace, "default"] {
            let events = Api::<Event>::namespaced(client.clone(), namespace);
            let events = self.persist(async || events.list(&params).await.map(Progress::Done)).await?;
            notes.extend(
                events.into_iter().filter(|it| last_seen(it) >= Some(since)).filter_map(|it| it.note),
            );
        }
        Ok(notes)
    }

    /// Repeats `step` until it is done, is refused for good, or time is up. Says what it waits for.
    async fn persist<T>(
        &self,
        mut step: impl AsyncFnMut() -> kube::Result<Progress<T>>,
    ) -> anyhow::Result<T> {
        let deadline = Instant::now() + Duration::from_secs(self.timeout.into());
        let mut last = "the API server does not answer".to_owned();
        while let Ok(result) = tokio::time::timeout_at(deadline, step()).await {
            let reason = match result {
                Ok(Progress::Done(value)) => return Ok(value),
                Ok(Progress::Waiting(reason)) => reason,
                Err(kube::Error::Api(status)) if matches!(status.code, 400 | 422) => {
                    bail!("{}", status.message)
                }
                // A role that was created with this pod may take a moment to count, so even a 403 is retried.
                Err(kube::Error::Api(status)) => status.message,
                Err(error) => crate::support::kubeconfig::failure(error).to_string(),
            };
            if reason != last {
                eprintln!("{reason}");
                last = reason;
            }
            sleep(POLL_PERIOD).await;
        }
        bail!("gave up after {} s: {last}", self.timeout)
    }
}

fn last_seen(event: &Event) -> Option<Timestamp> {
    let repeated = event.series.as_ref().map(|series| &series.last_observed_time);
    repeated.or(event.event_time.as_ref()).map(|time| time.0)
}

fn json_object(text: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(text)
}

fn mount(folder: &Path) -> anyhow::Result<()> {
    if crate::firewall::kernel::sys::is_bpffs(folder)? {
        return print(&format!("{} is a BPF file system already.", folder.display()));
    }
    ensure!(folder.read_dir()?.next().is_none(), "it is not empty");
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    rustix::mount::mount("bpf", folder, "bpf", flags, c"mode=700")?;
    print(&format!("Mounted a BPF file system on {}.", folder.display()))
}
