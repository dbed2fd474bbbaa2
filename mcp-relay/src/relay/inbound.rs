//! Finding the owner of each request and notification that the server sends.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use mcp_core::async_trait;
use serde::{Deserialize, de::IgnoredAny};
use tokio::sync::{SetOnce, oneshot};

use super::{
    Relay, RootsGoTo,
    changes::{self, Followers},
    mailbox::{Mail, Mailbox, Message, Question},
    roots::Roots,
    translate,
};
use mcp_client::ServerInfo;
use mcp_core::{
    CallOptions, Context, Error, ErrorKind, Handler, Id, Method, Notification, Reply, Request,
    Session,
    protocol::{ClientCapabilities, InputRequest, LogLevel, LogMessage},
    schema::waiting,
    wire::json,
};
use parking_lot::Mutex;

/// A call that is running upstream.
pub(super) struct Owner {
    pub(super) number: i64,
    pub(super) mailbox: Mailbox,
    /// The token that the server reports its progress under.
    pub(super) progress_token: Option<Id>,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    /// A call in a session, on whose stream a request can go.
    InSession(Context),
    /// A modern call that can return questions.
    Askable,
    Listener,
    Other,
}

/// What matters here of the server at the other end.
pub(super) struct Upstream {
    is_modern: bool,
    /// Whether what a call causes comes on a stream of that call's own.
    pub(super) has_streams: bool,
    /// Those of 2025-11-25.
    has_tasks: bool,
    pub(super) has_tasks_extension: bool,
    is_local: bool,
    is_child: bool,
}

impl Upstream {
    pub(super) fn of(server: &ServerInfo, is_local: bool) -> Self {
        Self {
            is_modern: server.protocol_version.is_modern(),
            has_streams: server.transport == "streamable_http",
            has_tasks: translate::has_tasks(&server.capabilities),
            has_tasks_extension: server.protocol_version.is_modern()
                && waiting::has_tasks(&server.capabilities),
            is_local,
            is_child: server.process_id.is_some(),
        }
    }
}

/// The handler of one connection's client.
pub(super) struct Inbound {
    /// The session that has the connection to itself, and its mailbox for what belongs to no call.
    session: Option<(Arc<dyn Session>, Mailbox)>,
    log_level: Mutex<Option<LogLevel>>,
    upstream: SetOnce<Upstream>,
    calls: Mutex<BTreeMap<i64, Arc<Owner>>>,
    last_number: AtomicI64,
    /// Whether a call was given up that a legacy server may still be running.
    has_stray_call: AtomicBool,
    followers: Arc<Followers>,
    pub(super) roots: Roots,
    answer_timeout: Duration,
    /// Whether a session's changes go by its listener, since the whole may have other names for them.
    is_part: bool,
    /// As it holds for the caller for whom the connection was opened.
    roots_go_to: RootsGoTo,
    samples_with_tools: bool,
}

/// Lists a call among those that the server may be speaking of.
pub(super) struct Registration(Arc<Inbound>, i64);

impl Drop for Registration {
    fn drop(&mut self) {
        let _owner = self.0.calls.lock().remove(&self.1);
    }
}

impl Inbound {
    pub(super) fn new(
        session: Option<Arc<dyn Session>>,
        followers: Arc<Followers>,
        relay: &Relay,
        declared: &ClientCapabilities,
        cx: &Context,
    ) -> (Arc<Self>, Option<Mail>) {
        let is_of_this_machine = relay.is_local || !is_over_http(cx);
        let roots_go_to = match relay.roots_go_to {
            RootsGoTo::WhereHarmless if is_of_this_machine => RootsGoTo::Everybody,
            other => other,
        };
        let (mailbox, mail) = session.is_some().then(Mailbox::new).unzip();
        let inbound = Self {
            session: session.zip(mailbox),
            log_level: Mutex::default(),
            upstream: SetOnce::new(),
            calls: Mutex::default(),
            last_number: AtomicI64::new(0),
            has_stray_call: AtomicBool::new(false),
            followers,
            roots: Roots::default(),
            answer_timeout: relay.answer_timeout(),
            is_part: relay.is_part,
            roots_go_to,
            samples_with_tools: declared.sampling.as_ref().is_some_and(|it| it.tools.is_some()),
        };
        (Arc::new(inbound), mail)
    }

