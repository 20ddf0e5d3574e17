//! Supervised connections to things outside Kubernetes.

use std::{
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{self, mpsc, oneshot, watch};
use tracing::{Instrument, Span, field::Empty};

use crate::{
    context::Context,
    core::{
        Error, Key, Pacer, Rate, Registry, Result, Severity, Subscribers, Task, contain_async, digest,
        or_for_ever,
    },
    lease::Permit,
    queue::{BACKLOG_SHARE, Inbox, ObjectState, Priority, Topic},
};

const MAILBOX_SIZE: usize = 1024;

/// The one owner of a connection or device, run as a supervised actor.
///
/// ```
/// use kubecast_actors::{Backend, Handle, Mailbox, Reply, Result};
///
/// struct Counter;
///
/// impl Backend for Counter {
///     type Message = Reply<u64>;
///
///     async fn serve(&self, mut mailbox: Mailbox<Reply<u64>>) -> Result<()> {
///         let mut count = 0; // connect here
///         loop {
///             let reply = mailbox.recv().await;
///             count += 1;
///             reply.send(count);
///         }
///     }
/// }
///
/// let counter = Handle::new("counter", Counter); // for `Manager::backend` and for reconcilers
/// ```
pub trait Backend: Send + Sync + 'static {
    /// What callers send: usually an enum whose variants each carry a [`Reply`].
    type Message: Send + 'static;

    /// Connects, then answers messages for as long as it can.
    ///
    /// The backend counts as up from its first [`Mailbox::recv`]. When this returns or panics, pending calls
    /// fail and it is started again after a jittered delay that grows from 50 ms to 5 s. At shutdown it is
    /// dropped, after the last run has ended.
    fn serve(&self, mailbox: Mailbox<Self::Message>) -> impl Future<Output = Result<()>> + Send;
}

/// The messages for a [`Backend`], from one start to the next.
pub struct Mailbox<M> {
    /// Indexed by [`Priority`], as the senders are.
    receivers: [mpsc::Receiver<Envelope<M>>; 2],
    /// Published to callers on the first `recv`.
    senders: Option<Senders<M>>,
    received: u32,
    link: Arc<Link<M>>,
    up: metrics::Gauge,
}

type Senders<M> = [mpsc::Sender<Envelope<M>>; 2];

/// Makes the task that runs a backend under one manager.
pub(crate) type BackendTask = Arc<dyn Fn(&Registry) -> Arc<dyn Task> + Send + Sync>;

struct Envelope<M> {
    message: M,
    caller: Caller,
}

/// Whoever awaits a call. It is `None` once they have stopped waiting.
#[derive(Clone)]
struct Caller(Arc<Mutex<Option<Origin>>>);

enum Origin {
    Outside,
    Run(CallingRun),
}

struct CallingRun {
    permit: Permit,
    priority: Priority,
    inbox: Arc<Inbox>,
    key: Key,
    state: Arc<Mutex<ObjectState>>,
    backend: usize,
    span: Span,
}

impl Caller {
    /// After a freeze the backend may wake before the run does, so it has to look at the lease itself.
    fn still_waits(&self) -> bool {
        match &*self.0.lock() {
            Some(Origin::Run(run)) => run.permit.holds(),
            origin => origin.is_some(),
        }
    }
}

/// Held by the caller for as long as it waits.
struct Waiting(Caller);

impl Waiting {
    fn new(origin: Origin) -> Self {
        Self(Caller(Arc::new(Mutex::new(Some(origin)))))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.0.lock().take();
    }
}

impl<M> Mailbox<M> {
    /// Wakes the objects that are [subscribed](Reply::subscribe) to `topic`.
    pub fn notify(&self, topic: &(impl Hash + ?Sized)) {
        self.link.callers.notify(&Topic::InBackend { id: self.link.id(), digest: digest(topic) });
    }

    /// The next message whose caller still waits, so that a run which timed out or lost its lease has no late
    /// effect. Safe to use in `select!`.
    ///
    /// Calls from runs for live changes, and from outside runs, go before those from start-up and resync runs. While
    /// both wait, the latter get every fourth turn.
    pub async fn recv(&mut self) -> M {
        if let Some(senders) = self.senders.take() {
            self.up.set(1);
            self.link.come_up(senders);
        }
        loop {
            // The wait comes first, so that the turn goes to whoever is most urgent by then.
            let turn = self.link.pacer.lock().next_turn(Instant::now());
            if let Some(turn) = turn {
                tokio::time::sleep_until(turn.into()).await;
            }
            let [backlog, live] = &mut self.receivers;
            let is_backlogs_turn = self.received % BACKLOG_SHARE == BACKLOG_SHARE - 1;
            let (first, second) = if is_backlogs_turn { (backlog, live) } else { (live, backlog) };
            let Envelope { message, caller } = tokio::select! {
                biased;
                Some(envelope) = first.recv() => envelope,
                Some(envelope) = second.recv() => envelope,
                else => std::future::pending().await,
            };
            if caller.still_waits() {
                self.received = self.received.wrapping_add(1);
                self.link.pacer.lock().take_turn(Instant::now());
                return message;
            }
        }
    }

