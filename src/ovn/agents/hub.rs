//! Where the streams of one replica meet its reconciler.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::{Stream, StreamExt, stream};
use kubecast_actors::{Key, Trigger};
use tokio::sync::watch;
use tonic::Status;

use super::{Briefing, wire::Notification};
use crate::ovn::api::uplink::Uplinks;
use crate::support::{names::is_object_name, quote::quoted};

/// An agent has one. The others are for those whose ends we have not noticed yet.
const MAX_STREAMS_PER_NODE: usize = 4;

#[derive(Clone, Default)]
pub struct Hub {
    /// Wakes a Node when its agent subscribes, and when it has been told something.
    pub trigger: Trigger,
    nodes: Arc<Mutex<HashMap<String, Line>>>,
}

/// A node that has streams. A slow stream skips to the latest news, so nothing queues up for it.
#[derive(Default)]
struct Line {
    news: watch::Sender<News>,
    streams: usize,
    told: Option<Arc<Briefing>>,
}

#[derive(Clone, Default, PartialEq)]
enum News {
    #[default]
    Awaited,
    Briefing(Arc<Briefing>),
    NoSuchNode,
}

impl Hub {
    fn nodes(&self) -> MutexGuard<'_, HashMap<String, Line>> {
        self.nodes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_subscribed(&self, node: &str) -> bool {
        self.nodes().contains_key(node)
    }

    pub fn brief(&self, node: &str, briefing: Briefing) {
        self.publish(node, News::Briefing(briefing.into()));
    }

    /// Ends the streams of a node that does not exist.
    pub fn dismiss(&self, node: &str) {
        self.publish(node, News::NoSuchNode);
    }

    fn publish(&self, node: &str, news: News) {
        if let Some(line) = self.nodes().get(node)
            && *line.news.borrow() != news
        {
            line.news.send_replace(news);
        }
    }

    /// Whether all the messages for `uplinks` have been sent. The protocol has no acknowledgement.
    pub fn has_told(&self, node: &str, uplinks: &Uplinks) -> bool {
        self.nodes()
            .get(node)
            .and_then(|line| line.told.as_ref())
            .is_some_and(|told| told.uplinks == *uplinks)
    }

    pub(super) fn subscribe(
        &self,
        node: String,
    ) -> Result<impl Stream<Item = Result<Notification, Status>> + use<>, Status> {
        if !is_object_name(&node) {
            return Err(Status::invalid_argument(format!("{} is not a node's name", quoted(&node))));
        }
        let mut news = {
            let mut nodes = self.nodes();
            let line = nodes.entry(node.clone()).or_default();
            if line.streams == MAX_STREAMS_PER_NODE {
                return Err(Status::resource_exhausted(format!("node {node} has {} streams", line.streams)));
            }
            line.streams += 1;
            line.news.subscribe()
        };
        news.mark_changed();
        self.trigger.wake(&Key::new(&node));
        metrics::gauge!("kubecast_ovn_agent_streams").increment(1);

        let subscription = Subscription { hub: self.clone(), node, news, sent: None };
        Ok(stream::unfold(subscription, async |mut it| Some((stream::iter(it.next().await?), it))).flatten())
    }
}

struct Subscription {
    hub: Hub,
    node: String,
    news: watch::Receiver<News>,
    sent: Option<Arc<Briefing>>,
}

impl Subscription {
    /// Called when the messages of the last call have all been taken.
    async fn next(&mut self) -> Option<Vec<Result<Notification, Status>>> {
        if let Some(sent) = &self.sent {
            self.hub.nodes().get_mut(&self.node)?.told = Some(sent.clone());
            self.hub.trigger.wake(&Key::new(&self.node));
        }
        let briefing = loop {
            self.news.changed().await.ok()?;
            match &*self.news.borrow_and_update() {
                News::Awaited => {}
                News::Briefing(briefing) => break briefing.clone(),
                News::NoSuchNode => {
                    return Some(vec![Err(Status::not_found(format!("there is no Node {}", self.node)))]);
                }
            }
        };
        let messages = match self.sent.replace(briefing.clone()) {
            None => briefing.opening(),
            Some(sent) => briefing.since(&sent.uplinks),
        };
        Some(messages.into_iter().map(Ok).collect())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut nodes = self.hub.nodes();
        if let Some(line) = nodes.get_mut(&self.node) {
            line.streams -= 1;
            if line.streams == 0 {
                nodes.remove(&self.node);
            }
        }
        metrics::gauge!("kubecast_ovn_agent_streams").decrement(1);
    }
}