    pub(super) fn connected(&self, upstream: Upstream) {
        let _ = self.upstream.set(upstream);
    }

    pub(super) fn hides_roots(&self) -> bool {
        match self.roots_go_to {
            RootsGoTo::Nobody => true,
            RootsGoTo::WhereHarmless => self.upstream(|it| it.is_child),
            RootsGoTo::Everybody => false,
        }
    }

    pub(super) fn upstream(&self, has: impl FnOnce(&Upstream) -> bool) -> bool {
        self.upstream.get().is_some_and(has)
    }

    pub(super) fn session(&self) -> Option<&Arc<dyn Session>> {
        self.session.as_ref().map(|(session, _)| session)
    }

    /// Whether a message that names no call may go with any.
    pub(super) fn serves_one_person(&self) -> bool {
        self.session.is_some() || self.upstream(|it| it.is_local && it.has_streams)
    }

    pub(super) fn log_level(&self) -> Option<LogLevel> {
        *self.log_level.lock()
    }

    pub(super) fn set_log_level(&self, level: LogLevel) {
        *self.log_level.lock() = Some(level);
    }

    pub(super) fn has_stray_call(&self) -> bool {
        self.has_stray_call.load(SeqCst)
    }

    pub(super) fn note_stray_call(&self) {
        if !self.serves_one_person() {
            self.has_stray_call.store(true, SeqCst);
        }
    }

    pub(super) fn next_number(&self) -> i64 {
        self.last_number.fetch_add(1, SeqCst) + 1
    }

    pub(super) fn register(self: &Arc<Self>, owner: &Arc<Owner>) -> Registration {
        self.calls.lock().insert(owner.number, owner.clone());
        Registration(self.clone(), owner.number)
    }

    /// The call that a message belongs to, if that is certain and the call is `fit` to take it.
    fn owner(&self, cx: &Context, fit: impl Fn(&Owner) -> bool) -> Option<Arc<Owner>> {
        if let Some(owner) = cx.extension::<Arc<Owner>>() {
            return fit(owner).then(|| owner.clone());
        }
        let calls = self.calls.lock();
        let is_certain = self.serves_one_person() || calls.len() == 1 && !self.has_stray_call();
        calls.values().rfind(|owner| fit(owner)).filter(|_| is_certain).cloned()
    }

    fn progress_owner(&self, notification: &Notification) -> Option<Arc<Owner>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Params {
            progress_token: Id,
        }
        let token = notification.params::<Params>().ok()?.progress_token;
        let calls = self.calls.lock();
        let find =
            |token| calls.values().rfind(|owner| owner.progress_token.as_ref() == Some(&token));
        find(token.clone()).or_else(|| find(json::our_id(&token)?)).cloned()
    }

    fn tell_session(&self, notification: Notification) {
        let Some((_, mailbox)) = &self.session else { return };
        let is_unwanted = *notification.method() == Method::LOG_MESSAGE
            && notification
                .params()
                .is_ok_and(|log: LogMessage| Some(log.level) < self.log_level());
        if !is_unwanted {
            mailbox.post(Message::Notification(notification));
        }
    }

    /// Sends a request on to a legacy host: on the stream of a call if there is one, since a host may
    /// have no other.
    async fn ask_session(&self, request: Request, cx: &Context) -> Result<Reply, Error> {
        let Some((session, mailbox)) = &self.session else { return Err(nobody_to_ask()) };
        if *request.method() == Method::CREATE_MESSAGE && !self.samples_with_tools {
            #[derive(Deserialize)]
            #[serde(rename_all = "camelCase")]
            struct Params {
                tools: Option<IgnoredAny>,
                tool_choice: Option<IgnoredAny>,
            }
            // A host that ignored the tools would give an answer that only looks right.
            if request.params().is_ok_and(|it: Params| it.tools.or(it.tool_choice).is_some()) {
                return Err(Error::invalid_params(
                    "The client did not declare the sampling.tools capability",
                ));
            }
        }
        let options = CallOptions::new().with_timeout(self.answer_timeout);
        if let Some(owner) = self.owner(cx, |_| true)
            && let Kind::InSession(call) = &owner.kind
            && owner.mailbox.turn().await
        {
            match call.request(request.clone(), options.clone()).await {
                Err(error) if error.kind() == ErrorKind::Unsent => {}
                outcome => return outcome,
            }
        }
        let asking = async {
            mailbox.turn().await;
            session.request(request.clone(), options).await
        };
        if *request.method() != Method::ROOTS_LIST {
            return asking.await;
        }
        let (question, through_a_call) = question(&request);
        self.roots.hold(question);
        tokio::select! {
            outcome = asking => outcome,
            Ok(outcome) = through_a_call => outcome,
        }
    }

    async fn ask_call(&self, request: Request, cx: &Context) -> Result<Reply, Error> {
        let wants_roots = *request.method() == Method::ROOTS_LIST;
        if wants_roots && let Some(roots) = self.roots.note_request() {
            return Reply::new(&roots);
        }
        let (question, answered) = question(&request);
        match self.owner(cx, |owner| matches!(owner.kind, Kind::Askable)) {
            Some(owner) => owner.mailbox.post(Message::Question(question)),
            None if wants_roots => self.roots.hold(question),
            None => drop(question),
        }
        answered.await.unwrap_or_else(|_| Err(nobody_to_ask()))
    }
}