    /// Delivers no message for `length`, as when the other system has said that it is overloaded. Calls wait meanwhile.
    pub fn pause(&self, length: Duration) {
        self.link.pacer.lock().pause(length, Instant::now());
    }
}

/// Where the answer to one call goes. It can be kept and used later, so calls can be pipelined.
pub struct Reply<T>(oneshot::Sender<T>, Caller);

impl<T> Reply<T> {
    /// Answers the call, if the caller still waits.
    pub fn send(self, answer: T) {
        let _ = self.0.send(answer);
    }

    /// Says that the answer depends on `topic`, so that [`Mailbox::notify`] with an equal one wakes the calling
    /// object. Call it in the same step that reads the state, or a change can fall between the two.
    ///
    /// The subscription lasts until a later run of the object calls this backend, or succeeds without calling it. So
    /// a change that a call itself makes does not wake its caller. For a call from outside a run, this does nothing.
    pub fn subscribe(&self, topic: &(impl Hash + ?Sized)) {
        // The lock keeps the run from ending meanwhile, which would leave the subscription behind.
        if let Some(Origin::Run(run)) = &*self.1.0.lock() {
            run.inbox.subscribe(
                &run.key,
                &run.state,
                Topic::InBackend { id: run.backend, digest: digest(topic) },
            );
        }
    }

    /// The span of this call within its run, under which the backend can put its own work. A call from outside a run
    /// has none.
    pub fn span(&self) -> Span {
        match &*self.1.0.lock() {
            Some(Origin::Run(run)) => run.span.clone(),
            _ => Span::none(),
        }
    }

    /// Whether the caller has stopped waiting or lost its lease. Check it before sending on a call that was held back.
    pub fn is_closed(&self) -> bool {
        !self.1.still_waits()
    }
}

/// The way to a [`Backend`], good across its restarts. Cheap to clone.
pub struct Handle<M> {
    link: Arc<Link<M>>,
    pub(crate) task: BackendTask,
    deadline: Duration,
}

enum Condition<M> {
    /// The first attempt, which callers wait for.
    Starting,
    Up(Senders<M>),
    Down(String),
}

struct Link<M> {
    name: String,
    condition: watch::Sender<Condition<M>>,
    restart: sync::Notify,
    callers: Subscribers<Topic>,
    pacer: Mutex<Pacer>,
}

impl<M> Link<M> {
    fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn come_up(&self, senders: Senders<M>) {
        if let Condition::Down(_) = self.condition.send_replace(Condition::Up(senders)) {
            tracing::info!("backend {} is up again", self.name);
            self.callers.notify(&Topic::Backend { id: self.id() });
        }
    }
}

impl<M: Send + 'static> Handle<M> {
    /// A handle to `backend`, which runs once it is given to [`Manager::backend`](crate::Manager::backend).
    pub fn new(name: &str, backend: impl Backend<Message = M>) -> Self {
        let link = Arc::new(Link {
            name: name.to_owned(),
            condition: watch::Sender::new(Condition::Starting),
            restart: sync::Notify::new(),
            callers: Subscribers::default(),
            pacer: Mutex::default(),
        });
        let (backend, shared) = (Arc::new(backend), Arc::clone(&link));
        let task: BackendTask = Arc::new(move |registry| {
            let up =
                registry.with(|| metrics::gauge!("kubecast_backend_up", "backend" => shared.name.clone()));
            Arc::new(Supervised { backend: Arc::clone(&backend), link: Arc::clone(&shared), up })
        });
        Self { link, task, deadline: Duration::from_secs(30) }
    }

    /// How long calls through this handle wait for their answer. The default is 30 s, and zero means no limit.
    #[must_use]
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = or_for_ever(deadline);
        self
    }

    /// Delivers calls to the backend no faster than `rate`, from all clones of this handle together. By default there
    /// is no limit. A call that waits for its turn holds its run's worker, and the wait counts towards its deadline.
    #[must_use]
    pub fn rate_limit(self, rate: Rate) -> Self {
        *self.link.pacer.lock() = Pacer::new(rate);
        self
    }

    /// Sends the message that `message` builds around a [`Reply`], and waits for the answer. Fails at once while
    /// the backend is down. From a run, use [`Context::call`](crate::Context::call).
    pub async fn call<T>(&self, message: impl FnOnce(Reply<T>) -> M) -> Result<T> {
        self.call_from(Origin::Outside, message).await
    }

    async fn call_from<T>(&self, origin: Origin, message: impl FnOnce(Reply<T>) -> M) -> Result<T> {
        let name = &self.link.name;
        let (reply, answer) = oneshot::channel();
        let priority = if let Origin::Run(run) = &origin { run.priority } else { Priority::Live };
        let waiting = Waiting::new(origin);
        let caller = waiting.0.clone();
        let envelope = Envelope { message: message(Reply(reply, caller.clone())), caller };
        let exchange = async {
            #[cfg(feature = "testing")]
            if super::stand_in::is_rehearsal() {
                super::stand_in::deliver(self.link.id(), name, envelope.message)?;
                return answer
                    .await
                    .map_err(|_| Error::msg(format!("the stand-in for {name} did not answer")));
            }
            let mut condition = self.link.condition.subscribe();
            let sender = match condition.wait_for(|now| !matches!(now, Condition::Starting)).await.as_deref()
            {
                Ok(Condition::Up(senders)) => senders[priority as usize].clone(),
                // The supervisor has logged why, once for all callers.
                Ok(Condition::Down(why)) => {
                    return Err(Error::new(Severity::Reported, format!("{name} is down: {why}")));
                }
                _ => return Err(Error::msg(format!("{name} is not running"))),
            };
            let dropped = || Error::msg(format!("{name} stopped before it answered"));
            sender.send(envelope).await.map_err(|_| dropped())?;
            answer.await.map_err(|_| dropped())
        };
        let late = |_| Error::msg(format!("{name} did not answer within {:?}", self.deadline));
        tokio::time::timeout(self.deadline, exchange).await.map_err(late)?
    }

    /// Kills the backend wherever it is, as a crash would. The supervisor starts it again.
    pub fn restart(&self) {
        self.link.restart.notify_waiters();
    }

    #[cfg(feature = "testing")]
    pub(crate) fn id(&self) -> usize {
        self.link.id()
    }

    pub(crate) fn name(&self) -> &str {
        &self.link.name
    }
}

