//! Keeps the saved rules in step with the kernel's, once the API server has answered under them.

use futures::future::BoxFuture;

use super::{probe::Probe, saved::SavedRules};
use crate::firewall::kernel::Intent;

/// What one life of the map owner knows about the file.
pub struct Keeper {
    file: SavedRules,
    node: String,
    /// What the file holds.
    saved: Option<Intent>,
    /// Rules that are in force, and a future that ends when the API server has answered under them.
    unconfirmed: Option<(Intent, BoxFuture<'static, ()>)>,
    /// Trouble that has been logged, and is yet to become an Event.
    pub complaint: Option<String>,
    /// How the last use of the file failed. It is tried again and again, and told once.
    failure: Option<String>,
}

impl Keeper {
    pub async fn open(file: SavedRules, node: &str) -> Self {
        let mut keeper = Self {
            file,
            node: node.to_owned(),
            saved: None,
            unconfirmed: None,
            complaint: None,
            failure: None,
        };
        keeper.saved = keeper.on_file(SavedRules::read).await.flatten();
        keeper
    }

    pub fn saved(&self) -> Option<&Intent> {
        self.saved.as_ref()
    }

    pub async fn save(&mut self, intent: Intent) {
        self.unconfirmed = None;
        self.saved = self.on_file(move |file, node| file.write(node, &intent).map(|()| intent)).await;
    }

    /// Has [`Self::confirmed`] wait for the API server, unless these rules are saved or waiting already.
    pub fn save_when_confirmed(&mut self, intent: Intent, probe: &Probe) {
        if self.saved.as_ref() == Some(&intent) && self.file.exists() {
            self.unconfirmed = None;
        } else if self.unconfirmed.as_ref().is_none_or(|(waiting, _)| *waiting != intent) {
            self.unconfirmed = Some((intent, Box::pin(probe.clone().until_it_answers())));
        }
    }

    /// The rules to [`save`](Self::save) next. Safe to use in `select!`.
    pub async fn confirmed(&mut self) -> Option<Intent> {
        self.unconfirmed.as_mut()?.1.as_mut().await;
        self.unconfirmed.take().map(|(intent, _)| intent)
    }

    /// For when other rules are in force than those that await the API server's answer.
    pub fn stop_waiting(&mut self) {
        self.unconfirmed = None;
    }

    pub async fn forget(&mut self) {
        (self.saved, self.unconfirmed) = (None, None);
        self.on_file(|file, _| file.remove()).await;
    }

    /// A failure here never stops the rules from being enforced.
    async fn on_file<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&SavedRules, &str) -> anyhow::Result<T> + Send + 'static,
    ) -> Option<T> {
        let (file, node) = (self.file.clone(), self.node.clone());
        let result = async { tokio::task::spawn_blocking(move || work(&file, &node)).await? }.await;
        let failure = result.as_ref().err().map(|error: &anyhow::Error| format!("{error:#}"));
        if let Some(new) = failure.as_ref().filter(|_| failure != self.failure) {
            tracing::warn!("{new}");
            self.complaint = Some(new.clone());
        }
        self.failure = failure;
        result.ok()
    }
}
