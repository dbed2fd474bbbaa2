//! Handing each request and notification that the server sends to its one owner.
//!
//! The owner is a running call, the connection's session, or the followers of changes. A notification whose owner
//! cannot be known is dropped, and such a request is refused.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use mcp_core::{
    CallOptions, Change, Context, Error, ErrorKind, Handler, Id, Method, Notification, Reply,
    Request, Session, async_trait,
    lists::List,
    protocol::{ClientCapabilities, LogLevel, LogMessage, ResourceParams},
};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::SetOnce;

use super::{
    asking::Asking,
    calls::{CallKind, RunningCall, RunningCalls},
    declared::check_declared,
    roots::{Roots, RootsGoTo},
    upstream::Upstream,
};
use crate::relay::{
    followers::Followers,
    mailbox::{Mailbox, Message, Question, nobody_to_ask},
};

/// How many calls are given one question, one after the other, before it is refused.
const MAX_CALLS_ASKED: usize = 8;

/// The handler of one connection's client.
pub(crate) struct Inbound {
    settings: InboundSettings,
    /// Present if a session has the connection to itself.
    session: Option<SessionMailbox>,
    /// The level that the session has set.
    log_level: Mutex<Option<LogLevel>>,
    /// Set when the handshake is over. The server may send messages before that.
    upstream: SetOnce<Upstream>,
    followers: Arc<Followers>,
    pub(crate) asking: Asking,
    pub(crate) calls: Arc<RunningCalls>,
    pub(crate) roots: Roots,
}

/// The relay's settings, as they hold for the caller for whom a connection was opened.
pub(crate) struct InboundSettings {
    /// How long a host may take to answer the server.
    pub(crate) answer_timeout: Duration,
    pub(crate) audience: Audience,
    /// Whether the relay is a part of a merge. A session's changes then go by its listener, since the merge may have
    /// other names for them.
    pub(crate) is_part: bool,
    pub(crate) roots_go_to: RootsGoTo,
    /// What the server has been told that the caller can do.
    pub(crate) declared: ClientCapabilities,
}

/// Who calls over one connection, which decides where a message may go that names no call.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Audience {
    /// One person, so the message may go with any call.
    OnePerson,
    /// One identity that several people may have, so it goes only to a call that is alone.
    OneIdentity,
    /// Several identities. Even a call that is alone may follow another's, so the message goes to nobody.
    Anyone,
}

/// A legacy session, and its mailbox for what belongs to no call.
pub(crate) struct SessionMailbox {
    pub(crate) session: Arc<dyn Session>,
    pub(crate) mailbox: Mailbox,
}

impl Inbound {
    pub(crate) fn new(
        settings: InboundSettings,
        session: Option<SessionMailbox>,
        followers: Arc<Followers>,
    ) -> Self {
        Self {
            settings,
            session,
            log_level: Mutex::default(),
            upstream: SetOnce::new(),
            followers,
            asking: Asking::default(),
            calls: Arc::default(),
            roots: Roots::default(),
        }
    }

    /// Notes what the handshake has shown of the server.
    pub(crate) fn connected(&self, upstream: Upstream) {
        let _ = self.upstream.set(upstream);
    }

    /// What is known of the server, which is nothing until the handshake is over.
    pub(crate) fn upstream(&self) -> Upstream {
        self.upstream.get().copied().unwrap_or_default()
    }

    /// The session that has the connection to itself, if one has.
    pub(crate) fn session(&self) -> Option<&Arc<dyn Session>> {
        self.session.as_ref().map(|owner| &owner.session)
    }

    /// Whether callers' roots are kept from this server.
    pub(crate) fn hides_roots(&self) -> bool {
        match self.settings.roots_go_to {
            RootsGoTo::Nobody => true,
            RootsGoTo::WhereHarmless => self.upstream().is_child,
            RootsGoTo::Everybody => false,
        }
    }

    pub(crate) fn audience(&self) -> Audience {
        self.settings.audience
    }

    pub(crate) fn log_level(&self) -> Option<LogLevel> {
        *self.log_level.lock()
    }