impl<M> Clone for Handle<M> {
    fn clone(&self) -> Self {
        Self { link: Arc::clone(&self.link), task: Arc::clone(&self.task), deadline: self.deadline }
    }
}

impl Context {
    /// Calls a backend like [`Handle::call`], and runs this object again whenever the backend comes back from
    /// a failure, or notifies a topic that its answer [subscribed](Reply::subscribe) to.
    pub async fn call<M: Send + 'static, T>(
        &self,
        backend: &Handle<M>,
        message: impl FnOnce(Reply<T>) -> M,
    ) -> Result<T> {
        self.permit.check()?;
        let (id, inbox) = (backend.link.id(), &self.env.inbox);
        backend.link.callers.add(inbox);
        self.subscribe(Topic::Backend { id });
        let is_in_backend =
            |topic: &Topic| matches!(topic, Topic::InBackend { id: other, .. } if *other == id);
        let stale = self.state.lock().unsubscribe_earlier(is_in_backend);
        inbox.subscriptions.lock().remove(stale, self.key());
        let span = tracing::info_span!("call", backend = backend.name(), otel.status_code = Empty);
        let run = CallingRun {
            permit: self.permit.clone(),
            priority: self.priority,
            inbox: Arc::clone(inbox),
            key: self.key().clone(),
            state: Arc::clone(&self.state),
            backend: id,
            span: span.clone(),
        };
        let answer = backend.call_from(Origin::Run(run), message).instrument(span.clone()).await;
        answer.inspect_err(|_| _ = span.record("otel.status_code", "error"))
    }
}

struct Supervised<B: Backend> {
    backend: Arc<B>,
    link: Arc<Link<B::Message>>,
    up: metrics::Gauge,
}

impl<B: Backend> Task for Supervised<B> {
    fn run(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let [backlog, live] = [(); 2].map(|()| mpsc::channel(MAILBOX_SIZE));
            let mailbox = Mailbox {
                receivers: [backlog.1, live.1],
                senders: Some([backlog.0, live.0]),
                received: 0,
                link: Arc::clone(&self.link),
                up: self.up.clone(),
            };
            let killed = self.link.restart.notified();
            let why = tokio::select! {
                ended = contain_async(async { self.backend.serve(mailbox).await }) => {
                    ended.map_or_else(|error| error.to_string(), |()| "it returned".to_owned())
                }
                () = killed => "it was killed".to_owned(),
            };
            self.up.set(0);
            self.link.condition.send_replace(Condition::Down(why.clone()));
            Err(Error::msg(why))
        })
    }

    fn status(&self) -> String {
        match &*self.link.condition.borrow() {
            Condition::Starting => "starting".into(),
            Condition::Up(_) => "up".into(),
            Condition::Down(why) => format!("down: {why}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lease::Term;

    #[test]
    fn a_waiting_call_lapses_with_its_lease() {
        let term = Term::uncontested();
        let (permit, (inbox, state)) = (term.permit().unwrap(), Default::default());
        let waiting = Waiting::new(Origin::Run(CallingRun {
            permit,
            priority: Priority::Live,
            inbox,
            key: Key::new("a"),
            state,
            backend: 0,
            span: Span::none(),
        }));
        let caller = &waiting.0;
        assert!(caller.still_waits());
        term.end();
        assert!(!caller.still_waits());
    }
}
