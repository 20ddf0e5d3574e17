//! The supervised actor that owns the northbound session, and the reconcilers' way to it.

mod database;
mod session;

use std::collections::HashSet;

use kubecast_actors::{Backend, Context, Handle, Key, Mailbox, Reply, Result, Trigger};

pub use self::database::{Error, Servers};
pub use self::session::{Failure, Output, Session};
use super::api::names::{Name, Subject};
use super::plan::{Goal, NodePort, Progress};

/// The object that stands for the cluster, because every cluster has it for life.
pub const CLUSTER_NAMESPACE: &str = "kube-system";

type Ticket = Reply<Result<Progress, Failure>>;

pub enum Message {
    Ensure(Goal, Ticket),
    ListSubjects(Reply<HashSet<Subject>>),
    NodePort(String, Reply<Result<NodePort, Progress>>),
}

/// One for each controller. They reach an object whose rows change, even if it is gone or has never run.
#[derive(Clone, Default)]
pub struct Triggers {
    pub cluster: Trigger,
    pub nodes: Trigger,
    pub pods: Trigger,
    pub networks: Trigger,
    pub provider_networks: Trigger,
}

impl Triggers {
    pub fn wake(&self, subject: &Subject) {
        let key = |Name { namespace, name }: &Name| Key::namespaced(namespace, name);
        match subject {
            Subject::Cluster => self.cluster.wake(&Key::new(CLUSTER_NAMESPACE)),
            Subject::Node(name) => self.nodes.wake(&Key::new(name)),
            Subject::Pod(name) => self.pods.wake(&key(name)),
            Subject::Network(name) => self.networks.wake(&key(name)),
            Subject::ProviderNetwork(name) => self.provider_networks.wake(&key(name)),
        }
    }
}

struct SessionOwner {
    servers: Servers,
    triggers: Triggers,
}

impl Backend for SessionOwner {
    type Message = Message;

    /// A restart loses nothing that matters: every caller runs again, and plans against a fresh replica.
    async fn serve(&self, mut mailbox: Mailbox<Message>) -> Result<()> {
        let mut session = Session::<Ticket>::connect(&self.servers).await?;
        loop {
            tokio::select! {
                message = mailbox.recv(), if session.has_room() => match message {
                    Message::Ensure(goal, ticket) => session.submit(goal, ticket),
                    Message::ListSubjects(reply) => reply.send(session.subjects()),
                    Message::NodePort(node, reply) => {
                        let view = session.view();
                        let port = NodePort::read(&view, &node);
                        view.into_topics().iter().for_each(|topic| reply.subscribe(topic));
                        reply.send(port);
                    }
                },
                output = session.next() => match output? {
                    Output::Answer { ticket, result, topics } => {
                        topics.iter().for_each(|topic| ticket.subscribe(topic));
                        ticket.send(result);
                    }
                    Output::Changed(changes) => {
                        changes.topics.iter().for_each(|topic| mailbox.notify(topic));
                        changes.subjects.iter().for_each(|subject| self.triggers.wake(subject));
                    }
                },
            }
        }
    }
}

#[derive(Clone)]
pub struct Northbound {
    pub handle: Handle<Message>,
    pub triggers: Triggers,
}

impl Northbound {
    pub fn new(servers: Servers) -> Self {
        let triggers = Triggers::default();
        Self {
            handle: Handle::new("ovn-northbound", SessionOwner { servers, triggers: triggers.clone() }),
            triggers,
        }
    }

    /// Takes `goal` as far as it can go now. Its subject is woken when the outcome may have changed.
    pub async fn ensure(&self, cx: &Context, goal: Goal) -> Result<Progress> {
        Ok(cx.call(&self.handle, |ticket| Message::Ensure(goal, ticket)).await??)
    }
}