    pub(super) fn set_log_level(&self, level: LogLevel) {
        *self.log_level.lock() = Some(level);
    }

    /// Notes that a call was given up which a legacy server may still be running. That matters only where the
    /// call's messages could reach another person.
    pub(crate) fn note_stray_call(&self) {
        if self.audience() == Audience::OneIdentity {
            self.calls.note_stray();
        }
    }

    /// The call that the message of `cx` belongs to, if that is certain and the call `can_take` it.
    fn owner(
        &self,
        cx: &Context,
        can_take: impl Fn(&RunningCall) -> bool,
    ) -> Option<Arc<RunningCall>> {
        match call_of_stream(cx) {
            Some(call) if can_take(call) => Some(call.clone()),
            Some(_) => None,
            None if self.audience() == Audience::Anyone => None,
            None => self.calls.owner_of_unnamed(self.audience() == Audience::OnePerson, can_take),
        }
    }

    /// Sends a request on to a legacy host: on the stream of a call if there is one, since a host may have no other.
    async fn ask_session(
        &self,
        owner: &SessionMailbox,
        request: Request,
        cx: &Context,
    ) -> Result<Reply, Error> {
        let _open = self.asking.open();
        let options = CallOptions::new().with_timeout(self.settings.answer_timeout);
        if let Some(call) = self.owner(cx, |_| true)
            && let CallKind::InSession(call_cx) = &call.kind
            && call.mailbox.flush().await
        {
            match call_cx.request(request.clone(), options.clone()).await {
                Err(error) if error.kind() == ErrorKind::Unsent => {}
                outcome => return outcome,
            }
        }

        let asking = async {
            owner.mailbox.flush().await;
            owner.session.request(request.clone(), options).await
        };
        if *request.method() != Method::ROOTS_LIST {
            return asking.await;
        }
        // The next call asks again on its own stream, in case the host never gets this request.
        let (question, answered_in_a_call) = Question::new(&request);
        self.roots.hold(question);
        tokio::select! {
            outcome = asking => outcome,
            Ok(outcome) = answered_in_a_call => outcome,
        }
    }

    /// Puts a request to the modern call that has caused it, as a question.
    async fn ask_call(&self, request: Request, cx: &Context) -> Result<Reply, Error> {
        let wants_roots = *request.method() == Method::ROOTS_LIST;
        if wants_roots && let Some(roots) = self.roots.note_request() {
            return Reply::new(&roots);
        }
        // Which of one person's calls has asked is a guess. If that call ends first, the next one is asked.
        let mut asked = Vec::new();
        while let Some(call) = self.call_to_ask(cx, &asked) {
            asked.push(call.number);
            let (question, answered) = Question::new(&request);
            let _open = OpenQuestion::of(&call);
            call.mailbox.post(Message::Question(question));
            if let Ok(outcome) = answered.await {
                return outcome;
            }
        }
        if !wants_roots || !asked.is_empty() {
            if asked.is_empty() {
                self.calls.note_refused_question();
            }
            return Err(nobody_to_ask());
        }
        let (question, answered) = Question::new(&request);
        self.roots.hold(question);
        answered.await.unwrap_or_else(|_| Err(nobody_to_ask()))
    }

    /// The call for the question of `cx`, apart from those that have been `asked` it. One with an open question comes
    /// last, since its caller sees a further question only after it has answered.
    fn call_to_ask(&self, cx: &Context, asked: &[i64]) -> Option<Arc<RunningCall>> {
        if asked.len() == MAX_CALLS_ASKED {
            return None;
        }
        let can_be_asked = |call: &RunningCall| {
            matches!(call.kind, CallKind::Askable) && !asked.contains(&call.number)
        };
        self.owner(cx, |call| can_be_asked(call) && call.open_questions.load(SeqCst) == 0)
            .or_else(|| self.owner(cx, can_be_asked))
    }