/// What a session does by itself, as for its subscriptions, comes with no headers.
fn is_over_http(cx: &Context) -> bool {
    cx.headers().is_some()
        || cx.session().is_some_and(|it| matches!(it.info().transport(), "streamable_http" | "sse"))
}

fn question(request: &Request) -> (Question, oneshot::Receiver<Result<Reply, Error>>) {
    let mut input = InputRequest::new(request.method().clone());
    input.params = request.raw_params();
    let (answer, answered) = oneshot::channel();
    (Question { request: input, answer }, answered)
}

pub(super) fn nobody_to_ask() -> Error {
    Error::other(
        "This client can be asked only during a call of a tool, a prompt or a resource, and only what it has declared",
    )
}

#[async_trait]
impl Handler for Inbound {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let wants_roots = *request.method() == Method::ROOTS_LIST;
        if wants_roots && self.roots_go_to == RootsGoTo::WhereHarmless {
            // It may ask before we know what it is.
            self.upstream.wait().await;
        }
        let outcome = match self.session {
            _ if wants_roots && self.hides_roots() => {
                Err(Error::method_not_found(request.method()))
            }
            Some(_) => self.ask_session(request, &cx).await,
            None => self.ask_call(request, &cx).await,
        };
        outcome.map_err(|error| error.as_received().unwrap_or(error))
    }

    async fn notify(&self, notification: Notification, cx: Context) {
        let listener = cx.extension::<Arc<Owner>>().filter(|it| matches!(it.kind, Kind::Listener));
        let owner = match *notification.method() {
            _ if listener.is_some() => listener.cloned(),
            Method::LISTEN_ACKNOWLEDGED => return,
            Method::TOOLS_CHANGED
            | Method::PROMPTS_CHANGED
            | Method::RESOURCES_CHANGED
            | Method::RESOURCE_UPDATED => {
                let Some(change) = changes::read(&notification) else { return };
                if self.upstream(|it| it.is_modern) || self.is_part && self.session.is_some() {
                    return self.followers.tell(&change);
                } else if self.session.is_none() {
                    return self.followers.tell_once(change);
                }
                None
            }
            Method::PROGRESS => match self.progress_owner(&notification) {
                // A task reports under the token of the call that made it, and no other call does.
                None if !self.upstream(|it| it.has_tasks) => return,
                owner => owner,
            },
            _ => self.owner(&cx, |_| true),
        };
        match owner {
            Some(owner) => owner.mailbox.post(Message::Notification(notification)),
            None => self.tell_session(notification),
        }
    }
}
