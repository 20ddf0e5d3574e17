//! The supervised actor that owns the northbound session, and the reconcilers' way to it.

mod database;
mod session;
mod subscriptions;

use std::collections::HashSet;
use std::time::Duration;

use kubecast_actors::{Backend, Context, Handle, Key, Mailbox, Next, Reply, Result, Trigger};

pub use self::database::{Error, Servers};
pub use self::session::{Failure, Output, Session};
use super::api::names::{Name, Subject};
use super::plan::{Goal, Progress};

/// The object that stands for the cluster, because every cluster has it for life.
pub const CLUSTER_NAMESPACE: &str = "kube-system";
const SWEEP_PERIOD: Duration = Duration::from_mins(10);

type Ticket = Reply<Result<Progress, Failure>>;

pub enum Message {
    Ensure(Goal, Ticket),
    ListSubjects(Reply<HashSet<Subject>>),
}

/// One for each controller.
#[derive(Clone, Default)]
pub struct Triggers {
    pub cluster: Trigger,
    pub nodes: Trigger,
    pub pods: Trigger,
    pub networks: Trigger,
    pub provider_networks: Trigger,
}

impl Triggers {
    fn wake(&self, subject: &Subject) {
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
                },
                output = session.next() => match output? {
                    Output::Answer(ticket, answer) => ticket.send(answer),
                    Output::Wake(subject) => self.triggers.wake(&subject),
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

    /// A key that no object can have. A controller that expects it gets a run for it at start-up, on taking over
    /// from another replica and after each reconnection: whenever it may have missed a deletion.
    pub fn sweep_key() -> Key {
        Key::namespaced("_", "sweep")
    }

    /// Wakes each `wanted` object that has rows. For those that are gone, that run removes the rows.
    pub async fn sweep(&self, cx: &Context, wanted: impl Fn(&Subject) -> bool) -> Result<Next> {
        let subjects = cx.call(&self.handle, Message::ListSubjects).await?;
        subjects.iter().filter(|subject| wanted(subject)).for_each(|subject| self.triggers.wake(subject));
        Ok(Next::After(SWEEP_PERIOD))
    }
}