    /// Passes on a notification that says that a list or a resource has changed.
    fn tell_of_change(&self, notification: Notification) {
        let Some(change) = change_in(&notification) else { return };
        let has_session = self.session.is_some();
        self.followers.note_news(&change);
        if self.upstream().is_modern || (has_session && self.settings.is_part) {
            self.followers.tell(&change);
        } else if has_session {
            self.tell_session(notification);
        } else {
            self.followers.tell_once(change);
        }
    }

    /// Passes on a report of progress to the call whose token it has.
    fn tell_of_progress(&self, notification: Notification) {
        let token = progress_token_in(&notification);
        if let Some(call) = token.and_then(|token| self.calls.owner_of_progress(&token)) {
            call.mailbox.post(Message::Notification(notification));
        } else if self.upstream().has_legacy_tasks {
            // A task reports under the token of the call that made it, after that call has ended. Nothing else does.
            self.tell_session(notification);
        }
    }

    /// Passes on a notification that belongs to no call. It is dropped if there is no session, or if it is a log
    /// below the session's level.
    fn tell_session(&self, notification: Notification) {
        let Some(owner) = &self.session else { return };
        if *notification.method() == Method::LOG_MESSAGE
            && let Ok(log) = notification.params::<LogMessage>()
            && Some(log.level) < self.log_level()
        {
            return;
        }
        owner.mailbox.post(Message::Notification(notification));
    }
}

#[async_trait]
impl Handler for Inbound {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let wants_roots = *request.method() == Method::ROOTS_LIST;
        // With no session any other question is checked against the call that it is put to.
        if wants_roots || self.session.is_some() {
            check_declared(&request, &self.settings.declared)?;
        }
        if wants_roots && self.settings.roots_go_to == RootsGoTo::WhereHarmless {
            // The server may ask before it is known whether it is a child.
            self.upstream.wait().await;
        }
        let outcome = if wants_roots && self.hides_roots() {
            Err(Error::method_not_found(request.method()))
        } else if let Some(owner) = &self.session {
            self.ask_session(owner, request, &cx).await
        } else {
            self.ask_call(request, &cx).await
        };
        outcome.map_err(|error| error.as_received().unwrap_or(error))
    }

    async fn notify(&self, notification: Notification, cx: Context) {
        if let Some(call) = call_of_stream(&cx)
            && matches!(call.kind, CallKind::Listener)
        {
            return call.mailbox.post(Message::Notification(notification));
        }
        match *notification.method() {
            Method::LISTEN_ACKNOWLEDGED => {}
            Method::TOOLS_CHANGED
            | Method::PROMPTS_CHANGED
            | Method::RESOURCES_CHANGED
            | Method::EVENTS_CHANGED
            | Method::RESOURCE_UPDATED => self.tell_of_change(notification),
            Method::PROGRESS => self.tell_of_progress(notification),
            // Its request has ended, and it must not go to another call in place of that.
            _ if notification.method().is_about_events() => {}
            _ => match self.owner(&cx, |_| true) {
                Some(call) => call.mailbox.post(Message::Notification(notification)),
                None => self.tell_session(notification),
            },
        }
    }
}

/// Counts a question as open at one call, until it is dropped.
struct OpenQuestion<'a>(&'a RunningCall);

impl<'a> OpenQuestion<'a> {
    fn of(call: &'a RunningCall) -> Self {
        call.open_questions.fetch_add(1, SeqCst);
        Self(call)
    }
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        self.0.open_questions.fetch_sub(1, SeqCst);
    }
}

/// The call on whose own stream the message of `cx` has come, if the transport can tell.
fn call_of_stream(cx: &Context) -> Option<&Arc<RunningCall>> {
    cx.extension()
}

/// The change that one of the notifications of changes tells of.
fn change_in(notification: &Notification) -> Option<Change> {
    match List::changed_by(notification.method()) {
        Some(list) => Some(list.change.clone()),
        None => Some(Change::Resource(notification.params::<ResourceParams>().ok()?.uri)),
    }
}

fn progress_token_in(notification: &Notification) -> Option<Id> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Params {
        progress_token: Id,
    }
    Some(notification.params::<Params>().ok()?.progress_token)
}
