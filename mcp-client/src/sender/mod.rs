//! Sending one request until it has a reply that asks nothing.
//!
//! There are three steps, each around the next: [`Sender::call`] answers rounds of questions, `deliver` sends a round
//! again where that is safe, and `send_once` sends it on one connection and keeps its time. What a plain call does not
//! need is boxed, so that the future of every call stays small.
//!
//! A request that is `passed_on` is someone else's, as in a relay. Its reply is returned as it is, and its own options
//! set its timeout.
//!
//! `resend` decides whether a request that has failed is sent again, `params_form` how it is written then, and
//! `clock` keeps the time of one attempt.

mod clock;
mod params_form;
mod resend;

use std::{sync::Arc, time::Duration};

use mcp_core::{
    Error, ErrorKind, Method, Reply, Request, ResultType,
    exchange::Quoted,
    protocol::InputRequiredResult,
    retry::patiently,
    schema::{answers, waiting::has_tasks},
    wire::Subject,
};

pub(crate) use self::clock::RequestClock;
use self::{params_form::ParamsForm, resend::Resends};
use crate::{
    call_settings::{CallSettings, TaskRole},
    config::ClientConfig,
    connection::{Connection, ConnectionManager, without_timeout},
    in_progress::{InProgress, RequestStream},
    meta::ClientMeta,
    mirrored::Mirrored,
    rounds::Rounds,
};

/// Sends requests over whichever connection is current.
pub(crate) struct Sender {
    config: Arc<ClientConfig>,
    connections: Arc<ConnectionManager>,
    in_progress: Arc<InProgress>,
    mirrored: Arc<Mirrored>,
}

/// The first of a request's replies that has no questions.
pub(crate) enum Outcome {
    /// The result, for which the server has asked no question.
    Direct(Reply),
    /// The result, which may depend on the answers to the server's questions.
    AfterQuestions(Reply),
    /// A task, which will have the result later.
    Task(Reply),
}

impl Outcome {
    pub(crate) fn into_reply(self) -> Reply {
        match self {
            Self::Direct(reply) | Self::AfterQuestions(reply) | Self::Task(reply) => reply,
        }
    }
}

impl Sender {
    pub(crate) fn new(
        config: Arc<ClientConfig>,
        connections: Arc<ConnectionManager>,
        in_progress: Arc<InProgress>,
        mirrored: Arc<Mirrored>,
    ) -> Self {
        Self { config, connections, in_progress, mirrored }
    }

    /// Sends `request`, and again with the answers for as long as a modern server has questions.
    pub(crate) async fn call(
        &self,
        request: &Request,
        settings: &CallSettings,
    ) -> Result<Outcome, Error> {
        let reply = self.deliver(request, settings).await?;
        match self.result_type(request, &reply, settings)? {
            ResultType::InputRequired => {
                Box::pin(self.answer_rounds(request, settings, reply)).await
            }
            ResultType::Task => Ok(Outcome::Task(reply)),
            _ => Ok(Outcome::Direct(reply)),
        }
    }

    /// Sends `request` with the default settings, and returns its result.
    pub(crate) async fn request(&self, request: &Request) -> Result<Reply, Error> {
        Ok(self.call(request, &CallSettings::default()).await?.into_reply())
    }

    /// Goes on with a call whose `reply` has questions.
    async fn answer_rounds(
        &self,
        request: &Request,
        settings: &CallSettings,
        mut reply: Reply,
    ) -> Result<Outcome, Error> {
        let mut rounds = Rounds::new(&self.config, settings);
        let call = settings.info(request);
        loop {
            let asked: InputRequiredResult = reply.parse()?;
            let answers = rounds.answer(asked.input_requests.unwrap_or_default(), &call).await?;
            let retry = answers::answered(request, &answers, asked.request_state.as_deref())?;
            reply = self.deliver(&retry, settings).await?;
            match self.result_type(request, &reply, settings)? {
                ResultType::InputRequired => {}
                ResultType::Task => return Ok(Outcome::Task(reply)),
                _ => return Ok(Outcome::AfterQuestions(reply)),
            }
        }
    }

    /// The type that this call takes a reply to have. A reply that the client leaves to its caller counts as
    /// complete. One of an unexpected type is an error, unless the user has declared extensions.
    fn result_type(
        &self,
        request: &Request,
        reply: &Reply,
        settings: &CallSettings,
    ) -> Result<ResultType, Error> {
        // Some servers give a poll's result the type `task`, or the task's status for a type.
        if settings.passed_on.is_some() || request.method().is_about_tasks() {
            return Ok(ResultType::Complete);
        }
        match reply.result_type()? {
            known @ (ResultType::Complete | ResultType::InputRequired) => Ok(known),
            ResultType::Task if settings.task_role == TaskRole::MayBecomeTask => {
                Ok(ResultType::Task)
            }
            // Any other type belongs to an extension, which only a raw call can have asked for.
            _ if self.config.capabilities.extensions.is_some() => Ok(ResultType::Complete),
            unknown => {
                let name = Quoted(unknown.as_str());
                Err(Error::other(format!("The result has the unknown type {name}")))
            }
        }
    }

    /// Gets one round of a call to the server, and returns the reply, whatever its type.
    async fn deliver(&self, request: &Request, settings: &CallSettings) -> Result<Reply, Error> {
        let mut resends = Resends::new(&self.config, &self.connections);
        let mut form = ParamsForm::Usual;
        loop {
            let alive = self.connections.alive();
            check_session(alive.as_deref(), settings)?;
            let connection = match alive {
                Some(connection) => connection,
                None => Box::pin(resends.connect(request.method(), settings)).await?,
            };
            let error = match self
                .send_once(&connection, request, form, settings, resends.waited())
                .await
            {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            if !connection.is_modern()
                && error.kind() != ErrorKind::Unsent
                && let Some(next) = form.after(&error, request)
            {
                form = next;
                continue;
            }
            Box::pin(resends.wait_or_fail(error, &connection, request.method(), settings)).await?;
        }
    }

    /// Sends a request on one connection, and cancels it if it runs out of time. `waited` is the part of its timeout
    /// that has gone already.
    async fn send_once(
        &self,
        connection: &Connection,
        request: &Request,
        form: ParamsForm,
        settings: &CallSettings,
        waited: Duration,
    ) -> Result<Reply, Error> {
        // The extension forbids sending its requests to a server that has not declared it.
        if request.method().is_about_events() && !connection.has_events() {
            return Err(Error::method_not_found(request.method()));
        }
        // The session times only a request that is passed on. For any other, `RequestClock` does that below.
        let options = settings.passed_on.clone().unwrap_or_else(without_timeout);
        let mut options = self.mirrored.add_to(request, options)?;
        let takes_tasks = takes_tasks(connection, request.method(), settings);
        let mut meta = ClientMeta::new(&self.config, connection.version()).takes_tasks(takes_tasks);
        let form =
            (!connection.is_modern() && ParamsForm::applies_to(request.method())).then_some(form);
        if form.is_some_and(|form| form != ParamsForm::Usual) {
            options = options.verbatim();
        }
        if settings.passed_on.is_some() {
            return connection.session.request(written(request, meta, form)?, options).await;
        }

        let clock = RequestClock::start(&self.config, &self.connections, settings, waited);
        let may_be_asked = self.may_be_asked(connection, request.method());
        let call = may_be_asked.then(|| settings.info(request));
        let tracked = self.in_progress.track_request(settings, call, clock.started());
        if may_be_asked {
            // Over HTTP, this ties each question that comes on the request's stream to this call.
            let progress_token = tracked.progress_token.clone();
            options = options.with_extension(RequestStream { progress_token });
        }
        // Progress extends the timeout, so it is asked for unless that may have the request refused.
        let may_refuse_params = form.is_some();
        if !may_refuse_params || settings.on_progress.is_some() {
            meta = meta.progress_token(&tracked.progress_token);
        }
        let response = connection.session.request(written(request, meta, form)?, options);

        // This timeout starts anew after progress, and after a wait for a person.
        match patiently(clock.timeout(), || clock.last_restart(&tracked), response).await {
            Some(outcome) => {
                tracked.finish();
                outcome
            }
            None => Err(clock.timed_out(request.method())),
        }
    }

    /// Whether a legacy server may have a question for the callbacks before it answers. That is assumed of any
    /// method which the client does not know.
    fn may_be_asked(&self, connection: &Connection, method: &Method) -> bool {
        self.config.callbacks.can_answer()
            && !connection.is_modern()
            && (method.can_ask() || method.standard_name().is_none())
    }
}

/// `request` as it is sent: with the client's `meta`, and in `form` if its params have a choice of forms.
fn written(
    request: &Request,
    meta: ClientMeta,
    form: Option<ParamsForm>,
) -> Result<Request, Error> {
    let request = meta.add_to(request)?;
    match form {
        Some(form) => form.write(request),
        None => Ok(request),
    }
}

/// Fails if the request is bound to another session than that of the connection that is `alive`.
fn check_session(alive: Option<&Connection>, settings: &CallSettings) -> Result<(), Error> {
    let Some(wanted) = settings.only_in_session else { return Ok(()) };
    if alive.is_some_and(|connection| connection.server.session == Some(wanted)) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Unsent, "The request was not sent, since its session has ended"))
}

/// Whether a request declares the tasks extension: it is about a task, or it may become one.
fn takes_tasks(connection: &Connection, method: &Method, settings: &CallSettings) -> bool {
    method.subject() == Some(Subject::TaskId)
        || (settings.task_role == TaskRole::MayBecomeTask
            && has_tasks(&connection.server.capabilities))
}
